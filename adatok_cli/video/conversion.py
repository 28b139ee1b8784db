"""Codes sound anew in one form, whatever forms it comes in."""

from collections.abc import Iterator
from fractions import Fraction
from typing import cast

import av
from av.container import OutputContainer

from adatok_cli.core.media import Track
from adatok_cli.video.forms import channels_of

_BITS_PER_SECOND_PER_CHANNEL = 96_000
_SELF_CONTAINED = {"aac", "mp2", "mp3", "ac3", "eac3"}  # another encoder's packets can follow on in the same track
_AAC_RATES = (96000, 88200, 64000, 48000, 44100, 32000, 24000, 22050, 16000, 12000, 11025, 8000, 7350)


class SoundConverter:
    def __init__(self, encoder: av.AudioCodecContext) -> None:
        self._encoder = encoder
        self._input: tuple[str, str, int] | None = None
        self._resampler = av.AudioResampler()

    def convert(self, sound: av.AudioFrame | None) -> Iterator[av.Packet]:
        """None ends the sound."""
        encoder = self._encoder
        kind = (sound.format.name, sound.layout.name, sound.sample_rate) if sound else None
        if kind != self._input:  # a resampler takes only what it was first given
            yield from self._encode(self._resampler.resample(None))
            self._input = kind
            self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.sample_rate, threads=1)
        yield from self._encode(self._resampler.resample(sound)) if sound else encoder.encode(None)

    def _encode(self, sounds: list[av.AudioFrame]) -> Iterator[av.Packet]:
        for sound in filter(None, sounds):
            if sound.pts is not None and sound.time_base:
                sound.pts = round(sound.pts * sound.time_base * sound.sample_rate)
            sound.time_base = Fraction(1, sound.sample_rate)
            yield from self._encoder.encode(sound)


def add_sound_encoder(output: OutputContainer, encoder: av.Codec, track: Track) -> av.AudioStream:
    """With the highest rate and the most channels that the track has anywhere."""
    wanted_rate = max([track.sample_rate, *(form.sample_rate for form in track.later_forms)])
    channels = max(map(channels_of, [track.layout, *(form.layout for form in track.later_forms)]))
    rates = sorted(encoder.audio_rates or [wanted_rate])
    rate = next((rate for rate in rates if rate >= wanted_rate), rates[-1])
    stream = cast(av.AudioStream, output.add_stream(encoder.name, rate, layout=f"{channels}c"))
    if encoder.lossless:
        stream.codec_context.format = "s32" if encoder.name == "flac" else "s32p"
    else:
        stream.codec_context.bit_rate = _BITS_PER_SECOND_PER_CHANNEL * channels
    return stream


def encoder_to_follow(track: Track, extradata: bytes | None) -> av.AudioCodecContext | None:
    """One whose packets can follow those that were copied, if there is any."""
    if track.codec not in _SELF_CONTAINED:
        return None
    rate, channels = track.sample_rate, channels_of(track.layout)
    if track.codec == "aac" and extradata:  # HE-AAC plays at twice the rate of its core, which is what gets coded
        config = int.from_bytes(extradata[:2])
        rate = dict(enumerate(_AAC_RATES)).get(config >> 7 & 15, rate)
        channels = config >> 3 & 15 if 0 < config >> 3 & 15 < 7 else channels
    encoder = cast(av.AudioCodecContext, av.CodecContext.create(track.codec, "w"))
    encoder.sample_rate, encoder.layout, encoder.time_base = rate, f"{channels}c", Fraction(1, rate)
    encoder.format = next(iter(encoder.codec.audio_formats or ()))
    encoder.bit_rate = min(_BITS_PER_SECOND_PER_CHANNEL * channels, 160_000 if rate < 32000 else 640_000)
    if track.codec == "mp3":  # at a constant rate above 128 kbit/s, the LAME in PyAV 19 fails when it is flushed
        encoder.options = {"abr": "1"}
    return encoder
