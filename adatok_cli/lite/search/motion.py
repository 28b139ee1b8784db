"""Chooses a step's blocks and motions, weighing the error that each leaves against the bits that it takes."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel, unsigned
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
    camera_switched,
    list_candidates,
    offset_unit,
    set_block,
)
from adatok_cli.lite.format.flags import FINE_VECTORS
from adatok_cli.lite.format.kept import ROOT_TOKENS, z_place
from adatok_cli.lite.format.vectors import (
    WITH_CAMERA,
    components,
    motion_of,
    moved,
    scale,
    scaled,
    side_vector,
    snapped,
    vector,
    vector_towards,
)
from adatok_cli.lite.search.error import HADAMARD_GAIN, MAX_KNEE
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.lite.search.trials import OFFSET_COSTS, Scene, Search, downhill, error_bits


@inner
def _fill_bit_tables(search: Search, bits: np.ndarray, level: int) -> None:
    for length in range(OFFSET_COSTS):
        offset_context = syntax.OFFSET + level * syntax.OFFSET_BINS
        search.offset_bits[length] = count_bits(bits, offset_context, syntax.OFFSET_BINS, syntax.MAX_OFFSET, length)
        search.offset_bits[length] += length > 0
    for depth in range(DEPTHS):
        whole = bits[syntax.SPLIT + level * DEPTHS + depth, 0] if depth < DEPTHS - 1 else 0.0
        for choice in range(CANDIDATES * KINDS):
            candidate, kind = choice // KINDS, choice % KINDS
            cost = count_bits(bits, syntax.KIND + (level * DEPTHS + depth) * KINDS, KINDS, KINDS - 1, kind)
            candidate_context = syntax.CANDIDATE + ((kind != SAME) * DEPTHS + depth) * CANDIDATES
            cost += count_bits(bits, candidate_context, CANDIDATES, CANDIDATES - 1, candidate)
            search.choice_bits[depth, candidate, kind] = whole + cost


@hot
def _offset_bits(search: Search, right: int, down: int) -> float:
    most = OFFSET_COSTS - 1
    return search.offset_bits[unsigned(min(abs(right), most))] + search.offset_bits[unsigned(min(abs(down), most))]


@inner
def _cheapest_choice(search: Search, motion: int) -> tuple[float, int]:
    """The fewest bits in which a motion can be written, and how. Its vectors are whole units of the block."""
    first, second = side_vector(motion, 0), side_vector(motion, 1)
    (x0, y0), (x1, y1) = components(first), components(second)
    least, best, shift = UNLIMITED, 0, search.unit - 1
    for index in range(search.candidate_count):
        if (motion ^ search.candidates[index]) & WITH_CAMERA:
            continue
        right, down = (x0 - search.starts[index, 0, 0]) >> shift, (y0 - search.starts[index, 0, 1]) >> shift
        other_right, other_down = (x1 - search.starts[index, 1, 0]) >> shift, (y1 - search.starts[index, 1, 1]) >> shift
        bits = _offset_bits(search, right, down) if first else 0.0
        kind = BOTH if first and second else FIRST if first else SECOND
        had, wanted = search.distances[0], search.distances[1]
        if motion == search.candidates[index]:
            kind, bits = SAME, 0.0
        elif kind == BOTH and other_right == scale(right, wanted, had) and other_down == scale(down, wanted, had):
            kind = MIRRORED
        elif second:
            bits += _offset_bits(search, other_right, other_down)
        bits += search.choice_bits[search.depth, index, kind]
        if bits < least:
            least, best = bits, index * KINDS + kind
    return least, best


@hot
def _on_units(search: Search, motion: int) -> int:
    first, second = snapped(side_vector(motion, 0), search.unit), snapped(side_vector(motion, 1), search.unit)
    return motion_of(first, second) | (motion & WITH_CAMERA)


@inner
def _try(search: Search, scene: Scene, motion: int, limit: float) -> float:
    """A motion's whole cost in bits, if under `limit`. The best so far is noted."""
    bits, choice = _cheapest_choice(search, motion)
    cost = bits + error_bits(search, scene, motion, limit - bits)
    if cost < min(search.cost, limit):
        search.cost, search.motion, search.choice = cost, motion, choice
    return cost


@hot
def _shifted(motion: int, sides: int, right: int, down: int) -> int:
    """Move the vectors that have a bit in `sides`."""
    first, second = side_vector(motion, 0), side_vector(motion, 1)
    first, second = (
        moved(first, right, down) if sides & 1 else first,
        moved(second, right, down) if sides & 2 else second,
    )
    return motion_of(first, second) | (motion & WITH_CAMERA)


@inner
def _descend(search: Search, scene: Scene, motion: int, cost: float, sides: int) -> int:
    """Follow the error's slope while the cost falls, moving one side (1 or 2) or both (3)."""
    units_a_quarter = (2 if scene.field.flags & FINE_VECTORS else 1) / search.unit
    for _ in range(search.effort.descent_rounds):
        right, down = downhill(search, scene, motion)
        start = motion
        # With two sides, moving one of them twice as far shifts their mean alike, and takes fewer bits.
        for moving in range(1 if sides == 3 else sides, sides + 1):
            reach = units_a_quarter * (1 if moving == sides else 2)
            trial = _shifted(start, moving, search.unit * round(reach * right), search.unit * round(reach * down))
            trial = _on_units(search, trial)
            trial_cost = _try(search, scene, trial, cost) if trial != start else cost
            if trial_cost < cost:
                motion, cost = trial, trial_cost
        if motion == start:
            break
    return motion


@inner
def _try_mirrored(search: Search, scene: Scene, lead: int, motion: int, side: int) -> None:
    """Try one side's offset from a candidate, with the other side following at the same speed."""
    (x, y), unit, distances = components(side_vector(motion, side)), search.unit, search.distances
    right = scale((x - search.starts[lead, side, 0]) // unit, distances[0], distances[side])
    down = scale((y - search.starts[lead, side, 1]) // unit, distances[0], distances[side])
    first = vector(search.starts[lead, 0, 0] + unit * right, search.starts[lead, 0, 1] + unit * down)
    right, down = scale(right, distances[1], distances[0]), scale(down, distances[1], distances[0])
    second = vector(search.starts[lead, 1, 0] + unit * right, search.starts[lead, 1, 1] + unit * down)
    _try(search, scene, _on_units(search, motion_of(first, second) | (motion & WITH_CAMERA)), search.cost)


@inner
def _search_vectors(search: Search, scene: Scene, seed: int) -> None:
    """Look past the candidates: each side alone, then the two together."""
    start, lead, camera, field = search.motion, search.choice // KINDS, search.motion & WITH_CAMERA, scene.field
    found = camera
    for side in range(2):
        best, least = 0, UNLIMITED
        for origin in (start, seed):
            packed = vector_towards(origin, side, field.distances)
            motion = motion_of(0, packed) if side else packed
            if camera and not origin & WITH_CAMERA:
                motion = camera_switched(field, motion, search.middle_y, search.middle_x)
            motion = _on_units(search, motion | camera)
            cost = _try(search, scene, motion, least)
            if cost < least:
                best, least = motion, cost
        found |= _descend(search, scene, best, least, side + 1)
    _try(search, scene, found, search.cost)
    for side in range(2):
        _try_mirrored(search, scene, lead, found, side)
    if side_vector(search.motion, 0) and side_vector(search.motion, 1):
        _descend(search, scene, search.motion, search.cost, 3)


@inner
def _search_block(search: Search, scene: Scene, seeds: np.ndarray, parent: int) -> None:
    field, effort, depth = scene.field, search.effort, search.depth
    search.unit = offset_unit(field.flags, depth)
    search.candidate_count = list_candidates(field, field.motions, search.y, search.x, search.side, search.candidates)
    search.cost = UNLIMITED
    for index in range(search.candidate_count):
        motion, bits = search.candidates[index], search.choice_bits[depth, index, SAME]
        cost = bits + error_bits(search, scene, motion, search.cost - bits)
        if cost < search.cost:
            search.cost, search.motion, search.choice = cost, motion, index * KINDS + SAME
        if search.cost < effort.good_enough_bits[depth]:
            return
    for index in range(search.candidate_count):
        for side in range(2):
            start = snapped(vector_towards(search.candidates[index], side, field.distances), search.unit)
            search.starts[index, side, 0], search.starts[index, side, 1] = components(start)
    if parent and parent != search.motion:
        _try(search, scene, _on_units(search, parent), search.cost)
    if search.cost > effort.worth_searching_bits[depth]:
        search.middle_y = min(search.y + search.side // 2, field.motions.shape[0] - 1)
        search.middle_x = min(search.x + search.side // 2, field.motions.shape[1] - 1)
        seed = seeds[search.middle_y >> 1, search.middle_x >> 1]
        if field.flags & FINE_VECTORS:
            first, second = side_vector(seed, 0), side_vector(seed, 1)
            seed = motion_of(scaled(first, 2, 1), scaled(second, 2, 1) if second else 0)
        _search_vectors(search, scene, seed)


@inner
def _start_root(search: Search, steps: np.ndarray, level: int, top: int, left: int) -> None:
    search.root += 1
    for row in range(ROOT_TOKENS):
        for column in range(ROOT_TOKENS):
            step = HADAMARD_GAIN * steps[min(top + row, steps.shape[0] - 1), min(left + column, steps.shape[1] - 1)]
            knee = min(max(round(search.effort.knee_steps * step), 1), MAX_KNEE)
            search.knees[row, column] = knee
            search.bits_per_error[row, column] = search.effort.motion_error_weights[level] / (knee * max(step, 1.0))


@kernel
def search_field(searches: np.ndarray, scene: Scene, seeds: np.ndarray, steps: np.ndarray, bits: np.ndarray) -> None:
    """Fill the scene's field, given each token's rough motion and quantiser step (in 8-bit levels).

    Each root is walked depth first. A block stays whole unless its four parts together cost less.
    """
    search, field = searches[0], scene.field
    _fill_bit_tables(search, bits, field.level)
    search.distances[0], search.distances[1] = field.distances
    search.root, search.block_keys[:], search.error_roots[:] = 0, 0, 0
    height, width = field.motions.shape
    whole, parts = scratch(np.float64, DEPTHS), scratch(np.float64, DEPTHS)
    motions, choices = scratch(np.int64, DEPTHS), scratch(np.int64, DEPTHS)
    for top in range(0, height, ROOT_CELLS):
        for left in range(0, width, ROOT_CELLS):
            _start_root(search, steps, field.level, top // 2, left // 2)
            order = depth = 0
            while order < ROOT_CELLS * ROOT_CELLS:
                right, down = z_place(order)
                y, x, cost = top + down, left + right, 0.0
                if y < height and x < width:
                    search.y, search.x, search.side, search.depth = y, x, ROOT_CELLS >> depth, depth
                    _search_block(search, scene, seeds, motions[depth - 1] if depth else 0)
                    cost = search.cost
                    if depth < DEPTHS - 1 and cost > search.effort.worth_splitting_bits[depth]:
                        whole[depth], motions[depth], choices[depth] = cost, search.motion, search.choice
                        parts[depth] = bits[syntax.SPLIT + field.level * DEPTHS + depth, 1]
                        parts[depth] += search.effort.split_penalty_bits[depth]
                        depth += 1
                        continue
                    set_block(field, field.motions, y, x, depth, search.choice, search.motion)
                order += (ROOT_CELLS >> depth) ** 2
                while depth:
                    parts[depth - 1] += cost
                    cells = (ROOT_CELLS >> (depth - 1)) ** 2
                    if parts[depth - 1] >= whole[depth - 1]:
                        order += -order % cells
                    if order % cells:
                        break
                    depth -= 1
                    cost = min(whole[depth], parts[depth])
                    if whole[depth] <= parts[depth]:
                        right, down = z_place(order - cells)
                        set_block(field, field.motions, top + down, left + right, depth, choices[depth], motions[depth])
