"""One step's kept tokens as blocks.

A unit is one kept token, or a square of 4 or 16 of them. Its U and V are one block each. Its luma is one block too, but
a single token's may be split into blocks of 8 and 4. A block is named by its plane, the position of its first sample in
that plane, and its side.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.core.coding import Tools
from adatok_cli.kernels.compiling import hot
from adatok_cli.lite.format.flags import LARGE_BLOCKS, flags_of
from adatok_cli.lite.picture import SAMPLE_MIDDLE, TOKEN_PIXELS, Layout

CELL = 4  # samples on a side of the smallest block
ROOT = 64  # and of the largest
ROOT_TOKENS = ROOT // TOKEN_PIXELS
ROOT_LEVELS = ROOT * ROOT * 3 // 2
AREA_SHIFT = 1  # tokens share a quantiser step in squares of 2 to this power
FINENESSES = 20  # each makes the step a quarter of an octave finer
STEP_SHIFT = 4  # steps are in 16ths of a sample
FINEST_STEP = 8 << STEP_SHIFT  # any finer, and a level in a token's block might not fit 16 bits
FROM_REFERENCE = 0  # the mode of a block that corrects its reference; other modes predict from its own picture
MAX_GUARD = 5  # a token's guard: 0 for none; at 1 no filter touches it; each further one makes its step finer too
GUARD_FINENESSES = 3
_MODE_SHIFT, _KIND_SHIFT, _COUNT_SHIFT = 7, 14, 18  # in a cell, above the side


class KeptBlocks(NamedTuple):
    mask: np.ndarray  # [rows, columns] bool
    fineness: np.ndarray  # [area rows, area columns] int64
    cells: np.ndarray  # [3, 4 rows, 4 columns] int32: the block over each 4x4 samples, as `block_at` reads it
    levels: np.ndarray  # int16, ROOT_LEVELS a root: each block's in scan order, and only as many as it counts
    smoothing: np.ndarray  # [3] int64: each plane's loop filter strength
    guards: np.ndarray  # [rows, columns] uint8
    offsets: np.ndarray  # [4 rows, 4 columns] int32 vectors in whole samples, set only over luma blocks that are copies
    has_copies: np.ndarray  # [1] bool
    flags: int

    @classmethod
    def empty(cls, mask: np.ndarray, tools: Tools) -> "KeptBlocks":
        rows, columns = mask.shape
        fineness = np.zeros((-(-rows >> AREA_SHIFT), -(-columns >> AREA_SHIFT)), np.int64)
        cells = np.zeros((3, TOKEN_PIXELS // CELL * rows, TOKEN_PIXELS // CELL * columns), np.int32)
        levels = np.empty(-(-rows // ROOT_TOKENS) * -(-columns // ROOT_TOKENS) * ROOT_LEVELS, np.int16)
        guards, offsets = np.zeros(mask.shape, np.uint8), np.empty(cells.shape[1:], np.int32)
        strengths, has_copies = np.zeros(3, np.int64), np.zeros(1, bool)
        return cls(mask, fineness, cells, levels, strengths, guards, offsets, has_copies, flags_of(tools))

    @classmethod
    def none(cls, layout: Layout, tools: Tools) -> "KeptBlocks":
        return cls.empty(np.zeros(layout[:2], bool), tools).without_blocks()

    def without_blocks(self) -> "KeptBlocks":
        """All but the large arrays, which are of no use once they are coded."""
        cells, offsets = np.empty((0, 0, 0), np.int32), np.empty((0, 0), np.int32)
        return self._replace(cells=cells, levels=np.empty(0, np.int16), offsets=offsets)


def step_table(step: float, tools: Tools) -> np.ndarray:
    """[finenesses, 3] int64 steps by fineness and plane, from the coarsest luma step for samples in -1 to 1."""
    coarsest = round(min(step, 32.0) * (SAMPLE_MIDDLE << STEP_SHIFT))
    octaves, quarters = np.divmod(np.arange(FINENESSES + MAX_GUARD * GUARD_FINENESSES), 4)
    luma = (coarsest * np.array([1024, 861, 724, 609], np.int64)[quarters]) >> (10 + octaves)
    chroma = (luma * tools.chroma_step_16ths) >> 4
    return np.maximum(np.stack([luma, chroma, chroma], 1), FINEST_STEP)


@hot
def token_fineness(kept: KeptBlocks, row: int, column: int) -> int:
    finer = GUARD_FINENESSES * max(kept.guards[row, column] - 1, 0)
    return kept.fineness[row >> AREA_SHIFT, column >> AREA_SHIFT] + finer


@hot
def root_side(flags: int) -> int:
    """Squares of this many luma samples come in raster order, and what is in them in Z order."""
    return ROOT if flags & LARGE_BLOCKS else TOKEN_PIXELS


@hot
def _spread(bits: int) -> int:
    return (bits & 1) | ((bits & 2) << 1) | ((bits & 4) << 2) | ((bits & 8) << 3)


@hot
def _gather(bits: int) -> int:
    return (bits & 1) | ((bits >> 1) & 2) | ((bits >> 2) & 4) | ((bits >> 3) & 8)


@hot
def z_order(x: int, y: int) -> int:
    """When a place comes in a Z order of up to 16x16."""
    return _spread(x) | (_spread(y) << 1)


@hot
def z_place(order: int) -> tuple[int, int]:
    """The x and y that come at `order`."""
    return _gather(order), _gather(order >> 1)


@hot
def levels_index(columns: int, plane: int, x: int, y: int) -> int:
    """Where a block's levels start."""
    shift = 5 if plane else 6  # of a root's side in this plane
    root = (y >> shift) * ((columns + ROOT_TOKENS - 1) // ROOT_TOKENS) + (x >> shift)
    inside = (1 << shift) - 1
    before = ROOT * ROOT * (3 + plane) // 4 if plane else 0
    return root * ROOT_LEVELS + before + CELL * CELL * z_order((x & inside) >> 2, (y & inside) >> 2)


@hot
def block_at(cells: np.ndarray, plane: int, x: int, y: int) -> tuple[int, int, int, int]:
    """The side, mode, kind of transform and count of levels over a sample: zeros where dropped or before the edge."""
    cell = cells[plane, y >> 2, x >> 2] if x >= 0 and y >= 0 else 0
    return cell & 127, (cell >> _MODE_SHIFT) & 127, (cell >> _KIND_SHIFT) & 15, cell >> _COUNT_SHIFT


@hot
def mark_block(cells: np.ndarray, plane: int, x: int, y: int, side: int, mode: int, kind: int, count: int) -> None:
    _fill(cells, plane, x, y, side, side | (mode << _MODE_SHIFT) | (kind << _KIND_SHIFT) | (count << _COUNT_SHIFT))


@hot
def clear_block(cells: np.ndarray, plane: int, x: int, y: int, side: int) -> None:
    _fill(cells, plane, x, y, side, 0)


@hot
def _fill(cells: np.ndarray, plane: int, x: int, y: int, side: int, cell: int) -> None:
    for cell_y in range(y >> 2, (y + side) >> 2):
        for cell_x in range(x >> 2, (x + side) >> 2):
            cells[plane, cell_y, cell_x] = cell
