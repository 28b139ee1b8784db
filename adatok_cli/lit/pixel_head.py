"""LIT's way into and out of the transformer for tokens that stand for pixels."""

from collections.abc import Callable
from itertools import product

import torch
from torch import Tensor, nn
from torch.nn import functional

from adatok_cli.lit.cells import bordered_cells
from adatok_cli.lit.config import (
    BANK_PACE,
    CELL_VALUES,
    CELLS,
    CELLS_ACROSS,
    DIRECT_GAIN,
    FREQUENCIES,
    INPUT_GAIN,
    LARGEST_INPUT,
    LARGEST_OTHER,
    OUTPUT_GAIN,
    PLANE_FREQUENCIES,
    PLANE_SIDES,
)
from adatok_cli.lit.places import Places, rows_at
from adatok_cli.lite.dct import dct_basis

CPU_CHUNK_TOKENS = 256  # keeps activations in the cache, and the shapes few


class Filters(nn.Module):
    """A matrix that starts from a known good one."""

    def __init__(self, start: Tensor) -> None:
        super().__init__()
        self.start: Tensor
        self.register_buffer("start", start.contiguous())
        self.learnt = nn.Parameter(torch.zeros_like(self.start))

    def forward(self) -> Tensor:
        return torch.add(self.start, self.learnt, alpha=BANK_PACE)


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.wide, self.mix = nn.Conv2d(width, width, 3), nn.Linear(width, width)

    def forward(self, cells: Tensor, bordered: Tensor) -> Tensor:
        """[N, CELLS, width], and [N, width, 6, 6] with the ring around them."""
        return cells + self.mix(_as_cells(self.wide(bordered)).relu())


class PixelHead(nn.Module):
    """Splits a picture and some other signals into frequencies, and learns how much of each to add or take away.

    The filter banks start as DCTs. From random filters the same network learns several times more slowly.
    """

    def __init__(self, width: int, layers: int, others: int, facts: int, token_width: int) -> None:
        super().__init__()
        windows, cell = _windowed_dct(), torch.block_diag(*(_square_dct(side) for side in PLANE_SIDES))
        self.analysis, self.synthesis = Filters(windows), Filters(_overlapping(windows))
        self.other_analysis = Filters(torch.block_diag(*[cell] * others))
        self.other_synthesis = Filters(cell.T.repeat(1, others))
        self.signals = (FREQUENCIES, others * CELL_VALUES)
        signals = sum(self.signals)
        self.gather = nn.Linear(2 * signals + facts, width)
        self.place = nn.Parameter(torch.zeros(CELLS, width))
        self.before = nn.ModuleList(Layer(width) for _ in range(layers // 3))
        self.to_token, self.from_token = nn.Linear(4 * width, token_width), nn.Linear(token_width, 4 * width)
        self.after = nn.ModuleList(Layer(width) for _ in range(layers - layers // 3))
        self.gate = nn.Linear(width, signals + CELL_VALUES)
        self.own_gate = nn.Parameter(torch.zeros(signals))
        with torch.no_grad():
            self.from_token.weight.mul_(0.2)
            for parameter in self.gate.parameters():  # so an untrained LIT changes nothing
                parameter.zero_()

    def forward(
        self,
        read: Callable[[slice], tuple[Tensor, Tensor, Tensor]],
        places: Places,
        attend: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """What to add to each token, [N, CELLS, CELL_VALUES] float32.

        For a part of the list, `read` gives the cells' windows and other signals, both [n, CELLS, values] in units,
        and facts [n, CELLS or 1, facts]. `attend` is the transformer.
        """
        chunk = CPU_CHUNK_TOKENS if places.index.is_cpu and not torch.is_grad_enabled() else len(places)
        parts = [slice(start, start + chunk) for start in range(0, len(places), chunk)]
        ring, filters = bordered_cells(places), self._analysis_filters()

        def bordered(values: list[Tensor]) -> Callable[[slice], Tensor]:
            every = _whole(values).flatten(0, 1)
            return lambda part: rows_at(every, ring[part]).permute(0, 3, 1, 2)

        def through(layers: nn.ModuleList, cells: list[Tensor]) -> list[Tensor]:
            for layer in layers:
                surroundings = bordered(cells)
                cells = [layer(each, surroundings(part)) for each, part in zip(cells, parts, strict=True)]
            return cells

        signals, cells = map(list, zip(*(self._enter(*read(part), *filters) for part in parts), strict=True))
        cells = through(self.before, cells)
        tokens = attend(_whole([self.to_token(_pooled(each)) for each in cells]))
        for index, part in enumerate(parts):
            context = self.from_token(tokens[part]).view(-1, 2, 1, 2, 1, cells[index].shape[-1])
            cells[index] = (_quarters(cells[index]) + context).view_as(cells[index])
        cells = through(self.after, cells)
        # CPU convolutions are quick only for multiples of 16 outputs.
        synthesis, other_synthesis = functional.pad(self.synthesis(), (0,) * 7 + (8,)), self.other_synthesis()
        synthesis = synthesis.contiguous(memory_format=torch.channels_last)
        gated, direct = zip(
            *(self._leave(*each, other_synthesis) for each in zip(cells, signals, strict=True)), strict=True
        )
        windows = bordered(list(gated))
        changes = [
            _as_cells(functional.conv2d(windows(part), synthesis))[..., :CELL_VALUES] + each
            for each, part in zip(direct, parts, strict=True)
        ]
        return _whole(changes).float() * OUTPUT_GAIN

    def _analysis_filters(self) -> tuple[Tensor, Tensor]:
        # Filters with no response to a flat plane: brightness cannot matter, and flat areas stay as they are.
        planes = self.analysis().split([4 * side * side for side in PLANE_SIDES], 1)
        flat_blind = torch.cat([plane - plane.mean(1, keepdim=True) for plane in planes], 1)
        return flat_blind * INPUT_GAIN, self.other_analysis() * INPUT_GAIN

    def _enter(
        self, windows: Tensor, others: Tensor, facts: Tensor, filters: Tensor, other_filters: Tensor
    ) -> tuple[Tensor, Tensor]:
        details, others = (
            functional.linear(values.to(matrix.dtype).clamp(-LARGEST_INPUT, LARGEST_INPUT), matrix)
            for values, matrix in ((windows, filters), (others, other_filters))
        )
        soft = functional.softsign(torch.cat([details, others], -1))
        facts = facts.to(soft.dtype).expand(-1, CELLS, -1)
        cells = self.gather(torch.cat([soft, soft.abs(), facts], -1))
        signals = torch.cat([soft[..., :FREQUENCIES], others.clamp(-LARGEST_OTHER, LARGEST_OTHER)], -1)
        return signals, (cells + self.place.to(cells.dtype)).relu()

    def _leave(self, cells: Tensor, signals: Tensor, other_synthesis: Tensor) -> tuple[Tensor, Tensor]:
        """The gated frequencies of each cell's window, and all else that is added to the cell."""
        gates, direct = self.gate(cells).split([sum(self.signals), CELL_VALUES], -1)
        gated = torch.addcmul(gates, signals.abs(), self.own_gate.to(gates.dtype)) * signals
        windows, others = gated.split(self.signals, -1)
        return windows.contiguous(), functional.linear(others, other_synthesis) + direct * DIRECT_GAIN


def _whole(parts: list[Tensor]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _as_cells(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).flatten(1, 2)


def _quarters(cells: Tensor) -> Tensor:
    """[N, 2, 2 cells, 2, 2 cells, width]."""
    return cells.view(len(cells), 2, CELLS_ACROSS // 2, 2, CELLS_ACROSS // 2, -1)


def _pooled(cells: Tensor) -> Tensor:
    """The means of a token's four quarters. On a CPU, adding is several times quicker than a sum over these axes."""
    upper, lower = _quarters(cells).unbind(2)
    left, right = (upper + lower).unbind(3)
    return (left + right).flatten(1) / 4


def _square_dct(side: int) -> Tensor:
    basis = torch.tensor(dct_basis(side), dtype=torch.float32)
    return torch.kron(basis, basis)


def _windowed_dct() -> Tensor:
    """[FREQUENCIES, 4 * CELL_VALUES]: each plane's lowest frequencies over a cell's window, less the constant."""
    banks = []
    for side, count in zip(PLANE_SIDES, PLANE_FREQUENCIES, strict=True):
        taper = torch.sin(torch.pi * (torch.arange(2 * side) + 0.5) / (2 * side)).sqrt()
        waves = torch.tensor(dct_basis(2 * side), dtype=torch.float32) * taper
        pairs = sorted(product(range(2 * side), repeat=2), key=lambda pair: (sum(pair), abs(pair[0] - pair[1])))
        banks.append(torch.stack([torch.outer(waves[u], waves[v]).flatten() for u, v in pairs[1 : 1 + count]]))
    return torch.block_diag(*banks)


def _overlapping(windows: Tensor) -> Tensor:
    """[CELL_VALUES, FREQUENCIES, 3, 3]: the convolution that adds up the windows over each cell."""
    kernels = []
    for side, plane in zip(PLANE_SIDES, windows.split([4 * side * side for side in PLANE_SIDES], 1), strict=True):
        cells = functional.pad(plane.view(-1, 2 * side, 2 * side), (side // 2,) * 4).view(-1, 3, side, 3, side)
        kernels.append(cells.permute(2, 4, 0, 1, 3).flatten(0, 1).flip(2, 3))
    return torch.cat(kernels)
