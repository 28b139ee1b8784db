"""Holds sound and subtitle packets until the frames that they go with come by."""

import heapq
import math
from collections import deque
from collections.abc import Iterator

from adatok_cli.core.media import Packet, VideoInfo

_FULL_BYTES = 8 << 20
_FULL_PACKETS = 8192


class PacketQueue:
    """Each track keeps its order, and none holds another up."""

    def __init__(self, info: VideoInfo) -> None:
        self._tick_seconds = [float(track.time_base) for track in info.tracks]
        self._tracks: list[deque[Packet]] = [deque() for _ in info.tracks]
        self._bytes = 0

    @property
    def is_full(self) -> bool:
        """Slides can be minutes apart, so their sound cannot always wait for them."""
        return self._bytes >= _FULL_BYTES or sum(map(len, self._tracks)) >= _FULL_PACKETS

    def add(self, packet: Packet) -> None:
        self._tracks[packet.track].append(packet)
        self._bytes += len(packet.data)

    def take(self, before_seconds: float = math.inf) -> tuple[Packet, ...]:
        """The packets that begin before a time, with the tracks interleaved."""
        packets = tuple(heapq.merge(*(self._due(track, before_seconds) for track in self._tracks), key=self._seconds))
        self._bytes -= sum(len(packet.data) for packet in packets)
        return packets

    def _due(self, track: deque[Packet], before_seconds: float) -> Iterator[Packet]:
        while track and self._seconds(track[0]) < before_seconds:
            yield track.popleft()

    def _seconds(self, packet: Packet) -> float:
        return packet.pts * self._tick_seconds[packet.track]
