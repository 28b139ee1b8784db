"""Sound, subtitle and data tracks: describing them, then copying or converting them into an output file."""

from dataclasses import replace
from fractions import Fraction
from functools import partial
from io import BytesIO
from typing import Any, cast

import av
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.stream import Disposition, Stream

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Packet, SoundForm, Track
from adatok_cli.video.conversion import SoundConverter, add_sound_encoder, encoder_to_follow
from adatok_cli.video.data import GOPRO, RENAMEABLE, add_data_stream
from adatok_cli.video.describe import kept_tags
from adatok_cli.video.ffmpeg import fraction
from adatok_cli.video.forms import decoder_for
from adatok_cli.video.log import MUTED
from adatok_cli.video.notices import note_once
from adatok_cli.video.streams import codec_of

# PyAV hands over a codec's parameters only from one stream to another, so they travel as a file with one packet.
_SETUP_FORMATS = ("matroska", "wav", "mov", "nut")
_MOST_SAMPLE_BYTES = 4096
_BLANK_PACKET = bytes(48)  # demuxers refuse a file with no packet
_SIDE_DATA = ("skip_samples", "webvtt_identifier", "webvtt_settings", "subtitle_position")

# FFmpeg would put more than these in MP4, such as Vorbis and PCM, but few players would play the result.
_MP4_CODECS = {"aac", "mp3", "mp2", "ac3", "eac3", "dts", "opus", "flac", "alac", "mov_text", "dvd_subtitle"}
# By output format: the encoders for lossless sound, for other sound, and for text.
_ENCODERS = {
    "mp4": ("flac", "aac", "mov_text"),
    "mov": ("alac", "aac", "mov_text"),
    "matroska": ("flac", "aac", "ass"),
    "webm": ("libopus", "libopus", "webvtt"),
}
_NAMES_ITS_CHANNELS = {"ac3", "eac3", "dts", "mp2", "mp3"}  # in each packet, and players of Matroska follow that


def describe_track(stream: Stream, first_packet: bytes, form: SoundForm | None) -> Track:
    """`form` is that of a sound track's first packet."""
    codec, time_base = codec_of(stream), fraction(stream.time_base)
    tags, disposition = kept_tags(stream.metadata), int(stream.disposition)
    if stream.type == "data":  # programs that read a camera's sensors find the track by its handler
        handler = {name: value for name, value in stream.metadata.items() if name == "handler_name"}
        return Track("data", codec, time_base, disposition=disposition, tags=tags | handler)
    sample = first_packet[:_MOST_SAMPLE_BYTES] or _BLANK_PACKET
    setup = next(filter(None, (_one_packet_file(stream, sample, name) for name in _SETUP_FORMATS)), b"")
    if form:
        return Track("audio", codec, time_base, form.sample_rate, form.layout, setup, disposition, tags)
    return Track("subtitle", codec, time_base, setup=setup, disposition=disposition, tags=tags)


def side_data_of(packet: av.Packet) -> tuple[tuple[str, bytes], ...]:
    return tuple((data.data_type, bytes(data)) for data in packet.iter_sidedata() if data.data_type in _SIDE_DATA)


class TrackWriter:
    """Copies one track into `output`, or converts it if the format cannot hold it, and says so."""

    def __init__(
        self, output: OutputContainer, track: Track, number: int, notices: list[str], *, can_rename: bool
    ) -> None:
        """`can_rename` says whether the finished file can be changed, which some data tracks need."""
        self._output, self._track, self._note = output, track, partial(note_once, notices)
        self._name = f"{track.kind} track {number} ({track.codec})"
        self._last_dts: int | None = None
        self._decoder: Any = None
        self._form: SoundForm | None = None  # that the decoder is for
        self._converter: SoundConverter | None = None
        self._first_adts: bytes | None = None
        self._stream: Any = None
        if track.kind == "data":
            self._start_data(can_rename)
        elif (template := _template(track)) and self._can_copy(template):
            self._stream = output.add_stream_from_template(template)
            if track.kind == "audio":  # a setup counts the channels, but may not name them
                parameters = self._stream.codec_context
                parameters.sample_rate, parameters.layout = track.sample_rate, track.layout
        else:
            self._start_converting()
        if self._stream is not None:
            is_sound = track.kind == "audio"
            self._stream.time_base = (
                Fraction(1, self._stream.codec_context.sample_rate) if is_sound else track.time_base
            )
            self._stream.metadata.update(track.tags)
            self._stream.disposition = track.disposition & ~Disposition.attached_pic

    @property
    def data_code(self) -> str | None:
        """The name of its format, if this is a data track that has been written."""
        return self._track.codec if self._track.kind == "data" and self._last_dts is not None else None

    def write(self, packet: Packet) -> None:
        if self._stream is None or not packet.data:
            return
        if self._track.kind == "audio":
            self._write_sound(packet)
        elif self._decoder is None:
            self._mux(_coded(packet, self._track))
        elif decoded := self._decode(coded := _coded(packet, self._track)):
            cue = self._stream.codec_context.encode_subtitle(decoded)
            cue.pts, cue.dts, cue.duration, cue.time_base = coded.pts, coded.pts, coded.duration, coded.time_base
            self._mux(cue)

    def finish(self) -> None:
        if self._converter:
            self._convert([*self._decode(None), None])

    def _can_copy(self, template: Stream) -> bool:
        format_name, track = self._output.format.name, self._track
        is_playable = format_name != "mp4" or track.codec in _MP4_CODECS
        is_steady = all(map(self._can_hold, track.later_forms))
        return is_playable and is_steady and bool(_one_packet_file(template, _BLANK_PACKET, format_name))

    def _can_hold(self, form: SoundForm) -> bool:
        """Whether packets in another form can be copied into the track all the same."""
        track = self._track
        is_free = self._output.format.name == "matroska" and track.codec in _NAMES_ITS_CHANNELS
        return is_free and (form.codec, form.sample_rate) == (track.codec, track.sample_rate)

    def _start_data(self, can_rename: bool) -> None:
        format_name, codec = self._output.format.name, self._track.codec
        if format_name in ("mp4", "mov") and (codec == GOPRO or (can_rename and codec in RENAMEABLE)):
            self._stream = add_data_stream(self._output)
        else:
            remedy = (
                "decode to an .mp4 file to get it" if codec in {GOPRO, *RENAMEABLE} else "the .adatok file keeps it"
            )
            self._note(f"{self._name} is left out, as it cannot be written to {format_name}; {remedy}")

    def _start_converting(self) -> None:
        format_name = self._output.format.name
        lossless, lossy, text = _ENCODERS[format_name]
        decoder = _decoder_for(self._track, None)
        if self._track.kind == "audio":
            encoder = av.Codec(lossless if decoder.codec.lossless or self._track.codec[:3] == "pcm" else lossy, "w")
            self._stream = add_sound_encoder(self._output, encoder, self._track)
            self._converter = SoundConverter(self._stream.codec_context)
        elif decoder.codec.text_sub:
            encoder = av.Codec(text, "w")
            decoder.open()
            self._stream = self._output.add_stream(text, time_base=self._track.time_base)
            self._stream.codec_context.subtitle_header = decoder.subtitle_header
        else:
            remedy = "" if format_name == "matroska" else "; decode to .mkv to get it"
            self._note(f"{self._name} is left out, as {format_name} cannot hold it{remedy}")
            return
        self._decoder = decoder
        reason = ", as it changes along the way" if self._track.later_forms else f" to suit {format_name}"
        self._note(f"{self._name} is converted to {encoder.canonical_name}{reason}")

    def _write_sound(self, packet: Packet) -> None:
        if not self._converter and self._is_unforeseen(packet):
            if encoder := encoder_to_follow(self._track, self._stream.codec_context.extradata):
                self._converter = SoundConverter(encoder)
                self._note(f"{self._name} changes along the way, and from there is converted to the form it began in")
            else:
                self._note(
                    f"{self._name} changes along the way, and parts may not play; decode from a file, not a pipe"
                )
                if packet.form and packet.form.codec != self._track.codec:
                    return
        if self._converter:
            if self._decoder is None or packet.form != self._form:
                self._convert(self._decode(None) if self._decoder else [])
                self._decoder, self._form = _decoder_for(self._track, packet.form), packet.form
            self._convert(self._decode(_coded(packet, self._track)))
            return
        if self._track.codec == "aac" and self._stream.codec_context.extradata:
            packet = replace(packet, data=packet.data[_adts_bytes(packet.data) :])
        self._mux(_coded(packet, self._track))

    def _is_unforeseen(self, packet: Packet) -> bool:
        """A change that no index announced: there is none on a pipe, and format version 1 marks no forms."""
        if packet.form:
            return not self._can_hold(packet.form)
        if self._track.codec != "aac" or not _adts_bytes(packet.data):
            return False
        rate_and_channels = bytes([packet.data[2] & 0x3D, packet.data[3] & 0xC0])
        self._first_adts = self._first_adts or rate_and_channels
        return rate_and_channels != self._first_adts

    def _decode(self, coded: av.Packet | None) -> Any:
        try:
            return self._decoder.decode(coded) if self._track.kind == "audio" else self._decoder.decode2(coded)
        except av.FFmpegError:
            self._note(f"parts of {self._name} do not decode and are left out")
            return []

    def _convert(self, sounds: list[av.AudioFrame | None]) -> None:
        assert self._converter
        for sound in sounds:
            if sound is not None:
                sound.time_base = self._track.time_base
            for packet in self._converter.convert(sound):
                self._mux(packet)

    def _mux(self, packet: av.Packet) -> None:
        packet.stream = self._stream
        if packet.pts is not None:
            packet.rescale_ts(self._stream.time_base)
            # Muxers refuse times that stand still or step back, as those of real recordings sometimes do.
            packet.pts = packet.dts = packet.pts if self._last_dts is None else max(packet.pts, self._last_dts + 1)
            self._last_dts = packet.dts
        self._output.mux(packet)


def _one_packet_file(stream: Stream, data: bytes, format_name: str) -> bytes:
    """A file with a copy of the stream's parameters, or nothing if the format cannot hold them."""
    file, packet = BytesIO(), _padded(data)
    try:
        with av.open(file, "w", format_name, container_options={"fflags": "+bitexact"}) as output:
            packet.stream, packet.pts, packet.dts = output.add_stream_from_template(stream), 0, 0
            output.mux(packet)
    except (ValueError, av.FFmpegError):
        return b""
    return file.getvalue()


def _template(track: Track) -> Stream | None:
    if not track.setup:
        return None
    options = {"format_whitelist": ",".join(_SETUP_FORMATS), "protocol_whitelist": "none"}
    streams = av.open(BytesIO(track.setup), "r", container_options=options).streams
    if len(streams) != 1 or streams[0].type != track.kind or streams[0].codec_context is None:
        raise VideoError(f"the description of its {track.kind} track is not valid; encode the source again")
    return streams[0]


def _decoder_for(track: Track, form: SoundForm | None) -> Any:
    if not form and (template := _template(track)):
        decoder = cast(av.CodecContext, template.codec_context)
    elif track.kind == "audio":
        decoder = decoder_for(form or SoundForm(track.codec, track.sample_rate, track.layout))
    elif (decoder := av.CodecContext.create(track.codec, "r")).type != track.kind:
        raise VideoError(f"the description of its {track.kind} track is not valid; encode the source again")
    decoder.options = {"pkt_timebase": str(track.time_base), **MUTED}  # for the time of what it trims
    return decoder


def _adts_bytes(data: bytes) -> int:
    """Of the header that broadcast AAC has. Left to strip it, FFmpeg's Matroska muxer corrupts the file."""
    if len(data) <= 9 or data[0] != 0xFF or data[1] & 0xF0 != 0xF0:
        return 0
    has_checksum = not data[1] & 1
    return 9 if has_checksum else 7


def _padded(data: bytes) -> av.Packet:
    packet = av.Packet(len(data))  # a copy, with the zeros after it that FFmpeg reads into
    packet.update(data)
    return packet


def _coded(packet: Packet, track: Track) -> av.Packet:
    coded = _padded(packet.data)
    pts = packet.pts if track.kind == "audio" else max(packet.pts, 0)  # a cue may have begun before a cut
    coded.pts, coded.dts, coded.time_base = pts, pts, track.time_base
    coded.duration = max(packet.pts + packet.duration - pts, 0)
    for name, value in packet.side_data:
        if name in _SIDE_DATA and value:
            data = cast(Any, PacketSideData)(packet_sidedata_type_from_literal(cast(Any, name)), len(value))
            data.update(value)
            coded.set_sidedata(data)
    return coded
