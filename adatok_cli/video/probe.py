"""A video's size and length, found without the memory and the time that reading its frames takes."""

from contextlib import ExitStack, suppress
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO

import av

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import MAX_FRAME_PIXELS, FrameShape
from adatok_cli.video.ffmpeg import fraction, open_input
from adatok_cli.video.images import numbered_images
from adatok_cli.video.source import DEFAULT_RATE
from adatok_cli.video.streams import choose_video


@dataclass(frozen=True)
class Extent:
    shape: FrameShape  # as stored, so it may lie on its side
    frames: float
    frame_rate: Fraction | None  # None for images


def probe(source: Path | BinaryIO, most_frames: int | None) -> Extent | None:
    """Where no header gives the length, count up to `most_frames`. None for what a reader will refuse, with reasons."""
    with suppress(VideoError, av.FFmpegError, OSError, ValueError), ExitStack() as stack:
        images = numbered_images(source) if isinstance(source, Path) and source.is_dir() else []
        if not isinstance(source, Path):
            stack.callback(source.seek, source.tell())
        container, _ = open_input(BytesIO(images[0].read_bytes()) if images else source, stack)
        video = choose_video(container)
        decoder = video.codec_context
        bits = max((component.bits for component in decoder.format.components), default=8) if decoder.format else 8
        shape = FrameShape(decoder.width, decoder.height, bits)
        if shape.width * shape.height > MAX_FRAME_PIXELS:
            return None
        if images:
            return Extent(shape, len(images), None)
        rate = fraction(video.average_rate or video.guessed_rate) or DEFAULT_RATE
        frames = video.frames or float((container.duration or 0) * rate / av.time_base)
        packets = (packet for packet in container.demux(video) if packet.size)
        return Extent(shape, frames or sum(1 for _ in islice(packets, most_frames)), rate)
    return None
