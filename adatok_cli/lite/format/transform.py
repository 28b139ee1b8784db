"""Orthonormal transforms of square blocks, in integers. A block is a flat int32 array, row by row."""

import numpy as np

from adatok_cli.kernels.compiling import inlined, inner
from adatok_cli.kernels.simd import load, scratch, store, zeros
from adatok_cli.lite.dct import dct_basis

SIDES = (4, 8, 16)  # a side's index here is `side >> 3`
BASIS_SHIFT = 12
FORWARD, INVERSE = 0, 1


def _sine_basis(side: int) -> np.ndarray:
    """The DST-VII, which suits an error that grows away from the edge that it was predicted from."""
    frequency, position = np.indices((side, side))
    return np.sqrt(4 / (2 * side + 1)) * np.sin(np.pi * (2 * frequency + 1) * (position + 1) / (2 * side + 1))


def _bases() -> np.ndarray:
    bases = np.zeros((2, len(SIDES), 2, 256), np.int32)
    for size, side in enumerate(SIDES):
        for sine, exact in enumerate((dct_basis(side), _sine_basis(side))):
            basis = np.rint(exact * (1 << BASIS_SHIFT))
            bases[sine, size, :, : side * side] = basis.ravel(), basis.T.ravel()
    return bases


def _scans() -> np.ndarray:
    scans = np.zeros((len(SIDES), 256), np.int32)
    for size, side in enumerate(SIDES):
        scans[size, : side * side] = np.argsort(np.indices((side, side)).sum(0).ravel(), kind="stable")
    return scans


BASES = _bases()  # [cosine or sine, size, as it is or transposed, side * side]
SCANS = _scans()  # [size, order]: index in the block, diagonal by diagonal from the lowest frequency


@inlined
def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, rows: int, depth: int, side: int) -> None:
    # Two rows at a time, since they share their loads of `right`.
    for row in range(0, rows, 2):
        upper = lower = zeros(32, side) + (1 << BASIS_SHIFT - 1)
        for index in range(depth):
            line = load(right, index * side, side)
            upper = upper + line * left[row * side + index]
            lower = lower + line * left[row * side + side + index]
        store(out, row * side, upper >> BASIS_SHIFT)
        store(out, row * side + side, lower >> BASIS_SHIFT)


@inlined
def transform_corner(block: np.ndarray, sine: int, direction: int, depth: int, side: int) -> None:
    """Transform in place a block that is zero outside its first `depth` rows and columns."""
    across = scratch(np.int32, 256)
    _multiply(block, BASES[sine, side >> 3, 1 - direction], across, depth, depth, side)
    _multiply(BASES[sine, side >> 3, direction], across, block, side, depth, side)


@inner
def forward(block: np.ndarray, side: int, sine: int) -> None:
    if side == 16:
        transform_corner(block, sine, FORWARD, 16, 16)
    elif side == 8:
        transform_corner(block, sine, FORWARD, 8, 8)
    else:
        transform_corner(block, sine, FORWARD, 4, 4)


@inner
def inverse(block: np.ndarray, side: int, sine: int, depth: int) -> None:
    if side == 16:
        transform_corner(block, sine, INVERSE, depth, 16)
    elif side == 8:
        transform_corner(block, sine, INVERSE, depth, 8)
    else:
        transform_corner(block, sine, INVERSE, 4, 4)
