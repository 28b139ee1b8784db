"""The tokens that LIT works on, as a list. Its cost follows their number, and not the size of the pictures."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from adatok_cli.lit.config import ABSENT

BORDER_TOKENS = 5  # of ABSENT around the grid: as far as the last tile of attention can reach past it


@dataclass(frozen=True)
class Places:
    """N tokens of a [steps, rows, columns] grid. Entries that are not `real` only fill the list to a usual length."""

    grid: tuple[int, int, int]
    index: Tensor  # [N] int64, into the flattened grid
    real: Tensor  # [N] bool
    fixed_shapes: bool = False  # no tensor's shape may follow from another's values, as in a CUDA graph

    @classmethod
    def of(cls, chosen: Tensor) -> "Places":
        """The true entries of [steps, rows, columns], which come first and in order."""
        index = chosen.flatten().nonzero()[:, 0]
        entries = torch.arange(usual_length(len(index), chosen.device), device=chosen.device)
        steps, rows, columns = chosen.shape
        return cls((steps, rows, columns), index[entries % max(len(index), 1)], entries < len(index))

    def __len__(self) -> int:
        return len(self.index)

    @cached_property
    def positions(self) -> tuple[Tensor, Tensor, Tensor]:
        """Each entry's step, row and column."""
        _, rows, columns = self.grid
        return self.index // (rows * columns), self.index // columns % rows, self.index % columns

    @cached_property
    def own(self) -> Tensor:
        return torch.arange(len(self), device=self.index.device)

    @cached_property
    def entries(self) -> Tensor:
        """The grid, with each token's entry in the list or ABSENT."""
        steps, rows, columns = self.grid
        counted = self.index.new_zeros(steps * rows * columns).index_add_(0, self.index, (self.own + 1) * self.real)
        return counted.view(self.grid) - 1

    @cached_property
    def bordered(self) -> Tensor:
        return torch.nn.functional.pad(self.entries, (BORDER_TOKENS,) * 4, value=ABSENT)

    @cached_property
    def around(self) -> Tensor:
        """[N, 9]: the entries of the 3x3 tokens around each, or ABSENT."""
        inner = self.bordered[:, BORDER_TOKENS - 1 :, BORDER_TOKENS - 1 :]
        return inner.unfold(1, 3, 1).unfold(2, 3, 1)[self.positions].flatten(1)

    def take(self, values: Tensor, part: slice = slice(None)) -> Tensor:
        """[steps, rows, columns, ...] to [N, ...], or to a part of the list."""
        if values.requires_grad or values.is_contiguous():  # this has the quicker gradient, but would copy a view
            return values.flatten(0, 2).index_select(0, self.index[part])
        return values[tuple(each[part] for each in self.positions)]

    def spread(self, values: Tensor) -> Tensor:
        """[N, ...] to [steps, rows, columns, ...], with zeros at all other tokens."""
        steps, rows, columns = self.grid
        values = values * self.real.view(-1, *[1] * (values.ndim - 1))
        dense = values.new_zeros(steps * rows * columns, *values.shape[1:])
        return dense.index_add_(0, self.index, values).unflatten(0, self.grid)


def usual_length(count: int, device: torch.device) -> int:
    """Matrix libraries plan for each shape that they meet, which takes longer than running a short list does."""
    multiple = max(32, 1 << max(count.bit_length() - 4, 0)) if device.type == "cpu" else 1 << count.bit_length() >> 3
    return -(-count // max(multiple, 32)) * max(multiple, 32)


def rows_at(values: Tensor, index: Tensor) -> Tensor:
    """`values[index]`, by the operation that is quickest both ways."""
    return values.index_select(0, index.flatten()).unflatten(0, index.shape)
