"""One video file as timed pictures and packets, with its damage found."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from itertools import chain, takewhile
from pathlib import Path
from typing import BinaryIO, cast

import av

from adatok_cli.media import Packet, Track
from adatok_cli.video.damage import Damage, LeadIn
from adatok_cli.video.ending import Ending
from adatok_cli.video.ffmpeg import open_input
from adatok_cli.video.log import logged_errors
from adatok_cli.video.streams import choose_tracks, choose_video, prepare_decoder
from adatok_cli.video.timeline import Clock, Item, Timed
from adatok_cli.video.tracks import describe_track, side_data_of

DEFAULT_RATE = Fraction(25)

_SEEKS_EXACTLY = {"mov", "matroska", "avi"}
_MADE_FOR_JOINING = {"mpegts", "mpeg"}
_ONLY_LOGS_DAMAGE = {"matroska,webm", "ogg", "nut", "asf"}
_LONGEST_CUE_SECONDS = 60
_MOST_FAILED_READS = 100
_MOST_PACKETS_AHEAD = 300


class FileSource:
    def __init__(
        self, source: Path | BinaryIO, stack: ExitStack, *, audio: bool, salvage: bool, threads: int, notices: list[str]
    ) -> None:
        with logged_errors() as logs:
            self.container, self._pipe = open_input(source, stack)
        self._logged_on_opening = _logged_damage(logs)  # opening reads ahead
        self._format = self.container.format.name.split(",")[0]
        # Guessed stamps come out in coding order, and would hide the decoder's better ones.
        self.container.flags &= ~cast(int, av.container.Flags.gen_pts.value)
        self._notices = notices
        self.video = choose_video(self.container)
        self._carried = choose_tracks(self.container, self.video, audio, notices)
        if self._logged_on_opening and not self._pipe:
            with suppress(av.FFmpegError):  # to meet the damage again, in its place
                self.container.seek(self.container.start_time or 0)
        self._packets = self._demux()
        self.tracks = self._describe_tracks()
        self.time_base = self.video.time_base or 1 / DEFAULT_RATE
        self.frame_rate = self.video.guessed_rate or self.video.average_rate or DEFAULT_RATE
        self.is_pipe = bool(self._pipe)
        # Each thread delays a frame, and what a live source has sent must soon be on disk.
        prepare_decoder(self.video, min(threads, max(1, int(self.frame_rate))) if self.is_pipe else threads)
        self.start_seconds = Fraction(self.container.start_time or 0, av.time_base)
        self.video_start_seconds = (self.video.start_time or 0) * self.time_base
        self.duration_seconds = self.container.duration / av.time_base if self.container.duration else None
        self.expected_frames = self.video.frames or None
        self.damage = Damage(salvage, self.start_seconds)
        splices: list[Fraction] = []
        self._clocks = {
            stream.index: Clock(
                cast(Fraction, stream.time_base), splices, closes_gaps=self._format in _MADE_FOR_JOINING
            )
            for stream in (self.video, *self._carried)
        }
        self._ending = Ending(self._format, self.video, self._carried)
        self._lead_in = LeadIn()
        self._suspicion: str | None = None

    @property
    def sound_starts_seconds(self) -> list[Fraction]:
        return [
            stream.start_time * track.time_base
            for stream, track in zip(self._carried, self.tracks, strict=True)
            if track.kind == "audio" and stream.start_time is not None
        ]

    def seek(self, seconds: Fraction, *, roughly: bool) -> None:
        """Skip some of what precedes `seconds`, where the format has an index to trust. `roughly` may skip more."""
        early = seconds - 1  # sound is stored a little ahead of its frames
        if early <= self.start_seconds or not (roughly or self._format in _SEEKS_EXACTLY) or self._pipe:
            return

        with suppress(av.FFmpegError):  # reading from the top gets there too
            cues = self._cues_before(early) if any(track.kind == "subtitle" for track in self.tracks) else {}
            self._jump(early)
            unseen = (packet for packet in self._packets if isinstance(packet, str) or packet.pos not in cues)
            self._packets = chain(cues.values(), unseen)

    def _cues_before(self, seconds: Fraction) -> dict[int | None, av.Packet]:
        """Subtitles that may still be on the screen, by their place in the file. Decodes nothing."""
        self._jump(max(seconds - _LONGEST_CUE_SECONDS, self.start_seconds))
        packets = (packet for packet in self._packets if isinstance(packet, av.Packet))
        earlier = takewhile(lambda p: p.stream is not self.video or (p.pts or 0) * p.time_base < seconds, packets)
        return {packet.pos: packet for packet in earlier if packet.stream.type == "subtitle"}

    def _jump(self, seconds: Fraction) -> None:
        self.container.seek(int(seconds / self.time_base), stream=self.video)
        self._packets, self._lead_in = self._demux(), LeadIn(is_a_loss=False)

    def items(self) -> Iterator[Item]:
        numbers = {stream.index: number for number, stream in enumerate(self._carried)}
        for packet in self._packets:
            if isinstance(packet, str):
                self.damage.report(packet)
                continue
            # A transport stream flags every join of two recordings; real losses show in the decoder.
            if packet.is_corrupt and self._format != "mpegts":
                self.damage.report("a packet is incomplete")
            if packet.stream.index == self.video.index:
                if self._suspicion:
                    self.damage.report(self._suspicion)
                self._suspicion = None
                self._ending.follow(packet)
                yield from self._decode(packet)
            elif not (packet.is_discard and (packet.pts or 0) >= 0):  # past the end of an edit
                yield self._carry(packet, numbers[packet.stream.index])
        yield from self._decode(None)
        if self._ending.is_early(self._pipe.bytes_passed if self._pipe else self.container.size):
            self.damage.report("the file ends early")
        elif self._logged_on_opening and not self.damage.was_found:
            self.damage.report(self._logged_on_opening)
        elif self._suspicion and self.is_pipe:  # its producer died
            self.damage.report(self._suspicion)
        elif self._suspicion:
            self._notices.append("the recording stops in the middle of a frame, so its last frames are damaged")

    def _demux(self) -> Iterator[av.Packet | str]:
        """Packets, and in its place the cause of any damage."""
        packets = self.container.demux(self.video, *self._carried)
        failed_reads = 0
        while failed_reads < _MOST_FAILED_READS:
            try:
                with logged_errors() as logs:
                    packet = next(packets, None)
                cause, failed_reads = _logged_damage(logs), 0
            except av.FFmpegError as error:
                cause, failed_reads = str(error.strerror).lower(), failed_reads + 1
                packets = self.container.demux(self.video, *self._carried)
            if self._pipe:
                self._pipe.raise_failure()
            if cause:
                yield cause
            if failed_reads:
                continue
            if packet is None:
                return
            if packet.size:  # an empty one would end the decoder
                yield packet

    def _describe_tracks(self) -> tuple[Track, ...]:
        """Looks ahead for each sound track's first packet, which holds parameters that some formats leave out."""
        awaited = {stream.index for stream in self._carried if stream.type == "audio"}
        samples: dict[int, bytes] = {}
        seen: list[av.Packet | str] = []
        while awaited and len(seen) < _MOST_PACKETS_AHEAD and (packet := next(self._packets, None)) is not None:
            seen.append(packet)
            if isinstance(packet, av.Packet) and packet.stream.index in awaited:
                awaited.remove(packet.stream.index)
                samples[packet.stream.index] = bytes(packet)
        self._packets = chain(seen, self._packets)
        return tuple(describe_track(stream, samples.get(stream.index, b"")) for stream in self._carried)

    def _decode(self, packet: av.Packet | None) -> Iterator[Timed]:
        is_lead_in = self._lead_in.includes(packet)
        try:
            pictures = self.video.decode(packet)
        except av.FFmpegError:
            pictures = []
            if not is_lead_in:
                self._report_frame("a frame does not decode")
        for picture in pictures:
            if picture.is_corrupt and is_lead_in:
                continue
            if picture.is_corrupt:
                self._report_frame("a frame decodes with errors")
            if lost := self._lead_in.end(picture):
                self._notices.append(f"its first {lost} frames depend on earlier ones, and no player can show them")
            nominal = picture.duration or max(1, round(1 / (self.frame_rate * self.time_base)))
            pts = self._clocks[self.video.index].stamp(picture.best_effort_timestamp, nominal)
            heals = picture.key_frame and not picture.is_corrupt
            self.damage.count(pts * self.time_base, (pts + nominal) * self.time_base, heals=heals)
            yield Timed(picture, pts, max(picture.duration or 0, 0))

    def _report_frame(self, cause: str) -> None:
        if self._format == "mpegts":
            self._suspicion = cause  # harmless if no frame follows: recorders stop wherever they are
        else:
            self.damage.report(cause)

    def _carry(self, packet: av.Packet, track: int) -> Packet:
        duration = max(packet.duration or 0, 0)
        pts = packet.dts if packet.pts is None else packet.pts
        if pts is None or self.tracks[track].kind == "audio":  # subtitles are too sparse to show a join
            pts = self._clocks[packet.stream.index].stamp(pts, duration)
        return Packet(track, pts, pts, duration, bytes(packet), side_data_of(packet))


def _logged_damage(logs: list[tuple[int, str, str]]) -> str | None:
    return next((message.strip().lower() for _, name, message in logs if name in _ONLY_LOGS_DAMAGE), None)
