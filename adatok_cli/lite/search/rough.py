"""Quick stand-ins for prediction and for what its error will cost, on one token's luma.

A folded block has each line of the token's upper half beside the same line of its lower half, so that one vector holds
a line of all four 8x8 quadrants. A prediction has 12-bit samples. A source has 13, as the sum of two predictions has.
"""

from typing import Any

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import (
    absolute,
    butterfly,
    join,
    load,
    minimum,
    multiply_high,
    pair_products,
    quarter_totals,
    store,
    zeros,
)
from adatok_cli.lite.format.interpolate import CHROMA_TAPS, LINE, corner_offset
from adatok_cli.lite.picture import TOKEN_PIXELS, Layout, sample_index

FOLDED_LINES, FOLDED_LINE = 8, 32
LEVEL_SHIFT = 5  # errors are taken in 8-bit levels, so that the transform fits 16-bit lanes
HADAMARD_GAIN = 8
MAX_KNEE = 2000  # keeps the sums within 32 bits
XX, XY, YY = range(3)  # the rows of a token's products of slopes; each row has a column for each quadrant
XE, YE, EE = range(3)  # and of its products with an error
PRODUCTS = 3 * 4
_MEANS = np.where(np.arange(FOLDED_LINE) % 8, 0, -1).astype(np.int16)
_HALF = CHROMA_TAPS[1::2]
_TAPS = np.array([(0, 128, 0, 0), *_HALF, *(row[::-1] for row in _HALF[-2::-1])], np.int16) << 7  # by eighths


@hot
def _folded_line(samples: np.ndarray, at: int, stride: int) -> Any:
    return join(load(samples, at, LINE), load(samples, at + FOLDED_LINES * stride, LINE))


@hot
def _filtered(a: Any, b: Any, c: Any, d: Any, taps: tuple[int, int, int, int]) -> Any:
    """A quarter of the samples' scale. The 1 makes up for rounding each product down."""
    return (
        multiply_high(a, taps[0])
        + multiply_high(b, taps[1])
        + multiply_high(c, taps[2])
        + multiply_high(d, taps[3])
        + 1
    )


@hot
def _across(samples: np.ndarray, at: int, stride: int, taps: tuple[int, int, int, int]) -> Any:
    a, b = _folded_line(samples, at - 1, stride), _folded_line(samples, at, stride)
    return _filtered(a, b, _folded_line(samples, at + 1, stride), _folded_line(samples, at + 2, stride), taps) << 2


@hot
def _taps_at(eighths: int) -> tuple[int, int, int, int]:
    return _TAPS[eighths & 7, 0], _TAPS[eighths & 7, 1], _TAPS[eighths & 7, 2], _TAPS[eighths & 7, 3]


@hot
def rough_block(
    samples: np.ndarray, layout: Layout, row: int, column: int, right: int, down: int, out: np.ndarray
) -> None:
    """A token displaced by eighths of a pixel, through four taps."""
    at, stride = (
        layout.origins[0] + corner_offset(layout, TOKEN_PIXELS, row, column, right >> 3, down >> 3),
        layout.stride,
    )
    if (right | down) & 7 == 0:
        for line in range(FOLDED_LINES):
            store(out, line * FOLDED_LINE, _folded_line(samples, at + line * stride, stride) >> 2)
        return
    across, along = _taps_at(right), _taps_at(down)
    a, b = _across(samples, at - stride, stride, across), _across(samples, at, stride, across)
    c = _across(samples, at + stride, stride, across)
    for line in range(FOLDED_LINES):
        d = _across(samples, at + (line + 2) * stride, stride, across)
        store(out, line * FOLDED_LINE, _filtered(a, b, c, d, along))
        a, b, c = b, c, d


@hot
def fold_source(samples: np.ndarray, layout: Layout, row: int, column: int, out: np.ndarray) -> None:
    """With half a level added, so that errors round."""
    at = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
    for line in range(FOLDED_LINES):
        folded = _folded_line(samples, at + line * layout.stride, layout.stride)
        store(out, line * FOLDED_LINE, (folded >> 1) + (1 << (LEVEL_SHIFT - 1)))


@hot
def _error(source: np.ndarray, first: np.ndarray, second: np.ndarray, line: int) -> Any:
    at = line * FOLDED_LINE
    return (load(source, at, FOLDED_LINE) - load(first, at, FOLDED_LINE) - load(second, at, FOLDED_LINE)) >> LEVEL_SHIFT


@hot
def _sizes(line: Any) -> Any:
    return absolute(butterfly(butterfly(butterfly(line, 1), 2), 4))


@hot
def _line_cost(line: Any, knee: int) -> Any:
    return _sizes_cost(_sizes(line), knee)


@hot
def _sizes_cost(size: Any, knee: int) -> Any:
    low = minimum(size, knee)
    return pair_products(low, size + size - low)


@hot
def quadrant_errors(source: np.ndarray, first: np.ndarray, second: np.ndarray, knee: int, mean_discount: int) -> Any:
    """The error in each quadrant left by the mean of two predictions, as the quantiser will feel it.

    Each Hadamard coefficient counts by its square up to the knee, where it will be left as distortion, and linearly
    past it, where it will be paid for in bits. A quadrant's mean loses `mean_discount` 65536ths, twice over, since a
    large block mends many means at once.
    """
    a, b, c = _error(source, first, second, 0), _error(source, first, second, 1), _error(source, first, second, 2)
    d, e, f = _error(source, first, second, 3), _error(source, first, second, 4), _error(source, first, second, 5)
    g, h = _error(source, first, second, 6), _error(source, first, second, 7)
    a, b, c, d, e, f, g, h = a + b, a - b, c + d, c - d, e + f, e - f, g + h, g - h
    a, b, c, d, e, f, g, h = a + c, a - c, b + d, b - d, e + g, e - g, f + h, f - h
    means = _sizes(a + e)
    sums = _sizes_cost(means - (multiply_high(means & load(_MEANS, 0, FOLDED_LINE), mean_discount) << 1), knee)
    sums = sums + _line_cost(a - e, knee) + _line_cost(b + f, knee) + _line_cost(b - f, knee)
    sums = sums + _line_cost(c + g, knee) + _line_cost(c - g, knee) + _line_cost(d + h, knee) + _line_cost(d - h, knee)
    return quarter_totals(sums)


@inner
def measure_slopes(
    samples: np.ndarray, layout: Layout, row: int, column: int, slopes: np.ndarray, products: np.ndarray
) -> None:
    """A token's `slopes` over two pixels, as two folded blocks for x and y, and their products."""
    at, stride = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS), layout.stride
    xx = xy = yy = zeros(32, LINE)
    for line in range(FOLDED_LINES):
        here = at + line * stride
        x = (_folded_line(samples, here + 1, stride) - _folded_line(samples, here - 1, stride) + 32) >> 6
        y = (_folded_line(samples, here + stride, stride) - _folded_line(samples, here - stride, stride) + 32) >> 6
        store(slopes, line * FOLDED_LINE, x)
        store(slopes, (FOLDED_LINES + line) * FOLDED_LINE, y)
        xx, xy, yy = xx + pair_products(x, x), xy + pair_products(x, y), yy + pair_products(y, y)
    for index, sums in enumerate((xx, xy, yy)):
        store(products, 4 * index, quarter_totals(sums))


@hot
def error_products(source: np.ndarray, slopes: np.ndarray, block: np.ndarray, products: np.ndarray) -> None:
    xe = ye = ee = zeros(32, LINE)
    for line in range(FOLDED_LINES):
        error = _error(source, block, block, line)
        xe = xe + pair_products(load(slopes, line * FOLDED_LINE, FOLDED_LINE), error)
        ye = ye + pair_products(load(slopes, (FOLDED_LINES + line) * FOLDED_LINE, FOLDED_LINE), error)
        ee = ee + pair_products(error, error)
    for index, sums in enumerate((xe, ye, ee)):
        store(products, 4 * index, quarter_totals(sums))


@hot
def best_shift(xx: float, xy: float, yy: float, xe: float, ye: float) -> tuple[float, float, float]:
    """By least squares, the shift in pixels that a prediction needs, and the squared error that it would remove."""
    damping = 0.02 * (xx + yy) + 8
    scale = 1 / ((xx + damping) * (yy + damping) - xy * xy)
    x, y = scale * ((yy + damping) * xe - xy * ye), scale * ((xx + damping) * ye - xy * xe)
    return 2 * x, 2 * y, x * xe + y * ye
