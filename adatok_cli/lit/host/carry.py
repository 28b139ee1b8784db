"""Moves LIT's corrections along a step's motion on a CPU. `lit/carry.py` does the same in torch.

It is outside the loop, so it need not match the format's prediction: plain bicubic taps serve, with no blending.
"""

import numpy as np

from adatok_cli.kernels.compiling import inlined, kernel
from adatok_cli.kernels.floats import LANES, get, put
from adatok_cli.kernels.simd import load, maximum, minimum, scratch, store, widen, zeros
from adatok_cli.lite.clues import SHARE_BITS
from adatok_cli.lite.picture import MARGIN, SAMPLE_MAX, TOKEN_PIXELS, Layout, sample_index

_TAP_BITS = 8
_HALF = 1 << (_TAP_BITS - 1)
_ACROSS_SAMPLES, _SUM_SAMPLES = (TOKEN_PIXELS + 3) * TOKEN_PIXELS, TOKEN_PIXELS**2


def _bicubic_taps() -> np.ndarray:
    """[16 phases, 4], with torch's sharpness of -0.75."""
    x = np.abs(np.arange(16)[:, None] / 16 - np.arange(-1, 3))
    taps = np.where(x <= 1, (1.25 * x - 2.25) * x * x + 1, -0.75 * (((x - 5) * x + 8) * x - 4))
    rounded = np.rint(taps * (1 << _TAP_BITS)).astype(np.int64)
    rounded[:, 1] += (1 << _TAP_BITS) - rounded.sum(1)
    return rounded


_TAPS = _bicubic_taps()


@inlined
def _add_moved(
    source: np.ndarray, at: int, stride: int, x: int, y: int, share: int, side: int, sums: np.ndarray
) -> None:
    """Add a share of the square at `at`, moved on by x and y 16ths."""
    if x == 0 and y == 0:
        for line in range(side):
            moved = widen(load(source, at + line * stride, side))
            store(sums, line * side, load(sums, line * side, side) + moved * share)
        return
    across = scratch(np.int32, _ACROSS_SAMPLES)
    for line in range(side + 3):
        total = zeros(32, side) + _HALF
        for tap in range(4):
            total = total + widen(load(source, at + (line - 1) * stride + tap - 1, side)) * _TAPS[x, tap]
        store(across, line * side, total >> _TAP_BITS)
    for line in range(side):
        total = zeros(32, side) + _HALF
        for tap in range(4):
            total = total + load(across, (line + tap) * side, side) * _TAPS[y, tap]
        store(sums, line * side, load(sums, line * side, side) + (total >> _TAP_BITS) * share)


@inlined
def _move_square(
    sides: tuple[np.ndarray, np.ndarray],
    layout: Layout,
    vectors: np.ndarray,
    shares: np.ndarray,
    plane: int,
    row: int,
    column: int,
    side: int,
    out: np.ndarray,
) -> None:
    """The square of `side` samples that begins at a cell."""
    cell, sixteenths = (4, 1) if plane else (8, 2)
    sums = scratch(np.int32, _SUM_SAMPLES)
    for line in range(side):
        store(sums, line * side, zeros(32, side) + (1 << (SHARE_BITS - 1)))
    for which in range(2):
        if shares[which, row, column]:
            right, down = vectors[which, row, column, 0] * sixteenths, vectors[which, row, column, 1] * sixteenths
            # Beyond these limits every sample repeats the edge, so stopping at them changes nothing.
            x = min(max(column * cell + (right >> 4), 4 - MARGIN), 2 * layout.columns * cell + 4)
            y = min(max(row * cell + (down >> 4), 4 - MARGIN), 2 * layout.rows * cell + 4)
            source, at = sides[1] if which else sides[0], sample_index(layout, plane, x, y)
            _add_moved(source, at, layout.stride, right & 15, down & 15, shares[which, row, column], side, sums)
    at = sample_index(layout, plane, column * cell, row * cell)
    for line in range(side):
        total = load(sums, line * side, side) >> SHARE_BITS
        store(out, at + line * layout.stride, minimum(maximum(total, -SAMPLE_MAX), SAMPLE_MAX))


@kernel
def move(
    sides: tuple[np.ndarray, np.ndarray],
    layout: Layout,
    vectors: np.ndarray,
    shares: np.ndarray,
    wanted: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set the `wanted` tokens of `out` to the sum of both sides' shares. `vectors` and `shares` are a Drift's."""
    for row in range(0, 2 * layout.rows, 2):
        for column in range(0, 2 * layout.columns, 2):
            if not wanted[row >> 1, column >> 1]:
                continue
            is_whole = True
            for cell in range(8):
                which, y, x = cell >> 2, row + (cell >> 1 & 1), column + (cell & 1)
                is_whole &= shares[which, y, x] == shares[which, row, column]
                is_whole &= vectors[which, y, x, 0] == vectors[which, row, column, 0]
                is_whole &= vectors[which, y, x, 1] == vectors[which, row, column, 1]
            for cell in range(1 if is_whole else 4):
                y, x = row + (cell >> 1), column + (cell & 1)
                for plane in range(3):
                    if is_whole and plane == 0:
                        _move_square(sides, layout, vectors, shares, plane, y, x, 16, out)
                    elif is_whole or plane == 0:
                        _move_square(sides, layout, vectors, shares, plane, y, x, 8, out)
                    else:
                        _move_square(sides, layout, vectors, shares, plane, y, x, 4, out)


@kernel
def copy_rows(rows: np.ndarray, index: np.ndarray, out: np.ndarray) -> None:
    """`out[:] = rows[index]`, but not where the index is negative."""
    width = rows.shape[1]
    for row in range(len(index)):
        for lane in range(0, width if index[row] >= 0 else 0, LANES):
            put(out, row * width + lane, get(rows, index[row] * width + lane))


@kernel
def add_pictures(held: np.ndarray, correction: np.ndarray, layout: Layout, out: np.ndarray) -> None:
    for plane in range(3):
        side = TOKEN_PIXELS // 2 if plane else TOKEN_PIXELS
        for y in range(layout.rows * side):
            first = sample_index(layout, plane, 0, y)
            for at in range(first, first + layout.columns * side, 16):  # the last may run into the margin
                store(out, at, minimum(maximum(load(held, at, 16) + load(correction, at, 16), 0), SAMPLE_MAX))
