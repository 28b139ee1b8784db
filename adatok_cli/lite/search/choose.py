"""The encoder's choices for each root: which tokens to keep, and as which units and blocks.

Costs are in bits, errors included. A unit's `saving` is what it costs less than dropping its tokens would.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel
from adatok_cli.kernels.simd import (
    absolute,
    half,
    join,
    largest,
    load,
    maximum,
    pair_products,
    scratch,
    store,
    total,
    zeros,
)
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.flags import CHROMA_FROM_LUMA, GUARDS, LARGE_BLOCKS
from adatok_cli.lite.format.kept import (
    AREA_SHIFT,
    FROM_REFERENCE,
    MAX_GUARD,
    ROOT,
    ROOT_TOKENS,
    STEP_SHIFT,
    block_at,
    clear_block,
    root_side,
    token_fineness,
    z_place,
)
from adatok_cli.lite.format.rebuild import rebuild_unit
from adatok_cli.lite.format.spatial import (
    FROM_LUMA,
    LARGEST_SPATIAL,
    LINE,
    LUMA_SHARE_SHIFT,
    MAX_LUMA_SHARE,
    PREDICTION_SAMPLES,
    luma_swing,
)
from adatok_cli.lite.format.transform import forward, size_of
from adatok_cli.lite.picture import SAMPLE_MIDDLE, TOKEN_PIXELS, TOKEN_SAMPLES, Layout, sample_index, token_side
from adatok_cli.lite.search.blocks import Draft, Root, choose_mode, root_index, subtract, take_block, try_block
from adatok_cli.lite.search.details import loses_detail
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.tokens.protocol import LEVELS

SCALE_SHIFT = 8  # channel scales are in 256ths
AREA = TOKEN_PIXELS << AREA_SHIFT
_ERROR_SHIFT = 3  # errors give up these bits, so that a token's squares add up within 32


class Goal(NamedTuple):
    """What a step is coded towards."""

    source: np.ndarray
    original: np.ndarray  # before denoising
    steps: np.ndarray  # as `step_table` gives them
    scales: np.ndarray  # [area rows, area columns] float64 factors on tau and its step
    tau: float
    channel_scales: np.ndarray  # int32


@inner
def _copy(samples: np.ndarray, layout: Layout, x: int, y: int, side: int, lines: np.ndarray, back: int) -> None:
    """Copy a square of tokens from a picture to its place among a root's `lines`, or back."""
    for plane in range(3):
        shift = int(plane > 0)
        at, there = sample_index(layout, plane, x >> shift, y >> shift), root_index(plane, x >> shift, y >> shift)
        for line in range(side >> shift):
            for offset in range(0, side >> shift, 8):
                if back:
                    store(samples, at + line * layout.stride + offset, load(lines, there + line * ROOT + offset, 8))
                else:
                    store(lines, there + line * ROOT + offset, load(samples, at + line * layout.stride + offset, 8))


@hot
def _measure_token(
    source: np.ndarray, samples: np.ndarray, layout: Layout, row: int, column: int, squared: np.ndarray
) -> int:
    """Put each plane's squared error in `squared`, and give the largest error."""
    luma, chroma, worst = zeros(32, 8), zeros(32, 8), zeros(16, 16)
    at = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
    for here in range(at, at + TOKEN_PIXELS * layout.stride, layout.stride):
        error = (load(source, here, 16) - load(samples, here, 16) + 4) >> _ERROR_SHIFT
        luma, worst = luma + pair_products(error, error), maximum(worst, absolute(error))
    at, to_v = sample_index(layout, 1, column * 8, row * 8), layout.origins[2] - layout.origins[1]
    for here in range(at, at + 8 * layout.stride, layout.stride):
        error = join(
            load(source, here, 8) - load(samples, here, 8), load(source, here + to_v, 8) - load(samples, here + to_v, 8)
        )
        error = (error + 4) >> _ERROR_SHIFT
        chroma, worst = chroma + pair_products(error, error), maximum(worst, absolute(error))
    for plane, summed in enumerate((total(luma), total(half(chroma, 0)), total(half(chroma, 1)))):
        squared[plane] = summed << (2 * _ERROR_SHIFT)
    return largest(worst) << _ERROR_SHIFT


@inner
def token_distance(root: Root, x: int, y: int, scales: np.ndarray) -> float:
    """The rule's mean absolute difference between a token's latents and its reference's."""
    block, weighted, first = scratch(np.int32, 256), 0, 0
    for plane in range(3):
        side = token_side(plane)
        at = root_index(plane, x * side // TOKEN_PIXELS, y * side // TOKEN_PIXELS)
        subtract(root.source, at, root.reference, at, ROOT, side, block)
        forward(block, side, 0, block)
        sums = zeros(32, 16)
        for index in range(0, side * side, 16):
            sums = sums + ((((absolute(load(block, index, 16)) + 2) >> 2) * load(scales, first + index, 16)) >> 2)
        weighted, first = weighted + (total(sums) << 4), first + side * side
    return weighted / ((TOKEN_SAMPLES * SAMPLE_MIDDLE) << SCALE_SHIFT)


@hot
def _set_step(root: Root, steps: np.ndarray, fineness: int, error_per_bit: float, luma_step: float) -> None:
    for plane in range(3):
        root.steps[plane] = steps[fineness, plane]
        step = luma_step * steps[fineness, plane] / steps[fineness, 0]
        root.bits_per_error[plane] = 1 / (error_per_bit * step * step)


@inner
def _begin_unit(root: Root, draft: Draft, goal: Goal, x: int, y: int, side: int) -> float:
    """Set the step and what errors are worth, and give the cost of dropping the unit's tokens."""
    scale, areas = 0.0, max(side // AREA, 1)
    for area in range(areas * areas):
        scale += goal.scales[y // AREA + area // 2, x // AREA + area % 2] / areas**2
    fineness = draft.kept.fineness[y // AREA, x // AREA]
    _set_step(root, goal.steps, fineness, root.effort.error_per_bit[root.level], root.tau_step * scale)
    cost, top, left = 0.0, y % ROOT // TOKEN_PIXELS, x % ROOT // TOKEN_PIXELS
    for row in range(top, top + side // TOKEN_PIXELS):
        for column in range(left, left + side // TOKEN_PIXELS):
            for plane in range(3):
                cost += root.if_dropped[row, column, plane] * root.bits_per_error[plane]
    return cost


@inner
def _reference_failed(root: Root, x: int, y: int, side: int) -> bool:
    """Whether the reference explains so little of a unit's luma that its neighbours might do better."""
    sums, squares, errors = zeros(32, 8), zeros(32, 8), zeros(32, 8)
    for line in range(side):
        for at in range(root_index(0, x, y + line), root_index(0, x, y + line) + side, 16):
            source = load(root.source, at, 16) >> 4
            error = source - (load(root.reference, at, 16) >> 4)
            sums, squares = sums + pair_products(source, 1), squares + pair_products(source, source)
            errors = errors + pair_products(error, error)
    return total(errors) > root.effort.failed_share * (total(squares) - total(sums) ** 2 / side**2)


@inner
def _try_luma(root: Root, draft: Draft, x: int, y: int, side: int, spatial: int) -> float:
    mode, bits = choose_mode(root, draft, x, y, side) if spatial else (FROM_REFERENCE, 0.0)
    return bits + try_block(root, draft, 0, x, y, side, mode)


@inner
def _choose_quadrant(root: Root, draft: Draft, x: int, y: int, spatial: int) -> float:
    split = tables.SPLIT + 2 * spatial
    whole = _try_luma(root, draft, x, y, 8, spatial) + draft.bits[split, 0]
    if root.counts[0, size_of(8)] > root.effort.split_8_past_levels[spatial]:
        parts = float(draft.bits[split, 1])
        for part in range(4):
            parts += _try_luma(root, draft, x + 4 * (part & 1), y + 4 * (part >> 1), 4, spatial)
            take_block(root, draft, 0, x + 4 * (part & 1), y + 4 * (part >> 1), 4)
        if parts < whole:
            return parts
    take_block(root, draft, 0, x, y, 8)
    return whole


@inner
def _luma_share(root: Root, swing: np.ndarray, plane: int, x: int, y: int, side: int) -> int:
    products = squares = 0
    for line in range(side):
        for offset in range(0, side, 8):
            luma = load(swing, line * LINE + offset, 8) >> 2
            chroma = (
                load(root.source, root_index(plane, x + offset, y + line), 8) - root.source[root_index(plane, x, y)]
            ) >> 2
            products, squares = (
                products + total(pair_products(luma, chroma)),
                squares + total(pair_products(luma, luma)),
            )
    return min(max(round(products * (1 << LUMA_SHARE_SHIFT) / (squares + 1)), -MAX_LUMA_SHARE), MAX_LUMA_SHARE)


@inner
def _try_chroma(root: Root, draft: Draft, x: int, y: int, side: int, mode: int) -> float:
    """Of the unit at a luma sample. A spatial one's luma must be rebuilt already."""
    x, y, side, followed = x // 2, y // 2, side // 2, UNLIMITED
    u_mode = v_mode = mode
    if mode != FROM_REFERENCE and draft.kept.flags & CHROMA_FROM_LUMA:
        swing = scratch(np.int16, PREDICTION_SAMPLES)
        luma_swing(draft.samples, draft.layout, x, y, side, swing)
        u_share, v_share = _luma_share(root, swing, 1, x, y, side), _luma_share(root, swing, 2, x, y, side)
        u_mode, v_mode = FROM_LUMA + u_share, FROM_LUMA + v_share
        followed = draft.bits[tables.FOLLOWS_LUMA, 1] - draft.bits[tables.FOLLOWS_LUMA, 0]
        followed += 3 + 1.5 * (u_share != 0) + 1.5 * (v_share != 0) + 0.4 * (abs(u_share) + abs(v_share))
        followed += try_block(root, draft, 1, x, y, side, u_mode) + try_block(root, draft, 2, x, y, side, v_mode)
    cost = try_block(root, draft, 1, x, y, side, mode) + try_block(root, draft, 2, x, y, side, mode)
    if followed < cost:
        try_block(root, draft, 1, x, y, side, u_mode)
        try_block(root, draft, 2, x, y, side, v_mode)
    return min(cost, followed)


@inner
def _try_unit(root: Root, draft: Draft, x: int, y: int, side: int, spatial: int) -> float:
    """A token's luma is taken as it is chosen, and a large unit's if it is spatial, since its chroma looks at it."""
    cost = _try_luma(root, draft, x, y, side, spatial)
    mode, is_whole = root.modes[0, size_of(side)], side == TOKEN_PIXELS or spatial
    if side == TOKEN_PIXELS:
        split = tables.SPLIT + 2 * spatial + 1
        cost += draft.bits[split, 0]
        parts = (
            float(draft.bits[split, 1])
            if root.counts[0, size_of(side)] > root.effort.split_16_past_levels[spatial]
            else cost
        )
        for part in range(4):
            if parts < cost:
                parts += _choose_quadrant(root, draft, x + 8 * (part & 1), y + 8 * (part >> 1), spatial)
        if parts < cost:
            cost, mode, is_whole = parts, block_at(draft.kept.cells, 0, x, y)[1], False
    if is_whole:
        take_block(root, draft, 0, x, y, side)
    return cost + _try_chroma(root, draft, x, y, side, mode)


@inner
def _best_unit(root: Root, draft: Draft, x: int, y: int, side: int, limit: float) -> float:
    """Try a unit from its reference and from its neighbours, leaving the better as the latest trial."""
    if root.level == 0:
        return _try_unit(root, draft, x, y, side, 1)
    cost = _try_unit(root, draft, x, y, side, 0)
    if side > LARGEST_SPATIAL:
        return cost
    context = tables.SPATIAL + LEVELS * (side > TOKEN_PIXELS) + root.level
    cost += draft.bits[context, 0]
    if min(cost, limit) > root.effort.worth_spatial_bits and _reference_failed(root, x, y, side):
        spatial = _try_unit(root, draft, x, y, side, 1) + draft.bits[context, 1]
        _copy(draft.samples, draft.layout, x, y, side, root.reference, 1)
        if spatial < cost:
            return spatial
        if cost < limit:
            _try_unit(root, draft, x, y, side, 0)
    return cost


@inner
def _settle(root: Root, draft: Draft, goal: Goal, x: int, y: int, side: int, is_kept: int) -> None:
    """Keep a unit as it was last tried, and rebuild it; or drop its tokens."""
    kept, row, column, tokens = draft.kept, y // TOKEN_PIXELS, x // TOKEN_PIXELS, side // TOKEN_PIXELS
    for each in range(tokens * tokens):
        kept.mask[row + each // tokens, column + each % tokens] = is_kept
    if root.level and side > TOKEN_PIXELS:
        _copy(draft.samples, draft.layout, x, y, side, root.reference, 1)
    for plane in range(3):
        shift = int(plane > 0)
        if not is_kept:
            clear_block(kept.cells, plane, x >> shift, y >> shift, side >> shift)
        elif plane or side > TOKEN_PIXELS:
            take_block(root, draft, plane, x >> shift, y >> shift, side >> shift)
    if is_kept:
        rebuild_unit(kept, goal.steps, draft.samples, draft.layout, x, y)


@hot
def _loses_detail(root: Root, draft: Draft, goal: Goal, x: int, y: int, strictness: float) -> bool:
    row, column = y // TOKEN_PIXELS, x // TOKEN_PIXELS
    return loses_detail(goal.original, draft.samples, draft.layout, row, column, root.effort, root.tau_step, strictness)


@inner
def _guard_token(root: Root, draft: Draft, goal: Goal, x: int, y: int) -> None:
    """Code a token again, from the source as it came and ever more finely, until it loses no detail."""
    kept, row, column, strictness = draft.kept, y // TOKEN_PIXELS, x // TOKEN_PIXELS, 1.0
    while kept.guards[row, column] < MAX_GUARD and _loses_detail(root, draft, goal, x, y, strictness):
        kept.guards[row, column] += 1
        fineness, strictness = token_fineness(kept, row, column), root.effort.guarded_strictness
        step = goal.steps[fineness, 0] / (1 << STEP_SHIFT)
        _set_step(root, goal.steps, fineness, root.effort.guarded_error_per_bit, step)
        _copy(goal.original, draft.layout, x, y, TOKEN_PIXELS, root.source, 0)
        _copy(draft.samples, draft.layout, x, y, TOKEN_PIXELS, root.reference, 1)
        _best_unit(root, draft, x, y, TOKEN_PIXELS, UNLIMITED)
        _settle(root, draft, goal, x, y, TOKEN_PIXELS, 1)


@inner
def _choose_token(root: Root, draft: Draft, goal: Goal, x: int, y: int) -> float:
    """The paper's rule, and the two ways to overrule it. A guarded token saves too much for any large unit to win."""
    if_dropped, effort, row, column = (
        _begin_unit(root, draft, goal, x, y, TOKEN_PIXELS),
        root.effort,
        y // TOKEN_PIXELS,
        x // TOKEN_PIXELS,
    )
    saving, limit = 0.0, UNLIMITED
    is_tried = root.level == 0 or goal.tau == 0
    if not is_tried and if_dropped > effort.worth_keeping_bits:
        taus = token_distance(root, x, y, goal.channel_scales) / (goal.tau * goal.scales[y // AREA, x // AREA])
        is_tried, limit = (
            taus >= effort.tau_share,
            UNLIMITED if taus >= effort.always_kept_taus else if_dropped - effort.mask_bits,
        )
    if is_tried:
        cost = _best_unit(root, draft, x, y, TOKEN_PIXELS, limit)
        _settle(root, draft, goal, x, y, TOKEN_PIXELS, cost < limit)
        saving = if_dropped - cost - effort.mask_bits * (root.level > 0) if cost < limit else 0.0
    if draft.kept.flags & GUARDS and (
        draft.kept.mask[row, column] or root.is_at_risk[row % ROOT_TOKENS, column % ROOT_TOKENS]
    ):
        _guard_token(root, draft, goal, x, y)
    return UNLIMITED if draft.kept.guards[row, column] else saving


@inner
def _try_large(root: Root, draft: Draft, goal: Goal, x: int, y: int, side: int) -> float:
    """The saving of a unit of 32 or 64, where there can be one."""
    kept, is_root, effort = draft.kept, int(side == ROOT), root.effort
    is_inside = y + side <= draft.layout.rows * TOKEN_PIXELS and x + side <= draft.layout.columns * TOKEN_PIXELS
    if not (kept.flags & LARGE_BLOCKS and is_inside) or (is_root and root.level == 0):
        return -UNLIMITED
    if_dropped = _begin_unit(root, draft, goal, x, y, side)
    if root.level and if_dropped < effort.worth_large_bits[is_root]:
        return -UNLIMITED
    split = tables.LARGE_SPLIT + is_root * LEVELS + root.level
    extra = (effort.large_mask_bits[is_root] if root.level else 0) + draft.bits[split, 0]
    return if_dropped - extra - _best_unit(root, draft, x, y, side, if_dropped - extra)


@inner
def _take_large(root: Root, draft: Draft, goal: Goal, x: int, y: int, side: int) -> bool:
    """Keep a large unit in place of its parts, unless it would lose a detail. Then its tokens are dropped."""
    _begin_unit(root, draft, goal, x, y, side)
    _settle(root, draft, goal, x, y, side, 1)
    for top in range(y, y + side if draft.kept.flags & GUARDS else y, TOKEN_PIXELS):
        for left in range(x, x + side, TOKEN_PIXELS):
            if _loses_detail(root, draft, goal, left, top, 1.0):
                _settle(root, draft, goal, x, y, side, 0)
                return False
    return True


@hot
def _is_inside(layout: Layout, x: int, y: int) -> bool:
    return y < layout.rows * TOKEN_PIXELS and x < layout.columns * TOKEN_PIXELS


@hot
def _needs_no_parts(root: Root, side: int, saving: float) -> bool:
    return saving > 0 and root.counts[0, size_of(side)] <= root.effort.whole_up_to_levels[int(side == ROOT)]


@inner
def _choose_area(root: Root, draft: Draft, goal: Goal, x: int, y: int) -> float:
    """A large trial's levels and modes last through those of its parts, which use other sizes."""
    whole = _try_large(root, draft, goal, x, y, AREA)
    if _needs_no_parts(root, AREA, whole):
        if _take_large(root, draft, goal, x, y, AREA):
            return whole
        whole = -UNLIMITED
    for _ in range(2):
        if whole > -UNLIMITED:
            _settle(root, draft, goal, x, y, AREA, 0)
        parts = 0.0
        for part in range(4):
            left, top = x + TOKEN_PIXELS * (part & 1), y + TOKEN_PIXELS * (part >> 1)
            parts += _choose_token(root, draft, goal, left, top) if _is_inside(draft.layout, left, top) else 0.0
        if whole <= parts or whole == -UNLIMITED:
            break
        if _take_large(root, draft, goal, x, y, AREA):
            return whole
        whole = -UNLIMITED
    return parts


@inner
def _choose_root(root: Root, draft: Draft, goal: Goal, x: int, y: int) -> None:
    whole = _try_large(root, draft, goal, x, y, ROOT)
    if _needs_no_parts(root, ROOT, whole):
        if _take_large(root, draft, goal, x, y, ROOT):
            return
        whole = -UNLIMITED
    for _ in range(2):
        parts = 0.0
        for part in range(4):
            left, top = x + AREA * (part & 1), y + AREA * (part >> 1)
            parts += _choose_area(root, draft, goal, left, top) if _is_inside(draft.layout, left, top) else 0.0
        if whole <= parts or whole == -UNLIMITED or _take_large(root, draft, goal, x, y, ROOT):
            break
        whole = -UNLIMITED


@inner
def _survey(root: Root, draft: Draft, goal: Goal, x: int, y: int, side: int) -> bool:
    """Measure what dropping each token of a square would cost, and copy them in unless all plainly can be."""
    tokens, worst_bits, is_at_risk = side // TOKEN_PIXELS, 0.0, False
    for order in range(tokens * tokens):
        right, down = z_place(order)
        row, column = y // TOKEN_PIXELS + down, x // TOKEN_PIXELS + right
        if row < draft.layout.rows and column < draft.layout.columns:
            place = row % ROOT_TOKENS, column % ROOT_TOKENS
            root.if_dropped[place][:], root.is_at_risk[place] = 0, False
            if root.level:
                worst = _measure_token(goal.source, draft.samples, draft.layout, row, column, root.if_dropped[place])
                worst_bits += _begin_unit(root, draft, goal, column * TOKEN_PIXELS, row * TOKEN_PIXELS, TOKEN_PIXELS)
                is_denoised = goal.source.ctypes.data != goal.original.ctypes.data
                if is_denoised or worst > root.effort.speck_steps * root.tau_step:
                    root.is_at_risk[place] = _loses_detail(
                        root, draft, goal, column * TOKEN_PIXELS, row * TOKEN_PIXELS, 1.0
                    )
                is_at_risk |= root.is_at_risk[place] > 0
    if root.level and goal.tau and not is_at_risk and worst_bits <= root.effort.worth_keeping_bits:
        return False
    for order in range(tokens * tokens):
        right, down = z_place(order)
        left, top = x + right * TOKEN_PIXELS, y + down * TOKEN_PIXELS
        if _is_inside(draft.layout, left, top):
            _copy(goal.source, draft.layout, left, top, TOKEN_PIXELS, root.source, 0)
            _copy(draft.samples, draft.layout, left, top, TOKEN_PIXELS, root.reference, 0)
    return True


@kernel
def choose_tokens(roots: np.ndarray, draft: Draft, goal: Goal, level: int, tau_step: float) -> None:
    """Fill `draft.kept`, and turn `draft.samples` from the reference into the rebuilt picture. Level 0 keeps all."""
    root, side = roots[0], root_side(draft.kept.flags)
    root.level, root.tau_step = level, tau_step
    for y in range(0, draft.layout.rows * TOKEN_PIXELS, side):
        for x in range(0, draft.layout.columns * TOKEN_PIXELS, side):
            if not _survey(root, draft, goal, x, y, side):
                continue
            if side == ROOT:
                _choose_root(root, draft, goal, x, y)
            else:
                _choose_token(root, draft, goal, x, y)
