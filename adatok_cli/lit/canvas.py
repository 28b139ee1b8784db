"""A step's tokens as images that can be moved and filtered, and back."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import Backbone, Invertible, held_picture
from adatok_cli.core.coding import HeldStep
from adatok_cli.lit.flow import estimate_flow, halve
from adatok_cli.lite.picture import SAMPLE_MAX, TOKEN_PIXELS, Picture, layout_for

Images = list[Tensor]  # each [1, channels, height, width], all covering the same area


class Canvas(Protocol):
    def draw(self, step: HeldStep) -> Images: ...

    def read(self, images: Images) -> Tensor:
        """Give latents, [rows, columns, channels]."""

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        """As `estimate_flow`, with `kept` as [1, 1, rows, columns] of 0 and 1."""


def canvas_for(backbone: Backbone) -> Canvas:
    return PixelCanvas(backbone) if isinstance(backbone, Invertible) else LatentCanvas()


class LatentCanvas:
    """The grid of latents itself, in which motion is mostly a fraction of a token."""

    def draw(self, step: HeldStep) -> Images:
        return [torch.tensor(step.latents).permute(2, 0, 1)[None]]

    def read(self, images: Images) -> Tensor:
        return images[0][0].permute(1, 2, 0)

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        # Latents alias, so one token says little about motion: pool widely, and hear the dropped ones too.
        return estimate_flow(target[0], source[0], (1 + kept) / 2, cell=1, wider_weight=1.5)


class PixelCanvas:
    """The pixels that the latents stand for: luma, then both chroma planes."""

    def __init__(self, backbone: Invertible) -> None:
        self.backbone = backbone

    def draw(self, step: HeldStep) -> Images:
        picture = held_picture(step) if step.latents is None else self.backbone.to_picture(step.latents)
        luma, *chroma = picture.planes
        return [torch.from_numpy(np.array(planes, np.float32))[None] for planes in ([luma], chroma)]

    def read(self, images: Images) -> Tensor:
        luma, chroma = (image[0].round().clamp_(0, SAMPLE_MAX).numpy() for image in images)
        picture = Picture.empty(layout_for(luma.shape[1] // TOKEN_PIXELS, luma.shape[2] // TOKEN_PIXELS))
        for target, plane in zip(picture.planes, (*luma, *chroma), strict=True):
            target[:] = plane
        return torch.from_numpy(self.backbone.to_latents(picture))

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        return estimate_flow(halve(target[0]), halve(source[0]), kept, cell=4, wider_weight=0.07)
