"""Averages a step that many others inherit with its neighbours in time: they can use its picture but not its noise."""

from collections.abc import Sequence

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import absolute, load, maximum, minimum, pair_products, scratch, store, total, widen, zeros
from adatok_cli.lite.format.interpolate import LINE, fetch
from adatok_cli.lite.format.vectors import STILL
from adatok_cli.lite.picture import SAMPLE_MAX, Layout, Picture
from adatok_cli.lite.search.align import refine_vectors

# Both are shares of the quantiser's step, since noise far below that is never stored in the steps that inherit.
HALF_WEIGHT_STEPS = 0.2  # a neighbour's token that differs by this much counts half
NOISE_LIMIT_STEPS = 0.5
WEIGHT_ONE = 64


def denoise(picture: Picture, neighbours: Sequence[tuple[Picture, np.ndarray]], step_levels: float) -> Picture:
    """Each neighbour comes with its own vectors [rows, columns] towards `picture`."""
    layout = picture.layout
    changes, weights = np.zeros(layout.size, np.int32), np.full((3, layout.rows, layout.columns), WEIGHT_ONE, np.int64)
    for neighbour, towards in neighbours:
        vectors = 2 * STILL - towards  # each component negated
        refine_vectors(picture.samples, neighbour.samples, layout, vectors)
        add_neighbour(picture.samples, neighbour.samples, layout, vectors, step_levels * 64, changes, weights)
    result = picture.copy()
    apply_changes(result.samples, layout, changes, weights)
    return result.extend()


@inner
def _weight(samples: np.ndarray, at: int, stride: int, block: np.ndarray, side: int, step: float) -> int:
    squares = zeros(32, 4)
    for line in range(side):
        for x in range(0, side, 8):
            difference = load(block, line * LINE + x, 8) - load(samples, at + line * stride + x, 8) >> 3
            squares = squares + pair_products(difference, difference)
    misfit = 64 * total(squares) / (side * HALF_WEIGHT_STEPS * step + 1) ** 2
    return round(WEIGHT_ONE / (1 + misfit * misfit))


@kernel
def add_neighbour(
    samples: np.ndarray,
    neighbour: np.ndarray,
    layout: Layout,
    vectors: np.ndarray,
    step: float,
    changes: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Add one neighbour's weighted differences to `changes`, and its weights to `weights` [3, rows, columns]."""
    block, limit = scratch(np.int16, 256), min(round(NOISE_LIMIT_STEPS * step), SAMPLE_MAX // 16)
    for row in range(layout.rows):
        for column in range(layout.columns):
            for plane in range(3):
                side = 8 if plane else 16
                at = layout.origins[plane] + (row * layout.stride + column) * side
                fetch(neighbour, layout, plane, row, column, vectors[row, column], block)
                weight = _weight(samples, at, layout.stride, block, side, step)
                weights[plane, row, column] += weight
                for line in range(side):
                    for x in range(0, side, 8):
                        here = at + line * layout.stride + x
                        difference = load(block, line * LINE + x, 8) - load(samples, here, 8)
                        # A difference past twice the limit is an event, not noise, and counts for nothing.
                        room = maximum(zeros(16, 8) + 2 * limit - absolute(difference), 0)
                        noise = maximum(minimum(difference, room), zeros(16, 8) - room)
                        store(changes, here, load(changes, here, 8) + widen(noise) * weight)


@kernel
def apply_changes(samples: np.ndarray, layout: Layout, changes: np.ndarray, weights: np.ndarray) -> None:
    for plane in range(3):
        side = 8 if plane else 16
        for y in range(layout.rows * side):
            for x in range(0, layout.columns * side, 8):
                at, share = (
                    layout.origins[plane] + y * layout.stride + x,
                    (1 << 16) // weights[plane, y // side, x // side],
                )
                store(samples, at, widen(load(samples, at, 8)) + (load(changes, at, 8) * share + (1 << 15) >> 16))
