"""How a step's kept tokens are entropy-coded: their steps, and their units' blocks, modes and kinds."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.range_coder import Coder, code_bit, code_count, code_count_from, code_raw, code_signed
from adatok_cli.kernels.shared import shared
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.copies import mark_offset, offset_at
from adatok_cli.lite.format.flags import CHROMA_FROM_LUMA, COPIES, GUARDS, TRANSFORM_KINDS
from adatok_cli.lite.format.kept import (
    AREA_SHIFT,
    CELL,
    FINENESSES,
    FROM_REFERENCE,
    MAX_GUARD,
    ROOT,
    KeptBlocks,
    block_at,
    levels_index,
    mark_block,
    root_side,
    z_place,
)
from adatok_cli.lite.format.level_syntax import (
    COUNT_BINS,
    COUNT_CLASS_COUNT,
    FINENESS_BINS,
    NONE,
    OFFSET_BINS,
    SHARE_BINS,
    block_shape,
    code_levels,
    count_class,
    size_class,
)
from adatok_cli.lite.format.rebuild import usual_kind
from adatok_cli.lite.format.smoothing import MAX_SMOOTHING
from adatok_cli.lite.format.spatial import (
    COPIED,
    FROM_LUMA,
    LARGEST_SPATIAL,
    MAX_LUMA_SHARE,
    MODES,
    SMOOTH,
    edge_mode,
    follows_luma,
)
from adatok_cli.lite.format.transform import BASIS_COUNT, LARGEST_WITH_KINDS, frequencies, size_of
from adatok_cli.lite.format.vectors import VECTOR_LIMIT, components, vector
from adatok_cli.lite.picture import TOKEN_PIXELS
from adatok_cli.tokens.protocol import LEVELS

MODE_BITS, KIND_BITS = 6, 4


@inner
def likely_modes(cells: np.ndarray, x: int, y: int) -> tuple[int, int]:
    """Two different modes that are cheap to write: those to the left and above, where there are such."""
    left = max(edge_mode(block_at(cells, 0, x - 1, y)[1]), SMOOTH)
    above = max(edge_mode(block_at(cells, 0, x, y - 1)[1]), SMOOTH)
    return left, above if above != left else SMOOTH + (left == SMOOTH)


@inner
def _code_mode(coder: Coder, cells: np.ndarray, x: int, y: int, side: int, mode: int) -> int:
    likely = likely_modes(cells, x, y)
    agree = int(block_at(cells, 0, x, y - 1)[1] == likely[0])
    for index in range(2):
        b = tables.SAME_MODE_BY_MODE + (2 * index + agree) * MODES + likely[index]
        c = tables.SAME_MODE_BY_SIDE + 3 * index + min(size_of(side), 2)
        if code_bit(coder, tables.SAME_MODE + index, b, c, int(mode == likely[index])):
            return likely[index]
    node, (b, c) = (
        1,
        (tables.MODE_BY_NEIGHBOUR + (likely[0] << MODE_BITS), tables.MODE_BY_NEIGHBOUR + (likely[1] << MODE_BITS)),
    )
    for place in range(MODE_BITS - 1, -1, -1):
        node = 2 * node + code_bit(coder, tables.MODE + node, b + node, c + node, (mode >> place) & 1)
    return min(max(node - (1 << MODE_BITS), SMOOTH), MODES - 1)


@inner
def likely_offsets(kept: KeptBlocks, x: int, y: int) -> tuple[int, int]:
    """Those of the copies to the left and above: 0 where there is none, and for the second where they are the same."""
    left, above = offset_at(kept, x - 1, y), offset_at(kept, x, y - 1)
    return left, above if above != left else 0


@inner
def _code_offset(coder: Coder, kept: KeptBlocks, x: int, y: int, side: int) -> int:
    likely, wanted, size = likely_offsets(kept, x, y), kept.offsets[y // CELL, x // CELL], size_of(side)
    for index in range(2):
        b = tables.SAME_OFFSET_BY_SIDE + 4 * index + size
        if likely[index] and code_bit(coder, tables.SAME_OFFSET + index, b, NONE, int(wanted == likely[index])):
            return likely[index]
    down = right = 0
    for axis, length in enumerate(components(wanted)[::-1]):
        a, b = tables.OFFSET + axis * OFFSET_BINS, tables.OFFSET_BY_SIDE + (4 * axis + size) * OFFSET_BINS
        magnitude = code_count(coder, a, b, a, OFFSET_BINS, VECTOR_LIMIT, abs(length))
        sign = tables.OFFSET_SIGN + axis + (axis and not right)
        is_negative = magnitude and code_bit(coder, sign, NONE, sign, int(length < 0))
        down, right = right, -magnitude if is_negative else magnitude
    return vector(right, down)


@inner
def _code_spatial(coder: Coder, kept: KeptBlocks, x: int, y: int, side: int) -> int:
    """A luma block's mode, and its offset if it is a copy."""
    mode = block_at(kept.cells, 0, x, y)[1]
    if kept.has_copies[0]:
        near = int(offset_at(kept, x - 1, y) != 0) + int(offset_at(kept, x, y - 1) != 0)
        a, b = tables.COPY + size_of(side), tables.COPY_BY_NEIGHBOURS + 3 * size_of(side) + near
        if code_bit(coder, a, b, NONE, int(mode == COPIED)):
            mark_offset(kept, x, y, side, _code_offset(coder, kept, x, y, side))
            return COPIED
    return _code_mode(coder, kept.cells, x, y, side, mode)


@inner
def kind_context(side: int, mode: int) -> int:
    """The first of the rows for the nodes of a kind's binary tree."""
    return tables.KIND + (((edge_mode(mode) != FROM_REFERENCE) * 3 + size_of(side)) << KIND_BITS)


@inner
def _code_kind(coder: Coder, cells: np.ndarray, x: int, y: int, side: int, mode: int, kind: int) -> int:
    node, left, above = 1, block_at(cells, 0, x - 1, y), block_at(cells, 0, x, y - 1)
    for place in range(KIND_BITS - 1, -1, -1):
        axis = c = place // 2
        for _, _, near_kind, near_count in (left, above):
            c = c * (BASIS_COUNT + 1) + ((near_kind >> (2 * axis)) % BASIS_COUNT if near_count else BASIS_COUNT)
        c = tables.KIND_BY_NEIGHBOURS + c * BASIS_COUNT + (1 if place & 1 else 2 + (node & 1))
        a, b = kind_context(side, mode) + node, tables.KIND_BY_MODE + (edge_mode(mode) << KIND_BITS) + node
        node = 2 * node + code_bit(coder, a, b, c, (kind >> place) & 1)
    return node - (1 << KIND_BITS)


@inner
def _code_block(
    coder: Coder, kept: KeptBlocks, plane: int, x: int, y: int, side: int, mode: int, earlier: int, stage: int
) -> int:
    """`earlier` counts levels in the unit so far, and `stage` (0 to 3) says how far through it this block is."""
    _, _, wanted_kind, wanted_count = block_at(kept.cells, plane, x, y)
    size = b = size_class(plane, side)
    for near_x, near_y in ((x - 1, y), (x, y - 1)):
        near_side, _, _, near_count = block_at(kept.cells, plane, near_x, near_y)
        b = b * COUNT_CLASS_COUNT + count_class((near_count * side + near_side - 1) // near_side if near_side else 0)
    c = size + (plane == 2) if size < 4 else size + 1 if plane < 2 else 9
    c = (c * COUNT_CLASS_COUNT + count_class(earlier)) * 4 + stage
    b, c = tables.COUNT_BY_NEIGHBOURS + b * COUNT_BINS, tables.COUNT_BY_TOKEN + c * COUNT_BINS
    kind, count = usual_kind(plane, side, mode), 0
    if code_bit(coder, tables.COUNT + block_shape(plane, side, mode, 0) * COUNT_BINS, b, c, int(wanted_count > 0)):
        if kept.flags & TRANSFORM_KINDS and plane == 0 and side <= LARGEST_WITH_KINDS:
            kind = _code_kind(coder, kept.cells, x, y, side, mode, wanted_kind)
        shape, first = block_shape(plane, side, mode, kind), levels_index(kept.mask.shape[1], plane, x, y)
        a = tables.COUNT + shape * COUNT_BINS
        count = code_count_from(coder, 1, a, b, c, COUNT_BINS, frequencies(side) ** 2, wanted_count)
        code_levels(coder, kept.levels[first : first + count], plane, side, shape, kept.flags)
    mark_block(kept.cells, plane, x, y, side, mode, kind, count)
    return count


@inner
def _code_chroma_modes(coder: Coder, cells: np.ndarray, x: int, y: int, luma_mode: int) -> tuple[int, int]:
    """Both planes take luma's mode, or each follows luma by a share of its own."""
    near = follows_luma(block_at(cells, 1, x - 1, y)[1]) + follows_luma(block_at(cells, 1, x, y - 1)[1])
    wanted = int(follows_luma(block_at(cells, 1, x, y)[1]))
    if not code_bit(coder, tables.FOLLOWS_LUMA, tables.FOLLOWS_LUMA_BY_NEIGHBOURS + near, NONE, wanted):
        return luma_mode, luma_mode
    first = second = 0
    for plane in range(1, 3):
        beside = block_at(cells, plane, x - 1, y)[1]
        beside = beside if follows_luma(beside) else block_at(cells, plane, x, y - 1)[1]
        guess = beside - FROM_LUMA if follows_luma(beside) else 0
        a = tables.LUMA_SHARE + (plane - 1) * SHARE_BINS
        b = tables.LUMA_SHARE_BY_NEIGHBOUR + (min(abs(guess), 4) if follows_luma(beside) else 5) * SHARE_BINS
        share = block_at(cells, plane, x, y)[1] - FROM_LUMA
        first, second = second, FROM_LUMA + code_signed(coder, a, b, NONE, SHARE_BINS, MAX_LUMA_SHARE, share)
    return first, second


@inner
def _code_side(coder: Coder, cells: np.ndarray, x: int, y: int, side: int, spatial: int, level: int) -> int:
    """Split a block within a token, from the largest `side` that can begin here."""
    beside = min(block_at(cells, 0, x - 1, y)[0] // CELL, 4) * 5 + min(block_at(cells, 0, x, y - 1)[0] // CELL, 4)
    while side > CELL:
        whole = int(side == TOKEN_PIXELS)
        a, b = tables.SPLIT + 2 * spatial + whole, tables.SPLIT_BY_NEIGHBOURS + whole * 25 + beside
        c = tables.SPLIT_BY_LEVEL + whole * LEVELS + level
        if not code_bit(coder, a, b, c, int(block_at(cells, 0, x, y)[0] < side)):
            break
        side //= 2
    return side


@inner
def _code_unit(coder: Coder, kept: KeptBlocks, left: int, top: int, unit: int, level: int) -> None:
    cells, spatial = kept.cells, int(level == 0)
    if level and unit <= LARGEST_SPATIAL:
        b = 0
        for near_side, near_mode, _, _ in (block_at(cells, 0, left - 1, top), block_at(cells, 0, left, top - 1)):
            b = 3 * b + (near_side != 0) + (near_mode != FROM_REFERENCE)
        a, wanted = tables.SPATIAL + LEVELS * (unit > TOKEN_PIXELS) + level, block_at(cells, 0, left, top)[1]
        spatial = code_bit(coder, a, tables.SPATIAL_BY_NEIGHBOURS + b, NONE, int(wanted != FROM_REFERENCE))
    order = earlier = count = 0
    while order < (unit // CELL) ** 2:
        right, down = z_place(order)
        x, y, side = left + CELL * right, top + CELL * down, 4 if order & 3 else 8 if order else unit
        if unit == TOKEN_PIXELS:
            side = _code_side(coder, cells, x, y, side, spatial, level)
        mode = _code_spatial(coder, kept, x, y, side) if spatial else FROM_REFERENCE
        stage = min(level, 3) if side == unit else order >> 2 if side == 8 else order & 3
        count = _code_block(coder, kept, 0, x, y, side, mode, count if side == CELL else earlier, stage)
        earlier += count
        order += (side // CELL) ** 2
    u_mode = v_mode = block_at(cells, 0, left, top)[1]
    x, y = left // 2, top // 2
    if spatial and kept.flags & CHROMA_FROM_LUMA:
        u_mode, v_mode = _code_chroma_modes(coder, cells, x, y, u_mode)
    count = _code_block(coder, kept, 1, x, y, unit // 2, u_mode, earlier, min(level, 3))
    _code_block(coder, kept, 2, x, y, unit // 2, v_mode, count, int(earlier == 0) + 2 * (level > 2))


@inner
def _count_kept(mask: np.ndarray, top: int, left: int, side: int) -> int:
    count = 0
    for row in range(top, min(top + side, mask.shape[0])):
        for column in range(left, min(left + side, mask.shape[1])):
            count += mask[row, column]
    return count


@inner
def _code_fineness(coder: Coder, mask: np.ndarray, fineness: np.ndarray, level: int) -> None:
    """An area with no kept token takes its guess, so that every area has a value."""
    for y in range(fineness.shape[0]):
        left_is_kept = False
        for x in range(fineness.shape[1]):
            left = fineness[y, x - 1] if x else fineness[y - 1, x] if y else 0
            above = fineness[y - 1, x] if y else left
            guess, change = left if left_is_kept else above, 0
            left_is_kept = _count_kept(mask, y << AREA_SHIFT, x << AREA_SHIFT, 1 << AREA_SHIFT) > 0
            if x + y == 0 or left_is_kept:
                a, c = tables.FINENESS + level * FINENESS_BINS, tables.FINENESS_BY_GUESS + guess * FINENESS_BINS
                b = tables.FINENESS_BY_AGREEMENT + (min(abs(left - above), 3) if x + y else 4) * FINENESS_BINS
                change = code_signed(coder, a, b, c, FINENESS_BINS, FINENESSES - 1, fineness[y, x] - guess)
            fineness[y, x] = min(max(guess + change, 0), FINENESSES - 1)


@inner
def _code_unit_side(coder: Coder, kept: KeptBlocks, x: int, y: int, side: int, level: int) -> int:
    """The side of the unit that begins at a kept token, from the largest that can."""
    beside = 0
    for near_side in (block_at(kept.cells, 0, x - 1, y)[0], block_at(kept.cells, 0, x, y - 1)[0]):
        beside = 6 * beside + (size_of(near_side) + 1 if near_side else 0)
    while side > TOKEN_PIXELS:
        tokens, is_root = side // TOKEN_PIXELS, int(side == ROOT)
        if _count_kept(kept.mask, y // TOKEN_PIXELS, x // TOKEN_PIXELS, tokens) == tokens**2 and (level or not is_root):
            a, b = (
                tables.LARGE_SPLIT + is_root * LEVELS + level,
                tables.LARGE_SPLIT_BY_NEIGHBOURS + is_root * 36 + beside,
            )
            if not code_bit(coder, a, b, NONE, int(block_at(kept.cells, 0, x, y)[0] < side)):
                break
        side //= 2
    return side


@inner
def _code_guards(coder: Coder, guards: np.ndarray, top: int, left: int, tokens: int) -> None:
    """The tokens of a large unit share its step, so they can only be guarded from the filter."""
    a, most = tables.GUARD + MAX_GUARD * (tokens > 1), MAX_GUARD if tokens == 1 else 1
    for row in range(top, top + tokens):
        for column in range(left, left + tokens):
            near = (row > 0 and guards[row - 1, column] > 0) + (column > 0 and guards[row, column - 1] > 0)
            b = tables.GUARD_BY_NEIGHBOURS + near * MAX_GUARD
            guards[row, column] = code_count(coder, a, b, a, MAX_GUARD, most, guards[row, column])


@kernel
def code_blocks(coder: Coder, blocks: KeptBlocks, level: int) -> None:
    """Code a step that keeps at least one token."""
    kept, bins, (rows, columns) = shared(blocks), MAX_SMOOTHING + 1, blocks.mask.shape
    for plane in range(3):
        a, b = tables.SMOOTHING + min(plane, 1) * bins, tables.SMOOTHING_BY_LEVEL + level * bins
        kept.smoothing[plane] = code_count(coder, a, b, NONE, bins, MAX_SMOOTHING, kept.smoothing[plane])
    _code_fineness(coder, kept.mask, kept.fineness, level)
    guarded = 0
    if kept.flags & GUARDS:
        for guard in kept.guards.flat:
            guarded |= guard > 0
        guarded = code_raw(coder, 1, guarded)
    if kept.flags & COPIES:
        a = tables.HAS_COPIES + level
        kept.has_copies[0] = code_bit(coder, a, a, NONE, int(kept.has_copies[0]))
    root = root_side(kept.flags) // TOKEN_PIXELS
    for top in range(0, rows, root):
        for left in range(0, columns, root):
            order = 0
            while order < root * root:
                right, down = z_place(order)
                row, column, side = top + down, left + right, TOKEN_PIXELS
                if row < rows and column < columns and kept.mask[row, column]:
                    x, y = column * TOKEN_PIXELS, row * TOKEN_PIXELS
                    largest = TOKEN_PIXELS * (1 if order & 3 else 2 if order else root)
                    side = _code_unit_side(coder, kept, x, y, largest, level)
                    if guarded:
                        _code_guards(coder, kept.guards, row, column, side // TOKEN_PIXELS)
                    _code_unit(coder, kept, x, y, side, level)
                order += (side // TOKEN_PIXELS) ** 2
