"""Predicts a block from the samples above and to its left, for where the reference fails or there is none."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import load, maximum, minimum, pair_products, scratch, store, total, widen
from adatok_cli.lite.format.kept import CELL, FROM_REFERENCE, root_side, z_order
from adatok_cli.lite.picture import SAMPLE_MAX, SAMPLE_MIDDLE, Layout, sample_index, token_side

SMOOTH, FLAT, FIRST_DIRECTION, MODES = 1, 2, 3, 36
FIRST_FROM_ABOVE = FIRST_DIRECTION + 16
MAX_LUMA_SHARE, LUMA_SHARE_SHIFT = 15, 4  # chroma may follow luma by so many 16ths either way
FROM_LUMA = MODES + MAX_LUMA_SHARE  # that share plus this is the block's mode
COPIED = FROM_LUMA + MAX_LUMA_SHARE + 1  # the mode of a copy; see copies.py
# 32nds of a sample moved along an edge for each line away from it, from pointing away from the corner to towards it.
SLOPES = np.array([32, 26, 21, 17, 13, 9, 5, 2, 0, -2, -5, -9, -13, -17, -21, -26, -32], np.int64)
LARGEST_SPATIAL = LINE = 32  # samples per line of a prediction
PREDICTION_SAMPLES = LINE * LINE
CORNER = 2 * LINE  # in an edge, which runs up the left side, through the corner and along the top
EDGE_SAMPLES = 2 * CORNER + LINE
_LANES = 16
_RAMP = np.arange(1, LINE + 1, dtype=np.int32)


@hot
def follows_luma(mode: int) -> bool:
    return MODES <= mode < COPIED


@hot
def edge_mode(mode: int) -> int:
    """The mode by which a block's levels are transformed and modelled. A copy leaves errors like a reference's."""
    return FROM_REFERENCE if mode == COPIED else mode


@inner
def read_edge(
    samples: np.ndarray, layout: Layout, flags: int, plane: int, x: int, y: int, side: int, edge: np.ndarray
) -> None:
    """Twice `side` samples each way from the corner. Where they are not decoded yet, the last one repeats."""
    at, stride = sample_index(layout, plane, x, y), layout.stride
    cells = root_side(flags) // (2 * CELL if plane else CELL)
    right, down, reach = (x // CELL) % cells, (y // CELL) % cells, side // CELL
    order = z_order(right, down)
    more_above = down == 0 or (right + reach < cells and z_order(right + reach, down - 1) < order)
    more_left = down + reach < cells and (right == 0 or z_order(right - 1, down + reach) < order)
    above = min(2 * side if more_above else side, layout.columns * token_side(plane) - x)
    left = min(2 * side if more_left else side, layout.rows * token_side(plane) - y)
    missing = samples[at - 1] if x else samples[at - stride] if y else SAMPLE_MIDDLE
    edge[CORNER] = samples[at - stride - 1] if x and y else missing
    for index in range(2 * side):
        edge[CORNER + 1 + index] = samples[at - stride + min(index, above - 1)] if y else missing
        edge[CORNER - 1 - index] = samples[at - 1 + min(index, left - 1) * stride] if x else missing


@inner
def carry_edge(edge: np.ndarray, side: int, along: int, slope: int, out: np.ndarray) -> None:
    """Carry the top (`along` is 1) or the left side (-1) into the block, line by line."""
    ray = scratch(np.int16, EDGE_SAMPLES)
    for index in range(2 * side + 1):
        ray[CORNER + index] = edge[CORNER + along * index]
    ray[CORNER + 2 * side + 1] = 0
    for index in range(1, 1 - ((side * slope) >> 5)):
        ray[CORNER - index] = edge[CORNER - along * min((64 * index - slope) // (-2 * slope), side)]
    for line in range(side):
        start, fraction = CORNER + 1 + (((line + 1) * slope) >> 5), ((line + 1) * slope) & 31
        for x in range(0, side, _LANES):
            near, far = widen(load(ray, start + x, _LANES)), widen(load(ray, start + x + 1, _LANES))
            store(out, line * LINE + x, (near * (32 - fraction) + far * fraction + 16) >> 5)


@inner
def _edge_mean(edge: np.ndarray, side: int) -> int:
    summed = side
    for index in range(1, side + 1):
        summed += edge[CORNER + index] + edge[CORNER - index]
    return summed // (2 * side)


@inner
def predict_from_edge(edge: np.ndarray, side: int, mode: int, out: np.ndarray) -> None:
    if mode >= FIRST_FROM_ABOVE:
        carry_edge(edge, side, 1, SLOPES[MODES - 1 - mode], out)
    elif mode >= FIRST_DIRECTION:
        carry_edge(edge, side, -1, SLOPES[mode - FIRST_DIRECTION], out)
        for y in range(side):
            for x in range(y):
                out[y * LINE + x], out[x * LINE + y] = out[x * LINE + y], out[y * LINE + x]
    elif mode == FLAT:
        out[: side * LINE] = _edge_mean(edge, side)
    else:
        shift = 3 + (side > 4) + (side > 8) + (side > 16)  # divides by twice the side
        right, bottom = edge[CORNER + side + 1], edge[CORNER - side - 1]
        for y in range(side):
            left = edge[CORNER - 1 - y]
            for x in range(0, side, _LANES):
                across = load(_RAMP, x, _LANES) * (right - left) + left * side
                down = widen(load(edge, CORNER + 1 + x, _LANES)) * (side - 1 - y) + bottom * (y + 1)
                store(out, y * LINE + x, (across + down + side) >> shift)


@inner
def luma_swing(samples: np.ndarray, layout: Layout, x: int, y: int, side: int, out: np.ndarray) -> None:
    """The luma under a chroma block, at half size and less its mean."""
    summed = 0
    for line in range(side):
        for offset in range(0, side, 8):
            at = sample_index(layout, 0, 2 * (x + offset), 2 * (y + line))
            halved = pair_products(load(samples, at, 16) + load(samples, at + layout.stride, 16), 1) >> 2
            store(out, line * LINE + offset, halved)
            summed += total(halved)
    for line in range(side):
        store(out, line * LINE, load(out, line * LINE, _LANES) - summed // (side * side))


@inner
def predict_block(
    samples: np.ndarray, layout: Layout, flags: int, plane: int, x: int, y: int, side: int, mode: int, out: np.ndarray
) -> None:
    edge = scratch(np.int16, EDGE_SAMPLES)
    read_edge(samples, layout, flags, plane, x, y, side, edge)
    if mode < MODES:
        predict_from_edge(edge, side, mode, out)
        return
    luma_swing(samples, layout, x, y, side, out)
    mean = _edge_mean(edge, side)
    for line in range(side):
        followed = (widen(load(out, line * LINE, _LANES)) * (mode - FROM_LUMA)) >> LUMA_SHARE_SHIFT
        store(out, line * LINE, minimum(maximum(followed + mean, 0), SAMPLE_MAX))
