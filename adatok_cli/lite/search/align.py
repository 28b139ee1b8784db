"""Lines one picture up with another, a vector to each token. Nothing here is stored, so vectors cost nothing."""

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.simd import scratch
from adatok_cli.lite.format.interpolate import ROUGH_LUMA, fetch
from adatok_cli.lite.format.predict import predict
from adatok_cli.lite.format.vectors import STILL, moved
from adatok_cli.lite.picture import Layout, Picture
from adatok_cli.lite.search.coarse import Pyramid, coarse_search, pyramid
from adatok_cli.lite.search.error import add_slopes, best_shift, quadrant_errors

KNEE = 32


def align(target: Picture, source: Picture, pyramids: tuple[Pyramid, Pyramid] | None = None) -> Picture:
    """Carry `source` along the motion onto `target`. Pass their pyramids where they are at hand."""
    vectors, _ = coarse_search(*(pyramids or (pyramid(target), pyramid(source))))
    refine_vectors(target.samples, source.samples, target.layout, vectors)
    return predict(vectors.repeat(2, 0).repeat(2, 1), source, source)


@kernel
def refine_vectors(target: np.ndarray, source: np.ndarray, layout: Layout, vectors: np.ndarray) -> None:
    """Improve each coarse vector at full size: try its neighbours' and no motion, then follow the error's slope."""
    blocks, errors, sums = scratch(np.int16, 512), scratch(np.int64, 4), scratch(np.float64, 5)
    for row in range(layout.rows):
        for column in range(layout.columns):
            at = layout.origins[0] + (row * layout.stride + column) * 16
            block, best_block = blocks[:256], blocks[256:]
            best, least = 0, 1 << 60
            starts = (vectors[row, column], vectors[row, max(column - 1, 0)], vectors[max(row - 1, 0), column], STILL)
            for attempt in range(6):
                if attempt < 4:
                    trial = starts[attempt]
                else:
                    sums[:] = 0
                    add_slopes(target, at, layout.stride, best_block, best_block, -1, sums)
                    right, down = best_shift(sums)
                    trial = moved(best, round(right), round(down))
                if trial != best:
                    fetch(source, layout, ROUGH_LUMA, row, column, trial, block)
                    quadrant_errors(target, at, layout.stride, block, block, KNEE, errors)
                    error = errors[0] + errors[1] + errors[2] + errors[3]
                    if error < least:
                        best, least, block, best_block = trial, error, best_block, block
                        continue
                if attempt >= 4:
                    break
            vectors[row, column] = best
