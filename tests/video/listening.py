"""Takes a file through the whole codec, and listens to what comes out."""

import av
import numpy as np

from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.encoder import encode_file
from adatok_cli.core.settings import DecodeSettings, EncodeSettings


def joined(*parts):
    (whole := parts[0].with_stem("joined")).write_bytes(b"".join(part.read_bytes() for part in parts))
    return whole


def codec_round_trip(source, suffix=".mp4", *, encoding=None, **decoding):
    """The new file, and the notices of both sides in one string."""
    stored, target = source.with_name(f"{source.name}.adatok"), source.with_name(f"{source.name}.out{suffix}")
    encoded = encode_file(source, stored, EncodeSettings(threads=1, **encoding or {}), force=True)
    decoded = decode_file(stored, target, DecodeSettings(fast=True, threads=1, **decoding), force=True)
    return target, "\n".join(encoded.notices + decoded.notices)


def _sounds(path):
    """Each frame's time, rate and loudest channel. Fails on a packet that does not decode."""
    with av.open(str(path)) as container:
        for sound in container.decode(audio=0):
            channels = av.AudioResampler("fltp", threads=1).resample(sound)[0] if sound.format.name != "fltp" else sound
            samples = channels.to_ndarray()
            yield sound.time, sound.sample_rate, samples[samples.std(axis=1).argmax()]


def bursts(path):
    """When each burst of `clips.tone` begins."""
    loud = np.concatenate([time + np.flatnonzero(np.abs(x) > 0.3) / rate for time, rate, x in _sounds(path)])
    return loud[np.diff(loud, prepend=-1) > 0.1].tolist()


def tone_seconds(path):
    """For how long `clips.tone` is heard at its own pitch."""
    seconds, held = 0, np.zeros(0)
    for _, rate, samples in _sounds(path):
        held, size = np.concatenate([held, samples]), rate // 20
        while len(held) >= size:
            window, held = held[:size], held[size:]
            seconds += 0.05 * (window.std() > 0.01 and np.abs(np.fft.rfft(window)).argmax() == 440 // 20)
    return seconds
