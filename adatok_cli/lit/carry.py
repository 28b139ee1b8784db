"""Moves pictures along a step's motion in torch, for GPUs and for training. `host/carry.py` does it on a CPU."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.lit.cells import Images
from adatok_cli.lite.clues import WHOLE_SHARE


def sampling_grids(vectors: Tensor, like: Images) -> list[list[Tensor]]:
    """For each image and side, where each sample comes from. `vectors` are a Drift's, stacked."""
    (_, _, rows, columns, _), device = vectors.shape, vectors.device
    half_sides = torch.stack([torch.full((), 32.0 * cells, device=device) for cells in (columns, rows)])  # in eighths
    offsets, grids = (vectors / half_sides)[:, :, :, None, :, None], []
    for image in like:
        down, across = (
            (torch.arange(side, dtype=torch.float32, device=device) * 2 + 1) / side - 1 for side in image.shape[2:]
        )
        still = torch.stack(torch.broadcast_tensors(across, down[:, None]), -1)
        by_cell = still.view(rows, len(down) // rows, columns, -1, 2)
        grids.append([(by_cell + side).view(-1, *still.shape) for side in offsets.unbind(1)])
    return grids


def move(sides: Sequence[Images], grids: list[list[Tensor]], shares: Tensor) -> Images:
    """The sum of both sides' shares. `shares` are a Drift's, stacked."""
    (_, _, rows, columns), moved = shares.shape, []
    factors = (shares.float() / WHOLE_SHARE)[:, :, None, :, None, :, None].unbind(1)
    for images, own_grids in zip(zip(*sides, strict=True), grids, strict=True):
        first, second = (
            functional.grid_sample(image, grid, "bicubic", "border", align_corners=False)
            .unflatten(3, (columns, -1))
            .unflatten(2, (rows, -1))
            for image, grid in zip(images, own_grids, strict=True)
        )
        moved.append(torch.addcmul(first * factors[0], second, factors[1]).view(images[0].shape))
    return moved
