"""Between a picture and its tokens' DCT coefficients. The transform is in integers, so every CPU agrees."""

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.simd import load, maximum, minimum, scratch, store
from adatok_cli.lite.format.transform import forward, inverse
from adatok_cli.lite.picture import SAMPLE_MAX, SAMPLE_MIDDLE, Layout, sample_index

LARGEST = np.float32(1 << 18)  # twice what samples in range can give
PLANES = ((0, 16, 0), (1, 8, 256), (2, 8, 320))  # plane, side, first channel


@kernel
def analyse(samples: np.ndarray, layout: Layout, factors: np.ndarray, latents: np.ndarray) -> None:
    """Fill `latents` [rows, columns, 384] with the coefficients times `factors` [384]."""
    block = scratch(np.int32, 256)
    for row in range(layout.rows):
        for column in range(layout.columns):
            for plane, side, first in PLANES:
                at = sample_index(layout, plane, column * side, row * side)
                for line in range(side):
                    for x in range(0, side, 8):
                        store(block, line * side + x, load(samples, at + line * layout.stride + x, 8) - SAMPLE_MIDDLE)
                forward(block, side)
                channels, scales = latents[row, column, first:], factors[first:]
                for index in range(side * side):
                    channels[index] = np.float32(block[index]) * scales[index]


@kernel
def synthesise(latents: np.ndarray, factors: np.ndarray, layout: Layout, samples: np.ndarray) -> None:
    """Fill a picture from the coefficients that are `latents` [rows, columns, 384] times `factors` [384]."""
    block = scratch(np.int32, 256)
    for row in range(layout.rows):
        for column in range(layout.columns):
            for plane, side, first in PLANES:
                channels, scales = latents[row, column, first:], factors[first:]
                for index in range(side * side):
                    block[index] = np.int32(np.rint(min(max(channels[index] * scales[index], -LARGEST), LARGEST)))
                inverse(block, side, 0, side)
                at = sample_index(layout, plane, column * side, row * side)
                for line in range(side):
                    for x in range(0, side, 8):
                        values = load(block, line * side + x, 8) + SAMPLE_MIDDLE
                        store(samples, at + line * layout.stride + x, minimum(maximum(values, 0), SAMPLE_MAX))
