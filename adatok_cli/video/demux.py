"""A source's packets as one video and one set of tracks, however many recordings it was joined from."""

from collections.abc import Iterator
from contextlib import ExitStack
from fractions import Fraction
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.stream import Stream

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import SoundForm, Track
from adatok_cli.video.attachments import attachments_of
from adatok_cli.video.clock import MADE_FOR_JOINING, VIDEO, Read
from adatok_cli.video.ffmpeg import fraction
from adatok_cli.video.forms import FormWatcher, first_form
from adatok_cli.video.joins import FILE_CHUNK_BYTES, HEAD_BYTES, Piece, StreamStarts, can_be_joined, pieces, slices
from adatok_cli.video.notices import LostTrack
from adatok_cli.video.part import Part
from adatok_cli.video.streams import codec_of, is_played, is_unsent_sound
from adatok_cli.video.tracks import describe_track

_PIPE_CHUNK_BYTES = 1 << 15  # as FFmpeg reads, since a read may wait for all that it asks
_PROBE_BYTES = 1 << 20  # of a stream, to describe it
_POSITIONS_PER_PART = 1 << 50
_SUBTITLE_IDS = range(0x20, 0x40)  # in MPEG-PS
_LATE_TRACK_NOTICE = "a new {} track begins along the way and is not kept; give a file, not a pipe"


class Demuxer:
    """A joined file is read through once beforehand, to find the tracks that only its later recordings have."""

    def __init__(self, source: Path | BinaryIO, stack: ExitStack, *, audio: bool, notices: list[str]) -> None:
        self._stack, self._audio, self._notices = stack, audio, notices
        if isinstance(source, Path) and source.is_fifo():  # such as /dev/stdin
            source = stack.enter_context(source.open("rb"))
        self.is_pipe = not isinstance(source, Path) and not source.seekable()
        self.is_joined = not self.is_pipe and _is_joined(source)
        if self.is_joined and isinstance(source, Path):
            source = stack.enter_context(source.open("rb"))
        self._source = source
        self._origin = cast(BinaryIO, source).tell() if self.is_joined else 0
        self.tracks: list[Track] = []
        self._forms: dict[int, SoundForm] = {}  # in which each sound track begins
        self._watchers: dict[int, FormWatcher] = {}
        self.ends_early = False
        self.frames: int | None = None  # counted, in a joined file
        self._ids: dict[int, int] = {}  # of the stream that each track last had
        self._time_bases: dict[int, Fraction] = {}  # of each lane's first stream
        self._may_add_tracks = True
        self._begin()
        self.sound_starts_seconds = [
            stream.start_time * stream.time_base
            for stream in self.first.container.streams.audio
            if stream.index in self._lanes and stream.start_time is not None and stream.time_base
        ]
        if self.is_joined:
            self.frames = sum(isinstance(read, Read) and read.lane == VIDEO for read in self.reads())
            self._begin()
        self._may_add_tracks = False
        is_mpeg = self.first.format in MADE_FOR_JOINING
        self._watchers = {lane: FormWatcher(form, has_guessed_stamps=is_mpeg) for lane, form in self._forms.items()}
        self._name_losses(self.first)

    def _begin(self) -> None:
        self._pieces: Iterator[Path | BinaryIO] = iter([self._source])
        if self.is_pipe or self.is_joined:
            stream = cast(BinaryIO, self._source)
            if self.is_joined:
                stream.seek(self._origin)
            chunk_bytes = _PIPE_CHUNK_BYTES if self.is_pipe else FILE_CHUNK_BYTES
            parts = (self.is_joined and slices(stream)) or pieces(
                stream.read, chunk_bytes, at_late_sound=self.is_joined
            )
            self._pieces = cast(Iterator[BinaryIO], iter(parts))
        self.first = self._open(next(self._pieces), self._stack)
        self._lanes = self._assign(self.first)

    def _open(self, source: Path | BinaryIO, stack: ExitStack, earlier_video_id: int | None = None) -> Part:
        origin = None if isinstance(source, Path) or not source.seekable() else source.tell()
        open_part = partial(Part, source, stack, audio=self._audio, earlier_video_id=earlier_video_id)
        part = open_part()
        if part.format != "mpeg" or part.pipe:  # MPEG-PS announces no stream before it begins
            return part
        if isinstance(source, Path):
            starts = _stream_starts(source, _version_of(source))
        else:
            source.seek(origin or 0)
            starts = StreamStarts.of(source)
        if starts.keys() - {stream.id for stream in part.container.streams if not is_unsent_sound(stream)}:
            return open_part(probe_bytes=max(starts.values()) + _PROBE_BYTES)
        return part if isinstance(source, Path) else open_part()  # the stream has been moved under the first

    def reads(self) -> Iterator[Read | str]:
        """From where the first part stands. The cause of any damage comes in its place."""
        yield from self._reads_of(self.first, 0)
        for number, piece in enumerate(self._pieces, 1):
            with ExitStack() as stack:
                try:
                    part = self._open(piece, stack, self._ids[VIDEO])
                except VideoError:
                    yield "one of its recordings cannot be read"
                    continue
                self._lanes = self._assign(part)
                if not self._may_add_tracks:
                    self._name_losses(part)
                yield from self._reads_of(part, number)

    def _reads_of(self, part: Part, number: int) -> Iterator[Read | str]:
        positions = dict.fromkeys(self._lanes.values(), number * _POSITIONS_PER_PART)
        for count, packet in enumerate(part.packets):
            if isinstance(packet, str):
                yield packet
                continue
            stream = cast(Stream, packet.stream)
            if (lane := self._lanes.get(stream.index)) is None:
                continue
            if lane == VIDEO and part.ending:
                part.ending.follow(packet)
            if number and lane != VIDEO and packet.is_discard:  # it primes a decoder, and has no place in time
                continue
            _count_in(packet, self._time_bases.setdefault(lane, fraction(stream.time_base)))
            position = (packet.pos or 0) if part.format in MADE_FOR_JOINING else count
            positions[lane] = max(positions[lane], number * _POSITIONS_PER_PART + position)
            watcher, decoder = self._watchers.get(lane), stream.codec_context
            form = watcher.follow(packet, cast(av.AudioCodecContext, decoder)) if watcher else None
            yield Read(packet, lane, decoder, stream.id, number, positions[lane], form)
        self.ends_early = part.ends_early  # only the last part's counts: recorders stop wherever they are
        self._name_late_streams(part)

    def _assign(self, part: Part) -> dict[int, int]:
        """Lanes by stream index. A stream carries on the track of its id, else of its language, else the next free."""
        lanes: dict[int, int] = {}
        if part.video:
            lanes[part.video.index], self._ids[VIDEO] = VIDEO, part.video.id
        pairs = [
            (likeness, stream, number)
            for stream in part.carried
            for number in range(len(self.tracks))
            if (likeness := self._likeness(stream, number))
        ]
        for _, stream, number in sorted(pairs, key=lambda pair: pair[0], reverse=True):
            if stream.index not in lanes and number not in lanes.values():
                lanes[stream.index], self._ids[number] = number, stream.id
        new = [stream for stream in part.carried if stream.index not in lanes and not is_unsent_sound(stream)]
        if self._may_add_tracks:
            firsts = part.first_packets([stream for stream in new if stream.type == "audio"])
            for stream in new:
                lanes[stream.index], self._ids[len(self.tracks)] = len(self.tracks), stream.id
                if form := first_form(stream, firsts.get(stream)):
                    self._forms[len(self.tracks)] = form
                self.tracks.append(describe_track(stream, bytes(firsts.get(stream, b"")), form))
        return lanes

    def _likeness(self, stream: Stream, number: int) -> tuple[bool, bool, bool] | None:
        """None where the stream cannot carry the track on."""
        track = self.tracks[number]
        has_codec, has_id = codec_of(stream) == track.codec, stream.id == self._ids[number]
        if stream.type != track.kind or not (has_codec or track.kind == "audio"):
            return None
        if is_unsent_sound(stream) and not has_id:
            return None
        return stream.language == track.tags.get("language"), has_id, has_codec

    def _name_losses(self, part: Part) -> None:
        losses = [
            (LostTrack if is_played(stream) else str)(f"track {stream.index} ({name}) is not kept")
            for stream, name in part.left_out
        ]
        if part is not self.first and set(_attached(part)) - set(_attached(self.first)):
            losses.append("what is attached to a later recording is not kept")
        for stream in part.carried:
            if stream.index in self._lanes or (is_unsent_sound(stream) and stream.id in self._ids.values()):
                continue
            if is_unsent_sound(stream):
                losses.append(f"track {stream.index} (sound that is announced, but not sent in time) is not kept")
            else:
                losses.append(_LATE_TRACK_NOTICE.format(stream.type))
        self._note(losses)

    def _name_late_streams(self, part: Part) -> None:
        """Those of MPEG-PS that passed through a pipe after FFmpeg had stopped looking."""
        if isinstance(part.source, Piece):
            unseen = part.source.starts.keys() - {stream.id for stream in part.container.streams}
            kinds = ("subtitle" if number in _SUBTITLE_IDS else "audio" for number in unseen)
            self._note([_LATE_TRACK_NOTICE.format(kind) for kind in kinds if kind != "audio" or self._audio])

    def _note(self, losses: list[str]) -> None:
        self._notices += [loss for loss in dict.fromkeys(losses) if loss not in self._notices]


def _attached(part: Part) -> Iterator[bytes]:
    return (attachment.data for attachment in attachments_of(part.container, part.covers))


def _count_in(packet: av.Packet, time_base: Fraction) -> None:
    """A later recording may have another time base."""
    if time_base and packet.time_base and time_base != packet.time_base:
        scale = packet.time_base / time_base
        packet.pts, packet.dts = (None if ticks is None else round(ticks * scale) for ticks in (packet.pts, packet.dts))
        packet.duration, packet.time_base = round((packet.duration or 0) * scale), time_base


def _is_joined(source: Path | BinaryIO) -> bool:
    if isinstance(source, Path):
        try:
            return source.is_file() and _file_is_joined(source, _version_of(source))
        except OSError:  # opening it says why
            return False
    origin = source.tell()
    try:
        if not can_be_joined(source.read(HEAD_BYTES)):
            return False
        source.seek(origin)
        if parts := slices(source):
            return len(parts) > 1
        return len(list(islice(pieces(source.read, FILE_CHUNK_BYTES, at_late_sound=True), 2))) > 1
    finally:
        source.seek(origin)


def _version_of(path: Path) -> tuple[int, ...]:
    """What is learnt by reading a file through is remembered, as a search for tau opens its source many times."""
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


@lru_cache(maxsize=16)
def _stream_starts(path: Path, _version: tuple[int, ...]) -> dict[int, int]:
    with path.open("rb") as file:
        return StreamStarts.of(file)


@lru_cache(maxsize=16)
def _file_is_joined(path: Path, _version: tuple[int, ...]) -> bool:
    with path.open("rb") as file:
        return _is_joined(file)
