"""Holds each kind of work against the memory at hand, before the work begins."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import BinaryIO

from adatok_cli.codec import memory
from adatok_cli.codec.memory import Clip, Footprint
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.segment import TimedSpan
from adatok_cli.core.access import is_pipe
from adatok_cli.core.coding import Coding
from adatok_cli.core.errors import FormatError, TooLargeError
from adatok_cli.core.media import Frame, FrameShape, Packet
from adatok_cli.core.settings import Options
from adatok_cli.video.probe import probe
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.source import DEFAULT_RATE


def require_to_encode(source: Path | BinaryIO, options: Options, coding: Coding, threads: int) -> None:
    """A pipe passes, and is left to `items_that_fit`."""
    if clip := _clip_of(source, options, threads):
        memory.require_to_encode(clip, options.size, coding)


def items_that_fit(
    reader: VideoReader, items: Iterator[Frame | Packet], coding: Coding, threads: int
) -> Iterator[Frame | Packet]:
    """A pipe's items. If it tells no length and only a short one would fit, read on to see whether it is short."""
    clip = Clip(reader.info.shape, reader.expected_frames or math.inf, threads)
    try:
        memory.require_to_encode(clip, None, coding)
    except TooLargeError as refusal:
        if reader.expected_frames:
            raise
        seen, frames = [], 0
        for item in items:
            seen.append(item)
            frames += isinstance(item, Frame)
            try:
                memory.require_to_encode(replace(clip, frames=frames), None, coding)
            except TooLargeError:
                raise refusal from None
            if frames >= memory.LONG_FRAMES:  # memory has been freed meanwhile
                break
        return chain(seen, items)
    return items


def spans_that_fit(
    reader: ContainerReader,
    spans: Iterable[TimedSpan],
    threads: int,
    *,
    networks: bool,
    end_frame: float = math.inf,
    then: tuple[Footprint, ...] = (),
) -> Iterator[TimedSpan]:
    """Spans to decode up to `end_frame`. `then` is what the caller does with the frames."""
    frames = 0
    for span in spans:
        # A file's index tells all at once. Without one, each span is checked before it is decoded.
        if not frames or (not reader.index and frames < memory.LONG_FRAMES):
            end = max(span.end_frame, min(reader.index.frames, end_frame) if reader.index else 0)
            memory.require_to_decode(reader.header, frames + end - span.first_frame, threads, networks, then)
        frames += len(span.pts)
        yield span


def require_to_compare(source: Path, file: Path, threads: int, *, networks: bool, vmaf: bool) -> None:
    header: Header | None = None
    if file.is_file():
        with suppress(FormatError), ContainerReader(file) as reader:
            header = reader.header
    options = header.options if header else Options()
    if not (original := _clip_of(source, options, threads)):
        return
    scored = replace(original, shape=FrameShape(*options.size)) if options.size else original
    other = None if header else _clip_of(file, options, threads)
    common = original.to_read() + scored.needs(memory.SSIM) + (other.to_read() if other else 0)

    def needed(networks: bool, vmaf: bool) -> float:
        return common + scored.needs(*(memory.decoding(header, networks) if header else ()), *[memory.VMAF] * vmaf)

    remedies = {
        "pass --no-vmaf": needed(networks, False),
        "pass --fast": needed(False, vmaf),
        "pass --fast --no-vmaf": needed(False, False),
    }
    memory.require(needed(networks, vmaf), f"to compare {scored}", remedies)


def _clip_of(source: Path | BinaryIO, options: Options, threads: int) -> Clip | None:
    """The frames that the options take from a source. None for a pipe, or for what cannot be read."""
    counts_all = options.start_seconds or options.fps
    if is_pipe(source) or not (extent := probe(source, None if counts_all else memory.LONG_FRAMES)):
        return None
    rate = extent.frame_rate or options.fps or DEFAULT_RATE
    seconds = min(extent.frames / rate - (options.start_seconds or 0), options.duration_seconds or math.inf)
    return Clip(extent.shape, float(seconds * (options.fps or rate)), threads)
