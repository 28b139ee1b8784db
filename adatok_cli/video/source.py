"""One video file as timed pictures and packets, with its damage found."""

from collections.abc import Iterator
from contextlib import ExitStack, suppress
from fractions import Fraction
from functools import partial
from itertools import chain, takewhile
from pathlib import Path
from typing import BinaryIO, cast

import av

from adatok_cli.core.media import Packet
from adatok_cli.video.attachments import attachments_of
from adatok_cli.video.clock import VIDEO, Clock, Read
from adatok_cli.video.damage import Damage, LeadIn
from adatok_cli.video.demux import Demuxer
from adatok_cli.video.ffmpeg import fraction
from adatok_cli.video.notices import note_once
from adatok_cli.video.streams import prepare_decoder
from adatok_cli.video.timeline import Item, Timed
from adatok_cli.video.tracks import side_data_of

DEFAULT_RATE = Fraction(25)

_SEEKS_EXACTLY = {"mov", "matroska", "avi"}
_HAS_PARAMETERS_IN_HEADER = {"mov", "asf"}
_LONGEST_CUE_SECONDS = 60
_BREAK_PACKETS = 3  # a demuxer flags a break in a transport stream up to this many frames before it
_CUT_FRAME_NOTICE = "the recording stops in the middle of a frame, so its last frames are damaged"


class FileSource:
    """`container` and `video` are those of the first recording, where several were joined."""

    def __init__(
        self, source: Path | BinaryIO, stack: ExitStack, *, audio: bool, salvage: bool, threads: int, notices: list[str]
    ) -> None:
        self._note = partial(note_once, notices)
        self._demuxer = demuxer = Demuxer(source, stack, audio=audio, notices=notices)
        self._part = demuxer.first
        self._format, self.container = self._part.format, self._part.container
        self.video = cast(av.VideoStream, self._part.video)
        self.tracks = tuple(demuxer.tracks)
        self.attachments = attachments_of(self.container, self._part.covers)
        self.time_base = fraction(self.video.time_base) or 1 / DEFAULT_RATE
        self.frame_rate = fraction(self.video.guessed_rate or self.video.average_rate) or DEFAULT_RATE
        self.is_pipe = demuxer.is_pipe and bool(self._part.pipe)
        # Each thread delays a frame, and what a live source has sent must soon be on disk.
        self._threads = min(threads, max(1, int(self.frame_rate))) if self.is_pipe else threads
        self._decoder = self.video.codec_context
        prepare_decoder(self._decoder, self._threads)
        self.start_seconds = Fraction(self.container.start_time or 0, av.time_base)
        self.video_start_seconds = (self.video.start_time or 0) * self.time_base
        self.sound_starts_seconds = demuxer.sound_starts_seconds
        self.duration_seconds = self.container.duration / av.time_base if self.container.duration else None
        self.expected_frames = self.video.frames or None
        if demuxer.frames:
            self.duration_seconds, self.expected_frames = float(demuxer.frames / self.frame_rate), demuxer.frames
        self.damage = Damage(salvage, self.start_seconds)
        self._ends = dict.fromkeys(range(len(self.tracks)), 0) | {VIDEO: 0}  # ticks, for what has no stamp
        self._lead_in = LeadIn()
        self._suspicion: str | None = None
        self._recording, self._stream_id = 0, self.video.id
        self._packets_since_break = _BREAK_PACKETS

    def seek(self, seconds: Fraction, *, roughly: bool) -> None:
        """Skip some of what precedes `seconds`, where the format has an index to trust. `roughly` may skip more."""
        early = seconds - 1  # sound is stored a little ahead of its frames
        if early <= self.start_seconds or not (roughly or self._format in _SEEKS_EXACTLY) or self._part.pipe:
            return
        if self._demuxer.is_joined:  # an index knows only its own recording
            return

        with suppress(av.FFmpegError):  # reading from the top gets there too
            cues = self._cues_before(early) if any(track.kind == "subtitle" for track in self.tracks) else {}
            self._jump(early)
            unseen = (packet for packet in self._part.packets if isinstance(packet, str) or packet.pos not in cues)
            self._part.packets = chain(cues.values(), unseen)

    def _cues_before(self, seconds: Fraction) -> dict[int | None, av.Packet]:
        """Subtitles that may still be on the screen, by their place in the file. Decodes nothing."""
        self._jump(max(seconds - _LONGEST_CUE_SECONDS, self.start_seconds))
        packets = (packet for packet in self._part.packets if isinstance(packet, av.Packet))
        earlier = takewhile(lambda p: p.stream is not self.video or (p.pts or 0) * p.time_base < seconds, packets)
        return {packet.pos: packet for packet in earlier if packet.stream and packet.stream.type == "subtitle"}

    def _jump(self, seconds: Fraction) -> None:
        self._part.seek(int(seconds / self.time_base))
        self._lead_in = LeadIn(is_a_loss=False)

    def items(self) -> Iterator[Item]:
        clock = Clock(self.tracks, float(1 / self.frame_rate), self._format)
        for read in clock.retime(self._demuxer.reads()):
            if isinstance(read, str):
                self.damage.report(read)
                continue
            packet = read.packet
            # A transport stream flags every join of two recordings; real losses show in the decoder.
            if packet.is_corrupt and self._format != "mpegts":
                self.damage.report("a packet is incomplete")
                if self.is_pipe:  # its producer died, and half a packet would spoil the frames that the decoder holds
                    continue
            if read.lane == VIDEO:
                yield from self._follow_join(read)
                if self._suspicion:
                    self.damage.report(self._suspicion)
                self._suspicion = None
                yield from self._decode(packet)
            elif not (packet.is_discard and (packet.pts or 0) >= 0):  # past the end of an edit
                yield self._carry(read)
        yield from self._decode(None)
        if self._demuxer.ends_early:
            self.damage.report("the file ends early")
        elif self._part.logged_on_opening and not self.damage.was_found:
            self.damage.report(self._part.logged_on_opening)
        elif self._suspicion and self.is_pipe:  # its producer died
            self.damage.report(self._suspicion)
        elif self._suspicion:
            self._note(_CUT_FRAME_NOTICE)

    def _follow_join(self, read: Read) -> Iterator[Timed]:
        """Another recording gets a decoder of its own, so that none of its frames is built on the earlier one's."""
        offered = cast(av.VideoCodecContext, read.decoder)
        name = offered.name
        is_broken = read.recording != self._recording or self._packets_since_break < _BREAK_PACKETS
        has_own_header = read.recording != self._recording and self._format in _HAS_PARAMETERS_IN_HEADER
        is_renamed = (read.stream_id, name) != (self._stream_id, self._decoder.name)
        is_another = (is_broken and read.follows_jump) or has_own_header or is_renamed
        self._recording, self._stream_id = read.recording, read.stream_id
        self._packets_since_break = 0 if read.packet.is_corrupt else self._packets_since_break + 1
        if not is_another:
            return
        yield from self._decode(None)
        if self._suspicion:
            self._note(_CUT_FRAME_NOTICE)
        self._decoder = cast(av.VideoCodecContext, av.CodecContext.create(name, "r")) if offered.is_open else offered
        prepare_decoder(self._decoder, self._threads)
        self._suspicion, self._lead_in = None, LeadIn()

    def _decode(self, packet: av.Packet | None) -> Iterator[Timed]:
        is_lead_in = self._lead_in.includes(packet)
        try:
            pictures = self._decoder.decode(packet)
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
                which = "its" if self._decoder is self.video.codec_context else "a later recording's"
                self._note(f"{which} first {lost} frames depend on earlier ones, and no player can show them")
            picture.time_base = self.time_base
            nominal = picture.duration or max(1, round(1 / (self.frame_rate * self.time_base)))
            pts = self._ends[VIDEO] if picture.best_effort_timestamp is None else picture.best_effort_timestamp
            self._ends[VIDEO] = pts + nominal
            heals = picture.key_frame and not picture.is_corrupt
            self.damage.count(pts * self.time_base, (pts + nominal) * self.time_base, heals=heals)
            yield Timed(picture, pts, max(picture.duration or 0, 0))

    def _report_frame(self, cause: str) -> None:
        if self._format == "mpegts":
            self._suspicion = cause  # harmless if no frame follows: recorders stop wherever they are
        else:
            self.damage.report(cause)

    def _carry(self, read: Read) -> Packet:
        packet, track = read.packet, self.tracks[read.lane]
        duration = max(packet.duration or 0, 0)
        pts = packet.dts if packet.pts is None else packet.pts
        if pts is None:  # sound follows on; anything else belongs to the frames around it
            now = round(self._ends[VIDEO] * self.time_base / track.time_base)
            pts = self._ends[read.lane] if track.kind == "audio" else now
        self._ends[read.lane] = pts + duration
        return Packet(read.lane, pts, pts, duration, bytes(packet), side_data_of(packet), read.form)
