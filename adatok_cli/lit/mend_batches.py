"""Mending over one run on a CUDA device: steps that do not depend on each other go as one batch.

Threads plan each step and copy it up on a stream of their own, while the device works on the steps before it.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import torch
from torch import Tensor

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import Coding, HeldStep, Rebuilt
from adatok_cli.core.torch_guards import working_on
from adatok_cli.lit.cells import Images
from adatok_cli.lit.hardware import Copier, in_batches, one_core_workers
from adatok_cli.lit.mend import Drifts, Listed, Mended, mend_steps
from adatok_cli.lit.network import Network
from adatok_cli.lit.places import Places, usual_length
from adatok_cli.lit.plan import ALLOWANCES, Plan, plan_step
from adatok_cli.lite.clues import Drift
from adatok_cli.lite.picture import SAMPLE_MAX, TOKEN_PIXELS, Layout, Picture

MOST_BATCH_STEPS = 64
BATCH_TOKENS = 1 << 19  # 64 steps of 1080p


@dataclass(frozen=True)
class _Uploaded:
    index: int
    references: tuple[int, ...]
    plan: Plan  # with tensors on the device for arrays
    samples: Tensor


def mend_in_batches(steps: Iterable[HeldStep], network: Network, coding: Coding, threads: int) -> Iterator[HeldStep]:
    copier, done = Copier(network.device), dict[int, Mended]()

    def upload_fresh(step: Rebuilt) -> _Uploaded:
        plan = plan_step(step, coding, ALLOWANCES[network.config.size])
        arrays = [held_picture(step.held).samples, *plan.drift, *plan[1:]]
        tensors: list[Any] = copier.up(arrays)
        samples = tensors.pop(0)
        count = len(plan.drift)
        return _Uploaded(step.index, step.references, Plan(Drift(*tensors[:count]), *tensors[count:]), samples)

    def upload(step: HeldStep) -> tuple[HeldStep, list[_Uploaded]]:
        assert step.descent
        light = replace(step, descent=replace(step.descent, fresh=()))
        with working_on(network.device):
            return light, [upload_fresh(fresh) for fresh in step.descent.fresh]

    def batch_steps(first: tuple[HeldStep, Any]) -> int:
        return max(1, min(MOST_BATCH_STEPS, BATCH_TOKENS // first[0].mask.size))

    @working_on(network.device)
    def mend(batch: list[tuple[HeldStep, list[_Uploaded]]]) -> list[tuple[HeldStep, Any]]:
        layout, known, last = held_picture(batch[0][0]).layout, dict(done), batch[-1][0].descent
        for wave in _waves([fresh for _, uploaded in batch for fresh in uploaded]):
            known |= _mend_wave(network, wave, known, layout)
        copies = copier.down(_pictures([known[step.index] for step, _ in batch], layout))
        assert last
        kept = {index: _stacked([known[index]]) for index in last.alive}  # copies, which let their batches go
        done.clear()
        done.update(kept)
        return [(step, copy) for (step, _), copy in zip(batch, copies, strict=True)]

    with one_core_workers(threads) as workers:
        uploaded = workers.map(upload, steps, MOST_BATCH_STEPS // 2 if threads > 1 else 0)
        for step, copy in in_batches(uploaded, batch_steps, mend):
            yield replace(step, picture=Picture(held_picture(step).layout, copy()), descent=None)


def _images_of(samples: Tensor, layout: Layout) -> Images:
    """Views of the planes in pictures' buffers, [steps, layout.size]."""
    luma, u, v = layout.origins
    return [
        samples.as_strided(
            (len(samples), channels, layout.rows * side, layout.columns * side),
            (layout.size, v - u, layout.stride, 1),
            samples.storage_offset() + origin,
        )
        for channels, side, origin in zip((1, 2), (TOKEN_PIXELS, TOKEN_PIXELS // 2), (luma, u), strict=True)
    ]


def _waves(steps: Sequence[_Uploaded]) -> Iterator[list[_Uploaded]]:
    """Groups whose references are all in earlier groups. Restarts come alone."""
    depths: dict[int, int] = {}
    for step in steps:
        depths[step.index] = 1 + max((depths.get(index, 0) for index in step.references), default=-1)
    by_depth = sorted(steps, key=lambda step: depths[step.index])
    return (list(wave) for _, wave in groupby(by_depth, lambda step: depths[step.index]))


def _mend_wave(
    network: Network, wave: Sequence[_Uploaded], known: dict[int, Mended], layout: Layout
) -> dict[int, Mended]:
    held = [image.float() for image in _images_of(torch.stack([step.samples for step in wave]), layout)]
    sides = (0, -1) if wave[0].references else ()
    references = [_stacked([known[step.references[side]] for step in wave]) for side in sides]
    drifts = Drifts(*(torch.stack([getattr(step.plan.drift, name) for step in wave]) for name in Drifts._fields))
    mended = mend_steps(network, held, references, drifts, *_listing([step.plan for step in wave], network.device))
    own = zip(*(each.split(1) for each in (*mended.held, *mended.correction, mended.states)), strict=True)
    return {step.index: Mended([*each[:2]], [*each[2:4]], each[4]) for step, each in zip(wave, own, strict=True)}


def _listing(plans: Sequence[Plan], device: torch.device) -> tuple[Places, Listed]:
    """The tokens of several steps' plans as one list."""
    rows, columns = plans[0].drift.blurred.shape
    count = sum(len(plan.tokens) for plan in plans)
    entries = torch.arange(usual_length(count, device), device=device)
    repeated = entries % max(count, 1)

    def joined(tensors: Iterable[Any]) -> Tensor:
        return torch.cat(list(tensors)).index_select(0, repeated)

    index = joined(plan.tokens + step * rows * columns for step, plan in enumerate(plans))
    listed = Listed(*(joined(getattr(plan, name) for plan in plans) for name in Listed._fields))
    return Places((len(plans), rows, columns), index, entries < count), listed


def _stacked(steps: Sequence[Mended]) -> Mended:
    held, correction, states = zip(*steps, strict=True)
    held_images, corrections = ([*map(torch.cat, zip(*images, strict=True))] for images in (held, correction))
    return Mended(held_images, corrections, torch.cat(states))


def _pictures(steps: Sequence[Mended], layout: Layout) -> Tensor:
    """[steps, layout.size] int16."""
    samples = steps[0].states.new_empty(len(steps), layout.size, dtype=torch.int16)
    for plane, target in enumerate(_images_of(samples, layout)):
        mended = torch.cat([step.held[plane] for step in steps])
        mended += torch.cat([step.correction[plane] for step in steps])
        target.copy_(mended.round_().clamp_(0, SAMPLE_MAX))
    return samples
