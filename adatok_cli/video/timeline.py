"""Timestamps: putting a source's in order, cutting a window out of them, and changing the frame rate."""

import heapq
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import chain

import av

from adatok_cli.core.media import Packet, Track

PRIMING_SECONDS = Fraction(1, 10)  # of sound kept before a cut, since a decoder needs a few packets to settle
_REORDER_FRAMES = 4
_INTERLEAVE_SECONDS = 2  # how far a file's sound may lag behind its frames


@dataclass(frozen=True)
class Timed:
    picture: av.VideoFrame
    pts: int
    duration: int


Item = Timed | Packet


def in_order(items: Iterable[Item], default_duration: int, most_wait: float | Fraction = math.inf) -> Iterator[Item]:
    """Make frame times rise strictly and durations meet. The decoder's order is right where the stamps disagree.

    A frame waits for no more than the next one once `most_wait` ticks have passed.
    """
    waiting: deque[Timed] = deque()
    stamps: list[int] = []
    step, earliest = default_duration, -(1 << 63)  # the next frame's time is settled once a duration reaches it

    def release() -> Timed:
        nonlocal step, earliest
        frame, pts = waiting.popleft(), heapq.heappop(stamps)
        if not stamps:
            return Timed(frame.picture, pts, frame.duration or step)
        while stamps[0] <= pts:
            heapq.heapreplace(stamps, pts + 1)
        step, earliest = stamps[0] - pts, stamps[0]
        return Timed(frame.picture, pts, step)

    for item in items:
        if isinstance(item, Packet):
            yield item
            continue
        waiting.append(item)
        heapq.heappush(stamps, max(item.pts, earliest))
        while len(waiting) > _REORDER_FRAMES or (len(waiting) > 1 and max(stamps) - stamps[0] > most_wait):
            yield release()
    while waiting:
        yield release()


def is_needed(packet: Packet, track: Track, start_seconds: Fraction) -> bool:
    """Whether playback from `start_seconds` uses the packet."""
    lead = PRIMING_SECONDS if track.kind == "audio" else 0
    return (packet.pts + max(packet.duration, 1)) * track.time_base > start_seconds - lead


def first_frame(
    items: Iterator[Item], time_base: Fraction, tracks: Sequence[Track], start_seconds: Fraction | None
) -> tuple[Timed | None, Iterator[Item]]:
    """Skip to the first frame at or after the start. Returns it, and the items again with it among them."""
    early: list[Item] = []
    for item in items:
        if isinstance(item, Packet):
            if start_seconds is None or is_needed(item, tracks[item.track], start_seconds):
                early.append(item)
        elif start_seconds is None or item.pts * time_base >= start_seconds:
            return item, chain(early, [item], items)
    return None, items


def until(items: Iterable[Item], time_base: Fraction, tracks: Sequence[Track], end_seconds: Fraction) -> Iterator[Item]:
    unfinished = {index for index, track in enumerate(tracks) if track.kind == "audio"}
    for item in items:
        if isinstance(item, Packet):
            if item.pts * tracks[item.track].time_base < end_seconds:
                yield item
            else:
                unfinished.discard(item.track)
        elif item.pts * time_base < end_seconds:
            yield replace(item, duration=min(item.duration, math.ceil(end_seconds / time_base) - item.pts))
        elif not unfinished or item.pts * time_base > end_seconds + _INTERLEAVE_SECONDS:
            return


def from_origin(items: Iterable[Item], time_base: Fraction, tracks: Sequence[Track], origin: int) -> Iterator[Item]:
    """Subtract one origin, in the video's time base, from every stream."""
    shifts = [round(origin * time_base / track.time_base) for track in tracks]
    for item in items:
        if isinstance(item, Timed):
            yield Timed(item.picture, item.pts - origin, item.duration)
        elif is_needed(item, tracks[item.track], origin * time_base):
            yield replace(item, pts=item.pts - shifts[item.track], dts=item.dts - shifts[item.track])


def at_rate(items: Iterable[Item], time_base: Fraction, fps: Fraction) -> Iterator[Item]:
    """Repeat and drop frames to a constant rate, in the time base 1/fps. Each tick takes the frame then on screen."""
    tick: int | None = None
    for item in items:
        if isinstance(item, Packet):
            yield item
            continue
        # Half a source tick of slack, as Matroska rounds times to milliseconds.
        end = item.pts + item.duration - min(Fraction(1, 2), Fraction(1, 2000) / time_base)
        if tick is None:
            tick = math.floor(item.pts * time_base * fps)
        while tick < end * time_base * fps:
            yield Timed(item.picture, tick, 1)
            tick += 1
