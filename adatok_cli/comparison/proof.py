"""Whether an .adatok file can stand in for its source: whole, made from it, and with all its frames and tracks."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from adatok_cli.codec.fingerprint import fingerprint, is_known_by_time
from adatok_cli.comparison import Comparison, open_candidate, open_source
from adatok_cli.comparison.scoring import LengthError, Video, score
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.declaring import as_given
from adatok_cli.core.errors import FormatError
from adatok_cli.core.media import Frame, Packet, VideoInfo
from adatok_cli.core.settings import DecodeSettings, Options
from adatok_cli.core.text import counted, format_seconds
from adatok_cli.core.threads import Progress, thread_count
from adatok_cli.video.notices import Advice, LostTrack
from adatok_cli.video.reader import VideoReader

Fault = Literal["missing", "damaged", "other source", "incomplete"]

_LENGTH_SLACK_FRAMES = 0.5


@dataclass(frozen=True)
class Proof:
    fault: Fault | None = None
    reason: str | None = None
    not_kept: tuple[str, ...] = ()  # of the source, whether or not that is a fault
    comparison: Comparison | None = None  # None where the frames could not be paired


def prove(
    source: Path, file: Path, settings: DecodeSettings, *, vmaf: bool = True, progress: Progress | None = None
) -> Proof:
    """The file is held against all of the source, whatever part of it `encode` was asked for."""
    made_of = fingerprint(source)
    if not file.is_file():
        return Proof("missing", "does not exist; run encode first")
    try:
        header, stored = _read_through(file)
        if (header.source_bytes, header.source_hash) != made_of:
            return Proof("other source", _why_another(source, header))
        return _held_against(source, file, header, stored, settings, vmaf, progress)
    except FormatError as error:
        return Proof("damaged", str(error))


class _Contents:
    """What a video holds besides its pixels."""

    def __init__(self, info: VideoInfo) -> None:
        self.info, self.frames = info, 0
        self._first_pts = self._end_pts = 0
        self._digests = defaultdict[int, "hashlib._Hash"](hashlib.sha256)

    def add_frame(self, pts: int, duration: int) -> None:
        self._first_pts, self._end_pts = self._first_pts if self.frames else pts, pts + duration
        self.frames += 1

    def add_packet(self, packet: Packet) -> None:
        self._digests[packet.track].update(packet.data)

    @property
    def seconds(self) -> float:
        return float((self._end_pts - self._first_pts) * self.info.time_base)

    def tracks(self) -> list[tuple[str, str, bytes]]:
        return [(track.kind, track.codec, self._digests[n].digest()) for n, track in enumerate(self.info.tracks)]


def _read_through(file: Path) -> tuple[Header, _Contents]:
    with ContainerReader(file) as reader:
        stored = _Contents(reader.header.info)
        for segment in reader.segments():
            for pts, duration in zip(segment.span.pts, segment.span.durations, strict=True) if segment.span else ():
                stored.add_frame(pts, duration)
            for packet in segment.packets:
                stored.add_packet(packet)
        return reader.header, stored


def _why_another(source: Path, header: Header) -> str:
    if not header.source_hash:
        return "was made from a pipe, so nothing ties it to this source; encode the file itself"
    if is_known_by_time(source) and header.source_bytes == source.stat().st_size:
        return "was made from another source, or this one's modification time has changed; encode it again"
    return "was made from another source, or this one has changed since; encode it again"


def _held_against(
    source: Path,
    file: Path,
    header: Header,
    stored: _Contents,
    settings: DecodeSettings,
    vmaf: bool,
    progress: Progress | None,
) -> Proof:
    made, threads, comparison = header.options, thread_count(settings.threads), None
    # Images have no rate of their own, and a larger size may be what keeps a source's later frames whole.
    whole = Options(size=made.size, fps=made.fps if source.is_dir() else None, salvage=made.salvage)
    with ExitStack() as stack:
        reader = stack.enter_context(open_source(source, whole, threads))
        found = _Contents(reader.info)
        frames = _noted(reader, found)
        original = Video(reader.info, "yuv420", frames, reader.expected_frames)
        other = open_candidate(file, settings, stack)[0]
        with suppress(LengthError):  # the counts below then differ
            scores = score(original, other, threads, ssim=True, vmaf_every=int(vmaf), progress=progress)
            comparison = Comparison.of(scores, source, file, ())
        for _ in frames:
            pass
    lacks = [*_lacking(found, stored, reader), *(notice for notice in reader.notices if isinstance(notice, LostTrack))]
    not_kept = tuple(dict.fromkeys([*lacks, *(notice for notice in reader.notices if not isinstance(notice, Advice))]))
    if not lacks:
        return Proof(not_kept=not_kept, comparison=comparison)
    cutting = [f"--{name}" for name in as_given(made) if name in ("start", "duration", "size", "fps", "no-audio")]
    remedy = f"encode it without {' and '.join(cutting)}" if cutting else "keep the source"
    return Proof("incomplete", f"is incomplete: {', '.join(lacks)}; {remedy}", not_kept, comparison)


def _noted(reader: VideoReader, contents: _Contents) -> Iterator[Frame]:
    for item in reader:
        if isinstance(item, Packet):
            contents.add_packet(item)
        else:
            contents.add_frame(item.pts, item.duration)
            yield item


def _lacking(source: _Contents, stored: _Contents, reader: VideoReader) -> Iterator[str]:
    shape = stored.info.shape
    if source.frames != stored.frames:
        yield f"it has {counted(stored.frames, 'frame')} where the source has {source.frames:,}"
    elif abs(source.seconds - stored.seconds) > _LENGTH_SLACK_FRAMES / source.info.frame_rate:
        yield f"it lasts {format_seconds(stored.seconds)} where the source lasts {format_seconds(source.seconds)}"
    if reader.is_rescaled or shape != source.info.shape:
        yield f"it is scaled to {shape.width}x{shape.height}"
    kept = stored.tracks()
    for track in source.tracks():
        if track in kept:
            kept.remove(track)
        else:
            kind, codec, _ = track
            has_some = any(other[:2] == (kind, codec) for other in kept)
            yield f"{'part of ' * has_some}the {kind} track ({codec}) is not kept"
    for attachment in source.info.attachments:
        if attachment not in stored.info.attachments:
            yield f"the attachment {attachment.name} is not kept"
