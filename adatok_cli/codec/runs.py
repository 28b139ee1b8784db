"""A file's runs, and the steps and masks in them. Needs no weights."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, groupby
from math import inf
from typing import Protocol

import numpy as np

from adatok_cli.codec.stream import decode_run, read_masks
from adatok_cli.container.index import Entry
from adatok_cli.container.reader import ContainerReader, LocatedDamageError
from adatok_cli.container.segment import TimedSpan
from adatok_cli.core.coding import CodedSpan, HeldStep
from adatok_cli.core.errors import DamagedFileError, UsageError
from adatok_cli.lite.format.priors import Priors, priors_named
from adatok_cli.tokens.ancestry import Wanted, always


@dataclass(frozen=True)
class Placed[Value]:
    """Something that belongs to one step. The numbers count from the start of the file."""

    step: int
    first_frame: int
    frames: int
    value: Value
    restarts: bool


class Window(Protocol):
    """The frames that a reader wants, by their number in the file and their time."""

    def holds(self, number: int, pts: int, duration: int) -> bool: ...

    def ends_before(self, number: int, pts: int) -> bool: ...


@dataclass(frozen=True)
class FrameRange:
    first: int = 0
    end: float = inf

    def holds(self, number: int, pts: int, duration: int) -> bool:
        return self.first <= number < self.end

    def ends_before(self, number: int, pts: int) -> bool:
        return number >= self.end


class Run:
    """The spans from a restart up to the next. They are read as they are decoded, so it can be gone through once."""

    def __init__(self, reader: ContainerReader, spans: Iterator[TimedSpan], priors: Priors | None) -> None:
        first = next(spans)
        self._reader, self._spans, self._priors = reader, chain([first], spans), priors
        self.first_frame, self.first_step = first.first_frame, first.first_step
        self.times: deque[tuple[int, int]] = deque()  # pts and duration of the frames read and not yet taken
        self.is_damaged = self.is_past_window = False

    def steps(self, threads: int, window: Window | None = None) -> Iterator[HeldStep]:
        """Under motion, steps outside the window are left out where they can be: go by each one's index."""
        header, wanted = self._reader.header, set[int]()

        def within(window: Window) -> Iterator[CodedSpan]:
            for span in self._timed():
                frames = list(zip(count(span.first_frame), span.pts, span.durations))
                wanted.clear()
                wanted.update(frame[0] - self.first_frame for frame in frames if window.holds(*frame))
                self.is_past_window = window.ends_before(*frames[-1][:2])
                if wanted or not self.is_past_window:
                    yield span.coded
                if self.is_past_window:
                    return

        spans = self._coded()
        is_wanted: Wanted = always
        if window and header.coding.reference == "motion":
            spans, is_wanted = within(window), wanted.__contains__
        shape, spec, coding = header.info.shape, header.backbone, header.coding
        return self._guarded(
            decode_run(spans, shape, spec, coding, threads=threads, priors=self._priors, is_wanted=is_wanted)
        )

    def masks(self) -> Iterator[np.ndarray]:
        header = self._reader.header
        return self._guarded(read_masks(self._coded(), header.info.shape, header.backbone, header.coding, self._priors))

    def place[Value](self, values: Iterable[Value]) -> Iterator[Placed[Value]]:
        """Number one value for each step. A held step says itself which it is."""
        first_frame, stride, step = self.first_frame, self._reader.header.backbone.frame_stride, 0
        for value in values:
            for _ in range(_index(value, step) - step):
                self.times.popleft()
                first_frame, step = first_frame + 1, step + 1
            frames = min(stride if step else 1, len(self.times))
            for _ in range(frames):
                self.times.popleft()
            yield Placed(self.first_step + step, first_frame, frames, value, restarts=not step)
            first_frame, step = first_frame + frames, step + 1

    def _timed(self) -> Iterator[TimedSpan]:
        for span in self._spans:
            self.times.extend(zip(span.pts, span.durations, strict=True))
            yield span

    def _coded(self) -> Iterator[CodedSpan]:
        return (span.coded for span in self._timed())

    def _guarded[Value](self, values: Iterable[Value]) -> Iterator[Value]:
        """Deal with damage that the checksums did not show as the reader deals with the rest."""
        steps = 0
        try:
            for value in values:
                yield value
                steps = _index(value, steps) + 1
        except LocatedDamageError:
            raise
        except DamagedFileError as error:
            frames = self.first_frame + self._reader.header.backbone.frames_for(steps)
            if not self._reader.salvage:
                raise LocatedDamageError.after(f"{frames} frames", error) from error
            self._reader.note_damage(f"{error} after {frames} frames")
            self.is_damaged = True


def _index(value: object, expected: int) -> int:
    return max(value.index, expected) if isinstance(value, HeldStep) else expected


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
    spans: Iterable[TimedSpan] | None = None,
) -> Iterator[Placed[HeldStep]]:
    """The steps that cover a range of frames. `refine` is given those of each run that are decoded, and keeps them.

    `spans` stands in for `spans_from`.
    """
    window, spans = FrameRange(first_frame, range_end(first_frame, frames)), spans or spans_from(reader, first_frame)
    return _covering(reader, spans, window, lambda run: (refine or iter)(run.steps(threads, window)))


def step_masks(
    reader: ContainerReader, first_frame: int = 0, frames: int | None = None
) -> Iterator[Placed[np.ndarray]]:
    """The [rows, columns] bool masks that cover a range of frames. No token is decoded."""
    window = FrameRange(first_frame, range_end(first_frame, frames))
    return _covering(reader, spans_from(reader, first_frame), window, Run.masks)


def _covering[Value](
    reader: ContainerReader, spans: Iterable[TimedSpan], window: FrameRange, values_of: Callable[[Run], Iterable[Value]]
) -> Iterator[Placed[Value]]:
    for run in runs_of(reader, spans):
        for placed in run.place(values_of(run)):
            step_end = placed.first_frame + placed.frames
            if step_end > window.first and placed.first_frame < window.end:
                yield placed
            if step_end >= window.end:
                return
