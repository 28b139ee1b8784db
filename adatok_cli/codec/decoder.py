"""From an .adatok file to frames or a video: tokens, then LIT, then pixels."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass, replace
from itertools import chain
from math import inf
from pathlib import Path
from typing import BinaryIO

import numpy as np

from adatok_cli.backbones import backbone_for
from adatok_cli.backbones.protocol import Backbone, held_picture, latents_of
from adatok_cli.codec.excerpt import Excerpt
from adatok_cli.codec.fidelity import fidelity_of
from adatok_cli.codec.memory import WRITING
from adatok_cli.codec.needs import spans_that_fit
from adatok_cli.codec.runs import FrameRange, Run, Window, range_end, runs_of, spans_from
from adatok_cli.codec.tint import tint_dropped
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader, TokenFile
from adatok_cli.container.segment import TimedSpan
from adatok_cli.core.access import model_files
from adatok_cli.core.coding import HeldStep
from adatok_cli.core.errors import DamagedFileError, UsageError
from adatok_cli.core.media import Frame, Planes
from adatok_cli.core.output import atomic_output, claim_stream
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.threads import Progress, prefetch, thread_count
from adatok_cli.video.writer import STILL_SUFFIXES, VideoWriter, check_output

_AHEAD = 4  # steps or frames between stages
_NO_PLANES: Planes = (np.empty((0, 0), np.uint8),) * 3

LostSpan = tuple[float, float | None]  # seconds; None where nothing tells how long the video was


@dataclass(frozen=True)
class DecodeResult:
    header: Header
    frames: int
    notices: tuple[str, ...]
    lost: tuple[LostSpan, ...]  # what salvage could not recover


def decode_file(
    source: TokenFile,
    target: Path | BinaryIO,
    settings: DecodeSettings,
    *,
    suffix: str | None = None,
    force: bool = False,
    progress: Progress | None = None,
) -> DecodeResult:
    """`suffix` picks the format: by default the target's own, and Matroska for a stream."""
    if suffix is None:
        suffix = target.suffix.lower() if isinstance(target, Path) else ".mkv"
    check_output(suffix, settings.codec, settings.crf)
    if (is_still := suffix in STILL_SUFFIXES) and settings.duration_seconds:
        raise UsageError(f"a {suffix} file holds one frame; leave out --duration, or name a folder for several")
    report, threads = progress or (lambda *_: None), thread_count(settings.threads)
    with ExitStack() as stack:
        reader = stack.enter_context(ContainerReader(source, salvage=settings.salvage))
        excerpt = Excerpt(reader, settings.start_seconds, settings.duration_seconds, is_still=is_still)
        models = model_files(settings.lit, settings.backbone)
        if isinstance(target, Path):
            output = atomic_output(target, force=force, inputs=[source], also_read=models, folder=not suffix)
            target = stack.enter_context(output)
        else:
            claim_stream(target, inputs=[source], also_read=models)
        report(0, expected := excerpt.expected_frames())
        losses = _Losses(reader, excerpt)
        with ExitStack() as decoding:
            end = inf if settings.start_seconds else expected or inf
            then = () if is_still or suffix in ("", ".y4m") else (WRITING,)
            spans = spans_that_fit(
                reader, excerpt.spans(), threads, networks=settings.runs_lit, end_frame=end, then=then
            )
            numbered = decoding.enter_context(FrameDecoder(reader, settings).frames(spans, excerpt))
            frames = _shown(losses.watch(numbered), excerpt)
            if not (first := next(frames, None)):
                raise _nothing_left(reader) if reader.damage else excerpt.empty_error()
            info = excerpt.begin(first)
            is_measurement = info.is_measurement and not settings.show_mask  # grey would hide the tint
            writer = VideoWriter(
                target,
                replace(info, tags=info.tags | settings.tags, is_measurement=is_measurement),
                suffix=suffix,
                pixel_format=reader.header.backbone.pixel_format,
                codec=settings.codec,
                crf=settings.crf,
                fidelity=fidelity_of(reader),
                threads=threads,
            )
            stack.enter_context(writer)
            for count, frame in enumerate(chain([first], () if is_still else frames), 1):
                writer.write(excerpt.retime(frame))
                for packet in excerpt.packets_before(frame.pts + frame.duration):
                    writer.write(packet)
                report(count, expected)
        for packet in excerpt.remaining_packets():
            writer.write(packet)
    return DecodeResult(reader.header, count, (*losses.notices(), *writer.notices), tuple(losses.spans))


def decode_frames(
    reader: ContainerReader, settings: DecodeSettings, *, first_frame: int = 0, frames: int | None = None
) -> Generator[Frame, None, None]:
    """Frames in the backbone's pixel format, with the source's timestamps. The range is given here, by number."""
    end = range_end(first_frame, frames)
    spans, threads = spans_from(reader, first_frame), thread_count(settings.threads)
    spans = spans_that_fit(reader, spans, threads, networks=settings.runs_lit, end_frame=end)
    with FrameDecoder(reader, settings).frames(spans, FrameRange(first_frame, end)) as numbered:
        for number, frame in numbered:
            if first_frame <= number < end:
                yield frame
            if number + 1 >= end:
                return


class FrameDecoder:
    """Tokens are decoded in one thread and LIT runs in another, while the caller uses the frames."""

    def __init__(self, reader: ContainerReader, settings: DecodeSettings, backbone: Backbone | None = None) -> None:
        self._reader, self._settings, self._header = reader, settings, reader.header
        self._backbone = backbone or backbone_for(self._header.backbone, settings.backbone, settings.device)
        self._threads = thread_count(settings.threads)
        self._ahead = _AHEAD if self._threads > 1 and reader.seekable else 0

    def frames(
        self, spans: Iterable[TimedSpan], window: Window | None = None
    ) -> AbstractContextManager[Iterator[tuple[int, Frame]]]:
        """Each frame with its number in the file. Those outside the window may have only their times."""
        return prefetch(self._numbered(spans, window or FrameRange()), self._ahead)

    def _numbered(self, spans: Iterable[TimedSpan], window: Window) -> Iterator[tuple[int, Frame]]:
        for run in runs_of(self._reader, spans):
            with prefetch(run.steps(self._threads, window), self._ahead) as steps:
                yield from enumerate(self._frames(run, self._refilled(steps)), run.first_frame)
            if run.is_past_window:
                return

    def _frames(self, run: Run, steps: Iterator[HeldStep]) -> Iterator[Frame]:
        spec, shape, done = self._header.backbone, self._header.info.shape, 0
        for index, planes, mask in self._pictures(steps):
            for _ in range(index - done):
                yield Frame(_NO_PLANES, *run.times.popleft())
            done = index + 1
            if run.times:  # any others only pad the last step
                shown = tint_dropped(planes, mask, spec, shape.bit_depth) if self._settings.show_mask else planes
                yield Frame(shown, *run.times.popleft())
        while run.times and not run.is_damaged:
            yield Frame(_NO_PLANES, *run.times.popleft())

    def _refilled(self, steps: Iterator[HeldStep]) -> Iterator[HeldStep]:
        settings = self._settings
        if not (settings.runs_lit and self._header.info.suits_networks):
            return steps
        from adatok_cli.lit.refill import refill_run  # its kernels are not needed without it

        return refill_run(
            steps,
            self._backbone,
            self._header.coding,
            fill=settings.fill,
            lit=settings.lit,
            device=settings.device,
            threads=self._threads if self._ahead else 1,  # no thread may wait on a pipe, or Ctrl-C would too
        )

    def _pictures(self, steps: Iterator[HeldStep]) -> Iterator[tuple[int, Planes, np.ndarray]]:
        """Each frame's number in its run, its planes and its mask."""
        spec, shape = self._header.backbone, self._header.info.shape
        if self._header.coding.storage == "blocks":
            yield from ((step.index, held_picture(step).to_planes(shape), step.mask) for step in steps)
            return
        masks: dict[int, np.ndarray] = {}

        def latents(first: HeldStep) -> Iterator[np.ndarray]:
            for index, step in enumerate(chain([first], steps)):
                masks[index] = step.mask
                yield latents_of(step, self._backbone)

        if first := next(steps, None):
            for number, planes in enumerate(self._backbone.decode(latents(first), shape)):
                step = spec.steps_for(number + 1) - 1
                masks.pop(step - 1, None)
                yield number, planes, masks[step]


def _shown(frames: Iterator[Frame], excerpt: Excerpt) -> Iterator[Frame]:
    for frame in frames:
        if frame.pts >= excerpt.end:
            return
        if excerpt.holds(0, frame.pts, frame.duration):
            yield frame


def _nothing_left(reader: ContainerReader) -> DamagedFileError:
    return DamagedFileError(f"has no frame that can be salvaged: {reader.damage[0]}; restore it from a copy")


class _Losses:
    """Finds the stretches of an excerpt that salvage passed over, from the gaps in the frames' numbers."""

    def __init__(self, reader: ContainerReader, excerpt: Excerpt) -> None:
        self._reader, self._excerpt = reader, excerpt
        self.spans: list[LostSpan] = []

    def watch(self, numbered: Iterable[tuple[int, Frame]]) -> Iterator[Frame]:
        entry = self._excerpt.entry
        expected, pts = (entry.first_frame, entry.pts) if entry else (0, 0)
        for number, frame in numbered:
            if number != expected:
                self._add(pts, frame.pts)
            expected, pts = number + 1, frame.pts + frame.duration
            yield frame
        index = self._reader.index
        if not index or expected < index.frames:
            self._add(pts, index.end_pts if index else None)

    def notices(self) -> Iterator[str]:
        if damage := self._reader.damage:
            yield f"is damaged: {damage[0]}" + (f", and in {len(damage) - 1} more places" if damage[1:] else "")
        for start, end in self.spans:
            yield f"lost any frames after {start:.2f} s" if end is None else f"lost {start:.2f} s to {end:.2f} s"

    def _add(self, start: int, end: int | None) -> None:
        if start < self._excerpt.end and (end is None or end > self._excerpt.start):
            self.spans.append((self._reader.seconds(start), None if end is None else self._reader.seconds(end)))
