"""Finds a cut that falls between a file's packets, which no demuxer reports."""

import math
from collections.abc import Sequence

import av
from av.stream import Stream

_AVI_UNKNOWN_LENGTH = 1 << 30
_AVI_INDEX_ENTRY_BYTES = 16
_MXF_MOST_DELAY = 4  # frames by which decoding times may lag
_TRANSPORT_PACKET_BYTES = (188, 192, 204)


class Ending:
    """Follows the video's packets, to hold the last one against what the format says of the file's length."""

    def __init__(self, format_name: str, video: Stream, carried: Sequence[Stream]) -> None:
        self._format, self._video, self._carried = format_name, video, carried
        self._position: int | None = None
        self._bytes = self._dts = 0
        self._spacing = 0  # divides the distance between any two packets

    def follow(self, packet: av.Packet) -> None:
        if packet.pos is None:
            return
        if self._position is not None:
            self._spacing = math.gcd(self._spacing, packet.pos - self._position)
        self._position, self._bytes, self._dts = packet.pos, packet.size, packet.dts or 0

    def is_early(self, file_bytes: int | None) -> bool:
        if self._position is None or file_bytes is None:
            return False
        rest = file_bytes - self._position
        match self._format:
            case "mov":
                indexes = [stream.index_entries for stream in (self._video, *self._carried)]
                return any(index[-1].pos + index[-1].size > file_bytes for index in indexes if len(index))
            case "avi" if self._video.frames < _AVI_UNKNOWN_LENGTH:
                # Frames that yield no packet may be repeats, but then each has an entry in the closing index.
                return rest - self._bytes < (self._video.frames - self._dts - 1) * _AVI_INDEX_ENTRY_BYTES
            case "mxf":
                return self._dts + _MXF_MOST_DELAY < (self._video.duration or 0)
            case "mpegts":
                sizes = [size for size in _TRANSPORT_PACKET_BYTES if self._spacing % size == 0]
                return all(rest % size for size in sizes or _TRANSPORT_PACKET_BYTES)
            case "yuv4mpegpipe":
                return rest > self._bytes
        return False
