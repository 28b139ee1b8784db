"""A quick search for each token's vector, from coarse to fine over shrunken copies of two pictures."""

import numpy as np

from adatok_cli.kernels.compiling import hot, kernel, unsigned
from adatok_cli.kernels.simd import absolute, join, load, total
from adatok_cli.lite.format.vectors import STILL, components, moved, vector

BLOCK = 8  # samples on a side at every level; a token at the finest
PYRAMID_BITS = 10
MAX_LEVELS = 4
COARSEST_REACH = 5  # samples searched in full at the coarsest level
BEND_COST = 6  # error allowed per sample of departure from the coarser level's vector
PLAIN_MATCH = 96  # a block with less error is not searched for
FRACTIONS = 8  # of a sample, in a vector. At the finest level they are quarter pixels

Pyramid = list[np.ndarray]  # luma at half size, quarter size and so on: [height, width] int16 of PYRAMID_BITS


def pyramid(luma: np.ndarray, bit_depth: int) -> Pyramid:
    levels: Pyramid = []
    while not levels or (len(levels) < MAX_LEVELS and max(luma.shape) > 6 * BLOCK):
        levels.append(np.empty([-(-side // (2 * BLOCK)) * BLOCK for side in luma.shape], np.int16))
        halve(np.require(luma, requirements=["C", "W"]), bit_depth + 2 - PYRAMID_BITS, levels[-1])
        luma, bit_depth = levels[-1], PYRAMID_BITS
    return levels


def coarse_search(target: Pyramid, source: Pyramid, reach: int = COARSEST_REACH) -> tuple[np.ndarray, np.ndarray]:
    """Each block's vector at the finest level given and the absolute error left, both [rows, columns] int64."""
    vectors = np.full((1, 1), STILL, np.int64)
    for target_level, source_level in zip(target[::-1], source[::-1], strict=True):
        coarser = vectors
        vectors, errors = np.empty((2, target_level.shape[0] // BLOCK, target_level.shape[1] // BLOCK), np.int64)
        search_level(target_level, source_level, coarser, reach, vectors, errors)
        reach = 0
    return vectors, errors


@kernel
def halve(plane: np.ndarray, shift: int, out: np.ndarray) -> None:
    """Add up each 2x2 samples and shift the sum right. Past the plane's edges, the last sums repeat."""
    height, width = plane.shape
    for y in range(out.shape[0]):
        upper, lower, line = plane[min(2 * y, height - 1)], plane[min(2 * y + 1, height - 1)], out[y]
        for x in range(width // 2):
            left, right = unsigned(2 * x), unsigned(2 * x + 1)
            line[unsigned(x)] = np.uint16(upper[left] + upper[right] + lower[left] + lower[right]) >> np.uint16(shift)
        line[width // 2 :] = (2 * (np.int64(upper[width - 1]) + np.int64(lower[width - 1]))) >> shift


@hot
def _four_lines(level: np.ndarray, at: int, width: int) -> object:
    upper = join(load(level, at, BLOCK), load(level, at + width, BLOCK))
    return join(upper, join(load(level, at + 2 * width, BLOCK), load(level, at + 3 * width, BLOCK)))


@hot
def block_of(level: np.ndarray, x: int, y: int) -> object:
    """The block nearest to a place that lies inside the level, as one vector."""
    height, width = level.shape
    at = min(max(y, 0), height - BLOCK) * width + min(max(x, 0), width - BLOCK)
    return join(_four_lines(level, at, width), _four_lines(level, at + 4 * width, width))


@hot
def block_error(target: object, source: np.ndarray, x: int, y: int) -> int:
    return total(absolute(target - block_of(source, x, y)))


@hot
def _fraction(before: int, middle: int, after: int) -> int:
    """Where three errors a sample apart have their minimum, taking the error to rise in a V."""
    rise = max(before, after) - middle
    return round(FRACTIONS / 2 * (before - after) / rise) if rise > 0 and middle <= min(before, after) else 0


@hot
def _start(coarser: np.ndarray, vectors: np.ndarray, row: int, column: int, which: int) -> tuple[int, int]:
    """Whole samples: of the coarser block that holds this one and the two nearest to it, then of three earlier ones."""
    if which < 3:
        near_row = min(max((row >> 1) + (which == 1) * (2 * (row & 1) - 1), 0), coarser.shape[0] - 1)
        near_column = min(max((column >> 1) + (which == 2) * (2 * (column & 1) - 1), 0), coarser.shape[1] - 1)
        right, down = components(coarser[near_row, near_column])
        return (2 * right + FRACTIONS // 2) // FRACTIONS, (2 * down + FRACTIONS // 2) // FRACTIONS
    near_row, near_column = row - (which > 3), column + which - 4
    if near_row < 0 or not 0 <= near_column < vectors.shape[1]:
        return 0, 0
    right, down = components(vectors[near_row, near_column])
    return (right + FRACTIONS // 2) // FRACTIONS, (down + FRACTIONS // 2) // FRACTIONS


@kernel
def search_level(
    target: np.ndarray, source: np.ndarray, coarser: np.ndarray, reach: int, vectors: np.ndarray, errors: np.ndarray
) -> None:
    for row in range(vectors.shape[0]):
        for column in range(vectors.shape[1]):
            x, y = column * BLOCK, row * BLOCK
            block, (home_x, home_y) = block_of(target, x, y), _start(coarser, vectors, row, column, 0)
            best_x, best_y, error = home_x, home_y, block_error(block, source, x + home_x, y + home_y)
            least, across = error, 2 * reach + 1
            for which in range(1, 6 + across * across * (reach > 0) if error > PLAIN_MATCH else 0):
                if which < 6:
                    right, down = _start(coarser, vectors, row, column, which)
                else:
                    right, down = (which - 6) % across - reach, (which - 6) // across - reach
                bend = abs(right - home_x) + abs(down - home_y)
                if bend and (right != best_x or down != best_y):
                    trial = block_error(block, source, x + right, y + down)
                    if trial + BEND_COST * min(bend, 4) < least:
                        least, error, best_x, best_y = trial + BEND_COST * min(bend, 4), trial, right, down
            vectors[row, column], errors[row, column] = descend(block, source, x, y, best_x, best_y, error)


@hot
def descend(block: object, source: np.ndarray, x: int, y: int, right: int, down: int, error: int) -> tuple[int, int]:
    """Walk downhill a sample at a time, and give the vector with its fraction, and the error."""
    for _ in range(16 if error else 0):
        west, east = (
            block_error(block, source, x + right - 1, y + down),
            block_error(block, source, x + right + 1, y + down),
        )
        north, south = (
            block_error(block, source, x + right, y + down - 1),
            block_error(block, source, x + right, y + down + 1),
        )
        lowest = min(west, east, north, south)
        if lowest + BEND_COST >= error:
            whole = vector(FRACTIONS * right, FRACTIONS * down)
            return moved(whole, _fraction(west, error, east), _fraction(north, error, south)), error
        error = lowest
        if lowest == min(west, east):
            right += 1 if east < west else -1
        else:
            down += 1 if south < north else -1
    return vector(FRACTIONS * right, FRACTIONS * down), error
