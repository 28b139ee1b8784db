"""Chooses a step's blocks and motions, weighing the error that each leaves against the bits that it takes."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.range_coder import count_bits
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format import motion_syntax as syntax
from adatok_cli.lite.format.field import (
    BOTH,
    CANDIDATES,
    DEPTHS,
    FIRST,
    KINDS,
    MIRRORED,
    ROOT_CELLS,
    SAME,
    SECOND,
    Field,
    cell_in_root,
    list_candidates,
    set_block,
)
from adatok_cli.lite.format.vectors import components, motion_of, moved, scale, side_vector, vector, vector_towards
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.error import HADAMARD_GAIN, MAX_KNEE
from adatok_cli.lite.search.trials import OFFSET_COSTS, ROOT_TOKENS, Pictures, Search, downhill, error_bits

UNLIMITED = 1e30
DESCENT_STEPS = 2
# Fitted on the training clips. The tuples go by depth.
KNEE_STEPS = 0.5  # an error of more than this share of the quantiser's step is expected to be coded
ERROR_WEIGHT = 2.5  # half the bits that a coefficient costs for each further step of error
WORTH_SEARCHING_BITS = (150, 80, 50, 60)  # a block that already costs less keeps its best candidate
WORTH_SPLITTING_BITS = (100, 80, 80)
SPLIT_PENALTY_BITS = (1, 1, 3)


@inner
def _fill_bit_tables(search: Search, bits: np.ndarray, level: int) -> None:
    for length in range(OFFSET_COSTS):
        offset_context = syntax.OFFSET + level * syntax.OFFSET_BINS
        search.offset_bits[length] = count_bits(bits, offset_context, syntax.OFFSET_BINS, syntax.MAX_OFFSET, length) + (
            length > 0
        )
    for depth in range(DEPTHS):
        whole = bits[syntax.SPLIT + level * DEPTHS + depth, 0] if depth < DEPTHS - 1 else 0.0
        for choice in range(CANDIDATES * KINDS):
            candidate, kind = choice // KINDS, choice % KINDS
            cost = count_bits(bits, syntax.KIND + (level * DEPTHS + depth) * KINDS, KINDS, KINDS - 1, kind)
            candidate_context = syntax.CANDIDATE + ((kind != SAME) * DEPTHS + depth) * CANDIDATES
            cost += count_bits(bits, candidate_context, CANDIDATES, CANDIDATES - 1, candidate)
            search.choice_bits[depth, candidate, kind] = whole + cost


@inner
def _cheapest_choice(search: Search, motion: int) -> tuple[float, int]:
    """The fewest bits in which a motion can be written, and how."""
    first, second = side_vector(motion, 0), side_vector(motion, 1)
    (x0, y0), (x1, y1) = components(first), components(second)
    least, best, most = UNLIMITED, 0, OFFSET_COSTS - 1
    for index in range(CANDIDATES):
        right, down = x0 - search.starts[index, 0, 0], y0 - search.starts[index, 0, 1]
        other_right, other_down = x1 - search.starts[index, 1, 0], y1 - search.starts[index, 1, 1]
        bits = search.offset_bits[min(abs(right), most)] + search.offset_bits[min(abs(down), most)] if first else 0.0
        kind = BOTH if first and second else FIRST if first else SECOND
        had, wanted = search.distances[0], search.distances[1]
        if motion == search.candidates[index]:
            kind, bits = SAME, 0.0
        elif kind == BOTH and other_right == scale(right, wanted, had) and other_down == scale(down, wanted, had):
            kind = MIRRORED
        elif second:
            bits += search.offset_bits[min(abs(other_right), most)] + search.offset_bits[min(abs(other_down), most)]
        bits += search.choice_bits[search.depth, index, kind]
        if bits < least:
            least, best = bits, index * KINDS + kind
    return least, best


@inner
def _try(search: Search, pictures: Pictures, layout: Layout, motion: int, limit: float) -> float:
    """A motion's whole cost in bits, if under `limit`. The best so far is noted."""
    bits, choice = _cheapest_choice(search, motion)
    cost = bits + error_bits(search, pictures, layout, motion, limit - bits)
    if cost < min(search.cost, limit):
        search.cost, search.motion, search.choice = cost, motion, choice
    return cost


@inner
def _shifted(motion: int, sides: int, right: float, down: float) -> int:
    """Move the vectors that have a bit in `sides`."""
    first, second = side_vector(motion, 0), side_vector(motion, 1)
    x, y = round(right), round(down)
    return motion_of(moved(first, x, y) if sides & 1 else first, moved(second, x, y) if sides & 2 else second)


@inner
def _descend(search: Search, pictures: Pictures, layout: Layout, motion: int, cost: float, sides: int) -> int:
    """Follow the error's slope while the cost falls, moving one side (1 or 2) or both (3)."""
    for _ in range(DESCENT_STEPS):
        right, down = downhill(search, pictures, layout, motion)
        start = motion
        # With two sides, moving one of them twice as far shifts their mean alike, and takes fewer bits.
        for moving in range(1 if sides == 3 else sides, sides + 1):
            reach = 1 if moving == sides else 2
            trial = _shifted(start, moving, reach * right, reach * down)
            trial_cost = _try(search, pictures, layout, trial, cost) if trial != start else cost
            if trial_cost < cost:
                motion, cost = trial, trial_cost
        if motion == start:
            break
    return motion


@inner
def _search_vectors(search: Search, pictures: Pictures, layout: Layout, distances: tuple[int, int], seed: int) -> None:
    """Look past the candidates: each side alone, then the two together."""
    start, lead, found = search.motion, search.choice // KINDS, 0
    for side in range(2):
        best, least = 0, UNLIMITED
        for origin in (start, seed):
            packed = vector_towards(origin, side, distances)
            motion = motion_of(0, packed) if side else packed
            cost = _try(search, pictures, layout, motion, least)
            if cost < least:
                best, least = motion, cost
        found |= _descend(search, pictures, layout, best, least, side + 1)
    _try(search, pictures, layout, found, search.cost)
    for side in range(2):
        x, y = components(side_vector(found, side))
        right = scale(x - search.starts[lead, side, 0], distances[0], distances[side])
        down = scale(y - search.starts[lead, side, 1], distances[0], distances[side])
        first = vector(search.starts[lead, 0, 0] + right, search.starts[lead, 0, 1] + down)
        right, down = scale(right, distances[1], distances[0]), scale(down, distances[1], distances[0])
        second = vector(search.starts[lead, 1, 0] + right, search.starts[lead, 1, 1] + down)
        _try(search, pictures, layout, motion_of(first, second), search.cost)
    if side_vector(search.motion, 0) and side_vector(search.motion, 1):
        _descend(search, pictures, layout, search.motion, search.cost, 3)


@inner
def _search_block(
    search: Search, pictures: Pictures, layout: Layout, field: Field, seeds: np.ndarray, parent: int
) -> None:
    y, x, side = search.y, search.x, search.side
    list_candidates(field, field.motions, y, x, side, search.candidates)
    for index in range(CANDIDATES):
        for which in range(2):
            start = components(vector_towards(search.candidates[index], which, field.distances))
            search.starts[index, which, 0], search.starts[index, which, 1] = start
    search.cost = UNLIMITED
    for index in range(CANDIDATES):
        motion, bits = search.candidates[index], search.choice_bits[search.depth, index, SAME]
        cost = bits + error_bits(search, pictures, layout, motion, search.cost - bits)
        if cost < search.cost:
            search.cost, search.motion, search.choice = cost, motion, index * KINDS + SAME
    if parent and parent != search.motion:
        _try(search, pictures, layout, parent, search.cost)
    if search.cost > WORTH_SEARCHING_BITS[search.depth]:
        seed = seeds[min(y + side // 2 >> 1, layout.rows - 1), min(x + side // 2 >> 1, layout.columns - 1)]
        _search_vectors(search, pictures, layout, field.distances, seed)


@inner
def _start_root(search: Search, steps: np.ndarray, top: int, left: int) -> None:
    search.block_vectors[:] = 0
    search.error_motions[:] = 0
    for row in range(ROOT_TOKENS):
        for column in range(ROOT_TOKENS):
            step = HADAMARD_GAIN * steps[min(top + row, steps.shape[0] - 1), min(left + column, steps.shape[1] - 1)]
            knee = min(max(round(KNEE_STEPS * step), 1), MAX_KNEE)
            search.knees[row, column] = knee
            search.bits_per_error[row, column] = ERROR_WEIGHT / (knee * max(step, 1.0))


@kernel
def search_field(
    searches: np.ndarray,
    pictures: Pictures,
    layout: Layout,
    field: Field,
    seeds: np.ndarray,
    steps: np.ndarray,
    bits: np.ndarray,
) -> None:
    """Fill `field`, given each token's rough motion and quantiser step (in 8-bit levels), both [rows, columns].

    Each root is walked depth first. A block stays whole unless its four parts together cost less.
    """
    search = searches[0]
    _fill_bit_tables(search, bits, field.level)
    search.distances[0], search.distances[1] = field.distances
    height, width = field.motions.shape
    whole, parts = scratch(np.float64, DEPTHS), scratch(np.float64, DEPTHS)
    motions, choices = scratch(np.int64, DEPTHS), scratch(np.int64, DEPTHS)
    for top in range(0, height, ROOT_CELLS):
        for left in range(0, width, ROOT_CELLS):
            _start_root(search, steps, top // 2, left // 2)
            order = depth = 0
            while order < ROOT_CELLS * ROOT_CELLS:
                down, right = cell_in_root(order)
                y, x, cost = top + down, left + right, 0.0
                if y < height and x < width:
                    search.y, search.x, search.side, search.depth = y, x, ROOT_CELLS >> depth, depth
                    _search_block(search, pictures, layout, field, seeds, motions[depth - 1] if depth else 0)
                    cost = search.cost
                    if depth < DEPTHS - 1 and cost > WORTH_SPLITTING_BITS[depth]:
                        whole[depth], motions[depth], choices[depth] = cost, search.motion, search.choice
                        parts[depth] = bits[syntax.SPLIT + field.level * DEPTHS + depth, 1] + SPLIT_PENALTY_BITS[depth]
                        depth += 1
                        continue
                    set_block(field, field.motions, y, x, depth, search.choice, search.motion)
                order += (ROOT_CELLS >> depth) ** 2
                while depth:
                    parts[depth - 1] += cost
                    cells = (ROOT_CELLS >> depth - 1) ** 2
                    if parts[depth - 1] >= whole[depth - 1]:
                        order += -order % cells
                    if order % cells:
                        break
                    depth -= 1
                    cost = min(whole[depth], parts[depth])
                    if whole[depth] <= parts[depth]:
                        down, right = cell_in_root(order - cells)
                        set_block(field, field.motions, top + down, left + right, depth, choices[depth], motions[depth])
