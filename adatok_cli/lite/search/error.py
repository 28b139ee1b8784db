"""Measures of how well a block of luma predicts its source. Blocks are 16x16, flat, with 14-bit samples."""

import numpy as np

from adatok_cli.kernels.compiling import inner
from adatok_cli.kernels.simd import absolute, butterfly, half, load, minimum, pair_products, total, zeros
from adatok_cli.lite.format.interpolate import LINE

ERROR_SHIFT = 6  # errors are taken in 8-bit levels, so that the transform fits 16-bit lanes
HADAMARD_GAIN = 8
MAX_KNEE = 2000  # keeps the sums within 32 bits


@inner
def _residual(source: np.ndarray, at: int, first: np.ndarray, second: np.ndarray, line: int) -> object:
    predicted = load(first, line * LINE, LINE) + load(second, line * LINE, LINE) >> 1
    return load(source, at, LINE) - predicted + (1 << ERROR_SHIFT - 1) >> ERROR_SHIFT


@inner
def _line_cost(line: object, knee: int) -> object:
    size = absolute(butterfly(butterfly(butterfly(line, 1), 2), 4))
    low = minimum(size, knee)
    return pair_products(low, size + size - low)


@inner
def quadrant_errors(
    source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, knee: int, out: np.ndarray
) -> None:
    """The error in each 8x8 quadrant left by the mean of two blocks, as the quantiser will feel it.

    Each Hadamard coefficient counts by its square up to the knee, where it will be left as distortion, and linearly
    past it, where it will be paid for in bits.
    """
    for lower in range(2):
        top, line = at + 8 * lower * stride, 8 * lower
        a, b = _residual(source, top, first, second, line), _residual(source, top + stride, first, second, line + 1)
        c = _residual(source, top + 2 * stride, first, second, line + 2)
        d = _residual(source, top + 3 * stride, first, second, line + 3)
        e = _residual(source, top + 4 * stride, first, second, line + 4)
        f = _residual(source, top + 5 * stride, first, second, line + 5)
        g = _residual(source, top + 6 * stride, first, second, line + 6)
        h = _residual(source, top + 7 * stride, first, second, line + 7)
        a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
        a, b, c, d, e, f, g, h = a + c, a - c, b + d, b - d, e + g, e - g, f + h, f - h
        sums = _line_cost(a + e, knee) + _line_cost(a - e, knee) + _line_cost(b + f, knee) + _line_cost(b - f, knee)
        sums = (
            sums + _line_cost(c + g, knee) + _line_cost(c - g, knee) + _line_cost(d + h, knee) + _line_cost(d - h, knee)
        )
        out[2 * lower], out[2 * lower + 1] = total(half(sums, 0)), total(half(sums, 1))


@inner
def add_slopes(
    source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, quadrant: int, sums: np.ndarray
) -> None:
    """Add a token's, or one quadrant's (0 to 3), terms of the least-squares equations for a small shift."""
    xx = xy = yy = xe = ye = zeros(32, 8)
    for line in range(16) if quadrant < 0 else range(8 * (quadrant >> 1), 8 * (quadrant >> 1) + 8):
        here = at + line * stride
        x = load(source, here + 1, LINE) - load(source, here - 1, LINE) >> ERROR_SHIFT
        y = load(source, here + stride, LINE) - load(source, here - stride, LINE) >> ERROR_SHIFT
        error = _residual(source, here, first, second, line)
        xx, xy, yy = xx + pair_products(x, x), xy + pair_products(x, y), yy + pair_products(y, y)
        xe, ye = xe + pair_products(x, error), ye + pair_products(y, error)
    for index, term in enumerate((xx, xy, yy, xe, ye)):
        sums[index] += total(term if quadrant < 0 else term & load(_HALVES, 8 * (quadrant & 1), 8))


_HALVES = np.repeat(np.array([-1, 0, 0, -1], np.int32), 4)


@inner
def best_shift(sums: np.ndarray) -> tuple[float, float]:
    """Solve the equations of `add_slopes`: the shift in quarter pixels that would leave the least squared error."""
    damping = 0.02 * (sums[0] + sums[2]) + 1
    xx, xy, yy = sums[0] + damping, sums[1], sums[2] + damping
    # The slopes span two pixels and a pixel has four quarters.
    gain = 8 / (xx * yy - xy * xy)
    return gain * (yy * sums[3] - xy * sums[4]), gain * (xx * sums[4] - xy * sums[3])
