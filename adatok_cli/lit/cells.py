"""A token's pixels as LIT's pixel heads read them: 4x4 cells, each of 4x4 luma and 2x2 of each chroma plane."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.lit.config import ABSENT, CELL_VALUES, CELLS, CELLS_ACROSS
from adatok_cli.lit.places import Places

Images = list[Tensor]  # each [steps, channels, height, width], all of one area; for pixels, luma and then chroma

CELL_SIDES = (4, 2)  # in luma and chroma
LUMA_VALUES = CELL_SIDES[0] ** 2
HALOS = (2, 1)  # a cell's window reaches half a cell further on every side


def with_halos(images: Images) -> Images:
    return [functional.pad(image, (halo,) * 4, mode="replicate") for image, halo in zip(images, HALOS, strict=True)]


def token_views(images: Images, halos: Sequence[int] = (0, 0)) -> list[Tensor]:
    """Each image as [steps, rows, columns, channels, side, side]. With `halos`, which the images have, they overlap."""
    views = []
    for image, cell, halo in zip(images, CELL_SIDES, halos, strict=True):
        side = CELLS_ACROSS * cell
        views.append(image.unfold(2, side + 2 * halo, side).unfold(3, side + 2 * halo, side).movedim(1, 3))
    return views


def joined(blocks: Sequence[Tensor]) -> Images:
    """The inverse of `token_views`."""
    return [each.permute(0, 3, 1, 4, 2, 5).flatten(4, 5).flatten(2, 3) for each in blocks]


def to_cells(blocks: Sequence[Tensor], reach: int = 1) -> Tensor:
    """Luma and chroma [N, channels, side, side] to [N, CELLS, CELL_VALUES]. With halos, reach 2 gives the windows."""
    parts = (
        block.unfold(2, reach * side, side).unfold(3, reach * side, side).movedim(1, 3).reshape(len(block), CELLS, -1)
        for block, side in zip(blocks, CELL_SIDES, strict=True)
    )
    return torch.cat(list(parts), -1)


def windows_of(patches: Sequence[Tensor]) -> Tensor:
    """Each cell's window, less a constant for each plane: LIT ignores that, and half precision must not hold it."""
    return to_cells([patch - patch.mean((2, 3), keepdim=True) for patch in patches], reach=2)


def from_cells(cells: Tensor) -> list[Tensor]:
    parts = cells.unflatten(1, (CELLS_ACROSS, -1)).split([LUMA_VALUES, CELL_VALUES - LUMA_VALUES], -1)
    return joined([part.unflatten(-1, (-1, side, side)) for part, side in zip(parts, CELL_SIDES, strict=True)])


def bordered_cells(places: Places) -> Tensor:
    """[N, 6, 6]: each token's cells and the ring around them. Where the list has no neighbour, the edge repeats."""
    line = torch.arange(-1, CELLS_ACROSS + 1, device=places.index.device)
    token, wrapped, clamped = line // CELLS_ACROSS + 1, line % CELLS_ACROSS, line.clamp(0, CELLS_ACROSS - 1)
    owners = places.around[:, token[:, None] * 3 + token]
    repeated = places.own[:, None, None] * CELLS + (clamped[:, None] * CELLS_ACROSS + clamped)
    return torch.where(owners == ABSENT, repeated, owners * CELLS + (wrapped[:, None] * CELLS_ACROSS + wrapped))
