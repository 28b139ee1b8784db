"""Writes a file in one pass, so the sink may be a pipe."""

import math
import zlib
from typing import BinaryIO

from adatok_cli.container import records
from adatok_cli.container.framing import MAX_INDEX_BYTES, OPENING, compress, frame_index
from adatok_cli.container.header import MAX_HEADER_BYTES, Header
from adatok_cli.container.index import Indexer, as_stored
from adatok_cli.container.numbers import Cursor
from adatok_cli.container.segment import Segment, SegmentLayout, TimedSpan
from adatok_cli.container.summary import Summary
from adatok_cli.core.errors import DamagedFileError, FormatError, OverLimitError
from adatok_cli.core.media import Packet


class ContainerWriter:
    """Until `finish`, what is written lacks its index, and every reader takes it for truncated."""

    def __init__(self, sink: BinaryIO, header: Header, most_bytes: float = math.inf) -> None:
        self._sink, self._header, self._most_bytes = sink, header, most_bytes
        self._position = self._checksum = self._segments = 0
        content = _within(records.pack(header), MAX_HEADER_BYTES, "the header", "remove its attachments or tags")
        try:
            records.unpack(Header, Cursor(content))
        except DamagedFileError as error:
            raise FormatError(f"cannot be stored: {error}; remove some of its tags or chapters") from error
        self._layout = SegmentLayout(header, content)
        self._indexer = Indexer(header)
        self._write(OPENING + compress(content))

    def write(self, span: TimedSpan | None, packets: tuple[Packet, ...] = ()) -> None:
        segment = Segment(self._segments, span, packets)
        content = _within(self._layout.pack(segment), self._header.max_segment_bytes, "a segment", "use --size")
        frame = compress(content)
        self._indexer.add(segment, self._position, len(frame))
        self._write(frame)
        self._segments += 1

    def finish(self) -> Summary:
        index = self._indexer.finish(self._position, self._checksum)
        content = _within(records.pack(as_stored(index)), MAX_INDEX_BYTES - 8, "the index", "encode it in parts")
        self._write(frame_index(content))
        self._sink.flush()
        return Summary.of(self._header, index, self._position)

    def _write(self, data: bytes) -> None:
        self._position += len(data)
        if self._position > self._most_bytes:
            raise OverLimitError(self._position)
        self._sink.write(data)
        self._checksum = zlib.crc32(data, self._checksum)


def _within(content: bytes, limit_bytes: int, part: str, remedy: str) -> bytes:
    """Never write what a reader would refuse."""
    if len(content) > limit_bytes:
        raise FormatError(f"cannot be stored: {part} would pass the limit of {limit_bytes} bytes; {remedy}")
    return content
