"""Trials of one block: its spatial mode, its kind of transform and its levels. Costs are in bits, errors included."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner
from adatok_cli.kernels.simd import absolute, load, minimum, scratch, store, total, widen, zeros
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.block_syntax import KIND_BITS, kind_context, likely_modes
from adatok_cli.lite.format.flags import TRANSFORM_KINDS, TRELLIS
from adatok_cli.lite.format.kept import (
    FROM_REFERENCE,
    ROOT,
    ROOT_TOKENS,
    STEP_SHIFT,
    KeptBlocks,
    levels_index,
    mark_block,
)
from adatok_cli.lite.format.level_syntax import block_shape
from adatok_cli.lite.format.rebuild import ROOT_SAMPLES, rebuild_block, usual_kind
from adatok_cli.lite.format.spatial import (
    EDGE_SAMPLES,
    FIRST_DIRECTION,
    FLAT,
    LINE,
    MODES,
    PREDICTION_SAMPLES,
    SMOOTH,
    predict_block,
    predict_from_edge,
    read_edge,
)
from adatok_cli.lite.format.transform import (
    BASIS_COUNT,
    LARGEST_WITH_KINDS,
    MOST_COEFFICIENTS,
    SIDES,
    forward,
    forward_across,
    forward_down,
    frequencies,
    size_of,
)
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.effort import EFFORT
from adatok_cli.lite.search.quantise import UNLIMITED, quantise, quantise_on_trellis, reach_above

_SLOTS = (3, len(SIDES))
# The root being coded. It is a record so that kernels pass it as a single pointer.
ROOT_STATE = np.dtype(
    [
        ("source", np.int16, 3 * ROOT_SAMPLES),  # each plane in turn, in lines of ROOT
        ("reference", np.int16, 3 * ROOT_SAMPLES),
        ("effort", EFFORT),
        ("if_dropped", np.float64, (ROOT_TOKENS, ROOT_TOKENS, 3)),  # each token's squared error
        ("is_at_risk", np.uint8, (ROOT_TOKENS, ROOT_TOKENS)),  # of losing a detail if it is dropped
        ("level", np.int64),
        ("tau_step", np.float64),  # the quantiser's step at tau itself, in samples
        ("steps", np.int64, 3),
        ("bits_per_error", np.float64, 3),
        # The latest trial of each plane and size of block:
        ("levels", np.int16, (*_SLOTS, MOST_COEFFICIENTS)),
        ("counts", np.int64, _SLOTS),
        ("modes", np.int64, _SLOTS),
        ("kinds", np.int64, _SLOTS),
    ],
    align=True,
)
Root = Any  # one record of ROOT_STATE
_KINDS_SAMPLES = LARGEST_WITH_KINDS**2
_UNLIKELY_MODE_BITS = 4.5


class Draft(NamedTuple):
    """What the choices are written to, and the costs that guide them."""

    kept: KeptBlocks
    samples: np.ndarray
    layout: Layout
    bits: np.ndarray
    level_costs: np.ndarray
    count_costs: np.ndarray


@hot
def root_index(plane: int, x: int, y: int) -> int:
    inside = (ROOT // 2 if plane else ROOT) - 1
    return plane * ROOT_SAMPLES + (y & inside) * ROOT + (x & inside)


@inlined
def _subtract_lanes(
    source: np.ndarray, at: int, other: np.ndarray, other_at: int, pitch: int, side: int, block: np.ndarray, lanes: int
) -> int:
    squares = zeros(32, lanes)
    for line in range(side):
        for x in range(0, side, lanes):
            error = widen(load(source, at + line * ROOT + x, lanes) - load(other, other_at + line * pitch + x, lanes))
            store(block, line * side + x, error)
            squares = squares + ((error * error) >> 9)
    return total(squares) << 9


@inner
def subtract(
    source: np.ndarray, at: int, other: np.ndarray, other_at: int, pitch: int, side: int, block: np.ndarray
) -> int:
    """Put a block's error in `block`, and give its squared sum."""
    if side >= 16:
        return _subtract_lanes(source, at, other, other_at, pitch, side, block, 16)
    if side == 8:
        return _subtract_lanes(source, at, other, other_at, pitch, 8, block, 8)
    return _subtract_lanes(source, at, other, other_at, pitch, 4, block, 4)


@hot
def _spread(block: np.ndarray, side: int, knee: int) -> int:
    """Less for coefficients that are few and large than for many small ones, as their cost is."""
    sizes = zeros(32, 16)
    for at in range(0, frequencies(side) ** 2, 16):
        size = absolute(load(block, at, 16))
        sizes = sizes + size + minimum(size, knee)
    return total(sizes)


@hot
def _mode_bits(bits: np.ndarray, likely: tuple[int, int], mode: int) -> float:
    if mode == likely[0]:
        return bits[tables.SAME_MODE, 1]
    return (
        bits[tables.SAME_MODE, 0]
        + bits[tables.SAME_MODE + 1, int(mode == likely[1])]
        + _UNLIKELY_MODE_BITS * (mode != likely[1])
    )


@inner
def choose_mode(root: Root, draft: Draft, x: int, y: int, side: int) -> tuple[int, float]:
    """Try the likely modes and every fourth direction, then close in on the best. Gives it and its own bits."""
    edge, predicted = scratch(np.int16, EDGE_SAMPLES), scratch(np.int16, PREDICTION_SAMPLES)
    block, likely = scratch(np.int32, PREDICTION_SAMPLES), likely_modes(draft.kept.cells, x, y)
    read_edge(draft.samples, draft.layout, draft.kept.flags, 0, x, y, side, edge)
    step = root.steps[0] >> STEP_SHIFT
    bits_per_size = root.effort.mode_error_steps * root.bits_per_error[0] * step / 2
    tried, best, least, centre = 1, SMOOTH, UNLIMITED, SMOOTH
    for attempt in range(17):
        if attempt in (13, 15):
            centre = best
        if attempt < 4:
            mode = (likely[0], likely[1], SMOOTH, FLAT)[attempt]
        elif attempt < 13:
            mode = FIRST_DIRECTION + 4 * (attempt - 4)
        elif centre >= FIRST_DIRECTION:
            mode = min(max(centre + (-2, 2, -1, 1)[attempt - 13], FIRST_DIRECTION), MODES - 1)
        if not (tried >> mode) & 1:
            tried |= 1 << mode
            predict_from_edge(edge, side, mode, predicted)
            subtract(root.source, root_index(0, x, y), predicted, 0, LINE, side, block)
            forward(block, side, usual_kind(0, side, mode), block)
            cost = _spread(block, side, step) * bits_per_size + _mode_bits(draft.bits, likely, mode)
            if cost < least:
                best, least = mode, cost
    return best, _mode_bits(draft.bits, likely, best)


@inner
def _likeliest_kind(errors: np.ndarray, side: int, usual: int, step: int) -> int:
    """Of the kinds but the usual one, that which spreads the error least: first by its basis down, then across."""
    across, block = scratch(np.int32, _KINDS_SAMPLES), scratch(np.int32, _KINDS_SAMPLES)
    forward_across(errors, side, usual % BASIS_COUNT, across)
    best, least, down, least_down = 0, 1 << 62, 0, 1 << 62
    for trial in range(2 * BASIS_COUNT):
        basis = trial % BASIS_COUNT
        kind = basis * BASIS_COUNT + usual % BASIS_COUNT if trial < BASIS_COUNT else down * BASIS_COUNT + basis
        if trial >= BASIS_COUNT:
            if basis == usual % BASIS_COUNT:
                continue
            forward_across(errors, side, basis, across)
        forward_down(across, side, kind // BASIS_COUNT, block)
        spread = _spread(block, side, step)
        if trial < BASIS_COUNT and spread < least_down:
            down, least_down = basis, spread
        if kind != usual and spread < least:
            best, least = kind, spread
    return best


@hot
def _kind_bits(bits: np.ndarray, side: int, mode: int, kind: int) -> float:
    cost, context = 0.0, kind_context(side, mode)
    for place in range(KIND_BITS):
        cost += bits[context + ((kind + (1 << KIND_BITS)) >> (place + 1)), (kind >> place) & 1]
    return cost


@inner
def try_block(root: Root, draft: Draft, plane: int, x: int, y: int, side: int, mode: int) -> float:
    """The block's cost, with all the error that it leaves."""
    errors, block, at = scratch(np.int32, ROOT_SAMPLES), scratch(np.int32, MOST_COEFFICIENTS), root_index(plane, x, y)
    if mode == FROM_REFERENCE:
        squared = subtract(root.source, at, root.reference, at, ROOT, side, errors)
    else:
        predicted = scratch(np.int16, PREDICTION_SAMPLES)
        predict_block(draft.samples, draft.layout, draft.kept.flags, plane, x, y, side, mode, predicted)
        squared = subtract(root.source, at, predicted, 0, LINE, side, errors)
    step, size, levels = root.steps[plane] / (1 << STEP_SHIFT), size_of(side), scratch(np.int16, MOST_COEFFICIENTS)
    worth, smallest = root.bits_per_error[plane] * step * step, step * root.effort.smallest_last_steps
    has_kinds = draft.kept.flags & TRANSFORM_KINDS and plane == 0 and side <= LARGEST_WITH_KINDS
    kind = usual = usual_kind(plane, side, mode)
    least = draft.count_costs[block_shape(plane, side, mode, usual), 0]
    root.counts[plane, size], root.kinds[plane, size], root.modes[plane, size] = 0, usual, mode
    for attempt in range(2 if squared > smallest * smallest else 0):
        if attempt:
            if not has_kinds or root.counts[plane, size] <= root.effort.kinds_past_levels:
                break
            kind = _likeliest_kind(errors, side, usual, int(step))
        forward(errors, side, kind, block)
        shape, reach = block_shape(plane, side, mode, kind), reach_above(block, side, int(smallest))
        if draft.kept.flags & TRELLIS:
            cost, count = quantise_on_trellis(
                block, side, shape, reach, step, worth, draft.level_costs, draft.count_costs, levels
            )
        else:
            cost, count = quantise(block, side, shape, reach, step, worth, draft.level_costs, draft.count_costs, levels)
        if count and has_kinds:
            cost += _kind_bits(draft.bits, side, mode, kind)
        if count and cost < least:
            least, root.counts[plane, size], root.kinds[plane, size] = cost, count, kind
            for order in range(count):
                root.levels[plane, size, order] = levels[order]
    return least + squared * root.bits_per_error[plane]


@inner
def take_block(root: Root, draft: Draft, plane: int, x: int, y: int, side: int) -> None:
    """Adopt the latest trial of this plane and size."""
    size, first, kept = size_of(side), levels_index(draft.layout.columns, plane, x, y), draft.kept
    mark_block(
        kept.cells, plane, x, y, side, root.modes[plane, size], root.kinds[plane, size], root.counts[plane, size]
    )
    for order in range(root.counts[plane, size]):
        kept.levels[first + order] = root.levels[plane, size, order]
    if root.modes[plane, size] != FROM_REFERENCE:  # the next block is predicted from this one
        rebuild_block(kept, draft.samples, draft.layout, plane, x, y, root.steps[plane])
