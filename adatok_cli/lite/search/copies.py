"""Chooses where in its own picture a block would best be copied from."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.range_coder import count_bits
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.block_syntax import likely_offsets
from adatok_cli.lite.format.copies import copy_origin
from adatok_cli.lite.format.kept import CELL, ROOT, STEP_SHIFT
from adatok_cli.lite.format.level_syntax import OFFSET_BINS
from adatok_cli.lite.format.vectors import VECTOR_LIMIT, components, vector
from adatok_cli.lite.picture import LEVEL_SAMPLES, SAMPLE_MAX, sample_index
from adatok_cli.lite.search.blocks import Draft, Root, root_index, subtract
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.lite.search.repeats import LARGE, SMALL

_LARGE_SIDE = 8  # of a large pattern


@inner
def _offset_bits(draft: Draft, likely: tuple[int, int], offset: int) -> float:
    bits = 0.0
    for index in range(2):
        if likely[index]:
            bits += draft.bits[tables.SAME_OFFSET + index, int(offset == likely[index])]
            if offset == likely[index]:
                return bits
    right, down = components(offset)
    bits += count_bits(draft.bits, tables.OFFSET, OFFSET_BINS, VECTOR_LIMIT, abs(down))
    return bits + count_bits(draft.bits, tables.OFFSET + OFFSET_BINS, OFFSET_BINS, VECTOR_LIMIT, abs(right)) + 1.5


@hot
def _error_bits(root: Root, draft: Draft, x: int, y: int, side: int, offset: int) -> float:
    """Roughly. Past a step, an error's bits grow with its logarithm, and the square root is near enough to that."""
    left, top = copy_origin(draft.layout, x, y, side, offset)
    at, there = root_index(0, x, y), sample_index(draft.layout, 0, left, top)
    squared = subtract(root.source, at, ROOT, draft.samples, there, draft.layout.stride, side, root.errors)
    return root.effort.copy_error_bits * side * squared**0.5 * (1 << STEP_SHIFT) / root.steps[0]


@inner
def _swaps_faint_strokes(root: Root, draft: Draft, x: int, y: int, side: int, offset: int) -> bool:
    """Whether a copy is wrong where strokes are too faint for levels to mend it, and would show another letter."""
    effort, (left, top) = root.effort, copy_origin(draft.layout, x, y, side, offset)
    step_levels = root.steps[0] / (1 << STEP_SHIFT) * min(1 / LEVEL_SAMPLES, effort.default_step_levels / root.tau_step)
    for cell in range((side // CELL) ** 2):
        right, down = CELL * (cell % (side // CELL)), CELL * (cell // (side // CELL))
        low, high, worst = SAMPLE_MAX, 0, 0
        for place in range(CELL * CELL):
            across, line = right + place % CELL, down + place // CELL
            own = root.source[root_index(0, x + across, y + line)]
            copied = draft.samples[sample_index(draft.layout, 0, left + across, top + line)]
            low, high, worst = min(low, own), max(high, own), max(worst, abs(own - copied))
        contrast_levels = (high - low) / LEVEL_SAMPLES
        is_faint = effort.least_stroke_levels < contrast_levels < effort.faint_stroke_steps * step_levels
        if is_faint and worst > effort.swapped_share * (high - low):
            return True
    return False


@inner
def choose_offset(root: Root, draft: Draft, x: int, y: int, side: int) -> tuple[int, float]:
    """A luma block's best offset and that offset's own bits, or 0 if nothing looks like the block."""
    likely, layout = likely_offsets(draft.kept, x, y), draft.layout
    best, best_bits, least = 0, 0.0, UNLIMITED
    for offset in likely:
        if offset:
            bits = _offset_bits(draft, likely, offset)
            cost = bits + _error_bits(root, draft, x, y, side, offset)
            if cost < least:
                best, best_bits, least = offset, bits, cost
    chain, parts = draft.repeats.chains[SMALL if side == CELL else LARGE], max(side // _LARGE_SIDE, 1)
    for part in range(parts * parts):
        part_x, part_y = x + part % parts * _LARGE_SIDE, y + part // parts * _LARGE_SIDE
        place = sample_index(layout, 0, part_x, part_y)
        for _ in range(root.effort.copy_trials // parts**2):
            place = chain[unsigned(place)]
            if not place:
                break
            line, across = divmod(unsigned(place - layout.origins[0]), unsigned(layout.stride))
            offset = vector(np.int64(across) - part_x, np.int64(line) - part_y)
            cost = _error_bits(root, draft, x, y, side, offset)
            if cost + root.effort.least_offset_bits < least:
                bits = _offset_bits(draft, likely, offset)
                if cost + bits < least:
                    best, best_bits, least = offset, bits, cost + bits
    return 0 if best and _swaps_faint_strokes(root, draft, x, y, side, best) else best, best_bits
