"""Products of float32 rows with fixed matrices, in 16-bit integers, of which a CPU multiplies twice as many at once.

Each row and each column is scaled to the same length, so no sum can overflow and about 13 bits are right. A row's
result does not depend on the rows that go with it.
"""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel
from adatok_cli.kernels.floats import LANES, as_floats, filled, get, put, rounded, summed
from adatok_cli.kernels.shared import shared
from adatok_cli.kernels.simd import load, pair_products, repeat_pair, scratch, store, zeros

ROWS = 16  # that are multiplied at once
MOST_INPUTS = 768
_LENGTH = 32000.0
_WHOLE_VALUES = ROWS * MOST_INPUTS
_CACHE_LINE_BYTES = 64


class Matrices(NamedTuple):
    """One or several of the same shape, whose sides are padded with zeros to multiples of LANES."""

    weights: np.ndarray  # [count, outputs / LANES, inputs / 2, 2 LANES] int16
    scales: np.ndarray  # [count, outputs] float32
    biases: np.ndarray


def whole_lanes(count: int) -> int:
    return -(-count // LANES) * LANES


def aligned(count: int, dtype: type) -> np.ndarray:
    """An unset array that begins a cache line. A vector that straddles two takes twice as long to load."""
    size = count * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:size].view(dtype)


def packed(weights: np.ndarray, biases: np.ndarray | float = 0) -> Matrices:
    """From [outputs, inputs] or [count, outputs, inputs], and [outputs]."""
    *_, outputs, inputs = weights.shape
    assert inputs <= MOST_INPUTS
    padded = np.zeros((weights.size // (outputs * inputs), whole_lanes(outputs), whole_lanes(inputs)), np.float32)
    padded_biases = np.zeros(padded.shape[:2], np.float32)
    padded[:, :outputs, :inputs], padded_biases[:, :outputs] = weights, biases
    scales = np.maximum(np.linalg.norm(padded, axis=2) / np.float32(_LENGTH), np.float32(1e-20))
    pairs = np.rint(padded / scales[..., None]).reshape(len(padded), -1, LANES, padded.shape[2] // 2, 2).swapaxes(2, 3)
    whole = aligned(pairs.size, np.int16).reshape(pairs.shape)
    whole[:] = pairs
    return Matrices(whole.reshape(*pairs.shape[:3], -1), scales, padded_biases)


@hot
def inputs_of(matrices: Matrices) -> int:
    return 2 * matrices.weights.shape[2]


@hot
def outputs_of(matrices: Matrices) -> int:
    return matrices.scales.shape[1]


@inner
def multiply(
    matrices: Matrices, which: int, rows: np.ndarray, at: int, stride: int, out: np.ndarray, to: int, out_stride: int
) -> None:
    """Set ROWS rows of `out`, which may be `rows` itself. Both are flat float32."""
    weights, inputs, outputs = matrices.weights, inputs_of(matrices), outputs_of(matrices)
    whole, units = scratch(np.int16, _WHOLE_VALUES), scratch(np.float32, ROWS)
    for row in range(ROWS):
        squares = filled(1e-20)
        for index in range(at + row * stride, at + row * stride + inputs, LANES):
            squares = squares + get(rows, index) * get(rows, index)
        units[row] = summed(squares)
    inverses = scratch(np.float32, ROWS)
    for row in range(ROWS):
        units[row] = np.sqrt(units[row]) * np.float32(1 / _LENGTH)
        inverses[row] = np.float32(1) / units[row]
    for row in range(ROWS):
        for index in range(0, inputs, LANES):
            store(whole, row * inputs + index, rounded(get(rows, at + row * stride + index) * inverses[row]))
    for column in range(0, outputs, LANES):
        first = which * outputs + column
        scales, biases = get(matrices.scales, first), get(matrices.biases, first)
        for row in range(0, ROWS, 4):
            a = b = c = d = zeros(32, LANES)
            for eight in range(inputs >> 3):
                for pair in range(4):
                    index = 8 * eight + 2 * pair
                    pairs, here = load(weights, first * inputs + index * LANES, 32), row * inputs + index
                    a = a + pair_products(pairs, repeat_pair(whole, here, LANES))
                    b = b + pair_products(pairs, repeat_pair(whole, here + inputs, LANES))
                    c = c + pair_products(pairs, repeat_pair(whole, here + 2 * inputs, LANES))
                    d = d + pair_products(pairs, repeat_pair(whole, here + 3 * inputs, LANES))
            target = to + row * out_stride + column
            put(out, target, as_floats(a) * (scales * units[row]) + biases)
            put(out, target + out_stride, as_floats(b) * (scales * units[row + 1]) + biases)
            put(out, target + 2 * out_stride, as_floats(c) * (scales * units[row + 2]) + biases)
            put(out, target + 3 * out_stride, as_floats(d) * (scales * units[row + 3]) + biases)


def product(rows: np.ndarray, matrices: Matrices) -> np.ndarray:
    """[a multiple of ROWS, inputs] to [the same, outputs]."""
    assert len(rows) % ROWS == 0 and rows.shape[1] == 2 * matrices.weights.shape[2]
    out = np.empty((len(rows), matrices.scales.shape[1]), np.float32)
    _multiply_all(matrices, rows.ravel(), out.ravel())
    return out


@kernel
def _multiply_all(matrices: Matrices, rows: np.ndarray, out: np.ndarray) -> None:
    inputs, outputs = inputs_of(matrices), outputs_of(matrices)
    for row in range(0, len(rows) // inputs, ROWS):
        multiply(shared(matrices), 0, rows, row * inputs, inputs, out, row * outputs, outputs)
