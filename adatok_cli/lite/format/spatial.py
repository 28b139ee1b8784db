"""Predicts a block from the samples above and to its left, for where the reference fails or there is none."""

import numpy as np

from adatok_cli.kernels.compiling import inner
from adatok_cli.kernels.simd import load, scratch, store, widen
from adatok_cli.lite.format.kept import sample_index, z_order
from adatok_cli.lite.picture import SAMPLE_MIDDLE, Layout

SMOOTH, FLAT, FIRST_DIRECTION, MODES = 1, 2, 3, 36
# 32nds of a sample moved along an edge for each line away from it, from pointing away from the corner to towards it.
SLOPES = np.array([32, 26, 21, 17, 13, 9, 5, 2, 0, -2, -5, -9, -13, -17, -21, -26, -32], np.int64)
CORNER = 32  # in an edge, which runs up the left side, through the corner and along the top
LINE = 16  # samples per line of a prediction


@inner
def read_edge(samples: np.ndarray, layout: Layout, plane: int, x: int, y: int, side: int, edge: np.ndarray) -> None:
    """Twice `side` samples each way from the corner. Where they are not decoded yet, the last one repeats."""
    at, stride = sample_index(layout, plane, x, y), layout.stride
    token = 8 if plane else 16
    inner_x, inner_y = x & token - 1, y & token - 1
    if inner_y:
        more_above = inner_x + side < token and z_order(x + side, y - 1) < z_order(x, y)
    else:
        more_above = x + side < layout.columns * token
    more_left = inner_y + side < token and (inner_x == 0 or z_order(x - 1, y + side) < z_order(x, y))
    missing = samples[at - 1] if x else samples[at - stride] if y else SAMPLE_MIDDLE
    edge[CORNER] = samples[at - stride - 1] if x and y else missing
    for index in range(2 * side):
        edge[CORNER + 1 + index] = (
            samples[at - stride + (index if more_above else min(index, side - 1))] if y else missing
        )
        edge[CORNER - 1 - index] = (
            samples[at - 1 + (index if more_left else min(index, side - 1)) * stride] if x else missing
        )


@inner
def _carry_edge(edge: np.ndarray, side: int, along: int, slope: int, out: np.ndarray) -> None:
    """Carry the top (`along` is 1) or the left side (-1) into the block, line by line."""
    ray = scratch(np.int16, 96)
    for index in range(2 * side + 1):
        ray[CORNER + index] = edge[CORNER + along * index]
    ray[CORNER + 2 * side + 1] = 0
    for index in range(1, -(side * slope >> 5) + 1):
        ray[CORNER - index] = edge[CORNER - along * min((64 * index - slope) // (-2 * slope), side)]
    for line in range(side):
        start, fraction = CORNER + 1 + ((line + 1) * slope >> 5), (line + 1) * slope & 31
        near, far = widen(load(ray, start, LINE)), widen(load(ray, start + 1, LINE))
        store(out, line * LINE, near * (32 - fraction) + far * fraction + 16 >> 5)


@inner
def predict_from_edge(edge: np.ndarray, side: int, mode: int, out: np.ndarray) -> None:
    shift = 3 + (side >> 3)  # divides by twice the side
    if mode >= FIRST_DIRECTION + 16:
        _carry_edge(edge, side, 1, SLOPES[MODES - 1 - mode], out)
    elif mode >= FIRST_DIRECTION:
        _carry_edge(edge, side, -1, SLOPES[mode - FIRST_DIRECTION], out)
        for y in range(side):
            for x in range(y):
                out[y * LINE + x], out[x * LINE + y] = out[x * LINE + y], out[y * LINE + x]
    else:
        mean = side
        for index in range(1, side + 1):
            mean += edge[CORNER + index] + edge[CORNER - index]
        top, right, bottom = widen(load(edge, CORNER + 1, LINE)), edge[CORNER + side + 1], edge[CORNER - side - 1]
        for y in range(side):
            left = edge[CORNER - 1 - y]
            across = load(_RAMP, 0, LINE) * (right - left) + left * side
            smooth = across + top * (side - 1 - y) + (bottom * (y + 1) + side) >> shift
            store(out, y * LINE, smooth if mode == SMOOTH else top * 0 + (mean >> shift))


_RAMP = np.arange(1, LINE + 1, dtype=np.int32)
