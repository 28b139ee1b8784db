"""Short, small pieces of the training videos, encoded once and kept on disk as frames or latents."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.errors import blaming
from adatok_cli.core.media import FrameShape, PixelFormat, Planes
from adatok_cli.core.output import atomic_output
from adatok_cli.training.variations import as_phases
from adatok_cli.video.reader import VideoReader

# A few long videos are cut in several places, so that there are about this many excerpts to learn from.
WANTED_EXCERPTS = 64
CACHE_VERSION = 2


@dataclass(frozen=True)
class Framing:
    """How an excerpt is cut from its video."""

    frames: int
    crop_pixels: int  # the side of the square that is kept
    size: tuple[int, int] | None  # width and height to scale to before cropping


@dataclass(frozen=True)
class VideoExcerpt:
    video: Path
    start_seconds: float | None


def plan_excerpts(videos: Sequence[Path], framing: Framing) -> list[list[VideoExcerpt]]:
    """For each video, evenly spaced excerpts that do not overlap."""
    plans = []
    for video in videos:
        with _reading(VideoExcerpt(video, None), framing, "yuv420") as reader:
            frames, seconds = reader.expected_frames or 0, reader.duration_seconds or 0.0
        count = max(1, min(-(-WANTED_EXCERPTS // len(videos)), frames // framing.frames))
        plans.append([VideoExcerpt(video, seconds * index / count or None) for index in range(count)])
    return plans


def cached_excerpt(excerpt: VideoExcerpt, framing: Framing, backbone: Backbone, cache: Path) -> np.ndarray:
    """Mapped from the cache: for `lite` the frames `as_phases`, and else [steps, rows, columns, channels] float16."""
    origin = str(excerpt.video.resolve()), excerpt.video.stat().st_mtime_ns
    path = cache / f"{digest((_cut(excerpt, framing), *origin, backbone.spec.weights_hash, CACHE_VERSION)):016x}.npy"
    if not path.exists():
        frames, shape = read_excerpt(excerpt, framing, backbone.spec.pixel_format)
        if isinstance(backbone, Invertible):
            values = np.stack([as_phases(planes, shape.bit_depth) for planes in frames])
        else:
            values = np.stack(list(backbone.encode(frames, shape))).astype(np.float16)
        with atomic_output(path, force=True, inputs=[excerpt.video]) as temporary, temporary.open("wb") as file:
            np.save(file, values)
    return np.load(path, mmap_mode="r")


def digest(value: object) -> int:
    return int.from_bytes(hashlib.sha256(ascii(value).encode()).digest()[:8])


def read_excerpt(excerpt: VideoExcerpt, framing: Framing, pixel_format: PixelFormat) -> tuple[list[Planes], FrameShape]:
    """The same crop each time, at a place that differs from one excerpt to the next."""
    random = np.random.default_rng(digest(_cut(excerpt, framing)))
    with _reading(excerpt, framing, pixel_format) as reader:
        whole = reader.info.shape
        width, height = min(whole.width, framing.crop_pixels), min(whole.height, framing.crop_pixels)
        # Even, so that subsampled chroma stays in register.
        left, top = (int(random.integers(spare + 1)) & ~1 for spare in (whole.width - width, whole.height - height))
        scales = (1, 2, 2) if pixel_format == "yuv420" else (1, 1, 1)
        frames = []
        for frame in islice(reader.frames(), framing.frames):
            first, second, third = (
                plane[top // scale :, left // scale :][: -(-height // scale), : -(-width // scale)].copy()
                for plane, scale in zip(frame.planes, scales, strict=True)
            )
            frames.append((first, second, third))
    return frames, FrameShape(width, height, whole.bit_depth)


def _cut(excerpt: VideoExcerpt, framing: Framing) -> tuple[object, ...]:
    video = excerpt.video
    return video.name, video.stat().st_size, excerpt.start_seconds, framing.frames, framing.crop_pixels, framing.size


@contextmanager
def _reading(excerpt: VideoExcerpt, framing: Framing, pixel_format: PixelFormat) -> Iterator[VideoReader]:
    """A reader whose errors name the video, since one run reads many."""
    start_seconds, size = excerpt.start_seconds, framing.size
    with (
        blaming(excerpt.video),
        VideoReader(
            excerpt.video, pixel_format=pixel_format, audio=False, start_seconds=start_seconds, size=size
        ) as reader,
    ):
        yield reader
