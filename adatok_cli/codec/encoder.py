"""From a video to an .adatok file: cuts the frames into runs, codes them, and stores them with their sound."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from math import inf
from pathlib import Path
from typing import Any, BinaryIO

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.codec.fingerprint import fingerprint
from adatok_cli.codec.needs import items_that_fit, require_to_encode
from adatok_cli.codec.recording import Recording
from adatok_cli.codec.sound import PacketQueue
from adatok_cli.codec.stream import choose_coding, encode_run, priors_hash
from adatok_cli.container.framing import is_token_file
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.container.summary import Summary
from adatok_cli.container.writer import ContainerWriter
from adatok_cli.core.access import is_pipe, model_files
from adatok_cli.core.coding import CodedSpan, Coding
from adatok_cli.core.declaring import taken_from
from adatok_cli.core.errors import CutShortError, FormatError, VideoError
from adatok_cli.core.media import Frame, Packet, Planes, VideoInfo
from adatok_cli.core.output import OutputError, atomic_output, check_target, claim_stream
from adatok_cli.core.settings import EncodeSettings, Options
from adatok_cli.core.text import counted, format_seconds
from adatok_cli.core.threads import Progress, prefetch, thread_count, write_behind
from adatok_cli.video.reader import VideoReader

RESTART_SECONDS = 10
RESTART_FRAMES = 250  # a seek costs by the frame, so a slow clip need not pay for a restart every 10 s
MEASUREMENT_TAU = 0.0001  # the quantiser is at its finest, and a change in one pixel is kept
LIVE_SECONDS = 7  # of a pipe that may be held unwritten. With the reader's own buffers, SIGKILL costs under 10
_READER_DELAY_FRAMES = 5  # that have arrived but are still with the parser and the source's decoder
_READ_AHEAD_ITEMS = 24  # frames and packets

_Output = Callable[..., AbstractContextManager[BinaryIO]]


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
    most_bytes: float = inf,
) -> EncodeResult:
    """`backbone` stands in for the one that the settings name. A pipe that ends early raises CutShortError.

    A file's encode stops with OverLimitError as soon as it has written more than `most_bytes`.
    """
    inputs, models = [source], model_files(settings.backbone)
    if isinstance(target, Path):
        check_target(target, force=force, inputs=inputs, also_read=models)
    else:
        claim_stream(target, inputs=inputs, also_read=models)
    backbone = backbone or load_backbone(settings.backbone, settings.device)
    output: _Output = partial(_open_output, target, force=force, inputs=inputs, also_read=models)
    if is_pipe(source):
        _refuse_replacing_video(target)
        return _record(source, output, settings, backbone, progress)
    with ExitStack() as stack:
        reader = stack.enter_context(open_video(source, settings, backbone))
        header = make_header(reader.info, settings, backbone)
        if isinstance(source, Path):
            size, digest = fingerprint(source)
            header = replace(header, source_bytes=size, source_hash=digest)
        sink = stack.enter_context(output())
        threads = thread_count(settings.threads)
        items = stack.enter_context(prefetch(reader, _READ_AHEAD_ITEMS if threads > 1 else 0))
        report = _expecting(reader, progress)
        summary = encode_stream(items, header, backbone, sink, threads=threads, progress=report, most_bytes=most_bytes)
    return EncodeResult(summary, tuple(reader.notices))


def _record(
    pipe: Path | BinaryIO, output: _Output, settings: EncodeSettings, backbone: Backbone, progress: Progress | None
) -> EncodeResult:
    """What has come through a pipe exists nowhere else, so the file is finished however the pipe ends."""
    with Recording(pipe) as recording:
        try:
            reader = open_video(recording.stream, replace(settings, salvage=True), backbone)
        except VideoError as error:
            if recording.cause:
                raise VideoError(f"was stopped by {recording.cause} before a frame could be read") from error
            raise
        with reader:
            header, threads = make_header(reader.info, settings, backbone), thread_count(settings.threads)
            items = items_that_fit(reader, recording.until_stopped(reader), header.coding, threads)
            with output(keep_unfinished=True) as sink:
                report = _expecting(reader, progress)
                summary = encode_stream(items, header, backbone, sink, threads=threads, progress=report, is_live=True)
        if recording.cause or (reader.found_damage and not settings.salvage):
            cause = f" by {recording.cause}" if recording.cause else " or damaged on its way"
            kept = f"{counted(summary.frames, 'frame')} ({format_seconds(summary.duration_seconds)})"
            raise CutShortError(f"was cut short{cause}; the output holds the {kept} that arrived", (*reader.notices,))
    return EncodeResult(summary, tuple(reader.notices))


def _refuse_replacing_video(target: Path | BinaryIO) -> None:
    """Nothing tells which file feeds a pipe, as in `cat FILE |`. Only an .adatok file cannot be the one."""
    if isinstance(target, Path) and target.is_file() and target.stat().st_size and not is_token_file(target):
        raise OutputError(
            f"{target} may be what feeds the pipe, so it is not replaced; remove it, or choose another name"
        )


@contextmanager
def _open_output(target: Path | BinaryIO, **options: Any) -> Iterator[BinaryIO]:
    if isinstance(target, Path):
        with atomic_output(target, **options) as temporary, temporary.open("wb") as file:
            yield file
    else:
        yield target


def _expecting(reader: VideoReader, progress: Progress | None) -> Progress | None:
    return (lambda done, _: progress(done, reader.expected_frames)) if progress else None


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
    # Tools and priors come with a release and are no setting, so an upgrade does not make a batch start again.
    wanted = replace(wanted, coding=replace(wanted.coding, tools=found.coding.tools), priors_hash=found.priors_hash)
    return bool(digest) and found == replace(wanted, source_bytes=size, source_hash=digest)


def open_video(
    source: Path | BinaryIO, settings: EncodeSettings, backbone: Backbone, *, rough_start: bool = False
) -> VideoReader:
    require_to_encode(source, settings, coding_for(settings, backbone), thread_count(settings.threads))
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


def coding_for(settings: EncodeSettings, backbone: Backbone) -> Coding:
    return choose_coding(backbone, settings.tau, settings.reference, settings.exact, settings.preset)


def make_header(info: VideoInfo, settings: EncodeSettings, backbone: Backbone) -> Header:
    if settings.tau is None and info.is_measurement and isinstance(backbone, Invertible):
        settings = replace(settings, tau=MEASUREMENT_TAU)
    coding = coding_for(settings, backbone)
    return Header(info, backbone.spec, coding, priors_hash(coding), options=taken_from(settings, Options))


def encode_stream(
    items: Iterable[Frame | Packet],
    header: Header,
    backbone: Backbone,
    sink: BinaryIO,
    *,
    threads: int,
    progress: Progress | None = None,
    is_live: bool = False,
    most_bytes: float = inf,
) -> Summary:
    """Write the whole file that a header describes. If the items are live, none waits long to be written."""
    report = progress or (lambda *_: None)
    report(0, None)
    writer = ContainerWriter(sink, header, most_bytes)
    restart_seconds = header.options.restart_seconds

    def write_out(span: TimedSpan | None, packets: tuple[Packet, ...]) -> None:
        writer.write(span, packets)
        if is_live:
            sink.flush()

    with write_behind(write_out, threaded=threads > 1 and sink.seekable()) as write:
        joiner = _Joiner(header, write, LIVE_SECONDS if is_live else inf)
        for _, run in groupby(joiner.frames_of(items), _RunCounter(header.info, restart_seconds, joiner.is_overdue)):
            spans = encode_run(
                map(joiner.note, run),
                header.info.shape,
                backbone,
                header.coding,
                threads=threads,
                restart_at_cuts=restart_seconds != inf,
                preset=header.options.preset,
                is_overdue=joiner.is_overdue,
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

    def __init__(self, info: VideoInfo, restart_seconds: float | None, is_overdue: Callable[[], bool]) -> None:
        self._is_overdue = is_overdue  # a backbone that works on windows gives up its frames only as a run ends
        # Half a frame's slack, or a rounded timestamp would put every restart a frame late.
        self._least_ticks = ((restart_seconds or RESTART_SECONDS) - 0.5 / info.frame_rate) / info.time_base
        self._least_frames = 1 if restart_seconds else RESTART_FRAMES
        self._run = self._frames = self._first_pts = 0

    def __call__(self, frame: Frame) -> int:
        is_long = self._frames >= self._least_frames and frame.pts - self._first_pts >= self._least_ticks
        if is_long or (self._frames and self._is_overdue()):
            self._run, self._frames = self._run + 1, 0
        if not self._frames:
            self._first_pts = frame.pts
        self._frames += 1
        return self._run


class _Joiner:
    """Keeps timestamps and packets while the coder reads ahead, and joins them to the spans that it gives back."""

    def __init__(
        self, header: Header, write: Callable[[TimedSpan | None, tuple[Packet, ...]], None], most_held_seconds: float
    ) -> None:
        self._most_held_ticks = most_held_seconds / header.info.time_base
        self._is_overdue = False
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
        with self._lock:
            self._times.append((frame.pts, frame.duration))
            held_ticks = frame.pts + (1 + _READER_DELAY_FRAMES) * frame.duration - self._times[0][0]
            self._is_overdue |= held_ticks >= self._most_held_ticks
        return frame.planes

    def is_overdue(self) -> bool:
        """True from when a frame has waited too long until no frame waits."""
        return self._is_overdue

    def write_span(self, coded: CodedSpan) -> None:
        if coded.restart:
            self._run_frames = self._run_steps = 0
        self._run_steps += len(coded.kept_counts)
        frames = min(self._header.backbone.frames_for(self._run_steps) - self._run_frames, len(self._times))
        with self._lock:
            pts, durations = zip(*(self._times.popleft() for _ in range(frames)), strict=True)
            self._is_overdue &= bool(self._times)
            span = TimedSpan(coded, self.frames, self._steps, pts, durations)
            self._write(span, self._packets.take(float(span.end_pts * self._header.info.time_base)))
        self._run_frames += frames
        self.frames += frames
        self._steps += span.steps

    def write_waiting_packets(self) -> None:
        with self._lock:
            if packets := self._packets.take():
                self._write(None, packets)
