"""The motion reference: kept tokens carried along the motion, from both sides in time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import replace
from itertools import takewhile
from typing import NamedTuple

import numpy as np

from adatok_cli.core.threads import Workers
from adatok_cli.kernels.range_coder import finish_encoding
from adatok_cli.lite.format import motion_syntax as syntax
from adatok_cli.lite.format import priors
from adatok_cli.lite.format.field import Field, hold_still, new_field
from adatok_cli.lite.format.predict import predict
from adatok_cli.lite.picture import Layout, Picture
from adatok_cli.lite.search.denoise import denoise
from adatok_cli.lite.search.groups import Group, halving_order, split_into_groups
from adatok_cli.lite.search.lookahead import Outlook, Window, look, step_scales
from adatok_cli.lite.search.motion import search_field
from adatok_cli.lite.search.trials import SEARCH
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, Slot, anchors_after, never

LOOKAHEAD_GROUPS = 2
DENOISED_LEVELS = 2  # restarts and the last step of each group; its middle too would gain 0.2%
DENOISE_REACH_STEPS = 8
LEVELS_PER_UNIT = 128  # 8-bit levels in one unit of the latents' range of -1 to 1


class Hints(NamedTuple):
    seeds: np.ndarray | None  # [rows, columns]: a rough motion for each token
    neighbours: list[tuple[Picture, np.ndarray]]  # to denoise the step with, each with its vectors towards the step


class Motion:
    def __init__(self, layout: Layout, step: float, workers: Workers, restart_at_cuts: bool) -> None:
        """`step` is the quantiser's for a token that nothing inherits, for samples in -1 to 1."""
        self._layout, self._step_levels = layout, step * LEVELS_PER_UNIT
        self._workers, self._restart_at_cuts = workers, restart_at_cuts
        self.model = priors.prior_model("motion")
        self._anchors: dict[int, Field | None] = {}

    def plan(self, contents: Iterable[Picture], is_overdue: Overdue = never) -> Iterator[list[Plan]]:
        window: deque[tuple[Group, list[Future[Outlook | None]]]] = deque()
        for group in split_into_groups(contents, self._restart_at_cuts, is_overdue):
            window.append((group, [self._workers.after([], self._look, slot, group) for slot in group.slots]))
            while len(window) > LOOKAHEAD_GROUPS or (window and is_overdue()):
                yield self._plan_first(window)
        while window:
            yield self._plan_first(window)

    def order(self, first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
        return halving_order(first, count, anchors)

    def prepare(self, plan: Plan) -> Plan:
        neighbours = plan.hints.neighbours
        if not neighbours:
            return plan
        return replace(plan, content=denoise(plan.content, neighbours, self._step_levels), original=plan.content)

    def search(self, plan: Plan, references: Sequence[Coded]) -> Field:
        assert plan.scales is not None
        field = new_field(self._layout, plan.slot, [reference.motion for reference in references])
        # A repeated step keeps nothing, so it must be a plain copy. The search sees only luma and might mix colours.
        if plan.repeats:
            hold_still(field)
            return field
        pictures = (references[0].held.samples, references[1].held.samples, plan.content.samples)
        steps = plan.scales * np.float32(self._step_levels)
        search_field(
            np.empty(1, SEARCH), pictures, self._layout, field, plan.hints.seeds, steps, priors.typical_bits("motion")
        )
        return field

    def predict(self, motion: Field, references: Sequence[Coded]) -> Picture:
        return predict(motion.motions, references[0].held, references[1].held)

    def pack(self, steps: Sequence[Coded]) -> bytes:
        fields = [step.motion for step in steps if step.motion]
        coder = self.model.encoder(sum(field.motions.size for field in fields) * 32)
        for field in fields:
            syntax.code_field(coder, field, np.zeros_like(field.motions))
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot]) -> list[Field | None]:
        coder = self.model.decoder(data)
        fields = dict(self._anchors)
        for slot in slots:
            fields[slot.index] = None
            if slot.references:
                fields[slot.index] = field = new_field(self._layout, slot, [fields[index] for index in slot.references])
                syntax.code_field(coder, field, field.motions)
        self._anchors = {index: fields[index] for index in anchors_after(slots, [*self._anchors])}
        return [fields[slot.index] for slot in slots]

    def _look(self, slot: Slot, group: Group, _: object) -> Outlook | None:
        return look(slot, group.sources, self._step_levels) if slot.references else None

    def _plan_first(self, window: deque[tuple[Group, list[Future[Outlook | None]]]]) -> list[Plan]:
        """Take the first group off the window and plan it, looking no further than the next restart."""
        group, _ = first = window.popleft()
        same_run = [first, *takewhile(lambda later: later[0].slots[0].index != 0, window)]
        steps = [
            (slot, future.result()) for each, looks in same_run for slot, future in zip(each.slots, looks, strict=True)
        ]
        pictures = {index: source.picture for each, _ in same_run for index, source in each.sources.items()}
        plans = []
        for (slot, outlook), scales in zip(steps, step_scales(steps, self._layout, len(group.slots)), strict=False):
            picture = pictures[slot.index]
            repeats = bool(slot.references) and picture is pictures[slot.references[0]]
            hints = Hints(outlook and outlook.seeds, _neighbours(slot, steps, pictures))
            plans.append(Plan(slot, picture, scales, repeats, hints))
        return plans


def _neighbours(slot: Slot, steps: Window, pictures: dict[int, Picture]) -> list[tuple[Picture, np.ndarray]]:
    """The nearby steps that will be predicted from this one: the look-ahead has already found their vectors to it."""
    if slot.level >= DENOISED_LEVELS:
        return []
    return [
        (pictures[heir.index], outlook.vectors(heir.references.index(slot.index)))
        for heir, outlook in steps
        if outlook
        and heir.level > 1
        and slot.index in heir.references
        and pictures[heir.index] is not pictures[slot.index]
        if abs(heir.index - slot.index) <= DENOISE_REACH_STEPS
    ]
