"""The loop filter. Seen through 8x8 DCTs that are shifted off the block grid, quantisation noise is small coefficients.

The filter measures those and takes some of them away, in kept tokens only.
"""

import numpy as np

from adatok_cli.kernels.compiling import inner, kernel
from adatok_cli.kernels.simd import absolute, load, maximum, minimum, pair_products, scratch, store, total, widen, zeros
from adatok_cli.lite.format.kept import AREA_SHIFT, STEP_SHIFT, KeptBlocks, sample_index
from adatok_cli.lite.format.transform import FORWARD, INVERSE, transform_corner
from adatok_cli.lite.picture import SAMPLE_MAX, Layout, Picture

MAX_SMOOTHING = 6  # strengths are in quarters of the mean noise measured
SHIFTS = ((1, 5), (3, 1), (5, 7), (7, 3))
THRESHOLD = 28  # in 64ths of the step


def smooth(picture: Picture, kept: KeptBlocks, steps: np.ndarray, source: Picture | None = None) -> None:
    """Filter in place. Given the source, first set `kept.smoothing` to the strengths that come closest to it."""
    picture.extend()
    noise, filtered = np.empty_like(picture.samples), kept.mask & (kept.guards == 0)
    for plane in range(3):
        if source or kept.smoothing[plane]:
            measure_noise(
                picture.samples,
                picture.layout,
                plane,
                kept.mask,
                steps[kept.fineness, plane] * THRESHOLD >> 6 + STEP_SHIFT,
                noise,
            )
            if source:
                kept.smoothing[plane] = best_strength(
                    picture.samples, picture.layout, plane, kept.mask, noise, source.samples
                )
            remove_noise(picture.samples, picture.layout, plane, filtered, noise, kept.smoothing[plane])


@inner
def _add_small_coefficients(samples: np.ndarray, at: int, stride: int, threshold: int, noise: np.ndarray) -> None:
    block = scratch(np.int32, 64)
    for line in range(8):
        store(block, 8 * line, load(samples, at + line * stride, 8))
    transform_corner(block, 0, FORWARD, 8, 8)
    block[0] = 0
    for line in range(8):
        coefficients = load(block, 8 * line, 8)
        store(block, 8 * line, coefficients & absolute(coefficients) - threshold >> 31)
    transform_corner(block, 0, INVERSE, 8, 8)
    for line in range(8):
        here = at + line * stride
        store(noise, here, widen(load(noise, here, 8)) + (load(block, 8 * line, 8) + 2 >> 2))


@kernel
def measure_noise(
    samples: np.ndarray, layout: Layout, plane: int, mask: np.ndarray, thresholds: np.ndarray, noise: np.ndarray
) -> None:
    """Set `noise`, wherever tokens are kept, to the mean over the shifts of what lies under each area's threshold."""
    shift = 3 if plane else 4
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
                    _add_small_coefficients(samples, sample_index(layout, plane, x, y), layout.stride, threshold, noise)


@kernel
def best_strength(
    samples: np.ndarray, layout: Layout, plane: int, mask: np.ndarray, noise: np.ndarray, source: np.ndarray
) -> int:
    side, agreement, power = 8 if plane else 16, 0, 1
    for row in range(layout.rows):
        for column in range(layout.columns):
            if mask[row, column]:
                products, squares = zeros(32, 4), zeros(32, 4)
                for y in range(row * side, row * side + side):
                    for x in range(column * side, column * side + side, 8):
                        at = sample_index(layout, plane, x, y)
                        measured, error = (
                            load(noise, at, 8) + 4 >> 3,
                            load(samples, at, 8) - load(source, at, 8) + 4 >> 3,
                        )
                        products, squares = (
                            products + pair_products(measured, error),
                            squares + pair_products(measured, measured),
                        )
                agreement, power = agreement + total(products), power + total(squares)
    return min(max(round(4 * agreement / power), 0), MAX_SMOOTHING)


@kernel
def remove_noise(
    samples: np.ndarray, layout: Layout, plane: int, mask: np.ndarray, noise: np.ndarray, strength: int
) -> None:
    side = 8 if plane else 16
    for y in range(layout.rows * side):
        for x in range(0, layout.columns * side, 8):
            if mask[y >> 3 + (side >> 4), x >> 3 + (side >> 4)]:
                at = sample_index(layout, plane, x, y)
                filtered = widen(load(samples, at, 8)) - (widen(load(noise, at, 8)) * strength + 2 >> 2)
                store(samples, at, minimum(maximum(filtered, 0), SAMPLE_MAX))
