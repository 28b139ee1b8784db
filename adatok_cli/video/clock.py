"""One clock for all the streams of a source, which carries on where their timestamps jump."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile

import av

from adatok_cli.core.media import SoundForm, Track

VIDEO = -1  # the lane of the pictures. That of a track is its number
MADE_FOR_JOINING = {"mpegts", "mpeg"}

_SPLICE_SECONDS = 1  # a longer step backwards means that two recordings were joined
_GAP_SECONDS = 10  # and so does a longer gap in all streams, in a format made for joining
_WRAP_TICKS = 1 << 33  # of such a format's timestamps
_PACKETS_TO_SETTLE = 100  # for each sound track: about two seconds, in which the other streams show their jump
_PACKETS_TO_REORDER = 8
_MOST_PACKETS_WAITING = 256


@dataclass(eq=False)
class Read:
    """A packet, and where it came from."""

    packet: av.Packet
    lane: int
    decoder: av.CodecContext | None
    stream_id: int
    recording: int  # counts those that were opened apart
    position: int  # rises through the source
    form: SoundForm | None = None
    follows_jump: bool = False


@dataclass(eq=False)
class _Entry:
    """Times are seconds on the source's own clock, or None where the packet has none."""

    read: Read
    number: int
    decoded_at: float | None = None
    shown_at: float | None = None
    step: float = 0  # from the lane's packet before
    opens_recording: bool = False
    offset: float | None = None  # in place of the lane's


@dataclass
class _Lane:
    offset: float = 0
    end: float = -math.inf  # of what has been passed on, with its offset
    last: _Entry | None = None
    delay: float | None = None  # from decoding a frame to showing it
    missed: tuple[int, float] | None = None  # a join at which it was silent: the position, and the offset before


class Clock:
    """A jump that all streams make is closed by one offset for all, and a gap that some stream runs through stays.

    Only pictures and sound are steady enough to show a jump. Subtitles and data follow them.
    """

    def __init__(self, tracks: Sequence[Track], frame_seconds: float, format_name: str) -> None:
        self._steady = {VIDEO, *(number for number, track in enumerate(tracks) if track.kind == "audio")}
        self._lanes = {lane: _Lane() for lane in (VIDEO, *range(len(tracks)))}
        self._frame_seconds, self._made_for_joining = frame_seconds, format_name in MADE_FOR_JOINING
        self._has_exact_stamps = format_name == "mpegts"
        self._patience = _PACKETS_TO_REORDER + _PACKETS_TO_SETTLE * (len(self._steady) - 1)
        self._waiting: list[_Entry] = []
        self._jumps: list[_Entry] = []  # those among them that are not settled
        self._offset = 0.0
        self._recent_ticks: int | None = None

    def retime(self, reads: Iterable[Read | str]) -> Iterator[Read | str]:
        """Changes the packets' own timestamps. Each lane keeps its order."""
        video_position = -1
        for number, read in enumerate(reads):
            if isinstance(read, str):
                yield read
                continue
            self._admit(_Entry(read, number))
            video_position = read.position if read.lane == VIDEO else video_position
            while self._jumps and number - self._jumps[0].number >= self._patience:
                yield from self._settle()
            if not self._jumps:
                # A demuxer gives out a frame only once the next begins, so other packets may have overtaken a jump.
                horizon = video_position if self._made_for_joining else math.inf
                surplus = len(self._waiting) - _MOST_PACKETS_WAITING
                due = [e for place, e in enumerate(self._waiting) if place < surplus or e.read.position <= horizon]
                yield from self._release(due)
        while self._jumps:
            yield from self._settle()
        yield from self._release(self._waiting)

    def _admit(self, entry: _Entry) -> None:
        read, packet, lane = entry.read, entry.read.packet, self._lanes[entry.read.lane]
        self._waiting.append(entry)
        if self._made_for_joining:
            self._unwrap(read)
        ticks = packet.pts if packet.dts is None and read.lane != VIDEO else packet.dts
        if ticks is None or packet.is_discard:
            return
        tick_seconds = float(packet.time_base or 0)
        entry.decoded_at = ticks * tick_seconds
        if packet.pts is None:
            entry.shown_at = entry.decoded_at + (lane.delay or 0)
        else:
            entry.shown_at = packet.pts * tick_seconds
            lane.delay = entry.shown_at - entry.decoded_at if lane.delay is None else lane.delay
        before, lane.last = lane.last, entry
        if lane.missed and read.position < lane.missed[0]:
            entry.offset = lane.missed[1]
        elif lane.missed:
            lane.missed, read.follows_jump = None, True
        elif before and before.decoded_at is not None:
            entry.step = entry.decoded_at - before.decoded_at
            entry.opens_recording = read.recording > before.read.recording
            if read.lane in self._steady and self._is_jump(entry):
                read.follows_jump = True
                self._jumps.append(entry)

    def _unwrap(self, read: Read) -> None:
        packet, near = read.packet, self._recent_ticks
        for name in ("dts", "pts"):
            if (ticks := getattr(packet, name)) is not None:
                near = ticks if near is None else ticks + round((near - ticks) / _WRAP_TICKS) * _WRAP_TICKS
                setattr(packet, name, near)
        self._recent_ticks = near if read.lane in self._steady else self._recent_ticks

    def _is_jump(self, entry: _Entry) -> bool:
        # The decoding times of other frames are often guessed, and then out of order.
        is_sure = entry.read.lane != VIDEO or entry.read.packet.is_keyframe
        if entry.step > 0:
            return self._made_for_joining and entry.step > _GAP_SECONDS
        if entry.step < -_SPLICE_SECONDS:
            return is_sure or self._made_for_joining or entry.opens_recording
        return entry.opens_recording or (is_sure and self._has_exact_stamps)  # after a very short recording

    def _settle(self) -> Iterator[Read]:
        """Decide what the earliest jump means, and pass on what precedes it."""
        jump = min(self._jumps, key=lambda entry: entry.read.position)
        number, lane = jump.read.lane, self._lanes[jump.read.lane]
        sequel = next((e for e in self._jumps if e.read.lane == number and e.number > jump.number), None)
        old, new, is_shared = self._divide(jump, sequel)
        returns = lane.offset != self._offset and abs(jump.step + self._offset - lane.offset) <= _SPLICE_SECONDS
        is_shared = jump.opens_recording or (is_shared and not returns)
        if not is_shared:
            old, new = [entry for entry in old if entry.read.lane == number], {number: new[number]}
        settled = {*old, *(entries[0] for entries in new.values())}
        self._jumps = [entry for entry in self._jumps if entry not in settled]
        yield from self._release(sorted(old, key=lambda entry: entry.number))
        if is_shared:
            self._close_in_all(jump, new)
        elif returns:
            lane.offset = self._offset
        elif jump.step < -_SPLICE_SECONDS or (jump.step > 0 and sequel and sequel.step < -_SPLICE_SECONDS):
            lane.offset = lane.end - _start(new[number])  # the others carry on, so this one's stamps are wrong

    def _divide(self, jump: _Entry, sequel: _Entry | None) -> tuple[list[_Entry], dict[int, list[_Entry]], bool]:
        """The packets before a jump, those from it to the next by lane, and whether no steady stream runs through."""
        by_lane: dict[int, list[_Entry]] = defaultdict(list)
        for entry in self._waiting:
            by_lane[entry.read.lane].append(entry)
        halfway = (jump.number + self._waiting[-1].number) / 2
        old: list[_Entry] = []
        new: dict[int, list[_Entry]] = {}
        is_shared = True
        for lane, entries in by_lane.items():
            count = self._count_before(jump, entries)
            runs_on = count == len(entries) and entries[-1].number > halfway
            if sequel and lane != jump.read.lane:
                entries = [entry for entry in entries if entry.read.position < sequel.read.position]
                runs_on |= 0 < len(entries) <= count and entries[-1].read.position > jump.read.position
            is_shared &= not (runs_on and lane in self._steady)
            old += entries[:count]
            if entries[count:]:
                new[lane] = [entries[count], *takewhile(lambda e: e not in self._jumps, entries[count + 1 :])]
        return old, new, is_shared

    def _count_before(self, jump: _Entry, entries: list[_Entry]) -> int:
        """How many of a lane's waiting packets are on the near side of the jump."""
        if jump in entries:
            return entries.index(jump)
        if jump.opens_recording:
            return sum(entry.read.recording < jump.read.recording for entry in entries)
        beyond = [place for place, entry in enumerate(entries) if entry in self._jumps]
        beyond = beyond or [place for place, entry in enumerate(entries) if self._goes_with(jump, entry)]
        return beyond[0] if beyond else len(entries)

    def _goes_with(self, jump: _Entry, entry: _Entry) -> bool:
        """For a packet that makes no jump of its own."""
        is_steady, is_later = entry.read.lane in self._steady, entry.read.position >= jump.read.position
        if entry.decoded_at is None or jump.decoded_at is None:
            return is_later and not is_steady
        distance = entry.decoded_at - jump.decoded_at
        is_nearer = abs(distance) < abs(distance + jump.step)
        if is_steady:
            return is_nearer and abs(jump.step) > _SPLICE_SECONDS
        return is_nearer if abs(jump.step) > _GAP_SECONDS else is_later or entry.step < 0

    def _close_in_all(self, jump: _Entry, new: dict[int, list[_Entry]]) -> None:
        if jump.step > 0:
            start = min(map(_start, new.values())) + self._offset
            if start - max(lane.end for lane in self._lanes.values()) <= _GAP_SECONDS:
                return
        end = max(self._lanes[lane].end for lane in self._steady)
        self._offset = end - min(_start(entries) for lane, entries in new.items() if lane in self._steady)
        heard = {entry.read.lane for entry in self._waiting}
        for number, lane in self._lanes.items():
            if number in self._steady and number not in heard:
                lane.missed = jump.read.position, lane.offset
            lane.offset = self._offset

    def _release(self, entries: list[_Entry]) -> Iterator[Read]:
        gone = set(entries)
        self._waiting = [entry for entry in self._waiting if entry not in gone]
        for entry in entries:
            read, packet, lane = entry.read, entry.read.packet, self._lanes[entry.read.lane]
            offset, tick_seconds = lane.offset if entry.offset is None else entry.offset, float(packet.time_base or 1)
            if shift := round(offset / tick_seconds):
                packet.pts, packet.dts = (None if t is None else t + shift for t in (packet.pts, packet.dts))
            seconds = max(packet.duration or 0, 0) * tick_seconds or (self._frame_seconds if read.lane == VIDEO else 0)
            if entry.shown_at is None:
                lane.end += seconds
            else:
                lane.end = max(entry.shown_at + offset + seconds, lane.end if read.lane == VIDEO else -math.inf)
            yield read


def _start(entries: list[_Entry]) -> float:
    return min((entry.shown_at for entry in entries if entry.shown_at is not None), default=math.inf)
