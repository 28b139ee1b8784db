"""What symbols cost in bits, for the encoder's choices: the priors' figures, moved towards what the run has seen."""

import math
from collections.abc import Sequence

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.range_coder import BUCKET_BITS, BUCKET_STARTS, TALLIES, count_bits
from adatok_cli.lite.format import level_syntax as tables
from adatok_cli.lite.format.level_syntax import COUNT_BINS, LEVEL_BINS, SHAPES
from adatok_cli.lite.format.priors import Priors
from adatok_cli.lite.format.step_streams import parent_of
from adatok_cli.lite.format.transform import MOST_COEFFICIENTS
from adatok_cli.lite.search.effort import Effort
from adatok_cli.tokens.protocol import Coded

TABLED_LEVELS = 8  # the cost of a larger one grows with its logarithm
LAST_ROWS = (tables.LAST_LEVEL - tables.LEVEL) // LEVEL_BINS  # where the rows for a block's last level begin
_LEVEL_ROWS = (tables.LEVEL_BY_COUNT - tables.LEVEL) // LEVEL_BINS
COUNT_BUCKETS, _TABLED_BUCKETS = 21, 6


def live_bits(priors: Priors, name: str, references: Sequence[Coded], effort: Effort) -> np.ndarray:
    """[contexts, 2] float32: what a 0 and a 1 take in one model of a step that has these references."""
    bits = priors.bits(name)
    if references and references[0].stream and effort.live_cost_share:
        parent, bits = parent_of([reference.stream.lineage for reference in references]), bits.copy()
        follow_tallies(bits, parent.models[name].rows, effort.live_cost_share)
    return bits


def block_costs(bits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of levels [rows, TABLED_LEVELS], sign included, and of counts [SHAPES, COUNT_BUCKETS]."""
    levels, counts = np.empty((_LEVEL_ROWS, TABLED_LEVELS), np.float32), np.empty((SHAPES, COUNT_BUCKETS), np.float32)
    fill_tables(bits, levels, counts)
    return levels, counts


@kernel
def follow_tallies(bits: np.ndarray, rows: np.ndarray, live_share: float) -> None:
    for row in range(len(bits)):
        seen = rows[row, TALLIES] + rows[row, TALLIES + 1]
        if seen * live_share > 0.1:
            for bit in range(2):
                chance = (2.0 ** -bits[row, bit] + live_share * rows[row, TALLIES + bit]) / (1 + live_share * seen)
                bits[row, bit] = -math.log2(chance)


@kernel
def fill_tables(bits: np.ndarray, levels: np.ndarray, counts: np.ndarray) -> None:
    for row in range(len(levels)):
        last, context, before = int(row >= LAST_ROWS), tables.LEVEL + row * LEVEL_BINS, 0.0
        for bucket in range(_TABLED_BUCKETS):
            cost = before + bits[context + bucket, 0] + BUCKET_BITS[bucket]
            for level in range(BUCKET_STARTS[bucket] + last, min(BUCKET_STARTS[bucket + 1] + last, TABLED_LEVELS)):
                levels[row, level] = cost + (level > 0)
            before += bits[context + bucket, 1]
    for shape in range(SHAPES):
        for bucket in range(COUNT_BUCKETS):
            context = tables.COUNT + shape * COUNT_BINS
            counts[shape, bucket] = count_bits(bits, context, COUNT_BINS, 2 * MOST_COEFFICIENTS, BUCKET_STARTS[bucket])
