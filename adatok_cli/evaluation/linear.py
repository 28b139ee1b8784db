"""The ablation's plain baseline: a dropped token lies on the line between the kept ones before and after it."""

import tempfile
from collections.abc import Iterable, Iterator

import numpy as np

from adatok_cli.backbones.protocol import Backbone, latents_of
from adatok_cli.calibration.replay import LatentStore
from adatok_cli.core.coding import HeldStep


def interpolate(steps: Iterable[HeldStep], backbone: Backbone) -> Iterator[np.ndarray]:
    """One run's latents [rows, columns, channels]. Where no kept token follows, the held one stays.

    The next kept token may be any distance ahead, so the run waits in a temporary file, and is gone through backwards.
    """
    with tempfile.TemporaryFile() as file:
        store = LatentStore(file)
        held = [(step.mask, store.put(latents_of(step, backbone))) for step in steps]
        if not held:
            return
        following, waits = store.get(held[-1][1]), np.full((*held[0][0].shape, 1), np.inf, np.float32)
        ahead = []
        for mask, position in reversed(held):
            following[mask], waits = store.get(position)[mask], np.where(mask[..., None], 0, waits + 1)
            ahead.append((store.put(following), waits))
        latents = store.get(held[0][1])
        for (_, position), (following_position, waits) in zip(held, reversed(ahead), strict=True):
            # The step before is on the same line, and `waits + 1` steps from its end.
            following = store.get(following_position)
            on_line = following + (latents - following) * (1 - 1 / (waits + 1))
            latents = np.where(np.isinf(waits), store.get(position), on_line)
            yield latents
