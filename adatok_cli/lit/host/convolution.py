"""3x3 convolutions over the cells of listed tokens, by Winograd's F(4x4, 3x3): 36 products a token in place of 144."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.floats import LANES, get, put
from adatok_cli.kernels.matrices import ROWS, Matrices, inputs_of, multiply, outputs_of, packed, whole_lanes
from adatok_cli.kernels.simd import scratch
from adatok_cli.lit.config import ABSENT, CELLS, SIZES

MOST_WIDTH = max(size.mend[0] for size in SIZES.values())
TILE_VALUES = ROWS * 36 * MOST_WIDTH
_COLUMN_VALUES = 36 * LANES
# The points are 0, infinity, and plus and minus these. The usual 1 and 2 would amplify rounding several times more.
_NEAR, _FAR = 0.5**0.5, 2**0.5


class Convolution(NamedTuple):
    matrices: Matrices  # one for each of the 36 places in a transformed tile
    biases: np.ndarray


def convolution(weights: np.ndarray, biases: np.ndarray | None = None) -> Convolution:
    """From torch's [outputs, inputs, 3, 3]."""
    points = np.array([0, _NEAR, -_NEAR, _FAR, -_FAR])
    divisors = (points[:, None] - points + np.eye(5)).prod(1)
    spread = np.vstack([points[:, None] ** np.arange(3) / divisors[:, None], [0, 0, 1]]).astype(np.float32)
    transformed = np.einsum("pk,oik->poi", np.kron(spread, spread), weights.reshape(*weights.shape[:2], 9))
    biases = np.zeros(whole_lanes(len(weights)), np.float32) if biases is None else biases
    return Convolution(packed(transformed), biases)


@hot
def _forwards(d0: Any, d1: Any, d2: Any, d3: Any, d4: Any, d5: Any, out: np.ndarray, at: int, stride: int) -> None:
    near_even, near_odd, far_even, far_odd = d4 - d2 * 2, d3 - d1 * 2, d4 - d2 * 0.5, d3 - d1 * 0.5
    put(out, at, d0 + d4 - d2 * 2.5)
    put(out, at + stride, near_even + near_odd * _NEAR)
    put(out, at + 2 * stride, near_even - near_odd * _NEAR)
    put(out, at + 3 * stride, far_even + far_odd * _FAR)
    put(out, at + 4 * stride, far_even - far_odd * _FAR)
    put(out, at + 5 * stride, d1 + d5 - d3 * 2.5)


@hot
def _backwards(values: np.ndarray, at: int, stride: int) -> tuple[Any, Any, Any, Any]:
    m1, m2 = get(values, at + stride), get(values, at + 2 * stride)
    m3, m4 = get(values, at + 3 * stride), get(values, at + 4 * stride)
    return (
        get(values, at) + (m1 + m2) + (m3 + m4),
        (m1 - m2) * _NEAR + (m3 - m4) * _FAR,
        (m1 + m2) * _NEAR**2 + (m3 + m4) * _FAR**2,
        get(values, at + 5 * stride) + (m1 - m2) * _NEAR**3 + (m3 - m4) * _FAR**3,
    )


@hot
def _find_ring(around: np.ndarray, token: int, width: int, ring: np.ndarray) -> None:
    """Where each of the 6x6 cells starts. Where the list has no neighbour, the edge repeats."""
    for y in range(-1, 5):
        for x in range(-1, 5):
            owner = around[token, 3 * (y >> 2) + (x >> 2) + 4]
            repeated = CELLS * token + 4 * min(max(y, 0), 3) + min(max(x, 0), 3)
            ring[6 * y + x + 7] = width * (repeated if owner == ABSENT else CELLS * owner + 4 * (y & 3) + (x & 3))


@inner
def convolve(matrices: Matrices, cells: np.ndarray, around: np.ndarray, first: int, tiles: np.ndarray) -> None:
    """Start on ROWS tokens of [N, CELLS, inputs], whose 3x3 neighbours are `around`. `finish` then gives each."""
    width, ring, half = inputs_of(matrices), scratch(np.int64, 36), scratch(np.float32, _COLUMN_VALUES)
    for token in range(ROWS):
        _find_ring(around, first + token, width, ring)
        for lane in range(0, width, LANES):
            for x in range(6):
                d0, d1, d2 = get(cells, ring[x] + lane), get(cells, ring[6 + x] + lane), get(cells, ring[12 + x] + lane)
                d3, d4 = get(cells, ring[18 + x] + lane), get(cells, ring[24 + x] + lane)
                _forwards(d0, d1, d2, d3, d4, get(cells, ring[30 + x] + lane), half, x * LANES, 6 * LANES)
            for y in range(6):
                at, to = 6 * y * LANES, (36 * token + 6 * y) * width + lane
                d0, d1, d2 = get(half, at), get(half, at + LANES), get(half, at + 2 * LANES)
                d3, d4, d5 = get(half, at + 3 * LANES), get(half, at + 4 * LANES), get(half, at + 5 * LANES)
                _forwards(d0, d1, d2, d3, d4, d5, tiles, to, width)
    for place in range(36):  # in place, so there may be no more outputs than inputs
        multiply(matrices, place, tiles, place * width, 36 * width, tiles, place * width, 36 * width)


@inner
def finish(convolution: Convolution, tiles: np.ndarray, token: int, out: np.ndarray) -> None:
    """One token's [CELLS, outputs]."""
    width, outputs = inputs_of(convolution.matrices), outputs_of(convolution.matrices)
    half = scratch(np.float32, _COLUMN_VALUES)
    for lane in range(0, outputs, LANES):
        for x in range(6):
            column = _backwards(tiles, (36 * token + x) * width + lane, 6 * width)
            for y in range(4):
                put(half, (6 * y + x) * LANES, column[y])
        for y in range(4):
            row = _backwards(half, 6 * y * LANES, LANES)
            for x in range(4):
                put(out, (4 * y + x) * outputs + lane, row[x] + get(convolution.biases, lane))
