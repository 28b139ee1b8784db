"""The order of decoding: each wanted step after its ancestors, and nothing else.

Going depth first, a decoder holds about one picture for each level of a group, and not the whole group.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

from adatok_cli.core.coding import CodedSpan
from adatok_cli.core.threads import Workers
from adatok_cli.tokens.protocol import LEVELS, Coded, Slot, anchors_after

Opened = list[tuple[Slot, Any]]  # a span's steps in coding order, each with something of its own
Wanted = Callable[[int], bool]  # asked of a step's index once its span has been read


def always(_: int) -> bool:
    return True


class Tally(NamedTuple):
    """Of one span, by level."""

    steps: tuple[int, ...]
    kept: tuple[int, ...]


class Started(NamedTuple):
    own: Future[Coded]
    fresh: list[tuple[Future[Coded], Tally]]  # what was started for its sake, in coding order
    alive: frozenset[int]


def start_wanted(
    spans: Iterable[tuple[CodedSpan, Opened]], is_wanted: Wanted, workers: Workers, decode: Callable[..., Coded]
) -> Iterator[Started]:
    steps: dict[int, Future[Coded]] = {}
    anchors: list[int] = []
    waiting: dict[int, tuple[Slot, Any, Tally]] = {}

    def start(index: int, later: list[int]) -> Started:
        needed = {index}
        for slot, _, _ in reversed(waiting.values()):
            if slot.index in needed:
                needed.update(slot.references)
        fresh = []
        for slot, job, tally in [waiting.pop(each) for each in list(waiting) if each in needed]:
            steps[slot.index] = workers.after([steps[each] for each in slot.references], decode, slot, job)
            fresh.append((steps[slot.index], tally))
        own, useful = steps[index], {*later, *anchors}.union(*(slot.references for slot, _, _ in waiting.values()))
        for each in steps.keys() - useful:
            del steps[each]
        return Started(own, fresh, frozenset(steps))

    passed_over = None  # the last step of the span before, if it was not wanted
    for span, jobs in spans:
        if passed_over is not None:
            yield start(passed_over, [])
        slots = [slot for slot, _ in jobs]
        anchors, tally = anchors_after(slots, anchors), _tally(span, slots)
        waiting = {slot.index: (slot, job, tally) for slot, job in jobs}
        wanted = [index for index in sorted(waiting) if is_wanted(index)]
        passed_over = None if anchors[0] in wanted else anchors[0]
        while wanted:
            yield start(wanted.pop(0), wanted)


def _tally(span: CodedSpan, slots: list[Slot]) -> Tally:
    first = min(slot.index for slot in slots)
    by_level = [
        [span.kept_counts[slot.index - first] for slot in slots if slot.level == level] for level in range(LEVELS)
    ]
    return Tally(tuple(map(len, by_level)), tuple(map(sum, by_level)))
