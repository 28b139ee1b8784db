"""Carries the references along a field of motion, blending neighbouring cells so that no block edges show."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import load, scratch, store, widen, zeros
from adatok_cli.lite.format.field import Field, displacement
from adatok_cli.lite.format.flags import FINE_VECTORS
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES, CHROMA, LINE, LUMA, fetch_lines, prefetch_lines
from adatok_cli.lite.format.vectors import components, side_vector
from adatok_cli.lite.picture import Layout, Picture, sample_index, token_side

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
        windows[chroma] = np.tile(((np.arange(16)[:, None] >> np.arange(4)) & 1) @ cells, 1 + chroma)
    return windows


WINDOWS = _windows()
_REACHED = (WINDOWS > 0) & (np.arange(LINE) < np.array([LINE, LINE // 2])[:, None, None])
_TOPS, _ENDS = _REACHED.argmax(2), LINE - _REACHED[..., ::-1].argmax(2)
REACHES = np.stack([_TOPS, _ENDS - _TOPS], 2)
SHARE_SHIFT = 12  # of the shares along both axes, multiplied
NEAR_EIGHTHS = 8  # with fine vectors. So near a motion leaves no edge to blend, and each blend costs a fetch
_AHEAD_SAMPLES = 96
References = tuple[np.ndarray, np.ndarray]  # the samples of a step's two reference pictures


def predict(field: Field, first: Picture, second: Picture) -> Picture:
    predicted = Picture.empty(first.layout)
    predict_picture(field, (first.samples, second.samples), first.layout, predicted.samples)
    return predicted


@hot
def _fetch_motion(
    field: Field,
    references: References,
    layout: Layout,
    what: int,
    row: int,
    column: int,
    motion: int,
    top: int,
    lines: int,
    out: np.ndarray,
) -> None:
    other, filled = scratch(np.int16, BLOCK_SAMPLES), False
    for side in range(2):
        if side_vector(motion, side):
            right, down = displacement(field, motion, side)
            source = references[1] if side else references[0]
            fetch_lines(source, layout, what, row, column, right, down, top, lines, other if filled else out)
            for at in range(0, lines * LINE * filled, 2 * LINE):
                store(out, at, (load(out, at, 32) + load(other, at, 32) + 1) >> 1)
            filled = True


@hot
def _is_near(motion: int, other: int, reach: int) -> bool:
    """Whether they have the same sides, and no component differs by more than `reach`."""
    apart = 0
    for side in range(2):
        (x, y), (other_x, other_y) = components(side_vector(motion, side)), components(side_vector(other, side))
        apart = max(apart, abs(x - other_x), abs(y - other_y))
    return apart <= reach


@hot
def _gather(motions: np.ndarray, reach: int, row: int, column: int, distinct: np.ndarray, cells: np.ndarray) -> int:
    """List the different motions among the 4x4 cells that reach a token, each with a bit for every cell that has it."""
    count = 0
    for cell in range(16):
        y = min(max(2 * row - 1 + (cell >> 2), 0), motions.shape[0] - 1)
        x = min(max(2 * column - 1 + (cell & 3), 0), motions.shape[1] - 1)
        motion, own = motions[y, x], motions[2 * row + (cell >> 3), 2 * column + (cell >> 1 & 1)]
        if motion != own and _is_near(motion, own, reach):
            motion = own
        found = 0
        while found < count and distinct[found] != motion:
            found += 1
        if found == count:
            distinct[found], cells[found] = motion, 0
            count += 1
        cells[found] |= 1 << cell
    return count


@hot
def _lines_reached(cells: int, chroma: int) -> tuple[int, int]:
    """The first line on which any of the cells has a share, and how many lines follow up to the last."""
    cell_rows = 0
    for cell_row in range(4):
        cell_rows |= int((cells >> (4 * cell_row)) & 15 != 0) << cell_row
    return REACHES[chroma, cell_rows, 0], REACHES[chroma, cell_rows, 1]


@hot
def _across(chroma: int, cells: int) -> object:
    return load(WINDOWS, (chroma * 16 + (cells & 15)) * LINE, LINE)


@hot
def _accumulate(block: np.ndarray, cells: int, chroma: int, top: int, lines: int, sums: np.ndarray) -> None:
    a, b = _across(chroma, cells), _across(chroma, cells >> 4)
    c, d = _across(chroma, cells >> 8), _across(chroma, cells >> 12)
    for line in range(top, top + lines):
        weights = a * WINDOWS[chroma, 1, line] + b * WINDOWS[chroma, 2, line]
        weights = weights + c * WINDOWS[chroma, 4, line] + d * WINDOWS[chroma, 8, line]
        at = line * LINE
        store(sums, at, load(sums, at, LINE) + widen(load(block, at - top * LINE, LINE)) * widen(weights))


@inner
def _predict_token(
    field: Field, references: References, layout: Layout, row: int, column: int, out: np.ndarray
) -> None:
    distinct, cells = scratch(np.int64, 16), scratch(np.int64, 16)
    block, sums = scratch(np.int16, BLOCK_SAMPLES), scratch(np.int32, BLOCK_SAMPLES)
    count = _gather(field.motions, NEAR_EIGHTHS if field.flags & FINE_VECTORS else 0, row, column, distinct, cells)
    for what in range(LUMA, CHROMA + 1):
        side = LINE >> what
        for at in range(0, side * LINE if count > 1 else 0, LINE):
            store(sums, at, zeros(32, LINE) + (1 << (SHARE_SHIFT - 1)))
        for index in range(count):
            top, lines = _lines_reached(cells[index], what)
            _fetch_motion(field, references, layout, what, row, column, distinct[index], top, lines, block)
            if count > 1:
                _accumulate(block, cells[index], what, top, lines, sums)
        for at in range(0, side * LINE if count > 1 else 0, LINE):
            store(block, at, load(sums, at, LINE) >> SHARE_SHIFT)
        first, second = (sample_index(layout, what, column * side, row * side), layout.origins[2] - layout.origins[1])
        for line in range(side):
            if what == LUMA:
                store(out, first + line * layout.stride, load(block, line * LINE, LINE))
            else:
                store(out, first + line * layout.stride, load(block, line * LINE, 8))
                store(out, first + second + line * layout.stride, load(block, line * LINE + 8, 8))


@inner
def _prefetch_ahead(
    field: Field, references: References, layout: Layout, row: int, column: int, out: np.ndarray
) -> None:
    """What lies some tokens to the right, if the motion stays. A cache line holds 2 tokens of luma, or 4 of chroma."""
    plane, motion = (column >> 1 & 1) + 1 if column & 1 else 0, field.motions[2 * row, 2 * column]
    side, shift = token_side(plane), 3 + (plane > 0)
    at = sample_index(layout, plane, column * side + _AHEAD_SAMPLES, row * side)
    prefetch_lines(out, at, layout.stride, side)
    for reference in range(2):
        if side_vector(motion, reference):
            right, down = displacement(field, motion, reference)
            there = at + ((down >> shift) + 4 - (plane > 0)) * layout.stride + (right >> shift)
            prefetch_lines(references[1] if reference else references[0], there, layout.stride, side)


@kernel
def predict_picture(field: Field, references: References, layout: Layout, out: np.ndarray) -> None:
    pointer = shared(field)
    for row in range(layout.rows):
        for column in range(layout.columns):
            _prefetch_ahead(pointer, references, layout, row, column, out)
            _predict_token(pointer, references, layout, row, column, out)
