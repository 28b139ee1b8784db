"""The restorer over one run of steps."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.core.torch_guards import working_on
from adatok_cli.lit.hardware import batch_steps, in_batches, side_by_side, upload
from adatok_cli.lit.restorer import (
    CELL_VALUES,
    CELLS_PER_TOKEN,
    Restorer,
    conditions_for,
    from_cells,
    step_samples,
    to_cells,
)
from adatok_cli.lite.picture import SAMPLE_MAX, SAMPLE_MIDDLE

CPU_STRIP_TOKENS = 2000  # keeps a strip's activations in the cache, and the memory flat at any frame size


@dataclass(frozen=True)
class _Work:
    step: HeldStep
    cells: Tensor
    stale: np.ndarray  # [rows, columns] bool: tokens whose surroundings differ from the step before


def restore_run(
    steps: Iterable[HeldStep], restorer: Restorer, spec: BackboneSpec, coding: Coding, threads: int = 1
) -> Iterator[HeldStep]:
    """A token whose surroundings did not change keeps its last result: that saves the work, and it cannot flicker."""
    device = next(restorer.parameters()).device
    unit = step_samples(spec, coding)

    @working_on(device)
    def restore(batch: list[_Work]) -> list[tuple[_Work, Tensor]]:
        cells = upload(torch.stack([work.cells for work in batch]), device)
        conditions = upload(torch.stack([conditions_for(work.step, spec, coding) for work in batch]), device)
        stale = np.any([work.stale for work in batch], 0)
        strip_rows = max(8, CPU_STRIP_TOKENS // stale.shape[1]) if device.type == "cpu" else len(stale)
        restored = torch.empty_like(cells)
        for seen, wanted in _strips(stale, strip_rows):
            samples = cells[_in_cells(seen)].float()
            change = restorer((samples - SAMPLE_MIDDLE).div_(unit), conditions[:, seen[0], seen[1]])
            samples.add_(change.nan_to_num_(0, 0, 0), alpha=unit).round_().clamp_(0, SAMPLE_MAX)
            restored[_in_cells(wanted)] = samples[_in_cells(wanted, within=seen)]
        return list(zip(batch, restored.cpu(), strict=True))

    def size_for(work: _Work) -> int:
        return batch_steps(device, work.stale.size, CPU_STRIP_TOKENS)

    results: Iterator[tuple[_Work, Tensor]]
    if device.type == "cpu" and threads > 1:
        plan = _plan(steps)
        batches = ([first, *islice(plan, size_for(first) - 1)] for first in plan)
        results = chain.from_iterable(side_by_side(restore, batches, threads))
    else:
        results = in_batches(_plan(steps), size_for, restore)
    last: Tensor | None = None
    for work, cells in results:
        if last is not None and not work.stale.all():
            unchanged = torch.from_numpy(~work.stale)
            _by_token(cells)[unchanged] = _by_token(last)[unchanged]
        last = cells
        yield replace(work.step, picture=from_cells(cells, held_picture(work.step).layout))


def _plan(steps: Iterable[HeldStep]) -> Iterator[_Work]:
    previous = None
    for step in steps:
        cells = to_cells(held_picture(step))
        stale = np.ones(step.mask.shape, bool)
        if previous is not None:
            rows, columns = step.mask.shape
            differing = (cells.numpy() != previous).reshape(rows, CELLS_PER_TOKEN, columns, -1).any(1).any(-1)
            # The network sees no further than the next token.
            stale = functional.max_pool2d(torch.from_numpy(differing)[None].float(), 3, 1, 1)[0].bool().numpy()
        previous = cells.numpy()
        yield _Work(step, cells, stale)


Box = tuple[slice, slice]  # rows and columns of tokens


def _strips(stale: np.ndarray, most_rows: int) -> Iterator[tuple[Box, Box]]:
    """Boxes that cover the stale tokens: what the network must see, and the part of that which it gets right."""
    count = -(-len(stale) // most_rows)
    for band in np.array_split(np.arange(len(stale)), count):
        rows, columns = band[stale[band].any(1)], np.flatnonzero(stale[band].any(0))
        if len(rows):
            top, bottom, left, right = int(rows[0]), int(rows[-1]) + 1, int(columns[0]), int(columns[-1]) + 1
            seen = slice(max(0, top - 1), bottom + 1), slice(max(0, left - 1), right + 1)
            yield seen, (slice(top, bottom), slice(left, right))


def _in_cells(box: Box, within: Box = (slice(0, None), slice(0, None))) -> tuple[slice, ...]:
    return slice(None), *(
        slice((part.start - whole.start) * CELLS_PER_TOKEN, (part.stop - whole.start) * CELLS_PER_TOKEN)
        for part, whole in zip(box, within, strict=True)
    )


def _by_token(cells: Tensor) -> Tensor:
    """A view as [rows, columns, cell rows, values]."""
    return cells.view(len(cells) // CELLS_PER_TOKEN, CELLS_PER_TOKEN, -1, CELLS_PER_TOKEN * CELL_VALUES).transpose(1, 2)
