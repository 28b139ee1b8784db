"""Calling small kernels from Python, and pictures to give them."""

from functools import cache

import numba
import numpy as np
from token_clips import planes_of

from adatok_cli.lite.format import vectors
from adatok_cli.lite.picture import SAMPLE_MAX, Picture, layout_for

KINDS_OF_SAMPLES = ("random", "extreme")


@cache
def compiled(inner):
    return numba.njit(inner.py_func)


def vector(x, y):
    return compiled(vectors.vector)(x, y)


def picture_of(luma):
    return Picture.from_planes(planes_of(luma), 8)


def random_samples(kind, shape, seed=0):
    """Any samples, or only the lowest and the highest, which is where sums overflow."""
    random = np.random.default_rng(seed)
    return random.integers(0, SAMPLE_MAX + 1, shape) if kind == "random" else random.integers(0, 2, shape) * SAMPLE_MAX


def random_picture(kind, rows=3, columns=4, seed=0):
    picture = Picture.empty(layout_for(rows, columns))
    for index, plane in enumerate(picture.planes):
        plane[:] = random_samples(kind, plane.shape, 3 * seed + index)
    return picture.extend()


def rms_levels(a, b):
    return np.sqrt(np.mean((a.planes[0].astype(float) - b.planes[0])[16:-16, 16:-16] ** 2)) / 64
