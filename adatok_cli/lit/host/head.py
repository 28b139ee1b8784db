"""`PixelHead` for mending, as kernels. Arrays are flat, and hold a multiple of ROWS tokens.

A kernel with `start` and `stop` works on those tokens alone, so that threads can share a step.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.floats import LANES, as_floats, get, magnitude, put, rounded
from adatok_cli.kernels.matrices import ROWS, Matrices, inputs_of, multiply, outputs_of, whole_lanes
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import load, maximum, minimum, scratch, store
from adatok_cli.lit.config import (
    CARRIED_GAIN,
    CELL_VALUES,
    CELLS,
    FREQUENCIES,
    LARGEST_INPUT,
    LARGEST_OTHER,
    OUTPUT_GAIN,
)
from adatok_cli.lit.host.cells import OTHER_VALUES, READ_VALUES, WINDOW_VALUES, add_token, read_token
from adatok_cli.lit.host.convolution import MOST_WIDTH, TILE_VALUES, Convolution, convolve, finish
from adatok_cli.lit.plan import FACTS
from adatok_cli.lite.clues import FACT_ONE
from adatok_cli.lite.picture import SAMPLE_MAX, Layout

SIGNALS = FREQUENCIES + whole_lanes(OTHER_VALUES)
CHANGE_VALUES = whole_lanes(CELL_VALUES)
_GATHERED, _GATES = 2 * SIGNALS + FACTS, SIGNALS + CHANGE_VALUES
_TOKEN_READ, _TOKEN_GATHERED, _TOKEN_GATES = CELLS * READ_VALUES, CELLS * _GATHERED, CELLS * _GATES
_TOKEN_CELLS, _TOKEN_CHANGE = CELLS * MOST_WIDTH, CELLS * CHANGE_VALUES
_SIGNAL_ONE = 4096  # signals wait for their gates as int16
_READ_GAINS = np.repeat(
    np.array([1, CARRIED_GAIN, 1], np.float32), [WINDOW_VALUES, CELL_VALUES, READ_VALUES - WINDOW_VALUES - CELL_VALUES]
)


class Entrance(NamedTuple):
    analysis: Matrices
    other_analysis: Matrices
    gather: Matrices
    place: np.ndarray


class Layer(NamedTuple):
    wide: Convolution
    mix: Matrices


class Exit(NamedTuple):
    gate: Matrices
    own_gate: np.ndarray
    other_synthesis: Matrices
    synthesis: Convolution


@hot
def _within(values: object, limit: float) -> object:
    return minimum(maximum(values, -limit), limit)


@kernel
def enter(
    entrance: Entrance,
    pictures: tuple[np.ndarray, ...],
    layout: Layout,
    index: np.ndarray,
    listed: tuple[np.ndarray, np.ndarray, np.ndarray],
    signals: np.ndarray,
    cells: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """From the held, carried and contrast pictures, and a Plan's facts, residuals and units."""
    weights, width, (facts, residuals, units) = shared(entrance), outputs_of(entrance.gather), listed
    samples, read = scratch(np.int16, _TOKEN_READ), scratch(np.float32, _TOKEN_READ)
    gathered = scratch(np.float32, _TOKEN_GATHERED)
    samples[:] = 0
    for token in range(start, stop):
        entry = min(token, len(units) - 1)  # the last one pads the list
        read_token(pictures, layout, index[token], residuals, entry, samples)
        for lane in range(0, READ_VALUES, LANES):
            scales = get(_READ_GAINS, lane) / units[entry]
            for at in range(lane, _TOKEN_READ, READ_VALUES):
                put(read, at, _within(as_floats(load(samples, at, LANES)) * scales, LARGEST_INPUT))
        multiply(weights.analysis, 0, read, 0, READ_VALUES, gathered, 0, _GATHERED)
        multiply(weights.other_analysis, 0, read, WINDOW_VALUES, READ_VALUES, gathered, FREQUENCIES, _GATHERED)
        for cell in range(CELLS):
            at = cell * _GATHERED
            for lane in range(0, SIGNALS, LANES):
                values = get(gathered, at + lane)
                soft = values / (magnitude(values) + 1)
                put(gathered, at + lane, soft)
                put(gathered, at + SIGNALS + lane, magnitude(soft))
                signal = soft if lane < FREQUENCIES else _within(values, LARGEST_OTHER)
                store(signals, (CELLS * token + cell) * SIGNALS + lane, rounded(signal * _SIGNAL_ONE))
            for lane in range(0, FACTS, LANES):
                whole = load(facts, (CELLS * entry + cell) * FACTS + lane, LANES)
                put(gathered, at + 2 * SIGNALS + lane, as_floats(whole) * (1 / FACT_ONE))
        multiply(weights.gather, 0, gathered, 0, _GATHERED, read, 0, width)
        for at in range(0, CELLS * width, LANES):
            put(cells, CELLS * width * token + at, maximum(get(read, at) + get(entrance.place, at), 0))


@kernel
def run_layer(layer: Layer, cells: np.ndarray, around: np.ndarray, out: np.ndarray, start: int, stop: int) -> None:
    weights, width = shared(layer), outputs_of(layer.mix)
    tiles, own = scratch(np.float32, TILE_VALUES), scratch(np.float32, _TOKEN_CELLS)
    for first in range(start, stop, ROWS):
        convolve(weights.wide.matrices, cells, around, first, tiles)
        for token in range(ROWS):
            finish(weights.wide, tiles, token, own)
            for at in range(0, CELLS * width, LANES):
                put(own, at, maximum(get(own, at), 0))
            multiply(weights.mix, 0, own, 0, width, own, 0, width)
            to = (first + token) * CELLS * width
            for at in range(0, CELLS * width, LANES):
                put(out, to + at, get(cells, to + at) + get(own, at))


@hot
def _quarter_start(quarter: int) -> int:
    """The first cell of one of all tokens' quarters."""
    return CELLS * (quarter >> 2) + 4 * (quarter & 2) + 2 * (quarter & 1)


@kernel
def pool_quarters(cells: np.ndarray, out: np.ndarray) -> None:
    """Their means, to [4 N, width]."""
    width = out.shape[1]
    for quarter in range(len(out)):
        for lane in range(0, width, LANES):
            at = _quarter_start(quarter) * width + lane
            total = get(cells, at) + get(cells, at + width) + get(cells, at + 4 * width) + get(cells, at + 5 * width)
            put(out, quarter * width + lane, total * 0.25)


@kernel
def add_to_quarters(context: np.ndarray, cells: np.ndarray) -> None:
    width = context.shape[1]
    for quarter in range(len(context)):
        for cell in (0, 1, 4, 5):
            for lane in range(0, width, LANES):
                at = (_quarter_start(quarter) + cell) * width + lane
                put(cells, at, get(cells, at) + get(context, quarter * width + lane))


@kernel
def open_gates(
    way_out: Exit,
    cells: np.ndarray,
    signals: np.ndarray,
    windows: np.ndarray,
    direct: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Give the gated frequencies of each cell's window, and all else that is added to the cell."""
    weights, width, gates = shared(way_out), inputs_of(way_out.gate), scratch(np.float32, _TOKEN_GATES)
    for first in range(start * CELLS, stop * CELLS, CELLS):
        multiply(weights.gate, 0, cells, first * width, width, gates, 0, _GATES)
        for cell in range(CELLS):
            for lane in range(0, SIGNALS, LANES):
                at = cell * _GATES + lane
                signal = as_floats(load(signals, (first + cell) * SIGNALS + lane, LANES)) * (1 / _SIGNAL_ONE)
                put(gates, at, (get(gates, at) + magnitude(signal) * get(way_out.own_gate, lane)) * signal)
            for lane in range(0, FREQUENCIES, LANES):
                put(windows, (first + cell) * FREQUENCIES + lane, get(gates, cell * _GATES + lane))
        multiply(weights.other_synthesis, 0, gates, FREQUENCIES, _GATES, direct, first * CHANGE_VALUES, CHANGE_VALUES)
        for cell in range(CELLS):
            for lane in range(0, CHANGE_VALUES, LANES):
                at = (first + cell) * CHANGE_VALUES + lane
                put(direct, at, get(direct, at) + get(gates, cell * _GATES + SIGNALS + lane))


@kernel
def leave(
    synthesis: Convolution,
    windows: np.ndarray,
    direct: np.ndarray,
    around: np.ndarray,
    listed: tuple[np.ndarray, np.ndarray, np.ndarray],
    layout: Layout,
    correction: np.ndarray,
    start: int,
    stop: int,
) -> None:
    """Add each token's change to the correction. `listed` has a Plan's tokens, units and limits."""
    weights, (index, units, limits) = shared(synthesis), listed
    tiles, own = scratch(np.float32, TILE_VALUES), scratch(np.float32, _TOKEN_CHANGE)
    change = scratch(np.int16, _TOKEN_CHANGE)
    for first in range(start, stop, ROWS):
        convolve(weights.matrices, windows, around, first, tiles)
        for token in range(first, min(first + ROWS, len(index))):
            finish(weights, tiles, token - first, own)
            for at in range(0, _TOKEN_CHANGE, LANES):
                samples = (get(own, at) + get(direct, token * _TOKEN_CHANGE + at)) * (OUTPUT_GAIN * units[token])
                store(change, at, rounded(_within(samples, SAMPLE_MAX)))
            add_token(change, CHANGE_VALUES, limits[token], layout, index[token], correction)
