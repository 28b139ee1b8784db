"""Measures of how well a block of luma predicts its source. Blocks are 16x16, flat, with 14-bit samples."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import absolute, butterfly, half, join, load, minimum, pair_products, total, zeros
from adatok_cli.lite.format.interpolate import LINE

ERROR_SHIFT = 6  # errors are taken in 8-bit levels, so that the transform fits 16-bit lanes
HADAMARD_GAIN = 8
MAX_KNEE = 2000  # keeps the sums within 32 bits
SLOPE_TERMS = 5
_HALF_TOKEN = LINE // 2
_HALVES = np.repeat(np.array([-1, 0, 0, -1], np.int32), 4)


@hot
def _two_lines(samples: np.ndarray, at: int, pitch: int) -> object:
    """A line of a token's upper half beside the same line of its lower half."""
    return join(load(samples, at, LINE), load(samples, at + _HALF_TOKEN * pitch, LINE))


@hot
def _residual(source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, line: int) -> object:
    predicted = (_two_lines(first, line * LINE, LINE) + _two_lines(second, line * LINE, LINE)) >> 1
    return (_two_lines(source, at + line * stride, stride) - predicted + (1 << (ERROR_SHIFT - 1))) >> ERROR_SHIFT


@hot
def _line_cost(line: object, knee: int) -> object:
    size = absolute(butterfly(butterfly(butterfly(line, 1), 2), 4))
    low = minimum(size, knee)
    return pair_products(low, size + size - low)


@hot
def quadrant_errors(
    source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, knee: int, out: np.ndarray
) -> None:
    """The error in each 8x8 quadrant left by the mean of two blocks, as the quantiser will feel it.

    Each Hadamard coefficient counts by its square up to the knee, where it will be left as distortion, and linearly
    past it, where it will be paid for in bits.
    """
    a, b = _residual(source, at, stride, first, second, 0), _residual(source, at, stride, first, second, 1)
    c, d = _residual(source, at, stride, first, second, 2), _residual(source, at, stride, first, second, 3)
    e, f = _residual(source, at, stride, first, second, 4), _residual(source, at, stride, first, second, 5)
    g, h = _residual(source, at, stride, first, second, 6), _residual(source, at, stride, first, second, 7)
    a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
    a, b, c, d, e, f, g, h = a + c, a - c, b + d, b - d, e + g, e - g, f + h, f - h
    sums = _line_cost(a + e, knee) + _line_cost(a - e, knee) + _line_cost(b + f, knee) + _line_cost(b - f, knee)
    sums = sums + _line_cost(c + g, knee) + _line_cost(c - g, knee) + _line_cost(d + h, knee) + _line_cost(d - h, knee)
    upper, lower = half(sums, 0), half(sums, 1)
    out[0], out[1], out[2], out[3] = (
        total(half(upper, 0)),
        total(half(upper, 1)),
        total(half(lower, 0)),
        total(half(lower, 1)),
    )


@hot
def _part_total(term: object, quadrant: int) -> int:
    if quadrant < 0:
        return total(term)
    return total((half(term, 1) if quadrant >> 1 else half(term, 0)) & load(_HALVES, 8 * (quadrant & 1), 8))


@hot
def add_slopes(
    source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, quadrant: int, sums: np.ndarray
) -> None:
    """Add a token's, or one quadrant's (0 to 3), terms of the least-squares equations for a small shift."""
    xx = xy = yy = xe = ye = zeros(32, LINE)
    for line in range(_HALF_TOKEN):
        here = at + line * stride
        x = (_two_lines(source, here + 1, stride) - _two_lines(source, here - 1, stride)) >> ERROR_SHIFT
        y = (_two_lines(source, here + stride, stride) - _two_lines(source, here - stride, stride)) >> ERROR_SHIFT
        error = _residual(source, at, stride, first, second, line)
        xx, xy, yy = xx + pair_products(x, x), xy + pair_products(x, y), yy + pair_products(y, y)
        xe, ye = xe + pair_products(x, error), ye + pair_products(y, error)
    for index, term in enumerate((xx, xy, yy, xe, ye)):
        sums[index] += _part_total(term, quadrant)


@inner
def best_shift(sums: np.ndarray) -> tuple[float, float]:
    """Solve the equations of `add_slopes`: the shift in quarter pixels that would leave the least squared error."""
    damping = 0.02 * (sums[0] + sums[2]) + 1
    xx, xy, yy = sums[0] + damping, sums[1], sums[2] + damping
    # The slopes span two pixels and a pixel has four quarters.
    gain = 8 / (xx * yy - xy * xy)
    return gain * (yy * sums[3] - xy * sums[4]), gain * (xx * sums[4] - xy * sums[3])
