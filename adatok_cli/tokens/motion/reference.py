"""The motion reference: kept tokens carried along the motion, from both sides in time."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from itertools import takewhile

import numpy as np

from adatok_cli.picture import Layout, Picture
from adatok_cli.tokens import priors
from adatok_cli.tokens.motion import syntax
from adatok_cli.tokens.motion.field import Field, new_field
from adatok_cli.tokens.motion.groups import Group, halving_order, split_into_groups
from adatok_cli.tokens.motion.lookahead import Outlook, look, step_scales
from adatok_cli.tokens.motion.predict import predict
from adatok_cli.tokens.motion.search import search_field
from adatok_cli.tokens.motion.trials import SEARCH
from adatok_cli.tokens.range_coder import finish_encoding
from adatok_cli.tokens.steps import Coded, Plan, Slot, anchors_after
from adatok_cli.tokens.workers import Workers

LOOKAHEAD_GROUPS = 3
LEVELS_PER_UNIT = 128  # 8-bit levels in one unit of the latents' range of -1 to 1
TUNE = np.zeros(32)
TUNE[[0, 1, 4, 5, 6]] = 0.4, 2.8, 2, 1.2, 0
TUNE[8:12] = 60, 40, 30, 30
TUNE[12:15] = 40, 40, 50


class Motion:
    def __init__(self, layout: Layout, step: float, workers: Workers, restart_at_cuts: bool) -> None:
        """`step` is the quantiser's for a token that nothing inherits, for samples in -1 to 1."""
        self._layout, self._step_levels = layout, step * LEVELS_PER_UNIT
        self._workers, self._restart_at_cuts = workers, restart_at_cuts
        self.model = priors.prior_model("motion")
        self._anchors: dict[int, Field | None] = {}

    def plan(self, contents: Iterable[Picture]) -> Iterator[list[Plan]]:
        window: deque[tuple[Group, list[Future[Outlook | None]]]] = deque()
        for group in split_into_groups(contents, self._restart_at_cuts):
            window.append((group, [self._workers.after([], self._look, slot, group) for slot in group.slots]))
            if len(window) > LOOKAHEAD_GROUPS:
                yield self._plan_first(window)
        while window:
            yield self._plan_first(window)

    def order(self, first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
        return halving_order(first, count, anchors)

    def search(self, plan: Plan, references: Sequence[Coded]) -> Field:
        assert plan.scales is not None
        field = new_field(self._layout, plan.slot, [reference.motion for reference in references])
        pictures = (references[0].held.samples, references[1].held.samples, plan.content.samples)
        steps = plan.scales * np.float32(self._step_levels)
        searches = np.empty(1, SEARCH)
        searches["tune"] = TUNE
        search_field(searches, pictures, self._layout, field, plan.hints, steps, priors.typical_bits("motion"))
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
        return [
            Plan(slot, group.sources[slot.index].picture, scales, outlook and outlook.seeds)
            for (slot, outlook), scales in zip(steps, step_scales(steps, self._layout, len(group.slots)), strict=False)
        ]
