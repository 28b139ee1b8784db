"""Chooses a root's units and blocks, and marks them in the mask and the cells. `choose.py` then codes them.

Costs are in bits, errors included. A unit's saving is what it costs less than dropping its tokens would.
"""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import absolute, load, scratch, store, total, zeros
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.copies import mark_offset
from adatok_cli.lite.format.flags import LARGE_BLOCKS
from adatok_cli.lite.format.kept import AREA_SHIFT, CELL, FINEST_STEP, FROM_REFERENCE, ROOT, block_at, clear_block
from adatok_cli.lite.format.spatial import COPIED, LARGEST_SPATIAL, SMOOTH
from adatok_cli.lite.format.transform import size_of
from adatok_cli.lite.picture import SAMPLE_MIDDLE, TOKEN_PIXELS, TOKEN_SAMPLES, Layout, sample_index, token_side
from adatok_cli.lite.search.blocks import Draft, Root, may_repeat, root_index, sketch_block, subtract, try_block
from adatok_cli.lite.search.copies import choose_offset
from adatok_cli.lite.search.forward import forward
from adatok_cli.lite.search.modes import choose_mode
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.tokens.protocol import LEVELS

SCALE_SHIFT = 8  # channel scales are in 256ths
AREA = TOKEN_PIXELS << AREA_SHIFT
_TOKEN_CELLS = TOKEN_PIXELS // CELL


@inner
def copy_square(samples: np.ndarray, layout: Layout, x: int, y: int, side: int, lines: np.ndarray, back: int) -> None:
    """Copy the tokens of a square from a picture to their place among a root's `lines`, or back."""
    width, height = min(side, layout.columns * TOKEN_PIXELS - x), min(side, layout.rows * TOKEN_PIXELS - y)
    for plane in range(3):
        shift = int(plane > 0)
        at, there = sample_index(layout, plane, x >> shift, y >> shift), root_index(plane, x >> shift, y >> shift)
        for line in range(height >> shift):
            near, far, across = at + line * layout.stride, there + line * ROOT, width >> shift
            target, to, origin, start = (samples, near, lines[:], far) if back else (lines[:], far, samples, near)
            for offset in range(0, across - 31, 32):
                store(target, to + offset, load(origin, start + offset, 32))
            for offset in range(across & ~31, across, 8):
                store(target, to + offset, load(origin, start + offset, 8))


@inner
def token_distance(root: Root, x: int, y: int, scales: np.ndarray) -> float:
    """The rule's mean absolute difference between a token's latents and its reference's."""
    weighted = first = 0
    for plane in range(3):
        side = token_side(plane)
        at = root_index(plane, x * side // TOKEN_PIXELS, y * side // TOKEN_PIXELS)
        subtract(root.source, at, ROOT, root.reference, at, ROOT, side, root.errors)
        forward(root.errors, side, 0, root.coefficients)
        sums = zeros(32, 16)
        for index in range(0, side * side, 16):
            sums = sums + (
                (((absolute(load(root.coefficients, index, 16)) + 2) >> 2) * load(scales, first + index, 16)) >> 2
            )
        weighted, first = weighted + (total(sums) << 4), first + side * side
    return weighted / ((TOKEN_SAMPLES * SAMPLE_MIDDLE) << SCALE_SHIFT)


@hot
def set_step(root: Root, steps: np.ndarray, fineness: int, error_per_bit: float, luma_step: float) -> None:
    """Errors are valued by `luma_step`, which is what was wanted before the fineness was rounded."""
    for plane in range(3):
        root.steps[plane] = steps[fineness, plane]
        step = luma_step * steps[fineness, plane] / steps[fineness, 0]
        root.bits_per_error[plane] = 1 / (error_per_bit * step * step)


@inner
def begin_unit(root: Root, draft: Draft, x: int, y: int, side: int) -> float:
    """Set the step and what errors are worth, and give the cost of dropping the unit's tokens."""
    scale, row, column = draft.scales[y // AREA, x // AREA], y // AREA, x // AREA
    if side == ROOT:
        scale = min(
            scale, draft.scales[row, column + 1], draft.scales[row + 1, column], draft.scales[row + 1, column + 1]
        )
    set_step(
        root,
        draft.steps,
        draft.kept.fineness[row, column],
        root.effort.error_per_bit[root.level],
        root.tau_step * scale,
    )
    cost, top, left = 0.0, y % ROOT // TOKEN_PIXELS, x % ROOT // TOKEN_PIXELS
    for row in range(top, top + side // TOKEN_PIXELS):
        for column in range(left, left + side // TOKEN_PIXELS):
            for plane in range(3):
                cost += root.if_dropped[row, column, plane] * root.bits_per_error[plane]
    return cost


@inner
def mark_unit(draft: Draft, x: int, y: int, side: int, is_kept: int) -> None:
    for row in range(y // TOKEN_PIXELS, (y + side) // TOKEN_PIXELS):
        for column in range(x // TOKEN_PIXELS, (x + side) // TOKEN_PIXELS):
            draft.kept.mask[row, column] = is_kept
    for plane in range(0 if is_kept else 3):
        shift = int(plane > 0)
        clear_block(draft.kept.cells, plane, x >> shift, y >> shift, side >> shift)


@inner
def _try_luma(root: Root, draft: Draft, x: int, y: int, side: int, spatial: int) -> tuple[float, int, int]:
    """A block's cost, mode and kind."""
    mode, bits = choose_mode(root, draft, x, y, side) if spatial else (FROM_REFERENCE, 0.0)
    cost = bits + try_block(root, draft, 0, x, y, side, mode)
    kind, count = root.kind, root.count
    if spatial and may_repeat(draft, x, y) and cost > root.effort.worth_copying_bits:
        offset, bits = choose_offset(root, draft, x, y, side)
        if offset:
            root.offsets[size_of(side)] = offset
            mark_offset(draft.kept, x, y, side, offset)
            copied = bits + try_block(root, draft, 0, x, y, side, COPIED)
            if copied < cost:
                return copied, COPIED, root.kind
    root.count = count
    return cost, mode, kind


@inner
def _try_chroma(root: Root, draft: Draft, x: int, y: int, side: int, mode: int) -> float:
    return try_block(root, draft, 1, x // 2, y // 2, side // 2, mode) + try_block(
        root, draft, 2, x // 2, y // 2, side // 2, mode
    )


@inner
def _sketch_chroma(root: Root, draft: Draft, x: int, y: int, side: int, mode: int) -> None:
    for plane in range(1, 3):
        sketch_block(root, draft, plane, x // 2, y // 2, side // 2, mode, 0)


@inner
def _choose_quadrant(root: Root, draft: Draft, x: int, y: int, spatial: int) -> float:
    split = tables.SPLIT + 2 * spatial
    whole, mode, kind = _try_luma(root, draft, x, y, 8, spatial)
    whole += draft.bits[split, 0]
    if root.count > root.effort.split_8_past_levels[spatial]:
        parts = float(draft.bits[split, 1])
        for part in range(4):
            if parts < whole:
                left, top = x + CELL * (part & 1), y + CELL * (part >> 1)
                cost, part_mode, part_kind = _try_luma(root, draft, left, top, CELL, spatial)
                sketch_block(root, draft, 0, left, top, CELL, part_mode, part_kind)
                parts += cost
        if parts < whole:
            return parts
    sketch_block(root, draft, 0, x, y, 8, mode, kind)
    return whole


@inner
def _choose_luma(root: Root, draft: Draft, x: int, y: int, spatial: int, limit: float) -> float:
    """A token's, whole or split. It is split only if the whole comes near `limit`."""
    split = tables.SPLIT + 2 * spatial + 1
    whole, mode, kind = _try_luma(root, draft, x, y, TOKEN_PIXELS, spatial)
    whole += draft.bits[split, 0]
    is_near = whole < limit * root.effort.split_within[spatial]
    parts = float(draft.bits[split, 1]) if root.count > root.effort.split_16_past_levels[spatial] and is_near else whole
    for part in range(4):
        if parts < whole:
            parts += _choose_quadrant(root, draft, x + 8 * (part & 1), y + 8 * (part >> 1), spatial)
    if whole <= parts:
        sketch_block(root, draft, 0, x, y, TOKEN_PIXELS, mode, kind)
    return min(whole, parts)


@inner
def _may_be_spatial(root: Root, draft: Draft, x: int, y: int, side: int, luma: float) -> bool:
    """Whether the plainest spatial mode comes near what luma costs from the reference."""
    if side > LARGEST_SPATIAL or luma < root.effort.worth_spatial_bits[root.level] * side / TOKEN_PIXELS:
        return False
    if may_repeat(draft, x, y) and luma > root.effort.worth_copying_token_bits * (side / TOKEN_PIXELS) ** 2:
        return True
    is_exact, root.is_exact = root.is_exact, 0
    cost, root.is_exact = try_block(root, draft, 0, x, y, side, SMOOTH), is_exact
    return cost < luma * root.effort.spatial_within[root.level]


@inner
def try_token(root: Root, draft: Draft, x: int, y: int) -> float:
    """Sketch a token from its reference or from its neighbours, whichever costs less."""
    context, cells, luma, cost = tables.SPATIAL + root.level, draft.kept.cells, UNLIMITED, UNLIMITED
    saved, corner = scratch(np.int32, 16), (y // CELL * cells.shape[2] + x // CELL)
    if root.level:
        luma = _choose_luma(root, draft, x, y, 0, UNLIMITED)
        cost = luma + _try_chroma(root, draft, x, y, TOKEN_PIXELS, FROM_REFERENCE) + draft.bits[context, 0]
    if root.level == 0 or _may_be_spatial(root, draft, x, y, TOKEN_PIXELS, luma):
        for line in range(_TOKEN_CELLS):
            store(saved, line * _TOKEN_CELLS, load(cells, corner + line * cells.shape[2], 4))
        spatial = _choose_luma(root, draft, x, y, 1, luma) + (draft.bits[context, 1] if root.level else 0)
        mode = block_at(cells, 0, x, y)[1]
        spatial += _try_chroma(root, draft, x, y, TOKEN_PIXELS, mode) if spatial < cost else 0
        if spatial < cost:
            _sketch_chroma(root, draft, x, y, TOKEN_PIXELS, mode)
            return spatial
        for line in range(_TOKEN_CELLS):
            store(cells, corner + line * cells.shape[2], load(saved, line * _TOKEN_CELLS, 4))
        copy_square(draft.samples, draft.layout, x, y, TOKEN_PIXELS, root.reference, 1)
    return cost


@inner
def choose_token(root: Root, draft: Draft, x: int, y: int) -> float:
    """The paper's rule, but a token that is not worth its bits is dropped too."""
    if_dropped, effort, is_forced = (
        begin_unit(root, draft, x, y, TOKEN_PIXELS),
        root.effort,
        root.level == 0 or draft.tau == 0,
    )
    if not is_forced:
        if if_dropped < effort.worth_keeping_bits:
            return 0.0
        if (
            token_distance(root, x, y, draft.channel_scales)
            < effort.tau_share * draft.tau * draft.scales[y // AREA, x // AREA]
        ):
            return 0.0
    saving = if_dropped - try_token(root, draft, x, y) - (effort.mask_bits if root.level else 0)
    mark_unit(draft, x, y, TOKEN_PIXELS, is_forced or saving > 0)
    return saving if is_forced else max(saving, 0.0)


@hot
def is_inside(layout: Layout, x: int, y: int) -> bool:
    return y < layout.rows * TOKEN_PIXELS and x < layout.columns * TOKEN_PIXELS


@hot
def _levels_fit(draft: Draft, row: int, column: int, side: int) -> bool:
    """A block's largest coefficient grows with its side, and so does the finest step at which levels fit 16 bits."""
    steps, finest = draft.steps[draft.kept.fineness[row, column]], FINEST_STEP * side // TOKEN_PIXELS
    return steps[0] >= finest and 2 * steps[1] >= finest


@inner
def _try_large(root: Root, draft: Draft, x: int, y: int, side: int) -> tuple[float, int, bool]:
    """The saving and mode of a unit of 32 or 64, where there can be one, and whether its parts need no trial."""
    is_root, effort, row, column = int(side == ROOT), root.effort, y // AREA, x // AREA
    if not (draft.kept.flags & LARGE_BLOCKS and is_inside(draft.layout, x + side - 1, y + side - 1)):
        return -UNLIMITED, 0, False
    if not _levels_fit(draft, row, column, side):
        return -UNLIMITED, 0, False
    for area in range(4 * is_root):
        scale = draft.scales[row + (area >> 1), column + (area & 1)] / draft.scales[row, column]
        if root.level == 0 or max(scale, 1 / scale) > effort.even_scales:
            return -UNLIMITED, 0, False
    if_dropped = begin_unit(root, draft, x, y, side)
    if root.level and if_dropped < effort.worth_large_bits[is_root]:
        return -UNLIMITED, 0, False
    cost, luma, mode, count, context = UNLIMITED, UNLIMITED, FROM_REFERENCE, 0, tables.SPATIAL + LEVELS + root.level
    if root.level:
        luma, count = try_block(root, draft, 0, x, y, side, FROM_REFERENCE), root.count
        cost = luma + _try_chroma(root, draft, x, y, side, FROM_REFERENCE) + (0 if is_root else draft.bits[context, 0])
    if root.level == 0 or _may_be_spatial(root, draft, x, y, side, luma):
        spatial, spatial_mode, _ = _try_luma(root, draft, x, y, side, 1)
        spatial_count = root.count
        spatial += _try_chroma(root, draft, x, y, side, spatial_mode) + (draft.bits[context, 1] if root.level else 0)
        if spatial < cost:
            cost, mode, count = spatial, spatial_mode, spatial_count
    cost += draft.bits[tables.LARGE_SPLIT + is_root * LEVELS + root.level, 0]
    saving = if_dropped - cost - (effort.large_mask_bits[is_root] if root.level else 0)
    if is_root:
        scale = 0.0
        for area in range(4):
            scale += begin_unit(root, draft, x + AREA * (area & 1), y + AREA * (area >> 1), AREA)
        saving *= scale / if_dropped  # so that it is weighed as its parts are
    return saving, mode, (saving > 0 or root.level == 0) and count <= effort.whole_up_to_levels[is_root]


@inner
def _take_large(root: Root, draft: Draft, x: int, y: int, side: int, mode: int) -> None:
    begin_unit(root, draft, x, y, side)
    mark_unit(draft, x, y, side, 1)
    sketch_block(root, draft, 0, x, y, side, mode, 0)
    _sketch_chroma(root, draft, x, y, side, mode)


@inner
def _choose_area(root: Root, draft: Draft, x: int, y: int) -> float:
    whole, mode, is_settled = _try_large(root, draft, x, y, AREA)
    parts = -UNLIMITED if is_settled else 0.0
    for part in range(0 if is_settled else 4):
        left, top = x + TOKEN_PIXELS * (part & 1), y + TOKEN_PIXELS * (part >> 1)
        parts += choose_token(root, draft, left, top) if is_inside(draft.layout, left, top) else 0.0
    if whole > parts:
        _take_large(root, draft, x, y, AREA, mode)
    return max(whole, parts)


@inner
def choose_units(root: Root, draft: Draft, x: int, y: int) -> None:
    whole, _, is_settled = _try_large(root, draft, x, y, ROOT)
    parts = -UNLIMITED if is_settled else 0.0
    for part in range(0 if is_settled else 4):
        left, top = x + AREA * (part & 1), y + AREA * (part >> 1)
        parts += _choose_area(root, draft, left, top) if is_inside(draft.layout, left, top) else 0.0
    if whole > parts:
        _take_large(root, draft, x, y, ROOT, FROM_REFERENCE)
