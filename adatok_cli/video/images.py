"""Folders of numbered images, in and out, and single images out."""

import re
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import av
from PIL import Image

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import UNTAGGED, Frame, PixelFormat, Planes, VideoInfo
from adatok_cli.video.damage import Damage
from adatok_cli.video.ffmpeg import open_input
from adatok_cli.video.pixels import WIDE_PRIMARIES, Converter, Painter, picture_of, tag_colour, with_square_pixels
from adatok_cli.video.streams import choose_video, prepare_decoder
from adatok_cli.video.timeline import Timed

_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
_JPEG_QUALITY = 95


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
    """Writes 000000.png, 000001.png, ... in RGB: 8 bits, or 16 for deeper video. A measurement is 16-bit grey."""

    def __init__(self, folder: Path, info: VideoInfo, pixel_format: PixelFormat, notices: list[str]) -> None:
        folder.mkdir(exist_ok=True)
        self._folder, self._count = folder, 0
        self._png = _Png(info, pixel_format, info)
        if info.tracks:
            notices.append("images hold no sound or subtitles; decode to .mkv to get them")
        if info.attachments:
            notices.append("images hold no attachments; decode to .mkv to get them")

    def write_frame(self, frame: Frame) -> None:
        (self._folder / f"{self._count:06}.png").write_bytes(self._png(frame.planes))
        self._count += 1


class StillSink:
    """Writes a frame as PNG or JPEG. Viewers ignore an image's pixel aspect, so it is stretched to its shape."""

    def __init__(
        self, file: BinaryIO, suffix: str, info: VideoInfo, pixel_format: PixelFormat, notices: list[str]
    ) -> None:
        self._file = file
        shown = info if info.is_measurement and suffix == ".png" else with_square_pixels(info)  # no value is invented
        self._encode = (_Png if suffix == ".png" else _Jpeg)(info, pixel_format, shown)
        if info.is_measurement and suffix != ".png":
            notices.append("JPEG holds 8 of a measurement's 12 bits; decode to .png to get them all")

    def write_frame(self, frame: Frame) -> None:
        self._file.write(self._encode(frame.planes))


class _Png:
    def __init__(self, info: VideoInfo, pixel_format: PixelFormat, shown: VideoInfo) -> None:
        self._encoder = encoder = av.CodecContext.create("png", "w")
        encoder.width, encoder.height, encoder.thread_count = shown.shape.width, shown.shape.height, 1
        layout = "gray16be" if info.is_measurement else "rgb24" if info.shape.bit_depth == 8 else "rgb48be"
        encoder.pix_fmt = layout
        encoder.sample_aspect_ratio = shown.pixel_aspect
        encoder.options = {"compression_level": "1", "pred": "up"}  # zlib's default takes several times as long
        if info.is_hdr or info.colour.primaries in WIDE_PRIMARIES:
            tag_colour(encoder, replace(info.colour, matrix=0, full_range=True))  # 0 is RGB
        self._paint = Painter(info, pixel_format, layout, shown)

    def __call__(self, planes: Planes) -> bytes:
        (packet,) = self._encoder.encode(self._paint(planes))
        return bytes(packet)


class _Jpeg:
    """JPEG has no tag for HDR or a wide gamut, so those are mapped to what a screen shows untagged."""

    def __init__(self, info: VideoInfo, pixel_format: PixelFormat, shown: VideoInfo) -> None:
        self._info, self._pixel_format = info, pixel_format
        plain = replace(shown.colour, primaries=UNTAGGED, transfer=UNTAGGED)
        self._convert = Converter(shown.shape.width, shown.shape.height, "rgb24", plain, shown.colour)

    def __call__(self, planes: Planes) -> bytes:
        pixels = self._convert(picture_of(planes, self._info, self._pixel_format)).to_ndarray()
        Image.fromarray(pixels).save(data := BytesIO(), "JPEG", quality=_JPEG_QUALITY, subsampling="4:4:4")
        return data.getvalue()


def _read_image(path: Path) -> av.VideoFrame | None:
    """Not through FileSource, whose reference cycles would hold every image's decoder until the collector runs."""
    try:
        with ExitStack() as stack:
            # As a nameless stream, or FFmpeg would pick its demuxer for name patterns by the suffix.
            container, _ = open_input(stack.enter_context(BytesIO(path.read_bytes())), stack)
            video = choose_video(container)
            prepare_decoder(video.codec_context, threads=1)
            picture = next(container.decode(video), None)
            return None if picture is None or picture.is_corrupt else picture
    except (VideoError, av.FFmpegError):
        return None
