"""Run a network over a frame of any size, in overlapping tiles that fade into each other."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import product

import numpy as np


@dataclass(frozen=True)
class Tiles:
    """Sizes in tokens."""

    largest: int
    square_multiple: int | None = None  # for a network that takes only squares whose side is a multiple of this

    def cover(self, rows: int, columns: int) -> tuple[list[slice], list[slice]]:
        """The tiles' rows and their columns. A tile overhangs the frame only if the network takes nothing smaller."""
        if self.square_multiple is None:
            return self._fitted(rows), self._fitted(columns)
        side = max(min(rows, columns, self.largest) // self.square_multiple, 1) * self.square_multiple
        return _spread(rows, side, side // 4), _spread(columns, side, side // 4)

    def square_side(self, rows: int, columns: int) -> int | None:
        """The side of the smallest square that holds a crop whole, if the network needs one."""
        return self.square_multiple and -(-max(rows, columns) // self.square_multiple) * self.square_multiple

    def _fitted(self, length: int) -> list[slice]:
        """As few tiles as fit, each no larger than it has to be."""
        overlap = self.largest // 4
        count = len(_spread(length, self.largest, overlap))
        return _spread(length, -(-(length + (count - 1) * overlap) // count), overlap)


def blend_tiles(run: Callable[[slice, slice], np.ndarray], rows: int, columns: int, tiles: Tiles) -> np.ndarray:
    """Join what `run` gives for each tile: float32 [..., height, width], at any whole number of samples a token."""
    down, across = tiles.cover(rows, columns)
    total = None
    for row, column in product(range(len(down)), range(len(across))):
        tile = run(down[row], across[column])
        scale = tile.shape[-1] // (across[column].stop - across[column].start)
        if total is None:
            total = np.zeros((*tile.shape[:-2], down[-1].stop * scale, across[-1].stop * scale), np.float32)
        weights = np.outer(_shares(down, scale)[row], _shares(across, scale)[column])
        total[..., scaled(down[row], scale), scaled(across[column], scale)] += tile * weights
    assert total is not None
    return total[..., : rows * scale, : columns * scale]


def scaled(span: slice, scale: int) -> slice:
    return slice(span.start * scale, span.stop * scale)


def _spread(length: int, side: int, overlap: int) -> list[slice]:
    """Evenly spaced spans of `side` that cover `length` and share at least `overlap` with their neighbours."""
    if length <= side:
        return [slice(0, side)]
    gaps = -(-(length - side) // (side - overlap))
    starts = ((length - side) * index // gaps for index in range(gaps + 1))
    return [slice(start, start + side) for start in starts]


def _shares(spans: list[slice], scale: int) -> list[np.ndarray]:
    """Each span's weight at each of its samples; at any sample, the weights add up to 1."""
    side = (spans[0].stop - spans[0].start) * scale
    # A network is most wrong where a tile was cut, so weight grows with the square of the distance from a cut.
    rising = np.square(np.arange(side, dtype=np.float32) + 0.5)
    weights = np.ones((len(spans), side), np.float32)
    weights[1:] *= rising / rising[-1]
    weights[:-1] *= rising[::-1] / rising[-1]
    total = np.zeros(spans[-1].stop * scale, np.float32)
    for span, weight in zip(spans, weights, strict=True):
        total[scaled(span, scale)] += weight
    return [weight / total[scaled(span, scale)] for span, weight in zip(spans, weights, strict=True)]
