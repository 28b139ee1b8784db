"""Finds a page that has scrolled further than the coarse search reaches. Shrunken text all looks alike to that."""

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.lite.format.vectors import STILL, components, vector
from adatok_cli.lite.search.coarse import BLOCK, block_error, block_of, descend
from adatok_cli.lite.search.effort import Effort


def follow_scroll(
    target: np.ndarray, source: np.ndarray, vectors: np.ndarray, errors: np.ndarray, effort: Effort
) -> None:
    """Improve what `coarse_search` gave for these levels. A few badly matched blocks vote on one shift for all."""
    lost = np.flatnonzero(errors > effort.lost_error)
    if len(lost) < effort.scroll_voters:
        return
    voters = lost[np.arange(effort.scroll_voters) * len(lost) // effort.scroll_voters]
    votes = np.empty_like(voters)
    scan_axes(target, source, errors, voters, votes)
    shifts, counts = np.unique(votes[votes != STILL], return_counts=True)
    if counts.max(initial=0) >= effort.scroll_votes:
        offer_shift(target, source, shifts[counts.argmax()], vectors, errors)


@kernel
def scan_axes(
    target: np.ndarray, source: np.ndarray, errors: np.ndarray, voters: np.ndarray, votes: np.ndarray
) -> None:
    """Each voter's best shift in whole samples along its column or its row, or STILL unless that is clearly better."""
    height, width = source.shape
    for index in range(len(voters)):
        row, column = divmod(voters[index], errors.shape[1])
        x, y = column * BLOCK, row * BLOCK
        block, least, votes[index] = block_of(target, x, y), 3 * errors[row, column] // 4, STILL
        for place in range(height + width):
            left, top = (x, place) if place < height else (place - height, y)
            error = block_error(block, source, left, top)
            if error < least:
                least, votes[index] = error, vector(left - x, top - y)


@kernel
def offer_shift(target: np.ndarray, source: np.ndarray, shift: int, vectors: np.ndarray, errors: np.ndarray) -> None:
    right, down = components(shift)
    for row in range(errors.shape[0]):
        for column in range(errors.shape[1]):
            x, y = column * BLOCK, row * BLOCK
            block = block_of(target, x, y)
            error = block_error(block, source, x + right, y + down)
            if error < errors[row, column]:
                vectors[row, column], errors[row, column] = descend(block, source, x, y, right, down, error)
