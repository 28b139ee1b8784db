"""Keeps the networks off small details, such as a digit's stroke or a speck, which they take for noise."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import HeldStep

# Details come in crowds, and one that survived coding has no guard of its own. So beside a guarded token, a change of
# more than this share of a token's contrast is taken to remove one.
ERASING_SHARE = 0.25


class Guard:
    """Stands on both sides of a network, and puts back the tokens that it must leave as they are held."""

    def __init__(self) -> None:
        self._given: deque[HeldStep] = deque()

    def before(self, steps: Iterable[HeldStep]) -> Iterator[HeldStep]:
        for step in steps:
            self._given.append(step)
            yield step

    def after(self, steps: Iterable[HeldStep]) -> Iterator[HeldStep]:
        for step in steps:
            given = self._given.popleft()
            if step.picture is not given.picture and step.guarded is not None and step.guarded.any():
                _put_back(step.guarded, _by_token(given), _by_token(step))
            yield step


def _put_back(guarded: np.ndarray, held: list[np.ndarray], changed: list[np.ndarray]) -> None:
    around = np.lib.stride_tricks.sliding_window_view(np.pad(guarded, 1), (3, 3)).any((2, 3))
    luma, spared = held[0][around], guarded.copy()
    spared[around] |= np.abs(changed[0][around] - luma).max((1, 2)) > ERASING_SHARE * np.ptp(luma, (1, 2))
    for source, target in zip(held, changed, strict=True):
        target[spared] = source[spared]


def _by_token(step: HeldStep) -> list[np.ndarray]:
    """Views of each plane as [rows, columns, side, side]."""
    rows, columns = step.mask.shape
    return [plane.reshape(rows, len(plane) // rows, columns, -1).swapaxes(1, 2) for plane in held_picture(step).planes]
