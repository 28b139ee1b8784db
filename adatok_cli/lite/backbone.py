"""The built-in backbone: a token is the DCT of 16x16 pixels of one YUV 4:2:0 frame.

Its channels are Y, U and V in turn, each by vertical, then horizontal frequency.
"""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np

from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.lite.picture import BLOCK_SIDES, SAMPLE_MIDDLE, TOKEN_PIXELS, Picture, layout_for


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
        default_tau=0.035,
        step_per_tau=5.0,
        # The transform has no trained values, so its definition is what a file must pin.
        weights_hash=hashlib.sha256(b"orthonormal DCT-II of 16, 8 and 8, scaled by 1/(1+u+v)^2").hexdigest()[:16],
    )

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        return (self.to_latents(Picture.from_planes(planes, shape.bit_depth)) for planes in frames)

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes]:
        return (self.to_picture(latents).to_planes(shape) for latents in steps)

    def to_latents(self, picture: Picture) -> np.ndarray:
        from adatok_cli.lite.whole_tokens import analyse

        latents = np.empty((picture.layout.rows, picture.layout.columns, self.spec.channels), np.float32)
        analyse(picture.samples, picture.layout, self.channel_scales / np.float32(SAMPLE_MIDDLE), latents)
        return latents

    def to_picture(self, latents: np.ndarray) -> Picture:
        from adatok_cli.lite.whole_tokens import synthesise

        picture = Picture.empty(layout_for(*latents.shape[:2]))
        factors = np.float32(SAMPLE_MIDDLE) / self.channel_scales
        synthesise(np.ascontiguousarray(latents, np.float32), factors, picture.layout, picture.samples)
        return picture.extend()
