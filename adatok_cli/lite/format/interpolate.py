"""Reads a token's worth of samples from a picture at a fractional position, given in eighths of a luma sample."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner
from adatok_cli.kernels.simd import join, load, maximum, minimum, multiply_high, prefetch, scratch, store, zeros
from adatok_cli.lite.picture import MARGIN, SAMPLE_MAX, TOKEN_PIXELS, Layout

# Windowed sincs in 128ths, up to half a sample; the other half mirrors them.
# Luma: at each eighth, for the samples from 3 before to 4 after.
LUMA_TAPS = (
    (-1, 4, -12, 125, 16, -5, 2, -1),
    (-2, 7, -19, 114, 36, -11, 4, -1),
    (-2, 8, -22, 99, 57, -17, 7, -2),
    (-2, 8, -21, 79, 79, -21, 8, -2),
)
# Chroma: at each sixteenth, from 1 before to 2 after.
CHROMA_TAPS = (
    (-3, 126, 6, -1),
    (-6, 122, 14, -2),
    (-8, 117, 22, -3),
    (-9, 111, 30, -4),
    (-10, 103, 41, -6),
    (-11, 94, 52, -7),
    (-10, 84, 62, -8),
    (-9, 73, 73, -9),
)
_LUMA, _CHROMA = (
    np.array([*taps, *(row[::-1] for row in taps[-2::-1])], np.int16) << 8 for taps in (LUMA_TAPS, CHROMA_TAPS)
)
LUMA, CHROMA = range(2)  # what is fetched; U and V come side by side
LINE = 16  # samples per line of a block
BLOCK_SAMPLES = LINE * LINE
_ACROSS_SAMPLES = (LINE + 10) * LINE


@hot
def _finished(halved: object) -> object:
    return minimum(maximum(halved, 0), SAMPLE_MAX >> 1) << 1


@hot
def _line(samples: np.ndarray, at: int, to_v: int) -> object:
    return join(load(samples, at, 8), load(samples, at + to_v, 8)) if to_v else load(samples, at, LINE)


@inlined
def _convolve(
    samples: np.ndarray,
    at: int,
    stride: int,
    to_v: int,
    pitch: int,
    taps: np.ndarray,
    count: int,
    lines: int,
    out: np.ndarray,
) -> None:
    """One pass over a picture, along whichever axis has its taps `pitch` apart."""
    weights = scratch(np.int16, 8)  # a copy that no store can touch, so that they stay in registers
    for tap in range(count):
        weights[tap] = taps[tap]
    for line in range(lines):
        halved = zeros(16, LINE) + (count // 2 - 1)  # makes up for rounding each product down
        for tap in range(count):
            halved = halved + multiply_high(
                _line(samples, at + line * stride + (tap + 1 - count // 2) * pitch, to_v), weights[tap]
            )
        store(out, line * LINE, _finished(halved))


@inlined
def _convolve_down(across: np.ndarray, taps: np.ndarray, count: int, lines: int, out: np.ndarray) -> None:
    """The second pass, two lines at a time."""
    weights = scratch(np.int16, 8)
    for tap in range(count):
        weights[tap] = taps[tap]
    for line in range(0, lines, 2):
        halved = zeros(16, 32) + (count // 2 - 1)
        for tap in range(count):
            halved = halved + multiply_high(load(across, (line + tap) * LINE, 32), weights[tap])
        store(out, line * LINE, _finished(halved))


@inlined
def _interpolate(
    samples: np.ndarray,
    at: int,
    stride: int,
    to_v: int,
    taps: np.ndarray,
    count: int,
    phase_x: int,
    phase_y: int,
    lines: int,
    out: np.ndarray,
) -> None:
    if phase_x and phase_y:
        across = scratch(np.int16, _ACROSS_SAMPLES)
        _convolve(
            samples,
            at - (count // 2 - 1) * stride,
            stride,
            to_v,
            1,
            taps[phase_x - 1],
            count,
            lines + count - 1,
            across,
        )
        _convolve_down(across, taps[phase_y - 1], count, lines, out)
    elif phase_x or phase_y:
        _convolve(samples, at, stride, to_v, 1 if phase_x else stride, taps[phase_x + phase_y - 1], count, lines, out)
    else:
        for line in range(lines):
            store(out, line * LINE, _line(samples, at + line * stride, to_v))


@hot
def corner_offset(layout: Layout, side: int, row: int, column: int, right: int, down: int) -> int:
    """Beyond these limits every sample repeats the edge, so stopping at them changes nothing."""
    x = min(max(column * side + right, 4 - MARGIN), layout.columns * side + 4)
    y = min(max(row * side + down, 4 - MARGIN), layout.rows * side + 4)
    return y * layout.stride + x


@inner
def fetch_lines(
    samples: np.ndarray,
    layout: Layout,
    what: int,
    row: int,
    column: int,
    right: int,
    down: int,
    top: int,
    lines: int,
    out: np.ndarray,
) -> None:
    """Fill `out` with `lines` lines, from line `top`, of the token at (row, column) as displaced, however far."""
    stride = layout.stride
    if what == CHROMA:
        at = (
            layout.origins[1]
            + corner_offset(layout, TOKEN_PIXELS // 2, row, column, right >> 4, down >> 4)
            + top * stride
        )
        to_v = max(layout.origins[2] - layout.origins[1], 1)  # which tells the compiler that it is not 0
        _interpolate(samples, at, stride, to_v, _CHROMA, 4, right & 15, down & 15, lines, out)
        return
    at = layout.origins[0] + corner_offset(layout, TOKEN_PIXELS, row, column, right >> 3, down >> 3) + top * stride
    _interpolate(samples, at, stride, 0, _LUMA, 8, right & 7, down & 7, lines, out)


@inner
def prefetch_lines(samples: np.ndarray, at: int, stride: int, lines: int) -> None:
    """The processor foresees reads along a line, but not along so many lines at once."""
    for line in range(lines):
        prefetch(samples, at + line * stride)


@hot
def fetch(
    samples: np.ndarray, layout: Layout, what: int, row: int, column: int, right: int, down: int, out: np.ndarray
) -> None:
    fetch_lines(samples, layout, what, row, column, right, down, 0, LINE // 2 if what == CHROMA else LINE, out)
