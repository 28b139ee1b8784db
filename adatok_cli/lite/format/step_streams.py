"""A span as one stream for each step: its mask, its motion, then its kept tokens.

A step's entropy models go on from those of its parent, the reference that was coded last. So it can be parsed once the
steps that it descends from have been, and no others.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from adatok_cli.core.coding import CodedSpan, Tools
from adatok_cli.kernels.range_coder import Coder, Model, bits_written, finish_encoding
from adatok_cli.lite.format.block_syntax import code_blocks
from adatok_cli.lite.format.field import new_field
from adatok_cli.lite.format.flags import flags_of
from adatok_cli.lite.format.kept import KeptBlocks
from adatok_cli.lite.format.masks import MOST_BYTES_A_TOKEN, check_counts, code_mask
from adatok_cli.lite.format.motion_syntax import code_field, most_field_bytes, write_field
from adatok_cli.lite.format.order import pack_steps, unpack_steps
from adatok_cli.lite.format.priors import CONTEXTS, Priors
from adatok_cli.lite.format.storage import check_restart, most_block_bytes
from adatok_cli.lite.picture import Layout
from adatok_cli.tokens.loop import in_display_order
from adatok_cli.tokens.protocol import Coded, Slot, anchors_after


@dataclass(frozen=True)
class Lineage:
    """What a step hands on to those that it is the parent of."""

    models: dict[str, Model]
    mask: np.ndarray
    generation: int  # one more than its parent's


@dataclass(frozen=True)
class StepStream:
    lineage: Lineage
    data: bytes | None = None  # None for a repeat
    mask_bits: float = 0
    motion_bits: float = 0


def parent_of(lineages: Sequence[Lineage]) -> Lineage:
    return max(lineages, key=lambda lineage: lineage.generation)


def write_step(step: Coded, parent_mask: np.ndarray, models: dict[str, Model]) -> tuple[bytes, float, float]:
    """A step's stream, and the bits in it of its mask and of its motion. The models adapt."""
    mask, count = step.kept.mask, int(np.count_nonzero(step.kept.mask))
    room = mask.size * MOST_BYTES_A_TOKEN + most_field_bytes(mask.size) + most_block_bytes(count)
    coder = models["masks"].encoder(room)
    code_mask(coder, mask, parent_mask, count, step.slot.level, step.kept.flags)
    mask_bits = bits_written(coder)
    if step.motion:
        write_field(models["motion"].continuing(coder), step.motion)
    motion_bits = bits_written(coder) - mask_bits
    if count:
        code_blocks(models["blocks"].continuing(coder), step.kept, step.slot.level)
    return finish_encoding(coder), mask_bits, motion_bits


class StepStreams:
    def __init__(self, layout: Layout, tools: Tools, priors: Priors) -> None:
        self._layout, self._tools = layout, tools
        self.start = Lineage({name: priors.model(name) for name in CONTEXTS}, np.zeros(layout[:2], bool), 0)
        self._anchors: list[int] = []
        self._mask_lineages: dict[int, Lineage] = {}

    def write(self, step: Coded, references: Sequence[Coded]) -> Coded:
        parent = self._parent([reference.stream.lineage for reference in references])
        if references and step.motion is None:
            return replace(step, stream=StepStream(parent))
        lineage = _child(parent, step.kept.mask, int(np.count_nonzero(step.kept.mask)))
        stream = StepStream(lineage, *write_step(step, parent.mask, lineage.models))
        return replace(step, kept=step.kept.without_blocks(), stream=stream)

    def pack(self, steps: Sequence[Coded]) -> CodedSpan:
        slots, streams = [step.slot for step in steps], [step.stream for step in steps]
        counts = tuple(int(np.count_nonzero(step.kept.mask)) for step in in_display_order(slots, steps))
        data = pack_steps([(step.slot, step.stream.data) for step in steps], self._anchors)
        self._anchors = anchors_after(slots, self._anchors)
        shares = int(sum(each.mask_bits for each in streams) / 8), int(sum(each.motion_bits for each in streams) / 8)
        return CodedSpan(slots[0].index == 0, counts, b"", b"", data, shares)

    def open(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, Any]]:
        entries = unpack_steps(span.tokens, first, len(span.kept_counts), anchors)
        counts = [span.kept_counts[slot.index - first] for slot, _ in entries]
        for (_, data), count in zip(entries, counts, strict=True):
            check_counts([count], 0 if data is None else self.start.mask.size)
        return [(slot, (data, count)) for (slot, data), count in zip(entries, counts, strict=True)]

    def read(self, slot: Slot, stored: tuple[bytes | None, int], references: Sequence[Coded]) -> Coded:
        data, count = stored
        parent = self._parent([reference.stream.lineage for reference in references])
        if data is None:
            return Coded(slot, None, KeptBlocks.none(self._layout, self._tools), None, StepStream(parent))
        coder, lineage = self._read_mask(slot, data, count, parent)
        check_restart(slot, lineage.mask)
        field, kept = None, KeptBlocks.empty(lineage.mask, self._tools)
        if references:
            field = new_field(self._layout, slot, [reference.motion for reference in references], self._tools)
            code_field(lineage.models["motion"].continuing(coder), field, field.motions)
        if count:
            code_blocks(lineage.models["blocks"].continuing(coder), kept, slot.level)
        return Coded(slot, field, kept, None, StepStream(lineage))

    def masks(self, span: CodedSpan, first: int, anchors: Sequence[int]) -> list[tuple[Slot, np.ndarray]]:
        lineages, masks = {index: self._mask_lineages[index] for index in anchors}, []
        for slot, (data, count) in self.open(span, first, anchors):
            parent = self._parent([lineages[index] for index in slot.references])
            lineages[slot.index] = parent if data is None else self._read_mask(slot, data, count, parent)[1]
            masks.append((slot, lineages[slot.index].mask if count else np.zeros_like(parent.mask)))
        self._mask_lineages = lineages
        return masks

    def _parent(self, lineages: Sequence[Lineage]) -> Lineage:
        return parent_of(lineages or [self.start])

    def _read_mask(self, slot: Slot, data: bytes, count: int, parent: Lineage) -> tuple[Coder, Lineage]:
        lineage = _child(parent, np.zeros_like(parent.mask), count)
        coder = lineage.models["masks"].decoder(data)
        code_mask(coder, lineage.mask, parent.mask, count, slot.level, flags_of(self._tools))
        return coder, lineage


def _child(parent: Lineage, mask: np.ndarray, count: int) -> Lineage:
    models = {name: model.copy() if count or name == "motion" else model for name, model in parent.models.items()}
    return Lineage(models, mask, parent.generation + 1)
