"""Copies listed tokens between pictures and LIT's cells on a CPU. `lit/cells.py` has the layout, and the plain way."""

import numpy as np

from adatok_cli.kernels.compiling import inlined, inner
from adatok_cli.kernels.matrices import whole_lanes
from adatok_cli.kernels.simd import absolute, largest, load, maximum, minimum, store, widen, zeros
from adatok_cli.lit.config import CELL_VALUES, MENDING_SIGNALS
from adatok_cli.lite.picture import SAMPLE_MAX, TOKEN_SAMPLES, Layout, sample_index

WINDOW_VALUES, OTHER_VALUES = 4 * CELL_VALUES, MENDING_SIGNALS * CELL_VALUES
READ_VALUES = WINDOW_VALUES + whole_lanes(OTHER_VALUES)


@inlined
def _read_cell(
    pictures: tuple[np.ndarray, ...],
    at: int,
    stride: int,
    residuals: np.ndarray,
    in_token: int,
    side: int,
    twice: int,
    out: np.ndarray,
    window: int,
    other: int,
) -> None:
    held, carried, contrast = pictures
    # The filters ignore a constant, and without it the details keep their precision.
    ground, corner = zeros(16, twice) + held[at], at - side // 2 * (stride + 1)
    for line in range(twice):
        here = corner + line * stride
        store(out, window + line * twice, load(held, here, twice) - ground + load(carried, here, twice))
    for line in range(side):
        store(out, other + line * side, load(carried, at + line * stride, side))
        store(out, other + 24 + line * side, load(residuals, in_token + line * 4 * side, side))
        store(out, other + 48 + line * side, load(contrast, at + line * stride, side))


@inner
def read_token(
    pictures: tuple[np.ndarray, ...], layout: Layout, token: int, residuals: np.ndarray, entry: int, out: np.ndarray
) -> None:
    """Fill [16, READ_VALUES] int16 from the held, carried and contrast pictures, and an entry of the residuals."""
    row, column, in_token = token // layout.columns, token % layout.columns, entry * TOKEN_SAMPLES
    for cell in range(16):
        y, x, first = cell >> 2, cell & 3, cell * READ_VALUES
        at, other = sample_index(layout, 0, 16 * column + 4 * x, 16 * row + 4 * y), first + WINDOW_VALUES
        _read_cell(pictures, at, layout.stride, residuals, in_token + 64 * y + 4 * x, 4, 8, out, first, other)
        for plane in range(1, 3):
            at = sample_index(layout, plane, 8 * column + 2 * x, 8 * row + 2 * y)
            own, window = in_token + 192 + 64 * plane + 16 * y + 2 * x, first + 48 + 16 * plane
            _read_cell(pictures, at, layout.stride, residuals, own, 2, 4, out, window, other + 12 + 4 * plane)


@inlined
def _add_cell(cells: np.ndarray, first: int, side: int, samples: np.ndarray, at: int, stride: int) -> None:
    for line in range(side):
        total = widen(load(samples, at + line * stride, side)) + widen(load(cells, first + line * side, side))
        store(samples, at + line * stride, minimum(maximum(total, -SAMPLE_MAX), SAMPLE_MAX))


@inner
def add_token(cells: np.ndarray, cell_stride: int, limit: float, layout: Layout, token: int, out: np.ndarray) -> None:
    """Add 16 cells of int16 to a correction, or clear the token if its luma would then pass the limit."""
    row, column, stride = token // layout.columns, token % layout.columns, layout.stride
    for cell in range(16):
        y, x, first = 4 * row + (cell >> 2), 4 * column + (cell & 3), cell * cell_stride
        _add_cell(cells, first, 4, out, sample_index(layout, 0, 4 * x, 4 * y), stride)
        for plane in range(1, 3):
            _add_cell(cells, first + 12 + 4 * plane, 2, out, sample_index(layout, plane, 2 * x, 2 * y), stride)
    corner, most = sample_index(layout, 0, 16 * column, 16 * row), zeros(16, 16)
    for line in range(16):
        most = maximum(most, absolute(load(out, corner + line * stride, 16)))
    for line in range(16 if largest(most) > limit else 0):
        store(out, corner + line * stride, zeros(16, 16))
        store(out, sample_index(layout, 1 + (line >> 3), 8 * column, 8 * row + (line & 7)), zeros(16, 8))
