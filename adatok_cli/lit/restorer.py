"""A small convolutional network that removes the quantiser's blocking and ringing from one picture."""

from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adatok_cli.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.picture import SAMPLE_MIDDLE, Picture

CELLS_PER_TOKEN = 4  # along each side: the network works on cells of 4x4 luma and 2x2 of each chroma plane
PLANE_SIDES = (4, 2, 2)
PLANE_VALUES = [side * side for side in PLANE_SIDES]
CELL_VALUES = sum(PLANE_VALUES)
CONDITIONS = 3
WIDTH = 32


@runtime_checkable
class Restorable(Protocol):
    """A backbone whose pictures have a restorer. It runs outside the loop and is no part of the backbone's hash."""

    restorer: str  # the name of its shipped weights


class Restorer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.analysis = nn.Conv2d(CELL_VALUES, WIDTH, 3, bias=False)
        self.condition = nn.Linear(CONDITIONS, CELLS_PER_TOKEN**2 * WIDTH)
        self.gate = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.synthesis = nn.Conv2d(WIDTH, CELL_VALUES, 3, padding=1, bias=False)
        nn.init.zeros_(self.synthesis.weight)

    def forward(self, cells: Tensor, conditions: Tensor) -> Tensor:
        """What to add to [B, 4 rows, 4 columns, CELL_VALUES] cells, given [B, rows, columns, CONDITIONS]."""
        # Filters with no response to a flat plane: brightness cannot matter, and flat areas stay as they are.
        parts = self.analysis.weight.split(PLANE_VALUES, 1)
        filters = torch.cat([part - part.mean((1, 2, 3), keepdim=True) for part in parts], 1)
        padded = functional.pad(cells.permute(0, 3, 1, 2), (1, 1, 1, 1), mode="replicate")
        details = functional.conv2d(padded, filters * 4).tanh()
        bias = self.condition(conditions).unflatten(-1, (CELLS_PER_TOKEN, -1)).transpose(2, 3)
        bias = bias.reshape(*cells.shape[:3], WIDTH).permute(0, 3, 1, 2)
        return self.synthesis(details * (self.gate(details.abs()) + bias).sigmoid()).permute(0, 2, 3, 1)


def step_samples(spec: BackboneSpec, coding: Coding) -> float:
    """The quantiser's step in a picture's samples: the unit that the restorer reads and writes in."""
    return coding.tau * spec.step_per_tau * SAMPLE_MIDDLE


def conditions_for(step: HeldStep, spec: BackboneSpec, coding: Coding) -> Tensor:
    """[rows, columns, CONDITIONS]: the mask, the look-ahead's scaling of tau, and how coarse tau is."""
    scaling = np.log(np.maximum(step.taus / coding.tau, 0.05))
    coarseness = np.full(scaling.shape, np.clip(np.log(coding.tau / spec.default_tau), -1.5, 2))
    return torch.from_numpy(np.stack([step.mask, 2 * scaling, coarseness], -1, dtype=np.float32))


def cell_views(picture: Picture) -> list[Tensor]:
    """Each plane as a writable [cell rows, cell columns, side, side] view."""
    return [
        torch.from_numpy(plane).unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2)
        for plane, side in zip(picture.planes, PLANE_SIDES, strict=True)
    ]


def to_cells(picture: Picture) -> Tensor:
    """[cell rows, cell columns, CELL_VALUES] int16."""
    return torch.cat([view.flatten(2) for view in cell_views(picture)], -1)
