"""How a field of motion is entropy-coded."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.range_coder import Coder, Contexts, code_bit, code_count, code_signed
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.field import (
    CANDIDATES,
    DEPTHS,
    FIRST,
    KINDS,
    MIRRORED,
    ROOT_CELLS,
    SAME,
    SECOND,
    Field,
    list_candidates,
    offset_unit,
    set_block,
)
from adatok_cli.lite.format.kept import z_place
from adatok_cli.lite.format.vectors import (
    VECTOR_LIMIT,
    components,
    motion_of,
    moved,
    scale,
    side_vector,
    snapped,
    vector_towards,
)
from adatok_cli.tokens.protocol import LEVELS

OFFSET_BINS = 14
MAX_OFFSET = 2 * VECTOR_LIMIT
contexts = Contexts()
SPLIT = contexts.add(LEVELS, DEPTHS)
SPLIT_BY_DEPTHS = contexts.add(DEPTHS, DEPTHS, DEPTHS)
SPLIT_BY_AGREEMENT = contexts.add(DEPTHS, 8)
KIND = contexts.add(LEVELS, DEPTHS, KINDS)
KIND_BY_KINDS = contexts.add(KINDS, KINDS, KINDS)
KIND_BY_AGREEMENT = contexts.add(8, KINDS)
CANDIDATE = contexts.add(2, DEPTHS, CANDIDATES)
CANDIDATE_BY_PLACE = contexts.add(4, 8, CANDIDATES)
CANDIDATE_BY_SIDES = contexts.add(LEVELS, 4, CANDIDATES)
OFFSET = contexts.add(LEVELS, OFFSET_BINS)
OFFSET_BY_EARLIER = contexts.add(4, 8, OFFSET_BINS)
OFFSET_BY_SPREAD = contexts.add(4, 8, OFFSET_BINS, version_1=2)


def most_field_bytes(tokens: int) -> int:
    return tokens * 128 + 1024


@inner
def _size_class(length: int) -> int:
    size = 0
    while size < 7 and length >> size:
        size += 1
    return size


@inner
def _disagreement(field: Field, known: np.ndarray, y: int, x: int, side: int) -> int:
    """How far apart the motions to the left and above are: 0 to 7."""
    if y == 0 or x == 0:
        return 1
    left, above = known[min(y + side, known.shape[0]) - 1, x - 1], known[y - 1, min(x + side, known.shape[1]) - 1]
    left_x, left_y = components(vector_towards(left, 0, field.distances))
    above_x, above_y = components(vector_towards(above, 0, field.distances))
    return _size_class(abs(left_x - above_x) + abs(left_y - above_y) + (left != above))


@inner
def _code_motion(coder: Coder, field: Field, kind: int, start: int, spread: int, depth: int, motion: int) -> int:
    result = earlier = first_right = first_down = 0
    unit = offset_unit(field.flags, depth)
    for side in range(2):
        if kind == (SECOND, FIRST)[side]:
            continue
        base = snapped(vector_towards(start, side, field.distances), unit)
        if kind == MIRRORED and side:
            wanted, had = field.distances[1], field.distances[0]
            return motion_of(
                result, moved(base, unit * scale(first_right, wanted, had), unit * scale(first_down, wanted, had))
            )
        wanted_vector, base_vector = components(side_vector(motion, side)), components(base)
        right = down = 0
        for axis in range(2):
            a = OFFSET + field.level * OFFSET_BINS
            b = OFFSET_BY_EARLIER + ((2 * (result != 0) + axis) * 8 + _size_class(earlier)) * OFFSET_BINS
            c = OFFSET_BY_SPREAD + ((2 * (unit - 1) + axis) * 8 + spread) * OFFSET_BINS
            offset = code_signed(
                coder, a, b, c, OFFSET_BINS, MAX_OFFSET, (wanted_vector[axis] - base_vector[axis]) // unit
            )
            right, down = down, offset
            earlier += abs(offset)
        first_right, first_down = right, down
        reached = moved(base, unit * right, unit * down)
        result |= motion_of(0, reached) if side else reached
    return result


@inner
def _code_block(coder: Coder, field: Field, known: np.ndarray, y: int, x: int, depth: int, spread: int) -> None:
    candidates = scratch(np.int64, CANDIDATES)
    list_candidates(field, known, y, x, ROOT_CELLS >> depth, candidates)
    left, above = field.choices[y, x - 1] % KINDS if x else 0, field.choices[y - 1, x] % KINDS if y else 0
    a, b = KIND + (field.level * DEPTHS + depth) * KINDS, KIND_BY_KINDS + (left * KINDS + above) * KINDS
    kind = code_count(coder, a, b, KIND_BY_AGREEMENT + spread * KINDS, KINDS, KINDS - 1, field.choices[y, x] % KINDS)

    place = 2 * ((y >> (DEPTHS - 1 - depth)) & 1) + ((x >> (DEPTHS - 1 - depth)) & 1)
    two_sided = 0
    for index in range(2):
        two_sided += (side_vector(candidates[index], 0) != 0 and side_vector(candidates[index], 1) != 0) << index
    a = CANDIDATE + ((kind != SAME) * DEPTHS + depth) * CANDIDATES
    b, c = (
        CANDIDATE_BY_PLACE + (place * 8 + spread) * CANDIDATES,
        CANDIDATE_BY_SIDES + (field.level * 4 + two_sided) * CANDIDATES,
    )
    candidate = code_count(coder, a, b, c, CANDIDATES, CANDIDATES - 1, field.choices[y, x] // KINDS)

    motion = candidates[candidate]
    if kind != SAME:
        motion = _code_motion(coder, field, kind, motion, spread, depth, field.motions[y, x])
    set_block(field, known, y, x, depth, candidate * KINDS + kind, motion)


def write_field(coder: Coder, field: Field) -> None:
    """A motion that the syntax cannot hold would give a reader other pictures than the encoder has, with no sign."""
    code_field(coder, field, as_read := np.zeros_like(field.motions))
    if not np.array_equal(as_read, field.motions):
        raise RuntimeError("the search chose a motion that cannot be written")


@kernel
def code_field(coder: Coder, whole_field: Field, known: np.ndarray) -> None:
    """Code a field. `known` starts as zeros and ends as its motions; a decoder passes `field.motions` itself."""
    field = shared(whole_field)
    height, width = known.shape
    for top in range(0, height, ROOT_CELLS):
        for left in range(0, width, ROOT_CELLS):
            order = 0
            while order < ROOT_CELLS * ROOT_CELLS:
                depth = 0  # of the largest block that can start at this cell
                while order % (ROOT_CELLS >> depth) ** 2:
                    depth += 1
                right, down = z_place(order)
                y, x = top + down, left + right
                while y < height and x < width:
                    spread = _disagreement(field, known, y, x, ROOT_CELLS >> depth)
                    beside = (field.depths[y, x - 1] if x else 0) * DEPTHS + (field.depths[y - 1, x] if y else 0)
                    a, b = SPLIT + field.level * DEPTHS + depth, SPLIT_BY_DEPTHS + depth * DEPTHS * DEPTHS + beside
                    c = SPLIT_BY_AGREEMENT + depth * 8 + spread
                    if depth == DEPTHS - 1 or not code_bit(coder, a, b, c, int(field.depths[y, x] > depth)):
                        _code_block(coder, field, known, y, x, depth, spread)
                        break
                    depth += 1
                order += (ROOT_CELLS >> depth) ** 2
