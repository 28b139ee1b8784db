"""A YUV 4:2:0 frame as the coding loop holds it: whole tokens, 14-bit integers, one buffer, margins for motion."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from adatok_cli.core.media import FrameShape, Planes

TOKEN_PIXELS = 16
BLOCK_SIDES = (TOKEN_PIXELS, TOKEN_PIXELS // 2, TOKEN_PIXELS // 2)  # of a token in Y, U and V
# One depth for every source, so that tau means the same at any bit depth and rounding does not build up in the loop.
SAMPLE_BITS = 14
SAMPLE_MAX = (1 << SAMPLE_BITS) - 1
SAMPLE_MIDDLE = 1 << (SAMPLE_BITS - 1)  # latents take 0 as -1 and this as 0
MARGIN = 32  # samples on every side of every plane


class Layout(NamedTuple):
    """Where a picture's planes lie in its buffer: Y on top, U and V side by side below it, at one stride."""

    rows: int  # of tokens
    columns: int
    stride: int
    origins: tuple[int, int, int]  # index of each plane's first sample
    size: int


@cache
def layout_for(rows: int, columns: int) -> Layout:
    # An odd number of cache lines, or the lines of a block would compete for one cache set.
    stride = (-(-(columns * TOKEN_PIXELS + 4 * MARGIN) // 32) | 1) * 32
    luma_lines, chroma_lines = rows * TOKEN_PIXELS + 2 * MARGIN, rows * TOKEN_PIXELS // 2 + 2 * MARGIN
    u_origin = (luma_lines + MARGIN) * stride + MARGIN
    origins = (MARGIN * stride + MARGIN, u_origin, u_origin + stride // 2)
    return Layout(rows, columns, stride, origins, (luma_lines + chroma_lines) * stride)


@dataclass(frozen=True)
class Picture:
    layout: Layout
    samples: np.ndarray  # [layout.size] int16, 0 to SAMPLE_MAX inside the planes

    @classmethod
    def empty(cls, layout: Layout) -> "Picture":
        """A picture for the caller to fill."""
        return cls(layout, np.empty(layout.size, np.int16))

    @classmethod
    def from_planes(cls, planes: Planes, bit_depth: int) -> "Picture":
        """Repeat the last row and column of YUV 4:2:0 planes up to whole tokens."""
        rows, columns = (-(-side // TOKEN_PIXELS) for side in planes[0].shape)
        picture = cls.empty(layout_for(rows, columns))
        for plane, target in zip(planes, picture.planes, strict=True):
            height, width = plane.shape
            np.multiply(plane, 1 << (SAMPLE_BITS - bit_depth), out=target[:height, :width], dtype=np.int16)
            target[:height, width:] = target[:height, width - 1 : width]
            target[height:] = target[height - 1]
        return picture.extend()

    def to_planes(self, shape: FrameShape) -> Planes:
        """Crop and round to the source's size and depth."""
        shift = SAMPLE_BITS - shape.bit_depth
        planes = []
        for plane, scale in zip(self.planes, (1, 2, 2), strict=True):
            rounded = plane[: -(-shape.height // scale), : -(-shape.width // scale)] + (1 << (shift - 1))
            np.clip(rounded, np.int16(0), np.int16(SAMPLE_MAX), out=rounded)
            rounded >>= shift
            planes.append(rounded.astype(np.uint8 if shape.bit_depth == 8 else np.uint16))
        return planes[0], planes[1], planes[2]

    @property
    def planes(self) -> Planes:
        """Writable views of Y [16 rows, 16 columns], U and V [8 rows, 8 columns]."""
        y, u, v = (self._with_margins(index)[MARGIN:-MARGIN, MARGIN:-MARGIN] for index in range(3))
        return y, u, v

    def copy(self) -> "Picture":
        return Picture(self.layout, self.samples.copy())

    def extend(self) -> "Picture":
        """Repeat the edges into the margins, as a picture needs before vectors may point into it."""
        for index in range(3):
            plane = self._with_margins(index)
            inner = plane[MARGIN:-MARGIN]
            inner[:, :MARGIN] = inner[:, MARGIN, None].copy()
            inner[:, -MARGIN:] = inner[:, -MARGIN - 1, None].copy()
            plane[:MARGIN], plane[-MARGIN:] = inner[0], inner[-1]
        return self

    def _with_margins(self, plane: int) -> np.ndarray:
        rows, columns, stride, origins, _ = self.layout
        side = TOKEN_PIXELS // 2 if plane else TOKEN_PIXELS
        top, left = divmod(origins[plane], stride)
        lines = self.samples.reshape(-1, stride)
        return lines[top - MARGIN : top + rows * side + MARGIN, left - MARGIN : left + columns * side + MARGIN]
