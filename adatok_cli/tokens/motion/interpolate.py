"""Reads a token's worth of samples from a picture at a fractional position."""

import numpy as np

from adatok_cli.picture import MARGIN, SAMPLE_MAX, Layout
from adatok_cli.tokens.kernel import inner
from adatok_cli.tokens.motion.vectors import components
from adatok_cli.tokens.simd import load, maximum, minimum, multiply_high, scratch, store, zeros

# Windowed sincs at each eighth of a sample, in 128ths, for the samples from 3 before to 4 after.
TAPS = np.array(
    [
        [0, 0, 0, 0, 0, 0, 0, 0],  # whole samples are copied
        [-1, 4, -12, 125, 16, -6, 2, 0],
        [-2, 7, -19, 114, 36, -11, 4, -1],
        [-2, 8, -22, 98, 58, -17, 7, -2],
        [-2, 8, -21, 79, 79, -21, 8, -2],
        [-2, 7, -17, 58, 98, -22, 8, -2],
        [-1, 4, -11, 36, 114, -19, 7, -2],
        [0, 2, -6, 16, 125, -12, 4, -1],
    ],
    np.int16,
)
_TAPS_16 = TAPS << 8
LINE = 16  # samples per line of a block; a chroma block uses the first 8


@inner
def _filter(samples: np.ndarray, at: int, stride: int, pitch: int, phase: int, lines: int, out: np.ndarray) -> None:
    """One pass, along whichever axis has its taps `pitch` apart."""
    for line in range(lines):
        halved = zeros(16, 16) + 3  # makes up for rounding each product down
        for tap in range(8):
            taken = load(samples, at + line * stride + (tap - 3) * pitch, LINE)
            halved = halved + multiply_high(taken, _TAPS_16[phase, tap])
        store(out, line * LINE, minimum(maximum(halved, 0), SAMPLE_MAX >> 1) << 1)


@inner
def fetch(samples: np.ndarray, layout: Layout, plane: int, row: int, column: int, packed: int, out: np.ndarray) -> None:
    """Fill `out` with one plane of the token at (row, column), displaced by a vector. Any vector is safe."""
    side, eighths = (8, 1) if plane else (16, 2)
    right, down = components(packed)
    phase_x, phase_y = right * eighths & 7, down * eighths & 7
    # Beyond these limits every sample repeats the edge, so stopping at them changes nothing.
    x = min(max(column * side + (right * eighths >> 3), 4 - MARGIN), layout.columns * side + 4)
    y = min(max(row * side + (down * eighths >> 3), 4 - MARGIN), layout.rows * side + 4)
    stride = layout.stride
    at = layout.origins[plane] + y * stride + x
    if phase_x and phase_y:
        across = scratch(np.int16, 368)  # 23 lines
        _filter(samples, at - 3 * stride, stride, 1, phase_x, side + 7, across)
        _filter(across, 3 * LINE, LINE, LINE, phase_y, side, out)
    elif phase_x or phase_y:
        _filter(samples, at, stride, 1 if phase_x else stride, phase_x + phase_y, side, out)
    else:
        for line in range(side):
            store(out, line * LINE, load(samples, at + line * stride, LINE))
