"""The paper's reference: each token is predicted by the last one kept at its position."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

from adatok_cli.core.coding import MAX_SPAN_VALUES
from adatok_cli.tokens.protocol import Coded, Overdue, Plan, Slot, never

SPAN_STEPS = 16


class LastKept:
    def __init__(self, values_per_step: int) -> None:
        self._span_steps = min(max(MAX_SPAN_VALUES // values_per_step, 1), SPAN_STEPS)

    def plan(self, contents: Iterable[Any], is_overdue: Overdue = never) -> Iterator[list[Plan]]:
        remaining, first, previous = iter(contents), 0, None
        while span := list(_until(is_overdue, islice(remaining, self._span_steps))):
            steps = zip(self.order(first, len(span), ()), span, [previous, *span[:-1]], strict=True)
            yield [Plan(slot, content, repeats=content is before) for slot, content, before in steps]
            first, previous = first + len(span), span[-1]

    def order(self, first: int, count: int, anchors: Sequence[int]) -> list[Slot]:
        return [Slot(index, (index - 1,), 1) if index else Slot(0, (), 0) for index in range(first, first + count)]

    def prepare(self, plan: Plan, references: Sequence[Coded]) -> Plan:
        return plan

    def search(self, plan: Plan, references: Sequence[Coded]) -> None:
        return None

    def predict(self, motion: None, references: Sequence[Coded]) -> Any:
        # The step before holds the last kept token everywhere, since its dropped tokens stayed at their reference.
        return references[0].held.copy()

    def pack(self, steps: Sequence[Coded]) -> bytes:
        return b""

    def unpack(self, data: bytes, slots: Sequence[Slot]) -> list[None]:
        return [None] * len(slots)


def _until(is_overdue: Overdue, contents: Iterable[Any]) -> Iterator[Any]:
    for content in contents:
        yield content
        if is_overdue():
            return
