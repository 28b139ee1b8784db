"""Turns kept blocks into samples. The encoder runs the same kernels, so it holds what the decoder will."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner, kernel
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import load, maximum, minimum, scratch, store, widen
from adatok_cli.lite.format.copies import predict_spatial
from adatok_cli.lite.format.flags import TRELLIS
from adatok_cli.lite.format.kept import (
    CELL,
    FROM_REFERENCE,
    ROOT,
    STEP_SHIFT,
    KeptBlocks,
    block_at,
    levels_index,
    root_side,
    token_fineness,
    z_place,
)
from adatok_cli.lite.format.spatial import FLAT, LINE, PREDICTION_SAMPLES, edge_mode
from adatok_cli.lite.format.transform import LARGEST_WITH_KINDS, SCANS, SINES, frequencies, inverse, size_of
from adatok_cli.lite.picture import SAMPLE_MAX, TOKEN_PIXELS, Layout, sample_index

ROOT_SAMPLES = ROOT * ROOT
# Trellis-coded levels alternate between two quantisers: the even multiples of a unit, and the odd ones with zero.
# The parities of the levels before it, from the last in the scan, lead to the state that picks one.
STATES = 8
NEXT_STATES = np.array([[0, 2], [5, 7], [1, 3], [6, 4], [2, 0], [4, 6], [3, 1], [7, 5]], np.int64)
TRELLIS_UNIT_32NDS = 20  # of the step


@hot
def is_odd_state(state: int) -> int:
    return state & 1


@hot
def usual_kind(plane: int, side: int, mode: int) -> int:
    """The flat mode keeps the cosines, so that a plain change of brightness is one coefficient."""
    has_slope = edge_mode(mode) != FROM_REFERENCE and mode != FLAT
    return SINES if plane == 0 and side <= LARGEST_WITH_KINDS and has_slope else 0


@inner
def _dequantise(levels: np.ndarray, side: int, step: int, flags: int, block: np.ndarray) -> int:
    """Fill `block` with coefficients, and give the rows and columns that hold any."""
    count, depth, state = frequencies(side), 0, 0
    size = size_of(count)
    block[: count * count] = 0
    for order in range(len(levels) - 1, -1, -1):
        level = levels[order]
        if level:
            index, value = SCANS[size, order], level * step
            if flags & TRELLIS:
                units = 2 * level - is_odd_state(state) * (1 if level > 0 else -1)
                value = (units * step * TRELLIS_UNIT_32NDS) >> 5
            block[index] = (value + (1 << (STEP_SHIFT - 1))) >> STEP_SHIFT
            depth = max(depth, index & (count - 1), index >> (size + 2))
        state = NEXT_STATES[state, level & 1]
    return depth + 1


@inlined
def _add_block(block: np.ndarray, side: int, samples: np.ndarray, at: int, stride: int, lanes: int) -> None:
    for line in range(side):
        for x in range(0, side, lanes):
            corrected = widen(load(samples, at + line * stride + x, lanes)) + load(block, line * side + x, lanes)
            store(samples, at + line * stride + x, minimum(maximum(corrected, 0), SAMPLE_MAX))


@inner
def rebuild_block(kept: KeptBlocks, samples: np.ndarray, layout: Layout, plane: int, x: int, y: int, step: int) -> None:
    """Rebuild one block in `samples`, which hold its reference."""
    side, mode, kind, count = block_at(kept.cells, plane, x, y)
    at, stride = sample_index(layout, plane, x, y), layout.stride
    if mode != FROM_REFERENCE:
        predicted = scratch(np.int16, PREDICTION_SAMPLES)
        predict_spatial(kept, samples, layout, plane, x, y, side, mode, predicted)
        for line in range(side):
            for offset in range(0, side, CELL):
                store(samples, at + line * stride + offset, load(predicted, line * LINE + offset, CELL))
    if count:
        block, first = scratch(np.int32, ROOT_SAMPLES), levels_index(layout.columns, plane, x, y)
        inverse(block, side, kind, _dequantise(kept.levels[first : first + count], side, step, kept.flags, block))
        if side >= 16:
            _add_block(block, side, samples, at, stride, 16)
        else:
            _add_block(block, side, samples, at, stride, CELL)


@inner
def rebuild_unit(kept: KeptBlocks, steps: np.ndarray, samples: np.ndarray, layout: Layout, x: int, y: int) -> int:
    """Rebuild the unit that begins at a luma sample, and give its side."""
    fineness = token_fineness(kept, y // TOKEN_PIXELS, x // TOKEN_PIXELS)
    side, order = max(block_at(kept.cells, 0, x, y)[0], TOKEN_PIXELS), 0
    while order < (side // CELL) ** 2:
        right, down = z_place(order)
        rebuild_block(kept, samples, layout, 0, x + CELL * right, y + CELL * down, steps[fineness, 0])
        order += (block_at(kept.cells, 0, x + CELL * right, y + CELL * down)[0] // CELL) ** 2
    for plane in range(1, 3):
        rebuild_block(kept, samples, layout, plane, x // 2, y // 2, steps[fineness, plane])
    return side


@kernel
def rebuild_picture(blocks: KeptBlocks, steps: np.ndarray, samples: np.ndarray, layout: Layout) -> None:
    kept, root = shared(blocks), root_side(blocks.flags) // TOKEN_PIXELS
    for top in range(0, layout.rows, root):
        for left in range(0, layout.columns, root):
            order = 0
            while order < root * root:
                right, down = z_place(order)
                row, column, side = top + down, left + right, TOKEN_PIXELS
                if row < layout.rows and column < layout.columns and kept.mask[row, column]:
                    side = rebuild_unit(kept, steps, samples, layout, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
                order += (side // TOKEN_PIXELS) ** 2
