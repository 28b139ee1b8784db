"""The zstd frames that a file is made of, read from a file or a pipe."""

import io
import struct
import threading
import zlib
from compression import zstd
from pathlib import Path
from typing import BinaryIO

from adatok_cli.container.header import FORMAT_VERSION
from adatok_cli.core.errors import DamagedFileError, FormatError

# Both marks begin skippable frames, which zstd passes over.
_SIGNATURE = struct.pack("<II6s", 0x184D2A5A, 7, b"adatok")
INDEX_MARK = struct.pack("<I", 0x184D2A5B)
OPENING = _SIGNATURE + bytes([FORMAT_VERSION])
MAX_INDEX_BYTES = 64 << 20
FRAME_OVERHEAD_BYTES = 13  # the least that a checksummed zstd frame adds

_READ_BYTES = 1 << 16
_MAX_FRAME_HEADER_BYTES = 18
# RFC 8878, section 3.1.1
_FRAME_MARK = struct.pack("<I", 0xFD2FB528)
_HAS_CHECKSUM, _SINGLE_SEGMENT = 1 << 2, 1 << 5  # bits of the descriptor, which follows the mark
_RLE_BLOCK = 1


def compress(content: bytes) -> bytes:
    # Most content is entropy-coded already, so a level above the default would only take longer.
    return zstd.compress(content, options={zstd.CompressionParameter.checksum_flag: True})


def frame_index(content: bytes) -> bytes:
    """A skippable frame that ends with its own checksum and length, so that it can be found from the end."""
    length = struct.pack("<I", len(content) + 8)
    return INDEX_MARK + length + content + struct.pack("<I", zlib.crc32(content)) + length


class Source:
    """The bytes of a file or a pipe, which several scanners may read from different threads."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._lock = threading.Lock()
        self._origin = stream.tell() if stream.seekable() else 0
        self.size = stream.seek(0, io.SEEK_END) - self._origin if stream.seekable() else None

    def read(self, position: int, count: int) -> bytes:
        """A pipe can only be read in order."""
        try:
            with self._lock:
                if self.size is not None:
                    self._stream.seek(self._origin + position)
                return self._stream.read(count)
        except OSError as error:
            raise unreadable(error) from error


def unreadable(error: OSError) -> FormatError:
    return FormatError(f"cannot be read ({error.strerror or error}); check the name and its permissions")


class Scanner:
    """Reads frames forwards. A read that fails does not move on, so that `find_frame` can look for the next."""

    def __init__(self, source: Source, position: int = 0, checksum: int = 0) -> None:
        self._source = source
        self._buffer = bytearray()
        self.position = position
        self.checksum = checksum  # CRC-32 of the bytes passed

    def peek(self, count: int) -> bytes:
        """The next bytes; fewer at the end."""
        self._fill(count)
        return bytes(self._buffer[:count])

    def read_opening(self) -> int:
        """Check the signature, and give the format version."""
        opening = self.peek(len(OPENING))
        if not opening:
            raise FormatError("is empty; give a file that adatok encode wrote")
        if not _SIGNATURE.startswith(opening[: len(_SIGNATURE)]):
            raise FormatError("is not an .adatok file; give a file that adatok encode wrote")
        if not 1 <= (version := self._bytes(len(_SIGNATURE), 1)[0]) <= FORMAT_VERSION:
            raise FormatError(
                f"has format version {version}, and this release reads 1 to {FORMAT_VERSION}; upgrade adatok"
            )
        self._pass(len(OPENING))
        return version

    def read_content(self, limit_bytes: int) -> bytes:
        """Check and decompress one zstd frame."""
        if self._bytes(0, 4) != _FRAME_MARK:
            raise DamagedFileError("a part does not begin where it should")
        self._bytes(0, FRAME_OVERHEAD_BYTES)
        start = self.peek(_MAX_FRAME_HEADER_BYTES)
        try:
            descriptor, size = start[len(_FRAME_MARK)], zstd.get_frame_info(start).decompressed_size
            if not descriptor & _HAS_CHECKSUM or size == 0:
                raise DamagedFileError("a part has no checksum or no content")
            if size is None or size > limit_bytes:
                raise DamagedFileError(f"a part claims more than the limit of {limit_bytes} bytes")
            length = self._frame_length(_frame_header_bytes(descriptor), size)
            decompressor = zstd.ZstdDecompressor()
            content = decompressor.decompress(self._bytes(0, length), max_length=size + 1)  # the size is only a claim
        except zstd.ZstdError as error:
            raise DamagedFileError("a part fails its checksum") from error
        if not decompressor.eof or len(content) != size:
            raise DamagedFileError("a part is not as long as it claims")
        self._pass(length)
        return content

    def read_index(self) -> bytes:
        """Check the frame that `frame_index` made, and give its content."""
        length = int.from_bytes(self._bytes(4, 4), "little")
        if length > MAX_INDEX_BYTES:
            raise DamagedFileError(f"the index claims more than the limit of {MAX_INDEX_BYTES} bytes")
        frame = self._bytes(0, 8 + length)
        if frame != frame_index(content := bytes(frame[8:-8])):
            raise DamagedFileError("the index fails its checksum")
        self._pass(len(frame))
        return content

    def find_frame(self) -> bool:
        """Move on by at least a byte, to what looks like a segment or the index. False at the end of the file."""
        self._pass(1)
        while len(window := self.peek(_READ_BYTES)) >= 4:
            if found := [at for mark in (_FRAME_MARK, INDEX_MARK) if (at := window.find(mark)) >= 0]:
                self._pass(min(found))
                return True
            self._pass(len(window) - 3)
        return False

    def _frame_length(self, header_bytes: int, content_bytes: int) -> int:
        """Walk the block headers (RFC 8878, section 3.1.1.2), so that no length needs storing beside the frame."""
        length = header_bytes
        for _ in range(content_bytes // 256 + 16):
            block = int.from_bytes(self._bytes(length, 3), "little")
            length += 3 + (1 if block >> 1 & 3 == _RLE_BLOCK else block >> 3)
            if length > content_bytes + content_bytes // 64 + 128:
                break
            if block & 1:
                return length + 4
        raise DamagedFileError("a part is longer than its content allows")

    def _bytes(self, offset: int, count: int) -> bytearray:
        if not self._fill(offset + count):
            raise DamagedFileError("the file ends early")
        return self._buffer[offset : offset + count]

    def _fill(self, count: int) -> bool:
        while (missing := count - len(self._buffer)) > 0:
            # Reading ahead on a pipe would wait for bytes that are not needed yet.
            wanted = missing if self._source.size is None else max(missing, _READ_BYTES)
            if not (data := self._source.read(self.position + len(self._buffer), wanted)):
                return False
            self._buffer += data
        return True

    def _pass(self, count: int) -> None:
        passed = self._buffer[:count]
        self.checksum = zlib.crc32(passed, self.checksum)
        self.position += len(passed)
        del self._buffer[:count]


def _frame_header_bytes(descriptor: int) -> int:
    """Of a zstd frame that states its size: mark, descriptor, window, dictionary and size."""
    window_bytes = 0 if descriptor & _SINGLE_SEGMENT else 1
    return len(_FRAME_MARK) + 1 + window_bytes + (0, 1, 2, 4)[descriptor & 3] + (1 << (descriptor >> 6))


def is_token_file(path: Path) -> bool:
    """Whether it begins as an .adatok file of any version does."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return stream.read(len(OPENING) - 1) == OPENING[:-1]
