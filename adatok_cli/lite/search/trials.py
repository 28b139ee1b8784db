"""What a trial motion would cost a block in error, remembering results: blocks of all sizes try the same motions."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.field import CANDIDATES, DEPTHS, KINDS, Field, displacement
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES, ROUGH_LUMA, fetch
from adatok_cli.lite.format.kept import ROOT_TOKENS
from adatok_cli.lite.format.predict import References
from adatok_cli.lite.format.vectors import side_vector
from adatok_cli.lite.picture import TOKEN_PIXELS, Layout, sample_index
from adatok_cli.lite.search.effort import EFFORT
from adatok_cli.lite.search.error import SLOPE_TERMS, add_slopes, best_shift, quadrant_errors

BLOCK_SLOTS, ERROR_SLOTS = 16, 64
OFFSET_COSTS = 256
_TILE = (ROOT_TOKENS, ROOT_TOKENS)
# The search's state within one root. It is a record so that kernels pass it as a single pointer.
SEARCH = np.dtype(
    [
        ("blocks", np.int16, (*_TILE, 2, BLOCK_SLOTS, BLOCK_SAMPLES)),
        ("block_keys", np.int64, (*_TILE, 2, BLOCK_SLOTS)),  # each its root and displacement
        ("errors", np.int32, (ERROR_SLOTS, *_TILE, 4)),
        ("error_motions", np.int64, (ERROR_SLOTS, *_TILE)),
        ("error_roots", np.int32, (ERROR_SLOTS, *_TILE)),
        ("root", np.int64),  # counts from 1, so that nothing remembered need be cleared
        ("effort", EFFORT),
        ("knees", np.int64, _TILE),
        ("bits_per_error", np.float64, _TILE),
        # The block being searched, in cells:
        ("y", np.int64),
        ("x", np.int64),
        ("middle_y", np.int64),
        ("middle_x", np.int64),
        ("side", np.int64),
        ("depth", np.int64),
        ("unit", np.int64),  # of its offsets
        ("candidates", np.int64, CANDIDATES),
        ("candidate_count", np.int64),
        ("starts", np.int64, (CANDIDATES, 2, 2)),  # candidate, side, axis
        ("distances", np.int64, 2),
        # Bits:
        ("choice_bits", np.float64, (DEPTHS, CANDIDATES, KINDS)),
        ("offset_bits", np.float64, OFFSET_COSTS),
        # The best trial so far:
        ("cost", np.float64),
        ("motion", np.int64),
        ("choice", np.int64),
    ],
    align=True,
)
Search = Any  # one record of SEARCH


class Scene(NamedTuple):
    field: Field
    references: References
    source: np.ndarray
    layout: Layout


@hot
def _slot(key: int, slots: int) -> int:
    return unsigned(((key * 0x1E3779B97F4A7C15) >> 52) & (slots - 1))


@hot
def _block(search: Search, scene: Scene, row: int, column: int, motion: int, side: int) -> tuple:
    """Where `search.blocks` has a token's luma along one side of a motion, or its other side if it has only that."""
    if not side_vector(motion, side):
        side = 1 - side
    right, down = displacement(scene.field, motion, side, row, column)
    key = (((search.root << 20) + down) << 20) + right
    place = unsigned(row % ROOT_TOKENS), unsigned(column % ROOT_TOKENS), unsigned(side), _slot(key, BLOCK_SLOTS)
    if search.block_keys[place] != key:
        search.block_keys[place] = key
        samples = scene.references[1] if side else scene.references[0]
        fetch(samples, scene.layout, ROUGH_LUMA, row, column, right, down, search.blocks[place])
    return place


@hot
def _tokens(search: Search, layout: Layout) -> tuple[int, int, int, int, int]:
    """The block's first and last-plus-one token row and column, and its quadrant, or -1 if it is whole tokens."""
    top, left, side = search.y >> 1, search.x >> 1, (search.side + 1) >> 1
    quadrant = 2 * (search.y & 1) + (search.x & 1) if search.side == 1 else -1
    return top, min(top + side, layout.rows), left, min(left + side, layout.columns), quadrant


@inner
def error_bits(search: Search, scene: Scene, motion: int, limit: float) -> float:
    """The block's error under a motion, as the bits it is worth. It stops counting at `limit`."""
    layout, bits, slot = scene.layout, 0.0, _slot(motion, ERROR_SLOTS)
    top, bottom, left, right, quadrant = _tokens(search, layout)
    for row in range(top, bottom):
        for column in range(left, right):
            if bits >= limit:
                return bits
            tile = unsigned(row % ROOT_TOKENS), unsigned(column % ROOT_TOKENS)
            place = slot, tile[0], tile[1]
            errors = search.errors[place]
            if search.error_motions[place] != motion or search.error_roots[place] != search.root:
                search.error_motions[place], search.error_roots[place] = motion, search.root
                first, second = (
                    _block(search, scene, row, column, motion, 0),
                    _block(search, scene, row, column, motion, 1),
                )
                at = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
                quadrant_errors(
                    scene.source,
                    at,
                    layout.stride,
                    search.blocks[first],
                    search.blocks[second],
                    search.knees[tile],
                    errors,
                )
            error = errors[0] + errors[1] + errors[2] + errors[3] if quadrant < 0 else errors[quadrant]
            bits += error * search.bits_per_error[tile]
    return bits


@inner
def downhill(search: Search, scene: Scene, motion: int) -> tuple[float, float]:
    """The shift in quarter pixels that the error's slope suggests for the block's prediction."""
    layout, sums = scene.layout, scratch(np.float64, SLOPE_TERMS)
    top, bottom, left, right, quadrant = _tokens(search, layout)
    sums[:] = 0
    for row in range(top, bottom):
        for column in range(left, right):
            first, second = _block(search, scene, row, column, motion, 0), _block(search, scene, row, column, motion, 1)
            at = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS)
            add_slopes(scene.source, at, layout.stride, search.blocks[first], search.blocks[second], quadrant, sums)
    return best_shift(sums)
