"""The encoder's choices for each token: whether to keep it, and as which blocks. Costs are in bits, errors included."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import inlined, inner, kernel
from adatok_cli.kernels.simd import absolute, load, pair_products, scratch, store, total, widen, zeros
from adatok_cli.lite.format import block_syntax as syntax
from adatok_cli.lite.format.kept import (
    FROM_REFERENCE,
    MAX_GUARD,
    STEP_SHIFT,
    KeptBlocks,
    block_at,
    levels_index,
    mark_block,
    sample_index,
    token_fineness,
)
from adatok_cli.lite.format.rebuild import rebuild_block, rebuild_token, uses_sine
from adatok_cli.lite.format.spatial import FIRST_DIRECTION, FLAT, LINE, MODES, SMOOTH, predict_from_edge, read_edge
from adatok_cli.lite.format.transform import forward
from adatok_cli.lite.picture import SAMPLE_MIDDLE, Layout
from adatok_cli.lite.search.details import Tolerance, loses_detail
from adatok_cli.lite.search.quantise import quantise

ALWAYS_KEPT = 6.0  # a token this many times tau from its reference is kept whatever it costs
GUARDED_STRICTNESS = 1.2  # a detail that is mended clears the tolerance by this factor, so that its heirs do too
GUARDED_ERROR_PER_BIT = 0.1
SCALE_SHIFT = 8  # channel scales are in 256ths
# Fitted on the training clips:
MASK_BITS = 4  # what keeping a token adds in the mask and its area's step
WORTH_KEEPING_BITS = 20  # an error worth less cannot pay for any block, and lies far short of ALWAYS_KEPT
WORTH_SPATIAL_BITS = 40
FAILED_SHARE = 0.7  # of a token's variance, left unexplained by its reference
MODE_ERROR_STEPS = 0.5  # turns a mode's absolute error into squared error
# A block is tried in four parts only if whole it has more levels than this: from the reference, then from neighbours.
SPLIT_16_PAST, SPLIT_8_PAST = (0, 2), (5, 3)

# The token being coded. It is a record so that kernels pass it as a single pointer.
TOKEN = np.dtype(
    [
        ("source", np.int16, (3, 256)),  # each plane in lines of 16
        ("reference", np.int16, (3, 256)),
        ("steps", np.int64, 3),
        ("bits_per_error", np.float64, 3),
        # The latest trial at each size of block:
        ("levels", np.int16, (3, 256)),
        ("counts", np.int64, 3),
        ("modes", np.int64, 3),
    ],
    align=True,
)
Token = Any  # one record of TOKEN


class Draft(NamedTuple):
    """What the choices are written to, and the costs that guide them."""

    cells: np.ndarray
    levels: np.ndarray
    samples: np.ndarray
    layout: Layout
    bits: np.ndarray


@inlined
def _subtract(
    source: np.ndarray, predicted: np.ndarray, at: int, predicted_at: int, block: np.ndarray, side: int
) -> int:
    squares = zeros(32, side)
    for line in range(side):
        error = widen(load(source, at + line * LINE, side) - load(predicted, predicted_at + line * LINE, side))
        store(block, line * side, error)
        squares = squares + (error * error >> 6)
    return total(squares) << 6


@inner
def _coefficients(
    source: np.ndarray, predicted: np.ndarray, at: int, predicted_at: int, side: int, sine: int, block: np.ndarray
) -> int:
    """Transform a block's error into `block`, and give its squared sum."""
    if side == 16:
        squared = _subtract(source, predicted, at, predicted_at, block, 16)
    elif side == 8:
        squared = _subtract(source, predicted, at, predicted_at, block, 8)
    else:
        squared = _subtract(source, predicted, at, predicted_at, block, 4)
    forward(block, side, sine)
    return squared


@inner
def _cost_if_dropped(token: Token) -> float:
    cost = 0.0
    for plane in range(3):
        squares = zeros(32, 4)
        for at in range(0, 128 if plane else 256, LINE if plane else 8):
            error = load(token.source, plane * 256 + at, 8) - load(token.reference, plane * 256 + at, 8) + 4 >> 3
            squares = squares + pair_products(error, error)
        cost += 64 * total(squares) * token.bits_per_error[plane]
    return cost


@inner
def token_distance(token: Token, scales: np.ndarray) -> float:
    """The rule's mean absolute difference between the token's latents and its reference's."""
    block, weighted = scratch(np.int32, 256), 0
    for plane in range(3):
        side, first = (8, 192 + 64 * plane) if plane else (16, 0)
        _coefficients(token.source[plane], token.reference[plane], 0, 0, side, 0, block)
        sums = zeros(32, 8)
        for at in range(0, side * side, 8):
            sums = sums + ((absolute(load(block, at, 8)) + 2 >> 2) * load(scales, first + at, 8) >> 2)
        weighted += total(sums) << 4
    return weighted / (384 * SAMPLE_MIDDLE << SCALE_SHIFT)


@inner
def _mode_bits(draft: Draft, x: int, y: int, mode: int) -> float:
    first, second = syntax.likely_modes(draft.cells, x, y)
    if mode == first:
        return draft.bits[syntax.SAME_MODE, 1]
    return (
        draft.bits[syntax.SAME_MODE, 0] + draft.bits[syntax.SAME_MODE + 1, int(mode == second)] + 4.5 * (mode != second)
    )


@inner
def _choose_mode(token: Token, draft: Draft, edge: np.ndarray, x: int, y: int, side: int) -> int:
    """Try the likely modes and every fourth direction, then close in on the best."""
    predicted, block = scratch(np.int16, 256), scratch(np.int32, 256)
    likely, bits_per_size = (
        syntax.likely_modes(draft.cells, x, y),
        MODE_ERROR_STEPS * token.bits_per_error[0] * token.steps[0] / 16,
    )
    tried, best, least, centre = 1, SMOOTH, 1e30, SMOOTH
    for attempt in range(17):
        if attempt in (13, 15):
            centre = best
        if attempt < 4:
            mode = (likely[0], likely[1], SMOOTH, FLAT)[attempt]
        elif attempt < 13:
            mode = FIRST_DIRECTION + 4 * (attempt - 4)
        else:
            mode = (
                min(max(centre + (-2, 2, -1, 1)[attempt - 13], FIRST_DIRECTION), MODES - 1)
                if centre >= FIRST_DIRECTION
                else best
            )
        if tried >> mode & 1:
            continue
        tried |= 1 << mode
        predict_from_edge(edge, side, mode, predicted)
        _coefficients(token.source[0], predicted, (y & 15) * LINE + (x & 15), 0, side, uses_sine(0, mode), block)
        sizes = zeros(32, 8)
        for at in range(0, side * side, 8):
            sizes = sizes + absolute(load(block, at, 8))
        cost = total(sizes) * bits_per_size + _mode_bits(draft, x, y, mode)
        if cost < least:
            best, least = mode, cost
    return best


@inner
def _try_block(token: Token, draft: Draft, plane: int, x: int, y: int, side: int, spatial: int) -> float:
    block, size, mode, cost = scratch(np.int32, 256), side >> 3, FROM_REFERENCE, 0.0
    at = 0 if plane else (y & 15) * LINE + (x & 15)
    if spatial:
        edge, predicted = scratch(np.int16, 80), scratch(np.int16, 256)
        read_edge(draft.samples, draft.layout, plane, x, y, side, edge)
        mode = block_at(draft.cells, 0, 2 * x, 2 * y)[1] if plane else _choose_mode(token, draft, edge, x, y, side)
        cost = 0.0 if plane else _mode_bits(draft, x, y, mode)
        predict_from_edge(edge, side, mode, predicted)
        squared = _coefficients(token.source[plane], predicted, at, 0, side, uses_sine(plane, mode), block)
    else:
        squared = _coefficients(token.source[plane], token.reference[plane], at, at, side, 0, block)
    step, weight, shape = (
        token.steps[plane] / (1 << STEP_SHIFT),
        token.bits_per_error[plane],
        syntax.block_shape(plane, side, mode),
    )
    change, token.counts[size] = quantise(block, side, shape, step, weight, draft.bits, token.levels[size])
    token.modes[size] = mode
    return cost + change + squared * weight


@inner
def _take_block(token: Token, draft: Draft, plane: int, x: int, y: int, side: int) -> None:
    """Adopt the latest trial of this size."""
    size, first = side >> 3, levels_index(draft.layout.columns, plane, x, y)
    mark_block(draft.cells, plane, x, y, side, token.modes[size], token.counts[size])
    for order in range(token.counts[size]):
        draft.levels[first + order] = token.levels[size, order]
    if token.modes[size] != FROM_REFERENCE:  # the next block is predicted from this one
        rebuild_block(draft.cells, draft.levels, draft.samples, draft.layout, plane, x, y, token.steps[plane])


@inner
def _choose_quadrant(token: Token, draft: Draft, x: int, y: int, spatial: int) -> float:
    split = syntax.SPLIT + 2 * spatial
    whole = _try_block(token, draft, 0, x, y, 8, spatial) + draft.bits[split, 0]
    if token.counts[1] > SPLIT_8_PAST[spatial]:
        parts = float(draft.bits[split, 1])
        for part in range(4):
            parts += _try_block(token, draft, 0, x + 4 * (part & 1), y + 4 * (part >> 1), 4, spatial)
            _take_block(token, draft, 0, x + 4 * (part & 1), y + 4 * (part >> 1), 4)
        if parts < whole:
            return parts
    _take_block(token, draft, 0, x, y, 8)
    return whole


@inner
def _choose_blocks(token: Token, draft: Draft, row: int, column: int, spatial: int) -> float:
    split, x, y = syntax.SPLIT + 2 * spatial + 1, 16 * column, 16 * row
    whole = _try_block(token, draft, 0, x, y, 16, spatial) + draft.bits[split, 0]
    parts = float(draft.bits[split, 1]) if token.counts[2] > SPLIT_16_PAST[spatial] else whole
    for part in range(4):
        if parts < whole:
            parts += _choose_quadrant(token, draft, x + 8 * (part & 1), y + 8 * (part >> 1), spatial)
    if whole <= parts:
        _take_block(token, draft, 0, x, y, 16)
    cost = min(whole, parts)
    for plane in range(1, 3):
        cost += _try_block(token, draft, plane, 8 * column, 8 * row, 8, spatial)
        _take_block(token, draft, plane, 8 * column, 8 * row, 8)
    return cost


@inner
def _copy_token(samples: np.ndarray, layout: Layout, row: int, column: int, lines: np.ndarray, back: int) -> None:
    """Copy a token from a picture to `lines` [3, 256], or back."""
    for plane in range(3):
        side = 8 if plane else 16
        at = sample_index(layout, plane, column * side, row * side)
        for line in range(side):
            for offset in range(0, side, 8):
                if back:
                    store(
                        samples, at + line * layout.stride + offset, load(lines, plane * 256 + line * LINE + offset, 8)
                    )
                else:
                    store(
                        lines, plane * 256 + line * LINE + offset, load(samples, at + line * layout.stride + offset, 8)
                    )


@inner
def _reference_failed(token: Token) -> bool:
    """Whether the reference explains so little of the token's luma that its neighbours might do better."""
    sums, squares, errors = zeros(32, 8), zeros(32, 8), zeros(32, 8)
    for at in range(0, 256, LINE):
        source = load(token.source, at, LINE) >> 4
        error = source - (load(token.reference, at, LINE) >> 4)
        sums, squares, errors = (
            sums + pair_products(source, 1),
            squares + pair_products(source, source),
            errors + pair_products(error, error),
        )
    return total(errors) > FAILED_SHARE * (total(squares) - total(sums) ** 2 / 256)


@inner
def _choose_token(token: Token, draft: Draft, row: int, column: int, level: int, limit: float) -> int:
    """Code a token from its reference or from its neighbours, if either costs under `limit`. Gives whether one did."""
    cost = _choose_blocks(token, draft, row, column, 0) + draft.bits[syntax.SPATIAL + level, 0]
    if min(cost, limit) > WORTH_SPATIAL_BITS and _reference_failed(token):
        if _choose_blocks(token, draft, row, column, 1) + draft.bits[syntax.SPATIAL + level, 1] < min(cost, limit):
            return 1
        _copy_token(draft.samples, draft.layout, row, column, token.reference, 1)
        if cost < limit:
            _choose_blocks(token, draft, row, column, 0)
    if cost >= limit:
        for plane in range(3):
            cells = 2 if plane else 4
            draft.cells[plane, row * cells : (row + 1) * cells, column * cells : (column + 1) * cells] = 0
    return int(cost < limit)


@inner
def _set_step(token: Token, steps: np.ndarray, fineness: int, bits_per_error: float) -> None:
    for plane in range(3):
        token.steps[plane] = steps[fineness, plane]
        token.bits_per_error[plane] = bits_per_error * (steps[fineness, 0] / steps[fineness, plane]) ** 2


@kernel
def choose_tokens(
    tokens: np.ndarray,
    kept: KeptBlocks,
    draft: Draft,
    source: np.ndarray,
    original: np.ndarray,
    steps: np.ndarray,
    taus: np.ndarray,
    bits_per_error: np.ndarray,
    channel_scales: np.ndarray,
    level: int,
    tolerance: Tolerance,
) -> None:
    """Fill `kept`, and turn `draft.samples` from the reference into the rebuilt picture.

    `taus` and `bits_per_error` (the worth of luma's squared error) are [rows, columns]. Level 0 keeps every token.
    `original` is the source before denoising: a token that would lose a detail of it is coded again, more finely.
    """
    token, layout = tokens[0], draft.layout
    for row in range(layout.rows):
        for column in range(layout.columns):
            _set_step(token, steps, token_fineness(kept, row, column), bits_per_error[row, column])
            _copy_token(source, layout, row, column, token.source, 0)
            if level == 0:
                _choose_blocks(token, draft, row, column, 1)
            else:
                _copy_token(draft.samples, layout, row, column, token.reference, 0)
                if_dropped = _cost_if_dropped(token)
                distance = token_distance(token, channel_scales) if if_dropped > WORTH_KEEPING_BITS else 0.0
                limit = 1e30 if distance >= ALWAYS_KEPT * taus[row, column] else if_dropped - MASK_BITS
                kept.mask[row, column] = distance >= taus[row, column] and _choose_token(
                    token, draft, row, column, level, limit
                )
                if kept.mask[row, column]:
                    rebuild_token(kept, steps, draft.samples, layout, row, column)
            strictness = 1.0
            while kept.guards[row, column] < MAX_GUARD and loses_detail(
                original, draft.samples, layout, row, column, tolerance, strictness
            ):
                kept.mask[row, column], strictness = True, GUARDED_STRICTNESS
                kept.guards[row, column] += 1
                fineness = token_fineness(kept, row, column)
                worth = 1 / (GUARDED_ERROR_PER_BIT * (steps[fineness, 0] / (1 << STEP_SHIFT)) ** 2)
                _set_step(token, steps, fineness, worth)
                _copy_token(original, layout, row, column, token.source, 0)
                if level == 0:
                    _choose_blocks(token, draft, row, column, 1)
                else:
                    _copy_token(draft.samples, layout, row, column, token.reference, 1)
                    _choose_token(token, draft, row, column, level, 1e30)
                    rebuild_token(kept, steps, draft.samples, layout, row, column)
