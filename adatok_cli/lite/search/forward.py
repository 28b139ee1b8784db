"""The forward transforms, in pairs of 16-bit products, which is several times as fast as the 32 bits of a reader's."""

import numpy as np

from adatok_cli.kernels.compiling import hot, inlined, inner
from adatok_cli.kernels.simd import interleave, load, pair_products, repeat_pair, scratch, store, zeros
from adatok_cli.lite.format.transform import (
    BASES,
    BASIS_COUNT,
    BASIS_SHIFT,
    BASIS_STARTS,
    SIDES,
    basis_start,
)

HALF_WAY = 64 * 32  # values between the two passes
HEADROOM = 2  # bits given up between them, so that those fit 16


def _paired_bases() -> np.ndarray:
    """Laid out as BASES, but each transposed basis has its lines interleaved two by two."""
    paired = BASES.astype(np.int16)
    for side, starts in zip(SIDES, BASIS_STARTS, strict=True):
        size = side * min(side, 32)
        for first in starts + size:
            paired[first : first + size] = BASES[first : first + size].reshape(side // 2, 2, -1).swapaxes(1, 2).ravel()
    return paired


_PAIRED = _paired_bases()


@inlined
def _four_rows(
    left: np.ndarray, at: int, right: np.ndarray, first: int, depth: int, shift: int, lanes: int, pair_lanes: int
) -> tuple:
    """Of `left` [rows, depth] times `right` [depth, lanes], whose lines are interleaved two by two."""
    a = b = c = d = zeros(32, lanes) + (1 << (shift - 1))
    for index in range(0, depth, 2):
        lines = load(right, first + index * lanes, pair_lanes)
        a = a + pair_products(lines, repeat_pair(left, at + index, lanes))
        b = b + pair_products(lines, repeat_pair(left, at + depth + index, lanes))
        c = c + pair_products(lines, repeat_pair(left, at + 2 * depth + index, lanes))
        d = d + pair_products(lines, repeat_pair(left, at + 3 * depth + index, lanes))
    return a >> shift, b >> shift, c >> shift, d >> shift


@inlined
def _across(errors: np.ndarray, side: int, first: int, out: np.ndarray, lanes: int, pair_lanes: int) -> None:
    for row in range(0, side, 4):
        a, b, c, d = _four_rows(errors, row * side, _PAIRED, first, side, BASIS_SHIFT + HEADROOM, lanes, pair_lanes)
        store(out, row * lanes, interleave(a, b))
        store(out, (row + 2) * lanes, interleave(c, d))


@inlined
def _down(across: np.ndarray, side: int, first: int, out: np.ndarray, lanes: int, pair_lanes: int) -> None:
    for row in range(0, lanes, 4):
        a, b, c, d = _four_rows(_PAIRED, first + row * side, across, 0, side, BASIS_SHIFT - HEADROOM, lanes, pair_lanes)
        store(out, row * lanes, a)
        store(out, (row + 1) * lanes, b)
        store(out, (row + 2) * lanes, c)
        store(out, (row + 3) * lanes, d)


@inner
def forward_across(errors: np.ndarray, side: int, basis: int, out: np.ndarray) -> None:
    first = basis_start(basis, side, 1)
    if side == 4:
        _across(errors, 4, first, out, 4, 8)
    elif side == 8:
        _across(errors, 8, first, out, 8, 16)
    elif side == 16:
        _across(errors, 16, first, out, 16, 32)
    else:
        _across(errors, side, first, out, 32, 64)


@inner
def forward_down(across: np.ndarray, side: int, basis: int, out: np.ndarray) -> None:
    first = basis_start(basis, side, 0)
    if side == 4:
        _down(across, 4, first, out, 4, 8)
    elif side == 8:
        _down(across, 8, first, out, 8, 16)
    elif side == 16:
        _down(across, 16, first, out, 16, 32)
    else:
        _down(across, side, first, out, 32, 64)


@hot
def forward(errors: np.ndarray, side: int, kind: int, out: np.ndarray) -> None:
    """From int16 differences of samples to int32 coefficients."""
    across = scratch(np.int16, HALF_WAY)
    forward_across(errors, side, kind % BASIS_COUNT, across)
    forward_down(across, side, kind // BASIS_COUNT, out)
