"""Predicts a block by copying samples from elsewhere in its own picture, since a page repeats its letters.

A copy reads the picture as it stands: rebuilt where tokens have had their turn, and predicted elsewhere. So every
offset is valid, and a reader has none to check.
"""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import load, store
from adatok_cli.lite.format.kept import CELL, KeptBlocks, block_at
from adatok_cli.lite.format.spatial import COPIED, LINE, predict_block
from adatok_cli.lite.format.vectors import components
from adatok_cli.lite.picture import TOKEN_PIXELS, Layout, sample_index


@hot
def copy_origin(layout: Layout, x: int, y: int, side: int, offset: int) -> tuple[int, int]:
    """Where a luma block's copy begins. It is moved to lie inside the picture."""
    right, down = components(offset)
    return (
        min(max(x + right, 0), layout.columns * TOKEN_PIXELS - side),
        min(max(y + down, 0), layout.rows * TOKEN_PIXELS - side),
    )


@hot
def offset_at(kept: KeptBlocks, x: int, y: int) -> int:
    """That of the block over a luma sample, or 0 where that is no copy."""
    return kept.offsets[y // CELL, x // CELL] if block_at(kept.cells, 0, x, y)[1] == COPIED else 0


@inner
def mark_offset(kept: KeptBlocks, x: int, y: int, side: int, offset: int) -> None:
    for cell_y in range(y // CELL, (y + side) // CELL):
        for cell_x in range(x // CELL, (x + side) // CELL):
            kept.offsets[cell_y, cell_x] = offset


@inner
def _copy_chroma(
    kept: KeptBlocks, samples: np.ndarray, layout: Layout, plane: int, x: int, y: int, side: int, out: np.ndarray
) -> None:
    """Each 2x2 samples follow the luma block over them if it is a copy, and otherwise the unit's first."""
    first, stride = kept.offsets[2 * y // CELL, 2 * x // CELL], layout.stride
    for top in range(0, side, 2):
        for left in range(0, side, 2):
            luma_x, luma_y = 2 * (x + left), 2 * (y + top)
            own = offset_at(kept, luma_x, luma_y) if 2 * side == TOKEN_PIXELS else 0
            from_x, from_y = copy_origin(layout, luma_x, luma_y, CELL, own if own else first)
            for line in range(2):
                at = sample_index(layout, plane, from_x >> 1, (from_y >> 1) + line)
                below = at + (from_y & 1) * stride
                upper = (load(samples, at, 2) + load(samples, at + (from_x & 1), 2)) >> 1
                lower = (load(samples, below, 2) + load(samples, below + (from_x & 1), 2)) >> 1
                store(out, (top + line) * LINE + left, (upper + lower) >> 1)


@inner
def predict_spatial(
    kept: KeptBlocks,
    samples: np.ndarray,
    layout: Layout,
    plane: int,
    x: int,
    y: int,
    side: int,
    mode: int,
    out: np.ndarray,
) -> None:
    """A block in any mode but FROM_REFERENCE."""
    if mode != COPIED:
        predict_block(samples, layout, kept.flags, plane, x, y, side, mode, out)
    elif plane:
        _copy_chroma(kept, samples, layout, plane, x, y, side, out)
    else:
        left, top = copy_origin(layout, x, y, side, kept.offsets[y // CELL, x // CELL])
        for line in range(side):
            at = sample_index(layout, 0, left, top + line)
            for across in range(0, side, CELL):
                store(out, line * LINE + across, load(samples, at + across, CELL))
