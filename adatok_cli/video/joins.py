"""Cuts the bytes of a file wherever other streams begin, as where recordings were joined.

PyAV knows only the streams that it met on opening, so each piece has to be opened as a file of its own.
"""

import re
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from io import SEEK_END, RawIOBase
from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple, Self

HEAD_BYTES = 2048  # enough to tell the format
FILE_CHUNK_BYTES = 1 << 20

_PACKET_BYTES = 188
_IN_STEP = re.compile(rb"G(?:(?:.{187}G){3}|(?:.{191}G){3}|(?:.{203}G){3})", re.DOTALL)  # four sync bytes
_LONGEST_STRIDE = 204
_STARTS_A_UNIT = re.compile(rb"[\x40-\x7f]")  # in a packet's second byte, and free of errors
_MIRRORED = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_SOUND_IDS = {0xBD, 0xFD, *range(0xC0, 0xE0)}
_VIDEO_IDS = range(0xE0, 0xF0)
# FFmpeg describes no sound that begins much later than this.
_PROBED_TICKS = 3 * 90_000
_PROBED_BYTES = 3_000_000
_HANDOVER_UNITS = 64
_HANDOVER_BYTES = 4 << 20

_PACK = b"\0\0\1\xba"
_PACK_AND_SYSTEM_HEADER = re.compile(rb"\0\0\x01\xba(.{8}|.{10}\xff{0,7})\0\0\x01\xbb\0(.)", re.DOTALL)
_LONGEST_PACK_HEAD = 300
_PES_START = re.compile(rb"\0\0\x01[\xbb-\xff]")
_PRIVATE_ID = 0xBD  # its first byte names one of several streams: AC-3, DTS, PCM or subtitles

_FLV_HEADER = re.compile(rb"FLV\x01.\0\0\0\x09\0\0\0\0", re.DOTALL)
_FLV_HEADER_BYTES = 13
_FLV_TAG_HEAD_BYTES = 11
_FLV_SOUND, _FLV_VIDEO, _FLV_SCRIPT = 8, 9, 18
_FLV_AAC, _FLV_H264, _FLV_NAMED_SOUND = 10, 7, 9  # codecs; the last is followed by a four-character code
_ASF_HEADER = re.compile(re.escape(bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")))
_AVI_HEADER = re.compile(rb"RIFF.{4}AVI LIST", re.DOTALL)
_MATROSKA_HEADER = re.compile(
    rb"\x1a\x45\xdf\xa3(?:[\x80-\xff]|\x40.|\x01\0{6}.)\x42[\x82\x85-\x87\xf2\xf3\xf7][\x81\x84\x88]", re.DOTALL
)
_MATROSKA_SEGMENT = b"\x18\x53\x80\x67"
_WHOLE_HEADERS = (_ASF_HEADER, _AVI_HEADER, _MATROSKA_HEADER)  # of formats that announce every stream at their start
_LONGEST_MARK_BYTES = 16
_BOX_HEAD_BYTES = 16


class Slice(RawIOBase):
    """One recording's bytes within a file, for a format that has to seek."""

    def __init__(self, file: BinaryIO, start: int, end: int) -> None:
        self._file, self._start, self._size, self._position = file, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._start + self._position)
        left = max(self._size - self._position, 0)
        data = self._file.read(left if size < 0 else min(size, left))
        self._position += len(data)
        return data


class StreamStarts(dict[int, int]):
    """The byte at which each sound or subtitle stream of MPEG-PS begins, by FFmpeg's id for it."""

    def __init__(self) -> None:
        self._held = b""
        self._position = self._skip = 0  # of what is held, and the rest of a packet that is being passed over

    @classmethod
    def of(cls, file: BinaryIO) -> Self:
        starts, origin = cls(), file.tell()
        while chunk := file.read(FILE_CHUNK_BYTES):
            starts.follow(chunk)
        file.seek(origin)
        return starts

    def follow(self, chunk: bytes) -> None:
        held, at = self._held + chunk, self._skip
        settled = len(held) - _LONGEST_PACK_HEAD
        while (match := _PES_START.search(held, at)) and match.start() < settled:
            at = match.start()
            if held[at + 3] == _PRIVATE_ID and held[at + 6] >> 6 == 2:
                self.setdefault(held[at + 9 + held[at + 8]], self._position + at)
            elif held[at + 3] in _SOUND_IDS - {_PRIVATE_ID}:
                self.setdefault(0x100 + held[at + 3], self._position + at)
            at += 6 + int.from_bytes(held[at + 4 : at + 6])
        passed = max(settled, 0)
        self._held, self._position, self._skip = held[passed:], self._position + passed, max(at - passed, 0)


class Piece:
    """One recording's bytes, as a stream that cannot seek."""

    def __init__(self, chunks: Iterator[bytes | None], *, is_program_stream: bool = False) -> None:
        self._chunks, self._is_program_stream = chunks, is_program_stream
        self._held = memoryview(b"")
        self._has_ended = self.has_sequel = False
        self.starts = StreamStarts()  # among what has been read

    def seekable(self) -> bool:
        return False

    def read(self, size: int) -> bytes:
        while not self._held and not self._has_ended:
            try:
                chunk = next(self._chunks)
                self.has_sequel = chunk is None
            except StopIteration:
                chunk = None
            self._held, self._has_ended = memoryview(chunk or b""), chunk is None
            if chunk and self._is_program_stream:
                self.starts.follow(chunk)
        data, self._held = self._held[:size], self._held[size:]
        return bytes(data)


def pieces(read: Callable[[int], bytes], chunk_bytes: int, *, at_late_sound: bool) -> Iterator[Piece]:
    """Any other format is one piece. `at_late_sound` also cuts where a sound track that was announced begins late."""
    head = b""
    while len(head) < HEAD_BYTES and (more := read(HEAD_BYTES - len(head))):
        head += more

    def chunks() -> Iterator[bytes]:
        yield head
        if len(head) == HEAD_BYTES:
            yield from iter(lambda: read(chunk_bytes), b"")

    marked: Iterator[bytes | None] = chunks()
    if not can_be_joined(head):
        yield Piece(marked)
        return
    if head.startswith(_PACK):
        marked = _cut_program_stream(chunks())
    elif _FLV_HEADER.match(head):
        marked = _cut_at_new_flv_codecs(_cut_at(_FLV_HEADER, chunks()))
    elif header := _whole_header(head):
        marked = _cut_at(header, chunks(), _declared_bytes(head))
    elif _opens_mp4(head):
        marked = _cut_mp4(chunks())
    else:
        marked = _handed_over(_Layout(at_late_sound).cut(_aligned(chunks())))
    while True:
        yield (piece := Piece(marked, is_program_stream=head.startswith(_PACK)))
        while piece.read(chunk_bytes):
            pass
        if not piece.has_sequel:
            return


def can_be_joined(head: bytes) -> bool:
    has_header = head.startswith(_PACK) or _opens_mp4(head) or _FLV_HEADER.match(head) or _whole_header(head)
    return bool(has_header or _IN_STEP.search(head, 0, 4 * _LONGEST_STRIDE))


def slices(file: BinaryIO) -> list[Slice] | None:
    """The recordings, from where the file stands. None for a format that is read in `pieces`."""
    origin, head = file.tell(), file.read(HEAD_BYTES)
    if _opens_mp4(head):
        bounds, position, end, boxes = [origin], origin, file.seek(0, SEEK_END), _Boxes()
        while position < end:
            file.seek(position)
            bounds += [position] * boxes.begins_another(head := file.read(_BOX_HEAD_BYTES))
            position += _box_bytes(head) or end
        bounds.append(end)
    elif origin + _declared_bytes(head) >= (end := file.seek(0, SEEK_END)):
        bounds = [origin, end]
    elif head.startswith(_PACK) or _AVI_HEADER.match(head) or _MATROSKA_HEADER.match(head):
        file.seek(origin)
        each = pieces(file.read, FILE_CHUNK_BYTES, at_late_sound=True)
        bounds = list(accumulate(map(_length_of, each), initial=origin))
    else:
        bounds = []
    file.seek(origin)
    return [Slice(file, start, end) for start, end in pairwise(bounds)] or None


def _whole_header(head: bytes) -> re.Pattern[bytes] | None:
    return next((header for header in _WHOLE_HEADERS if header.match(head)), None)


def _declared_bytes(head: bytes) -> int:
    """Of an AVI or Matroska recording that says, or 0. Nothing within that is a join, not even an attached video."""
    if _AVI_HEADER.match(head):
        return 0 if head[4:8] == b"\xff" * 4 else 8 + int.from_bytes(head[4:8], "little")
    before, _, after = head.partition(_MATROSKA_SEGMENT)
    if not (_MATROSKA_HEADER.match(head) and after):
        return 0
    size_bytes = 9 - after[0].bit_length()
    unknown = (1 << 7 * size_bytes) - 1  # a recorder's, which cannot go back to fill it in
    size = int.from_bytes(after[:size_bytes]) & unknown
    return 0 if size == unknown else len(before) + len(_MATROSKA_SEGMENT) + size_bytes + size


def _length_of(piece: Piece) -> int:
    return sum(map(len, iter(lambda: piece.read(FILE_CHUNK_BYTES), b"")))


def _opens_mp4(head: bytes) -> bool:
    return head[4:8] == b"ftyp"


class _Boxes(set[bytes]):
    """The kinds of box that an MP4 recording has had so far."""

    def begins_another(self, head: bytes) -> bool:
        if is_join := _opens_mp4(head) and self >= {b"moov", b"mdat"}:
            self.clear()
        self.add(head[4:8])
        return is_join


def _box_bytes(head: bytes) -> int:
    """0 for a box that runs to the end of the file, and for what is no box."""
    size = int.from_bytes(head[8:16] if head[:4] == b"\0\0\0\1" else head[:4])
    return size if size >= 8 else 0


def _cut_mp4(chunks: Iterator[bytes]) -> Iterator[bytes | None]:
    held, at, boxes = b"", 0, _Boxes()  # `at` is where the next box begins, which may be past what is held
    for chunk in chunks:
        held += chunk
        while at + _BOX_HEAD_BYTES <= len(held):
            if boxes.begins_another(head := held[at : at + _BOX_HEAD_BYTES]):
                yield from (held[:at], None)
                held, at = held[at:], 0
            if not (size := _box_bytes(head)):
                yield held
                yield from chunks
                return
            at += size
        yield held[:at]
        held, at = held[at:], max(at - len(held), 0)
    yield held


def _cut_at(header: re.Pattern[bytes], chunks: Iterable[bytes], first_bytes: int = 0) -> Iterator[bytes | None]:
    """The first piece has at least `first_bytes`."""
    held, start = b"", first_bytes
    for chunk in chunks:
        held += chunk
        while match := header.search(held, max(start, 1)):
            yield from (held[: match.start()], None)
            held, start = held[match.start() :], 0
        yield (passed := held[:-_LONGEST_MARK_BYTES])
        held, start = held[len(passed) :], start - len(passed)
    yield held


def _cut_at_new_flv_codecs(marked: Iterable[bytes | None]) -> Iterator[bytes | None]:
    """Also where sound begins late. The piece after such a cut gets the headers that are in force."""
    tags = _FlvTags()
    for chunk in marked:
        if chunk is None:
            yield from (tags.held, None)
            tags = _FlvTags()
        else:
            yield from tags.cut(chunk)
    yield tags.held


class _FlvTags:
    def __init__(self) -> None:
        self.held = b""
        self._header = b""
        self._codecs: dict[int, object] = {}  # by the kind of tag
        self._setups: dict[int, bytes] = {}  # the tags that hold a decoder's parameters
        self._first_ms: int | None = None

    def cut(self, chunk: bytes) -> Iterator[bytes | None]:
        held, passed = self.held + chunk, 0
        at = 0 if self._header else _FLV_HEADER_BYTES
        if len(held) >= at:
            self._header = self._header or held[:at]
            while at + _FLV_TAG_HEAD_BYTES <= len(held):
                if held[at] not in (_FLV_SOUND, _FLV_VIDEO, _FLV_SCRIPT) or any(held[at + 8 : at + 11]):
                    at += 1  # damage, which is FFmpeg's to report
                    continue
                end = at + _FLV_TAG_HEAD_BYTES + int.from_bytes(held[at + 1 : at + 4]) + 4
                if end > len(held):
                    break
                if (opening := self._follow(held[at:end])) is not None:
                    yield from (held[passed:at], None, opening)
                    passed = at
                at = end
            yield held[passed:at]
            held = held[at:]
        self.held = held

    def _follow(self, tag: bytes) -> bytes | None:
        """What the next piece opens with, if this tag is the first of one."""
        kind, data, milliseconds = tag[0], tag[_FLV_TAG_HEAD_BYTES:-4], int.from_bytes(tag[7:8] + tag[4:7])
        if kind == _FLV_SCRIPT or len(data) < 2 or int.from_bytes(tag[-4:]) != len(tag) - 4:
            return None
        number = data[0] >> 4 if kind == _FLV_SOUND else data[0] & 15
        is_named = number == _FLV_NAMED_SOUND if kind == _FLV_SOUND else data[0] >= 0x80
        codec: object = number
        is_setup = number == (_FLV_AAC if kind == _FLV_SOUND else _FLV_H264) and not data[1]
        if is_named:
            if not data[1:5].replace(b".", b"").replace(b"-", b"").isalnum():  # a tag of several tracks
                return None
            codec, is_setup = data[1:5], not data[0] & 15
        if self._first_ms is None and not is_setup:
            self._first_ms = milliseconds
        is_late = self._first_ms is not None and (milliseconds - self._first_ms) * 90 > _PROBED_TICKS
        is_new = self._codecs[kind] != codec if kind in self._codecs else is_late and kind == _FLV_SOUND
        self._codecs[kind], opening = codec, None
        if is_new:
            self._setups.pop(kind, None)
            opening = self._header + b"".join(self._setups.values())
        if is_setup:
            self._setups[kind] = tag
        return opening


def _cut_program_stream(chunks: Iterable[bytes]) -> Iterator[bytes | None]:
    """A recording opens with a system header. It is a new one if it lists other streams or its clock is no later."""
    held, last_clock, last_streams = b"", b"", None
    for chunk in chunks:
        held += chunk
        settled, passed = max(len(held) - _LONGEST_PACK_HEAD, 0), 0
        for match in _PACK_AND_SYSTEM_HEADER.finditer(held):
            if match.start() >= settled:
                break
            clock, streams = match[1][:5], (len(match[1]) > 8, held[match.end() + 6 : match.end() + match[2][0] : 3])
            if last_streams and (clock <= last_clock or streams != last_streams):
                yield from (held[passed : match.start()], None)
                passed = match.start()
            last_clock, last_streams = clock, streams
        yield held[passed:settled]
        held = held[settled:]
    yield held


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
        cut, is_sound = None, payload[3] in _SOUND_IDS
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
        return _PROBED_TICKS < ticks < (1 << 33) - _PROBED_TICKS or (self._bytes > _PROBED_BYTES and bool(self._sent))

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
