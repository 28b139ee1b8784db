"""What the fuzzer feeds. Each target takes any bytes, and may raise an AdatokError and nothing else.

Inputs are parts between separators. `container` gives them good checksums and `tokens` needs none, so that mutations
reach the parsers and the entropy decoder and do not all stop at zstd.
"""

import io
import struct
import zlib
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

import numpy as np
from synthetic import SPEC, Pipe, Strided, encoded, moving_frames, video_info
from token_clips import page

from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.runs import held_steps, step_masks
from adatok_cli.codec.stream import choose_coding, decode_run, encode_latents, encode_run, read_masks
from adatok_cli.container import records
from adatok_cli.container.framing import INDEX_MARK, OPENING, Scanner, Source, compress, frame_index
from adatok_cli.container.index import Index
from adatok_cli.container.numbers import Cursor
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import summarize
from adatok_cli.core.coding import CodedSpan, Coding
from adatok_cli.core.errors import AdatokError
from adatok_cli.core.media import Chapter, FrameShape, Packet, Track
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.lite.backbone import Lite

SEPARATOR = b"\xa5|\x5a"
MOST_VALUES = 1 << 16  # in a step: larger frames are legal, and would only make the fuzzer slow
SHAPES = FrameShape(48, 32), FrameShape(1, 1), FrameShape(96, 80, 10)
CODINGS = (
    (Lite.spec, Coding(0.03, "motion", "blocks")),
    (Lite.spec, choose_coding(Lite(), 0.03, "motion", False, "slow")),
    (Lite.spec, choose_coding(Lite(), 0.0, "motion", False, "slow")),
    (Lite.spec, choose_coding(Lite(), 0.03, "last-kept", False, "slow")),
    (SPEC, Coding(0.5, "last-kept", "latents")),
    (Strided.spec, Coding(0.5, "last-kept", "latents")),
    (SPEC, Coding(0.5, "last-kept", "float16")),
)


def framing(data):
    """The bytes as they are: the signature, zstd's frames and the search for the next one."""
    for source in data, Pipe(data):
        with suppress(AdatokError):
            for _ in ContainerReader(source, salvage=True).segments():
                pass


def container(data):
    """A header, segments and an index, through the summary, seeking and salvage to a video."""
    file = _with_checksums(data)
    with suppress(AdatokError):
        summary = summarize(file)
        assert np.isfinite([summary.keep_rate, summary.bits_per_pixel, summary.bits_per_second]).all()
    reader = ContainerReader(file, salvage=True)
    if reader.header.tokens_per_step * max(reader.header.backbone.channels, 384) > MOST_VALUES:
        return
    if reader.header.backbone.name != "lite":  # anything else would load a model
        for steps_of in step_masks, held_steps:
            with suppress(AdatokError):
                list(steps_of(reader, 3))
        return
    start_seconds = (None, 0.25)[len(data) % 2]
    settings = DecodeSettings(fast=True, salvage=True, show_mask=True, start_seconds=start_seconds, threads=1)
    decode_file(file, io.BytesIO(), settings, suffix=".y4m" if len(data) % 8 > 1 else ".mkv")


def tokens(data):
    """Spans of kept counts, masks, motion and tokens, in each storage."""
    (spec, coding), shape = CODINGS[_byte(data, 0) % len(CODINGS)], SHAPES[_byte(data, 1) % len(SHAPES)]
    parts = data[2:].split(SEPARATOR)
    spans = [
        CodedSpan(at == 0, tuple(parts[at]), *parts[at + 1 : at + 4]) for at in range(0, min(len(parts) - 3, 16), 4)
    ]
    with suppress(AdatokError):
        list(read_masks(spans, shape, spec, coding))
    for step in decode_run(spans, shape, spec, coding, threads=1):
        assert step.mask.shape == spec.grid(shape)
        assert step.picture or np.isfinite(step.latents).all()


TARGETS = {target.__name__: target for target in (framing, container, tokens)}


def is_refused(target, data):
    try:
        TARGETS[target](data)
    except AdatokError:
        return True
    return False


def seeds():
    """Valid inputs for every target and storage, each with its target's name."""
    tracks = Track("audio", "mp2", Fraction(1, 48000), 48000, "mono"), Track("subtitle", "subrip", Fraction(1, 1000))
    rich = video_info(17, 16, 10, tracks=tracks, tags={"title": "A"}, chapters=(Chapter(Fraction(0), Fraction(1)),))
    for info, settings in (video_info(), {}), (rich, {"reference": "last-kept"}), (video_info(8, 8), {"exact": True}):
        frames = [replace(frame, pts=frame.pts**2) for frame in moving_frames(info.shape, 6)]
        packets = [Packet(track, 5, 5, 9, b"text") for track in range(len(info.tracks))]
        file = encoded(info, packets + frames, tau=0.1, restart_seconds=0.3, **settings)
        yield "framing", file
        yield "container", _without_checksums(file)
    for number, (spec, coding) in enumerate(CODINGS):
        for size, shape in enumerate(SHAPES):
            spans = _coded(spec, coding, shape)
            parts = [part for span in spans for part in (bytes(span.kept_counts), span.masks, span.motion, span.tokens)]
            yield "tokens", bytes([number, size]) + SEPARATOR.join(parts)


def _coded(spec, coding, shape):
    if coding.storage == "blocks":
        planes = [frame.planes for frame in moving_frames(shape, 20 if coding.tau else 3)]
        for number, (luma, _, _) in enumerate(planes):  # text that changes, for copies
            luma[:24] = page(24, shape.width, number // 3)[: shape.height].astype(luma.dtype) << (shape.bit_depth - 8)
        return encode_run(planes, shape, Lite(), coding, threads=1, restart_at_cuts=False)
    latents = np.random.default_rng(0).normal(0, 0.3, (3, *spec.grid(shape), spec.channels)).cumsum(0)
    return encode_latents(latents.astype(np.float32), spec, coding)


def _byte(data, at):
    return data[at] if at < len(data) else 0


def _without_checksums(file):
    scanner, parts = Scanner(Source(io.BytesIO(file)), len(OPENING)), []
    while scanner.peek(4) != INDEX_MARK:
        parts.append(scanner.read_content(len(file) << 10)[2 if parts else 0 :])
    reader = ContainerReader(file)
    list(reader.segments())  # which gives its index a timeline
    return SEPARATOR.join([*parts, records.pack(reader.index)])


def _with_checksums(data):
    header, *segments, index = data.split(SEPARATOR) if SEPARATOR in data else (data, b"")
    tag = struct.pack("<H", zlib.crc32(header) & 0xFFFF)
    body = b"".join([OPENING, compress(header), *(compress(tag + segment) for segment in segments)])
    with suppress(AdatokError):
        index = records.pack(
            replace(records.unpack(Index, Cursor(index)), position=len(body), checksum=zlib.crc32(body))
        )
    return body + frame_index(index)
