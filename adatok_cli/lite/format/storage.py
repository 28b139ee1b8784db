"""Kept tokens stored as quantised blocks of pixels.

The backbone's transform is linear, so a token's difference from its reference is the transform of the difference in
pixels. The loop therefore holds pictures, and never needs whole frames of latents.
"""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.kernels.range_coder import finish_encoding
from adatok_cli.lite.format.block_syntax import code_blocks
from adatok_cli.lite.format.kept import AREA_SHIFT, KeptBlocks, step_table
from adatok_cli.lite.format.priors import Priors
from adatok_cli.lite.format.rebuild import rebuild_picture
from adatok_cli.lite.format.smoothing import smooth
from adatok_cli.lite.picture import TOKEN_SAMPLES, Layout, Picture, tokens_at
from adatok_cli.tokens.protocol import Coded, Slot


def most_block_bytes(kept_tokens: int) -> int:
    return (kept_tokens + 1) * TOKEN_SAMPLES * 16


def check_restart(slot: Slot, mask: np.ndarray) -> None:
    if not (slot.references or mask.all()):
        raise DamagedFileError("a restart does not keep all of its tokens")


class BlockStorage:
    def __init__(self, layout: Layout, spec: BackboneSpec, coding: Coding, priors: Priors) -> None:
        self.layout, self.tau, self.tools = layout, coding.tau, coding.tools
        self.steps = step_table(coding.tau * spec.step_per_tau, coding.tools)
        self._model = priors.model("blocks")

    def replaced(self, kept: KeptBlocks, predicted: Picture) -> np.ndarray:
        return tokens_at(predicted, np.flatnonzero(kept.mask))

    def restore(self, kept: KeptBlocks, predicted: Picture | None, references: Sequence[Coded]) -> Picture:
        held = predicted or Picture.grey(self.layout)
        if kept.mask.any():
            rebuild_picture(kept, self.steps, held.samples, self.layout)
            smooth(held, kept, self.steps)
        for reference in references:  # a copy of a guarded token must keep what that was guarded for
            np.maximum(kept.guards, reference.kept.guards, out=kept.guards, where=~kept.mask)
        return held.extend()

    def pack(self, steps: Sequence[Coded]) -> bytes:
        coder = self._model.encoder(sum(most_block_bytes(int(np.count_nonzero(step.kept.mask))) for step in steps))
        for step in steps:
            if step.kept.mask.any():
                code_blocks(coder, step.kept, step.slot.level)
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> list[KeptBlocks]:
        coder = self._model.decoder(data)
        steps = [KeptBlocks.empty(mask, self.tools) for mask in masks]
        for slot, kept in zip(slots, steps, strict=True):
            check_restart(slot, kept.mask)
            if kept.mask.any():
                code_blocks(coder, kept, slot.level)
        return steps

    def show(self, step: Coded) -> HeldStep:
        rows, columns = step.kept.mask.shape
        fineness = step.kept.fineness.repeat(1 << AREA_SHIFT, 0).repeat(1 << AREA_SHIFT, 1)[:rows, :columns]
        taus = (self.tau * 2 ** (-fineness / 4)).astype(np.float32)
        return HeldStep(step.kept.mask, taus, picture=step.held, guarded=step.kept.guards > 0)
