"""A step's tokens as images that can be moved and filtered, and back."""

from collections.abc import Sequence
from typing import Protocol

import torch
from torch import Tensor

from adatok_cli.lit.cells import Images, joined, token_views
from adatok_cli.lit.flow import estimate_flow, halve
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.dct import dct_basis
from adatok_cli.lite.picture import BLOCK_SIDES


class Canvas(Protocol):
    def draw(self, latents: Tensor) -> Images:
        """From [B, rows, columns, channels]."""

    def read(self, images: Images) -> Tensor: ...

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        """As `estimate_flow`, with `kept` as [B, 1, rows, columns] of 0 and 1."""


class LatentCanvas:
    """The grid of latents itself, in which motion is mostly a fraction of a token."""

    def draw(self, latents: Tensor) -> Images:
        return [latents.permute(0, 3, 1, 2)]

    def read(self, images: Images) -> Tensor:
        return images[0].permute(0, 2, 3, 1)

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        # Latents alias, so one token says little about motion: pool widely, and hear the dropped ones too.
        return estimate_flow(target[0], source[0], (1 + kept) / 2, cell=1, wider_weight=1.5)


class PixelCanvas:
    """The pixels that `lite`'s latents stand for, in -1 to 1."""

    def __init__(self, device: torch.device) -> None:
        self.scales = torch.tensor(Lite.channel_scales, device=device)
        self.bases = [torch.tensor(dct_basis(side), dtype=torch.float32, device=device) for side in BLOCK_SIDES[:2]]

    def to_blocks(self, latents: Tensor) -> list[Tensor]:
        """[..., channels] to luma [..., 1, 16, 16] and chroma [..., 2, 8, 8]."""
        parts = (latents / self.scales).tensor_split([BLOCK_SIDES[0] ** 2], -1)
        return [
            _both_ways(part.unflatten(-1, (-1, *basis.shape)), basis)
            for part, basis in zip(parts, self.bases, strict=True)
        ]

    def to_latents(self, blocks: Sequence[Tensor]) -> Tensor:
        parts = [_both_ways(block, basis.T).flatten(-3) for block, basis in zip(blocks, self.bases, strict=True)]
        return torch.cat(parts, -1) * self.scales

    def draw(self, latents: Tensor) -> Images:
        return joined(self.to_blocks(latents))

    def read(self, images: Images) -> Tensor:
        return self.to_latents(token_views(images))

    def flow(self, target: Images, source: Images, kept: Tensor) -> Tensor:
        return estimate_flow(halve(target[0]), halve(source[0]), kept, cell=4, wider_weight=0.07)


def _both_ways(blocks: Tensor, matrix: Tensor) -> Tensor:
    """`matrix.T @ blocks @ matrix`, as two large products and not many small ones."""
    return ((blocks.contiguous() @ matrix).mT.contiguous() @ matrix).mT
