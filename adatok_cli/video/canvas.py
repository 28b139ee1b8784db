"""Fits a source's pictures, whose size, shape, orientation and colour may change, into frames of one kind."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import av
import numpy as np
from PIL import Image

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import MAX_FRAME_PIXELS, Colour, FrameShape, PixelFormat, Planes
from adatok_cli.video import describe
from adatok_cli.video.declared import Crop, Declared, PixelAspects
from adatok_cli.video.geometry import OFFSETS, Offset, Orientation, resite
from adatok_cli.video.pixels import (
    Converter,
    Filter,
    bit_depth_of,
    colour_of,
    format_name,
    is_measurement,
    is_rgb,
    measured_planes,
    planes_of,
    with_matrix,
)

_SAME_SHAPE = 0.01  # such as 854x480 and 1920x1080: bars of a pixel or two would only look like a fault


@dataclass(frozen=True)
class _Look:
    """All about a picture that decides how it is drawn."""

    size: tuple[int, int]  # upright and cropped
    pixel_aspect: Fraction  # upright
    orientation: Orientation
    crop: Crop
    layout: str
    colour: Colour

    @property
    def aspect(self) -> Fraction:
        return self.pixel_aspect * Fraction(*self.size)


class Canvas:
    """Takes its size, shape, depth and colour from the first picture. One of another shape gets black bars."""

    def __init__(
        self,
        first: av.VideoFrame,
        declared: Declared,
        pixel_format: PixelFormat,
        size: tuple[int, int] | None,
        threads: int,
        note: Callable[[str], None],
    ) -> None:
        self._declared, self._pixel_format, self._threads, self._note = declared, pixel_format, threads, note
        self._pixel_aspects, self._orientation = PixelAspects(declared), Orientation()
        self._first = look = self._look_of(first)
        width, height = size or look.size
        if width * height > MAX_FRAME_PIXELS:
            raise VideoError(f"frames of {width}x{height} are past the limit; choose a smaller size")
        self.shape = FrameShape(width, height, bit_depth_of(first))
        self.pixel_aspect = look.aspect * height / width  # so that a scaled clip keeps its shape
        self.is_measurement = is_measurement(first) and pixel_format == "yuv420"
        offset = self._chroma_offset(look, (width, height)) if _has_siting(first) else None
        self.colour = replace(
            colour_of(first, width, height),
            chroma_siting=next((siting for siting in OFFSETS if OFFSETS[siting] == offset), "left"),
            mastering_display=describe.mastering_display_of(first),
            content_light_nits=describe.content_light_of(first),
        )
        if self.is_measurement:
            self.colour = replace(self.colour, full_range=True, chroma_siting="left")
        self.orientation, self.crop = look.orientation, look.crop  # of the first picture
        self._asked_size, self._lossless_size = size, (width, height)
        self._changes_size = False
        self._prepare(first, look)

    def draw(self, picture: av.VideoFrame) -> Planes:
        if (look := self._look_of(picture)) != self._look:
            self._prepare(picture, look)
        picture = self._crop(picture) if any(look.crop) else picture
        planes = (measured_planes if self.is_measurement else planes_of)(self._convert(picture))
        if (opacity := describe.opacity_of(picture)) is not None:
            self._note(describe.ALPHA_NOTICE)
            planes = planes if self._declared.has_backdrop or self.is_measurement else self._over_black(planes, opacity)
        first, second, third = map(look.orientation.apply, planes)
        planes = resite((first, second, third), self._offset, OFFSETS[self.colour.chroma_siting], self.shape.bit_depth)
        return planes if self._box == (self.shape.width, self.shape.height) else self._with_bars(planes)

    @property
    def is_rescaled(self) -> bool:
        size = self.shape.width, self.shape.height
        return self._lossless_size != size or (self._first.size != size and not self._changes_size)

    def closing_notices(self) -> list[str]:
        if self._asked_size or self._lossless_size == (self.shape.width, self.shape.height):
            return []
        return ["later frames lose detail to fit the first one; --size {}x{} keeps it".format(*self._lossless_size)]

    def _look_of(self, picture: av.VideoFrame) -> _Look:
        # H.264 and HEVC may announce a turn once, for all frames up to the next key frame.
        if matrix := describe.side_data_of(picture).get("DISPLAYMATRIX"):
            self._orientation = Orientation.of(bytes(matrix))
        elif picture.key_frame:
            self._orientation = Orientation()
        orientation, crop, aspect = self._orientation, self._declared.crop, self._pixel_aspects(picture)
        width, height = picture.width - crop.left - crop.right, picture.height - crop.top - crop.bottom
        if min(width, height) < 1 or min(crop) < 0:  # players ignore such a crop too
            width, height, crop = picture.width, picture.height, Crop()
        return _Look(
            orientation.turn(width, height),
            1 / aspect if orientation.transposed else aspect,
            orientation,
            crop,
            picture.format.name,
            colour_of(picture, picture.width, picture.height),
        )

    def _prepare(self, picture: av.VideoFrame, look: _Look) -> None:
        if describe.needs_dolby_vision(picture):
            raise VideoError("has colours that only Dolby Vision can show (profile 5); convert it to HDR10 first")
        self._look, self._box = look, self._box_for(look)
        self._changes_size |= look.size != self._first.size
        width, height = look.orientation.turn(*look.size)
        self._crop = Filter(f"crop={width}:{height}:{look.crop.left}:{look.crop.top}:exact=1")
        target = with_matrix(self.colour, self.shape.width, self.shape.height)
        self._offset = OFFSETS[target.chroma_siting]
        if self._pixel_format == "yuv420" and not self.is_measurement:
            if _has_siting(picture):  # the scaler leaves the samples where they are
                self._offset = self._chroma_offset(look, self._box)
            else:
                self._offset = look.orientation.move(self._offset, *self._box)
        self._convert = Converter(
            *look.orientation.turn(*self._box),
            "gray16le" if self.is_measurement else format_name(self._pixel_format, self.shape.bit_depth),
            target,
            self._source_colour(picture, look, target),
            self._threads,
        )
        self._note_losses(picture, look)

    def _source_colour(self, picture: av.VideoFrame, look: _Look, target: Colour) -> Colour:
        siting = self._declared.chroma_siting if _has_siting(picture) else self.colour.chroma_siting
        colour = replace(look.colour, chroma_siting=siting)
        if self.is_measurement:
            return replace(colour, full_range=True) if is_measurement(picture) else colour
        # A stream that changes size with the bandwidth does not change its matrix, whatever a player would guess.
        return replace(colour, matrix=target.matrix) if colour.matrix == self._first.colour.matrix else colour

    def _chroma_offset(self, look: _Look, box: tuple[int, int]) -> Offset:
        """Where the declared chroma samples lie once the picture is cropped, scaled to `box` and turned."""
        x, y = OFFSETS[self._declared.chroma_siting]
        if box == look.size:  # an odd crop cuts between the two pixels of a sample
            x, y = x - look.crop.left % 2, y - look.crop.top % 2 * look.layout.count("420")
        return look.orientation.move((x, y), *box)

    def _box_for(self, look: _Look) -> tuple[int, int]:
        """The largest upright size in the frame that shows the picture in its own shape."""
        width, height, wider = self.shape.width, self.shape.height, look.aspect / self._first.aspect
        if abs(wider - 1) < _SAME_SHAPE:
            return width, height
        return (width, _even(height / wider, height)) if wider > 1 else (_even(width * wider, width), height)

    def _blacks(self) -> tuple[int, int, int]:
        if self._pixel_format == "rgb":
            return 0, 0, 0
        shift = self.shape.bit_depth - 8
        return 0 if self.colour.full_range else 16 << shift, 128 << shift, 128 << shift

    def _over_black(self, planes: Planes, opacity: np.ndarray) -> Planes:
        """Or what the source hides would show, and a shape that is drawn only in its opacity would not."""
        mask, blended = Image.fromarray(opacity), []
        for plane, black in zip(planes, self._blacks(), strict=True):
            share = np.asarray(mask.resize((plane.shape[1], plane.shape[0]), Image.Resampling.BOX), np.float32) / 255
            blended.append(np.rint(plane * share + black * (1 - share)).astype(plane.dtype))
        return blended[0], blended[1], blended[2]

    def _with_bars(self, planes: Planes) -> Planes:
        width, height = self.shape.width, self.shape.height
        left, top = (width - self._box[0]) // 4 * 2, (height - self._box[1]) // 4 * 2
        scales = (1, 2, 2) if self._pixel_format == "yuv420" else (1, 1, 1)
        framed = []
        for plane, black, scale in zip(planes, self._blacks(), scales, strict=True):
            framed.append(np.full((-(-height // scale), -(-width // scale)), black, plane.dtype))
            framed[-1][top // scale :, left // scale :][: plane.shape[0], : plane.shape[1]] = plane
        return framed[0], framed[1], framed[2]

    def _note_losses(self, picture: av.VideoFrame, look: _Look) -> None:
        width, height, bits = self.shape.width, self.shape.height, self.shape.bit_depth
        for notice in describe.losses(picture, keeps_chroma=self._pixel_format == "rgb"):
            self._note(notice)
        if look.orientation.is_askew:
            self._note("the picture is turned to the nearest quarter, not by the angle that the file asks for")
        if self._box != (width, height):
            self._note(f"the picture's shape changes along the way; it is fitted into {width}x{height} with black bars")
        elif look.size != self._first.size:
            self._note(f"the frame size changes along the way; every frame is scaled to {width}x{height}")
        if bit_depth_of(picture) > bits:
            self._note(f"later frames are deeper than the first, and are stored in its {bits} bits")
        if is_measurement(picture) and not self.is_measurement and self._pixel_format == "rgb":
            self._note("deep grey is coded as a picture; only the lite backbone keeps it as fine as a measurement")
        if self.is_measurement and not is_measurement(picture):
            self._note("the first frame is deep grey, so later frames are stored as grey too")
        needed = (
            max(most, 2 * math.ceil(side * own / fitted / 2) if own > fitted else 0)
            for most, side, own, fitted in zip(self._lossless_size, (width, height), look.size, self._box, strict=True)
        )
        self._lossless_size = (next(needed), next(needed))


def _has_siting(picture: av.VideoFrame) -> bool:
    """Whether its chroma is coarser than its luma."""
    return not is_rgb(picture) and picture.format.chroma_width(4) < 4


def _even(pixels: Fraction, most: int) -> int:
    return min(max(2 * round(pixels / 2), 2), most)
