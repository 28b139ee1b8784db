"""The order in which a span's steps are coded, and the table that names their references and finds their streams."""

from collections import deque
from collections.abc import Iterator, Sequence

from adatok_cli.container.numbers import Cursor, signed, unsigned
from adatok_cli.core.coding import MAX_SPAN_STEPS
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.tokens.protocol import LEVELS, Slot

REPEAT_LEVEL = LEVELS - 1
Entry = tuple[Slot, bytes | None]  # a step and its stream; None for a repeat, which is the step before it again


def halving_order(indices: Sequence[int], anchors: Sequence[int]) -> list[Slot]:
    """The last step from the two anchors before it, then each middle step from the steps on either side."""
    if not indices:
        return []
    if indices[0] == 0:
        return [Slot(0, (), 0), *halving_order(indices[1:], [0])]
    slots, places = [Slot(indices[-1], (anchors[0], anchors[-1]), 1)], [anchors[0], *indices]
    gaps = deque([(0, len(indices))])
    while gaps:
        before, after = gaps.popleft()
        if after - before > 1:
            middle, level = (before + after) // 2, max(LEVELS - (after - before - 1).bit_length(), 2)
            slots.append(Slot(places[middle], (places[before], places[after]), level))
            gaps += [(before, middle), (middle, after)]
    return slots


def repeat_slot(index: int) -> Slot:
    return Slot(index, (index - 1, index - 1), REPEAT_LEVEL)


def pack_steps(entries: Sequence[Entry], anchors: Sequence[int]) -> bytes:
    """A step that is not where the halving order would have it is named in full."""
    first = min(slot.index for slot, _ in entries)
    table = []
    for (slot, stream), usual in zip(entries, halving_order(range(first, first + len(entries)), anchors), strict=True):
        table.append(unsigned(0 if stream is None else 1 + 2 * len(stream) + (slot != usual)))
        if stream is not None and slot != usual:
            table.append(bytes([slot.level * MAX_SPAN_STEPS + slot.index - first]))
            table += [signed(index - slot.index) for index in slot.references]
    return b"".join([*table, *(stream or b"" for _, stream in entries)])


def unpack_steps(data: bytes, first: int, count: int, anchors: Sequence[int]) -> list[Entry]:
    cursor = Cursor(data)
    table = list(_read_table(cursor, first, count, anchors))
    entries = [(slot, None if length is None else cursor.take(length)) for slot, length in table]
    cursor.finish()
    return entries


def _read_table(cursor: Cursor, first: int, count: int, anchors: Sequence[int]) -> Iterator[tuple[Slot, int | None]]:
    waiting, done = set(range(first, first + count)), set(anchors)
    for slot in halving_order(range(first, first + count), anchors):
        length, is_named = divmod((code := cursor.unsigned()) - 1, 2)
        if not code:
            slot = repeat_slot(min(waiting))
        elif is_named:
            level, place = divmod(cursor.take(1)[0], MAX_SPAN_STEPS)
            slot = Slot(first + place, (first + place + cursor.signed(), first + place + cursor.signed()), level)
        is_level_right = 0 < slot.level < LEVELS or not slot.references
        if slot.index not in waiting or not done.issuperset(slot.references) or not is_level_right:
            raise DamagedFileError("a step is predicted from one that is not there")
        waiting.remove(slot.index)
        done.add(slot.index)
        yield slot, length if code else None
