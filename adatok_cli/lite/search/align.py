"""Lines one picture up with another, a vector to each token. Nothing here is stored, so vectors cost nothing."""

import numpy as np

from adatok_cli.core.coding import Tools
from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.field import new_field
from adatok_cli.lite.format.interpolate import BLOCK_SAMPLES, ROUGH_LUMA, fetch
from adatok_cli.lite.format.predict import predict
from adatok_cli.lite.format.vectors import STILL, components, moved, scaled
from adatok_cli.lite.picture import SAMPLE_BITS, TOKEN_PIXELS, Layout, Picture, sample_index
from adatok_cli.lite.search.coarse import Pyramid, coarse_search, pyramid
from adatok_cli.lite.search.error import SLOPE_TERMS, add_slopes, best_shift, quadrant_errors
from adatok_cli.tokens.protocol import Slot

KNEE = 32
_STARTS, _DESCENTS = 4, 2


def pyramid_of(picture: Picture) -> Pyramid:
    return pyramid(picture.planes[0], SAMPLE_BITS)


def align(target: Picture, source: Picture, pyramids: tuple[Pyramid, Pyramid] | None = None) -> Picture:
    """Carry `source` along the motion onto `target`. Pass their pyramids where they are at hand."""
    vectors, _ = coarse_search(*(pyramids or (pyramid_of(target), pyramid_of(source))))
    refine_vectors(target.samples, source.samples, target.layout, vectors)
    field = new_field(target.layout, Slot(1, (0, 0), 1), [None, None], Tools(fine_vectors=True))
    field.motions[:] = vectors.repeat(2, 0).repeat(2, 1)
    return predict(field, source, source)


@kernel
def refine_vectors(target: np.ndarray, source: np.ndarray, layout: Layout, vectors: np.ndarray) -> None:
    """From coarse vectors to eighths of a pixel: try the neighbours' and no motion, then follow the error's slope."""
    block, best_block = scratch(np.int16, BLOCK_SAMPLES), scratch(np.int16, BLOCK_SAMPLES)
    errors, sums = scratch(np.int32, 4), scratch(np.float64, SLOPE_TERMS)
    for row in range(layout.rows):
        for column in range(layout.columns):
            at, own = (
                sample_index(layout, 0, column * TOKEN_PIXELS, row * TOKEN_PIXELS),
                scaled(vectors[row, column], 2, 1),
            )
            starts = (own, vectors[row, column - 1] if column else own, vectors[row - 1, column] if row else own, STILL)
            best, least = 0, 1 << 60
            for attempt in range(_STARTS + _DESCENTS):
                if attempt < _STARTS:
                    trial = starts[attempt]
                else:
                    sums[:] = 0
                    add_slopes(target, at, layout.stride, best_block, best_block, -1, sums)
                    right, down = best_shift(sums)
                    trial = moved(best, round(2 * right), round(2 * down))
                if trial != best and (trial != own or not attempt):
                    x, y = components(trial)
                    fetch(source, layout, ROUGH_LUMA, row, column, x, y, block)
                    quadrant_errors(target, at, layout.stride, block, block, KNEE, errors)
                    error = errors[0] + errors[1] + errors[2] + errors[3]
                    if error < least:
                        best, least, block, best_block = trial, error, best_block, block
                        continue
                if attempt >= _STARTS:
                    break
            vectors[row, column] = best
