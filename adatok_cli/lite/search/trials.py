"""What a trial motion would cost a block in error, remembering results: blocks of all sizes try the same motions."""

from typing import Any

import numpy as np

from adatok_cli.kernels.compiling import inner
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.field import CANDIDATES, DEPTHS, KINDS, ROOT_CELLS
from adatok_cli.lite.format.interpolate import ROUGH_LUMA, fetch
from adatok_cli.lite.format.vectors import side_vector
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.error import add_slopes, best_shift, quadrant_errors

ROOT_TOKENS = ROOT_CELLS // 2
BLOCK_SLOTS, ERROR_SLOTS = 8, 64
OFFSET_COSTS = 256
_TILE = (ROOT_TOKENS, ROOT_TOKENS)
# The search's state within one root. It is a record so that kernels pass it as a single pointer.
SEARCH = np.dtype(
    [
        ("blocks", np.int16, (*_TILE, 2, BLOCK_SLOTS, 256)),
        ("block_vectors", np.int64, (*_TILE, 2, BLOCK_SLOTS)),
        ("errors", np.int64, (*_TILE, ERROR_SLOTS, 4)),
        ("error_motions", np.int64, (*_TILE, ERROR_SLOTS)),
        ("knees", np.int64, _TILE),
        ("bits_per_error", np.float64, _TILE),
        # The block being searched, in cells:
        ("y", np.int64),
        ("x", np.int64),
        ("side", np.int64),
        ("candidates", np.int64, CANDIDATES),
        ("starts", np.int64, (CANDIDATES, 2, 2)),  # candidate, side, axis
        ("distances", np.int64, 2),
        # Bits:
        ("choice_bits", np.float64, (DEPTHS, CANDIDATES, KINDS)),
        ("offset_bits", np.float64, OFFSET_COSTS),
        # The best trial so far:
        ("cost", np.float64),
        ("motion", np.int64),
        ("choice", np.int64),
        ("depth", np.int64),
    ],
    align=True,
)
Search = Any  # one record of SEARCH
Pictures = tuple[np.ndarray, np.ndarray, np.ndarray]  # the samples of the two references, then of the source


@inner
def _slot(key: int) -> int:
    return (key * 0x1E3779B97F4A7C15) >> 52


@inner
def _block(search: Search, pictures: Pictures, layout: Layout, row: int, column: int, motion: int, side: int) -> tuple:
    """Where `search.blocks` has a token's luma along one side of a motion, or its other side if it has only that."""
    if not side_vector(motion, side):
        side = 1 - side
    packed = side_vector(motion, side)
    key = (row & ROOT_TOKENS - 1, column & ROOT_TOKENS - 1, side, _slot(packed) & BLOCK_SLOTS - 1)
    if search.block_vectors[key] != packed:
        search.block_vectors[key] = packed
        fetch(pictures[side], layout, ROUGH_LUMA, row, column, packed, search.blocks[key])
    return key


@inner
def _tokens(search: Search, layout: Layout) -> tuple[int, int, int, int, int]:
    """The block's first and last-plus-one token row and column, and its quadrant, or -1 if it is whole tokens."""
    top, left, side = search.y >> 1, search.x >> 1, search.side + 1 >> 1
    quadrant = 2 * (search.y & 1) + (search.x & 1) if search.side == 1 else -1
    return top, min(top + side, layout.rows), left, min(left + side, layout.columns), quadrant


@inner
def error_bits(search: Search, pictures: Pictures, layout: Layout, motion: int, limit: float) -> float:
    """The block's error under a motion, as the bits it is worth. It stops counting at `limit`."""
    top, bottom, left, right, quadrant = _tokens(search, layout)
    bits, slot = 0.0, _slot(motion) & ERROR_SLOTS - 1
    for row in range(top, bottom):
        for column in range(left, right):
            if bits >= limit:
                return bits
            tile_row, tile_column = row & ROOT_TOKENS - 1, column & ROOT_TOKENS - 1
            errors = search.errors[tile_row, tile_column, slot]
            if search.error_motions[tile_row, tile_column, slot] != motion:
                search.error_motions[tile_row, tile_column, slot] = motion
                first = search.blocks[_block(search, pictures, layout, row, column, motion, 0)]
                second = search.blocks[_block(search, pictures, layout, row, column, motion, 1)]
                at = layout.origins[0] + (row * layout.stride + column) * 16
                quadrant_errors(
                    pictures[2], at, layout.stride, first, second, search.knees[tile_row, tile_column], errors
                )
            error = errors[0] + errors[1] + errors[2] + errors[3] if quadrant < 0 else errors[quadrant]
            bits += error * search.bits_per_error[tile_row, tile_column]
    return bits


@inner
def downhill(search: Search, pictures: Pictures, layout: Layout, motion: int) -> tuple[float, float]:
    """The shift in quarter pixels that the error's slope suggests for the block's prediction."""
    top, bottom, left, right, quadrant = _tokens(search, layout)
    sums = scratch(np.float64, 5)
    sums[:] = 0
    for row in range(top, bottom):
        for column in range(left, right):
            first = search.blocks[_block(search, pictures, layout, row, column, motion, 0)]
            second = search.blocks[_block(search, pictures, layout, row, column, motion, 1)]
            at = layout.origins[0] + (row * layout.stride + column) * 16
            add_slopes(pictures[2], at, layout.stride, first, second, quadrant, sums)
    return best_shift(sums)
