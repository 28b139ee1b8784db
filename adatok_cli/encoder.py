"""From a video to an .adatok file: cuts the frames into runs, codes them, and stores them with their sound."""

import dataclasses
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import groupby
from math import inf
from pathlib import Path
from typing import BinaryIO

from adatok_cli.access import model_files
from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.coding import CodedSpan, Coding, check_tau
from adatok_cli.container.header import Goal, Header, Options
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.container.summary import Summary
from adatok_cli.container.writer import ContainerWriter
from adatok_cli.errors import FormatError, VideoError
from adatok_cli.fingerprint import fingerprint
from adatok_cli.media import Frame, Packet, Planes, VideoInfo
from adatok_cli.output import atomic_output, check_target, claim_stream
from adatok_cli.pipeline import Progress, prefetch, thread_count, write_behind
from adatok_cli.sound import PacketQueue
from adatok_cli.tokens.stream import choose_coding, encode_run, priors_hash
from adatok_cli.video.reader import VideoReader

RESTART_SECONDS = 10
RESTART_FRAMES = 250  # a seek costs by the frame, so a slow clip need not pay for a restart every 10 s
_READ_AHEAD_ITEMS = 24  # frames and packets


@dataclass(frozen=True)
class EncodeSettings:
    """None takes the backbone's default, or leaves the source as it is."""

    backbone: str = "lite"
    tau: float | None = None
    reference: str | None = None
    exact: bool = False
    restart_seconds: float | None = None  # infinity for never, not even at a cut
    audio: bool = True
    start_seconds: float | None = None
    duration_seconds: float | None = None
    size: tuple[int, int] | None = None  # width, height
    fps: Fraction | None = None
    salvage: bool = False
    goal: Goal | None = None  # what tau was calibrated for
    device: str = "auto"
    threads: int | None = None  # None for every core

    def __post_init__(self) -> None:
        # Each of these refuses what is wrong whatever the input.
        self.options()
        thread_count(self.threads)
        check_tau(self.tau or 0)

    def options(self) -> Options:
        return Options(**{field.name: getattr(self, field.name) for field in dataclasses.fields(Options)})

    def coding(self, backbone: Backbone) -> Coding:
        return choose_coding(backbone, self.tau, self.reference, self.exact)


@dataclass(frozen=True)
class EncodeResult:
    summary: Summary
    notices: tuple[str, ...]  # what could not be kept


def encode_file(
    source: Path | BinaryIO,
    target: Path | BinaryIO,
    settings: EncodeSettings,
    *,
    force: bool = False,
    progress: Progress | None = None,
    backbone: Backbone | None = None,
) -> EncodeResult:
    """`backbone` stands in for the one that the settings name."""
    inputs, models = [source], model_files(settings.backbone)
    if isinstance(target, Path):
        check_target(target, force=force, inputs=inputs, also_read=models)
    else:
        claim_stream(target, inputs=inputs, also_read=models)
    backbone = backbone or load_backbone(settings.backbone, settings.device)
    with ExitStack() as stack:
        reader = stack.enter_context(open_video(source, settings, backbone))
        header = make_header(reader.info, settings, backbone)
        if isinstance(source, Path):
            size, digest = fingerprint(source)
            header = replace(header, source_bytes=size, source_hash=digest)
        if isinstance(target, Path):
            temporary = stack.enter_context(atomic_output(target, force=force, inputs=inputs))
            target = stack.enter_context(temporary.open("wb"))
        threads = thread_count(settings.threads)
        read_ahead = _READ_AHEAD_ITEMS if threads > 1 and header.source_hash else 0  # only a pipe has no hash
        items = stack.enter_context(prefetch(reader, read_ahead))
        report = (lambda done, _: progress(done, reader.expected_frames)) if progress else None
        summary = encode_stream(items, header, backbone, target, threads=threads, progress=report)
    return EncodeResult(summary, tuple(reader.notices))


def encode_frames(
    items: Iterable[Frame | Packet], info: VideoInfo, sink: BinaryIO, settings: EncodeSettings
) -> Summary:
    """Encode frames that are already in the backbone's pixel format."""
    backbone = load_backbone(settings.backbone, settings.device)
    header = make_header(info, settings, backbone)
    return encode_stream(items, header, backbone, sink, threads=thread_count(settings.threads))


def is_current(source: Path, target: Path, settings: EncodeSettings) -> bool:
    """Whether the target is a complete file made from this source with these settings."""
    try:
        with ContainerReader(target) as reader:
            found = reader.header
    except FormatError:
        return False
    if settings.goal:
        settings = replace(settings, tau=found.coding.tau)
    wanted = make_header(found.info, settings, load_backbone(settings.backbone, settings.device))
    size, digest = fingerprint(source)
    return bool(digest) and found == replace(wanted, source_bytes=size, source_hash=digest)


def open_video(
    source: Path | BinaryIO, settings: EncodeSettings, backbone: Backbone, *, rough_start: bool = False
) -> VideoReader:
    return VideoReader(
        source,
        pixel_format=backbone.spec.pixel_format,
        audio=settings.audio,
        start_seconds=settings.start_seconds,
        rough_start=rough_start,
        duration_seconds=settings.duration_seconds,
        size=settings.size,
        fps=settings.fps,
        salvage=settings.salvage,
        threads=thread_count(settings.threads),
    )


def make_header(info: VideoInfo, settings: EncodeSettings, backbone: Backbone) -> Header:
    coding = settings.coding(backbone)
    return Header(info, backbone.spec, coding, priors_hash(coding), options=settings.options())


def encode_stream(
    items: Iterable[Frame | Packet],
    header: Header,
    backbone: Backbone,
    sink: BinaryIO,
    *,
    threads: int,
    progress: Progress | None = None,
) -> Summary:
    """Write the whole file that a header describes."""
    report = progress or (lambda *_: None)
    report(0, None)
    writer = ContainerWriter(sink, header)
    restart_seconds = header.options.restart_seconds
    with write_behind(writer.write, threaded=threads > 1 and sink.seekable()) as write:
        joiner = _Joiner(header, write)
        for _, run in groupby(joiner.frames_of(items), _RunCounter(header.info, restart_seconds)):
            spans = encode_run(
                map(joiner.note, run),
                header.info.shape,
                backbone,
                header.coding,
                threads=threads,
                restart_at_cuts=restart_seconds != inf,
            )
            for span in spans:
                joiner.write_span(span)
                report(joiner.frames, None)
        if not joiner.frames:
            raise VideoError("has no frames to encode; check the file, and --start if you gave it")
        joiner.write_waiting_packets()
    return writer.finish()


class _RunCounter:
    """Gives each frame in turn the number of its run."""

    def __init__(self, info: VideoInfo, restart_seconds: float | None) -> None:
        # Half a frame's slack, or a rounded timestamp would put every restart a frame late.
        self._least_ticks = ((restart_seconds or RESTART_SECONDS) - 0.5 / info.frame_rate) / info.time_base
        self._least_frames = 1 if restart_seconds else RESTART_FRAMES
        self._run = self._frames = self._first_pts = 0

    def __call__(self, frame: Frame) -> int:
        if self._frames >= self._least_frames and frame.pts - self._first_pts >= self._least_ticks:
            self._run, self._frames = self._run + 1, 0
        if not self._frames:
            self._first_pts = frame.pts
        self._frames += 1
        return self._run


class _Joiner:
    """Keeps timestamps and packets while the coder reads ahead, and joins them to the spans that it gives back."""

    def __init__(self, header: Header, write: Callable[[TimedSpan | None, tuple[Packet, ...]], None]) -> None:
        self._header, self._write = header, write
        self._lock = threading.RLock()  # the coder may read frames in a thread of its own
        self._times: deque[tuple[int, int]] = deque()
        self._packets = PacketQueue(header.info)
        self._last_pts = -inf
        self.frames = self._steps = self._run_frames = self._run_steps = 0

    def frames_of(self, items: Iterable[Frame | Packet]) -> Iterator[Frame]:
        for item in items:
            if isinstance(item, Frame):
                yield item
                continue
            with self._lock:
                self._packets.add(item)
                if self._packets.is_full:
                    self.write_waiting_packets()

    def note(self, frame: Frame) -> Planes:
        if frame.pts <= self._last_pts or frame.duration < 0:
            raise VideoError(f"a frame at tick {frame.pts} lasts {frame.duration}; timestamps must rise")
        self._last_pts = frame.pts
        self._times.append((frame.pts, frame.duration))
        return frame.planes

    def write_span(self, coded: CodedSpan) -> None:
        if coded.restart:
            self._run_frames = self._run_steps = 0
        self._run_steps += len(coded.kept_counts)
        frames = min(self._header.backbone.frames_for(self._run_steps) - self._run_frames, len(self._times))
        pts, durations = zip(*(self._times.popleft() for _ in range(frames)), strict=True)
        span = TimedSpan(coded, self.frames, self._steps, pts, durations)
        with self._lock:
            self._write(span, self._packets.take(float(span.end_pts * self._header.info.time_base)))
        self._run_frames += frames
        self.frames += frames
        self._steps += span.steps

    def write_waiting_packets(self) -> None:
        with self._lock:
            if packets := self._packets.take():
                self._write(None, packets)
