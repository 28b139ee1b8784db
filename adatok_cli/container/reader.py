"""Reads a file's header, index and segments, and lets no damage pass."""

import io
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, Self

from adatok_cli.container import records
from adatok_cli.container.framing import INDEX_MARK, Scanner, Source, unreadable
from adatok_cli.container.header import MAX_HEADER_BYTES, Header
from adatok_cli.container.index import Entry, Index, Indexer
from adatok_cli.container.numbers import Cursor
from adatok_cli.container.order import Order
from adatok_cli.container.segment import Segment, SegmentLayout
from adatok_cli.core.errors import DamagedFileError, UsageError

TokenFile = Path | bytes | BinaryIO


class LocatedDamageError(DamagedFileError):
    """Damage whose message already says how far the file is good."""

    @classmethod
    def after(cls, place: str, error: DamagedFileError) -> Self:
        return cls(f"is damaged after {place}: {error}; decode --salvage recovers what is readable")


class ContainerReader:
    """An open .adatok file. Damage raises DamagedFileError, or with `salvage` is passed over and noted in `damage`."""

    def __init__(self, source: TokenFile, *, salvage: bool = False) -> None:
        self.salvage = salvage
        self.damage: list[str] = []
        self.index: Index | None = None  # a pipe's is known once it has been read to the end
        with ExitStack() as stack:
            try:
                if isinstance(source, Path):
                    source = stack.enter_context(source.open("rb"))
                self._source = Source(io.BytesIO(source) if isinstance(source, bytes) else source)
            except OSError as error:
                raise unreadable(error) from error
            self.size = self._source.size  # likewise
            self.seekable = self.size is not None
            self._after_header = Scanner(self._source)
            self._pipe_is_spent = False
            self._read_header()
            if self.size:
                self._find_index(self.size)
            self.close = stack.pop_all().close

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def segments(self, entry: Entry | None = None) -> Iterator[Segment]:
        """The segments from a restart on, or all of them, which at the end also checks the file as a whole.

        When salvaging, a segment whose frames depend on a lost one comes with its packets alone.
        """
        scanner, order = self._scanner_at(entry), Order(self.header.backbone, entry)
        indexer = None if entry else Indexer(self.header)
        in_damage = False
        while True:
            position = scanner.position
            try:
                if scanner.peek(len(INDEX_MARK)) == INDEX_MARK:
                    self._read_end(scanner, order, indexer)
                    return
                segment = self._layout.parse(scanner.read_content(self.header.max_segment_bytes))
                if in_damage and segment.number >= order.next_number:
                    order.next_number = segment.number
                is_gap = segment.number > order.next_number
                if is_gap and self.salvage:
                    self.note_damage(f"segment {order.next_number} is missing before byte {position}")
                    order.lose()
                    indexer = None
                else:
                    order.check_number(segment)
                decodable = order.accept(segment)
            except DamagedFileError as error:
                if not self.salvage:
                    raise self._located(error, order) from error
                if not in_damage:
                    self.note_damage(f"{error} at byte {position}")
                in_damage, indexer = True, None
                order.lose()
                if scanner.position == position and not scanner.find_frame():
                    return
                continue
            in_damage = False
            if indexer:
                indexer.add(segment, position, scanner.position - position)
            yield segment if decodable else replace(segment, span=None)

    def note_damage(self, description: str) -> None:
        if description not in self.damage:  # frames and sound are read in separate passes
            self.damage.append(description)

    def seconds(self, pts: int) -> float:
        return float(pts * self.header.info.time_base)

    def _read_header(self) -> None:
        try:
            self.format_version = self._after_header.read_opening()
            content = self._after_header.read_content(MAX_HEADER_BYTES)
            self.header = _parse(Header, content)
        except DamagedFileError as error:
            raise DamagedFileError(f"is damaged in its header: {error}; restore it from a copy") from error
        self._layout = SegmentLayout(self.header, content)

    def _find_index(self, size: int) -> None:
        position = size - 8 - int.from_bytes(self._source.read(size - 4, 4), "little")
        with suppress(DamagedFileError):
            if position >= self._after_header.position:
                index = _parse(Index, Scanner(self._source, position).read_index())
                self.index = index if index.position == position else None
        if not self.index and not self.salvage:
            # Reading is far quicker than decoding, so say now how far the file is good, not after an hour.
            for _ in self.segments():
                pass

    def _scanner_at(self, entry: Entry | None) -> Scanner:
        if self.seekable:
            position = entry.position if entry else self._after_header.position
            return Scanner(self._source, position, self._after_header.checksum)
        if self._pipe_is_spent:
            raise UsageError("a pipe can be read only once; give a file")
        self._pipe_is_spent = True
        return self._after_header

    def _read_end(self, scanner: Scanner, order: Order, indexer: Indexer | None) -> None:
        position, checksum = scanner.position, scanner.checksum
        content = scanner.read_index()
        index = _parse(Index, content)
        if self.damage:
            self.index = self.index or index
            return
        if index.position != position or index.frames != order.next_frame:
            raise DamagedFileError("segments are missing before the index")
        if indexer:
            rebuilt = indexer.finish(position, checksum)
            if records.pack(rebuilt if index.timeline else replace(rebuilt, timeline=None)) != content:
                raise DamagedFileError("the segments are not those that the index describes")
            index = rebuilt
        self.index, self.size = index, scanner.position
        if scanner.peek(1):
            raise DamagedFileError("there are bytes after the index")

    def _located(self, error: DamagedFileError, order: Order) -> LocatedDamageError:
        seconds = f" ({self.seconds(order.last_span.end_pts):.2f} s)" if order.last_span else ""
        return LocatedDamageError.after(f"{order.next_frame} frames{seconds}", error)


def _parse[Record](kind: type[Record], content: bytes) -> Record:
    cursor = Cursor(content)
    record = records.unpack(kind, cursor)
    cursor.finish()
    return record
