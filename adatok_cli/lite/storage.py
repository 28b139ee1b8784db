"""Kept tokens stored as quantised blocks of pixels.

The backbone's transform is linear, so a token's difference from its reference is the transform of the difference in
pixels. The loop therefore holds pictures, and never needs whole frames of latents.
"""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.coding import Coding, HeldStep
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.kernels.range_coder import WEIGHT, finish_encoding
from adatok_cli.lite.format import block_syntax as syntax
from adatok_cli.lite.format import priors
from adatok_cli.lite.format.kept import AREA_SHIFT, FINENESSES, STEP_SHIFT, KeptBlocks, step_table
from adatok_cli.lite.format.rebuild import rebuild_picture
from adatok_cli.lite.format.smoothing import smooth
from adatok_cli.lite.picture import Layout, Picture
from adatok_cli.lite.search.choose import SCALE_SHIFT, TOKEN, Draft, choose_tokens
from adatok_cli.lite.search.details import Tolerance, guard_from_filter
from adatok_cli.tokens.protocol import Coded, Plan, Slot, anchors_after

# The squared error, in squared steps, that one bit must remove to be worth spending. It goes by level in the group,
# since what the first levels store is inherited by the rest.
ERROR_PER_BIT = (0.075, 0.105, 0.14, 0.155, 0.17, 0.18)


class BlockStorage:
    def __init__(self, layout: Layout, coding: Coding, step_per_tau: float, channel_scales: np.ndarray | None) -> None:
        """Only the encoder needs the backbone's `channel_scales`."""
        self._layout, self._tau, self._channel_scales = layout, coding.tau, channel_scales
        self._tools = coding.tools
        self._anchors: list[int] = []
        self._guards: dict[int, np.ndarray] = {}
        self._steps = step_table(coding.tau * step_per_tau)
        self.model = priors.prior_model("blocks", syntax.contexts.count)
        self.model.rows[syntax.GUARD, WEIGHT] = -1 << 16  # most tokens have no guard

    def keep(self, plan: Plan, predicted: Picture | None) -> tuple[KeptBlocks, Picture]:
        assert self._channel_scales is not None
        grid = self._layout.rows, self._layout.columns
        # All that differs in a repeat is the quantiser's own error, which is no change; but tau 0 keeps even that.
        if predicted and plan.repeats and self._tau:
            return KeptBlocks.empty(np.zeros(grid, bool)), predicted.extend()
        scales = np.ones(grid) if plan.scales is None else plan.scales.astype(np.float64)
        kept = KeptBlocks.empty(np.ones(grid, bool))
        kept.fineness[:] = _fineness(scales)
        held = predicted or Picture.empty(self._layout)
        draft = Draft(kept.cells, kept.levels, held.samples, self._layout, priors.typical_bits("blocks"))
        steps = np.maximum(self._steps[0, 0] * scales, self._steps[FINENESSES - 1, 0]) / (1 << STEP_SHIFT)
        channel_scales = np.rint(self._channel_scales * (1 << SCALE_SHIFT)).astype(np.int32)
        original, step = (plan.original or plan.content).samples, self._steps[0, 0] / (1 << STEP_SHIFT)
        tolerance = Tolerance(step)
        choose_tokens(
            np.empty(1, TOKEN),
            kept,
            draft,
            plan.content.samples,
            original,
            self._steps,
            self._tau * scales,
            1 / (ERROR_PER_BIT[plan.slot.level] * steps**2),
            channel_scales,
            plan.slot.level,
            tolerance,
        )
        if kept.mask.any():
            unfiltered = held.copy()
            smooth(held, kept, self._steps, plan.content)
            guard_from_filter(original, unfiltered.samples, held.samples, self._layout, kept, tolerance)
        return kept, held.extend()

    def restore(self, kept: KeptBlocks, predicted: Picture | None) -> Picture:
        held = predicted or Picture.empty(self._layout)
        if kept.mask.any():
            rebuild_picture(kept, self._steps, held.samples, self._layout)
            smooth(held, kept, self._steps)
        return held.extend()

    def pack(self, steps: Sequence[Coded]) -> bytes:
        coder = self.model.encoder(sum(int(np.count_nonzero(step.kept.mask)) + 1 for step in steps) * 384 * 16)
        for step in steps:
            if step.kept.mask.any():
                syntax.code_blocks(coder, step.kept, step.slot.level, self._tools.guards)
        return finish_encoding(coder)

    def unpack(self, data: bytes, slots: Sequence[Slot], masks: Sequence[np.ndarray]) -> list[KeptBlocks]:
        coder = self.model.decoder(data)
        steps = [KeptBlocks.empty(mask) for mask in masks]
        for slot, kept in zip(slots, steps, strict=True):
            if not (slot.references or kept.mask.all()):
                raise DamagedFileError("a restart does not keep all of its tokens")
            if kept.mask.any():
                syntax.code_blocks(coder, kept, slot.level, self._tools.guards)
            for index in slot.references:
                np.maximum(kept.inherited, self._guards[index], out=kept.inherited, where=~kept.mask)
            self._guards[slot.index] = kept.guards | kept.inherited
        self._anchors = anchors_after(slots, self._anchors)
        self._guards = {index: self._guards[index] for index in self._anchors}
        return steps

    def show(self, step: Coded) -> HeldStep:
        rows, columns = step.kept.mask.shape
        fineness = step.kept.fineness.repeat(1 << AREA_SHIFT, 0).repeat(1 << AREA_SHIFT, 1)[:rows, :columns]
        taus = (self._tau * 2 ** (-fineness / 4)).astype(np.float32)
        return HeldStep(step.kept.mask, taus, picture=step.held, guarded=(step.kept.guards | step.kept.inherited) > 0)


def _fineness(scales: np.ndarray) -> np.ndarray:
    """Each area's step from its tokens' scales."""
    side = 1 << AREA_SHIFT
    rows, columns = (np.arange(0, length, side) for length in scales.shape)

    def area_sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, rows, 0), columns, 1)

    wanted = 2 * np.log2(area_sums(scales**-2) / area_sums(np.ones_like(scales)))
    usual = np.rint(np.sort(wanted, None)[wanted.size // 2])  # np.median is slow to import, and to call
    # Each change costs bits, so areas depart from the usual value only by twos.
    return np.clip(usual + 2 * np.rint((wanted - usual) / 2), 0, FINENESSES - 1)
