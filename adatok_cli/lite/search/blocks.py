"""One block: what it would cost, and coding it. Costs are in bits, errors included."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner
from adatok_cli.kernels.simd import load, pair_products, scratch, store, total, zeros
from adatok_cli.lite.format.block_syntax import KIND_BITS, kind_context
from adatok_cli.lite.format.copies import mark_offset, predict_spatial
from adatok_cli.lite.format.flags import TRANSFORM_KINDS, TRELLIS
from adatok_cli.lite.format.kept import (
    CELL,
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
from adatok_cli.lite.format.spatial import COPIED, LINE, PREDICTION_SAMPLES
from adatok_cli.lite.format.transform import BASIS_COUNT, LARGEST_WITH_KINDS, MOST_COEFFICIENTS, SIDES, size_of
from adatok_cli.lite.picture import TOKEN_PIXELS, Layout, sample_index
from adatok_cli.lite.search.effort import EFFORT, cache_aligned
from adatok_cli.lite.search.forward import HALF_WAY, forward, forward_across, forward_down
from adatok_cli.lite.search.quantise import UNLIMITED, count_cost, estimate, quantise, reach_above
from adatok_cli.lite.search.repeats import Repeats
from adatok_cli.lite.search.trellis import quantise_on_trellis

ERROR_SHIFT = 3  # errors give up these bits, so that their squares add up within 32
# The root being coded. It is a record so that kernels pass it as a single pointer.
ROOT_STATE = cache_aligned(
    [
        ("source", np.int16, 3 * ROOT_SAMPLES),  # each plane in turn, in lines of ROOT
        ("reference", np.int16, 3 * ROOT_SAMPLES),
        ("errors", np.int16, ROOT_SAMPLES),  # of the block in hand, with its side as the pitch
        ("coefficients", np.int32, MOST_COEFFICIENTS),
        ("levels", np.int16, MOST_COEFFICIENTS),
        ("effort", EFFORT),
        ("if_dropped", np.float64, (ROOT_TOKENS, ROOT_TOKENS, 3)),  # each token's squared error
        ("worst_errors", np.int64, (ROOT_TOKENS, ROOT_TOKENS)),
        ("level", np.int64),
        ("is_exact", np.int64),  # whether trials quantise, or only estimate
        ("tau_step", np.float64),  # the quantiser's step at tau itself, in samples
        ("tolerance", np.float64),  # for small details
        ("steps", np.int64, 3),
        ("bits_per_error", np.float64, 3),
        ("count", np.int64),  # of the latest trial's levels
        ("kind", np.int64),
        ("offsets", np.int64, len(SIDES)),  # of the latest copy that was tried at each size
    ]
)
Root = Any  # one record of ROOT_STATE


class Draft(NamedTuple):
    """What a step is coded towards, what the choices are written to, and the costs that guide them."""

    source: np.ndarray
    original: np.ndarray  # before denoising
    steps: np.ndarray  # as `step_table` gives them
    scales: np.ndarray  # [area rows, area columns] float64 factors on tau and its step
    tau: float
    channel_scales: np.ndarray  # int32
    kept: KeptBlocks
    samples: np.ndarray
    layout: Layout
    bits: np.ndarray
    level_costs: np.ndarray
    count_costs: np.ndarray
    repeats: Repeats


@hot
def root_index(plane: int, x: int, y: int) -> int:
    inside = (ROOT // 2 if plane else ROOT) - 1
    return plane * ROOT_SAMPLES + (y & inside) * ROOT + (x & inside)


@inlined
def _subtract_lanes(
    source: np.ndarray,
    at: int,
    pitch: int,
    other: np.ndarray,
    other_at: int,
    other_pitch: int,
    side: int,
    out: np.ndarray,
    lanes: int,
    pairs: int,
) -> int:
    squares = zeros(32, pairs)
    for line in range(side):
        for x in range(0, side, lanes):
            error = load(source, at + line * pitch + x, lanes) - load(other, other_at + line * other_pitch + x, lanes)
            store(out, line * side + x, error)
            error = (error + (1 << (ERROR_SHIFT - 1))) >> ERROR_SHIFT
            squares = squares + pair_products(error, error)
    return total(squares >> 4) << (4 + 2 * ERROR_SHIFT) if side > 16 else total(squares) << (2 * ERROR_SHIFT)


@hot
def subtract(
    source: np.ndarray,
    at: int,
    pitch: int,
    other: np.ndarray,
    other_at: int,
    other_pitch: int,
    side: int,
    out: np.ndarray,
) -> int:
    """Put a block's error in `out`, and give its squared sum."""
    if side > 16:
        return _subtract_lanes(source, at, pitch, other, other_at, other_pitch, side, out, 32, 16)
    if side == 16:
        return _subtract_lanes(source, at, pitch, other, other_at, other_pitch, 16, out, 16, 8)
    if side == 8:
        return _subtract_lanes(source, at, pitch, other, other_at, other_pitch, 8, out, 8, 4)
    return _subtract_lanes(source, at, pitch, other, other_at, other_pitch, 4, out, 4, 2)


@inner
def find_errors(root: Root, draft: Draft, plane: int, x: int, y: int, side: int, mode: int) -> int:
    at, predicted = root_index(plane, x, y), scratch(np.int16, PREDICTION_SAMPLES)
    if mode == FROM_REFERENCE:
        return subtract(root.source, at, ROOT, root.reference, at, ROOT, side, root.errors)
    predict_spatial(draft.kept, draft.samples, draft.layout, plane, x, y, side, mode, predicted)
    return subtract(root.source, at, ROOT, predicted, 0, LINE, side, root.errors)


@hot
def may_repeat(draft: Draft, x: int, y: int) -> bool:
    return draft.repeats.likely[y // TOKEN_PIXELS, x // TOKEN_PIXELS]


@hot
def _has_kinds(draft: Draft, plane: int, side: int) -> bool:
    return draft.kept.flags & TRANSFORM_KINDS != 0 and plane == 0 and side <= LARGEST_WITH_KINDS


@inner
def _coefficients_cost(
    root: Root, draft: Draft, plane: int, side: int, mode: int, kind: int, squared: int, is_exact: int
) -> float:
    """Of `root.coefficients`. Sets `root.count`, and if exact, `root.levels`."""
    block, shape, step = root.coefficients, block_shape(plane, side, mode, kind), root.steps[plane] / (1 << STEP_SHIFT)
    worth, dropped = root.bits_per_error[plane] * step * step, squared * root.bits_per_error[plane]
    if is_exact:
        reach = reach_above(block, side, int(step * root.effort.smallest_last_steps))
        if draft.kept.flags & TRELLIS:
            cost, root.count = quantise_on_trellis(
                block, side, shape, reach, step, worth, draft.level_costs, draft.count_costs, root.levels
            )
        else:
            cost, root.count = quantise(
                block, side, shape, reach, step, worth, draft.level_costs, draft.count_costs, root.levels
            )
        cost += dropped
    else:
        cost, root.count = estimate(block, side, step, worth, root.effort)
        cost += count_cost(draft.count_costs, shape, root.count)
        if side == ROOT:  # it has no coefficients for its upper frequencies
            for index in range(MOST_COEFFICIENTS):
                squared -= block[index] * block[index]
            cost += max(squared, 0) * root.bits_per_error[plane]
    if root.count and _has_kinds(draft, plane, side):
        context = kind_context(side, mode)
        for place in range(KIND_BITS):
            cost += draft.bits[context + ((kind + (1 << KIND_BITS)) >> (place + 1)), (kind >> place) & 1]
    if_empty = dropped + draft.count_costs[block_shape(plane, side, mode, 0), 0]
    root.count *= cost < if_empty
    return cost if root.count else if_empty


@inner
def _likeliest_kind(root: Root, draft: Draft, side: int, mode: int, squared: int) -> tuple[int, float]:
    """Of the kinds but the usual one, the best by its estimate: first by its basis down, then across."""
    across, usual = scratch(np.int16, HALF_WAY), usual_kind(0, side, mode)
    best, least, down, least_down = 0, UNLIMITED, 0, UNLIMITED
    for trial in range(2 * BASIS_COUNT):
        basis = trial % BASIS_COUNT
        kind = basis * BASIS_COUNT + usual % BASIS_COUNT if trial < BASIS_COUNT else down * BASIS_COUNT + basis
        if trial >= BASIS_COUNT and basis == usual % BASIS_COUNT:
            continue
        if trial == 0 or trial >= BASIS_COUNT:
            forward_across(root.errors, side, kind % BASIS_COUNT, across)
        forward_down(across, side, kind // BASIS_COUNT, root.coefficients)
        cost = _coefficients_cost(root, draft, 0, side, mode, kind, squared, 0)
        if trial < BASIS_COUNT and cost < least_down:
            down, least_down = basis, cost
        if kind != usual and cost < least:
            best, least = kind, cost
    return best, least


@hot
def _is_negligible(root: Root, plane: int, squared: int) -> bool:
    return squared <= (root.steps[plane] * root.effort.smallest_last_steps / (1 << STEP_SHIFT)) ** 2


@inner
def try_block(root: Root, draft: Draft, plane: int, x: int, y: int, side: int, mode: int) -> float:
    """The block's cost, with all the error that it leaves. Sets `root.count` and `root.kind`."""
    squared, root.kind, root.count = find_errors(root, draft, plane, x, y, side, mode), usual_kind(plane, side, mode), 0
    if _is_negligible(root, plane, squared):
        return squared * root.bits_per_error[plane] + draft.count_costs[block_shape(plane, side, mode, 0), 0]
    forward(root.errors, side, root.kind, root.coefficients)
    cost = _coefficients_cost(root, draft, plane, side, mode, root.kind, squared, root.is_exact)
    count = root.count
    few = (
        root.effort.drawn_kinds_past_levels
        if may_repeat(draft, x, y)
        else root.effort.trial_kinds_past_levels[root.level]
    )
    if _has_kinds(draft, plane, side) and count > few:
        kind, other = _likeliest_kind(root, draft, side, mode, squared)
        if root.is_exact:
            forward(root.errors, side, kind, root.coefficients)
            other = _coefficients_cost(root, draft, plane, side, mode, kind, squared, 1)
        root.kind, root.count, cost = kind if other < cost else root.kind, count, min(cost, other)
    return cost


@inner
def code_block(
    root: Root, draft: Draft, plane: int, x: int, y: int, side: int, mode: int, kind: int, is_final: int
) -> float:
    """Quantise a block and rebuild it, and give its cost. A final one may still take another kind."""
    squared, kept, usual = find_errors(root, draft, plane, x, y, side, mode), draft.kept, usual_kind(plane, side, mode)
    least, first, other, count = UNLIMITED, levels_index(draft.layout.columns, plane, x, y), -1, 0
    if is_final and _has_kinds(draft, plane, side) and not _is_negligible(root, plane, squared):
        other = usual if kind != usual else _likeliest_kind(root, draft, side, mode, squared)[0]
    for trial in (kind, other):
        if trial >= 0:
            forward(root.errors, side, trial, root.coefficients)
            cost = _coefficients_cost(root, draft, plane, side, mode, trial, squared, 1)
            if cost < least:
                least, kind, count = cost, trial, root.count
                for order in range(count):
                    kept.levels[first + order] = root.levels[order]
    mark_block(kept.cells, plane, x, y, side, mode, kind if count else usual, count)
    rebuild_block(kept, draft.samples, draft.layout, plane, x, y, root.steps[plane])
    return least


@inner
def sketch_block(root: Root, draft: Draft, plane: int, x: int, y: int, side: int, mode: int, kind: int) -> None:
    """Note a choice. Later spatial trials need its samples; unless they are exact, the source stands in for those."""
    if mode == COPIED and plane == 0:
        mark_offset(draft.kept, x, y, side, root.offsets[size_of(side)])
        draft.kept.has_copies[0] = True
    if root.is_exact and mode != FROM_REFERENCE:
        code_block(root, draft, plane, x, y, side, mode, kind, 0)
        return
    mark_block(draft.kept.cells, plane, x, y, side, mode, kind, 0)
    samples, at, there = draft.samples, sample_index(draft.layout, plane, x, y), root_index(plane, x, y)
    for line in range(side if mode != FROM_REFERENCE else 0):
        for offset in range(0, side, CELL):
            store(
                samples, at + line * draft.layout.stride + offset, load(root.source, there + line * ROOT + offset, CELL)
            )
