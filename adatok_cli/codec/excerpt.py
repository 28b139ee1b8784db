"""The part of a file that lies between two times: where to read, what to keep, and its clock from 0."""

import math
from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction

from adatok_cli.codec.sound import PacketQueue
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import Segment, TimedSpan
from adatok_cli.core.errors import FormatError, VideoError
from adatok_cli.core.media import Frame, Packet, VideoInfo
from adatok_cli.core.timecode import with_timecode_moved
from adatok_cli.video.describe import chapters_within
from adatok_cli.video.timeline import PRIMING_SECONDS, is_needed


class Excerpt:
    """With no start and no duration it is the whole file, unchanged. Times are the video's ticks unless named."""

    def __init__(
        self,
        reader: ContainerReader,
        start_seconds: float | None,
        duration_seconds: float | None,
        *,
        is_still: bool = False,
    ) -> None:
        """A still is the first frame that shows, and no sound."""
        self._reader, self._info, index = reader, reader.header.info, reader.index
        if index and index.sound_forms:
            tracks = (
                replace(track, later_forms=tuple(form for owner, form in index.sound_forms if owner == number))
                for number, track in enumerate(self._info.tracks)
            )
            self._info = replace(self._info, tracks=tuple(tracks))
        self._period = 1 / (self._info.frame_rate * self._info.time_base)
        self._start_seconds = start_seconds or 0
        self.start = self._ticks(start_seconds) if start_seconds else -math.inf
        self.end = self._ticks(self._start_seconds + duration_seconds) if duration_seconds else math.inf
        if is_still and index:  # the frame that shows begins within a period
            self.end = max(self.start, index.first_pts) + math.ceil(self._period)
        self._is_still, self._origin = is_still, 0
        if index and self.start >= index.end_pts:
            raise self.empty_error()
        self.entry = sound_entry = None
        if index and start_seconds:
            self.entry = index.entry_at_pts(int(self.start))
            sound_entry = index.entry_at_pts(int(self.start) - index.sound_lead - self._ticks(PRIMING_SECONDS))
        self._sound_segments = reader.segments(sound_entry)
        self._first_pts = index.first_pts if index else None
        self._last_pts = -math.inf
        self._failure: FormatError | None = None
        self._packets = PacketQueue(self._info)

    def spans(self) -> Iterator[TimedSpan]:
        """From the restart that the start needs.

        The decoder reads many frames ahead. So a file's sound is read apart from them, and only a pipe's has to wait.
        """
        segments = self._reader.segments(self.entry) if self._reader.seekable else iter(self._read_sound, None)
        return (segment.span for segment in segments if segment.span)

    def expected_frames(self) -> int | None:
        if self._is_still:
            return 1
        if not (index := self._reader.index):
            return None
        ticks = min(self.end, index.end_pts) - max(self.start, index.first_pts)
        return max(1, round(index.frames * ticks / (index.end_pts - index.first_pts or 1)))

    def holds(self, number: int, pts: int, duration: int) -> bool:
        """The frames that begin in the range, and one from before that stays on the screen, as a slide does."""
        return pts < self.end and (pts >= self.start or pts + duration - self.start >= self._period)

    def ends_before(self, number: int, pts: int) -> bool:
        return pts >= self.end

    def begin(self, first: Frame) -> VideoInfo:
        """Set the clock by the first frame that shows, and describe the excerpt on that clock."""
        if self.start > 0:
            self._origin = first.pts if 0 <= first.pts - self.start < self._period else int(self.start)
        if (self.start, self.end) == (-math.inf, math.inf):
            return self._info
        time_base = self._info.time_base
        end_seconds = None if self.end == math.inf else int(self.end) * time_base
        skipped = 0 if self._first_pts is None else max(self._origin - self._first_pts, 0)
        info = with_timecode_moved(self._info, skipped * time_base)
        return replace(info, chapters=chapters_within(info.chapters, self._origin * time_base, end_seconds))

    def retime(self, frame: Frame) -> Frame:
        start, end = int(max(frame.pts, self.start)), frame.pts + frame.duration
        if end - self.end >= self._period:
            end = int(self.end)
        return Frame(frame.planes, start - self._origin, end - start)

    def packets_before(self, pts: int) -> Iterator[Packet]:
        """On the excerpt's clock, the packets that begin before a time on the file's."""
        yield from self._take(pts)
        while (
            self._reader.seekable and not self._packets.is_full and self._has_sound_before(pts) and self._read_sound()
        ):
            yield from self._take(pts)

    def remaining_packets(self) -> Iterator[Packet]:
        """Those that follow the last frame."""
        yield from self._take(math.inf)
        while self._has_sound_before(self.end) and self._read_sound():
            yield from self._take(math.inf)

    def empty_error(self) -> VideoError:
        index = self._reader.index
        length = f", and it ends at {self._reader.seconds(index.end_pts):.3f} s" if index else ""
        return VideoError(f"has no frames in the range from {self._start_seconds:g} s{length}; choose another range")

    def _has_sound_before(self, pts: float) -> bool:
        """Whether the segments not yet read may: a badly interleaved source leaves sound in later ones."""
        lag = self._reader.index.sound_lag if self._reader.index else math.inf
        return bool(self._info.tracks) and not self._is_still and self._last_pts < pts + lag

    def _take(self, pts: float) -> Iterator[Packet]:
        origin_seconds = self._origin * self._info.time_base
        for packet in self._packets.take(float(pts * self._info.time_base)):
            track = self._info.tracks[packet.track]
            if not origin_seconds:
                yield packet
            elif is_needed(packet, track, origin_seconds):
                shift = round(origin_seconds / track.time_base)
                shown = max(shift - packet.pts, 0) if track.kind == "subtitle" else 0  # already on the screen
                shift -= shown
                yield replace(packet, pts=packet.pts - shift, dts=packet.dts - shift, duration=packet.duration - shown)

    def _read_sound(self) -> Segment | None:
        if self._failure:  # met while the decoder read ahead, when it may not have mattered
            raise self._failure
        try:
            segment = next(self._sound_segments, None)
        except FormatError as error:
            self._failure = error
            raise
        if segment:
            for packet in filter(self._overlaps, segment.packets):
                self._packets.add(packet)
            if segment.span:
                self._last_pts = segment.span.pts[-1]
                self._first_pts = segment.span.pts[0] if self._first_pts is None else self._first_pts
        return segment

    def _overlaps(self, packet: Packet) -> bool:
        track, time_base = self._info.tracks[packet.track], self._info.time_base
        if self.start > 0 and not is_needed(packet, track, int(self.start) * time_base):
            return False
        return self.end == math.inf or packet.pts * track.time_base < self.end * time_base

    def _ticks(self, seconds: float | Fraction) -> int:
        """The first tick at or after a time. Whole microseconds, because the float 0.1 is past a frame at 0.1 s."""
        return math.ceil(Fraction(round(Fraction(seconds) * 10**6), 10**6) / self._info.time_base)
