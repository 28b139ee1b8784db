"""One opened container: a whole file, or one of several recordings that were joined."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.stream import Discard, Stream

from adatok_cli.video.ending import Ending
from adatok_cli.video.ffmpeg import open_input
from adatok_cli.video.log import logged_errors
from adatok_cli.video.streams import MOST_STILLS, choose_tracks, choose_video, is_cover, video_tracks

_ONLY_LOGS_DAMAGE = {"matroska,webm", "ogg", "nut", "asf"}
_MOST_FAILED_READS = 100
_MOST_PACKETS_AHEAD = 300


class Part:
    """`packets` yields those of the chosen streams, and in its place the cause of any damage."""

    def __init__(
        self,
        source: Path | BinaryIO,
        stack: ExitStack,
        *,
        audio: bool,
        earlier_video_id: int | None = None,
        probe_bytes: int = 0,
    ) -> None:
        """A later part may be without video, and keeps to the earlier one's where it has that too.

        `probe_bytes` is how far into a file to look for streams, where FFmpeg's few seconds are not enough.
        """
        self.source = source
        probing = {"probesize": str(probe_bytes), "analyzeduration": str(1 << 50), "fflags": "+nobuffer"}
        with logged_errors() as logs:
            self.container, self.pipe = open_input(source, stack, probing if probe_bytes else None)
        self.logged_on_opening = _logged_damage(logs)  # opening reads ahead
        self.format = self.container.format.name.split(",")[0]
        # Guessed stamps come out in coding order, and would hide the decoder's better ones.
        self.container.flags &= ~cast(int, av.container.Flags.gen_pts.value)
        if probe_bytes:  # what was probed is not held in memory
            self.container.seek(0, unsupported_byte_offset=True)
        elif self.logged_on_opening and not self.pipe:
            with suppress(av.FFmpegError):  # to meet the damage again, in its place
                self.container.seek(self.container.start_time or 0)
        self.packets = self._demux()
        # They refer back to this part, and a cycle would keep the decoder's pictures until the collector next runs.
        stack.callback(setattr, self, "packets", iter(()))
        videos = video_tracks(self.container)
        self.video = next((stream for stream in videos if stream.id == earlier_video_id), None)
        if self.video is None and (videos or earlier_video_id is None):
            self.video = choose_video(self.container, self._count_pictures(videos))
        self.carried, self.left_out = choose_tracks(self.container, self.video, audio)
        self.covers = self.first_packets([stream for stream in self.container.streams if is_cover(stream)])
        for stream in self.container.streams:
            if stream is not self.video and stream not in self.carried:
                stream.discard = Discard.all
        self.ending = Ending(self.format, self.video, self.carried) if self.video else None

    @property
    def ends_early(self) -> bool:
        return bool(self.ending and self.ending.is_early(self.pipe.bytes_passed if self.pipe else self.container.size))

    def seek(self, ticks: int) -> None:
        self.container.seek(ticks, stream=self.video)
        self.packets = self._demux()

    def first_packets(self, streams: list[Stream]) -> dict[Stream, av.Packet]:
        """Of those streams that begin soon. The packets still come in their turn."""
        firsts: dict[Stream, av.Packet] = {}
        for count, packet in enumerate(self._peek(lambda: len(firsts) < len(streams))):
            if packet.stream in streams:
                firsts.setdefault(packet.stream, packet)
            if count >= _MOST_PACKETS_AHEAD:
                break
        return firsts

    def _count_pictures(self, videos: list[av.VideoStream]) -> Counter[int]:
        """By stream index, far enough to tell a film from a still. Only some formats say how many there are."""
        counts: Counter[int] = Counter()
        if len(videos) > 1:
            for total, packet in enumerate(self._peek(lambda: any(counts[v.index] <= MOST_STILLS for v in videos))):
                counts[packet.stream_index] += packet.stream in videos
                if counts.total() >= _MOST_PACKETS_AHEAD or total >= 10 * _MOST_PACKETS_AHEAD:
                    break
        return counts

    def _peek(self, wants_more: Callable[[], bool]) -> Iterator[av.Packet]:
        seen: list[av.Packet | str] = []
        rest, self.packets = self.packets, chain(seen, self.packets)
        while wants_more() and (packet := next(rest, None)) is not None:
            seen.append(packet)
            if isinstance(packet, av.Packet):
                yield packet

    def _demux(self) -> Iterator[av.Packet | str]:
        packets = self.container.demux()
        needs_log = self.container.format.name in _ONLY_LOGS_DAMAGE
        failed_reads = 0
        while failed_reads < _MOST_FAILED_READS:
            try:
                with ExitStack() as listening:
                    logs = listening.enter_context(logged_errors()) if needs_log else []
                    packet = next(packets, None)
                cause, failed_reads = _logged_damage(logs), 0
            except av.FFmpegError as error:
                cause, failed_reads = str(error.strerror).lower(), failed_reads + 1
                packets = self.container.demux()
            except IndexError:  # past the last packet, PyAV trips over a stream that began after opening
                cause = packet = None
            if self.pipe:
                self.pipe.raise_failure()
            if cause:
                yield cause
            if failed_reads:
                continue
            if packet is None:
                return
            if packet.size:  # an empty one would end the decoder
                yield packet


def _logged_damage(logs: list[tuple[int, str, str]]) -> str | None:
    return next((message.strip().lower() for _, name, message in logs if name in _ONLY_LOGS_DAMAGE), None)
