"""Chooses a step's blocks and motions, weighing the error that each leaves against the bits that it takes."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel, unsigned
from adatok_cli.kernels.range_coder import count_bits
from adatok_cli.kernels.shared import shared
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
    displacement,
    list_candidates,
    offset_unit,
    set_block,
)
from adatok_cli.lite.format.flags import FINE_VECTORS
from adatok_cli.lite.format.kept import z_place
from adatok_cli.lite.format.vectors import (
    VECTOR_LIMIT,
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
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.lite.search.rough import best_shift
from adatok_cli.lite.search.trials import (
    OFFSET_COSTS,
    Scene,
    Search,
    forget,
    start_block,
    start_root,
    sum_products,
    try_motion,
)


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
def on_units(packed: int, unit: int) -> int:
    """A vector that offsets can reach, or none. Rounding down must not pass the limit, where a reader clamps it."""
    x, y = components(packed)
    least = unit - 1 - VECTOR_LIMIT
    return snapped(vector(max(x, least), max(y, least)), unit) if packed else 0


@inner
def _try(search: Search, scene: Scene, motion: int) -> None:
    motion = motion_of(on_units(side_vector(motion, 0), search.unit), on_units(side_vector(motion, 1), search.unit))
    if motion != search.motion:
        bits, choice = _cheapest_choice(search, motion)
        try_motion(search, scene, motion, bits, choice)


@hot
def _one_side(motion: int, side: int) -> int:
    packed = side_vector(motion, side)
    return motion_of(0, packed) if side else packed


@hot
def _both_sides(motion: int, distances: tuple[int, int]) -> int:
    return motion_of(vector_towards(motion, 0, distances), vector_towards(motion, 1, distances))


@inner
def _try_mirrored(search: Search, scene: Scene, motion: int) -> None:
    """The nearest to a motion that is the best's candidate with one offset, which the second side follows."""
    starts, unit, (had, wanted) = search.starts[search.choice // KINDS], search.unit, scene.field.distances
    (x0, y0), (x1, y1), ratio = components(side_vector(motion, 0)), components(side_vector(motion, 1)), wanted / had
    per_unit = 1 / (unit * (1 + ratio * ratio))
    right = round((x0 - starts[0, 0] + ratio * (x1 - starts[1, 0])) * per_unit)
    down = round((y0 - starts[0, 1] + ratio * (y1 - starts[1, 1])) * per_unit)
    first = vector(starts[0, 0] + unit * right, starts[0, 1] + unit * down)
    second = vector(starts[1, 0] + unit * scale(right, wanted, had), starts[1, 1] + unit * scale(down, wanted, had))
    _try(search, scene, motion_of(first, second))


@inner
def _side_shift(search: Search, side: int) -> tuple[float, float, float, float, float]:
    """From `search.sums`: the block's best shift in pixels, its squared error, and what of that one or four remove."""
    sums, by_parts = search.sums[side], 0.0
    xx = xy = yy = xe = ye = squared = 0.0
    for part in range(4):
        xx, xy, yy = xx + sums[part, 0], xy + sums[part, 1], yy + sums[part, 2]
        xe, ye, squared = xe + sums[part, 3], ye + sums[part, 4], squared + sums[part, 5]
        by_parts += best_shift(sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3], sums[part, 4])[2]
    right, down, by_whole = best_shift(xx, xy, yy, xe, ye)
    return right, down, squared + 1, by_whole, by_parts


@inner
def _descend(search: Search, scene: Scene, is_first: int) -> float:
    """Follow the error's slope on each side. Gives the share of the error that only the block's parts could remove."""
    effort, start, unit = search.effort, search.motion, search.unit
    both, units = _both_sides(start, scene.field.distances), (8 if scene.field.flags & FINE_VECTORS else 4) / unit
    reached, squared, by_whole, by_parts, left_over = 0, 0.0, 0.0, 0.0, scratch(np.float64, 2)
    for side in range(2):
        packed, left_over[side] = side_vector(both, side), UNLIMITED
        if is_first or side_vector(start, side):
            sum_products(search, scene, both, side)
            right, down, side_squared, side_whole, side_parts = _side_shift(search, side)
            packed = moved(snapped(packed, unit), unit * round(right * units), unit * round(down * units))
            left_over[side] = side_squared - side_whole
            if side_vector(start, side):
                squared, by_whole, by_parts = squared + side_squared, by_whole + side_whole, by_parts + side_parts
        reached |= motion_of(0, packed) if side else packed
    if search.error_bits * (by_whole / squared + effort.unexplained_share) > effort.worth_searching_bits[search.depth]:
        better = int(left_over[1] < left_over[0])
        if left_over[1 - better] < effort.worse_side_ratio * left_over[better] or start == both:
            _try_mirrored(search, scene, reached)
            _try(search, scene, reached)
        if start != both or (is_first and left_over[1 - better] > effort.better_side_ratio * left_over[better]):
            _try(search, scene, _one_side(reached, better))
    return (by_parts - by_whole) / squared


@hot
def _seed_at(scene: Scene, row: int, column: int) -> int:
    seed = _both_sides(scene.seeds[row, column], scene.field.distances)
    if scene.field.flags & FINE_VECTORS:
        return motion_of(scaled(side_vector(seed, 0), 2, 1), scaled(side_vector(seed, 1), 2, 1))
    return seed


@hot
def _is_far_from_seed(search: Search, scene: Scene, token: int) -> bool:
    row, column = search.rows[token], search.columns[token]
    for side in range(2):
        if side_vector(search.motion, side) and side_vector(scene.seeds[row, column], side):
            x, y = displacement(scene.field, search.motion, side)
            seed_x, seed_y = components(side_vector(scene.seeds[row, column], side))
            if abs(x - 2 * seed_x) + abs(y - 2 * seed_y) > 8 * search.effort.far_pixels:
                return True
    return False


@inner
def _stray_bits(search: Search, scene: Scene) -> tuple[float, int]:
    """The error in tokens whose rough motion is far from the best so far, and the worst of those."""
    bits, worst = 0.0, -1
    for index in range(search.token_count):
        token = search.tokens[index]
        if _is_far_from_seed(search, scene, token):
            bits += search.token_bits[token]
            worst = token if worst < 0 or search.token_bits[token] > search.token_bits[worst] else worst
    return bits, worst


@inner
def _try_seed(search: Search, scene: Scene, token: int) -> None:
    seed = _seed_at(scene, search.rows[token], search.columns[token])
    for side in range(2):
        _try(search, scene, _one_side(seed, side))
    _try_mirrored(search, scene, seed)
    _try(search, scene, seed)


@inner
def _polish(search: Search, scene: Scene) -> None:
    """Try a unit each way, on each side and on both. Slopes know nothing of bits, or of the interpolation's blur."""
    for _ in range(search.effort.polish_rounds):
        before = search.motion
        for way in range(4):
            right, down = search.unit * ((way == 0) - (way == 1)), search.unit * ((way == 2) - (way == 3))
            first, second = side_vector(search.motion, 0), side_vector(search.motion, 1)
            if first:
                _try(search, scene, motion_of(moved(first, right, down), second))
            if second:
                _try(search, scene, motion_of(first, moved(second, right, down)))
            if first and second:
                _try_mirrored(search, scene, motion_of(moved(first, right, down), moved(second, -right, -down)))
        if search.motion == before:
            break


@inner
def _mix_sides(search: Search, scene: Scene) -> None:
    """Try the best so far with one side, and with either side of each candidate."""
    both = _both_sides(search.motion, scene.field.distances)
    _try(search, scene, both)
    for side in range(2):
        _try(search, scene, _one_side(both, side))
        for index in range(search.candidate_count):
            other = _both_sides(search.candidates[index], scene.field.distances)
            _try(search, scene, _one_side(other, side))
            _try(search, scene, _one_side(other, side) | _one_side(both, 1 - side))


@inner
def _search_block(search: Search, scene: Scene, parent: int) -> bool:
    """Find the block's best motion, and tell whether its parts might do better."""
    field, effort, depth = scene.field, search.effort, search.depth
    search.unit = offset_unit(field.flags, depth)
    search.candidate_count = list_candidates(
        field, field.motions, search.y, search.x, ROOT_CELLS >> depth, search.candidates
    )
    for index in range(search.candidate_count):
        try_motion(
            search, scene, search.candidates[index], search.choice_bits[depth, index, SAME], index * KINDS + SAME
        )
        if search.error_bits < effort.good_enough_bits[depth]:
            return False
    for index in range(search.candidate_count):
        for side in range(2):
            start = snapped(vector_towards(search.candidates[index], side, field.distances), search.unit)
            search.starts[index, side, 0], search.starts[index, side, 1] = components(start)
    if parent:
        _try(search, scene, parent)
    if search.error_bits < effort.worth_looking_bits[depth]:
        return False
    stray_bits, worst = _stray_bits(search, scene)
    if stray_bits > max(effort.worth_seed_bits[depth], effort.stray_share * search.error_bits):
        _try_seed(search, scene, worst)
    by_parts = 0.0
    for attempt in range(effort.descent_rounds):
        start = search.motion
        by_parts = _descend(search, scene, attempt == 0)
        if search.motion == start:
            break
    if effort.mixes_sides:
        _mix_sides(search, scene)
    _polish(search, scene)
    if depth == DEPTHS - 1:
        return False
    promise = search.error_bits * (by_parts + effort.unexplained_by_parts[depth])
    return promise + effort.stray_promise * _stray_bits(search, scene)[0] > effort.worth_splitting_bits[depth]


@kernel
def search_field(searches: np.ndarray, whole_scene: Scene, bits: np.ndarray) -> None:
    """Fill the scene's field.

    Each root is walked depth first. A block stays whole unless its four parts together cost less.
    """
    search, scene = searches[0], shared(whole_scene)
    field = scene.field
    _fill_bit_tables(search, bits, field.level)
    search.distances[0], search.distances[1] = field.distances
    forget(search)
    height, width = field.motions.shape
    whole, parts = scratch(np.float64, DEPTHS), scratch(np.float64, DEPTHS)
    motions, choices = scratch(np.int64, DEPTHS), scratch(np.int64, DEPTHS)
    for top in range(0, height, ROOT_CELLS):
        for left in range(0, width, ROOT_CELLS):
            start_root(search, scene, top // 2, left // 2)
            order = depth = 0
            while order < ROOT_CELLS * ROOT_CELLS:
                right, down = z_place(order)
                y, x, cost = top + down, left + right, 0.0
                if y < height and x < width:
                    start_block(search, scene.layout, y, x, depth)
                    is_worth_splitting = _search_block(search, scene, motions[depth - 1] if depth else 0)
                    cost = search.cost
                    if is_worth_splitting:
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
