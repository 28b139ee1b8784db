"""Reads a token's worth of samples from a picture at a fractional position."""

import numpy as np

from adatok_cli.kernels.compiling import inlined, inner
from adatok_cli.kernels.simd import load, maximum, minimum, multiply_high, scratch, store, zeros
from adatok_cli.lite.format.vectors import components
from adatok_cli.lite.picture import MARGIN, SAMPLE_MAX, Layout

# Windowed sincs in 128ths. Luma: at each quarter of a sample, for the samples from 3 before to 4 after.
LUMA_TAPS = ((-2, 7, -19, 114, 36, -11, 4, -1), (-2, 8, -21, 79, 79, -21, 8, -2), (-1, 4, -11, 36, 114, -19, 7, -2))
# Chroma: at each eighth, from 1 before to 2 after.
CHROMA_TAPS = (
    (-6, 122, 14, -2),
    (-9, 111, 30, -4),
    (-11, 94, 52, -7),
    (-9, 73, 73, -9),
    (-7, 52, 94, -11),
    (-4, 30, 111, -9),
    (-2, 14, 122, -6),
)
_LUMA, _CHROMA = np.array(LUMA_TAPS, np.int16) << 8, np.array(CHROMA_TAPS, np.int16) << 8
ROUGH_LUMA = -1  # in place of a plane: luma through the short filters, at half the cost, for searching
LINE = 16  # samples per line of a block; a chroma block uses the first 8


@inlined
def _convolve(
    samples: np.ndarray, at: int, stride: int, pitch: int, taps: np.ndarray, count: int, lines: int, out: np.ndarray
) -> None:
    for line in range(lines):
        halved = zeros(16, LINE) + (count // 2 - 1)  # makes up for rounding each product down
        for tap in range(count):
            halved = halved + multiply_high(
                load(samples, at + line * stride + (tap + 1 - count // 2) * pitch, LINE), taps[tap]
            )
        store(out, line * LINE, minimum(maximum(halved, 0), SAMPLE_MAX >> 1) << 1)


@inner
def _filter(
    samples: np.ndarray, at: int, stride: int, pitch: int, plane: int, phase: int, lines: int, out: np.ndarray
) -> None:
    """One pass, along whichever axis has its taps `pitch` apart."""
    if plane == 0:
        _convolve(samples, at, stride, pitch, _LUMA[phase - 1], 8, lines, out)
    else:
        _convolve(samples, at, stride, pitch, _CHROMA[(2 * phase if plane == ROUGH_LUMA else phase) - 1], 4, lines, out)


@inner
def fetch(samples: np.ndarray, layout: Layout, plane: int, row: int, column: int, packed: int, out: np.ndarray) -> None:
    """Fill `out` with one plane of the token at (row, column), displaced by a vector. Any vector is safe."""
    fetch_lines(samples, layout, plane, row, column, packed, 0, 8 if plane > 0 else 16, out)


@inner
def fetch_lines(
    samples: np.ndarray,
    layout: Layout,
    plane: int,
    row: int,
    column: int,
    packed: int,
    top: int,
    lines: int,
    out: np.ndarray,
) -> None:
    """As `fetch`, for `lines` lines from the token's line `top`. They go to the start of `out`."""
    side, shift, before = (8, 3, 1) if plane > 0 else (16, 2, 1 if plane else 3)
    right, down = components(packed)
    phase_x, phase_y = right & (1 << shift) - 1, down & (1 << shift) - 1
    # Beyond these limits every sample repeats the edge, so stopping at them changes nothing.
    x = min(max(column * side + (right >> shift), 4 - MARGIN), layout.columns * side + 4)
    y = min(max(row * side + (down >> shift), 4 - MARGIN), layout.rows * side + 4)
    stride = layout.stride
    at = layout.origins[max(plane, 0)] + (y + top) * stride + x
    if phase_x and phase_y:
        across = scratch(np.int16, 368)  # 23 lines
        _filter(samples, at - before * stride, stride, 1, plane, phase_x, lines + 2 * before + 1, across)
        _filter(across, before * LINE, LINE, LINE, plane, phase_y, lines, out)
    elif phase_x or phase_y:
        _filter(samples, at, stride, 1 if phase_x else stride, plane, phase_x + phase_y, lines, out)
    else:
        for line in range(lines):
            store(out, line * LINE, load(samples, at + line * stride, LINE))
