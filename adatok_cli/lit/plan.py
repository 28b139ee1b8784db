"""Which tokens of a step of blocks LIT mends, and what it is told of them. All of it follows from the file alone."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import Coding, Rebuilt
from adatok_cli.lit.config import ERASING_SHARE
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.clues import BLOCK_FACTS, FACT_ONE, Drift, describe_blocks, drift_of
from adatok_cli.lite.format.kept import FINEST_STEP, STEP_SHIFT
from adatok_cli.lite.picture import SAMPLE_MIDDLE, tokens_at

FACTS = BLOCK_FACTS + 8
CENTRAL_TAU = 0.035  # the weights read tau relative to this, whatever the default is
COARSEST_STEP = 32  # the quantiser's stops here; in a larger unit, a whole picture would underflow float16


@dataclass(frozen=True)
class Allowance:
    """Bounds the work for each second of video. The steps that most others descend from come first."""

    share: float  # of a span's tokens, its restart aside
    least_tokens: int  # for each step, since small frames cost little in any case
    blurred_levels: int  # in steps under this level, dropped tokens that were interpolated are mended too


ALLOWANCES = {"small": Allowance(0.2, 600, 0), "paper": Allowance(1, 0, 6)}


class Plan(NamedTuple):
    drift: Drift
    tokens: np.ndarray  # [N] int64, rising: the tokens to mend, in the flattened grid
    facts: np.ndarray  # [N, 16 cells, FACTS] int8
    residuals: np.ndarray  # [N, 384] int16: each token's Y, U and V less its prediction
    units: np.ndarray  # [N] float32: the quantiser's step in samples, which LIT reads and writes in
    limits: np.ndarray  # [N] float32: the most that luma may change, in samples; infinite away from guarded tokens


def plan_step(step: Rebuilt, coding: Coding, allowance: Allowance | None) -> Plan:
    """With no allowance, it describes every token."""
    held, kept, drift = step.held, step.kept, drift_of(step.motion, step.kept)
    index = np.flatnonzero(_chosen(step, drift, allowance)) if allowance else np.arange(held.mask.size)
    scales = held.taus.ravel()[index] / np.float32(coding.tau)
    step_size = min(coding.tau * Lite.spec.step_per_tau, COARSEST_STEP)
    units = np.maximum(step_size * SAMPLE_MIDDLE * scales, FINEST_STEP >> STEP_SHIFT, dtype=np.float32)
    facts = np.zeros((len(index), 16, FACTS), np.int8)
    describe_blocks(kept, drift, index, facts)
    facts[..., BLOCK_FACTS + 1 :] = np.rint(np.multiply(_step_facts(step, coding), FACT_ONE))
    facts[..., BLOCK_FACTS] = np.rint(2 * FACT_ONE * np.log(np.maximum(scales, 0.05)))[:, None]
    residuals = tokens_at(held_picture(held), index)
    wary, limits = _beside(kept.guards > 0).ravel()[index], np.full(len(index), np.inf, np.float32)
    limits[wary] = ERASING_SHARE * np.ptp(residuals[wary, :256], 1)
    is_kept = held.mask.ravel()[index] & (step.predicted is not None)
    residuals[~is_kept] = 0
    if step.predicted is not None:
        residuals[is_kept] -= step.predicted[np.searchsorted(np.flatnonzero(held.mask), index[is_kept])]
    return Plan(drift, index, facts, residuals, units, limits)


def _chosen(step: Rebuilt, drift: Drift, allowance: Allowance) -> np.ndarray:
    mask, free = step.held.mask, step.kept.guards == 0
    room = max(allowance.share * mask.size, allowance.least_tokens) * sum(step.span_steps[1:])
    wanted = [
        steps * mask.size if level < allowance.blurred_levels else kept
        for level, (steps, kept) in enumerate(zip(step.span_steps, step.span_kept, strict=True))
    ]
    share = (room - sum(wanted[1 : step.level])) / max(wanted[step.level], 1) if step.references else 1
    chosen = free & (mask | drift.blurred if step.level < allowance.blurred_levels else mask)
    if share >= 1:
        return chosen
    # The finer a token's tau, the more inherit it. Equals go by rows, so that neighbours stay together.
    index = np.flatnonzero(chosen)
    order = np.lexsort((step.held.taus.ravel()[index], ~mask.ravel()[index]))
    most = mask.size if step.level < allowance.blurred_levels else np.count_nonzero(mask)
    chosen.ravel()[index[order[int(max(share, 0) * most) :]]] = False
    return chosen


def _step_facts(step: Rebuilt, coding: Coding) -> list[float]:
    distances = [index - step.index for index in step.references] or [1]
    return [
        min(max(math.log(coding.tau / CENTRAL_TAU), -1.5), 2.5),
        not step.references,
        coding.reference == "last-kept",
        step.level / 3,
        math.log2(abs(distances[0])) / 3,
        distances[-1] > 0,
        step.held.mask.mean() ** 0.5,
    ]


def _beside(flags: np.ndarray) -> np.ndarray:
    padded = np.pad(flags, 1)
    across = padded[:, :-2] | padded[:, 1:-1] | padded[:, 2:]
    return across[:-2] | across[1:-1] | across[2:]
