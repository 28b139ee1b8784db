"""Finds where a picture repeats itself, as text does, for blocks to be copied from.

Each place has a pattern: which of 4x4 samples there are brighter than their mean. Places with the same pattern are
chained, so a block compares itself only with the latest few that look like it.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel, unsigned
from adatok_cli.kernels.simd import absolute, load, maximum, minimum, scratch, store, total, zeros
from adatok_cli.lite.picture import LEVEL_SAMPLES, SAMPLE_MAX, TOKEN_PIXELS, Layout, Picture, sample_index
from adatok_cli.lite.search.effort import Effort, Efforts, as_record

SMALL, LARGE = range(2)  # patterns of 4x4 samples, and of the 2x2 means over 8x8
_LANES = TOKEN_PIXELS
_PATTERNS = 1 << 16


class Repeats(NamedTuple):
    likely: np.ndarray  # [rows, columns] bool: the tokens that are worth a search
    chains: np.ndarray  # [SMALL or LARGE, sample index] int32: the latest earlier place with its pattern, or 0

    @classmethod
    def none(cls, layout: Layout) -> "Repeats":
        return cls(np.zeros(layout[:2], bool), np.empty((0, 0), np.int32))


def find_repeats(source: Picture, predicted: Picture | None, effort: Effort) -> Repeats:
    """There are none unless enough of what is new in the picture looks drawn."""
    layout, likely = source.layout, np.zeros(source.layout[:2], bool)
    before = (predicted or source).samples
    new = mark_drawn(source.samples, before, predicted is None, layout, as_record(effort), likely)
    if new <= effort.drawn_share * likely.size:
        return Repeats.none(layout)
    chains = np.zeros((2, layout.origins[1]), np.int32)
    for size, chain in enumerate(chains):
        latest = np.zeros(_PATTERNS, np.int32)
        link_patterns(source.samples, layout, size, effort.pattern_levels * LEVEL_SAMPLES, latest, chain)
    return Repeats(likely, chains)


@hot
def _count_past(sizes: object, limit: int) -> object:
    return zeros(16, _LANES) - ((zeros(16, _LANES) + limit - sizes) >> 15)


@inner
def _looks_drawn(source: np.ndarray, at: int, stride: int, effort: Efforts) -> bool:
    """Sharp edges on a flat ground, which a lens and a sensor hardly give. It reads every fourth line of a token."""
    sharp = uneven = zeros(16, _LANES)
    for here in range(at + stride, at + TOKEN_PIXELS * stride, 4 * stride):
        sizes = absolute(load(source, here, _LANES) - load(source, here + 1, _LANES))
        sharp = sharp + _count_past(sizes, effort.sharp_levels * LEVEL_SAMPLES)
        uneven = uneven + _count_past(sizes, effort.flat_levels * LEVEL_SAMPLES)
    return total(sharp) >= effort.sharp_share * 4 * _LANES and total(uneven) <= effort.uneven_share * 4 * _LANES


@kernel
def mark_drawn(
    source: np.ndarray, predicted: np.ndarray, all_new: bool, layout: Layout, efforts: np.ndarray, near: np.ndarray
) -> int:
    """Count the tokens that look drawn and have a stroke that `predicted` lacks. Mark them and their neighbours."""
    count, effort = 0, efforts[0]
    for row in range(layout.rows):
        for column in range(layout.columns):
            at, strokes = sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS), zeros(16, _LANES)
            if _looks_drawn(source, at, layout.stride, effort):
                for here in range(at, at + TOKEN_PIXELS * layout.stride, layout.stride):
                    errors = absolute(load(source, here, _LANES) - load(predicted, here, _LANES))
                    strokes = strokes + _count_past(errors, effort.sharp_levels * LEVEL_SAMPLES)
                if all_new or total(strokes):
                    near[max(row - 1, 0) : row + 2, max(column - 1, 0) : column + 2] = True
                    count += 1
    return count


@hot
def _pattern_sample(samples: np.ndarray, at: int, stride: int, size: int) -> object:
    """In 16ths, so that 16 of them add up within a lane."""
    if size == SMALL:
        return load(samples, at, _LANES) >> 4
    upper = (load(samples, at, _LANES) + load(samples, at + 1, _LANES)) >> 2
    return (upper + ((load(samples, at + stride, _LANES) + load(samples, at + stride + 1, _LANES)) >> 2)) >> 4


@kernel
def link_patterns(
    samples: np.ndarray, layout: Layout, size: int, least_contrast: int, latest: np.ndarray, chain: np.ndarray
) -> None:
    """Fill `chain`, with `latest` as zeros to work in. A place with little contrast has no pattern."""
    values, patterns = scratch(np.int16, 256), scratch(np.int16, _LANES)
    for y in range(layout.rows * TOKEN_PIXELS):
        for x in range(0, layout.columns * TOKEN_PIXELS, _LANES):
            at = sample_index(layout, 0, x, y)
            summed, pattern = zeros(16, _LANES), zeros(16, _LANES)
            low, high = zeros(16, _LANES) + SAMPLE_MAX, zeros(16, _LANES)
            for cell in range(16):
                there = at + (((cell >> 2) * layout.stride + (cell & 3)) << size)
                value = _pattern_sample(samples, there, layout.stride, size)
                store(values, cell * _LANES, value)
                summed, low, high = summed + value, minimum(low, value), maximum(high, value)
            has_contrast = _count_past(high - low, least_contrast >> 4)
            if not total(has_contrast):
                continue
            for cell in range(16):
                pattern = (pattern << 1) - (((summed >> 4) - load(values, cell * _LANES, _LANES)) >> 15)
            store(patterns, 0, pattern * has_contrast)
            for lane in range(_LANES):
                key = patterns[lane] & (_PATTERNS - 1)
                if key:
                    chain[unsigned(at + lane)], latest[key] = latest[key], at + lane
