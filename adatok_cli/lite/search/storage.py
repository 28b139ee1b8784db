"""The encoder's side of block storage: which tokens to keep, how finely, and how far to filter them."""

from collections.abc import Sequence

import numpy as np

from adatok_cli.core.coding import BackboneSpec, Coding
from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.simd import load, pair_products, total, zeros
from adatok_cli.lite.format.flags import GUARDS
from adatok_cli.lite.format.kept import AREA_SHIFT, FINENESSES, STEP_SHIFT, KeptBlocks
from adatok_cli.lite.format.priors import Priors
from adatok_cli.lite.format.smoothing import MAX_SMOOTHING, noise_of, remove_noise, remove_token_noise
from adatok_cli.lite.format.storage import BlockStorage
from adatok_cli.lite.picture import Layout, Picture, sample_index, token_side
from adatok_cli.lite.search.blocks import ROOT_STATE, Draft
from adatok_cli.lite.search.choose import choose_tokens
from adatok_cli.lite.search.costs import block_costs, live_bits
from adatok_cli.lite.search.details import loses_detail, tolerance_at
from adatok_cli.lite.search.effort import Effort, as_record, with_effort
from adatok_cli.lite.search.repeats import Repeats, find_repeats
from adatok_cli.lite.search.units import SCALE_SHIFT
from adatok_cli.tokens.protocol import Coded, Plan


class BlockSearch(BlockStorage):
    def __init__(
        self,
        layout: Layout,
        spec: BackboneSpec,
        coding: Coding,
        priors: Priors,
        effort: Effort,
        channel_scales: np.ndarray,
    ) -> None:
        super().__init__(layout, spec, coding, priors)
        self._priors, self._effort = priors, effort
        self._channel_scales = np.rint(channel_scales * (1 << SCALE_SHIFT)).astype(np.int32)

    def keep(self, plan: Plan, predicted: Picture | None, references: Sequence[Coded]) -> tuple[KeptBlocks, Picture]:
        layout, effort = self.layout, self._effort
        # All that differs in a repeat is the quantiser's own error, which is no change; but tau 0 keeps even that.
        if predicted and plan.repeats and self.tau:
            return KeptBlocks.none(layout, self.tools), predicted
        kept, held = KeptBlocks.empty(np.zeros(layout[:2], bool), self.tools), predicted or Picture.grey(layout)
        scales = _area_scales(plan.scales) if plan.scales is not None else np.ones(kept.fineness.shape)
        kept.fineness[:] = _fineness(scales, effort)
        tau_step = self.steps[0, 0] / (1 << STEP_SHIFT)
        tolerance = tolerance_at(tau_step, effort)
        scales = np.maximum(scales, self.steps[FINENESSES - 1, 0] / self.steps[0, 0])
        original = (plan.original or plan.content).samples
        bits = live_bits(self._priors, "blocks", references, effort)
        goal = (plan.content.samples, original, self.steps, scales, float(self.tau), self._channel_scales)
        repeats = find_repeats(plan.content, predicted, effort) if self.tools.copies else Repeats.none(layout)
        draft = Draft(*goal, kept, held.samples, layout, bits, *block_costs(bits), repeats)
        choose_tokens(with_effort(ROOT_STATE, effort), draft, plan.slot.level, tau_step, tolerance)
        is_blocky = any(reference.kept.smoothing[0] >= effort.telling_strength for reference in references)
        if kept.mask.any() and (plan.slot.level < effort.filtered_levels or is_blocky):
            noise = noise_of(held, kept, self.steps, range(3))
            choose_strengths(held.samples, layout, kept, noise, plan.content.samples)
            if kept.flags & GUARDS and kept.smoothing.any():
                guard_from_filter(
                    original, held.samples, layout, kept, noise, np.empty_like(noise), as_record(effort), tolerance
                )
            remove_noise(held.samples, layout, kept, noise)
        return kept, held.extend()


def _area_scales(scales: np.ndarray) -> np.ndarray:
    """Errors count by the inverse square of a scale, so that is what an area takes the mean of."""
    side = 1 << AREA_SHIFT
    rows, columns = (np.arange(0, length, side) for length in scales.shape)

    def area_sums(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.add.reduceat(values, rows, 0), columns, 1)

    return np.sqrt(area_sums(np.ones(scales.shape)) / area_sums(scales.astype(np.float64) ** -2))


def _fineness(scales: np.ndarray, effort: Effort) -> np.ndarray:
    """Each change costs bits, so areas depart from the usual value only by leaps."""
    wanted, leap = -4 * np.log2(scales), effort.fineness_leap
    usual = np.rint(np.sort(wanted, None)[wanted.size // 2])  # np.median is slow to import, and to call
    return np.clip(usual + leap * np.rint((wanted - usual) / leap), 0, FINENESSES - 1)


@kernel
def choose_strengths(
    samples: np.ndarray, layout: Layout, kept: KeptBlocks, noise: np.ndarray, source: np.ndarray
) -> None:
    """For each plane, the quarters of the noise whose removal comes closest to the source."""
    for plane in range(3):
        side, products, squares = token_side(plane), 0, 0
        for row in range(layout.rows):
            for column in range(layout.columns):
                if kept.mask[row, column] and not kept.guards[row, column]:
                    first, along, own = (
                        sample_index(layout, plane, column * side, row * side),
                        zeros(32, 4),
                        zeros(32, 4),
                    )
                    for line in range(first, first + side * layout.stride, layout.stride):
                        for at in range(line, line + side, 8):
                            measured, error = load(noise, at, 8) >> 1, (load(samples, at, 8) - load(source, at, 8)) >> 1
                            along, own = (
                                along + (pair_products(measured, error) >> 4),
                                own + (pair_products(measured, measured) >> 4),
                            )
                    products, squares = products + total(along), squares + total(own)
        kept.smoothing[plane] = min(max(round(4 * products / (squares + 1)), 0), MAX_SMOOTHING)


@kernel
def guard_from_filter(
    source: np.ndarray,
    samples: np.ndarray,
    layout: Layout,
    kept: KeptBlocks,
    noise: np.ndarray,
    filtered: np.ndarray,
    efforts: np.ndarray,
    tolerance: float,
) -> None:
    """Guard each token that the loop filter would take a detail from. `filtered` is room to try it in."""
    for row in range(layout.rows):
        for column in range(layout.columns):
            if kept.mask[row, column] and not kept.guards[row, column]:
                remove_token_noise(samples, layout, row, column, noise, kept.smoothing, filtered)
                kept.guards[row, column] = loses_detail(
                    source, filtered, layout, row, column, efforts[0], tolerance, 1.0
                )
