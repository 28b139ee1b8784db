"""Orthonormal transforms of square blocks, in integers. A block is a flat int32 array, row by row.

A kind of transform is a basis across and a basis down. A block of 64 has only its lowest 32x32 coefficients.
"""

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner, unsigned
from adatok_cli.kernels.simd import load, scratch, store, zeros
from adatok_cli.lite.dct import dct_basis

SIDES = (4, 8, 16, 32, 64)
MOST_FREQUENCIES = 32  # along each axis
MOST_COEFFICIENTS = MOST_FREQUENCIES**2
LARGEST_WITH_KINDS = 16  # a larger block has only cosines
COSINE, RISING_SINE, FALLING_SINE, IDENTITY = range(4)
BASIS_COUNT = 4
SINES = RISING_SINE * BASIS_COUNT + RISING_SINE  # a kind is its basis down * BASIS_COUNT + its basis across
BASIS_SHIFT = 12
_HALF_WAY = 64 * MOST_FREQUENCIES  # values between the two passes


def exact_basis(basis: int, side: int) -> np.ndarray:
    """[frequency, position]. The sines are the DST-VII, which suits an error that grows towards one edge."""
    frequency, position = np.indices((side, side))
    sine = np.sqrt(4 / (2 * side + 1)) * np.sin(np.pi * (2 * frequency + 1) * (position + 1) / (2 * side + 1))
    return (dct_basis(side), sine, sine[:, ::-1], np.eye(side))[basis][:MOST_FREQUENCIES]


def _bases() -> tuple[np.ndarray, np.ndarray]:
    tables: list[np.ndarray] = []
    starts = np.zeros((len(SIDES), BASIS_COUNT), np.int64)
    for size, side in enumerate(SIDES):
        for basis in range(BASIS_COUNT if side <= LARGEST_WITH_KINDS else 1):
            starts[size, basis:] = sum(table.size for table in tables)
            rounded = np.rint(exact_basis(basis, side) * (1 << BASIS_SHIFT))
            tables += [rounded.ravel(), rounded.T.ravel()]
    return np.concatenate(tables).astype(np.int32), starts


def _scans() -> np.ndarray:
    scans = np.zeros((len(SIDES) - 1, MOST_COEFFICIENTS), np.int16)
    for size, side in enumerate(SIDES[:-1]):
        scans[size, : side * side] = np.argsort(np.indices((side, side)).sum(0).ravel(), kind="stable")
    return scans


BASES, BASIS_STARTS = _bases()  # each as it is, then transposed
SCANS = _scans()  # [size, order]: index among the coefficients, diagonal by diagonal from the lowest frequency


@hot
def size_of(side: int) -> int:
    """A side's place in SIDES."""
    return (side > 4) + (side > 8) + (side > 16) + (side > 32)


@hot
def frequencies(side: int) -> int:
    return min(side, MOST_FREQUENCIES)


@hot
def basis_start(basis: int, side: int, transposed: int) -> int:
    return BASIS_STARTS[size_of(side), basis] + transposed * side * frequencies(side)


@inlined
def multiply_lanes(
    left: np.ndarray, pitch: int, right: np.ndarray, out: np.ndarray, rows: int, depth: int, shift: int, lanes: int
) -> None:
    """`left` [rows, pitch], of which the first `depth` columns count, times `right` [depth, lanes]."""
    for row in range(0, rows, 4):  # four at a time, since they share their loads of `right`
        a = b = c = d = zeros(32, lanes) + (1 << (shift - 1))
        for index in range(depth):
            line, at = load(right, index * lanes, lanes), unsigned(row * pitch + index)
            a, b = a + line * left[at], b + line * left[at + unsigned(pitch)]
            c, d = c + line * left[at + unsigned(2 * pitch)], d + line * left[at + unsigned(3 * pitch)]
        store(out, row * lanes, a >> shift)
        store(out, (row + 1) * lanes, b >> shift)
        store(out, (row + 2) * lanes, c >> shift)
        store(out, (row + 3) * lanes, d >> shift)


@inner
def _multiply(
    left: np.ndarray, pitch: int, right: np.ndarray, out: np.ndarray, rows: int, depth: int, shift: int, lanes: int
) -> None:
    if lanes == 4:
        multiply_lanes(left, 4, right, out, 4, 4, shift, 4)
    elif lanes == 8:
        multiply_lanes(left, 8, right, out, rows, depth, shift, 8)
    elif lanes == 16:
        multiply_lanes(left, 16, right, out, rows, depth, shift, 16)
    elif lanes == 32:
        multiply_lanes(left, pitch, right, out, rows, depth, shift, 32)
    else:
        multiply_lanes(left, pitch, right, out, rows, depth, shift, 64)


@inner
def forward(block: np.ndarray, side: int) -> None:
    """Samples to the cosines' coefficients in place, for a side of up to 16."""
    across = scratch(np.int32, _HALF_WAY)
    _multiply(block, side, BASES[basis_start(COSINE, side, 1) :], across, side, side, BASIS_SHIFT, side)
    _multiply(BASES[basis_start(COSINE, side, 0) :], side, across, block, side, side, BASIS_SHIFT, side)


@inner
def inverse(block: np.ndarray, side: int, kind: int, depth: int) -> None:
    """Coefficients, which are zero outside their first `depth` rows and columns, to samples in place."""
    across, count = scratch(np.int32, _HALF_WAY), frequencies(side)
    _multiply(block, count, BASES[basis_start(kind % BASIS_COUNT, side, 0) :], across, depth, depth, BASIS_SHIFT, side)
    _multiply(BASES[basis_start(kind // BASIS_COUNT, side, 1) :], count, across, block, side, depth, BASIS_SHIFT, side)
