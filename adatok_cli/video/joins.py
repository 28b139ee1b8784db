"""Cuts the bytes of a file wherever other streams begin, as where recordings were joined.

PyAV knows only the streams that it met on opening, so each piece has to be opened as a file of its own.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from io import SEEK_END, RawIOBase
from itertools import accumulate, pairwise
from typing import BinaryIO, Self

from adatok_cli.video.transport_joins import PROBED_TICKS, SOUND_IDS, cut_transport_stream, opens_transport_stream

HEAD_BYTES = 2048  # enough to tell the format
FILE_CHUNK_BYTES = 1 << 20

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
            elif held[at + 3] in SOUND_IDS - {_PRIVATE_ID}:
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
        marked = cut_transport_stream(chunks(), at_late_sound)
    while True:
        yield (piece := Piece(marked, is_program_stream=head.startswith(_PACK)))
        while piece.read(chunk_bytes):
            pass
        if not piece.has_sequel:
            return


def can_be_joined(head: bytes) -> bool:
    has_header = head.startswith(_PACK) or _opens_mp4(head) or _FLV_HEADER.match(head) or _whole_header(head)
    return bool(has_header or opens_transport_stream(head))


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
        is_late = self._first_ms is not None and (milliseconds - self._first_ms) * 90 > PROBED_TICKS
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
