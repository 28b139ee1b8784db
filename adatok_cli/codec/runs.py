"""A file's runs, and the steps and masks in them. Needs no weights."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, groupby
from math import inf
from typing import Generic, TypeVar

import numpy as np

from adatok_cli.codec.stream import decode_run, read_masks
from adatok_cli.container.index import Entry
from adatok_cli.container.reader import ContainerReader, LocatedDamageError
from adatok_cli.container.segment import TimedSpan
from adatok_cli.core.coding import CodedSpan, HeldStep
from adatok_cli.core.errors import DamagedFileError, UsageError
from adatok_cli.lite.format.priors import Priors, priors_named

Value = TypeVar("Value")


@dataclass(frozen=True)
class Placed(Generic[Value]):
    """Something that belongs to one step. The numbers count from the start of the file."""

    step: int
    first_frame: int
    frames: int
    value: Value
    restarts: bool


class Run:
    """The spans from a restart up to the next. They are read as they are decoded, so it can be gone through once."""

    def __init__(self, reader: ContainerReader, spans: Iterator[TimedSpan], priors: Priors | None) -> None:
        first = next(spans)
        self._reader, self._spans, self._priors = reader, chain([first], spans), priors
        self.first_frame, self.first_step = first.first_frame, first.first_step
        self.times: deque[tuple[int, int]] = deque()  # pts and duration of the frames read and not yet taken

    def steps(self, threads: int) -> Iterator[HeldStep]:
        header = self._reader.header
        steps = decode_run(
            self._coded(), header.info.shape, header.backbone, header.coding, threads=threads, priors=self._priors
        )
        return self._guarded(steps)

    def masks(self) -> Iterator[np.ndarray]:
        header = self._reader.header
        return self._guarded(read_masks(self._coded(), header.info.shape, header.backbone, header.coding, self._priors))

    def place(self, values: Iterable[Value]) -> Iterator[Placed[Value]]:
        """Number one value for each step."""
        first_frame, stride = self.first_frame, self._reader.header.backbone.frame_stride
        for step, value in enumerate(values):
            frames = min(stride if step else 1, len(self.times))
            for _ in range(frames):
                self.times.popleft()
            yield Placed(self.first_step + step, first_frame, frames, value, restarts=not step)
            first_frame += frames

    def _coded(self) -> Iterator[CodedSpan]:
        for span in self._spans:
            self.times.extend(zip(span.pts, span.durations, strict=True))
            yield span.coded

    def _guarded(self, values: Iterable[Value]) -> Iterator[Value]:
        """Deal with damage that the checksums did not show as the reader deals with the rest."""
        steps = 0
        try:
            for value in values:
                yield value
                steps += 1
        except LocatedDamageError:
            raise
        except DamagedFileError as error:
            frames = self.first_frame + self._reader.header.backbone.frames_for(steps)
            if not self._reader.salvage:
                raise LocatedDamageError.after(f"{frames} frames", error) from error
            self._reader.note_damage(f"{error} after {frames} frames")


def runs_of(reader: ContainerReader, spans: Iterable[TimedSpan]) -> Iterator[Run]:
    header = reader.header
    priors = priors_named(header.priors_hash) if header.coding.storage == "blocks" else None
    restarts = 0

    def count_restarts(span: TimedSpan) -> int:
        nonlocal restarts
        restarts += span.coded.restart
        return restarts

    return (Run(reader, group, priors) for _, group in groupby(spans, count_restarts))


def spans_from(reader: ContainerReader, first_frame: int) -> Iterator[TimedSpan]:
    """From the last restart at or before a frame; from the start where there is no index to seek by."""
    entry: Entry | None = reader.index.entry_at_frame(first_frame) if reader.index else None
    return (segment.span for segment in reader.segments(entry) if segment.span)


def range_end(first_frame: int, frames: int | None) -> float:
    if first_frame < 0 or (frames is not None and frames < 1):
        raise UsageError(f"a range begins at frame 0 or later and has 1 frame or more, not {first_frame} and {frames}")
    return inf if frames is None else first_frame + frames


def held_steps(
    reader: ContainerReader,
    first_frame: int = 0,
    frames: int | None = None,
    *,
    threads: int = 1,
    refine: Callable[[Iterator[HeldStep]], Iterable[HeldStep]] | None = None,
) -> Iterator[Placed[HeldStep]]:
    """The steps that cover a range of frames. `refine` is given each run from its restart, and keeps its length."""
    return _covering(reader, first_frame, frames, lambda run: (refine or iter)(run.steps(threads)))


def step_masks(
    reader: ContainerReader, first_frame: int = 0, frames: int | None = None
) -> Iterator[Placed[np.ndarray]]:
    """The [rows, columns] bool masks that cover a range of frames. No token is decoded."""
    return _covering(reader, first_frame, frames, Run.masks)


def _covering(
    reader: ContainerReader, first_frame: int, frames: int | None, values_of: Callable[[Run], Iterable[Value]]
) -> Iterator[Placed[Value]]:
    end = range_end(first_frame, frames)
    for run in runs_of(reader, spans_from(reader, first_frame)):
        for placed in run.place(values_of(run)):
            step_end = placed.first_frame + placed.frames
            if step_end > first_frame and placed.first_frame < end:
                yield placed
            if step_end >= end:
                return
