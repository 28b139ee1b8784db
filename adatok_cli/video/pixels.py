"""Between FFmpeg's pictures and plain planes: size, pixel format, colour matrix and range."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from typing import cast

import av
import av.filter
import numpy as np
from av.video.reformatter import ChromaLocation, ColorRange, Colorspace, Interpolation, VideoReformatter

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import (
    HDR_TRANSFERS,
    MAX_FRAME_PIXELS,
    UNTAGGED,
    ChromaSiting,
    Colour,
    PixelFormat,
    Planes,
    VideoInfo,
)
from adatok_cli.video.geometry import OFFSETS, resite

CHROMA_LOCATIONS: dict[ChromaSiting, ChromaLocation] = {
    "left": ChromaLocation.LEFT,
    "center": ChromaLocation.CENTER,
    "topleft": ChromaLocation.TOPLEFT,
    "top": ChromaLocation.TOP,
}
MOST_THREADS = 16  # x265 refuses more, and FFmpeg's other parts gain nothing but memory from them

_BT709, _BT601 = 1, 6
_MATRICES = {
    _BT709: Colorspace.ITU709,
    4: Colorspace.FCC,
    5: Colorspace.ITU601,
    _BT601: Colorspace.ITU601,
    7: Colorspace.SMPTE240M,
    9: Colorspace.BT2020,
    10: Colorspace.BT2020,
}
WIDE_PRIMARIES = (9, 11, 12)  # BT.2020 and the two P3s
_RESERVED = (0, 3)  # in H.273; matrix 0 is RGB, which is never true of our YUV
_RANGES = {None: ColorRange.UNSPECIFIED, False: ColorRange.MPEG, True: ColorRange.JPEG}
_CAREFUL = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)


class Filter:
    """A chain of FFmpeg's filters, each as `name=options`, that gives a picture for every picture."""

    def __init__(self, *filters: str) -> None:
        self._filters = filters
        self._layout: tuple[int, int, str] | None = None

    def __call__(self, picture: av.VideoFrame) -> av.VideoFrame:
        width, height, _ = layout = (picture.width, picture.height, picture.format.name)
        if layout != self._layout:
            self._layout, self._graph = layout, (graph := av.filter.Graph())
            graph.threads = 1
            time_base = picture.time_base or Fraction(1)
            source = graph.add_buffer(width=width, height=height, format=picture.format, time_base=time_base)
            nodes = [graph.add(*text.split("=", 1)) for text in (*self._filters, "buffersink")]
            graph.link_nodes(source, *nodes).configure()
        self._graph.vpush(picture)
        return self._graph.vpull()


class Converter:
    """Brings pictures to one size and format, in the matrix and range of `colour` if that format is YUV.

    `source` is the pictures' own colour, where that is another. Chroma samples stay at the source's siting.
    """

    def __init__(
        self, width: int, height: int, format_name: str, colour: Colour, source: Colour | None = None, threads: int = 1
    ) -> None:
        self._size, self._format, self._threads = (width, height), format_name, min(threads, MOST_THREADS)
        self._source = source = source or colour
        self._matrix = _MATRICES[with_matrix(colour, width, height).matrix]
        self._shares_matrix = source.matrix == colour.matrix
        self._range = _RANGES[bool(colour.full_range)]
        self._is_rgb = av.VideoFormat(format_name).is_rgb
        # Between two depths there may be nothing, so a measurement is never blended.
        self._interpolation = Interpolation.POINT if format_name == "gray16le" else _CAREFUL
        self._reformatter = VideoReformatter()
        self._light = _light_of(colour) if _light_of(source) != _light_of(colour) else (None, None)
        marks = "setparams=color_primaries={}:color_trc={}"
        self._mark = Filter(marks.format(*_light_of(source))) if any(self._light) else None

    def __call__(self, picture: av.VideoFrame) -> av.VideoFrame:
        """Returns the picture itself if it already fits."""
        assumed = self._matrix if self._shares_matrix else _MATRICES[_assumed_matrix(picture.width, picture.height)]
        matrix = _MATRICES.get(picture.colorspace, assumed)
        value_range = _RANGES[bool(self._source.full_range)]
        if not is_measurement(picture):
            value_range = ColorRange(picture.color_range or value_range)
        same_layout = picture.format.name.replace("yuvj", "yuv") == self._format
        same_colour = self._is_rgb or (matrix, value_range) == (self._matrix, self._range)
        if same_layout and same_colour and not any(self._light) and (picture.width, picture.height) == self._size:
            return picture
        from_rgb = is_rgb(picture)
        # FFmpeg takes grey for full range whatever its tag says, so ask for no change of range.
        to_full = self._is_rgb or (_is_grey(picture) and value_range == self._range)
        picture.chroma_location = CHROMA_LOCATIONS[self._source.chroma_siting]
        return self._reformatter.reformat(
            self._mark(picture) if self._mark else picture,
            *self._size,
            self._format,
            src_colorspace=None if from_rgb else matrix,
            dst_colorspace=None if self._is_rgb else self._matrix,
            src_color_range=ColorRange.JPEG if from_rgb else value_range,
            dst_color_range=ColorRange.JPEG if to_full else self._range,
            dst_color_primaries=self._light[0],
            dst_color_trc=self._light[1],
            interpolation=self._interpolation,
            threads=self._threads,
        )


class Painter:
    """Makes the pictures that an output takes from a video's planes. `shown` describes them, if they differ."""

    def __init__(self, info: VideoInfo, pixel_format: PixelFormat, layout: str, shown: VideoInfo | None = None) -> None:
        self._info, self._pixel_format, self._layout = info, pixel_format, layout
        self._shown = shown = shown or info
        self._convert = Converter(shown.shape.width, shown.shape.height, layout, shown.colour)

    def __call__(self, planes: Planes) -> av.VideoFrame:
        info, bits = self._info, self._info.shape.bit_depth
        if self._layout.startswith("gray"):
            picture = av.VideoFrame(info.shape.width, info.shape.height, self._layout)
            views_of(picture)[0][...] = at_bits(planes[0], bits, picture.format.components[0].bits)
            return picture
        if self._pixel_format == "yuv420":
            planes = resite(planes, OFFSETS[info.colour.chroma_siting], OFFSETS[self._shown.colour.chroma_siting], bits)
        return self._convert(picture_of(planes, info, self._pixel_format))


def format_name(pixel_format: PixelFormat, bit_depth: int) -> str:
    return at_depth("gbrp" if pixel_format == "rgb" else "yuv420p", bit_depth)


def at_depth(planar_format: str, bit_depth: int) -> str:
    return planar_format if bit_depth == 8 else f"{planar_format}{bit_depth}le"


def bit_depth_of(picture: av.VideoFrame) -> int:
    bits = max(component.bits for component in picture.format.components)
    return 8 if bits <= 8 else 10 if bits <= 10 else 12


def is_rgb(picture: av.VideoFrame) -> bool:
    return picture.format.is_rgb or picture.format.has_palette


def is_measurement(picture: av.VideoFrame) -> bool:
    """Grey that is deeper than video ever is: depth, heat or a microscope's counts."""
    return _is_grey(picture) and bit_depth_of(picture) == 12


def at_bits(values: np.ndarray, bits: int, new_bits: int) -> np.ndarray:
    """Rescale so that 0 and the peak stay what they are, as FFmpeg and PNG do. Returns uint16."""
    peak, new_peak = (1 << bits) - 1, (1 << new_bits) - 1
    return ((values.astype(np.uint32) * new_peak + peak // 2) // peak).astype(np.uint16)


def measured_planes(picture: av.VideoFrame) -> Planes:
    """16-bit grey as 12-bit YUV 4:2:0. The scaler would dither it."""
    idle = np.full((-(-picture.height // 2), -(-picture.width // 2)), 1 << 11, np.uint16)
    return at_bits(views_of(picture)[0], 16, 12), idle, idle


def colour_of(picture: av.VideoFrame, width: int, height: int) -> Colour:
    """The tags of the picture's YUV form once it is scaled to `width` by `height`."""
    matrix, primaries, transfer = (
        UNTAGGED if tag in _RESERVED else int(tag)
        for tag in (picture.colorspace, picture.color_primaries, picture.color_trc)
    )
    full_range = {tag: full for full, tag in _RANGES.items()}.get(ColorRange(picture.color_range))
    colour = Colour(matrix, primaries, transfer, full_range)
    if is_rgb(picture):
        return replace(colour, matrix=9 if primaries == 9 else _BT709, full_range=False)
    if full_range is None and (_is_grey(picture) or picture.format.name.startswith("yuvj")):
        colour = replace(colour, full_range=True)
    assumed = _assumed_matrix(picture.width, picture.height)
    if matrix == UNTAGGED and assumed != _assumed_matrix(width, height):
        return replace(colour, matrix=assumed)  # or a player would guess otherwise at the new size
    return colour


def with_matrix(colour: Colour, width: int, height: int) -> Colour:
    """With the matrix that players take it to have at this size."""
    return colour if colour.matrix in _MATRICES else replace(colour, matrix=_assumed_matrix(width, height))


def with_square_pixels(info: VideoInfo) -> VideoInfo:
    """Stretched to its shape, along the side that loses nothing."""
    shape, aspect = info.shape, info.pixel_aspect
    width, height = round(shape.width * max(aspect, Fraction(1))), round(shape.height * max(1 / aspect, Fraction(1)))
    if width * height > MAX_FRAME_PIXELS:
        raise VideoError(f"a pixel aspect of {aspect} makes too large a picture for this format; decode to .mp4")
    colour = with_matrix(info.colour, shape.width, shape.height)
    return replace(info, shape=replace(shape, width=width, height=height), pixel_aspect=Fraction(1), colour=colour)


def needs_matrix_tag(info: VideoInfo) -> bool:
    """Whether a player would guess another matrix than the video's."""
    width, height = info.shape.width, info.shape.height
    return _MATRICES[with_matrix(info.colour, width, height).matrix] != _MATRICES[_assumed_matrix(width, height)]


def tag_colour(target: av.VideoFrame | av.VideoCodecContext, colour: Colour) -> None:
    target.colorspace, target.color_primaries, target.color_trc = colour.matrix, colour.primaries, colour.transfer
    target.color_range = _RANGES[colour.full_range]


def views_of(picture: av.VideoFrame) -> list[np.ndarray]:
    """The planes of a planar picture, in FFmpeg's order."""
    layout = picture.format
    sample = np.dtype("u1" if layout.components[0].bits == 8 else ">u2" if layout.is_big_endian else "<u2")
    return [_view(plane, sample) for plane in picture.planes]


def planes_of(picture: av.VideoFrame) -> Planes:
    """Views of a planar picture: Y, U, V or R, G, B."""
    first, second, third = views_of(picture)
    return (third, first, second) if picture.format.is_rgb else (first, second, third)


def picture_of(planes: Planes, info: VideoInfo, pixel_format: PixelFormat) -> av.VideoFrame:
    shape = info.shape
    picture = av.VideoFrame(shape.width, shape.height, format_name(pixel_format, shape.bit_depth))
    for target, plane in zip(planes_of(picture), planes, strict=True):
        target[...] = plane
    tag_colour(picture, info.colour)
    return picture


def yuv420_converter(info: VideoInfo, pixel_format: PixelFormat, like: VideoInfo) -> Callable[[Planes], Planes]:
    """From the planes of one video to YUV 4:2:0 planes of another's size, depth, matrix and range."""
    if (pixel_format, info.shape, info.colour) == ("yuv420", like.shape, like.colour):
        return lambda planes: planes
    convert = Converter(like.shape.width, like.shape.height, format_name("yuv420", like.shape.bit_depth), like.colour)
    return lambda planes: planes_of(convert(picture_of(planes, info, pixel_format)))


def _view(plane: av.video.plane.VideoPlane, sample: np.dtype) -> np.ndarray:
    rows = np.frombuffer(cast(memoryview, plane), sample).reshape(plane.height, -1)
    return rows[:: 1 if plane.line_size > 0 else -1, : plane.width]  # some decoders store the last row first


def _assumed_matrix(width: int, height: int) -> int:
    """What players take untagged video for. Either way up, so that turning a clip upright changes nothing."""
    return _BT709 if max(width, height) >= 1280 or min(width, height) > 576 else _BT601


def _light_of(colour: Colour) -> tuple[int, int]:
    """Primaries and transfer, with BT.709 for all that a screen shows much as it does BT.709."""
    primaries = colour.primaries if colour.primaries in WIDE_PRIMARIES else _BT709
    return primaries, colour.transfer if colour.transfer in HDR_TRANSFERS else _BT709


def _is_grey(picture: av.VideoFrame) -> bool:
    return len(picture.format.components) < 3 and not picture.format.has_palette
