"""The one coding loop. The encoder and the decoder differ only in where a step's motion and kept tokens come from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from adatok_cli.core.coding import MAX_SPAN_STEPS, CodedSpan, HeldStep
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.core.threads import Workers
from adatok_cli.tokens.protocol import Coded, Masks, Overdue, Plan, Reference, Slot, Storage, anchors_after, never


@dataclass
class Loop:
    """The state of one run, from a restart to the next."""

    reference: Reference
    storage: Storage
    masks: Masks
    workers: Workers

    def __post_init__(self) -> None:
        self._cache: dict[int, Future[Coded]] = {}  # the steps that later spans may refer to, latest first

    def start_encoding(self, plans: Sequence[Plan]) -> list[Future[Coded]]:
        return self._start([(plan.slot, plan) for plan in plans], self._encode_step)

    def pack(self, steps: Sequence[Coded]) -> CodedSpan:
        slots, masks = [step.slot for step in steps], [step.kept.mask for step in steps]
        counts = tuple(int(np.count_nonzero(mask)) for mask in _in_display_order(slots, masks))
        streams = self.masks.pack(slots, masks), self.reference.pack(steps), self.storage.pack(steps)
        return CodedSpan(slots[0].index == 0, counts, *streams)

    def decode(self, spans: Iterable[CodedSpan]) -> Iterator[HeldStep]:
        started = (self._start_decoding(*parsed) for parsed in self._parse_masks(spans))
        for futures in one_ahead(started) if self.workers.threaded else started:
            while futures:
                yield self.storage.show(futures.pop(0).result())

    def read_masks(self, spans: Iterable[CodedSpan]) -> Iterator[np.ndarray]:
        for _, slots, masks in self._parse_masks(spans):
            yield from _in_display_order(slots, masks)

    def _encode_step(self, slot: Slot, plan: Plan, references: Sequence[Coded]) -> Coded:
        plan = self.reference.prepare(plan)
        motion = self.reference.search(plan, references) if references else None
        predicted = self.reference.predict(motion, references) if references else None
        return Coded(slot, motion, *self.storage.keep(plan, predicted))

    def _decode_step(self, slot: Slot, stored: tuple[Any, Any], references: Sequence[Coded]) -> Coded:
        motion, kept = stored
        predicted = self.reference.predict(motion, references) if references else None
        return Coded(slot, motion, kept, self.storage.restore(kept, predicted))

    def _start(self, jobs: Sequence[tuple[Slot, Any]], code_step: Callable[..., Coded]) -> list[Future[Coded]]:
        steps = dict(self._cache)
        for slot, job in jobs:
            steps[slot.index] = self.workers.after([steps[index] for index in slot.references], code_step, slot, job)
        self._cache = {index: steps[index] for index in anchors_after([slot for slot, _ in jobs], [*self._cache])}
        return [steps[slot.index] for slot, _ in jobs]

    def _start_decoding(self, span: CodedSpan, slots: list[Slot], masks: list[np.ndarray]) -> list[Future[Coded]]:
        stored = zip(
            self.reference.unpack(span.motion, slots), self.storage.unpack(span.tokens, slots, masks), strict=True
        )
        return _in_display_order(slots, self._start(list(zip(slots, stored, strict=True)), self._decode_step))

    def _parse_masks(self, spans: Iterable[CodedSpan]) -> Iterator[tuple[CodedSpan, list[Slot], list[np.ndarray]]]:
        first = 0
        anchors: list[int] = []
        for span in spans:
            if span.restart != (first == 0) or not 0 < len(span.kept_counts) <= MAX_SPAN_STEPS:
                raise DamagedFileError("a segment does not follow from the one before it")
            slots = self.reference.order(first, len(span.kept_counts), anchors)
            counts = [span.kept_counts[slot.index - first] for slot in slots]
            yield span, slots, self.masks.unpack(span.masks, slots, counts)
            first, anchors = first + len(slots), anchors_after(slots, anchors)


def one_ahead(items: Iterable[Any], is_overdue: Overdue = never) -> Iterator[Any]:
    """Yield each item once the next has been made, so that threads have work meanwhile. An error waits its turn."""
    waiting: list[Any] = []
    try:
        for item in items:
            waiting.append(item)
            while len(waiting) > 1 or (waiting and is_overdue()):
                yield waiting.pop(0)
    except DamagedFileError:
        yield from waiting
        raise
    yield from waiting


def _in_display_order(slots: Sequence[Slot], items: Sequence[Any]) -> list[Any]:
    return [item for _, item in sorted(zip(slots, items, strict=True), key=lambda pair: pair[0].index)]
