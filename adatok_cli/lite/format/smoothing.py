"""The loop filter. Seen through 8x8 DCTs that are shifted off the block grid, quantisation noise is small coefficients.

The filter measures those and takes some of them away, in kept tokens only.
"""

from collections.abc import Iterable

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import absolute, load, maximum, minimum, scratch, store, widen, zeros
from adatok_cli.lite.format.kept import AREA_SHIFT, STEP_SHIFT, KeptBlocks
from adatok_cli.lite.format.transform import BASES, BASIS_SHIFT, COSINE, basis_start, multiply_lanes
from adatok_cli.lite.picture import SAMPLE_MAX, Layout, Picture, sample_index, token_side

MAX_SMOOTHING = 6  # strengths are in quarters of the mean noise measured
SHIFTS = ((1, 5), (3, 1), (5, 7), (7, 3))
THRESHOLD = 28  # in 64ths of the step


def noise_of(picture: Picture, kept: KeptBlocks, steps: np.ndarray, planes: Iterable[int]) -> np.ndarray:
    """Laid out as the picture is, and set only in the kept tokens of these planes."""
    picture.extend()
    noise = np.empty_like(picture.samples)
    for plane in planes:
        thresholds = (steps[kept.fineness, plane] * THRESHOLD) >> (6 + STEP_SHIFT)
        measure_noise(picture.samples, picture.layout, plane, kept.mask, thresholds, noise)
    return noise


def smooth(picture: Picture, kept: KeptBlocks, steps: np.ndarray) -> None:
    if kept.smoothing.any():
        noise = noise_of(picture, kept, steps, np.flatnonzero(kept.smoothing).tolist())
        remove_noise(picture.samples, picture.layout, kept, noise)


@inner
def _add_small_coefficients(
    samples: np.ndarray, at: int, stride: int, threshold: int, basis: np.ndarray, noise: np.ndarray
) -> None:
    block, between, transposed = scratch(np.int32, 64), scratch(np.int32, 64), basis[64:]
    for line in range(8):
        store(block, 8 * line, load(samples, at + line * stride, 8))
    multiply_lanes(block, 8, transposed, between, 8, 8, BASIS_SHIFT, 8)
    multiply_lanes(basis, 8, between, block, 8, 8, BASIS_SHIFT, 8)
    block[0] = 0
    coefficients = load(block, 0, 64)
    store(block, 0, coefficients & ((absolute(coefficients) - threshold) >> 31))
    multiply_lanes(block, 8, basis, between, 8, 8, BASIS_SHIFT, 8)
    multiply_lanes(transposed, 8, between, block, 8, 8, BASIS_SHIFT, 8)
    for line in range(8):
        here = at + line * stride
        store(noise, here, widen(load(noise, here, 8)) + ((load(block, 8 * line, 8) + 2) >> 2))


@kernel
def measure_noise(
    samples: np.ndarray, layout: Layout, plane: int, mask: np.ndarray, thresholds: np.ndarray, noise: np.ndarray
) -> None:
    """Set `noise`, wherever tokens are kept, to the mean over the shifts of what lies under each area's threshold."""
    shift, basis = 3 if plane else 4, BASES[basis_start(COSINE, 8, 0) :]
    height, width = layout.rows << shift, layout.columns << shift
    for band in range(0, height + 8, 8):
        for x in range(0, width if band < height else 0, 8):
            if mask[band >> shift, x >> shift]:
                for y in range(band, band + 8):
                    store(noise, sample_index(layout, plane, x, y), zeros(16, 8))
        for left, up in SHIFTS:
            y = band - up
            top, bottom = max(y, 0) >> shift, min(y + 7, height - 1) >> shift
            for x in range(-left, width, 8):
                first, last = max(x, 0) >> shift, min(x + 7, width - 1) >> shift
                threshold = 0
                for row, column in ((top, first), (top, last), (bottom, first), (bottom, last)):
                    if mask[row, column]:
                        threshold = max(threshold, thresholds[row >> AREA_SHIFT, column >> AREA_SHIFT])
                if threshold:
                    _add_small_coefficients(
                        samples, sample_index(layout, plane, x, y), layout.stride, threshold, basis, noise
                    )


@inner
def remove_token_noise(
    samples: np.ndarray,
    layout: Layout,
    row: int,
    column: int,
    noise: np.ndarray,
    strengths: np.ndarray,
    out: np.ndarray,
) -> None:
    for plane in range(3):
        side, strength = token_side(plane), strengths[plane]
        first = sample_index(layout, plane, column * side, row * side)
        for line in range(first, first + side * layout.stride, layout.stride):
            for at in range(line, line + side, 8):
                filtered = widen(load(samples, at, 8)) - ((widen(load(noise, at, 8)) * strength + 2) >> 2)
                store(out, at, minimum(maximum(filtered, 0), SAMPLE_MAX))


@kernel
def remove_noise(samples: np.ndarray, layout: Layout, kept: KeptBlocks, noise: np.ndarray) -> None:
    for row in range(layout.rows):
        for column in range(layout.columns):
            if kept.mask[row, column] and not kept.guards[row, column]:
                remove_token_noise(samples, layout, row, column, noise, kept.smoothing, samples)
