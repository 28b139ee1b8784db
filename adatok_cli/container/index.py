"""The index at the end of a file: where to seek, and in a long file all that `inspect` shows."""

import math
from array import array
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from adatok_cli.container.framing import FRAME_OVERHEAD_BYTES
from adatok_cli.container.header import Header
from adatok_cli.container.segment import MAX_FRAMES, MAX_TICKS, Segment
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.core.media import SoundForm

PARTS = ("tokens", "masks", "motion", "sound")
# A shorter file is quick to read whole, and would feel the bytes of a second copy of its kept counts.
_TIMELINE_FROM_SEGMENTS = 128
_TIMELINE_FROM_BYTES = 8 << 20
_MOST_SOUND_FORMS = 1024


class Entry(NamedTuple):
    """A segment that restarts."""

    position: int  # bytes from the start of the file
    number: int
    first_frame: int
    pts: int


@dataclass(frozen=True)
class Timeline:
    """Arrays are int64, in display order."""

    part_bytes: tuple[int, int, int, int]  # in the order of PARTS
    kept_counts: np.ndarray  # [steps]
    span_steps: np.ndarray  # [spans]
    span_bytes: np.ndarray  # [spans] of the whole segment
    span_pts_changes: np.ndarray  # [spans] each span's first pts less that of the span before

    def __post_init__(self) -> None:
        spans = len(self.span_steps)
        if not 0 < spans == len(self.span_bytes) == len(self.span_pts_changes):
            raise DamagedFileError("the index lists spans unevenly")
        if self.span_steps.min() < 1 or self.span_steps.sum(dtype=float) != len(self.kept_counts):
            raise DamagedFileError("the index lists the wrong number of steps")


@dataclass(frozen=True)
class Index:
    position: int  # of the index itself
    checksum: int  # CRC-32 of all bytes before the index
    frames: int
    end_pts: int
    entry_changes: np.ndarray  # [4 restarts] int64: each Entry less the one before
    # In the video's ticks: how far past a restart a packet stored before it may end,
    sound_lead: int = 0
    # and how long before the last frame stored so far a packet may begin.
    sound_lag: int = 0
    timeline: Timeline | None = None
    # By track, each form that some packet has. A muxer has to know them before the first packet.
    sound_forms: tuple[tuple[int, SoundForm], ...] = ()

    def __post_init__(self) -> None:
        if not len(self.entry_changes) or len(self.entry_changes) % len(Entry._fields):
            raise DamagedFileError("the index lists restarts unevenly")
        entries = self.entries
        if not (
            (entries[1:] > entries[:-1]).all()
            and 0 < entries[0, 0] <= entries[-1, 0] < self.position
            and 0 == entries[0, 2] <= entries[-1, 2] < self.frames <= MAX_FRAMES
            and -MAX_TICKS < entries[0, 3] <= entries[-1, 3] <= self.end_pts
        ):
            raise DamagedFileError("the index lists impossible restarts")

    @property
    def entries(self) -> np.ndarray:
        """[restarts, 4] int64, with the columns of Entry."""
        return self.entry_changes.reshape(-1, len(Entry._fields)).cumsum(0)

    @property
    def first_pts(self) -> int:
        return int(self.entry_changes[3])

    def entry_at_frame(self, frame: int) -> Entry | None:
        """The last restart at or before a frame, or None where reading must begin with the first segment."""
        return self._last_entry(2, frame)

    def entry_at_pts(self, pts: int) -> Entry | None:
        return self._last_entry(3, pts)

    def _last_entry(self, column: int, value: int) -> Entry | None:
        entries = self.entries
        row = np.count_nonzero(entries[:, column] <= value) - 1
        return Entry(*entries[row].tolist()) if row > 0 else None


class Indexer:
    """Builds the index from the segments in order: to write it, and to check the one that was written."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._entries, self._kept_counts, self._spans = array("q"), array("q"), array("q")
        self._part_bytes = dict.fromkeys(PARTS, 0)
        self._ticks_per_track_tick = [track.time_base / header.info.time_base for track in header.info.tracks]
        self._frames = self._end_pts = self._sound_lead = self._sound_lag = 0
        self._last_pts = self._sound_end = -MAX_TICKS
        self._sound_forms: dict[tuple[int, SoundForm], None] = {}  # a set that keeps its order

    def add(self, segment: Segment, position: int, size: int) -> None:
        if span := segment.span:
            if span.coded.restart:
                self._entries.extend(Entry(position, segment.number, span.first_frame, span.pts[0]))
                self._sound_lead = max(self._sound_lead, self._sound_end - span.pts[0])
            self._kept_counts.extend(span.coded.kept_counts)
            self._spans.extend((span.steps, size, span.pts[0]))
        for packet in segment.packets:
            ratio = self._ticks_per_track_tick[packet.track]
            start = packet.pts * ratio.numerator // ratio.denominator
            end = -(-(packet.pts + packet.duration) * ratio.numerator // ratio.denominator)
            self._sound_end = max(self._sound_end, min(end, MAX_TICKS))
            self._sound_lag = max(self._sound_lag, min(self._last_pts - start, MAX_TICKS))
            if packet.form and len(self._sound_forms) < _MOST_SOUND_FORMS:
                self._sound_forms[packet.track, replace(packet.form, extradata=b"")] = None
        if span:
            self._frames, self._last_pts, self._end_pts = span.end_frame, span.pts[-1], span.end_pts
        self._count_bytes(segment, size)

    def finish(self, position: int, checksum: int) -> Index:
        """The whole index, with its timeline."""
        entries = np.array(self._entries).reshape(-1, len(Entry._fields))
        steps, sizes, pts = np.array(self._spans).reshape(-1, 3).T
        tokens, masks, motion, sound = self._part_bytes.values()
        timeline = Timeline(
            (tokens, masks, motion, sound), np.array(self._kept_counts), steps, sizes, np.diff(pts, prepend=0)
        )
        changes = np.diff(entries, axis=0, prepend=0).ravel()
        sound_reach = self._sound_lead, self._sound_lag
        forms = tuple(self._sound_forms)
        return Index(position, checksum, self._frames, self._end_pts, changes, *sound_reach, timeline, forms)

    def _count_bytes(self, segment: Segment, size: int) -> None:
        """What zstd saves is put down to the part that it can shrink: float16 tokens if there are any, else sound."""
        lengths = {"sound": sum(len(packet.data) for packet in segment.packets)}
        if segment.span:
            lengths |= segment.span.coded.part_bytes
        left = max(size - FRAME_OVERHEAD_BYTES, 0)
        for part in ("masks", "motion", *(("sound", "tokens") if self._header.coding.exact else ("tokens", "sound"))):
            counted = min(lengths.get(part, 0), left)
            self._part_bytes[part] += counted
            left -= counted


def as_stored(index: Index) -> Index:
    """Leave the timeline out of a short file's index."""
    spans = len(index.timeline.span_steps) if index.timeline else math.inf
    is_short = spans < _TIMELINE_FROM_SEGMENTS and index.position < _TIMELINE_FROM_BYTES
    return replace(index, timeline=None) if is_short else index
