"""How kept blocks are entropy-coded."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.range_coder import Coder, Contexts, code_bit, code_count, code_raw, code_signed
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.kept import (
    AREA_SHIFT,
    FINENESSES,
    FROM_REFERENCE,
    MAX_GUARD,
    KeptBlocks,
    block_at,
    cell_position,
    levels_index,
    mark_block,
)
from adatok_cli.lite.format.smoothing import MAX_SMOOTHING
from adatok_cli.lite.format.spatial import MODES, SMOOTH
from adatok_cli.lite.format.transform import SCANS
from adatok_cli.tokens.protocol import LEVELS

MAX_LEVEL = 32767
SHAPES = 8  # luma of 4, 8 and 16, and chroma; from the reference, then from neighbouring samples
LEVEL_BINS, COUNT_BINS, FINENESS_BINS = 8, 18, 6
GRID = 18  # magnitudes are laid out this wide, so that a coefficient's higher neighbours need no bounds
BANDS = np.array([0, 1, 2, 3, 3, 4, 4, 5, 5, 5, 6, 6, 6, 6, *[7] * 17], np.int64)  # by diagonal
NEARBY = np.searchsorted([1, 2, 3, 4, 5, 7, 10, 15, 24], np.arange(32), side="right").astype(np.int64)
COUNT_CLASSES = np.searchsorted([1, 2, 4, 8, 16, 32, 64], np.arange(257), side="right").astype(np.int64)

contexts = Contexts()
NONE = contexts.add(COUNT_BINS)  # for a symbol with only two contexts
SMOOTHING = contexts.add(2, MAX_SMOOTHING + 1)
SMOOTHING_BY_LEVEL = contexts.add(LEVELS, MAX_SMOOTHING + 1)
FINENESS = contexts.add(LEVELS, FINENESS_BINS)
FINENESS_BY_AGREEMENT = contexts.add(5, FINENESS_BINS)
FINENESS_BY_GUESS = contexts.add(FINENESSES, FINENESS_BINS)
SPATIAL = contexts.add(LEVELS)
SPATIAL_BY_NEIGHBOURS = contexts.add(3, 3)
SPLIT = contexts.add(2, 2)
SPLIT_BY_NEIGHBOURS = contexts.add(2, 5, 5)
SPLIT_BY_LEVEL = contexts.add(2, LEVELS)
SAME_MODE = contexts.add(2)
SAME_MODE_BY_MODE = contexts.add(2, 2, MODES)
SAME_MODE_BY_SIDE = contexts.add(2, 3)
MODE = contexts.add(64)
MODE_BY_NEIGHBOUR = contexts.add(MODES, 64)
COUNT = contexts.add(SHAPES, COUNT_BINS)
COUNT_BY_NEIGHBOURS = contexts.add(4, 8, 8, COUNT_BINS)
COUNT_BY_TOKEN = contexts.add(5, 8, 4, COUNT_BINS)
LEVEL = contexts.add(SHAPES, 8, 10, LEVEL_BINS)
LAST_LEVEL = contexts.add(SHAPES, 8, LEVEL_BINS)
LEVEL_BY_COUNT = contexts.add(4, 8, 8, LEVEL_BINS)
LEVEL_BY_PATTERN = contexts.add(3, 4, 4, 6, LEVEL_BINS)
GUARD = contexts.add(MAX_GUARD)
GUARD_BY_NEIGHBOURS = contexts.add(3, MAX_GUARD)


@inner
def block_shape(plane: int, side: int, mode: int) -> int:
    return (3 if plane else side >> 3) + 4 * (mode != FROM_REFERENCE)


@inner
def grid_place(side: int, order: int) -> tuple[int, int]:
    """A coefficient's index among the magnitudes, and its band."""
    index = SCANS[side >> 3, order]
    y, x = index >> 2 + (side >> 3), index & side - 1
    return y * GRID + x, BANDS[x + y]


@inner
def level_context(magnitudes: np.ndarray, at: int, shape: int, band: int) -> int:
    near = (
        magnitudes[at + 1]
        + magnitudes[at + 2]
        + magnitudes[at + GRID]
        + magnitudes[at + GRID + 1]
        + magnitudes[at + 2 * GRID]
    )
    return LEVEL + ((shape * 8 + band) * 10 + NEARBY[min(near, 31)]) * LEVEL_BINS


@inner
def last_level_context(shape: int, band: int) -> int:
    return LAST_LEVEL + (shape * 8 + band) * LEVEL_BINS


@inner
def _code_levels(coder: Coder, levels: np.ndarray, side: int, shape: int) -> None:
    """From the last level, which is not zero, back to the first."""
    count, magnitudes = len(levels), scratch(np.int16, 324)
    magnitudes[: (side + 2) * GRID] = 0
    by_count, seen = LEVEL_BY_COUNT + ((shape & 3) * 8 + COUNT_CLASSES[count]) * 8 * LEVEL_BINS, 0
    for order in range(count - 1, -1, -1):
        at, band = grid_place(side, order)
        last = int(order == count - 1)
        a = last_level_context(shape, band) if last else level_context(magnitudes, at, shape, band)
        b = NONE if last else by_count + min(16 * seen // (count - order), 15) // 2 * LEVEL_BINS
        edge = 1 if at < GRID else 2 if at % GRID == 0 else 0
        adjacent = (edge * 4 + min(magnitudes[at + 1], 3)) * 4 + min(magnitudes[at + GRID], 3)
        c = LEVEL_BY_PATTERN + (adjacent * 6 + (5 if last else min(band, 4))) * LEVEL_BINS
        magnitude = last + code_count(coder, a, b, c, LEVEL_BINS, MAX_LEVEL - last, abs(levels[order]) - last)
        levels[order] = -magnitude if magnitude and code_raw(coder, 1, int(levels[order] < 0)) else magnitude
        magnitudes[at] = magnitude
        seen += magnitude != 0


@inner
def likely_modes(cells: np.ndarray, x: int, y: int) -> tuple[int, int]:
    """Two different modes that are cheap to write: those to the left and above, where there are such."""
    left, above = max(block_at(cells, 0, x - 1, y)[1], SMOOTH), max(block_at(cells, 0, x, y - 1)[1], SMOOTH)
    return left, above if above != left else SMOOTH + (left == SMOOTH)


@inner
def _code_mode(coder: Coder, cells: np.ndarray, x: int, y: int, side: int, mode: int) -> int:
    likely = likely_modes(cells, x, y)
    agree = int(block_at(cells, 0, x, y - 1)[1] == likely[0])
    for index in range(2):
        b, c = (
            SAME_MODE_BY_MODE + (2 * index + agree) * MODES + likely[index],
            SAME_MODE_BY_SIDE + 3 * index + (side >> 3),
        )
        if code_bit(coder, SAME_MODE + index, b, c, int(mode == likely[index])):
            return likely[index]
    node = 1
    for place in range(5, -1, -1):
        b, c = MODE_BY_NEIGHBOUR + likely[0] * 64 + node, MODE_BY_NEIGHBOUR + likely[1] * 64 + node
        node = 2 * node + code_bit(coder, MODE + node, b, c, mode >> place & 1)
    return min(max(node - 64, SMOOTH), MODES - 1)


@inner
def _code_block(
    coder: Coder, kept: KeptBlocks, plane: int, x: int, y: int, side: int, mode: int, earlier: int, stage: int
) -> int:
    """`earlier` counts levels in the token so far, and `stage` (0 to 3) says how far through it this block is."""
    shape = block_shape(plane, side, mode)
    b = shape & 3
    for near_x, near_y in ((x - 1, y), (x, y - 1)):
        near_side, _, near_count = block_at(kept.cells, plane, near_x, near_y)
        b = b * 8 + COUNT_CLASSES[min((near_count * side + near_side - 1) // near_side, 256) if near_side else 0]
    c = (((shape & 3) + (plane == 2)) * 8 + COUNT_CLASSES[min(earlier, 256)]) * 4 + stage
    a, b, c = COUNT + shape * COUNT_BINS, COUNT_BY_NEIGHBOURS + b * COUNT_BINS, COUNT_BY_TOKEN + c * COUNT_BINS
    count = code_count(coder, a, b, c, COUNT_BINS, side * side, block_at(kept.cells, plane, x, y)[2])
    mark_block(kept.cells, plane, x, y, side, mode, count)
    if count:
        first = levels_index(kept.mask.shape[1], plane, x, y)
        _code_levels(coder, kept.levels[first : first + count], side, shape)
    return count


@inner
def _code_token(coder: Coder, kept: KeptBlocks, row: int, column: int, level: int) -> None:
    cells, left, top = kept.cells, 16 * column, 16 * row
    spatial = 1
    if level:
        b = 0
        for near_side, near_mode, _ in (block_at(cells, 0, left - 1, top), block_at(cells, 0, left, top - 1)):
            b = 3 * b + (near_side != 0) + (near_mode != FROM_REFERENCE)
        wanted = int(block_at(cells, 0, left, top)[1] != FROM_REFERENCE)
        spatial = code_bit(coder, SPATIAL + level, SPATIAL_BY_NEIGHBOURS + b, NONE, wanted)
    order = earlier = count = 0
    while order < 16:
        right, down = cell_position(order)
        x, y, side = left + right, top + down, 4 if order & 3 else 8 if order else 16
        wanted_side, mode, _ = block_at(cells, 0, x, y)
        beside = (block_at(cells, 0, x - 1, y)[0] >> 2) * 5 + (block_at(cells, 0, x, y - 1)[0] >> 2)
        while side > 4:
            size = side >> 4
            a, b, c = (
                SPLIT + 2 * spatial + size,
                SPLIT_BY_NEIGHBOURS + size * 25 + beside,
                SPLIT_BY_LEVEL + size * LEVELS + level,
            )
            if not code_bit(coder, a, b, c, int(wanted_side < side)):
                break
            side >>= 1
        mode = _code_mode(coder, cells, x, y, side, mode) if spatial else FROM_REFERENCE
        stage = min(level, 3) if side == 16 else order >> 2 if side == 8 else order & 3
        count = _code_block(coder, kept, 0, x, y, side, mode, count if side == 4 else earlier, stage)
        earlier += count
        order += side * side >> 4
    mode = block_at(cells, 0, left, top)[1]
    count = _code_block(coder, kept, 1, 8 * column, 8 * row, 8, mode, earlier, min(level, 3))
    _code_block(coder, kept, 2, 8 * column, 8 * row, 8, mode, count, int(earlier == 0) + 2 * (level > 2))


@inner
def _area_is_kept(mask: np.ndarray, y: int, x: int) -> bool:
    for row in range(y << AREA_SHIFT, min(y + 1 << AREA_SHIFT, mask.shape[0])):
        for column in range(x << AREA_SHIFT, min(x + 1 << AREA_SHIFT, mask.shape[1])):
            if mask[row, column]:
                return True
    return False


@inner
def _code_fineness(coder: Coder, mask: np.ndarray, fineness: np.ndarray, level: int) -> None:
    """An area with no kept token takes its guess, so that every area has a value."""
    for y in range(fineness.shape[0]):
        for x in range(fineness.shape[1]):
            left = fineness[y, x - 1] if x else fineness[y - 1, x] if y else 0
            above = fineness[y - 1, x] if y else left
            guess = left if x and _area_is_kept(mask, y, x - 1) else above
            change = 0
            if x + y == 0 or _area_is_kept(mask, y, x):
                a, b = (
                    FINENESS + level * FINENESS_BINS,
                    FINENESS_BY_AGREEMENT + (min(abs(left - above), 3) if x + y else 4) * FINENESS_BINS,
                )
                c = FINENESS_BY_GUESS + guess * FINENESS_BINS
                change = code_signed(coder, a, b, c, FINENESS_BINS, FINENESSES - 1, fineness[y, x] - guess)
            fineness[y, x] = min(max(guess + change, 0), FINENESSES - 1)


@inner
def _any_guard(guards: np.ndarray) -> int:
    for row in range(guards.shape[0]):
        for column in range(guards.shape[1]):
            if guards[row, column]:
                return 1
    return 0


@kernel
def code_blocks(coder: Coder, kept: KeptBlocks, level: int, guards: bool) -> None:
    """Code a step that keeps at least one token."""
    bins = MAX_SMOOTHING + 1
    for plane in range(3):
        a, b = SMOOTHING + min(plane, 1) * bins, SMOOTHING_BY_LEVEL + level * bins
        kept.smoothing[plane] = code_count(coder, a, b, NONE, bins, MAX_SMOOTHING, kept.smoothing[plane])
    _code_fineness(coder, kept.mask, kept.fineness, level)
    guarded = guards and code_raw(coder, 1, _any_guard(kept.guards))
    for row in range(kept.mask.shape[0]):
        for column in range(kept.mask.shape[1]):
            if kept.mask[row, column]:
                if guarded:
                    near = (row > 0 and kept.guards[row - 1, column] > 0) + (
                        column > 0 and kept.guards[row, column - 1] > 0
                    )
                    b, guard = GUARD_BY_NEIGHBOURS + near * MAX_GUARD, kept.guards[row, column]
                    kept.guards[row, column] = code_count(coder, GUARD, b, GUARD, MAX_GUARD, MAX_GUARD, guard)
                _code_token(coder, kept, row, column, level)
