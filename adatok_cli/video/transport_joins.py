"""Finds where other streams begin in MPEG-TS, which has no header to mark it: only its packets and tables tell."""

import re
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

_PACKET_BYTES = 188
_IN_STEP = re.compile(rb"G(?:(?:.{187}G){3}|(?:.{191}G){3}|(?:.{203}G){3})", re.DOTALL)  # four sync bytes
_LONGEST_STRIDE = 204
_STARTS_A_UNIT = re.compile(rb"[\x40-\x7f]")  # in a packet's second byte, and free of errors
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
SOUND_IDS = {0xBD, 0xFD, *range(0xC0, 0xE0)}
_VIDEO_IDS = range(0xE0, 0xF0)
# FFmpeg describes no sound that begins much later than this.
PROBED_TICKS = 3 * 90_000
_PROBED_BYTES = 3_000_000
_HANDOVER_UNITS = 64
_HANDOVER_BYTES = 4 << 20


def opens_transport_stream(head: bytes) -> bool:
    return bool(_IN_STEP.search(head, 0, 4 * _LONGEST_STRIDE))


def cut_transport_stream(chunks: Iterable[bytes], at_late_sound: bool) -> Iterator[bytes | None]:
    """The bytes, with None at each cut."""
    return _handed_over(_Layout(at_late_sound).cut(_aligned(chunks)))


class _Block(NamedTuple):
    data: bytes
    stride: int  # bytes from one packet to the next, or 0 for what is no packet


class _Cut(NamedTuple):
    tables: bytes  # those in force, for the next piece to begin with
    pids: frozenset[int]  # of the streams so far


def _aligned(chunks: Iterable[bytes]) -> Iterator[_Block]:
    held, stride = b"", 0
    for chunk in chunks:
        held += chunk
        while True:
            if not stride:
                match = _IN_STEP.search(held)
                skipped = match.start() if match else max(len(held) - 3 * _LONGEST_STRIDE, 0)
                yield _Block(held[:skipped], 0)
                held = held[skipped:]
                if not match:
                    break
                stride = len(match[0]) // 3
            syncs = held[: len(held) // stride * stride : stride]
            rest = len(syncs.lstrip(b"G"))
            length = (len(syncs) - rest) * stride
            yield _Block(held[:length], stride)
            held = held[length:]
            if not rest:
                break
            stride = 0
    yield _Block(held, 0)


class _Layout:
    """Follows a transport stream's tables, and the streams that it has sent."""

    def __init__(self, at_late_sound: bool) -> None:
        self._at_late_sound = at_late_sound
        self._contents: dict[tuple[int, bytes], bytes] = {}  # of the tables, by PID and programme
        self._tables: dict[int, bytes] = {}  # their packets, by PID
        self._announced: set[int] = set()
        self._sent: set[int] = set()
        self._strays: set[int] = set()  # sent, though no table lists them
        self._first_pts: int | None = None
        self._bytes = 0
        self._has_had_video = False  # the first piece must, as it describes the whole

    def cut(self, blocks: Iterable[_Block]) -> Iterator[_Block | _Cut]:
        for data, stride in blocks:
            passed = 0
            for match in _STARTS_A_UNIT.finditer(data[1::stride]) if stride else ():
                at = match.start() * stride
                with suppress(IndexError):  # a packet that is damaged, or too short to say
                    had_video = self._has_had_video
                    if (cut := self._follow(data[at : at + stride])) and had_video:
                        yield from (_Block(data[passed:at], stride), cut)
                        passed, self._first_pts, self._bytes = at, None, 0
            self._bytes += len(data) - passed
            yield _Block(data[passed:], stride)

    def _follow(self, packet: bytes) -> _Cut | None:
        pid = _pid(packet, 1)
        payload = packet[5 + packet[4] if packet[3] & 0x20 else 4 : _PACKET_BYTES]
        if not payload.startswith(b"\0\0\1"):
            return self._follow_table(pid, packet, payload[1 + payload[0] :])
        cut, is_sound = None, payload[3] in SOUND_IDS
        if not is_sound and payload[3] not in _VIDEO_IDS:
            return None
        self._has_had_video |= not is_sound
        if pid in self._sent and self._first_pts is not None:
            return None
        pts = (payload[9] >> 1 & 7) << 30 | payload[10] << 22 | payload[11] >> 1 << 15 if payload[7] & 0x80 else None
        if pid not in self._sent and pid not in self._announced:
            if self._announced and self._sent - self._strays and pid not in self._strays:
                cut = self._forget(keeps_programmes=False)  # a recording that does not begin with its tables
            self._strays.add(pid)
        elif pid not in self._sent and is_sound and self._at_late_sound and self._is_late(pts):
            cut = _Cut(b"".join(self._tables.values()), frozenset(self._sent))
        self._sent.add(pid)
        self._first_pts = pts if self._first_pts is None else self._first_pts
        return cut

    def _is_late(self, pts: int | None) -> bool:
        ticks = 0 if pts is None or self._first_pts is None else abs(pts - self._first_pts)
        return PROBED_TICKS < ticks < (1 << 33) - PROBED_TICKS or (self._bytes > _PROBED_BYTES and bool(self._sent))

    def _follow_table(self, pid: int, packet: bytes, section: bytes) -> _Cut | None:
        is_programme_list = pid == 0
        if section[0] != (0 if is_programme_list else 2) or not section[5] & 1 or section[6]:
            return None
        length = 3 + _length(section, 1)
        if is_programme_list:
            key, content = (0, b""), section[8 : length - 4]
        else:
            key, content = (pid, section[3:5]), section[12 + _length(section, 10) : length - 4]
        is_intact = length > len(section) or zlib.crc32(section[:length].translate(_MIRRORED)) == 0xFFFFFFFF
        if self._contents.get(key) == content or not is_intact:
            return None
        cut = self._forget(keeps_programmes=not is_programme_list) if key in self._contents and self._sent else None
        self._contents[key], self._tables[pid] = content, packet
        at = 0
        while not is_programme_list and at + 5 <= len(content):
            self._announced.add(_pid(content, at + 1))
            at += 5 + _length(content, at + 3)
        self._strays -= self._announced
        return cut

    def _forget(self, *, keeps_programmes: bool) -> _Cut:
        self._contents = {key: value for key, value in self._contents.items() if keeps_programmes and not key[0]}
        self._tables = {pid: packet for pid, packet in self._tables.items() if keeps_programmes and not pid}
        cut = _Cut(b"".join(self._tables.values()), frozenset(self._sent))
        self._announced, self._sent = set(), set()
        return cut


def _handed_over(events: Iterator[_Block | _Cut]) -> Iterator[bytes | None]:
    """A frame that is under way at a cut is finished in the earlier piece. The later one ignores its remains."""
    ahead: deque[_Block | _Cut] = deque()
    while event := (ahead.popleft() if ahead else next(events, None)):
        if isinstance(event, _Block):
            yield event.data
            continue
        unfinished, units, passed = set(event.pids), 0, 0
        while unfinished and units < _HANDOVER_UNITS and passed < _HANDOVER_BYTES:
            if not (later := next(events, None)):
                break
            ahead.append(later)
            if isinstance(later, _Cut):
                break
            data, stride = later
            passed += len(data)
            for at in range(0, len(data), stride) if stride else ():
                if data[at + 1] & 0x40:
                    unfinished.discard(_pid(data, at + 1))
                    units += 1
                elif units < _HANDOVER_UNITS and _pid(data, at + 1) in unfinished:
                    yield data[at : at + stride]
        yield from (None, event.tables)


def _pid(data: bytes, at: int) -> int:
    return (data[at] & 0x1F) << 8 | data[at + 1]


def _length(data: bytes, at: int) -> int:
    return (data[at] & 0x0F) << 8 | data[at + 1]
