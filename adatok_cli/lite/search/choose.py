"""Codes a step's kept tokens root by root: chooses the units, quantises them, and guards small details."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import absolute, half, join, largest, load, maximum, pair_products, total, zeros
from adatok_cli.lite.format.flags import CHROMA_FROM_LUMA, GUARDS
from adatok_cli.lite.format.kept import (
    CELL,
    FROM_REFERENCE,
    MAX_GUARD,
    ROOT,
    ROOT_TOKENS,
    STEP_SHIFT,
    block_at,
    root_side,
    token_fineness,
    z_place,
)
from adatok_cli.lite.picture import TOKEN_PIXELS, Layout, sample_index
from adatok_cli.lite.search.blocks import ERROR_SHIFT, Draft, Root, code_block
from adatok_cli.lite.search.details import loses_detail
from adatok_cli.lite.search.modes import choose_chroma_modes
from adatok_cli.lite.search.units import (
    begin_unit,
    choose_token,
    choose_units,
    copy_square,
    is_inside,
    mark_unit,
    set_step,
    try_token,
)


@hot
def _measure_token(
    source: np.ndarray, samples: np.ndarray, layout: Layout, row: int, column: int, squared: np.ndarray
) -> int:
    """Put each plane's squared error in `squared`, and give the largest error."""
    luma, chroma, worst, rounding = zeros(32, 8), zeros(32, 8), zeros(16, 16), 1 << (ERROR_SHIFT - 1)
    at = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
    for line in range(TOKEN_PIXELS):
        here = at + line * layout.stride
        error = (load(source, here, 16) - load(samples, here, 16) + rounding) >> ERROR_SHIFT
        luma, worst = luma + pair_products(error, error), maximum(worst, absolute(error))
    at, to_v = sample_index(layout, 1, column * 8, row * 8), layout.origins[2] - layout.origins[1]
    for line in range(8):
        here = at + line * layout.stride
        u, v = (
            load(source, here, 8) - load(samples, here, 8),
            load(source, here + to_v, 8) - load(samples, here + to_v, 8),
        )
        error = (join(u, v) + rounding) >> ERROR_SHIFT
        chroma, worst = chroma + pair_products(error, error), maximum(worst, absolute(error))
    for plane, summed in enumerate((total(luma), total(half(chroma, 0)), total(half(chroma, 1)))):
        squared[plane] = summed << (2 * ERROR_SHIFT)
    return largest(worst) << ERROR_SHIFT


@inner
def _survey(root: Root, draft: Draft, x: int, y: int, side: int) -> bool:
    """Measure what dropping each token of a square would cost, and tell whether any might be worth keeping."""
    bits, layout = 0.0, draft.layout
    for top in range(y, min(y + side, layout.rows * TOKEN_PIXELS), TOKEN_PIXELS):
        for left in range(x, min(x + side, layout.columns * TOKEN_PIXELS), TOKEN_PIXELS):
            row, column = top // TOKEN_PIXELS, left // TOKEN_PIXELS
            place = row % ROOT_TOKENS, column % ROOT_TOKENS
            if root.level:
                root.worst_errors[place] = _measure_token(
                    draft.source, draft.samples, layout, row, column, root.if_dropped[place]
                )
                bits += begin_unit(root, draft, left, top, TOKEN_PIXELS)
            else:
                root.if_dropped[place][:] = 0
    return bits > root.effort.worth_keeping_bits or root.level == 0 or draft.tau == 0


@inner
def _code_unit(root: Root, draft: Draft, x: int, y: int, side: int) -> bool:
    """Code a unit as its cells say, over its reference. Tells whether it changed that."""
    cells, order, has_levels = draft.kept.cells, 0, False
    while order < (side // CELL) ** 2:
        right, down = z_place(order)
        left, top = x + CELL * right, y + CELL * down
        block_side, mode, kind, _ = block_at(cells, 0, left, top)
        code_block(root, draft, 0, left, top, block_side, mode, kind, root.effort.final_kinds[root.level] > 0)
        order, has_levels = order + (block_side // CELL) ** 2, has_levels or block_at(cells, 0, left, top)[3] > 0
    u_mode = v_mode = mode = block_at(cells, 0, x, y)[1]
    if mode != FROM_REFERENCE and draft.kept.flags & CHROMA_FROM_LUMA:
        u_mode, v_mode = choose_chroma_modes(root, draft, x // 2, y // 2, side // 2, mode)
    for plane in range(1, 3):
        code_block(root, draft, plane, x // 2, y // 2, side // 2, u_mode if plane == 1 else v_mode, 0, 0)
        has_levels = has_levels or block_at(cells, plane, x // 2, y // 2)[3] > 0
    return has_levels or mode != FROM_REFERENCE


@hot
def _loses_detail(root: Root, draft: Draft, x: int, y: int, strictness: float) -> bool:
    row, column = y // TOKEN_PIXELS, x // TOKEN_PIXELS
    if not draft.kept.flags & GUARDS:
        return False
    is_surveyed = not draft.kept.mask[row, column] and draft.source.ctypes.data == draft.original.ctypes.data
    worst = root.worst_errors[row % ROOT_TOKENS, column % ROOT_TOKENS]
    if is_surveyed and worst <= root.effort.speck_steps * root.tolerance:
        return False
    return loses_detail(
        draft.original, draft.samples, draft.layout, row, column, root.effort, root.tolerance, strictness
    )


@inner
def _guard_token(root: Root, draft: Draft, x: int, y: int) -> None:
    """Code a token again, from the source as it came and ever more finely, until it loses no detail."""
    kept, row, column, strictness = draft.kept, y // TOKEN_PIXELS, x // TOKEN_PIXELS, 1.0
    while kept.guards[row, column] < MAX_GUARD and _loses_detail(root, draft, x, y, strictness):
        if root.level and not kept.mask[row, column]:
            copy_square(draft.samples, draft.layout, x, y, TOKEN_PIXELS, root.reference, 0)
        kept.guards[row, column] += 1
        fineness, strictness = token_fineness(kept, row, column), root.effort.guarded_strictness
        step = draft.steps[fineness, 0] / (1 << STEP_SHIFT)
        set_step(root, draft.steps, fineness, root.effort.guarded_error_per_bit, step)
        copy_square(draft.original, draft.layout, x, y, TOKEN_PIXELS, root.source, 0)
        try_token(root, draft, x, y)
        mark_unit(draft, x, y, TOKEN_PIXELS, 1)
        copy_square(draft.samples, draft.layout, x, y, TOKEN_PIXELS, root.reference, 1)
        _code_unit(root, draft, x, y, TOKEN_PIXELS)


@inner
def _finish_unit(root: Root, draft: Draft, x: int, y: int) -> int:
    """Code what was chosen at a token, and give its side; or 0 if it must be chosen again, token by token."""
    side = max(block_at(draft.kept.cells, 0, x, y)[0], TOKEN_PIXELS)
    if draft.kept.mask[y // TOKEN_PIXELS, x // TOKEN_PIXELS]:
        begin_unit(root, draft, x, y, side)
        if not _code_unit(root, draft, x, y, side) and draft.tau:
            mark_unit(draft, x, y, side, 0)
            side = TOKEN_PIXELS
    if side == TOKEN_PIXELS:
        _guard_token(root, draft, x, y)
        return side
    for top in range(y, y + side, TOKEN_PIXELS):
        for left in range(x, x + side, TOKEN_PIXELS):
            if _loses_detail(root, draft, left, top, 1.0):
                mark_unit(draft, x, y, side, 0)
                for order in range((side // TOKEN_PIXELS) ** 2):
                    right, down = z_place(order)
                    choose_token(root, draft, x + right * TOKEN_PIXELS, y + down * TOKEN_PIXELS)
                copy_square(draft.samples, draft.layout, x, y, side, root.reference, 1)
                return 0
    return side


@kernel
def choose_tokens(roots: np.ndarray, whole_draft: Draft, level: int, tau_step: float, tolerance: float) -> None:
    """Fill `draft.kept`, and turn `draft.samples` from the reference into the rebuilt picture. Level 0 keeps all."""
    root, draft = roots[0], shared(whole_draft)
    root.level, root.tau_step, root.tolerance = level, tau_step, tolerance
    root.is_exact = level < root.effort.exact_levels
    side, layout = root_side(draft.kept.flags), draft.layout
    for y in range(0, layout.rows * TOKEN_PIXELS, side):
        for x in range(0, layout.columns * TOKEN_PIXELS, side):
            if _survey(root, draft, x, y, side):
                copy_square(draft.source, layout, x, y, side, root.source, 0)
                copy_square(draft.samples, layout, x, y, side, root.reference, 0)
                if side == ROOT:
                    choose_units(root, draft, x, y)
                else:
                    choose_token(root, draft, x, y)
                copy_square(draft.samples, layout, x, y, side, root.reference, 1)
            order = 0
            while order < (side // TOKEN_PIXELS) ** 2:
                right, down = z_place(order)
                left, top = x + right * TOKEN_PIXELS, y + down * TOKEN_PIXELS
                done = _finish_unit(root, draft, left, top) if is_inside(layout, left, top) else TOKEN_PIXELS
                order += (done // TOKEN_PIXELS) ** 2
