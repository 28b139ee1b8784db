"""How close an .adatok file or an ordinary video is to its source, frame by frame."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from adatok_cli.codec.decoder import decode_frames
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.container.framing import is_token_file
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.device import device_notices
from adatok_cli.core.errors import VideoError, blaming
from adatok_cli.core.media import Frame, PixelFormat, VideoInfo
from adatok_cli.core.quality import Psnr
from adatok_cli.core.settings import DecodeSettings, Options
from adatok_cli.core.threads import Progress, thread_count
from adatok_cli.video.pixels import yuv420_converter
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.scores import Ssim, Vmaf


@dataclass(frozen=True)
class Comparison:
    """Scores are taken in YUV 4:2:0 at the source's size and depth. Sizes are whole files, sound included."""

    frames: int
    width: int
    height: int
    bytes: int
    source_bytes: int
    bits_per_pixel: float
    psnr_db: float
    ssim: float | None  # None for frames too small
    vmaf: float | None  # None if not asked for, for frames too small, or where PyAV lacks libvmaf
    notices: tuple[str, ...]


@dataclass(frozen=True)
class _Candidate:
    info: VideoInfo
    pixel_format: PixelFormat
    frames: Iterator[Frame]
    options: Options  # how its frames were taken from the source


def compare(
    source: Path,
    file: Path,
    settings: DecodeSettings = DecodeSettings(),  # noqa: B008 (it is frozen)
    *,
    vmaf: bool = True,
    progress: Progress | None = None,
) -> Comparison:
    """`settings` say how to decode an .adatok file, which is held against the part of the source that it was made from.

    An error about the source names it. Others are about `file`.
    """
    threads = thread_count(settings.threads)
    with ExitStack() as stack:
        candidate = _open_candidate(file, settings, stack)
        original = stack.enter_context(_open_source(source, candidate.options, threads))
        info, shape = original.info, original.info.shape
        convert = yuv420_converter(candidate.info, candidate.pixel_format, like=info)
        psnr = Psnr(shape.bit_depth)
        kinds = (Ssim, Vmaf) if vmaf else (Ssim,)
        scorers = {kind: kind(info, threads) for kind in kinds if kind.applies_to(info)}
        for theirs, ours in _pairs(_source_frames(source, original), candidate.frames):
            planes = convert(ours.planes)
            for scorer in (psnr, *scorers.values()):
                scorer.add(theirs.planes, planes)
            if progress:
                progress(psnr.frames, original.expected_frames)
        scores = {kind: scorer.finish() for kind, scorer in scorers.items()}
    size = source_size(file)
    is_scaled = (candidate.info.shape.width, candidate.info.shape.height) != (shape.width, shape.height)
    scaling = [f"scaled to the source's {shape.width}x{shape.height} to be compared"] * is_scaled
    return Comparison(
        frames=psnr.frames,
        width=shape.width,
        height=shape.height,
        bytes=size,
        source_bytes=source_size(source),
        bits_per_pixel=8 * size / (psnr.frames * shape.width * shape.height),
        psnr_db=psnr.db,
        ssim=scores.get(Ssim),
        vmaf=scores.get(Vmaf),
        notices=(*scaling, *(device_notices() if settings.device == "auto" else ())),
    )


def _open_candidate(file: Path, settings: DecodeSettings, stack: ExitStack) -> _Candidate:
    if is_token_file(file):
        reader = stack.enter_context(ContainerReader(file))
        header, frames = reader.header, stack.enter_context(closing(decode_frames(reader, settings)))
        return _Candidate(header.info, header.backbone.pixel_format, frames, header.options)
    video = VideoReader(file, pixel_format="yuv420", audio=False, threads=thread_count(settings.threads))
    return _Candidate(video.info, "yuv420", stack.enter_context(video).frames(), Options())


def _open_source(source: Path, options: Options, threads: int) -> VideoReader:
    with blaming(f"its source {source}"):
        return VideoReader(
            source,
            pixel_format="yuv420",
            audio=options.audio,  # leading sound moves time 0, and with it the frames that a new rate picks
            start_seconds=options.start_seconds,
            duration_seconds=options.duration_seconds,
            size=options.size,
            fps=options.fps,
            salvage=options.salvage,
            threads=threads,
        )


def _source_frames(source: Path, reader: VideoReader) -> Iterator[Frame]:
    with blaming(f"its source {source}"):
        yield from reader.frames()


def _pairs(source: Iterator[Frame], candidate: Iterator[Frame]) -> Iterator[tuple[Frame, Frame]]:
    for count, (theirs, ours) in enumerate(zip_longest(source, candidate)):
        if theirs is None or ours is None:
            shorter = "its source ends" if theirs is None else "it ends"
            raise VideoError(f"is not as long as its source: {shorter} after {count} frames; compare the same frames")
        yield theirs, ours
