"""What a camera's zoom, rotation and change of perspective add to the motion at each token."""

import numpy as np

from adatok_cli.kernels.compiling import inner

# Each side has these terms, in vector units at the middle of the picture's longer edge: zoom, rotation, what the
# vertical has of each beyond the horizontal, and perspective along x and y. All are 0 at the picture's centre.
TERMS = 6
MAX_TERM = 4095


@inner
def fill_drifts(terms: np.ndarray, drifts: np.ndarray) -> None:
    """From [2 sides, TERMS] to [rows, columns, 2 sides, x or y]."""
    rows, columns = drifts.shape[:2]
    reach = max(rows, columns)  # in half tokens, as x and y are
    per_square = (1 << 32) // (reach * reach)
    for side in range(2):
        zoom, rotation, more_zoom, more_rotation = terms[side, 0], terms[side, 1], terms[side, 2], terms[side, 3]
        for row in range(rows):
            for column in range(columns):
                x, y = 2 * column + 1 - columns, 2 * row + 1 - rows
                depth = terms[side, 4] * x + terms[side, 5] * y
                right = (zoom * x - rotation * y) * reach + depth * x
                down = ((rotation + more_rotation) * x + (zoom + more_zoom) * y) * reach + depth * y
                drifts[row, column, side, 0] = (right * per_square + (1 << 31)) >> 32
                drifts[row, column, side, 1] = (down * per_square + (1 << 31)) >> 32
