"""Works out how much of each token later steps inherit, so that those tokens get a finer quantiser step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.simd import pair_products, total
from adatok_cli.lite.format.vectors import STILL, VECTOR_BITS, components, motion_of, side_vector
from adatok_cli.lite.search.coarse import BLOCK, FRACTIONS, PYRAMID_BITS, Pyramid, block_of, coarse_search
from adatok_cli.lite.search.effort import Effort
from adatok_cli.lite.search.scroll import follow_scroll
from adatok_cli.tokens.protocol import Slot

_TOKEN_FRACTIONS = BLOCK * FRACTIONS
_TO_SQUARED_LEVELS = 1 / (BLOCK * BLOCK * 4 ** (PYRAMID_BITS - 8))


class Outlook(NamedTuple):
    """What a quick look at the source, at half size, says of one step's tokens. All are [rows, columns]."""

    seeds: np.ndarray  # int64: a rough motion, in quarter pixels
    news: np.ndarray  # float32: the mean squared error that it leaves, in 8-bit levels
    second_shares: np.ndarray  # float32: how much of the prediction comes from the second reference

    @classmethod
    def of_repeat(cls, rows: int, columns: int) -> "Outlook":
        return cls(np.full((rows, columns), STILL, np.int64), *np.zeros((2, rows, columns), np.float32))

    def vectors(self, side: int) -> np.ndarray:
        return (self.seeds >> (VECTOR_BITS * side)) & ((1 << VECTOR_BITS) - 1)


Window = Sequence[tuple[Slot, Outlook | None]]  # in coding order; a restart has no outlook


def look(target: Pyramid, references: Sequence[Pyramid], level: int, effort: Effort) -> Outlook:
    found = [coarse_search(target, reference, int(effort.coarse_reaches[level])) for reference in references]
    for reference, (side_vectors, errors) in zip(references, found, strict=True):
        follow_scroll(target[0], reference[0], side_vectors, errors, effort)
    vectors = np.stack([side_vectors for side_vectors, _ in found])
    outlook = Outlook(np.empty_like(vectors[0]), *np.empty((2, *vectors[0].shape), np.float32))
    judge_tokens(target[0], (references[0][0], references[-1][0]), vectors, outlook)
    return outlook


def step_scales(steps: Window, grid: tuple[int, int], step_levels: float, effort: Effort) -> list[np.ndarray]:
    """Each step's factors on tau and the quantiser's step, [rows, columns].

    A token's weight is itself and all that inherits it. What it hands back depends on its own step, and so on its
    weight, which is complete by then because the steps are taken last to first.
    """
    weights = {slot.index: np.ones(grid, np.float32) for slot, _ in steps}
    scales = []
    for slot, outlook in reversed(steps):
        weight = weights[slot.index]
        scales.append(weight ** np.float32(-effort.inheritance_power) * np.float32(effort.lone_scale))
        if outlook:
            halving = np.square(scales[-1] * np.float32(effort.news_steps * step_levels)) + np.float32(1e-6)
            inherited = weight * halving / (halving + outlook.news)
            for side, index in enumerate(slot.references):
                if index in weights:
                    hand_back(inherited, outlook, side, weights[index])
    return scales[::-1]


@hot
def _displaced(level: np.ndarray, x: int, y: int, packed: int) -> object:
    """A block between samples, by linear interpolation."""
    right, down = components(packed)
    x, y, right, down = x + right // FRACTIONS, y + down // FRACTIONS, right % FRACTIONS, down % FRACTIONS
    upper = block_of(level, x, y) * (FRACTIONS - right) + block_of(level, x + 1, y) * right
    lower = block_of(level, x, y + 1) * (FRACTIONS - right) + block_of(level, x + 1, y + 1) * right
    return ((upper >> 1) * (FRACTIONS - down) + (lower >> 1) * down + 16) >> 5


@hot
def _squared(error: object) -> int:
    return total(pair_products(error, error))


@hot
def _best_block(block: object, level: np.ndarray, x: int, y: int, packed: int) -> tuple[object, int, int]:
    """On a fixed camera, the coarse fraction is often just noise."""
    still = block_of(level, x, y)
    moving = _displaced(level, x, y, packed) if packed != STILL else still
    still_error, moving_error = _squared(block - still), _squared(block - moving)
    return (still, STILL, still_error) if still_error <= moving_error else (moving, packed, moving_error)


@kernel
def judge_tokens(
    target: np.ndarray, references: tuple[np.ndarray, np.ndarray], vectors: np.ndarray, outlook: Outlook
) -> None:
    """Fill `outlook` from the pyramids' finest levels, and coarse `vectors` [1 or 2 sides, rows, columns]."""
    for row in range(vectors.shape[1]):
        for column in range(vectors.shape[2]):
            x, y = column * BLOCK, row * BLOCK
            block, second_share = block_of(target, x, y), 0.0
            first, motion, least = _best_block(block, references[0], x, y, vectors[0, row, column])
            if len(vectors) == 2:
                second, packed, error = _best_block(block, references[1], x, y, vectors[1, row, column])
                both = _squared(block - ((first + second + 1) >> 1))
                second_share = 0.5 if both <= min(least, error) else 1.0 * (error < least)
                motion, least = motion_of(motion, packed), min(least, error, both)
            outlook.seeds[row, column], outlook.second_shares[row, column] = motion, second_share
            outlook.news[row, column] = least * _TO_SQUARED_LEVELS


@kernel
def hand_back(amounts: np.ndarray, outlook: Outlook, side: int, weights: np.ndarray) -> None:
    """Add one side's share of each token's amount to the weights of the up to four tokens that it is predicted from."""
    rows, columns = weights.shape
    for row in range(rows):
        for column in range(columns):
            share = outlook.second_shares[row, column] if side else 1 - outlook.second_shares[row, column]
            if share > 0:
                right, down = components(side_vector(outlook.seeds[row, column], side))
                top, left = row + down // _TOKEN_FRACTIONS, column + right // _TOKEN_FRACTIONS
                right, down = right % _TOKEN_FRACTIONS / _TOKEN_FRACTIONS, down % _TOKEN_FRACTIONS / _TOKEN_FRACTIONS
                for corner in range(4):
                    y, x = top + (corner >> 1), left + (corner & 1)
                    if 0 <= y < rows and 0 <= x < columns:
                        area = (down if corner >> 1 else 1 - down) * (right if corner & 1 else 1 - right)
                        weights[y, x] += amounts[row, column] * share * area
