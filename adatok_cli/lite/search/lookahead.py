"""Works out how much of each token later steps inherit, so that those tokens get a finer quantiser step."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.interpolate import ROUGH_LUMA, fetch
from adatok_cli.lite.format.vectors import STILL, VECTOR_BITS, components, motion_of
from adatok_cli.lite.picture import Layout
from adatok_cli.lite.search.coarse import coarse_search
from adatok_cli.lite.search.error import HADAMARD_GAIN, MAX_KNEE, quadrant_errors
from adatok_cli.lite.search.groups import Source
from adatok_cli.lite.search.trials import Pictures
from adatok_cli.tokens.protocol import Slot

# A token's step is its level's scale, times its weight (itself and all that inherits it) to the power of -STRENGTH.
# Theory puts the power at 0.5 and the scales at 1; on the training clips this split does better.
STRENGTH = 0.18
LEVEL_SCALES = (0.62, 0.81, 0.86, 0.9, 0.95, 1.02)
NEWS_STEPS = 0.25  # a token that differs from its reference by this share of a step inherits half of it


class Outlook(NamedTuple):
    """What a quick look at the source says of one step."""

    seeds: np.ndarray  # [rows, columns] int64: a rough motion for each token
    shares: np.ndarray  # [2, rows, columns] float32: how much of each reference's error the token would inherit

    def vectors(self, side: int) -> np.ndarray:
        return self.seeds >> VECTOR_BITS * side & (1 << VECTOR_BITS) - 1


Window = Sequence[tuple[Slot, Outlook | None]]  # in coding order; a restart has no outlook


def look(slot: Slot, sources: dict[int, Source], step_levels: float) -> Outlook:
    """A group's last step is judged by its nearer reference alone."""
    target = sources[slot.index]
    references = [sources[index] for index in slot.references[: 1 if slot.level == 1 else 2]]
    vectors = np.stack([coarse_search(target.pyramid, reference.pyramid)[0] for reference in references])
    layout = target.picture.layout
    outlook = Outlook(np.empty_like(vectors[0]), np.zeros((2, layout.rows, layout.columns), np.float32))
    pictures = (references[0].picture.samples, references[-1].picture.samples, target.picture.samples)
    knee = min(max(round(NEWS_STEPS * HADAMARD_GAIN * step_levels), 1), MAX_KNEE)
    judge_tokens(pictures, layout, vectors, knee, outlook)
    return outlook


def step_scales(steps: Window, layout: Layout, count: int) -> list[np.ndarray]:
    """Factors on tau and the step, each [rows, columns], for the first `count` of `steps`."""
    weights = {slot.index: np.ones((layout.rows, layout.columns), np.float32) for slot, _ in steps}
    for slot, outlook in reversed(steps):
        for side, index in enumerate(slot.references):
            if outlook and index in weights:
                hand_back(weights[slot.index] * outlook.shares[side], outlook.vectors(side), weights[index])
    return [
        weights[slot.index] ** np.float32(-STRENGTH) * np.float32(LEVEL_SCALES[slot.level]) for slot, _ in steps[:count]
    ]


@inner
def _error(source: np.ndarray, at: int, stride: int, first: np.ndarray, second: np.ndarray, knee: int) -> int:
    errors = scratch(np.int64, 4)
    quadrant_errors(source, at, stride, first, second, knee, errors)
    return errors[0] + errors[1] + errors[2] + errors[3]


@kernel
def judge_tokens(pictures: Pictures, layout: Layout, vectors: np.ndarray, knee: int, outlook: Outlook) -> None:
    """Fill `outlook` from coarse `vectors` [1 or 2 sides, rows, columns]."""
    blocks, errors = scratch(np.int16, 512), scratch(np.int64, 2)
    source, stride, two_sided = pictures[2], layout.stride, len(vectors) == 2
    for row in range(layout.rows):
        for column in range(layout.columns):
            at = layout.origins[0] + (row * stride + column) * 16
            motion, errors[1] = 0, 1 << 60
            for side in range(len(vectors)):
                block, packed = blocks[256 * side : 256 * side + 256], vectors[side, row, column]
                fetch(pictures[side], layout, ROUGH_LUMA, row, column, packed, block)
                errors[side] = _error(source, at, stride, block, block, knee)
                right, down = components(packed)
                if 0 < abs(right) + abs(down) <= 4:  # on a fixed camera, the coarse fraction is often just noise
                    still = scratch(np.int16, 256)
                    fetch(pictures[side], layout, ROUGH_LUMA, row, column, STILL, still)
                    error = _error(source, at, stride, still, still, knee)
                    if error <= errors[side]:
                        errors[side], packed = error, STILL
                        fetch(pictures[side], layout, ROUGH_LUMA, row, column, STILL, block)
                motion |= motion_of(0, packed) if side else packed
            outlook.seeds[row, column] = motion
            both = _error(source, at, stride, blocks[:256], blocks[256:], knee) if two_sided else 1 << 60
            least = min(errors[0], errors[1], both)
            share = 1 / (1 + least / (256 * knee * knee))
            second = 0.5 if least == both else 1.0 * (errors[1] < errors[0])
            outlook.shares[0, row, column], outlook.shares[1, row, column] = share * (1 - second), share * second


@kernel
def hand_back(amounts: np.ndarray, vectors: np.ndarray, weights: np.ndarray) -> None:
    """Add each token's amount to the weights of the up to four tokens that it is predicted from."""
    rows, columns = weights.shape
    for row in range(rows):
        for column in range(columns):
            if amounts[row, column] > 0:
                right, down = components(vectors[row, column])
                for corner in range(4):
                    y, x = row + (down >> 6) + (corner >> 1), column + (right >> 6) + (corner & 1)
                    if 0 <= y < rows and 0 <= x < columns:
                        height = down & 63 if corner >> 1 else 64 - (down & 63)
                        width = right & 63 if corner & 1 else 64 - (right & 63)
                        weights[y, x] += amounts[row, column] * height * width / 4096
