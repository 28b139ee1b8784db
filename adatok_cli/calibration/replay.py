"""Keeps a backbone's latents in a temporary file, so that trying another tau does not run the backbone again."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import BinaryIO, cast

import numpy as np

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.coding import Coding
from adatok_cli.core.media import FrameShape, Planes


@dataclass
class LatentStore:
    file: BinaryIO
    room_bytes: float = 4 << 30  # only lite's latents, which are quick to make, are large enough to fill it

    def put(self, latents: np.ndarray) -> int:
        position = self.file.seek(0, 2)
        np.save(self.file, latents)
        self.room_bytes -= latents.nbytes
        return position

    def get(self, position: int) -> np.ndarray:
        self.file.seek(position)
        return np.load(self.file)


@dataclass
class Replay:
    """Stands in for a backbone's encoder over some frames: it records each run at the first tau, then replays it."""

    backbone: Backbone
    store: LatentStore
    runs: dict[int, list[int]] = field(default_factory=dict)  # where each run's steps are in the store
    next_run: int = 0

    def __post_init__(self) -> None:
        self.spec = self.backbone.spec

    def rewound(self, coding: Coding) -> Backbone:
        """The backbone for one more encode of the same frames."""
        self.next_run = 0
        return self.backbone if coding.storage == "blocks" else cast(Backbone, self)  # blocks are coded from pixels

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        run, self.next_run = self.next_run, self.next_run + 1
        if run in self.runs:
            return self._replay(iter(frames), self.runs[run])
        return self._record(self.backbone.encode(frames, shape), run)

    def _replay(self, frames: Iterator[Planes], positions: list[int]) -> Iterator[np.ndarray]:
        for step, position in enumerate(positions):
            for _ in islice(frames, self.spec.frame_stride if step else 1):
                pass  # the encoder takes timestamps and sound from the frames that are read
            yield self.store.get(position)

    def _record(self, steps: Iterator[np.ndarray], run: int) -> Iterator[np.ndarray]:
        positions = []
        for latents in steps:
            if self.store.room_bytes > 0:
                positions.append(self.store.put(latents))
            yield latents
        if self.store.room_bytes > 0:
            self.runs[run] = positions
