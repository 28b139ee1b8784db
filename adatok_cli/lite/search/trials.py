"""What a trial motion would cost a block in error, remembering results: blocks of all sizes try the same motions."""

from typing import Any, NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, unsigned
from adatok_cli.kernels.simd import store
from adatok_cli.lite.format.field import CANDIDATES, DEPTHS, KINDS, Field, displacement
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES
from adatok_cli.lite.format.kept import ROOT_TOKENS, z_order, z_place
from adatok_cli.lite.format.predict import References
from adatok_cli.lite.format.vectors import side_vector
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.effort import EFFORT, cache_aligned
from adatok_cli.lite.search.quantise import UNLIMITED
from adatok_cli.lite.search.rough import (
    EE,
    HADAMARD_GAIN,
    MAX_KNEE,
    PRODUCTS,
    XE,
    XX,
    XY,
    YE,
    YY,
    error_products,
    fold_source,
    measure_slopes,
    quadrant_errors,
    rough_block,
)

BLOCK_SLOTS, ERROR_SLOTS = 16, 64
OFFSET_COSTS = 256
_WHOLE_DISCOUNT = 32767
TOKENS = ROOT_TOKENS**2  # of a root, in Z order
# The search's state within one root. It is a record so that kernels pass it as a single pointer.
SEARCH = cache_aligned(
    [
        ("blocks", np.int16, (TOKENS, 2, BLOCK_SLOTS + 1, BLOCK_SAMPLES)),  # the spare one spreads them over the cache
        ("sources", np.int16, (TOKENS, BLOCK_SAMPLES)),
        ("slopes", np.int16, (TOKENS, 2 * BLOCK_SAMPLES)),
        ("block_keys", np.int64, (TOKENS, 2, BLOCK_SLOTS)),  # each its root and displacement
        ("errors", np.int32, (ERROR_SLOTS, TOKENS, 4)),
        ("error_motions", np.int64, (ERROR_SLOTS, TOKENS)),
        ("error_roots", np.int32, (ERROR_SLOTS, TOKENS)),
        ("slope_products", np.int32, (TOKENS, PRODUCTS)),
        ("slope_roots", np.int64, TOKENS),
        ("error_products", np.int32, (TOKENS, 2, PRODUCTS)),
        ("product_keys", np.int64, (TOKENS, 2)),
        ("root", np.int64),  # counts from 1, so that nothing remembered need be cleared
        ("effort", EFFORT),
        ("mean_discount", np.int64),
        ("rows", np.int64, TOKENS),
        ("columns", np.int64, TOKENS),
        ("knees", np.int64, TOKENS),
        ("bits_per_error", np.float64, TOKENS),
        # The block being searched:
        ("y", np.int64),  # in cells
        ("x", np.int64),
        ("depth", np.int64),
        ("tokens", np.int64, TOKENS),
        ("token_count", np.int64),
        ("quadrant", np.int64),  # -1 for whole tokens
        ("unit", np.int64),  # of its offsets
        ("candidates", np.int64, CANDIDATES),
        ("candidate_count", np.int64),
        ("starts", np.int64, (CANDIDATES, 2, 2)),  # candidate, side, axis
        ("distances", np.int64, 2),
        ("sums", np.float64, (2, 4, 6)),  # side, part of the block, and its products of slopes, then with the error
        # Bits:
        ("choice_bits", np.float64, (DEPTHS, CANDIDATES, KINDS)),
        ("offset_bits", np.float64, OFFSET_COSTS),
        ("trial_bits", np.float64, TOKENS),
        # The best trial so far:
        ("cost", np.float64),
        ("motion", np.int64),
        ("choice", np.int64),
        ("error_bits", np.float64),
        ("token_bits", np.float64, TOKENS),
    ]
)
Search = Any  # one record of SEARCH
_SCATTERED = np.array([0, 12, 6, 10, 3, 15, 5, 9, 1, 13, 7, 11, 2, 14, 4, 8])  # so that the first few speak for all


class Scene(NamedTuple):
    field: Field
    references: References
    source: np.ndarray
    layout: Layout
    seeds: np.ndarray  # [rows, columns]: each token's rough motion, in quarter pixels
    steps: np.ndarray  # [rows, columns] float32: the quantiser's, in 8-bit levels


@inner
def forget(search: Search) -> None:
    search.root = 0
    search.block_keys[:] = search.error_roots[:] = search.slope_roots[:] = search.product_keys[:] = 0


@inner
def start_root(search: Search, scene: Scene, top: int, left: int) -> None:
    search.root += 1
    weight = search.effort.motion_error_weights[scene.field.level]
    search.mean_discount = _WHOLE_DISCOUNT * (1 - search.effort.mean_shares[scene.field.level])
    for token in range(TOKENS):
        right, down = z_place(token)
        search.rows[token], search.columns[token] = row, column = top + down, left + right
        if row < scene.layout.rows and column < scene.layout.columns:
            fold_source(scene.source, scene.layout, row, column, search.sources[token])
            step = HADAMARD_GAIN * scene.steps[row, column]
            search.knees[token] = knee = min(max(int(search.effort.knee_steps * step + 0.5), 1), MAX_KNEE)
            search.bits_per_error[token] = weight / (knee * max(step, 1.0))


@inner
def start_block(search: Search, layout: Layout, y: int, x: int, depth: int) -> None:
    search.y, search.x, search.depth, search.cost, search.token_count = y, x, depth, UNLIMITED, 0
    search.quadrant = 2 * (y & 1) + (x & 1) if depth == DEPTHS - 1 else -1
    first = z_order((x >> 1) % ROOT_TOKENS, (y >> 1) % ROOT_TOKENS)
    for index in range(max(TOKENS >> (2 * depth), 1)):
        token = first + (index if depth else _SCATTERED[index])
        if search.rows[token] < layout.rows and search.columns[token] < layout.columns:
            search.tokens[search.token_count] = token
            search.token_count += 1
    search.error_bits, search.token_bits[:] = 0, 0


@hot
def _slot(key: int, slots: int) -> int:
    return unsigned(((key * 0x1E3779B97F4A7C15) >> 52) & (slots - 1))


@inner
def _fetch(search: Search, scene: Scene, token: int, side: int, slot: int, right: int, down: int) -> None:
    samples, out = (
        scene.references[1] if side else scene.references[0],
        search.blocks[unsigned(token), unsigned(side), unsigned(slot)],
    )
    rough_block(samples, scene.layout, search.rows[unsigned(token)], search.columns[unsigned(token)], right, down, out)


@hot
def _block(search: Search, scene: Scene, token: int, motion: int, side: int) -> tuple:
    """Where `search.blocks` has a token along one side of a motion."""
    right, down = displacement(scene.field, motion, side)
    key = (((search.root << 20) + down) << 20) + right
    place = unsigned(token), unsigned(side), _slot(key, BLOCK_SLOTS)
    if search.block_keys[place] != key:
        search.block_keys[place] = key
        _fetch(search, scene, token, side, place[2], right, down)
    return place


@inner
def try_motion(search: Search, scene: Scene, motion: int, bits: float, choice: int) -> None:
    """Take a motion that is written in `bits` as the best if it is. Give up once the tokens left could hardly help."""
    slot, error, rest, hope = _slot(motion, ERROR_SLOTS), 0.0, search.error_bits, 1.0
    for index in range(search.token_count):
        if bits + error + rest * (1 - hope) >= search.cost:
            return
        token = unsigned(search.tokens[unsigned(index)])
        errors = search.errors[slot, token]
        if search.error_motions[slot, token] != motion or search.error_roots[slot, token] != search.root:
            search.error_motions[slot, token], search.error_roots[slot, token] = motion, search.root
            first = _block(search, scene, token, motion, int(side_vector(motion, 0) == 0))
            second = (
                _block(search, scene, token, motion, 1) if side_vector(motion, 0) and side_vector(motion, 1) else first
            )
            blocks = search.sources[token], search.blocks[first], search.blocks[second]
            store(errors, 0, quadrant_errors(*blocks, search.knees[token], search.mean_discount))
        summed = (
            errors[0] + errors[1] + errors[2] + errors[3] if search.quadrant < 0 else errors[unsigned(search.quadrant)]
        )
        search.trial_bits[token] = summed * search.bits_per_error[token]
        error, rest = error + search.trial_bits[token], rest - search.token_bits[token]
        hope = search.effort.hope / (index + 2)
    if bits + error < search.cost:
        search.cost, search.motion, search.choice, search.error_bits = bits + error, motion, choice, error
        for index in range(search.token_count):
            token = unsigned(search.tokens[unsigned(index)])
            search.token_bits[token] = search.trial_bits[token]


@inner
def sum_products(search: Search, scene: Scene, motion: int, side: int) -> None:
    """Fill `search.sums` for one side of a motion."""
    sums = search.sums[side]
    sums[:] = 0
    for index in range(search.token_count):
        token = unsigned(search.tokens[index])
        slopes, errors = search.slope_products[token], search.error_products[token, side]
        if search.slope_roots[token] != search.root:
            search.slope_roots[token] = search.root
            measure_slopes(
                scene.source, scene.layout, search.rows[token], search.columns[token], search.slopes[token], slopes
            )
        place = _block(search, scene, token, motion, side)
        if search.product_keys[token, side] != search.block_keys[place]:
            search.product_keys[token, side] = search.block_keys[place]
            error_products(search.sources[token], search.slopes[token], search.blocks[place], errors)
        for quadrant in range(4) if search.quadrant < 0 else range(search.quadrant, search.quadrant + 1):
            part = unsigned(
                quadrant
                if search.depth > 1
                else search.tokens[index] & 3
                if search.depth
                else search.tokens[index] >> 2
            )
            for row in (XX, XY, YY):
                sums[part, unsigned(row)] += slopes[unsigned(4 * row + quadrant)]
            for row in (XE, YE, EE):
                sums[part, unsigned(3 + row)] += errors[unsigned(4 * row + quadrant)]
