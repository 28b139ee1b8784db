"""Turning planes upright, and moving their chroma samples."""

import math
import struct
from dataclasses import dataclass

import numpy as np

from adatok_cli.core.media import ChromaSiting, Planes

# Where the first chroma sample of 4:2:0 lies, in pixels to the right of and below the first luma sample.
Offset = tuple[float, float]
OFFSETS: dict[ChromaSiting, Offset] = {"left": (0, 0.5), "center": (0.5, 0.5), "topleft": (0, 0), "top": (0.5, 0)}


@dataclass(frozen=True)
class Orientation:
    """How to turn a stored picture upright: transpose, then flip."""

    transposed: bool = False
    row_step: int = 1
    column_step: int = 1
    is_askew: bool = False  # the file asks for a turn between two quarters

    @classmethod
    def of(cls, display_matrix: bytes) -> "Orientation":
        a, b, _, c, d = struct.unpack_from("5i", display_matrix)  # shown (x, y) = (a x + c y, b x + d y)
        transposed = abs(b) > abs(a)
        down, across = (b, c) if transposed else (d, a)
        is_askew = min(abs(a), abs(b)) > max(abs(a), abs(b)) / 100
        return cls(transposed, -1 if down < 0 else 1, -1 if across < 0 else 1, is_askew)

    def apply(self, plane: np.ndarray) -> np.ndarray:
        if self == Orientation():
            return plane
        return np.ascontiguousarray((plane.T if self.transposed else plane)[:: self.row_step, :: self.column_step])

    def turn(self, width: int, height: int) -> tuple[int, int]:
        """From a stored size to the upright one, or back."""
        return (height, width) if self.transposed else (width, height)

    def move(self, offset: Offset, upright_width: int, upright_height: int) -> Offset:
        """Where turning leaves the chroma samples."""
        x, y = offset[::-1] if self.transposed else offset
        return (
            x if self.column_step > 0 else 1 - upright_width % 2 - x,
            y if self.row_step > 0 else 1 - upright_height % 2 - y,
        )


def resite(planes: Planes, source: Offset, target: Offset, bit_depth: int) -> Planes:
    """Resample the chroma of YUV 4:2:0 planes at other places."""
    if source == target:
        return planes

    def moved(plane: np.ndarray) -> np.ndarray:
        across, down = ((new - old) / 2 for old, new in zip(source, target, strict=True))
        values = _sampled_below(_sampled_below(plane.astype(np.float32), down).T, across).T
        return np.rint(values).clip(0, (1 << bit_depth) - 1).astype(plane.dtype, order="C")

    return planes[0], moved(planes[1]), moved(planes[2])


def _sampled_below(values: np.ndarray, rows: float) -> np.ndarray:
    """By the Catmull-Rom spline, up to two rows away."""
    if not rows:
        return values
    whole = math.floor(rows)
    t = rows - whole
    weights = (-t * (1 - t) ** 2 / 2, 1 + t * t * (3 * t - 5) / 2, t * (1 + t * (4 - 3 * t)) / 2, t * t * (t - 1) / 2)
    padded = np.pad(values, ((4, 4), (0, 0)), mode="edge")
    return np.asarray(sum(weight * padded[top:][: len(values)] for top, weight in enumerate(weights, 3 + whole)))
