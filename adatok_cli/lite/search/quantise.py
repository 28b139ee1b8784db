"""Rate-aware quantisation: a level is rounded down, or a block cut short, where the bits saved are worth the error.

A quantiser chooses `levels`, in scan order, for a block of coefficients. It gives the bits that those take, less
the worth in bits of the squared error that they remove, and their count. `worth` is that of one squared step.
"""

import math

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.range_coder import BUCKET_STARTS
from adatok_cli.kernels.simd import absolute, largest, load, maximum, minimum, scratch, total, widen, zeros
from adatok_cli.lite.format.level_syntax import (
    BAND_COUNT,
    GRID_PLACES,
    MAX_LEVEL,
    clear_magnitudes,
    grid_place,
    level_row,
)
from adatok_cli.lite.format.transform import MOST_COEFFICIENTS, SCANS, SIDES, frequencies, size_of
from adatok_cli.lite.search.costs import LAST_ROWS, TABLED_LEVELS
from adatok_cli.lite.search.effort import Efforts

UNLIMITED = 1e30
RANKS = np.zeros_like(SCANS)  # [size, index among the coefficients]: its order in the scan, plus 1
for _size, _side in enumerate(SIDES[:-1]):
    RANKS[_size, SCANS[_size, : _side**2]] = np.arange(_side**2) + 1
COUNT_BUCKETS = (np.searchsorted(BUCKET_STARTS, np.arange(MOST_COEFFICIENTS + 1), side="right") - 1).astype(np.uint8)
_OCTAVES = np.log2(np.arange(MOST_COEFFICIENTS + 1).clip(1))
_RANK_OCTAVES = np.rint(16 * _OCTAVES[RANKS]).astype(np.int32)  # in 16ths
_STEP_PARTS, _MOST_STEPS = 16, 100  # how finely, and how far, an estimate measures coefficients


@inner
def reach_above(block: np.ndarray, side: int, threshold: int) -> int:
    """How far along the scan the last coefficient above a threshold lies."""
    ranks, count = zeros(32, 16), frequencies(side)
    for at in range(0, count * count, 16):
        is_above = (zeros(32, 16) + threshold - absolute(load(block, at, 16))) >> 31
        ranks = maximum(ranks, widen(load(RANKS, size_of(count) * MOST_COEFFICIENTS + at, 16)) & is_above)
    return largest(ranks)


@hot
def level_bits(level_costs: np.ndarray, row: int, level: int) -> float:
    bits = level_costs[unsigned(row), unsigned(min(level, TABLED_LEVELS - 1))]
    return bits if level < TABLED_LEVELS else bits + 2.5 * math.log2(level / (TABLED_LEVELS - 1))


@inner
def quantise(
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
    least, count, size = float(count_costs[shape, 0]), 0, size_of(frequencies(side))
    if reach == 0:
        return least, 0
    magnitudes, lasts, gains = (
        scratch(np.int16, GRID_PLACES),
        scratch(np.int64, MOST_COEFFICIENTS),
        scratch(np.float64, MOST_COEFFICIENTS),
    )
    clear_magnitudes(magnitudes, size, reach)
    per_step, spent, found = 1 / step, 0.0, 0
    for order in range(reach - 1, -1, -1):
        coefficient = block[unsigned(SCANS[size, unsigned(order)])]
        steps = abs(coefficient) * per_step
        at, band = grid_place(size, order)
        row = level_row(magnitudes, at, shape, band)
        best, cost, gain = 0, float(level_costs[unsigned(row), 0]), 0.0
        if steps > 0.5:
            nearest = min(int(steps + 0.5), MAX_LEVEL)
            for level in range(max(nearest - 1, 1), nearest + 1):
                removed = worth * level * (2 * steps - level)
                trial = level_bits(level_costs, row, level) - removed
                if trial < cost or (order == reach - 1 and best == 0):
                    best, cost, gain = level, trial, removed
        spent += cost
        levels[unsigned(order)] = -best if coefficient < 0 else best
        if best:
            magnitudes[at] = best
            as_last = level_bits(level_costs, LAST_ROWS + shape * BAND_COUNT + band, best) - gain
            lasts[found], gains[found] = order + 1, as_last - spent + count_costs[shape, COUNT_BUCKETS[order + 1]]
            found += 1
    for index in range(found):
        if spent + gains[index] < least:
            least, count = spent + gains[index], lasts[index]
    return least, count


@inner
def estimate(block: np.ndarray, side: int, step: float, worth: float, effort: Efforts) -> tuple[float, int]:
    """What a quantiser would make of a block, from sums alone: the cost of its levels and error, and their count."""
    count, ranks_at = frequencies(side) ** 2, size_of(frequencies(side)) * MOST_COEFFICIENTS
    most, per_step = int(_MOST_STEPS * step), int(_STEP_PARTS * 4096 / step)
    # A lone level 1 pays where it removes more error than its bits are worth, and takes more bits further out.
    lowest = int(256 * _STEP_PARTS * (0.5 + effort.lone_level_bits / (2 * worth)))
    rise = int(16 * _STEP_PARTS * effort.lone_level_bits_an_octave / (2 * worth))
    errors = found = logarithms = reach = zeros(32, 16)
    for at in range(0, count, 16):
        size = (minimum(absolute(load(block, at, 16)), most) * per_step + 2048) >> 12
        is_coded = (load(_RANK_OCTAVES, ranks_at + at, 16) * rise + lowest - (size << 8)) >> 31
        coded = size & is_coded
        errors, found = errors + (size - coded) * (size - coded), found - is_coded
        reach = maximum(reach, widen(load(RANKS, ranks_at + at, 16)) & is_coded)
        # Three straight lines follow the logarithm from one step up, in 1024ths.
        logarithms = logarithms + minimum(minimum(coded * 51, coded * 15 + 1728), coded * 3 + 3800)
    levels, last, cost = total(found), largest(reach), total(errors) * worth / _STEP_PARTS**2
    if levels:
        cost += levels * (
            effort.level_bits + effort.coded_error * worth + effort.place_bits * (_OCTAVES[last] - _OCTAVES[levels])
        )
        cost += effort.octave_bits * (total(logarithms) / 1024 - levels * 51 * _STEP_PARTS / 1024)
    return cost, last


@hot
def count_cost(count_costs: np.ndarray, shape: int, count: int) -> float:
    return count_costs[unsigned(shape), COUNT_BUCKETS[unsigned(count)]]
