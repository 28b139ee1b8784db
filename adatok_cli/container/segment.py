"""A segment: one coded span with its timestamps, and the sound and subtitles that go with it."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise

from adatok_cli.container import records
from adatok_cli.container.header import Header
from adatok_cli.container.numbers import Cursor, blob, repeats, rice, unsigned
from adatok_cli.core.coding import MAX_SPAN_STEPS, MAX_SPAN_VALUES, CodedSpan
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.core.media import Packet

MAX_FRAMES = 1 << 31
MAX_TICKS = 1 << 60

_RESTART, _OFFSETS, _DURATIONS, _PACKETS = _FLAGS = 1, 2, 4, 8


@dataclass(frozen=True)
class TimedSpan:
    """A coded span and its place in the video."""

    coded: CodedSpan
    first_frame: int
    first_step: int
    pts: tuple[int, ...]  # per frame, in the video's time base
    durations: tuple[int, ...]

    @property
    def steps(self) -> int:
        return len(self.coded.kept_counts)

    @property
    def end_frame(self) -> int:
        return self.first_frame + len(self.pts)

    @property
    def end_pts(self) -> int:
        return self.pts[-1] + self.durations[-1]


@dataclass(frozen=True)
class Segment:
    number: int  # counts from 0, so that a lost, repeated or moved segment shows
    span: TimedSpan | None  # None where there is more sound than a span should carry
    packets: tuple[Packet, ...] = ()


class SegmentLayout:
    """Packs and parses the segments of the file that has this header."""

    def __init__(self, header: Header, header_content: bytes) -> None:
        self._header, self._has_shares = header, header.coding.tools.separate_steps
        self._tag = struct.pack("<H", zlib.crc32(header_content) & 0xFFFF)  # shows up a segment of another file
        self._period = 1 / (header.info.frame_rate * header.info.time_base)  # ticks a frame

    def pack(self, segment: Segment) -> bytes:
        span = segment.span
        flags, parts = 0, []
        if span:
            flags |= _RESTART * span.coded.restart
            parts.append(unsigned(span.first_frame))
            if self._header.backbone.frame_stride > 1:
                parts += [unsigned(span.first_step), unsigned(len(span.pts))]
            parts.append(rice(span.coded.kept_counts))
            for flag, values in ((_OFFSETS, self._offset_changes(span)), (_DURATIONS, self._duration_errors(span))):
                if any(values):
                    flags |= flag
                    parts.append(repeats(values))
            coded = span.coded
            parts += map(unsigned, coded.shares) if self._has_shares else map(blob, (coded.masks, coded.motion))
        if segment.packets:
            flags |= _PACKETS
            parts += [unsigned(len(segment.packets)), *map(records.pack, _relative(segment.packets))]
        start = self._tag + unsigned(segment.number) + unsigned(flags) + unsigned(span.steps if span else 0)
        return b"".join([start, *parts, span.coded.tokens if span else b""])

    def parse(self, content: bytes) -> Segment:
        cursor = Cursor(content)
        if cursor.take(len(self._tag)) != self._tag:
            raise DamagedFileError("a segment belongs to another file")
        number, flags, steps = cursor.unsigned(), cursor.unsigned(), cursor.unsigned()
        if flags > sum(_FLAGS):
            raise records.unknown_feature(f"flag {flags.bit_length() - 1} of a segment")
        if number >= MAX_FRAMES:
            raise DamagedFileError("a segment has an impossible number")
        if not steps:
            packets = self._parse_packets(cursor, flags)
            cursor.finish()
            return Segment(number, None, packets)

        spec = self._header.backbone
        first_frame = cursor.unsigned()
        first_step, frames = (cursor.unsigned(), cursor.unsigned()) if spec.frame_stride > 1 else (first_frame, steps)
        if not (steps <= MAX_SPAN_STEPS and steps <= frames <= steps * spec.frame_stride):
            raise DamagedFileError("a segment has an impossible number of steps or frames")
        values = steps * self._header.tokens_per_step * spec.channels
        if self._header.coding.storage != "blocks" and steps > 1 and values > MAX_SPAN_VALUES:
            raise DamagedFileError("a segment has too many steps for frames of its size")
        if not first_step <= first_frame < MAX_FRAMES:
            raise DamagedFileError("a segment begins at an impossible frame")
        kept_counts = cursor.rice(steps)
        if max(kept_counts) > self._header.tokens_per_step:
            raise DamagedFileError("a step keeps more tokens than it has")
        pts, durations = self._parse_times(cursor, flags, first_frame, frames)
        shares = (cursor.unsigned(), cursor.unsigned()) if self._has_shares else (0, 0)
        masks, motion = (b"", b"") if self._has_shares else (cursor.blob(), cursor.blob())
        packets = self._parse_packets(cursor, flags)
        coded = CodedSpan(bool(flags & _RESTART), kept_counts, masks, motion, cursor.rest(), shares)
        if sum(shares) > len(coded.tokens):
            raise DamagedFileError("a segment's masks and motion are larger than its steps")
        return Segment(number, TimedSpan(coded, first_frame, first_step, pts, durations), packets)

    def _nominal_pts(self, frame: int) -> int:
        """Rounded as muxers round, so that 29.97 frames a second in milliseconds costs no bytes either."""
        return (2 * frame * self._period.numerator + self._period.denominator) // (2 * self._period.denominator)

    def _offset_changes(self, span: TimedSpan) -> list[int]:
        offsets = [pts - self._nominal_pts(frame) for frame, pts in enumerate(span.pts, span.first_frame)]
        return [offset - before for before, offset in pairwise([0, *offsets])]

    def _duration_errors(self, span: TimedSpan) -> list[int]:
        gaps = self._gaps(span.pts, span.end_frame)
        return [duration - gap for duration, gap in zip(span.durations, gaps, strict=True)]

    def _gaps(self, pts: tuple[int, ...], end_frame: int) -> list[int]:
        """Ticks from each frame to the next, and the nominal number for the last."""
        last_gap = self._nominal_pts(end_frame) - self._nominal_pts(end_frame - 1)
        return [*(later - earlier for earlier, later in pairwise(pts)), last_gap]

    def _parse_times(
        self, cursor: Cursor, flags: int, first_frame: int, frames: int
    ) -> tuple[tuple[int, ...], tuple[int, ...]]:
        changes, errors = (cursor.repeats(frames) if flags & flag else [0] * frames for flag in (_OFFSETS, _DURATIONS))
        pts = tuple(self._nominal_pts(frame) + offset for frame, offset in enumerate(accumulate(changes), first_frame))
        gaps = self._gaps(pts, first_frame + frames)
        durations = tuple(gap + error for gap, error in zip(gaps, errors, strict=True))
        if min(gaps[:-1], default=1) <= 0 or min(durations) < 0 or max(-pts[0], pts[-1], *durations) >= MAX_TICKS:
            raise DamagedFileError("a segment has impossible timestamps")
        return pts, durations

    def _parse_packets(self, cursor: Cursor, flags: int) -> tuple[Packet, ...]:
        if not flags & _PACKETS:
            return ()
        packets = tuple(_absolute([records.unpack(Packet, cursor) for _ in cursor.entries()]))
        for packet in packets:
            if not 0 <= packet.track < len(self._header.info.tracks):
                raise DamagedFileError("a packet belongs to no track")
            if max(abs(packet.pts), abs(packet.dts), abs(packet.duration)) >= MAX_TICKS:
                raise DamagedFileError("a packet has impossible timestamps")
        return packets


def _relative(packets: tuple[Packet, ...]) -> Iterator[Packet]:
    """Times as differences from what the track's previous packet suggests: zeros, for ordinary sound."""
    previous: dict[int, tuple[int, int]] = {}
    for packet in packets:
        dts, duration = previous.get(packet.track, (0, 0))
        previous[packet.track] = packet.dts + packet.duration, packet.duration
        yield replace(packet, pts=packet.pts - packet.dts, dts=packet.dts - dts, duration=packet.duration - duration)


def _absolute(packets: list[Packet]) -> Iterator[Packet]:
    previous: dict[int, tuple[int, int]] = {}
    for packet in packets:
        dts, duration = previous.get(packet.track, (0, 0))
        dts, duration = dts + packet.dts, duration + packet.duration
        previous[packet.track] = dts + duration, duration
        yield replace(packet, pts=dts + packet.pts, dts=dts, duration=duration)
