"""The one coding loop. The encoder and the decoder differ only in where a step's motion and kept tokens come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adatok_cli.core.coding import MAX_SPAN_STEPS, CodedSpan, Descent, HeldStep, Rebuilt
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.core.threads import Workers
from adatok_cli.tokens.ancestry import Opened, Tally, Wanted, always, start_wanted
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, Reference, Slot, Storage, Streams, anchors_after, never

AHEAD_STEPS_A_THREAD = 4


@dataclass
class Loop:
    """The state of one run, from a restart to the next."""

    reference: Reference
    storage: Storage
    streams: Streams
    workers: Workers

    def __post_init__(self) -> None:
        self._cache: dict[int, Future[Coded]] = {}  # the steps that later spans may refer to, latest first

    def encode_step(self, slot: Slot, plan: Plan, references: Sequence[Coded]) -> Coded:
        """The method, for one step of the frozen encoder's output."""
        plan = self.reference.prepare(plan, references)
        # What the last kept tokens say that this step will be. A restart has none, and keeps every token.
        motion = self.reference.search(plan, references) if references else None
        predicted = self.reference.predict(motion, references) if references else None
        # Keep the tokens that differ from that by tau or more. The rest stay as predicted, until LIT refills them.
        kept, held = self.storage.keep(plan, predicted, references)
        # Store only the mask and the kept tokens. What is held carries on to later steps.
        return self.streams.write(Coded(slot, motion, kept, held), references)

    def decode_step(self, slot: Slot, stored: Any, references: Sequence[Coded]) -> Coded:
        step = self.streams.read(slot, stored, references)
        predicted = self.reference.predict(step.motion, references) if references else None
        replaced = self.storage.replaced(step.kept, predicted) if references else None
        return replace(step, held=self.storage.restore(step.kept, predicted, references), replaced=replaced)

    def start_encoding(self, plans: Sequence[Plan]) -> list[Future[Coded]]:
        """What `streams.pack` takes. A step's content is let go as soon as the steps that refer to it are done."""
        steps = self._start([(plan.slot, plan) for plan in plans], self.encode_step)
        return [self.workers.after([step], lambda done: replace(done[0], held=None)) for step in steps]

    def decode(self, spans: Iterable[CodedSpan], is_wanted: Wanted = always) -> Iterator[HeldStep]:
        """The wanted steps in display order, and the last step of each span that another follows.

        Only those and their ancestors are decoded, each when it is first needed.
        """
        started = start_wanted(_opened(spans, self.streams.open), is_wanted, self.workers, self.decode_step)
        for step in ahead(started, AHEAD_STEPS_A_THREAD * self.workers.threads if self.workers.threaded else 0):
            held = self._show(step.own.result())
            if held.picture:
                fresh = tuple(self._rebuilt(each.result(), tally) for each, tally in step.fresh)
                held = replace(held, descent=Descent(fresh, step.alive))
            yield held

    def read_masks(self, spans: Iterable[CodedSpan]) -> Iterator[np.ndarray]:
        for _, steps in _opened(spans, self.streams.masks):
            yield from in_display_order(*zip(*steps, strict=True))

    def _start(self, jobs: Opened, code_step: Callable[..., Coded]) -> list[Future[Coded]]:
        steps = dict(self._cache)
        for slot, job in jobs:
            steps[slot.index] = self.workers.after([steps[index] for index in slot.references], code_step, slot, job)
        self._cache = {index: steps[index] for index in anchors_after([slot for slot, _ in jobs], [*self._cache])}
        return [steps[slot.index] for slot, _ in jobs]

    def _show(self, step: Coded) -> HeldStep:
        return replace(self.storage.show(step), index=step.slot.index)

    def _rebuilt(self, step: Coded, tally: Tally) -> Rebuilt:
        slot = step.slot
        return Rebuilt(self._show(step), slot.references, slot.level, step.motion, step.kept, step.replaced, *tally)


def _opened(
    spans: Iterable[CodedSpan], open_span: Callable[[CodedSpan, int, list[int]], Opened]
) -> Iterator[tuple[CodedSpan, Opened]]:
    first = 0
    anchors: list[int] = []
    for span in spans:
        if span.restart != (first == 0) or not 0 < len(span.kept_counts) <= MAX_SPAN_STEPS:
            raise DamagedFileError("a segment does not follow from the one before it")
        yield span, (steps := open_span(span, first, anchors))
        first, anchors = first + len(steps), anchors_after([slot for slot, _ in steps], anchors)


def ahead(items: Iterable[Any], count: int, is_overdue: Overdue = never) -> Iterator[Any]:
    """Yield each item once `count` more are made, so that threads have work meanwhile. An error waits its turn."""
    waiting: list[Any] = []
    try:
        for item in items:
            waiting.append(item)
            while len(waiting) > count or (waiting and is_overdue()):
                yield waiting.pop(0)
    except DamagedFileError:
        yield from waiting
        raise
    yield from waiting


def in_display_order(slots: Sequence[Slot], items: Sequence[Any]) -> list[Any]:
    return [item for _, item in sorted(zip(slots, items, strict=True), key=lambda pair: pair[0].index)]
