"""How one block's levels are entropy-coded, and the contexts of all that a step's kept tokens hold."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.range_coder import Coder, Contexts, code_count_from, code_raw
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.flags import TRELLIS
from adatok_cli.lite.format.kept import FINENESSES, FROM_REFERENCE, MAX_GUARD
from adatok_cli.lite.format.rebuild import NEXT_STATES, is_odd_state
from adatok_cli.lite.format.smoothing import MAX_SMOOTHING
from adatok_cli.lite.format.spatial import MODES, edge_mode
from adatok_cli.lite.format.transform import (
    BASIS_COUNT,
    IDENTITY,
    MOST_FREQUENCIES,
    SCANS,
    SIDES,
    frequencies,
    size_of,
)
from adatok_cli.tokens.protocol import LEVELS

MAX_LEVEL = 32767
# A block's shape is its size class, 4 more if it is spatial, and other values for an identity basis. Size classes are
# luma of 4, 8 and 16 and chroma of 8 (0 to 3), then luma of 32 and 64 and chroma of 16 and 32 (8 to 11).
SHAPES, SIZE_CLASSES = 24, 8
IDENTITY_SHAPES = 16
LEVEL_BINS, COUNT_BINS, FINENESS_BINS, SHARE_BINS, OFFSET_BINS = 8, 18, 6, 6, 22
BAND_COUNT, NEARBY_CLASSES, COUNT_CLASS_COUNT = 8, 10, 8
GRID = MOST_FREQUENCIES + 2  # magnitudes are laid out this wide, so that a coefficient's neighbours need no bounds
GRID_PLACES = GRID * GRID
NEARBY = np.searchsorted([1, 2, 3, 4, 5, 7, 10, 15, 24], np.arange(32), side="right").astype(np.int64)
COUNT_CLASSES = np.searchsorted([1, 2, 4, 8, 16, 32, 64], np.arange(65), side="right").astype(np.int64)
_Y, _X = np.divmod(SCANS, np.array(SIDES[:-1], np.int16)[:, None])
_PLACES = _Y * GRID + _X
_BANDS = np.searchsorted([1, 2, 3, 5, 7, 10, 14], _X + _Y, side="right").astype(np.int8)

contexts = Contexts()
NONE = contexts.add(COUNT_BINS)  # for a symbol with only two contexts
SMOOTHING = contexts.add(2, MAX_SMOOTHING + 1)
SMOOTHING_BY_LEVEL = contexts.add(LEVELS, MAX_SMOOTHING + 1)
FINENESS = contexts.add(LEVELS, FINENESS_BINS)
FINENESS_BY_AGREEMENT = contexts.add(5, FINENESS_BINS)
FINENESS_BY_GUESS = contexts.add(FINENESSES, FINENESS_BINS)
SPATIAL = contexts.add(2 * LEVELS, version_1=LEVELS)
SPATIAL_BY_NEIGHBOURS = contexts.add(3, 3)
SPLIT = contexts.add(2, 2)
SPLIT_BY_NEIGHBOURS = contexts.add(2, 5, 5)
SPLIT_BY_LEVEL = contexts.add(2, LEVELS)
SAME_MODE = contexts.add(2)
SAME_MODE_BY_MODE = contexts.add(2, 2, MODES)
SAME_MODE_BY_SIDE = contexts.add(2, 3)
MODE = contexts.add(64)
MODE_BY_NEIGHBOUR = contexts.add(MODES, 64)
COUNT = contexts.add(SHAPES, COUNT_BINS, version_1=8)
COUNT_BY_NEIGHBOURS = contexts.add(SIZE_CLASSES, COUNT_CLASS_COUNT, COUNT_CLASS_COUNT, COUNT_BINS, version_1=4)
COUNT_BY_TOKEN = contexts.add(10, COUNT_CLASS_COUNT, 4, COUNT_BINS, version_1=5)
LEVEL = contexts.add(2 * SHAPES, BAND_COUNT, NEARBY_CLASSES, LEVEL_BINS, version_1=8)  # the second half for odd states
LAST_LEVEL = contexts.add(SHAPES, BAND_COUNT, LEVEL_BINS, version_1=8)
LEVEL_BY_COUNT = contexts.add(SIZE_CLASSES, COUNT_CLASS_COUNT, 8, LEVEL_BINS, version_1=4)
LEVEL_BY_PATTERN = contexts.add(12, 4, 4, 6, LEVEL_BINS, version_1=3)
GUARD = contexts.add(2, MAX_GUARD, version_1=0)
GUARD_BY_NEIGHBOURS = contexts.add(3, MAX_GUARD, version_1=0)
LARGE_SPLIT = contexts.add(2, LEVELS, version_1=0)
LARGE_SPLIT_BY_NEIGHBOURS = contexts.add(2, 6, 6, version_1=0)
KIND = contexts.add(2, 3, BASIS_COUNT**2, version_1=0)
KIND_BY_MODE = contexts.add(MODES, BASIS_COUNT**2, version_1=0)
KIND_BY_NEIGHBOURS = contexts.add(2, BASIS_COUNT + 1, BASIS_COUNT + 1, BASIS_COUNT, version_1=0)
FOLLOWS_LUMA = contexts.add(1, version_1=0)
FOLLOWS_LUMA_BY_NEIGHBOURS = contexts.add(3, version_1=0)
LUMA_SHARE = contexts.add(2, SHARE_BINS, version_1=0)
LUMA_SHARE_BY_NEIGHBOUR = contexts.add(6, SHARE_BINS, version_1=0)
HAS_COPIES = contexts.add(LEVELS, version_1=0)
COPY = contexts.add(4, version_1=0)  # by size
COPY_BY_NEIGHBOURS = contexts.add(4, 3, version_1=0)
SAME_OFFSET = contexts.add(2, version_1=0)
SAME_OFFSET_BY_SIDE = contexts.add(2, 4, version_1=0)
OFFSET = contexts.add(2, OFFSET_BINS, version_1=0)  # down, then across
OFFSET_BY_SIDE = contexts.add(2, 4, OFFSET_BINS, version_1=0)
OFFSET_SIGN = contexts.add(3, version_1=0)  # down; across; and across on the same line


@hot
def size_class(plane: int, side: int) -> int:
    if plane:
        return 3 if side == 8 else 4 + size_of(side)
    return size_of(side) + (side > 16)


@hot
def block_shape(plane: int, side: int, mode: int, kind: int) -> int:
    size, plain_axes = size_class(plane, side), (kind % BASIS_COUNT == IDENTITY) + (kind // BASIS_COUNT == IDENTITY)
    if plain_axes:
        return IDENTITY_SHAPES + 4 * (plain_axes - 1) + size
    return size + 4 * (size >= 4) + 4 * (edge_mode(mode) != FROM_REFERENCE)


@hot
def count_class(count: int) -> int:
    return COUNT_CLASSES[min(count, len(COUNT_CLASSES) - 1)]


@hot
def grid_place(size: int, order: int) -> tuple[int, int]:
    """A coefficient's index among the magnitudes, and its band."""
    return _PLACES[size, unsigned(order)], _BANDS[size, unsigned(order)]


@hot
def clear_magnitudes(magnitudes: np.ndarray, size: int, count: int) -> None:
    """Zero all that the first `count` coefficients and their neighbours lie on."""
    last = grid_place(size, count - 1)[0]
    magnitudes[: min(last // GRID + last % GRID + 3, GRID) * GRID] = 0


@hot
def level_row(magnitudes: np.ndarray, at: int, shape: int, band: int) -> int:
    """A level's row in LEVEL, from the five neighbours that come after it in the scan."""
    near = 0
    for offset in (1, 2, GRID, GRID + 1, 2 * GRID):
        near += magnitudes[unsigned(at + offset)]
    return (shape * BAND_COUNT + band) * NEARBY_CLASSES + NEARBY[unsigned(min(near, len(NEARBY) - 1))]


ODD_STATE_ROWS = SHAPES * BAND_COUNT * NEARBY_CLASSES


@inner
def code_levels(coder: Coder, levels: np.ndarray, plane: int, side: int, shape: int, flags: int) -> None:
    """From the last level, which is not zero, back to the first."""
    count, magnitudes, size = len(levels), scratch(np.int16, GRID_PLACES), size_of(frequencies(side))
    clear_magnitudes(magnitudes, size, count)
    by_count = LEVEL_BY_COUNT + (size_class(plane, side) * COUNT_CLASS_COUNT + count_class(count)) * 8 * LEVEL_BINS
    seen = state = 0
    for order in range(count - 1, -1, -1):
        at, band = grid_place(size, order)
        last, odd = int(order == count - 1), is_odd_state(state)
        if last:
            a, b = LAST_LEVEL + (shape * BAND_COUNT + band) * LEVEL_BINS, NONE
        else:
            a = LEVEL + (level_row(magnitudes, at, shape, band) + odd * ODD_STATE_ROWS) * LEVEL_BINS
            b = by_count + min(int(np.int32(np.uint32(8 * seen) // np.uint32(count - order))), 7) * LEVEL_BINS
        edge = (1 if at < GRID else 2 if at % GRID == 0 else 0) + 3 * odd + 6 * (shape >= IDENTITY_SHAPES)
        adjacent = (edge * 4 + min(magnitudes[at + 1], 3)) * 4 + min(magnitudes[at + GRID], 3)
        c = LEVEL_BY_PATTERN + (adjacent * 6 + (5 if last else min(band, 4))) * LEVEL_BINS
        magnitude = last + code_count_from(coder, 0, a, b, c, LEVEL_BINS, MAX_LEVEL - last, abs(levels[order]) - last)
        levels[order] = -magnitude if magnitude and code_raw(coder, 1, int(levels[order] < 0)) else magnitude
        magnitudes[at] = magnitude
        seen += magnitude != 0
        if flags & TRELLIS:
            state = NEXT_STATES[state, magnitude & 1]
