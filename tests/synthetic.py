"""Small generated clips and files, for tests of the container and the codec."""

import hashlib
import io
from fractions import Fraction
from itertools import islice

import numpy as np

from adatok_cli.codec.decoder import decode_frames
from adatok_cli.codec.encoder import encode_frames
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.container.writer import ContainerWriter
from adatok_cli.core.coding import BackboneSpec, CodedSpan, Coding
from adatok_cli.core.media import Frame, FrameShape, VideoInfo
from adatok_cli.core.settings import DecodeSettings, EncodeSettings

RATE = 25
SPEC = BackboneSpec("made-up", 4, 1, 8, "rgb", 0.5, 1.0, "0123456789abcdef")


def video_info(width=48, height=32, bit_depth=8, rate=RATE, **fields):
    return VideoInfo(FrameShape(width, height, bit_depth), 1 / Fraction(rate), Fraction(rate), **fields)


def moving_frames(shape, count, cut_at=None):
    """YUV frames: a textured ground that drifts, a bright square that crosses it, and at `cut_at` another scene."""
    rows, columns = np.indices((shape.height, shape.width))
    for number in range(count):
        x = columns + number * 0.4
        if cut_at is not None and number >= cut_at:
            luma = 90 + 60 * np.sign(np.sin(x * 0.9) * np.cos(rows * 0.7))
        else:
            luma = 128 + 50 * np.sin(x / 5) * np.cos(rows / 7) + 20 * np.sin((x + rows) / 2)
        luma[(abs(columns - number * 1.5 % shape.width) < 4) & (abs(rows - shape.height // 2) < 4)] = 230
        planes = luma, 128 + 30 * np.sin(x[::2, ::2] / 9), 100 + luma[::2, ::2] / 5
        kind = np.uint8 if shape.bit_depth == 8 else np.uint16
        yield Frame(tuple((plane * 2 ** (shape.bit_depth - 8)).astype(kind) for plane in planes), number, 1)


def plain_header(info=None, spec=SPEC):
    return Header(info or video_info(), spec, Coding(0.5, "last-kept", "latents"))


def opaque_spans(count, steps=4, restart_every=3, seed=0):
    """Spans whose bytes mean nothing, which the container cannot tell."""
    random = np.random.default_rng(seed)
    for number in range(count):
        counts = tuple(random.integers(0, 25, steps).tolist())
        coded = CodedSpan(number % restart_every == 0, counts, random.bytes(6), random.bytes(9), random.bytes(40))
        first = number * steps
        yield TimedSpan(coded, first, first, tuple(range(first, first + steps)), (1,) * steps)


def file_parts(header, spans, packets=None):
    """A file's bytes in parts: the opening with the header, each segment, and the index."""
    sink = io.BytesIO()
    writer = ContainerWriter(sink, header)
    ends = [0, sink.tell()]
    for number, span in enumerate(spans):
        writer.write(span, packets[number] if packets else ())
        ends.append(sink.tell())
    writer.finish()
    return [sink.getvalue()[start:end] for start, end in zip(ends, [*ends[1:], None], strict=True)]


class Pipe(io.RawIOBase):
    """Cannot seek, and gives a few bytes at a time."""

    def __init__(self, data):
        self._stream = io.BytesIO(data)

    def readable(self):
        return True

    def read(self, count=-1):
        return self._stream.read(min(count, 97))


def encoded(info, items, **settings):
    sink = io.BytesIO()
    encode_frames(items, info, sink, EncodeSettings(**settings))
    return sink.getvalue()


def decoded(source, *, first_frame=0, frames=None, **settings):
    with ContainerReader(source, salvage=settings.get("salvage", False)) as reader:
        wanted = {"first_frame": first_frame, "frames": frames}
        return list(decode_frames(reader, DecodeSettings(**{"fast": True, **settings}), **wanted))


def digests(frames):
    """A hash of each frame's samples."""
    planes = (np.concatenate(frame.planes, axis=None).astype("<u2") for frame in frames)
    return [hashlib.sha256(samples).hexdigest()[:12] for samples in planes]


class Strided:
    """A backbone of four frames a step, which keeps each step's last frame. It counts the frames that it encodes."""

    spec = BackboneSpec("strided", 192, 4, 8, "rgb", 0.05, 0.5, "0" * 16)

    def __init__(self):
        self.encoded_frames = self.decoded_runs = 0

    def encode(self, frames, shape):
        frames, count = iter(frames), 1
        while covered := list(islice(frames, count)):
            self.encoded_frames, count = self.encoded_frames + len(covered), 4
            blocks = np.stack(covered[-1], -1).reshape(shape.height // 8, 8, shape.width // 8, 24).swapaxes(1, 2)
            yield blocks.reshape(*blocks.shape[:2], -1) / np.float32(255)

    def decode(self, steps, shape):
        self.decoded_runs += 1
        for number, latents in enumerate(steps):
            pixels = latents.reshape(*latents.shape[:2], 8, 24).swapaxes(1, 2).reshape(shape.height, shape.width, 3)
            yield from [tuple(np.rint(pixels * 255).clip(0, 255).astype(np.uint8).transpose(2, 0, 1))] * (
                4 if number else 1
            )
