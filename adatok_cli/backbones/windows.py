"""Run a network over a clip of any length, in overlapping windows that fade into each other."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np


@dataclass(frozen=True)
class Windows:
    """Lengths in latent steps. The default suits an image model: one step at a time."""

    length: int = 1
    # A causal network takes the start of a window for the start of a film, so its first results there are thrown away.
    warm_up: int = 0
    fade: int = 0  # the results after those are blended with the end of the window before
    multiple: int = 1  # the network takes one step plus a multiple of this many

    @property
    def hop(self) -> int:
        return self.length - self.warm_up - self.fade

    def padded(self, steps: int) -> int:
        """The fewest steps that the network takes and that hold this many."""
        return steps + -(steps - 1) % self.multiple


def slide[Step](
    steps: Iterable[Step], run: Callable[[list[Step]], list[np.ndarray]], windows: Windows
) -> Iterator[np.ndarray]:
    """Yield one result per step. `run` maps a window's steps to as many float arrays, each with time on axis 0."""
    source = iter(steps)
    window = list(islice(source, windows.length))
    ending: list[np.ndarray] | None = None
    while window:
        results = run(window)
        if ending is not None:
            results = results[windows.warm_up :]
            _fade_in(results, ending)
        fresh = list(islice(source, windows.hop))
        settled = len(results) - (windows.fade if fresh else 0)
        yield from results[:settled]
        ending = [result.copy() for result in results[settled:]]  # a view would keep the whole window in memory
        del results
        window = window[windows.hop :] + fresh if fresh else []


def _fade_in(results: list[np.ndarray], ending: list[np.ndarray]) -> None:
    """Blend the first results, in place, from the earlier window's version of them to their own."""
    pairs = [pair for new, old in zip(results, ending, strict=False) for pair in zip(new, old, strict=True)]
    for index, (new, old) in enumerate(pairs, 1):
        new += (old - new) * (1 - index / (len(pairs) + 1))
