"""The DCT that the lite backbone and the block quantiser share."""

from functools import cache

import numpy as np


@cache
def dct_basis(side: int) -> np.ndarray:
    """The orthonormal DCT-II as [frequency, position] float32."""
    frequency, position = np.indices((side, side))
    basis = np.sqrt(2 / side) * np.cos(np.pi * (position + 0.5) * frequency / side)
    basis[0] /= np.sqrt(2)
    return basis.astype(np.float32)
