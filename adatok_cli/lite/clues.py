"""What the decoder knows of a step of blocks besides its picture, in the form that LIT reads."""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.lite.format.field import Field, displacement
from adatok_cli.lite.format.kept import CELL, FROM_REFERENCE, KeptBlocks, block_at
from adatok_cli.lite.format.vectors import side_vector
from adatok_cli.lite.picture import TOKEN_PIXELS

FACT_ONE = 16  # facts are int8
BLOCK_FACTS = 24
SHARE_BITS = 6  # of a side's share in a cell
WHOLE_SHARE = 1 << SHARE_BITS
_LOGARITHMS = np.rint(FACT_ONE * np.log2(np.maximum(np.arange(1026), 1))).astype(np.int16)


class Drift(NamedTuple):
    """How corrections pass from a step's two references to it, for each cell of 8x8 pixels."""

    vectors: np.ndarray  # [2 sides, 2 rows, 2 columns, x or y] int16, in eighths of a pixel
    shares: np.ndarray  # [2 sides, 2 rows, 2 columns] int16, of WHOLE_SHARE
    contrasts: np.ndarray  # likewise: plus and minus a half where both sides predict, which gives their disagreement
    sources: np.ndarray  # [2 sides, rows, columns] int64: the token of that side, by its flat index, or -1 for none
    blurred: np.ndarray  # [rows, columns] bool: predicted from between samples


def drift_of(field: Field | None, kept: KeptBlocks) -> Drift:
    """With no field, the step stands still on its first reference."""
    rows, columns = kept.mask.shape
    vectors, shares = (
        np.zeros((2, 2 * rows, 2 * columns, 2), np.int16),
        np.zeros((2, 2, 2 * rows, 2 * columns), np.int16),
    )
    drift = Drift(vectors, shares[0], shares[1], np.empty((2, rows, columns), np.int64), np.zeros_like(kept.mask))
    if field:
        _read_field(field, drift)
    else:
        drift.shares[0] = WHOLE_SHARE
    _weigh(kept, drift)
    return drift


@kernel
def _read_field(field: Field, drift: Drift) -> None:
    for y in range(field.motions.shape[0]):
        for x in range(field.motions.shape[1]):
            motion = field.motions[y, x]
            is_both = side_vector(motion, 0) != 0 and side_vector(motion, 1) != 0
            for side in range(2):
                if side_vector(motion, side):
                    right, down = displacement(field, motion, side)
                    drift.vectors[side, y, x, 0] = min(max(right, -32000), 32000)
                    drift.vectors[side, y, x, 1] = min(max(down, -32000), 32000)
                    # Bicubic taps amplify some frequencies by 3% along each axis, which a long run would compound.
                    fractions = int(right & 7 != 0) + int(down & 7 != 0)
                    drift.shares[side, y, x] = (WHOLE_SHARE - 2 * fractions) >> int(is_both)
                    drift.contrasts[side, y, x] = is_both * (1 - 2 * side) * WHOLE_SHARE // 2
                    drift.blurred[y >> 1, x >> 1] |= fractions > 0


@kernel
def _weigh(kept: KeptBlocks, drift: Drift) -> None:
    rows, columns = kept.mask.shape
    for row in range(rows):
        for column in range(columns):
            for side in range(2):
                y, x = 2 * row, 2 * column
                down = min(max(row + ((drift.vectors[side, y, x, 1] + 64) >> 7), 0), rows - 1)
                right = min(max(column + ((drift.vectors[side, y, x, 0] + 64) >> 7), 0), columns - 1)
                drift.sources[side, row, column] = down * columns + right if drift.shares[side, y, x] else -1
            for cell in range(8 if kept.mask[row, column] or kept.guards[row, column] else 0):
                side, y, x = cell >> 2, 2 * row + (cell >> 1 & 1), 2 * column + (cell & 1)
                # A kept token has put right some of what it inherits, and a spatial block inherits nothing.
                inherits = not kept.guards[row, column] and block_at(kept.cells, 0, 8 * x, 8 * y)[1] == FROM_REFERENCE
                drift.shares[side, y, x] = 3 * drift.shares[side, y, x] // 4 if inherits else 0


@hot
def _log_fact(value: int, divisor: int) -> int:
    """The logarithm to base 2 of a whole number from 1, over a divisor."""
    return _LOGARITHMS[min(value, len(_LOGARITHMS) - 1)] // divisor


@hot
def _describe_cell(kept: KeptBlocks, drift: Drift, x: int, y: int, facts: np.ndarray) -> None:
    row, column = y // TOKEN_PIXELS, x // TOKEN_PIXELS
    for near in range(4):
        down, right = row + (near == 0) - (near == 1), column + (near == 2) - (near == 3)
        if 0 <= down < kept.mask.shape[0] and 0 <= right < kept.mask.shape[1]:
            facts[near] = FACT_ONE * kept.mask[down, right]
    speed = 0
    for side in range(2):
        right, down = drift.vectors[side, y >> 3, x >> 3, 0], drift.vectors[side, y >> 3, x >> 3, 1]
        facts[4 + side] = drift.shares[side, y >> 3, x >> 3] // 4
        facts[6] += 2 * (4 - abs((right & 7) - 4))
        facts[7] += 2 * (4 - abs((down & 7) - 4))
        speed = max(speed, abs(right) + abs(down))
    facts[8] = _log_fact(1 + speed, 4)
    if not kept.mask[row, column]:
        return
    side, mode, kind, count = block_at(kept.cells, 0, x, y)
    facts[9], facts[10], facts[11] = FACT_ONE, _log_fact(side, 2) - 24, FACT_ONE * (mode != FROM_REFERENCE)
    facts[12], facts[13] = FACT_ONE * (x & (side - 1) == 0), FACT_ONE * ((x + CELL) & (side - 1) == 0)
    facts[14], facts[15] = FACT_ONE * (y & (side - 1) == 0), FACT_ONE * ((y + CELL) & (side - 1) == 0)
    facts[16], facts[17] = _log_fact(1 + 1024 * count // side**2, 5), FACT_ONE * (count == 0)
    facts[18], facts[19] = FACT_ONE * (kind != 0), 4 * kept.smoothing[0]
    for plane in range(1, 3):
        side, mode, _, count = block_at(kept.cells, plane, x >> 1, y >> 1)
        facts[19 + plane] = _log_fact(1 + 1024 * count // side**2, 5)
    facts[22], facts[23] = FACT_ONE * (mode != FROM_REFERENCE), _log_fact(side, 1) - 48


@kernel
def describe_blocks(kept: KeptBlocks, drift: Drift, index: np.ndarray, facts: np.ndarray) -> None:
    """Fill the first BLOCK_FACTS of [N, 16 cells, facts] zeros, for the tokens with these flat indices."""
    columns = kept.mask.shape[1]
    for entry in range(len(index)):
        left, top = index[entry] % columns * TOKEN_PIXELS, index[entry] // columns * TOKEN_PIXELS
        for cell in range(16):
            _describe_cell(kept, drift, left + CELL * (cell & 3), top + CELL * (cell >> 2), facts[entry, cell])
