"""Sound and subtitle tracks: describing them, then copying or converting them into an output file."""

from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from typing import Any, cast

import av
from av.container import OutputContainer
from av.packet import PacketSideData, packet_sidedata_type_from_literal
from av.stream import Disposition, Stream

from adatok_cli.errors import VideoError
from adatok_cli.media import Packet, Track
from adatok_cli.video.describe import kept_tags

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
_BITS_PER_SECOND_PER_CHANNEL = 96_000


def describe_track(stream: Stream, first_packet: bytes) -> Track:
    context, time_base = stream.codec_context, cast(Fraction, stream.time_base)
    codec = context.codec.canonical_name
    sample = first_packet[:_MOST_SAMPLE_BYTES] or _BLANK_PACKET
    setup = next(filter(None, (_one_packet_file(stream, sample, name) for name in _SETUP_FORMATS)), b"")
    tags, disposition = kept_tags(stream.metadata), int(stream.disposition)
    if isinstance(context, av.AudioCodecContext):
        return Track("audio", codec, time_base, context.sample_rate, context.layout.name, setup, disposition, tags)
    return Track("subtitle", codec, time_base, setup=setup, disposition=disposition, tags=tags)


def side_data_of(packet: av.Packet) -> tuple[tuple[str, bytes], ...]:
    return tuple((data.data_type, bytes(data)) for data in packet.iter_sidedata() if data.data_type in _SIDE_DATA)


class TrackWriter:
    """Copies one track into `output`, or converts it if the format cannot hold it, and says so."""

    def __init__(self, output: OutputContainer, track: Track, number: int, notices: list[str]) -> None:
        self._output, self._track, self._notices = output, track, notices
        self._name = f"{track.kind} track {number} ({track.codec})"
        self._last_dts: int | None = None
        self._decoder: Any = None
        self._stream: Any = None
        format_name = output.format.name
        template = _template(track)
        is_playable = format_name != "mp4" or track.codec in _MP4_CODECS
        if template and is_playable and _one_packet_file(template, _BLANK_PACKET, format_name):
            self._stream = output.add_stream_from_template(template)
            if track.kind == "audio":  # a setup counts the channels, but may not name them
                self._stream.sample_rate, self._stream.layout = track.sample_rate, track.layout
        else:
            self._start_converting(template.codec_context if template else _plain_decoder(track))
        if self._stream is not None:
            is_sound = track.kind == "audio"
            self._stream.time_base = Fraction(1, self._stream.sample_rate) if is_sound else track.time_base
            self._stream.metadata.update(track.tags)
            self._stream.disposition = track.disposition & ~Disposition.attached_pic

    def write(self, packet: Packet) -> None:
        if self._stream is None or not packet.data:
            return
        if self._track.codec == "aac" and self._decoder is None and self._stream.extradata:
            packet = replace(packet, data=_without_adts(packet.data))
        coded = _coded(packet, self._track)
        if self._decoder is None:
            self._mux(coded)
            return
        try:
            decoded = self._decoder.decode(coded) if self._track.kind == "audio" else self._decoder.decode2(coded)
        except av.InvalidDataError:
            notice = f"parts of {self._name} do not decode and are left out"
            self._notices += [] if notice in self._notices else [notice]
            return
        if self._track.kind == "audio":
            self._encode_sound(decoded)
        elif decoded:
            cue = self._stream.codec_context.encode_subtitle(decoded)
            cue.pts, cue.dts, cue.duration, cue.time_base = coded.pts, coded.pts, coded.duration, coded.time_base
            self._mux(cue)

    def finish(self) -> None:
        if self._decoder is not None and self._track.kind == "audio":
            self._encode_sound([*self._decoder.decode(None), None])

    def _start_converting(self, decoder: Any) -> None:
        format_name = self._output.format.name
        lossless, lossy, text = _ENCODERS[format_name]
        decoder.options = {"pkt_timebase": str(self._track.time_base)}  # for the time of what it trims
        if self._track.kind == "audio":
            encoder = av.Codec(lossless if decoder.codec.lossless or self._track.codec[:3] == "pcm" else lossy, "w")
            self._stream = _add_sound_encoder(self._output, encoder, self._track)
        elif decoder.codec.text_sub:
            encoder = av.Codec(text, "w")
            decoder.open()
            self._stream = self._output.add_stream(text, time_base=self._track.time_base)
            self._stream.codec_context.subtitle_header = decoder.subtitle_header
        else:
            remedy = "" if format_name == "matroska" else "; decode to .mkv to get it"
            self._notices.append(f"{self._name} is left out, as {format_name} cannot hold it{remedy}")
            return
        self._decoder = decoder
        self._notices.append(f"{self._name} is converted to {encoder.canonical_name} to suit {format_name}")

    def _encode_sound(self, sounds: list[av.AudioFrame | None]) -> None:
        for sound in sounds:
            if sound is not None:
                sound.time_base = self._track.time_base
            for packet in self._stream.encode(sound):
                self._mux(packet)

    def _mux(self, packet: av.Packet) -> None:
        packet.stream = self._stream
        if packet.pts is not None:
            packet.rescale_ts(av.AVRational(*self._stream.time_base.as_integer_ratio()))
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
    streams = av.open(BytesIO(track.setup), "r", container_options=options, metadata_errors="replace").streams
    if len(streams) != 1 or streams[0].type != track.kind or streams[0].codec_context is None:
        raise VideoError(f"the description of its {track.kind} track is not valid; encode the source again")
    return streams[0]


def _plain_decoder(track: Track) -> av.CodecContext:
    decoder = av.CodecContext.create(track.codec, "r")
    if decoder.type != track.kind:
        raise VideoError(f"the description of its {track.kind} track is not valid; encode the source again")
    if isinstance(decoder, av.AudioCodecContext):
        decoder.sample_rate, decoder.layout = track.sample_rate, av.AudioLayout(track.layout)
    return decoder


def _add_sound_encoder(output: OutputContainer, encoder: av.Codec, track: Track) -> Stream:
    rates = sorted(encoder.audio_rates or [track.sample_rate])
    rate = next((rate for rate in rates if rate >= track.sample_rate), rates[-1])
    channels = av.AudioLayout(track.layout).nb_channels
    stream = cast(av.AudioStream, output.add_stream(encoder.name, rate, layout=f"{channels}c"))
    if encoder.lossless:
        stream.format = "s32" if encoder.name == "flac" else "s32p"
    else:
        stream.bit_rate = _BITS_PER_SECOND_PER_CHANNEL * channels
    return stream


def _without_adts(data: bytes) -> bytes:
    """Strip the header that broadcast AAC has. Left to strip it, FFmpeg's Matroska muxer corrupts the file."""
    if len(data) <= 9 or data[0] != 0xFF or data[1] & 0xF0 != 0xF0:
        return data
    has_checksum = not data[1] & 1
    return data[9 if has_checksum else 7 :]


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
