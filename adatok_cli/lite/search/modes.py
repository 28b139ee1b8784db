"""Chooses how a spatial block is predicted."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.simd import absolute, load, minimum, pair_products, scratch, total, zeros
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.block_syntax import likely_modes
from adatok_cli.lite.format.kept import ROOT, STEP_SHIFT
from adatok_cli.lite.format.rebuild import usual_kind
from adatok_cli.lite.format.spatial import (
    EDGE_SAMPLES,
    FIRST_DIRECTION,
    FIRST_FROM_ABOVE,
    FLAT,
    FROM_LUMA,
    LINE,
    LUMA_SHARE_SHIFT,
    MAX_LUMA_SHARE,
    MODES,
    PREDICTION_SAMPLES,
    SLOPES,
    SMOOTH,
    carry_edge,
    luma_swing,
    predict_from_edge,
    read_edge,
)
from adatok_cli.lite.format.transform import frequencies
from adatok_cli.lite.search.blocks import Draft, Root, root_index, subtract, try_block
from adatok_cli.lite.search.forward import forward
from adatok_cli.lite.search.quantise import UNLIMITED

_LIKELY, _COARSE = 4, 9  # trials: the likely modes, then every fourth direction, then two each way twice


@hot
def _spread(block: np.ndarray, side: int, knee: int) -> int:
    """Less for coefficients that are few and large than for many small ones, as their cost is."""
    sizes = zeros(32, 16)
    for at in range(0, frequencies(side) ** 2, 16):
        size = absolute(load(block, at, 16))
        sizes = sizes + size + minimum(size, knee)
    return total(sizes)


@hot
def _mode_bits(root: Root, bits: np.ndarray, likely: tuple[int, int], mode: int) -> float:
    if mode == likely[0]:
        return bits[tables.SAME_MODE, 1]
    return (
        bits[tables.SAME_MODE, 0]
        + bits[tables.SAME_MODE + 1, int(mode == likely[1])]
        + root.effort.unlikely_mode_bits * (mode != likely[1])
    )


@inner
def choose_mode(root: Root, draft: Draft, x: int, y: int, side: int) -> tuple[int, float]:
    """A luma block's mode, and that mode's own bits. Directions from the left are tried on the transposed source."""
    edge, predicted = scratch(np.int16, EDGE_SAMPLES), scratch(np.int16, PREDICTION_SAMPLES)
    turned, likely, at = (
        scratch(np.int16, PREDICTION_SAMPLES),
        likely_modes(draft.kept.cells, x, y),
        root_index(0, x, y),
    )
    read_edge(draft.samples, draft.layout, draft.kept.flags, 0, x, y, side, edge)
    for line in range(side):
        for offset in range(side):
            turned[unsigned(offset * LINE + line)] = root.source[unsigned(at + line * ROOT + offset)]
    step = root.steps[0] >> STEP_SHIFT
    bits_per_size = root.effort.mode_error_steps * root.bits_per_error[0] * step / 2
    tried, best, least, centre = 1, SMOOTH, UNLIMITED, SMOOTH
    for attempt in range(_LIKELY + _COARSE + 4):
        if attempt in (_LIKELY + _COARSE, _LIKELY + _COARSE + 2):
            centre = best
        if attempt < _LIKELY:
            mode = (likely[0], likely[1], SMOOTH, FLAT)[attempt]
        elif attempt < _LIKELY + _COARSE:
            mode = FIRST_DIRECTION + 4 * (attempt - _LIKELY)
        elif centre >= FIRST_DIRECTION:
            mode = min(max(centre + (-2, 2, -1, 1)[attempt - _LIKELY - _COARSE], FIRST_DIRECTION), MODES - 1)
        if not (tried >> mode) & 1:
            tried |= 1 << mode
            if FIRST_DIRECTION <= mode < FIRST_FROM_ABOVE:
                carry_edge(edge, side, -1, SLOPES[mode - FIRST_DIRECTION], predicted)
                subtract(turned, 0, LINE, predicted, 0, LINE, side, root.errors)
            else:
                predict_from_edge(edge, side, mode, predicted)
                subtract(root.source, at, ROOT, predicted, 0, LINE, side, root.errors)
            forward(root.errors, side, usual_kind(0, side, mode), root.coefficients)
            cost = _spread(root.coefficients, side, step) * bits_per_size + _mode_bits(root, draft.bits, likely, mode)
            if cost < least:
                best, least = mode, cost
    return best, _mode_bits(root, draft.bits, likely, best)


@inner
def _luma_share(root: Root, swing: np.ndarray, plane: int, x: int, y: int, side: int) -> int:
    products, squares, corner = 0, 0, root.source[root_index(plane, x, y)]
    for line in range(side):
        for offset in range(0, side, 8):
            luma = load(swing, line * LINE + offset, 8) >> 2
            chroma = (load(root.source, root_index(plane, x + offset, y + line), 8) - corner) >> 2
            products, squares = (
                products + total(pair_products(luma, chroma)),
                squares + total(pair_products(luma, luma)),
            )
    return min(max(round(products * (1 << LUMA_SHARE_SHIFT) / (squares + 1)), -MAX_LUMA_SHARE), MAX_LUMA_SHARE)


@inner
def choose_chroma_modes(root: Root, draft: Draft, x: int, y: int, side: int, mode: int) -> tuple[int, int]:
    """For U and V at a chroma sample, whose luma is rebuilt: luma's mode, or the share of luma that each follows."""
    swing = scratch(np.int16, PREDICTION_SAMPLES)
    luma_swing(draft.samples, draft.layout, x, y, side, swing)
    u_share, v_share = _luma_share(root, swing, 1, x, y, side), _luma_share(root, swing, 2, x, y, side)
    extra = draft.bits[tables.FOLLOWS_LUMA, 1] - draft.bits[tables.FOLLOWS_LUMA, 0]
    for plane, share in ((1, u_share), (2, v_share)):
        extra += 1.5 + 1.5 * (share != 0) + 0.4 * abs(share)  # about its bits
        extra += try_block(root, draft, plane, x, y, side, FROM_LUMA + share) - try_block(
            root, draft, plane, x, y, side, mode
        )
    return (FROM_LUMA + u_share, FROM_LUMA + v_share) if extra < 0 else (mode, mode)
