"""A quick search for each token's vector, from coarse to fine over shrunken copies of two pictures."""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import absolute, load, pair_products, store, total, zeros
from adatok_cli.lite.format.vectors import STILL, components, moved, vector
from adatok_cli.lite.picture import Picture

BLOCK = 8  # samples on a side at every level; a token at the finest
MAX_LEVELS = 4
COARSEST_REACH = 5  # samples searched in full at the coarsest level
BEND_COST = 12  # error allowed per sample of departure from the coarser level's vector

Pyramid = list[np.ndarray]  # luma at half size, quarter size and so on: [height, width] int16 of 11 bits


def pyramid(picture: Picture) -> Pyramid:
    layout = picture.layout
    levels = [np.empty((layout.rows * BLOCK, layout.columns * BLOCK), np.int16)]
    halve(picture.samples, layout.origins[0], layout.stride, 5, levels[0])
    while len(levels) < MAX_LEVELS and max(levels[-1].shape) > 6 * BLOCK:
        finer = np.pad(levels[-1], [(0, side % (2 * BLOCK)) for side in levels[-1].shape], "edge")
        levels.append(np.empty((finer.shape[0] // 2, finer.shape[1] // 2), np.int16))
        halve(finer.ravel(), 0, finer.shape[1], 2, levels[-1])
    return levels


def coarse_search(target: Pyramid, source: Pyramid) -> tuple[np.ndarray, np.ndarray]:
    """Each block's vector at the finest level given and the absolute error left, both [rows, columns] int64."""
    vectors = np.full((1, 1), STILL, np.int64)
    reach = COARSEST_REACH
    for target_level, source_level in zip(target[::-1], source[::-1], strict=True):
        coarser = vectors
        vectors, errors = np.empty((2, target_level.shape[0] // BLOCK, target_level.shape[1] // BLOCK), np.int64)
        search_level(target_level, source_level, coarser, reach, vectors, errors)
        reach = 0
    return vectors, errors


@kernel
def halve(samples: np.ndarray, origin: int, stride: int, shift: int, out: np.ndarray) -> None:
    """Add up each 2x2 samples and shift the sum right."""
    for y in range(out.shape[0]):
        for x in range(0, out.shape[1], BLOCK):
            at = origin + 2 * (y * stride + x)
            pairs = load(samples, at, 16) + load(samples, at + stride, 16)
            store(out, y * out.shape[1] + x, pair_products(pairs, 1) >> shift)


@inner
def _error(target: np.ndarray, source: np.ndarray, x: int, y: int, right: int, down: int) -> int:
    height, width = target.shape
    at, source_at = y * width + x, min(max(y + down, 0), height - BLOCK) * width + min(max(x + right, 0), width - BLOCK)
    sums = zeros(16, BLOCK)
    for line in range(BLOCK):
        sums = sums + absolute(load(target, at + line * width, BLOCK) - load(source, source_at + line * width, BLOCK))
    return total(sums)


@inner
def _fraction(before: int, middle: int, after: int) -> int:
    """Where three errors a sample apart have their minimum, in eighths, taking the error to rise in a V."""
    rise = max(before, after) - middle
    return round(4 * (before - after) / rise) if rise > 0 and middle <= min(before, after) else 0


@kernel
def search_level(
    target: np.ndarray, source: np.ndarray, coarser: np.ndarray, reach: int, vectors: np.ndarray, errors: np.ndarray
) -> None:
    """Vectors here are in eighths of this level's samples, which at the finest level are quarter pixels."""
    for row in range(vectors.shape[0]):
        for column in range(vectors.shape[1]):
            x, y = column * BLOCK, row * BLOCK
            best_x = best_y = home_x = home_y = 0
            best = 1 << 30
            for start in range(6 + (2 * reach + 1) ** 2):
                if start < 3:  # the coarser block that holds this one, then the two nearest to it
                    coarse_row = min(max((row >> 1) + (start == 1) * (2 * (row & 1) - 1), 0), coarser.shape[0] - 1)
                    coarse_column = (column >> 1) + (start == 2) * (2 * (column & 1) - 1)
                    right, down = components(coarser[coarse_row, min(max(coarse_column, 0), coarser.shape[1] - 1)])
                    right, down = right + 2 >> 2, down + 2 >> 2
                    if start == 0:
                        home_x, home_y = right, down
                elif start < 6:  # the blocks to the left, above, and above to the right
                    near_row, near_column = row - (start > 3), column + start - 4
                    if near_row < 0 or not 0 <= near_column < vectors.shape[1]:
                        continue
                    right, down = components(vectors[near_row, near_column])
                    right, down = right + 4 >> 3, down + 4 >> 3
                else:
                    right, down = (start - 6) % (2 * reach + 1) - reach, (start - 6) // (2 * reach + 1) - reach
                if start and right == best_x and down == best_y:
                    continue
                cost = _error(target, source, x, y, right, down) + BEND_COST * min(
                    abs(right - home_x) + abs(down - home_y), 4
                )
                if cost < best:
                    best, best_x, best_y = cost, right, down
            vectors[row, column], errors[row, column] = _descend(target, source, x, y, best_x, best_y)


@inner
def _descend(target: np.ndarray, source: np.ndarray, x: int, y: int, right: int, down: int) -> tuple[int, int]:
    """Walk downhill a sample at a time, and give the vector with its fraction, and the error."""
    error = _error(target, source, x, y, right, down)
    for _ in range(16):
        west, east = _error(target, source, x, y, right - 1, down), _error(target, source, x, y, right + 1, down)
        north, south = _error(target, source, x, y, right, down - 1), _error(target, source, x, y, right, down + 1)
        lowest = min(west, east, north, south)
        if lowest + BEND_COST >= error:
            return moved(
                vector(8 * right, 8 * down), _fraction(west, error, east), _fraction(north, error, south)
            ), error
        error = lowest
        if lowest == min(west, east):
            right += 1 if east < west else -1
        else:
            down += 1 if south < north else -1
    return vector(8 * right, 8 * down), error
