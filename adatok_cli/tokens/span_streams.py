"""A span as three streams, of masks, motion and tokens, that each run through all its steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from adatok_cli.core.coding import CodedSpan
from adatok_cli.tokens.loop import in_display_order
from adatok_cli.tokens.protocol import Coded, Reference, Slot, Storage


class Masks(Protocol):
    def pack(self, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> bytes: ...

    def unpack(self, data: bytes, slots: Sequence[Slot], counts: Sequence[int]) -> list[np.ndarray]: ...


@dataclass
class SpanStreams:
    reference: Reference
    storage: Storage
    mask_coder: Masks

    def write(self, step: Coded, references: Sequence[Coded]) -> Coded:
        return step

    def pack(self, steps: Sequence[Coded]) -> CodedSpan:
        slots, masks = [step.slot for step in steps], [step.kept.mask for step in steps]
        counts = tuple(int(np.count_nonzero(mask)) for mask in in_display_order(slots, masks))
        streams = self.mask_coder.pack(slots, masks), self.reference.pack(steps), self.storage.pack(steps)
        return CodedSpan(slots[0].index == 0, counts, *streams)

    def open(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, Coded]]:
        slots, masks = zip(*self.masks(span, first, anchors), strict=True)
        parts = self.reference.unpack(span.motion, slots), self.storage.unpack(span.tokens, slots, masks)
        return [(slot, Coded(slot, motion, kept, None)) for slot, motion, kept in zip(slots, *parts, strict=True)]

    def read(self, slot: Slot, stored: Coded, references: Sequence[Any]) -> Coded:
        return stored

    def masks(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, np.ndarray]]:
        slots = self.reference.order(first, len(span.kept_counts), anchors)
        counts = [span.kept_counts[slot.index - first] for slot in slots]
        return list(zip(slots, self.mask_coder.unpack(span.masks, slots, counts), strict=True))
