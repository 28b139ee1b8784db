"""The built-in backbone: a token is the DCT of 16x16 pixels of one YUV 4:2:0 frame."""

import hashlib
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from adatok_cli.coding import BackboneSpec
from adatok_cli.dct import dct_basis
from adatok_cli.media import FrameShape, Planes
from adatok_cli.picture import SAMPLE_MAX, SAMPLE_MIDDLE, TOKEN_PIXELS, Picture, layout_for

if TYPE_CHECKING:
    import torch

BLOCK_SIDES = (TOKEN_PIXELS, TOKEN_PIXELS // 2, TOKEN_PIXELS // 2)  # Y, U, V
PLANE_CHANNELS = (slice(0, 256), slice(256, 320), slice(320, 384))  # each by vertical, then horizontal frequency


def _channel_scales() -> np.ndarray:
    """Weights of 1 / (1 + u + v)^2 with a mean of 1, or a visible shift in one low frequency drowns among the rest."""
    weights = np.concatenate([1 / (1 + np.indices((side, side)).sum(0).ravel()) ** 2 for side in BLOCK_SIDES])
    return (weights / weights.mean()).astype(np.float32)


class Lite:
    channel_scales = _channel_scales()
    spec = BackboneSpec(
        name="lite",
        channels=len(channel_scales),
        frame_stride=1,
        pixel_stride=TOKEN_PIXELS,
        pixel_format="yuv420",
        default_tau=0.03,
        step_per_tau=5.0,
        # The transform has no trained values, so its definition is what a file must pin.
        weights_hash=hashlib.sha256(b"orthonormal DCT-II of 16, 8 and 8, scaled by 1/(1+u+v)^2").hexdigest()[:16],
    )

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        return (self.to_latents(Picture.from_planes(planes, shape.bit_depth)) for planes in frames)

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes]:
        return (self.to_picture(latents).to_planes(shape) for latents in steps)

    def render(self, latents: "torch.Tensor") -> "torch.Tensor":
        """[..., 384] latents to [..., 384] samples in -1 to 1: each token's Y, U and V blocks, row by row."""
        import torch

        coefficients = latents / latents.new_tensor(self.channel_scales)
        blocks = []
        for side, channels in zip(BLOCK_SIDES, PLANE_CHANNELS, strict=True):
            basis = latents.new_tensor(dct_basis(side))
            blocks.append((basis.T @ coefficients[..., channels].unflatten(-1, (side, side)) @ basis).flatten(-2))
        return torch.cat(blocks, -1)

    def to_latents(self, picture: Picture) -> np.ndarray:
        rows, columns = picture.layout.rows, picture.layout.columns
        latents = np.empty((rows, columns, self.spec.channels), np.float32)
        for plane, side, channels in zip(picture.planes, BLOCK_SIDES, PLANE_CHANNELS, strict=True):
            basis = dct_basis(side)
            centred = np.subtract(plane, SAMPLE_MIDDLE, dtype=np.float32).reshape(rows, side, columns * side)
            coefficients = ((basis @ centred).reshape(rows, -1, side) @ basis.T).reshape(rows, side, columns, side)
            latents[..., channels] = coefficients.swapaxes(1, 2).reshape(rows, columns, -1)
        latents *= self.channel_scales / SAMPLE_MIDDLE
        return latents

    def to_picture(self, latents: np.ndarray) -> Picture:
        rows, columns, _ = latents.shape
        picture = Picture.empty(layout_for(rows, columns))
        coefficients = latents * (SAMPLE_MIDDLE / self.channel_scales)
        for plane, side, channels in zip(picture.planes, BLOCK_SIDES, PLANE_CHANNELS, strict=True):
            basis = dct_basis(side)
            blocks = coefficients[..., channels].reshape(rows, columns, side, side).swapaxes(1, 2)
            centred = basis.T @ (blocks.reshape(rows, -1, side) @ basis).reshape(rows, side, columns * side)
            plane[:] = np.clip(centred.reshape(plane.shape) + (SAMPLE_MIDDLE + 0.5), 0, SAMPLE_MAX)
        return picture.extend()
