"""Trellis-coded quantisation: Viterbi's search through the quantiser's states, with one state in each vector lane."""

from typing import Any

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.simd import largest, load, minimum, rearranged, scratch, store, zeros
from adatok_cli.lite.format.level_syntax import (
    BAND_COUNT,
    GRID_PLACES,
    MAX_LEVEL,
    ODD_STATE_ROWS,
    clear_magnitudes,
    grid_place,
    level_row,
)
from adatok_cli.lite.format.rebuild import NEXT_STATES, STATES, TRELLIS_UNIT_32NDS, is_odd_state
from adatok_cli.lite.format.transform import MOST_COEFFICIENTS, SCANS, frequencies, size_of
from adatok_cli.lite.search.costs import LAST_ROWS
from adatok_cli.lite.search.quantise import count_cost, level_bits

# A path's cost is in 1024ths of a bit. Its two lowest bits say how it reached its state: by an even level, by an odd
# one, or with the block's last level. So one minimum picks both the cost and the way.
_PER_BIT, _WAY_MASK, _BY_LAST = 1024, 3, 2
_UNREACHED = 1 << 29
_PATHS = MOST_COEFFICIENTS * STATES
_UNIT_STEPS = TRELLIS_UNIT_32NDS / 32
_LEAST_LAST_UNITS = 0.9  # under that, a last level of 1 would add error
_NEIGHBOUR_ROUNDING = 0.35  # less than a half, since levels are more often rounded down
_BEFORE = np.argsort(NEXT_STATES, axis=0).T.astype(np.int32, order="C")  # [parity, state]: the state that leads there
_BEFORE_IS_ODD = -(_BEFORE & 1)
_NOT_FIRST = np.where(np.arange(STATES) == NEXT_STATES[0][:, None], 0, _UNREACHED).astype(np.int32)  # [parity, state]


@hot
def _nearest_level(units: float, is_odd: int, parity: int) -> int:
    """Of one parity, in the quantiser of the even or the odd states."""
    below = min((int(units) + is_odd) >> 1, MAX_LEVEL - 1)
    return below + ((below ^ parity) & 1)


@hot
def _last_level(units: float) -> int:
    return min(max(int(units / 2 + 0.5), 1), MAX_LEVEL)


@hot
def _whole_cost(bits: float) -> int:
    return int(min(bits * _PER_BIT, _UNREACHED)) & ~_WAY_MASK


@hot
def _option_cost(level_costs: np.ndarray, row: int, units: float, worth: float, is_odd: int, parity: int) -> int:
    level = _nearest_level(units, is_odd, parity)
    error = units - (2 * level - (is_odd & (level > 0)))
    return _whole_cost(level_bits(level_costs, row + is_odd * ODD_STATE_ROWS, level) + worth * error * error) + parity


@hot
def _continued(costs: Any, level_costs: np.ndarray, row: int, units: float, worth: float, parity: int) -> Any:
    """Each state's cost by way of a level of one parity."""
    in_even = _option_cost(level_costs, row, units, worth, 0, parity)
    in_odd = _option_cost(level_costs, row, units, worth, 1, parity)
    added = (load(_BEFORE_IS_ODD, parity * STATES, STATES) & (in_odd - in_even)) + in_even
    return rearranged(costs, load(_BEFORE, parity * STATES, STATES)) + added


@inner
def quantise_on_trellis(
    block: np.ndarray,
    side: int,
    shape: int,
    reach: int,
    step: float,
    worth: float,
    level_costs: np.ndarray,
    count_costs: np.ndarray,
    levels: np.ndarray,
) -> tuple[float, int]:
    """As `quantise`. All paths are costed with the same neighbours, which are the coefficients rounded."""
    nothing, size = float(count_costs[shape, 0]), size_of(frequencies(side))
    if reach == 0:
        return nothing, 0
    magnitudes, ways = scratch(np.int16, GRID_PLACES), scratch(np.int8, _PATHS)
    clear_magnitudes(magnitudes, size, reach)
    per_unit, unit_worth = 1 / (step * _UNIT_STEPS), worth * _UNIT_STEPS**2
    costs, if_dropped = zeros(32, STATES) + _UNREACHED, 0.0
    for order in range(reach - 1, -1, -1):
        units = abs(block[unsigned(SCANS[size, unsigned(order)])]) * per_unit
        at, band = grid_place(size, order)
        row = level_row(magnitudes, at, shape, band)
        by_even = _continued(costs, level_costs, row, units, unit_worth, 0)
        costs = minimum(by_even, _continued(costs, level_costs, row, units, unit_worth, 1))
        if units > _LEAST_LAST_UNITS:
            level = _last_level(units)
            bits = level_bits(level_costs, LAST_ROWS + shape * BAND_COUNT + band, level)
            bits += count_cost(count_costs, shape, order + 1) + unit_worth * (units - 2 * level) ** 2 + if_dropped
            costs = minimum(costs, load(_NOT_FIRST, (level & 1) * STATES, STATES) + (_whole_cost(bits) + _BY_LAST))
        store(ways, order * STATES, costs & _WAY_MASK)
        costs, if_dropped = costs & ~_WAY_MASK, if_dropped + unit_worth * units * units
        magnitudes[unsigned(at)] = min(int(units / 2 + _NEIGHBOUR_ROUNDING), MAX_LEVEL)
    ends, least = scratch(np.int32, STATES), -largest(zeros(32, STATES) - costs)
    if least >= _UNREACHED or least / _PER_BIT - if_dropped >= nothing:
        return nothing, 0
    store(ends, 0, costs)
    state = 0
    while ends[state] != least:
        state += 1
    return least / _PER_BIT - if_dropped, _trace_back(block, size, per_unit, ways, state, levels)


@hot
def _trace_back(block: np.ndarray, size: int, per_unit: float, ways: np.ndarray, state: int, levels: np.ndarray) -> int:
    """Fill `levels` along the path that ends in `state`, and count them."""
    order = 0
    while True:
        coefficient, way = block[unsigned(SCANS[size, unsigned(order)])], ways[unsigned(order * STATES + state)]
        units = abs(coefficient) * per_unit
        if way == _BY_LAST:
            levels[order] = _last_level(units) * (-1 if coefficient < 0 else 1)
            return order + 1
        state = _BEFORE[unsigned(way), unsigned(state)]
        levels[unsigned(order)] = _nearest_level(units, is_odd_state(state), way) * (-1 if coefficient < 0 else 1)
        order += 1
