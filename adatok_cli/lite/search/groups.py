"""Cuts frames into groups, and gives each group its coding order."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from adatok_cli.lite.picture import Picture
from adatok_cli.lite.search.coarse import BLOCK, Pyramid, coarse_search, pyramid
from adatok_cli.tokens.protocol import LEVELS, Overdue, Slot

GROUP_STEPS = 16
CUT_MISFIT = 0.6  # a cut leaves at least this much error after motion, as a share of the picture's detail,
CUT_JUMP = 2.0  # and this many times what the frame before it left, which sets it apart from noise and fast action
DETAIL_FLOOR = 8  # per 11-bit sample, so that faint noise on a flat picture is no cut


class Source(NamedTuple):
    picture: Picture
    pyramid: Pyramid


class Group(NamedTuple):
    slots: list[Slot]  # in coding order
    sources: dict[int, Source]  # by index, for the group's steps and the one before them


def halving_order(first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
    """The last step from the two anchors before it, then each middle step from the steps on either side."""
    if first == 0:
        return [Slot(0, (), 0), *(halving_order(1, count - 1, [0]) if count > 1 else [])]
    last = first + count - 1
    slots = [Slot(last, (anchors[0], anchors[-1]), 1)]
    gaps = deque([(first - 1, last)])
    while gaps:
        before, after = gaps.popleft()
        if after - before > 1:
            middle = (before + after) // 2
            slots.append(Slot(middle, (before, after), max(LEVELS - (after - before - 1).bit_length(), 2)))
            gaps += [(before, middle), (middle, after)]
    return slots


def split_into_groups(pictures: Iterable[Picture], restart_at_cuts: bool, is_overdue: Overdue) -> Iterator[Group]:
    """No group reaches across a scene cut. Indices start again at a cut that restarts."""
    first, anchors = 0, list[int]()
    waiting: dict[int, Source] = {}

    def close() -> Group:
        nonlocal first, anchors, waiting
        last = max(waiting)
        group = Group(halving_order(first, last + 1 - first, anchors), waiting)
        first, anchors, waiting = last + 1, [last, *anchors[:1]], {last: waiting[last]}
        return group

    index = 0
    for source, is_cut in _mark_cuts(pictures):
        if is_cut and index > first:
            yield close()
        if is_cut and restart_at_cuts:
            index, first, anchors, waiting = 0, 0, [], {}
        waiting[index] = source
        if (is_cut and index) or index - max(first - 1, 0) == GROUP_STEPS or is_overdue():
            yield close()
        index += 1
    if index > first:
        yield close()


def _mark_cuts(pictures: Iterable[Picture]) -> Iterator[tuple[Source, bool]]:
    previous: Pyramid = []
    usual = 0.0
    for picture in pictures:
        source = Source(picture, pyramid(picture))
        small = source.pyramid[-3:] if len(source.pyramid) > 3 else source.pyramid[-2:]
        misfit = _misfit(small, previous) if previous else 0.0
        yield source, misfit > max(CUT_MISFIT, CUT_JUMP * usual)
        previous, usual = small, misfit


def _misfit(target: Pyramid, source: Pyramid) -> float:
    _, errors = coarse_search(target, source)
    samples = target[0].astype(np.float32).reshape(errors.shape[0], BLOCK, -1)
    means = samples.sum(1).reshape(*errors.shape, BLOCK).sum(2) / BLOCK**2
    detail = np.abs(samples - means.repeat(BLOCK, 1)[:, None]).sum() + DETAIL_FLOOR * samples.size
    return float(errors.sum() / detail)
