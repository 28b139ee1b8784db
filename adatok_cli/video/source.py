"""One video file as timed pictures and packets, with its damage found."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from adatok_cli.errors import VideoError
from adatok_cli.media import Packet
from adatok_cli.video.damage import Damage
from adatok_cli.video.ffmpeg import MAX_PIXELS, open_input
from adatok_cli.video.timeline import Clock, Item, Timed
from adatok_cli.video.tracks import describe_track, side_data_of

DEFAULT_RATE = Fraction(25)

_SEEKS_EXACTLY = {"mov", "matroska", "avi"}
_MADE_FOR_JOINING = {"mpegts", "mpeg"}
_ONLY_LOGS_DAMAGE = {"matroska,webm", "ogg", "nut"}
# These decoders hide errors unless told otherwise. The rest mark what they conceal, and would fail on harmless quirks.
_HIDES_ERRORS = {"hevc", "mjpeg"}
_AVI_UNKNOWN_LENGTH = 1 << 30
_AVI_REPEAT_BYTES = 16
_MOST_FAILED_READS = 100


class FileSource:
    def __init__(
        self, source: Path | BinaryIO, stack: ExitStack, *, audio: bool, salvage: bool, threads: int, notices: list[str]
    ) -> None:
        with av.logging.Capture() as logs:
            self.container, self._pipe = open_input(source, stack)
        self._logged_on_opening = _logged_damage(logs)  # opening reads ahead
        self._format = self.container.format.name.split(",")[0]
        # Guessed stamps come out in coding order, and would hide the decoder's better ones.
        self.container.flags &= ~av.container.Flags.gen_pts.value
        self._notices = notices
        self.video = _choose_video(self.container)
        self._carried = self._choose_tracks(audio)
        _prepare_decoder(self.video, threads)
        self.tracks = tuple(describe_track(stream) for stream in self._carried)
        self.time_base = self.video.time_base or 1 / DEFAULT_RATE
        self.frame_rate = self.video.guessed_rate or self.video.average_rate or DEFAULT_RATE
        self.start_seconds = Fraction(self.container.start_time or 0, av.time_base)
        self.duration_seconds = self.container.duration / av.time_base if self.container.duration else None
        self.expected_frames = self.video.frames or None
        self.damage = Damage(salvage, self.start_seconds)
        splices: list[Fraction] = []
        self._clocks = {
            stream.index: Clock(
                cast(Fraction, stream.time_base), splices, closes_gaps=self._format in _MADE_FOR_JOINING
            )
            for stream in (self.video, *self._carried)
        }
        self._last_video_packet: av.Packet | None = None
        self._started = False

    @property
    def sound_starts_seconds(self) -> list[Fraction]:
        return [
            stream.start_time * track.time_base
            for stream, track in zip(self._carried, self.tracks, strict=True)
            if track.kind == "audio" and stream.start_time is not None
        ]

    def seek(self, seconds: Fraction) -> None:
        """Skip some of what precedes `seconds`, where the format has an index to trust."""
        early = seconds - 1  # sound is stored a little ahead of its frames
        has_subtitles = any(track.kind == "subtitle" for track in self.tracks)  # a cue may have begun long before
        if early > self.start_seconds and self._format in _SEEKS_EXACTLY and not (self._pipe or has_subtitles):
            with suppress(av.FFmpegError):  # reading from the top gets there too
                self.container.seek(int(early / self.time_base), stream=self.video)

    def items(self) -> Iterator[Item]:
        numbers = {stream.index: number for number, stream in enumerate(self._carried)}
        for packet in self._packets():
            # A transport stream flags every join of two recordings; real losses show in the decoder.
            if packet.is_corrupt and self._format != "mpegts":
                self.damage.report("a packet is incomplete")
            if packet.stream.index == self.video.index:
                self._last_video_packet = packet
                yield from self._decode(packet)
            elif not (packet.is_discard and (packet.pts or 0) >= 0):  # past the end of an edit
                yield self._carry(packet, numbers[packet.stream.index])
        yield from self._decode(None)
        if cause := self._logged_on_opening or self._missing_end():
            self.damage.report(cause)

    def _choose_tracks(self, audio: bool) -> list[Stream]:
        carried = []
        for stream in self.container.streams:
            if stream is self.video:
                continue
            if _can_carry(stream) and (audio or stream.type == "subtitle"):
                carried.append(stream)
                continue
            stream.discard = Discard.all
            holds_chapters = stream.type == "data" and stream.name == "bin_data" and self.container.chapters()
            if not holds_chapters and (audio or stream.type != "audio"):
                self._notices.append(f"track {stream.index} ({_name_of(stream)}) is not kept")
        return carried

    def _packets(self) -> Iterator[av.Packet]:
        packets = self.container.demux(self.video, *self._carried)
        failed_reads = 0
        while failed_reads < _MOST_FAILED_READS:
            try:
                with av.logging.Capture() as logs:
                    packet = next(packets, None)
                cause, failed_reads = _logged_damage(logs), 0
            except av.FFmpegError as error:
                cause, failed_reads = str(error.strerror).lower(), failed_reads + 1
                packets = self.container.demux(self.video, *self._carried)
            if self._pipe:
                self._pipe.raise_failure()
            if cause:
                self.damage.report(cause)
            if failed_reads:
                continue
            if packet is None:
                return
            if packet.size:  # an empty one would end the decoder
                yield packet

    def _decode(self, packet: av.Packet | None) -> Iterator[Timed]:
        # A recording that joins a broadcast begins with packets that refer to frames before it.
        self._started = self._started or packet is None or packet.is_keyframe
        try:
            pictures = self.video.decode(packet)
        except av.FFmpegError:
            if self._started:
                self.damage.report("a frame does not decode")
            return
        for picture in pictures:
            if picture.is_corrupt and not self._started:
                continue
            if picture.is_corrupt:
                self.damage.report("a frame decodes with errors")
            nominal = picture.duration or max(1, round(1 / (self.frame_rate * self.time_base)))
            pts = self._clocks[self.video.index].stamp(picture.best_effort_timestamp, nominal)
            heals = picture.key_frame and not picture.is_corrupt
            self.damage.count(pts * self.time_base, (pts + nominal) * self.time_base, heals=heals)
            yield Timed(picture, pts, max(picture.duration or 0, 0))

    def _carry(self, packet: av.Packet, track: int) -> Packet:
        duration = max(packet.duration or 0, 0)
        pts = packet.dts if packet.pts is None else packet.pts
        if pts is None or self.tracks[track].kind == "audio":  # subtitles are too sparse to show a join
            pts = self._clocks[packet.stream.index].stamp(pts, duration)
        return Packet(track, pts, pts, duration, bytes(packet), side_data_of(packet))

    def _missing_end(self) -> str | None:
        """Find a cut that falls between packets, which no demuxer reports."""
        last, size = self._last_video_packet, self.container.size
        if last is None or size is None:
            return None
        spare_bytes = size - (last.pos or 0) - last.size
        if self._format == "mov":
            indexes = [stream.index_entries for stream in (self.video, *self._carried)]
            cut = any(index[-1].pos + index[-1].size > size for index in indexes if len(index))
        elif self._format == "avi":
            # Frames that yield no packet may be repeats, but then each has an entry in the closing index.
            missing = self.video.frames - (last.dts or 0) - 1
            cut = self.video.frames < _AVI_UNKNOWN_LENGTH and spare_bytes < missing * _AVI_REPEAT_BYTES
        else:
            cut = self._format == "yuv4mpegpipe" and spare_bytes > 0
        return "the file ends early" if cut else None


def _choose_video(container: InputContainer) -> av.VideoStream:
    videos = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not videos:
        raise VideoError("holds no video track; give a video file")
    playable = [stream for stream in videos if stream.codec_context is not None]
    if not playable:
        raise VideoError("its video codec is one that FFmpeg cannot decode; convert it to H.264 first")
    return max(playable, key=lambda stream: (Disposition.default in stream.disposition, stream.width * stream.height))


def _prepare_decoder(video: av.VideoStream, threads: int) -> None:
    decoder = video.codec_context
    if decoder.width * decoder.height > MAX_PIXELS:
        raise VideoError(f"its frames of {decoder.width}x{decoder.height} are past the limit; scale it down first")
    # Slice threads would switch off H.264's error concealment, and the marking of damaged frames with it.
    decoder.thread_type, decoder.thread_count = av.codec.context.ThreadType.FRAME, threads
    decoder.options = {"max_pixels": str(MAX_PIXELS)}
    if decoder.name in _HIDES_ERRORS:
        decoder.options["err_detect"] = "explode"


def _can_carry(stream: Stream) -> bool:
    if stream.codec_context is None:
        return False
    if isinstance(stream, av.AudioStream):
        return bool(stream.codec_context.sample_rate)  # a broadcast may announce a track that it never sends
    return stream.type == "subtitle"


def _name_of(stream: Stream) -> str:
    if Disposition.attached_pic in stream.disposition:
        return "cover art"
    names = {"video": "a second video", "audio": "unreadable sound", "subtitle": "unreadable subtitles"}
    return names.get(stream.type, stream.type)


def _logged_damage(logs: list[tuple[int, str, str]]) -> str | None:
    return next((message.strip().lower() for _, name, message in logs if name in _ONLY_LOGS_DAMAGE), None)
