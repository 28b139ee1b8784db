"""Scores frames against their source's, over the whole clip and for its worst second."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Frame, PixelFormat, VideoInfo
from adatok_cli.core.quality import Psnr, means_by_second
from adatok_cli.core.threads import Progress
from adatok_cli.video.pixels import yuv420_converter
from adatok_cli.video.scores import Ssim, Vmaf


class LengthError(VideoError):
    """A video has more or fewer frames than its source."""


@dataclass(frozen=True)
class Video:
    info: VideoInfo
    pixel_format: PixelFormat
    frames: Iterator[Frame]
    expected_frames: int | None = None


@dataclass(frozen=True)
class Scores:
    """Taken in YUV 4:2:0 at the source's size and depth. A worst second's time is its start, as --start counts."""

    frames: int
    width: int
    height: int
    psnr_db: float
    worst_psnr_db: float
    worst_psnr_at_seconds: float
    ssim: float | None  # None if not asked for, or for frames too small
    vmaf: float | None  # the same, or where PyAV lacks libvmaf
    worst_vmaf: float | None
    worst_vmaf_at_seconds: float | None


def score(
    source: Video,
    other: Video,
    threads: int,
    *,
    ssim: bool,
    vmaf_every: int,
    vmaf_first: int = 0,
    progress: Progress | None = None,
) -> Scores:
    """`source` is in YUV. VMAF is taken of one frame in `vmaf_every`, and of none at 0.

    Its mean leaves out the scores before number `vmaf_first`, unless there are no others.
    """
    info, shape = source.info, source.info.shape
    convert = yuv420_converter(other.info, other.pixel_format, like=info)
    psnr, starts = Psnr(shape.bit_depth), array("d")
    with ExitStack() as stack:
        structure = Ssim(info, threads) if ssim and Ssim.applies_to(info) else None
        vmaf = None
        if vmaf_every and Vmaf.applies_to(info):
            vmaf = stack.enter_context(closing(Vmaf(info, threads, vmaf_every)))
        scorers = [scorer for scorer in (psnr, structure, vmaf) if scorer]
        for theirs, ours in _pairs(source.frames, other.frames):
            planes = convert(ours.planes)
            for scorer in scorers:
                scorer.add(theirs.planes, planes)
            starts.append(float(ours.pts * other.info.time_base))
            if progress:
                progress(len(starts), source.expected_frames)
        mean_vmaf = float(vmaf.finish()[min(vmaf_first, len(starts) - 1) :].mean()) if vmaf else None
    times, end = np.array(starts), float((ours.pts + ours.duration) * other.info.time_base)
    worst_psnr = _worst(psnr.db_of(means_by_second(psnr.by_frame, times, end)), times)
    times = times[:: vmaf_every or 1]
    worst_vmaf = _worst(means_by_second(vmaf.by_frame, times, end), times) if vmaf else (None, None)
    mean_ssim = structure.finish() if structure else None
    return Scores(len(starts), shape.width, shape.height, psnr.db, *worst_psnr, mean_ssim, mean_vmaf, *worst_vmaf)


def _worst(by_second: np.ndarray, starts_seconds: np.ndarray) -> tuple[float, float]:
    place = by_second.argmin()
    return float(by_second[place]), float(starts_seconds[place])


def _pairs(source: Iterable[Frame], other: Iterable[Frame]) -> Iterator[tuple[Frame, Frame]]:
    for count, (theirs, ours) in enumerate(zip_longest(source, other)):
        if theirs is None or ours is None:
            shorter = "its source ends" if theirs is None else "it ends"
            raise LengthError(f"is not as long as its source: {shorter} after {count} frames; compare the same frames")
        yield theirs, ours
