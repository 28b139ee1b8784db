"""Carries the references along a field of motion, blending neighbouring cells so that no block edges show."""

import numpy as np

from adatok_cli.kernels.compiling import inlined, inner, kernel
from adatok_cli.kernels.simd import load, scratch, store, widen, zeros
from adatok_cli.lite.format.interpolate import LINE, fetch_lines
from adatok_cli.lite.format.vectors import side_vector
from adatok_cli.lite.picture import Layout, Picture

# Wider overlaps measure worse, since the search judges each block unblended.
# A neighbouring cell's share, in 64ths, at each sample inwards from the shared edge: luma, then chroma.
OVERLAPS = ((16, 5, 1, 0, 0, 0, 0, 0), (10, 1, 0, 0))


def _windows() -> np.ndarray:
    """[luma or chroma, set of cells, 16]: along one axis of a token, the share of any of the 4 cells that reach it."""
    windows = np.zeros((2, 16, LINE), np.int16)
    for chroma, overlap in enumerate(OVERLAPS):
        before, after = np.array(overlap), np.array(overlap[::-1])
        own, none = 64 - before - after, 0 * before
        cells = np.block([[before, none], [own, before], [after, own], [none, after]])
        windows[chroma, :, : cells.shape[1]] = (np.arange(16)[:, None] >> np.arange(4) & 1) @ cells
    return windows


WINDOWS = _windows()
_TOPS, _ENDS = (WINDOWS > 0).argmax(2), LINE - (WINDOWS[..., ::-1] > 0).argmax(2)
REACHES = np.stack([_TOPS, _ENDS - _TOPS], 2)
References = tuple[np.ndarray, np.ndarray]  # the samples of a step's two reference pictures


def predict(motions: np.ndarray, first: Picture, second: Picture) -> Picture:
    predicted = Picture.empty(first.layout)
    predict_picture(motions, (first.samples, second.samples), first.layout, predicted.samples)
    return predicted


@inner
def _fetch_motion(
    references: References,
    layout: Layout,
    plane: int,
    row: int,
    column: int,
    motion: int,
    top: int,
    lines: int,
    out: np.ndarray,
) -> None:
    first, second = side_vector(motion, 0), side_vector(motion, 1)
    fetch_lines(references[0 if first else 1], layout, plane, row, column, first if first else second, top, lines, out)
    if first and second:
        other = scratch(np.int16, 256)
        fetch_lines(references[1], layout, plane, row, column, second, top, lines, other)
        for at in range(0, lines * LINE, LINE):
            store(out, at, load(out, at, LINE) + load(other, at, LINE) + 1 >> 1)


@inner
def _gather(motions: np.ndarray, row: int, column: int, distinct: np.ndarray, cells: np.ndarray) -> int:
    """List the different motions among the 4x4 cells that reach a token, each with a bit for every cell that has it."""
    count = 0
    for cell in range(16):
        y = min(max(2 * row - 1 + (cell >> 2), 0), motions.shape[0] - 1)
        x = min(max(2 * column - 1 + (cell & 3), 0), motions.shape[1] - 1)
        found = 0
        while found < count and distinct[found] != motions[y, x]:
            found += 1
        if found == count:
            distinct[found], cells[found] = motions[y, x], 0
            count += 1
        cells[found] |= 1 << cell
    return count


@inner
def _lines_reached(cells: int, chroma: int) -> tuple[int, int]:
    """The first line on which any of the cells has a share, and how many lines follow up to the last."""
    cell_rows = 0
    for cell_row in range(4):
        cell_rows |= int(cells >> 4 * cell_row & 15 != 0) << cell_row
    return REACHES[chroma, cell_rows, 0], REACHES[chroma, cell_rows, 1]


@inner
def _accumulate(block: np.ndarray, cells: int, chroma: int, top: int, lines: int, sums: np.ndarray) -> None:
    for line in range(top, top + lines):
        weights = zeros(16, 16)
        for cell_row in range(4):
            across = load(WINDOWS, (chroma * 16 + (cells >> 4 * cell_row & 15)) * LINE, LINE)
            weights = weights + across * WINDOWS[chroma, 1 << cell_row, line]
        at = line * LINE
        store(sums, at, load(sums, at, LINE) + widen(load(block, at - top * LINE, LINE)) * widen(weights))


@inlined
def _place(block: np.ndarray, out: np.ndarray, at: int, stride: int, side: int) -> None:
    for line in range(side):
        store(out, at + line * stride, load(block, line * LINE, side))


@kernel
def predict_picture(motions: np.ndarray, references: References, layout: Layout, out: np.ndarray) -> None:
    distinct, cells = scratch(np.int64, 16), scratch(np.int64, 16)
    block, sums = scratch(np.int16, 256), scratch(np.int32, 256)
    for row in range(layout.rows):
        for column in range(layout.columns):
            count = _gather(motions, row, column, distinct, cells)
            for plane in range(3):
                if count > 1:
                    sums[:] = 2048
                for index in range(count):
                    top, lines = _lines_reached(cells[index], min(plane, 1))
                    _fetch_motion(references, layout, plane, row, column, distinct[index], top, lines, block)
                    if count > 1:
                        _accumulate(block, cells[index], min(plane, 1), top, lines, sums)
                if count > 1:
                    for at in range(0, 128 if plane else 256, LINE):
                        store(block, at, load(sums, at, LINE) >> 12)
                if plane:
                    _place(block, out, layout.origins[plane] + (row * layout.stride + column) * 8, layout.stride, 8)
                else:
                    _place(block, out, layout.origins[0] + (row * layout.stride + column) * 16, layout.stride, 16)
