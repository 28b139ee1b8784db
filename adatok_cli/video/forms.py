"""Finds where a sound track changes its codec, rate or layout. Only a decoder can tell for every codec."""

from contextlib import suppress
from fractions import Fraction

import av
from av.stream import Stream

from adatok_cli.core.media import SoundForm
from adatok_cli.video.log import MUTED


def first_form(stream: Stream, packet: av.Packet | None) -> SoundForm | None:
    """What the stream's own parameters say may come from a later packet."""
    if not isinstance(decoder := stream.codec_context, av.AudioCodecContext):
        return None
    form, decoder.options = _form_of(decoder, decoder.extradata), dict(MUTED)
    if packet is not None:
        with suppress(av.FFmpegError):
            decoder.decode(packet)
            form = _form_of(decoder, _new_extradata(packet) or form.extradata)
        decoder.flush_buffers()
    return form


class FormWatcher:
    def __init__(self, first: SoundForm, *, has_guessed_stamps: bool) -> None:
        self._has_guessed_stamps = has_guessed_stamps
        self._first = self._form = first
        self._decoder: av.AudioCodecContext | None = None
        self._extradata: bytes | None = None
        self._end: int | None = None  # of the last packet, if its length had to be corrected

    def follow(self, packet: av.Packet, decoder: av.AudioCodecContext) -> SoundForm | None:
        """The packet's form, if it is not the track's first."""
        if decoder is not self._decoder:
            self._extradata = decoder.extradata if self._decoder else self._first.extradata
            self._decoder, decoder.options = decoder, dict(MUTED)
            if decoder.codec.canonical_name != self._form.codec:
                self._form = _form_of(decoder, self._extradata)
        self._extradata = _new_extradata(packet) or self._extradata
        with suppress(av.FFmpegError):  # a damaged packet says nothing new
            sounds = decoder.decode(packet)
            if self._has_guessed_stamps:
                self._correct_times(packet, sum(Fraction(sound.samples, sound.sample_rate) for sound in sounds))
            if decoder.sample_rate and decoder.channels:
                self._form = _form_of(decoder, self._extradata)
        return None if _essence(self._form) == _essence(self._first) else self._form

    def _correct_times(self, packet: av.Packet, seconds: Fraction | int) -> None:
        """Only the first of a group of packets is stamped. The demuxer times the others by the rate it first met."""
        if self._end is not None and packet.pos is None:
            packet.pts = packet.dts = self._end
        self._end = None
        ticks = round(seconds / packet.time_base) if packet.time_base else 0
        if ticks and packet.pts is not None and abs(ticks - (packet.duration or 0)) > 1:
            packet.duration, self._end = ticks, packet.pts + ticks


def decoder_for(form: SoundForm) -> av.CodecContext:
    decoder = av.CodecContext.create(form.codec, "r")
    if not isinstance(decoder, av.AudioCodecContext):
        raise ValueError(f"{form.codec} is not sound")
    decoder.sample_rate, decoder.layout = form.sample_rate, av.AudioLayout(form.layout)
    decoder.extradata = form.extradata or None
    return decoder


def channels_of(layout: str) -> int:
    return av.AudioLayout(layout).nb_channels


def _form_of(decoder: av.AudioCodecContext, extradata: bytes | None) -> SoundForm:
    return SoundForm(decoder.codec.canonical_name, decoder.sample_rate, decoder.layout.name, extradata or b"")


def _essence(form: SoundForm) -> tuple[object, ...]:
    return form.codec, form.sample_rate, channels_of(form.layout), form.extradata  # a layout has several names


def _new_extradata(packet: av.Packet) -> bytes:
    return bytes(packet.get_sidedata("new_extradata")) if packet.has_sidedata("new_extradata") else b""
