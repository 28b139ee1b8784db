"""Tells when a picture has lost a small detail of its source, such as a stroke of a digit or a speck.

A mean over a token hides a change in a few pixels, so this looks at the worst 2x2 samples. Their error is a lost detail
when it stands alone and is a large part of the contrast around it. Noise and lost texture are spread over the token,
and the error at a moving edge is a small part of that edge. A speck counts from a lower level than a stroke, but only
on a plain ground, where nothing masks it.
"""

import numpy as np

from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.kernels.simd import absolute, largest, load, maximum, scratch, store, total, zeros
from adatok_cli.lite.picture import LEVEL_SAMPLES, SAMPLE_MAX, Layout, sample_index
from adatok_cli.lite.search.effort import Effort, Efforts

LINE = 16
NEAR, GROUND = 4, 16  # samples each way over which a detail's contrast, and its ground's, are taken
_LANES = np.arange(LINE, dtype=np.int16)


def tolerance_at(tau_step: float, effort: Effort) -> float:
    """What the size of a detail is measured against, in samples.

    A tau above the default asks for a small file, and there the quantiser's ordinary errors would count as details.
    """
    return tau_step * max(1.0, tau_step / (effort.default_step_levels * LEVEL_SAMPLES))


@hot
def _squares(samples: np.ndarray, at: int, stride: int) -> object:
    """The means of the 2x2 squares that begin at 16 samples of a line."""
    upper = (load(samples, at, LINE) + load(samples, at + 1, LINE)) >> 1
    lower = (load(samples, at + stride, LINE) + load(samples, at + stride + 1, LINE)) >> 1
    return (upper + lower) >> 1


@inner
def _first_lanes(count: int) -> object:
    return (load(_LANES, 0, LINE) - count) >> 15


@inner
def _contrast(samples: np.ndarray, at: int, stride: int, reach: int) -> int:
    """The range of the 2x2 means around a sample."""
    high = depth = zeros(16, LINE)
    for line in range(-reach, reach + 1):
        for x in range(-reach, reach, LINE):
            squares, near = _squares(samples, at + line * stride + x, stride), _first_lanes(reach + 1 - x)
            high, depth = maximum(high, squares & near), maximum(depth, (zeros(16, LINE) + SAMPLE_MAX - squares) & near)
    return largest(high) + largest(depth) - SAMPLE_MAX


@inner
def _share_above(errors: np.ndarray, side: int, level: float) -> float:
    count = zeros(16, LINE)
    for line in range(side - 1):
        count = count - ((zeros(16, LINE) + int(level) - load(errors, line * LINE, LINE)) >> 15)
    return total(count) / (side - 1) ** 2


@inner
def _noise(source: np.ndarray, samples: np.ndarray, at: int, stride: int, side: int) -> float:
    """The error's mean chequered part in 2x2 samples. White noise has as much of that as of their mean."""
    inside, sizes = _first_lanes(side - 1), 0
    for here in range(at, at + (side - 1) * stride, stride):
        ours = _squares(source, here, stride) - _squares(samples, here, stride)
        falling = (load(source, here, LINE) + load(source, here + stride + 1, LINE)) >> 1
        falling = falling - ((load(samples, here, LINE) + load(samples, here + stride + 1, LINE)) >> 1)
        sizes += total(absolute(falling - ours) & inside)
    return sizes / (side - 1) ** 2


@inner
def _cut_off_error(source: np.ndarray, samples: np.ndarray, at: int, stride: int, side: int, x: int, y: int) -> float:
    """The error in those of a square's samples that lie on the token's rim, where a detail may be cut in two or four.

    It is scaled so that noise gives as much of it as of the whole square's mean.
    """
    summed = count = 0
    for down in range(y + (y == side - 2), y + 2 - (y == 0)):
        for right in range(x + (x == side - 2), x + 2 - (x == 0)):
            here = at + down * stride + right
            summed, count = summed + source[here] - samples[here], count + 1
    return abs(summed) / (2 * count**0.5)


@inner
def _plane_loses_detail(
    source: np.ndarray,
    samples: np.ndarray,
    at: int,
    stride: int,
    side: int,
    effort: Efforts,
    tolerance: float,
    strictness: float,
) -> bool:
    errors, inside, worst = scratch(np.int16, 256), _first_lanes(side - 1), zeros(16, LINE)
    for line in range(side - 1):
        here = at + line * stride
        error = absolute(_squares(source, here, stride) - _squares(samples, here, stride)) & inside
        store(errors, line * LINE, error)
        worst = maximum(worst, error)
    peak, step = largest(worst), tolerance * (1 if side == LINE else effort.detail_chroma_factor)
    size = peak * strictness
    if size <= effort.speck_steps * step or _share_above(errors, side, peak / effort.speck_spread) > effort.few_share:
        return False
    line = 0
    while largest(load(errors, line * LINE, LINE)) < peak:
        line += 1
    x = 0
    while errors[line * LINE + x] < peak:
        x += 1
    place = at + line * stride + x
    contrast = _contrast(source, place, stride, NEAR)
    if (
        max(size, _cut_off_error(source, samples, at, stride, side, x, line) * strictness)
        > max(effort.stroke_steps * step, effort.stroke_share * contrast)
        and _share_above(errors, side, peak / effort.stroke_spread) <= effort.few_share
    ):
        return True
    return (
        size > effort.speck_share * contrast
        and peak > effort.speck_noises * _noise(source, samples, at, stride, side)
        and _contrast(source, place, stride, GROUND) < effort.ground_levels * LEVEL_SAMPLES
    )


@inner
def loses_detail(
    source: np.ndarray,
    samples: np.ndarray,
    layout: Layout,
    row: int,
    column: int,
    effort: Efforts,
    tolerance: float,
    strictness: float,
) -> bool:
    for plane in range(3):
        side = 8 if plane else 16
        at = sample_index(layout, plane, column * side, row * side)
        if _plane_loses_detail(source, samples, at, layout.stride, side, effort, tolerance, strictness):
            return True
    return False
