"""A small convolutional network that removes the quantiser's blocking and ringing from one picture."""

from itertools import product
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.lit.hardware import fast_precision
from adatok_cli.lite.dct import dct_basis
from adatok_cli.lite.picture import SAMPLE_MIDDLE, Layout, Picture

CELLS_PER_TOKEN = 4  # along each side: the network works on cells of 4x4 luma and 2x2 of each chroma plane
PLANE_SIDES = (4, 2, 2)
PLANE_VALUES = [side * side for side in PLANE_SIDES]
CELL_VALUES = sum(PLANE_VALUES)
CONDITIONS = 3
PLANE_FREQUENCIES = (44, 10, 10)
WIDTH = 32
CONTEXT_LAYERS = 2  # each sees one cell further; with the filter banks they must stay within one token
BANK_PACE = 0.2  # the filters start near their best, so they learn more slowly than the gates
INPUT_GAIN, OUTPUT_GAIN = 4.0, 0.12  # errors are about a tenth of the step
COARSEST_STEP = 32  # the quantiser's stops here; in a larger unit, a whole picture would underflow float16
LARGEST_DETAIL = 2.0**15  # a fine step makes larger ones, which are infinite in float16, and all give 1 anyway


@runtime_checkable
class Restorable(Protocol):
    """A backbone whose pictures have a restorer. It runs outside the loop and is no part of the backbone's hash."""

    restorer: str  # the name of its shipped weights


class Restorer(nn.Module):
    """Splits overlapping windows of 2x2 cells into frequencies, and learns how much of each to add or take away.

    Both filter banks start as a windowed DCT. From random filters the same network learns several times slower.
    """

    def __init__(self) -> None:
        super().__init__()
        self.bank: Tensor
        self.register_buffer("bank", _windowed_dct(), persistent=False)
        self.analysis = nn.Parameter(torch.zeros_like(self.bank))
        self.synthesis = nn.Parameter(torch.zeros_like(self.bank))
        self.condition = nn.Linear(CONDITIONS, CELLS_PER_TOKEN**2 * WIDTH)  # differs for each cell of a token
        self.gather = nn.Conv2d(len(self.bank), WIDTH, 1)
        self.contexts = nn.ModuleList(nn.Conv2d(WIDTH, WIDTH, 3, padding=1) for _ in range(CONTEXT_LAYERS))
        self.gate = nn.Conv2d(WIDTH, len(self.bank), 1)
        self.own_gate = nn.Parameter(torch.zeros(len(self.bank)))
        with torch.no_grad():
            for parameter in self.condition.parameters():
                parameter.mul_(0.3)
            for parameter in self.gate.parameters():
                parameter.zero_()

    def forward(self, cells: Tensor, conditions: Tensor) -> Tensor:
        """What to add to [B, 4 rows, 4 columns, CELL_VALUES] cells, given [B, rows, columns, CONDITIONS]."""
        details = self._analyse(cells)  # in float32: half precision would lose them beside the brightness
        with fast_precision(self) as dtype:
            details = details.to(dtype).clamp_(-LARGEST_DETAIL, LARGEST_DETAIL)
            return self._correct(details / details.abs().add_(1), conditions)

    def _analyse(self, cells: Tensor) -> Tensor:
        """Each window's frequencies."""
        # Filters with no response to a flat plane: brightness cannot matter, and flat areas stay as they are.
        parts = (self.bank + BANK_PACE * self.analysis).split(PLANE_VALUES, 1)
        filters = torch.cat([part - part.mean((1, 2, 3), keepdim=True) for part in parts], 1)
        padded = functional.pad(cells.permute(0, 3, 1, 2), (1, 1, 1, 1), mode="replicate")
        return functional.conv2d(padded, filters * INPUT_GAIN)

    def _correct(self, details: Tensor, conditions: Tensor) -> Tensor:
        # There is one more window than cells each way. Padding the tokens keeps the bias channels-last, and so fast.
        conditions = functional.pad(conditions, (0, 0, 0, 1, 0, 1), mode="replicate")
        bias = self.condition(conditions).unflatten(-1, (CELLS_PER_TOKEN, -1)).transpose(2, 3).flatten(1, 2)
        bias = bias.flatten(2).unflatten(2, (-1, WIDTH))[:, : details.shape[2], : details.shape[3]]
        sizes = details.abs()
        hidden = self.gather(sizes).add_(bias.permute(0, 3, 1, 2)).relu_()
        for context in self.contexts:
            hidden = hidden + context(hidden).relu_()
        gates = self.gate(hidden).addcmul_(sizes, self.own_gate.to(sizes.dtype)[:, None, None])
        filters = (self.bank + BANK_PACE * self.synthesis).transpose(0, 1).flip(2, 3)
        return functional.conv2d(gates.mul_(details), filters * OUTPUT_GAIN).permute(0, 2, 3, 1)


def _windowed_dct() -> Tensor:
    """[frequencies, CELL_VALUES, 2, 2]: each plane's lowest frequencies, less the constant, over 2x2 cells."""
    banks = []
    for side, count in zip(PLANE_SIDES, PLANE_FREQUENCIES, strict=True):
        taper = torch.sin(torch.pi * (torch.arange(2 * side) + 0.5) / (2 * side)).sqrt()
        waves = (torch.tensor(dct_basis(2 * side)) * taper).unflatten(1, (2, side))
        pairs = sorted(product(range(2 * side), repeat=2), key=lambda pair: (sum(pair), abs(pair[0] - pair[1])))
        filters = [torch.einsum("ia,jb->abij", waves[u], waves[v]) for u, v in pairs[1 : 1 + count]]
        banks.append(torch.stack(filters).flatten(1))
    return torch.block_diag(*banks).unflatten(1, (CELL_VALUES, 2, 2))


def step_samples(spec: BackboneSpec, coding: Coding) -> float:
    """The quantiser's step in a picture's samples: the unit that the restorer reads and writes in."""
    return min(coding.tau * spec.step_per_tau, COARSEST_STEP) * SAMPLE_MIDDLE


def conditions_for(step: HeldStep, spec: BackboneSpec, coding: Coding) -> Tensor:
    """[rows, columns, CONDITIONS]: the mask, the look-ahead's scaling of tau, and how coarse tau is."""
    scaling = np.log(np.maximum(step.taus / coding.tau, 0.05))
    coarseness = np.full(scaling.shape, np.clip(np.log(coding.tau / spec.default_tau), -1.5, 2))
    return torch.from_numpy(np.stack([step.mask, 2 * scaling, coarseness], -1, dtype=np.float32))


def _cell_views(picture: Picture) -> list[Tensor]:
    """Each plane as a writable [cell rows, cell columns, side, side] view."""
    return [
        torch.from_numpy(plane).unflatten(1, (-1, side)).unflatten(0, (-1, side)).transpose(1, 2)
        for plane, side in zip(picture.planes, PLANE_SIDES, strict=True)
    ]


def to_cells(picture: Picture) -> Tensor:
    """[cell rows, cell columns, CELL_VALUES] int16."""
    views = _cell_views(picture)
    cells = torch.empty(*views[0].shape[:2], CELL_VALUES, dtype=torch.int16)
    for view, values in zip(views, cells.split(PLANE_VALUES, -1), strict=True):
        _lines(values.view(view.shape)).copy_(_lines(view))
    return cells


def from_cells(cells: Tensor, layout: Layout) -> Picture:
    picture = Picture.empty(layout)
    for view, values in zip(_cell_views(picture), cells.split(PLANE_VALUES, -1), strict=True):
        _lines(view).copy_(_lines(values.view(view.shape)))
    return picture


def _lines(cells: Tensor) -> Tensor:
    """Each line of a cell as one wide integer, which is copied several times faster than its samples are."""
    return cells.view({2: torch.int32, 4: torch.int64}[cells.shape[-1]])[..., 0]
