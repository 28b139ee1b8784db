"""A YUV 4:2:0 frame as the coding loop holds it: whole tokens, 14-bit integers, one buffer, margins for motion."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np

from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.simd import load, store, zeros

TOKEN_PIXELS = 16
BLOCK_SIDES = (TOKEN_PIXELS, TOKEN_PIXELS // 2, TOKEN_PIXELS // 2)  # of a token in Y, U and V
TOKEN_SAMPLES = sum(side * side for side in BLOCK_SIDES)
# One depth for every source, so that tau means the same at any bit depth and rounding does not build up in the loop.
SAMPLE_BITS = 14
LEVEL_SAMPLES = 1 << (SAMPLE_BITS - 8)  # one 8-bit level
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
    def grey(cls, layout: Layout) -> "Picture":
        return cls(layout, np.full(layout.size, SAMPLE_MIDDLE, np.int16))

    @classmethod
    def from_planes(cls, planes: Planes, bit_depth: int) -> "Picture":
        """Repeat the last row and column of YUV 4:2:0 planes up to whole tokens."""
        rows, columns = (-(-side // TOKEN_PIXELS) for side in planes[0].shape)
        picture = cls.empty(layout_for(rows, columns))
        for index, plane in enumerate(planes):
            plain = np.require(
                plane, np.uint8 if bit_depth == 8 else np.uint16, ["C", "W"]
            )  # another kind would compile
            read_plane(plain, SAMPLE_BITS - bit_depth, picture.samples, picture.layout, index)
        return picture.extend()

    def to_planes(self, shape: FrameShape) -> Planes:
        """Crop and round to the source's size and depth."""
        kind = np.uint8 if shape.bit_depth == 8 else np.uint16
        y, u, v = (np.empty((-(-shape.height // scale), -(-shape.width // scale)), kind) for scale in (1, 2, 2))
        for index, plane in enumerate((y, u, v)):
            write_plane(self.samples, self.layout, index, SAMPLE_BITS - shape.bit_depth, plane)
        return y, u, v

    @property
    def planes(self) -> Planes:
        """Writable views of Y [16 rows, 16 columns], U and V [8 rows, 8 columns]."""
        y, u, v = (self._with_margins(index)[MARGIN:-MARGIN, MARGIN:-MARGIN] for index in range(3))
        return y, u, v

    def copy(self) -> "Picture":
        return Picture(self.layout, self.samples.copy())

    def extend(self) -> "Picture":
        """Repeat the edges into the margins, as a picture needs before vectors may point into it."""
        extend_planes(self.samples, self.layout)
        return self

    def _with_margins(self, plane: int) -> np.ndarray:
        rows, columns, stride, origins, _ = self.layout
        side = TOKEN_PIXELS // 2 if plane else TOKEN_PIXELS
        top, left = divmod(origins[plane], stride)
        lines = self.samples.reshape(-1, stride)
        return lines[top - MARGIN : top + rows * side + MARGIN, left - MARGIN : left + columns * side + MARGIN]


@hot
def token_side(plane: int) -> int:
    return TOKEN_PIXELS // 2 if plane > 0 else TOKEN_PIXELS


@hot
def sample_index(layout: Layout, plane: int, x: int, y: int) -> int:
    origin = layout.origins[2] if plane == 2 else layout.origins[1] if plane == 1 else layout.origins[0]
    return origin + y * layout.stride + x


@kernel
def read_plane(source: np.ndarray, shift: int, samples: np.ndarray, layout: Layout, plane: int) -> None:
    height, width = source.shape
    for y in range(layout.rows * token_side(plane)):
        at = sample_index(layout, plane, 0, y)
        line, target = source[min(y, height - 1)], samples[at : at + layout.columns * token_side(plane)]
        for x in range(width):
            target[x] = np.int16(line[x]) * np.int16(1 << shift)
        target[width:] = target[width - 1]


@kernel
def write_plane(samples: np.ndarray, layout: Layout, plane: int, shift: int, out: np.ndarray) -> None:
    height, width = out.shape
    for y in range(height):
        line, target = samples[sample_index(layout, plane, 0, y) :], out[y]
        for x in range(width):
            target[x] = min(max(line[x] + (1 << (shift - 1)), 0), SAMPLE_MAX) >> shift


@kernel
def extend_planes(samples: np.ndarray, layout: Layout) -> None:
    for plane in range(3):
        height, width = layout.rows * token_side(plane), layout.columns * token_side(plane)
        for y in range(height):
            at = sample_index(layout, plane, 0, y)
            store(samples, at - MARGIN, zeros(16, MARGIN) + samples[at])
            store(samples, at + width, zeros(16, MARGIN) + samples[at + width - 1])
        for edge, outwards in ((0, -layout.stride), (height - 1, layout.stride)):
            first = sample_index(layout, plane, -MARGIN, edge)
            for line in range(1, MARGIN + 1):
                for at in range(first, first + width + 2 * MARGIN, 8):
                    store(samples, at + line * outwards, load(samples, at, 8))


def tokens_at(picture: Picture, index: np.ndarray) -> np.ndarray:
    """[N, TOKEN_SAMPLES] int16: the Y, U and V samples of the tokens with these flat indices."""
    tokens = np.empty((len(index), TOKEN_SAMPLES), np.int16)
    _copy_tokens(picture.samples, picture.layout, index, tokens)
    return tokens


@kernel
def _copy_tokens(samples: np.ndarray, layout: Layout, index: np.ndarray, tokens: np.ndarray) -> None:
    for entry in range(len(index)):
        row, column, first = index[entry] // layout.columns, index[entry] % layout.columns, entry * TOKEN_SAMPLES
        for line in range(16):
            store(tokens, first + 16 * line, load(samples, sample_index(layout, 0, 16 * column, 16 * row + line), 16))
            at = sample_index(layout, 1 + (line >> 3), 8 * column, 8 * row + (line & 7))
            store(tokens, first + 256 + 8 * line, load(samples, at, 8))
