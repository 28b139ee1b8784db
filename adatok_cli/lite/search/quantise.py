"""Rate-aware quantisation: a level is rounded down, or a block cut short, where the bits saved are worth the error."""

import numpy as np

from adatok_cli.kernels.compiling import inner
from adatok_cli.kernels.range_coder import count_bits
from adatok_cli.kernels.simd import absolute, largest, load, maximum, scratch, zeros
from adatok_cli.lite.format import block_syntax as syntax
from adatok_cli.lite.format.block_syntax import (
    COUNT_BINS,
    GRID,
    LEVEL_BINS,
    MAX_LEVEL,
    grid_place,
    last_level_context,
    level_context,
)
from adatok_cli.lite.format.transform import SCANS

SMALLEST_LAST_STEPS = 0.6  # a smaller coefficient is never worth extending a block for
RANKS = np.zeros_like(SCANS)  # [size, index in the block]: its order in the scan, plus 1
for _size, _scan in enumerate(SCANS):
    RANKS[_size, _scan[: 16 << 2 * _size]] = np.arange(16 << 2 * _size) + 1


@inner
def _reach(block: np.ndarray, side: int, threshold: int) -> int:
    """How far along the scan the last coefficient above a threshold lies."""
    ranks = zeros(32, 8)
    for at in range(0, side * side, 8):
        ranks = maximum(
            ranks,
            load(RANKS, (side >> 3) * 256 + at, 8) & zeros(32, 8) + threshold - absolute(load(block, at, 8)) >> 31,
        )
    return largest(ranks)


@inner
def quantise(
    block: np.ndarray,
    side: int,
    shape: int,
    step: float,
    bits_per_error: float,
    bits: np.ndarray,
    levels: np.ndarray,
) -> tuple[float, int]:
    """Choose `levels`, in scan order, for a block of coefficients.

    Gives the bits that they take less the worth in bits of the squared error that they remove, and their count.
    """
    count_context = syntax.COUNT + shape * COUNT_BINS
    least, count = float(bits[count_context, 0]), 0
    reach = _reach(block, side, int(step * SMALLEST_LAST_STEPS))
    if reach == 0:
        return least, 0
    magnitudes, costs, costs_if_last = scratch(np.int16, 324), scratch(np.float64, 256), scratch(np.float64, 256)
    magnitudes[: (side + 2) * GRID] = 0
    per_step, weight = 1 / step, bits_per_error * step * step
    for order in range(reach - 1, -1, -1):
        coefficient = block[SCANS[side >> 3, order]]
        size = abs(coefficient) * per_step
        at, band = grid_place(side, order)
        context = level_context(magnitudes, at, shape, band)
        best, cost, gain = 0, float(bits[context, 0]), 0.0
        if size > 0.5:
            nearest = min(int(size + 0.5), MAX_LEVEL)
            for level in range(max(nearest - 1, 1), nearest + 1):
                removed = weight * level * (2 * size - level) - 1  # the sign takes one bit
                trial = count_bits(bits, context, LEVEL_BINS, MAX_LEVEL, level) - removed
                if trial < cost or (order == reach - 1 and best == 0):
                    best, cost, gain = level, trial, removed
        magnitudes[at], costs[order] = best, cost
        levels[order] = -best if coefficient < 0 else best
        if best:
            costs_if_last[order] = (
                count_bits(bits, last_level_context(shape, band), LEVEL_BINS, MAX_LEVEL, best - 1) - gain
            )
    before = 0.0
    for order in range(reach):
        if levels[order] and before + costs_if_last[order] < least:
            cost = before + costs_if_last[order] + count_bits(bits, count_context, COUNT_BINS, side * side, order + 1)
            if cost < least:
                least, count = cost, order + 1
        before += costs[order]
    return least, count
