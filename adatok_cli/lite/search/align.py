"""Lines one picture up with another, a vector to each token. Nothing here is stored, so vectors cost nothing."""

import numpy as np

from adatok_cli.core.coding import Tools
from adatok_cli.kernels.compiling import hot, kernel
from adatok_cli.kernels.simd import load, scratch, total
from adatok_cli.lite.format.field import new_field
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES
from adatok_cli.lite.format.predict import predict
from adatok_cli.lite.format.vectors import STILL, components, moved, scaled
from adatok_cli.lite.picture import SAMPLE_BITS, Layout, Picture
from adatok_cli.lite.search.coarse import Pyramid, coarse_search, pyramid
from adatok_cli.lite.search.rough import (
    PRODUCTS,
    XE,
    XX,
    XY,
    YE,
    YY,
    best_shift,
    error_products,
    fold_source,
    measure_slopes,
    quadrant_errors,
    rough_block,
)
from adatok_cli.tokens.protocol import Slot

KNEE = 32
_STARTS, _DESCENTS = 4, 2
_BOTH_SLOPES = 2 * BLOCK_SAMPLES


def pyramid_of(picture: Picture) -> Pyramid:
    return pyramid(picture.planes[0], SAMPLE_BITS)


def align(target: Picture, source: Picture, pyramids: tuple[Pyramid, Pyramid] | None = None) -> Picture:
    """Carry `source` along the motion onto `target`. Pass their pyramids where they are at hand."""
    vectors, _ = coarse_search(*(pyramids or (pyramid_of(target), pyramid_of(source))))
    refine_vectors(target.samples, source.samples, target.layout, vectors)
    field = new_field(target.layout, Slot(1, (0, 0), 1), [None, None], Tools(fine_vectors=True))
    field.motions[:] = vectors.repeat(2, 0).repeat(2, 1)
    return predict(field, source, source)


@hot
def _summed(products: np.ndarray, row: int) -> float:
    return float(total(load(products, 4 * row, 4)))


@kernel
def refine_vectors(target: np.ndarray, source: np.ndarray, layout: Layout, vectors: np.ndarray) -> None:
    """From coarse vectors to eighths of a pixel: try the neighbours' and no motion, then follow the error's slope."""
    block, best_block = scratch(np.int16, BLOCK_SAMPLES), scratch(np.int16, BLOCK_SAMPLES)
    wanted, slopes = scratch(np.int16, BLOCK_SAMPLES), scratch(np.int16, _BOTH_SLOPES)
    own, errors = scratch(np.int32, PRODUCTS), scratch(np.int32, PRODUCTS)
    for row in range(layout.rows):
        for column in range(layout.columns):
            fold_source(target, layout, row, column, wanted)
            measure_slopes(target, layout, row, column, slopes, own)
            seed = scaled(vectors[row, column], 2, 1)
            starts = (
                seed,
                vectors[row, column - 1] if column else seed,
                vectors[row - 1, column] if row else seed,
                STILL,
            )
            best, least = 0, 1 << 60
            for attempt in range(_STARTS + _DESCENTS):
                if attempt < _STARTS:
                    trial = starts[attempt]
                else:
                    error_products(wanted, slopes, best_block, errors)
                    right, down, _ = best_shift(
                        _summed(own, XX), _summed(own, XY), _summed(own, YY), _summed(errors, XE), _summed(errors, YE)
                    )
                    trial = moved(best, round(8 * right), round(8 * down))
                if trial != best and (trial != seed or not attempt):
                    x, y = components(trial)
                    rough_block(source, layout, row, column, x, y, block)
                    error = total(quadrant_errors(wanted, block, block, KNEE, 0))
                    if error < least:
                        best, least, block, best_block = trial, error, best_block, block
                        continue
                if attempt >= _STARTS:
                    break
            vectors[row, column] = best
