"""What the rest of adatok may ask of a backbone."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Protocol, runtime_checkable

import numpy as np

from adatok_cli.core.coding import BackboneSpec, HeldStep
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.lite.picture import Picture

if TYPE_CHECKING:
    import torch


class Backbone(Protocol):
    """A frozen autoencoder. Each call covers one run, from a restart to the next, and streams through it."""

    spec: BackboneSpec

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        """Yield `spec.steps_for(frames)` steps of raw latents, each [rows, columns, channels] float32."""

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes]:
        """Yield `spec.frames_for(steps)` frames; the caller drops those that only pad the last step."""


@runtime_checkable
class Renderable(Protocol):
    """A backbone whose decoder gradients pass through."""

    def render(self, latents: "torch.Tensor") -> "torch.Tensor":
        """Decode a small crop differentiably, for the pixel loss: [B, T, rows, columns, C] to [B, ...] in -1 to 1."""


@runtime_checkable
class Invertible(Protocol):
    """A backbone with an exact way between latents and pixels, one frame a step, which the motion reference needs."""

    channel_scales: np.ndarray  # [channels] float32: a latent is an orthonormal DCT coefficient times this

    def to_latents(self, picture: Picture) -> np.ndarray:
        """Give [rows, columns, channels] float32."""

    def to_picture(self, latents: np.ndarray) -> Picture: ...


def held_picture(step: HeldStep) -> Picture:
    """The picture of a step that an Invertible backbone's blocks gave."""
    assert isinstance(step.picture, Picture)
    return step.picture


def latents_of(step: HeldStep, backbone: Backbone) -> np.ndarray:
    """Give [rows, columns, channels] float32, whichever way the step is held."""
    if step.latents is not None:
        return step.latents
    assert isinstance(backbone, Invertible)
    return backbone.to_latents(held_picture(step))
