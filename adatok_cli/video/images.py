"""Folders of numbered images, in and out."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from pathlib import Path

import av

from adatok_cli.errors import VideoError
from adatok_cli.media import Frame, PixelFormat, VideoInfo
from adatok_cli.video.damage import Damage
from adatok_cli.video.pixels import Converter, picture_of, tag_colour
from adatok_cli.video.source import FileSource
from adatok_cli.video.timeline import Timed

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}


def numbered_images(folder: Path) -> list[Path]:
    """The folder's images, with 2 before 10."""

    def by_number(path: Path) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", path.name))]

    images = (path for path in folder.iterdir() if path.suffix.lower() in _SUFFIXES and not path.name.startswith("."))
    return sorted(images, key=by_number)


class FolderSource:
    tracks = ()
    sound_starts_seconds = ()
    start_seconds = Fraction(0)

    def __init__(self, folder: Path, frame_rate: Fraction, *, salvage: bool) -> None:
        self._paths = numbered_images(folder)
        if not self._paths:
            raise VideoError("is a folder with no images in it; give a video or a folder of numbered images")
        self._first = 0
        self.frame_rate, self.time_base = frame_rate, 1 / frame_rate
        self.expected_frames = len(self._paths)
        self.duration_seconds = float(len(self._paths) / frame_rate)
        self.damage = Damage(salvage, self.start_seconds)

    def seek(self, seconds: Fraction, *, roughly: bool) -> None:
        self._first = int(seconds * self.frame_rate)

    def items(self) -> Iterator[Timed]:
        for index, path in enumerate(self._paths[self._first :], self._first):
            if picture := _read_image(path):
                self.damage.count(index * self.time_base, (index + 1) * self.time_base, heals=True)
                yield Timed(picture, index, 1)
            else:
                self.damage.report(f"{path.name} does not decode")


class PngSink:
    """Writes 000000.png, 000001.png, ... in RGB: 8 bits, or 16 for deeper video."""

    def __init__(self, folder: Path, info: VideoInfo, pixel_format: PixelFormat, notices: list[str]) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._info, self._pixel_format = folder, info, pixel_format
        self._count = 0
        self._encoder = encoder = av.CodecContext.create("png", "w")
        encoder.width, encoder.height, encoder.thread_count = info.shape.width, info.shape.height, 1
        encoder.pix_fmt = layout = "rgb24" if info.shape.bit_depth == 8 else "rgb48be"
        encoder.sample_aspect_ratio = info.pixel_aspect
        encoder.options = {"compression_level": "1", "pred": "up"}  # zlib's default takes several times as long
        if info.is_hdr:
            tag_colour(encoder, replace(info.colour, matrix=0, full_range=True))  # 0 is RGB
        self._to_rgb = Converter(info.shape.width, info.shape.height, layout, info.colour)
        if info.tracks:
            notices.append("images hold no sound or subtitles; decode to .mkv to get them")

    def write_frame(self, frame: Frame) -> None:
        picture = picture_of(frame.planes, self._info, self._pixel_format)
        (packet,) = self._encoder.encode(self._to_rgb(picture))
        (self._folder / f"{self._count:06}.png").write_bytes(bytes(packet))
        self._count += 1


def _read_image(path: Path) -> av.VideoFrame | None:
    try:
        # As a nameless stream, or FFmpeg would pick its demuxer for name patterns by the suffix.
        with ExitStack() as stack:
            image = FileSource(BytesIO(path.read_bytes()), stack, audio=False, salvage=False, threads=1, notices=[])
            return next((item.picture for item in image.items() if isinstance(item, Timed)), None)
    except VideoError:
        return None
