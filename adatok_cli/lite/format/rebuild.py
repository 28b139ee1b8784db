"""Turns kept blocks into samples. The encoder runs the same kernels, so it holds what the decoder will."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import load, maximum, minimum, scratch, store, widen
from adatok_cli.lite.format.kept import (
    FROM_REFERENCE,
    STEP_SHIFT,
    KeptBlocks,
    block_at,
    cell_position,
    levels_index,
    sample_index,
    token_fineness,
)
from adatok_cli.lite.format.spatial import FLAT, LINE, predict_from_edge, read_edge
from adatok_cli.lite.format.transform import SCANS, inverse
from adatok_cli.lite.picture import SAMPLE_MAX, Layout


@inner
def uses_sine(plane: int, mode: int) -> int:
    """The flat mode keeps the DCT, so that a plain change of brightness is one coefficient."""
    return int(plane == 0 and mode != FROM_REFERENCE and mode != FLAT)


@inner
def rebuild_block(
    cells: np.ndarray, levels: np.ndarray, samples: np.ndarray, layout: Layout, plane: int, x: int, y: int, step: int
) -> None:
    """Rebuild one block in `samples`, which hold its reference."""
    side, mode, count = block_at(cells, plane, x, y)
    at, stride = sample_index(layout, plane, x, y), layout.stride
    if mode != FROM_REFERENCE:
        edge, predicted = scratch(np.int16, 80), scratch(np.int16, 256)
        read_edge(samples, layout, plane, x, y, side, edge)
        predict_from_edge(edge, side, mode, predicted)
        for line in range(side):
            for offset in range(0, side, 4):
                store(samples, at + line * stride + offset, load(predicted, line * LINE + offset, 4))
    if count == 0:
        return
    block, first, depth = scratch(np.int32, 256), levels_index(layout.columns, plane, x, y), 0
    block[: side * side] = 0
    for order in range(count):
        if levels[first + order]:
            index = SCANS[side >> 3, order]
            block[index] = levels[first + order] * step + (1 << STEP_SHIFT - 1) >> STEP_SHIFT
            depth = max(depth, index & side - 1, index >> 2 + (side >> 3))
    inverse(block, side, uses_sine(plane, mode), depth + 1)
    for line in range(side):
        for offset in range(0, side, 4):
            corrected = widen(load(samples, at + line * stride + offset, 4)) + load(block, line * side + offset, 4)
            store(samples, at + line * stride + offset, minimum(maximum(corrected, 0), SAMPLE_MAX))


@inner
def rebuild_token(
    kept: KeptBlocks, steps: np.ndarray, samples: np.ndarray, layout: Layout, row: int, column: int
) -> None:
    fineness = token_fineness(kept, row, column)
    order = 0
    while order < 16:
        right, down = cell_position(order)
        x, y = 16 * column + right, 16 * row + down
        rebuild_block(kept.cells, kept.levels, samples, layout, 0, x, y, steps[fineness, 0])
        order += block_at(kept.cells, 0, x, y)[0] ** 2 >> 4
    for plane in range(1, 3):
        rebuild_block(kept.cells, kept.levels, samples, layout, plane, 8 * column, 8 * row, steps[fineness, plane])


@kernel
def rebuild_picture(kept: KeptBlocks, steps: np.ndarray, samples: np.ndarray, layout: Layout) -> None:
    for row in range(layout.rows):
        for column in range(layout.columns):
            if kept.mask[row, column]:
                rebuild_token(kept, steps, samples, layout, row, column)
