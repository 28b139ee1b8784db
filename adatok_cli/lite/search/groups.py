"""Cuts frames into groups, and gives each group its coding order."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adatok_cli.core.media import Planes
from adatok_cli.lite.format.order import halving_order, repeat_slot
from adatok_cli.lite.picture import Picture
from adatok_cli.lite.search.coarse import BLOCK, Pyramid, coarse_search, pyramid
from adatok_cli.lite.search.effort import Effort
from adatok_cli.tokens.protocol import Overdue, Slot, anchors_after


@dataclass(frozen=True, eq=False)
class Source:
    """A frame that waits to be coded. It stays at its own depth, since a picture can take over twice the memory."""

    planes: Planes
    bit_depth: int
    pyramid: Pyramid

    @classmethod
    def of(cls, planes: Planes, bit_depth: int) -> "Source":
        return cls(planes, bit_depth, pyramid(planes[0], bit_depth))

    def picture(self) -> Picture:
        return Picture.from_planes(self.planes, self.bit_depth)


class Group(NamedTuple):
    slots: list[Slot]  # in coding order
    sources: dict[int, Source]  # by index, for the group's steps and the one before them

    def repeats(self, slot: Slot) -> bool:
        return slot == repeat_slot(slot.index) and self.sources[slot.index] is self.sources[slot.index - 1]


def split_into_groups(
    sources: Iterable[Source], effort: Effort, restart_at_cuts: bool, has_repeats: bool, is_overdue: Overdue
) -> Iterator[Group]:
    """A restart is a group of its own, and no group reaches across a scene cut. Indices count from each restart."""
    anchors: list[int] = []
    waiting: dict[int, Source] = {}

    def close() -> Iterator[Group]:
        nonlocal anchors, waiting
        indices = [index for index in waiting if index not in anchors]
        if indices:
            repeats = [index for index in indices if has_repeats and waiting[index] is waiting.get(index - 1)]
            slots = halving_order([index for index in indices if index not in repeats], anchors)
            group = Group([*slots, *map(repeat_slot, repeats)], waiting)
            anchors, waiting = anchors_after(group.slots, anchors), {indices[-1]: waiting[indices[-1]]}
            yield group

    index = 0
    for source, is_cut in _mark_cuts(sources, effort):
        if is_cut:
            yield from close()
        if is_cut and restart_at_cuts:
            index, anchors, waiting = 0, [], {}
        waiting[index] = source
        if is_cut or index == 0 or len(waiting) > effort.group_frames or is_overdue():
            yield from close()
        index += 1
    yield from close()


def _mark_cuts(sources: Iterable[Source], effort: Effort) -> Iterator[tuple[Source, bool]]:
    previous, usual = None, 0.0
    for source in sources:
        if source is previous:
            yield source, False
            continue
        misfit = _misfit(source.pyramid[-2:], previous.pyramid[-2:], effort) if previous else 0.0
        yield source, misfit > max(effort.cut_misfit, effort.cut_jump * usual)
        previous, usual = source, misfit


def _misfit(target: Pyramid, source: Pyramid, effort: Effort) -> float:
    _, errors = coarse_search(target, source)
    samples = target[0].astype(np.float32).reshape(errors.shape[0], BLOCK, -1)
    means = samples.sum(1).reshape(*errors.shape, BLOCK).sum(2) / BLOCK**2
    detail = np.abs(samples - means.repeat(BLOCK, 1)[:, None]).sum() + effort.cut_detail_floor * samples.size
    return float(errors.sum() / detail)
