"""One step's kept tokens as blocks. Luma is one block of 16, or blocks of 8 and 4; U and V are one block of 8 each.

A block is named by its plane, the position of its first sample in that plane, and its side.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import inner
from adatok_cli.lite.picture import SAMPLE_MIDDLE, Layout

AREA_SHIFT = 1  # tokens share a quantiser step in squares of 2 to this power
FINENESSES = 20  # each makes the step a quarter of an octave finer
STEP_SHIFT = 4  # steps are in 16ths of a sample
FROM_REFERENCE = 0  # the mode of a block that corrects its reference; other modes predict from neighbouring samples
MAX_GUARD = 5  # a token's guard: 0 for none; at 1 no filter touches it; each further one makes its step finer too
GUARD_FINENESSES = 3
CHROMA_STEP = 12  # in 16ths of luma's


class KeptBlocks(NamedTuple):
    mask: np.ndarray  # [rows, columns] bool
    fineness: np.ndarray  # [area rows, area columns] int64
    cells: np.ndarray  # [3, 4 rows, 4 columns] int32: the side, mode and level count of the block over each 4x4 samples
    levels: np.ndarray  # int16, 384 a token: each block's in scan order, and only as many as it counts
    smoothing: np.ndarray  # [3] int64: each plane's loop filter strength
    guards: np.ndarray  # [rows, columns] uint8
    inherited: np.ndarray  # the same for dropped tokens, from their references; it is not stored

    @classmethod
    def empty(cls, mask: np.ndarray) -> "KeptBlocks":
        rows, columns = mask.shape
        fineness = np.zeros((-(-rows >> AREA_SHIFT), -(-columns >> AREA_SHIFT)), np.int64)
        cells = np.zeros((3, 4 * rows, 4 * columns), np.int32)
        levels = np.empty(rows * columns * 384, np.int16)
        return cls(mask, fineness, cells, levels, np.zeros(3, np.int64), *np.zeros((2, *mask.shape), np.uint8))


def step_table(step: float) -> np.ndarray:
    """[FINENESSES, 3] int64 steps by fineness and plane, from the coarsest luma step for samples in -1 to 1."""
    coarsest = round(min(step, 32.0) * (SAMPLE_MIDDLE << STEP_SHIFT))
    finenesses = range(FINENESSES + MAX_GUARD * GUARD_FINENESSES)
    luma = np.array([coarsest * (1024, 861, 724, 609)[index % 4] >> 10 + index // 4 for index in finenesses])
    steps = np.stack([luma, luma * CHROMA_STEP >> 4, luma * CHROMA_STEP >> 4], 1)
    return np.maximum(steps, 8 << STEP_SHIFT).astype(np.int64)  # any finer, and a level might not fit 16 bits


@inner
def token_fineness(kept: KeptBlocks, row: int, column: int) -> int:
    finer = GUARD_FINENESSES * max(kept.guards[row, column] - 1, 0)
    return kept.fineness[row >> AREA_SHIFT, column >> AREA_SHIFT] + finer


@inner
def sample_index(layout: Layout, plane: int, x: int, y: int) -> int:
    return layout.origins[plane] + y * layout.stride + x


@inner
def z_order(x: int, y: int) -> int:
    """When the 4x4 cell over a luma sample comes within its token."""
    return (x >> 2 & 1) | (y >> 1 & 2) | (x >> 1 & 4) | (y & 8)


@inner
def cell_position(order: int) -> tuple[int, int]:
    """The x and y within a token of the cell that comes at `order`."""
    return (order << 2 & 4) | (order << 1 & 8), (order << 1 & 4) | (order & 8)


@inner
def levels_index(columns: int, plane: int, x: int, y: int) -> int:
    """Where a block's levels start."""
    if plane:
        return ((y >> 3) * columns + (x >> 3)) * 384 + 192 + 64 * plane
    return ((y >> 4) * columns + (x >> 4)) * 384 + 16 * z_order(x, y)


@inner
def block_at(cells: np.ndarray, plane: int, x: int, y: int) -> tuple[int, int, int]:
    """The side, mode and level count of the block over a sample: zeros in a dropped token or before the edge."""
    cell = cells[plane, y >> 2, x >> 2] if x >= 0 and y >= 0 else 0
    return cell & 255, cell >> 8 & 255, cell >> 16


@inner
def mark_block(cells: np.ndarray, plane: int, x: int, y: int, side: int, mode: int, count: int) -> None:
    for cell_y in range(y >> 2, y + side >> 2):
        for cell_x in range(x >> 2, x + side >> 2):
            cells[plane, cell_y, cell_x] = side | mode << 8 | count << 16
