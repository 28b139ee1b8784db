"""Between FFmpeg's pictures and plain planes: size, pixel format, colour matrix, range and orientation."""

import struct
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from adatok_cli.media import UNTAGGED, Colour, PixelFormat, Planes, VideoInfo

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
_RESERVED = (0, 3)  # in H.273; matrix 0 is RGB, which is never true of our YUV
_RANGES = {None: ColorRange.UNSPECIFIED, False: ColorRange.MPEG, True: ColorRange.JPEG}
_CAREFUL = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)


@dataclass(frozen=True)
class Orientation:
    """How to turn a stored picture upright: transpose, then flip."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1

    @classmethod
    def of(cls, picture: av.VideoFrame) -> "Orientation":
        matrix = picture.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = struct.unpack_from("5i", bytes(matrix))  # shown (x, y) = (a x + c y, b x + d y)
        transposed = abs(b) > abs(a)
        down, across = (b, c) if transposed else (d, a)
        return cls(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1)

    def apply(self, plane: np.ndarray) -> np.ndarray:
        if self == Orientation():
            return plane
        return np.ascontiguousarray((plane.T if self.transposed else plane)[:: self.row_step, :: self.column_step])


class Marker:
    """Sets properties of pictures that PyAV reaches only through FFmpeg's setparams filter. Copies no samples."""

    def __init__(self, **properties: str) -> None:
        self._properties = properties
        self._layout: tuple[int, int, str] | None = None

    def __call__(self, picture: av.VideoFrame) -> av.VideoFrame:
        width, height, _ = layout = (picture.width, picture.height, picture.format.name)
        if layout != self._layout:
            self._layout, self._graph = layout, (graph := av.filter.Graph())
            graph.threads = 1
            time_base = picture.time_base or Fraction(1)
            source = graph.add_buffer(width=width, height=height, format=picture.format, time_base=time_base)
            graph.link_nodes(source, graph.add("setparams", **self._properties), graph.add("buffersink")).configure()
        self._graph.vpush(picture)
        return self._graph.vpull()


class Converter:
    """Brings pictures to one size and format, in the matrix and range of `colour` if that format is YUV."""

    def __init__(self, width: int, height: int, format_name: str, colour: Colour, *, threads: int = 1) -> None:
        self._size, self._format, self._threads = (width, height), format_name, threads
        self._matrix = _MATRICES.get(colour.matrix) or _MATRICES[_assumed_matrix(width, height)]
        self._range = _RANGES[bool(colour.full_range)]
        self._is_rgb = av.VideoFormat(format_name).is_rgb
        self._reformatter = VideoReformatter()
        # Where nearly all video has its chroma samples. FFmpeg's default, the centre, would shift colour edges.
        self._site_chroma = Marker(chroma_location="left")

    def __call__(self, picture: av.VideoFrame) -> av.VideoFrame:
        """Returns the picture itself if it already fits."""
        matrix = _MATRICES.get(picture.colorspace, self._matrix)
        value_range = picture.color_range or self._range
        same_layout = picture.format.name.replace("yuvj", "yuv") == self._format
        same_colour = self._is_rgb or (matrix, value_range) == (self._matrix, self._range)
        if same_layout and same_colour and (picture.width, picture.height) == self._size:
            return picture
        from_rgb = is_rgb(picture)
        # FFmpeg takes grey for full range whatever its tag says, so ask for no change of range.
        to_full = self._is_rgb or (_is_grey(picture) and value_range == self._range)
        return self._reformatter.reformat(
            self._site_chroma(picture),
            *self._size,
            self._format,
            src_colorspace=None if from_rgb else matrix,
            dst_colorspace=None if self._is_rgb else self._matrix,
            src_color_range=ColorRange.JPEG if from_rgb else value_range,
            dst_color_range=ColorRange.JPEG if to_full else self._range,
            interpolation=_CAREFUL,
            threads=self._threads,
        )


def format_name(pixel_format: PixelFormat, bit_depth: int) -> str:
    return at_depth("gbrp" if pixel_format == "rgb" else "yuv420p", bit_depth)


def at_depth(planar_format: str, bit_depth: int) -> str:
    return planar_format if bit_depth == 8 else f"{planar_format}{bit_depth}le"


def bit_depth_of(picture: av.VideoFrame) -> int:
    bits = max(component.bits for component in picture.format.components)
    return 8 if bits <= 8 else 10 if bits <= 10 else 12


def is_rgb(picture: av.VideoFrame) -> bool:
    return picture.format.is_rgb or picture.format.has_palette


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


def tag_colour(target: av.VideoFrame | av.VideoCodecContext, colour: Colour) -> None:
    target.colorspace, target.color_primaries, target.color_trc = colour.matrix, colour.primaries, colour.transfer
    target.color_range = _RANGES[colour.full_range]


def planes_of(picture: av.VideoFrame) -> Planes:
    """Views of a planar picture: Y, U, V or R, G, B."""
    sample = np.dtype("u1" if picture.format.components[0].bits == 8 else "<u2")
    first, second, third = (_view(plane, sample) for plane in picture.planes)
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


def _is_grey(picture: av.VideoFrame) -> bool:
    return len(picture.format.components) < 3 and not picture.format.has_palette
