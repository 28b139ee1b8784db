"""How close an .adatok file or an ordinary video is to its source, frame by frame."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from adatok_cli.codec.decoder import decode_frames
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.comparison.scoring import Scores, Video, score
from adatok_cli.container.framing import is_token_file
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.declaring import taken_from
from adatok_cli.core.device import device_notices
from adatok_cli.core.errors import blaming
from adatok_cli.core.media import Frame
from adatok_cli.core.settings import DecodeSettings, Options
from adatok_cli.core.threads import Progress, thread_count
from adatok_cli.video.reader import VideoReader


@dataclass(frozen=True)
class Comparison(Scores):
    """Sizes are whole files, sound included."""

    bytes: int
    source_bytes: int
    bits_per_pixel: float
    notices: tuple[str, ...]

    @classmethod
    def of(cls, scores: Scores, source: Path, file: Path, notices: Iterable[str]) -> Self:
        size, pixels = source_size(file), scores.frames * scores.width * scores.height
        sizes = {"bytes": size, "source_bytes": source_size(source), "bits_per_pixel": 8 * size / pixels}
        return taken_from(scores, cls, **sizes, notices=tuple(notices))


def compare(
    source: Path,
    file: Path,
    settings: DecodeSettings = DecodeSettings(),  # noqa: B008 (it is frozen)
    *,
    vmaf: bool = True,
    vmaf_every: int = 1,
    ssim: bool = True,
    progress: Progress | None = None,
) -> Comparison:
    """`settings` say how to decode an .adatok file, which is held against the part of the source that it was made from.

    An error about the source names it. Others are about `file`.
    """
    threads = thread_count(settings.threads)
    with ExitStack() as stack:
        other, options = open_candidate(file, settings, stack)
        reader = stack.enter_context(open_source(source, options, threads))
        original = Video(reader.info, "yuv420", _source_frames(source, reader), reader.expected_frames)
        scores = score(original, other, threads, ssim=ssim, vmaf_every=vmaf * vmaf_every, progress=progress)
    notices = list(device_notices() if settings.device == "auto" else ())
    if (other.info.shape.width, other.info.shape.height) != (scores.width, scores.height):
        notices.append(f"scaled to the source's {scores.width}x{scores.height} to be compared")
    return Comparison.of(scores, source, file, notices)


def open_candidate(file: Path, settings: DecodeSettings, stack: ExitStack) -> tuple[Video, Options]:
    """With the options by which its frames were taken from the source."""
    if is_token_file(file):
        reader = stack.enter_context(ContainerReader(file))
        header, frames = reader.header, stack.enter_context(closing(decode_frames(reader, settings)))
        return Video(header.info, header.backbone.pixel_format, frames), header.options
    video = VideoReader(file, pixel_format="yuv420", audio=False, threads=thread_count(settings.threads))
    return Video(video.info, "yuv420", stack.enter_context(video).frames()), Options()


def open_source(source: Path, options: Options, threads: int) -> VideoReader:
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
