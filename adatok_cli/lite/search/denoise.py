"""Averages a step that many others inherit with its neighbours in time: they can use its picture but not its noise."""

from collections.abc import Iterable

import numpy as np

from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.simd import (
    absolute,
    half,
    join,
    load,
    maximum,
    minimum,
    pair_products,
    scratch,
    store,
    total,
    widen,
    zeros,
)
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES, CHROMA, LINE, LUMA, fetch
from adatok_cli.lite.format.vectors import STILL, components
from adatok_cli.lite.picture import LEVEL_SAMPLES, SAMPLE_MAX, TOKEN_SAMPLES, Layout, Picture, sample_index
from adatok_cli.lite.search.align import refine_vectors
from adatok_cli.lite.search.effort import Effort

WEIGHT_ONE = 64


def denoise(
    picture: Picture, neighbours: Iterable[tuple[Picture, np.ndarray]], step_levels: float, effort: Effort
) -> Picture:
    """Each neighbour comes with its own coarse vectors [rows, columns] towards `picture`.

    Differences are judged against the quantiser's step, since noise far below that is never stored by what inherits.
    """
    layout, step = picture.layout, step_levels * LEVEL_SAMPLES
    changes = np.zeros((layout.rows, layout.columns, TOKEN_SAMPLES), np.int32)
    weights = np.full((layout.rows, layout.columns, 2), WEIGHT_ONE, np.int64)
    limit = min(round(effort.noise_limit_steps * step), SAMPLE_MAX // 16)
    for neighbour, towards in neighbours:
        vectors = 2 * STILL - towards  # each component negated
        refine_vectors(picture.samples, neighbour.samples, layout, vectors)
        add_neighbour(
            picture.samples,
            neighbour.samples,
            layout,
            vectors,
            effort.half_weight_steps * step,
            limit,
            changes,
            weights,
        )
    result = Picture.empty(layout)
    apply_changes(picture.samples, layout, changes, weights, result.samples)
    return result.extend()


@hot
def _line(samples: np.ndarray, layout: Layout, what: int, row: int, column: int, line: int) -> object:
    """A line of a token as `fetch` lays it out."""
    if what == LUMA:
        return load(samples, sample_index(layout, 0, column * LINE, row * LINE + line), LINE)
    x, y = column * LINE // 2, row * LINE // 2 + line
    return join(load(samples, sample_index(layout, 1, x, y), 8), load(samples, sample_index(layout, 2, x, y), 8))


@kernel
def add_neighbour(
    samples: np.ndarray,
    neighbour: np.ndarray,
    layout: Layout,
    vectors: np.ndarray,
    half_weight: float,
    limit: int,
    changes: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add one neighbour's weighted differences to `changes`, and its weights for luma and for chroma to `weights`."""
    block = scratch(np.int16, BLOCK_SAMPLES)
    for row in range(layout.rows):
        for column in range(layout.columns):
            right, down = components(vectors[row, column])
            for what in range(LUMA, CHROMA + 1):
                fetch(neighbour, layout, what, row, column, right, down, block)
                squares, lines, token = zeros(32, 8), LINE >> what, changes[row, column]
                for line in range(lines):
                    difference = load(block, line * LINE, LINE) - _line(samples, layout, what, row, column, line)
                    store(block, line * LINE, difference)
                    squares = squares + pair_products(difference >> 3, difference >> 3)
                misfit = 64 * total(squares) / (lines * LINE * half_weight**2 + 1)
                weight = round(WEIGHT_ONE / (1 + misfit * misfit))
                weights[row, column, what] += weight
                for at in range(0, lines * LINE if weight else 0, LINE):
                    # A difference past twice the limit is an event, not noise, and counts for nothing.
                    difference = load(block, at, LINE)
                    room = maximum(zeros(16, LINE) + 2 * limit - absolute(difference), 0)
                    noise = maximum(minimum(difference, room), zeros(16, LINE) - room)
                    there = what * BLOCK_SAMPLES + at
                    store(token, there, load(token, there, LINE) + widen(noise) * weight)


@kernel
def apply_changes(
    samples: np.ndarray, layout: Layout, changes: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    for row in range(layout.rows):
        for column in range(layout.columns):
            for what in range(LUMA, CHROMA + 1):
                share, side = (1 << 16) // weights[row, column, what], LINE >> what
                for line in range(side):
                    change = (
                        load(changes[row, column], what * BLOCK_SAMPLES + line * LINE, LINE) * share + (1 << 15)
                    ) >> 16
                    result = widen(_line(samples, layout, what, row, column, line)) + change
                    x, y = column * side, row * side + line
                    store(out, sample_index(layout, what, x, y), half(result, 0))
                    store(
                        out,
                        sample_index(layout, 2, x, y) if what else sample_index(layout, 0, x + 8, y),
                        half(result, 1),
                    )
