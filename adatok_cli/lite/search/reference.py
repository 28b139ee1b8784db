"""The encoder's side of the motion reference: groups, the look-ahead, denoising and the search for motion."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from adatok_cli.core.coding import Tools
from adatok_cli.core.threads import Workers
from adatok_cli.lite.format.field import Field, new_field
from adatok_cli.lite.format.priors import Priors
from adatok_cli.lite.format.reference import Motion
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.costs import live_bits
from adatok_cli.lite.search.denoise import denoise
from adatok_cli.lite.search.effort import Effort, with_effort
from adatok_cli.lite.search.groups import Group, Source, split_into_groups
from adatok_cli.lite.search.lookahead import Outlook, Window, look, step_scales
from adatok_cli.lite.search.motion import search_field
from adatok_cli.lite.search.trials import SEARCH, Scene
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, Slot, never

LEVELS_PER_UNIT = 128  # 8-bit levels in one unit of the latents' range of -1 to 1
Waiting = deque[tuple[Group, list[Future[Outlook | None]]]]


class Hints(NamedTuple):
    source: Source
    outlook: Outlook | None
    neighbours: list[tuple[Source, np.ndarray]]  # to denoise the step with, each with its vectors towards the step


class MotionSearch(Motion):
    def __init__(
        self,
        layout: Layout,
        tools: Tools,
        priors: Priors,
        effort: Effort,
        step: float,
        workers: Workers,
        restart_at_cuts: bool,
    ) -> None:
        """`step` is the quantiser's for a token that nothing inherits, for samples in -1 to 1."""
        super().__init__(layout, tools, priors)
        self._priors, self._effort, self._step_levels = priors, effort, step * LEVELS_PER_UNIT
        self._workers, self._restart_at_cuts = workers, restart_at_cuts

    def plan(self, contents: Iterable[Source], is_overdue: Overdue = never) -> Iterator[list[Plan]]:
        has_repeats = self.tools.separate_steps and self._step_levels > 0  # tau 0 keeps even what did not change
        waiting: Waiting = deque()
        for group in split_into_groups(contents, self._effort, self._restart_at_cuts, has_repeats, is_overdue):
            waiting.append((group, [self._workers.submit(self._look, slot, group) for slot in group.slots]))
            while waiting and (is_overdue() or _frames_ahead(waiting) >= self._effort.lookahead_frames):
                yield self._plan_first(waiting)
        while waiting:
            yield self._plan_first(waiting)

    def prepare(self, plan: Plan, references: Sequence[Coded]) -> Plan:
        if plan.repeats:
            return plan
        picture = plan.hints.source.picture()
        if not plan.hints.neighbours:
            return replace(plan, content=picture)
        neighbours = ((source.picture(), vectors) for source, vectors in plan.hints.neighbours)
        return replace(plan, content=denoise(picture, neighbours, self._step_levels, self._effort), original=picture)

    def search(self, plan: Plan, references: Sequence[Coded]) -> Field | None:
        if plan.repeats:
            return None
        assert plan.scales is not None
        field = new_field(self.layout, plan.slot, [reference.motion for reference in references], self.tools)
        held, steps = (
            (references[0].held.samples, references[1].held.samples),
            plan.scales * np.float32(self._step_levels),
        )
        scene = Scene(field, held, plan.content.samples, self.layout, plan.hints.outlook.seeds, steps)
        bits = live_bits(self._priors, "motion", references, self._effort)
        search_field(with_effort(SEARCH, self._effort), scene, bits)
        return field

    def _look(self, slot: Slot, group: Group) -> Outlook | None:
        """A group's last step is judged by its nearer reference alone."""
        if group.repeats(slot):
            return Outlook.of_repeat(*self.layout[:2])
        references = [group.sources[index].pyramid for index in slot.references[: 1 if slot.level == 1 else 2]]
        return look(group.sources[slot.index].pyramid, references, slot.level, self._effort) if references else None

    def _plan_first(self, waiting: Waiting) -> list[Plan]:
        """Take the first group off the queue and plan it, looking no further than the next restart."""
        group, _ = first = waiting.popleft()
        same_run = [first, *takewhile(lambda later: later[0].slots[0].index != 0, waiting)]
        steps = [
            (slot, future.result()) for each, looks in same_run for slot, future in zip(each.slots, looks, strict=True)
        ]
        sources = {index: source for each, _ in same_run for index, source in each.sources.items()}
        all_scales = step_scales(steps, self.layout[:2], self._step_levels, self._effort)
        plans = []
        for slot, (_, outlook), scales in zip(group.slots, steps, all_scales, strict=False):
            hints = Hints(sources[slot.index], outlook, self._neighbours(slot, steps, sources))
            plans.append(
                Plan(
                    slot,
                    None,
                    scales,
                    self.tools.separate_steps and group.repeats(slot) and self._step_levels > 0,
                    hints,
                )
            )
        return plans

    def _neighbours(self, slot: Slot, steps: Window, sources: dict[int, Source]) -> list[tuple[Source, np.ndarray]]:
        """The nearby steps that will be predicted from this one: the look-ahead has found their vectors to it."""
        reach = self._effort.denoise_reach_frames[slot.level]
        return [
            (sources[heir.index], outlook.vectors(heir.references.index(slot.index)))
            for heir, outlook in (steps if reach else ())
            if outlook and heir.level > 1 and slot.index in heir.references
            if sources[heir.index] is not sources[slot.index] and abs(heir.index - slot.index) <= reach
        ]


def _frames_ahead(waiting: Waiting) -> int:
    return sum(len(group.slots) for group, _ in waiting) - len(waiting[0][0].slots)
