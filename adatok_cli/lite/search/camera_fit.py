"""Fits the camera's zoom, rotation and perspective to the tokens' rough vectors."""

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.simd import absolute, scratch, total
from adatok_cli.lite.format.camera import MAX_TERM, TERMS, fill_drifts
from adatok_cli.lite.format.field import Field
from adatok_cli.lite.format.flags import FINE_VECTORS
from adatok_cli.lite.format.vectors import components, scale
from adatok_cli.lite.search.coarse import BLOCK, block_of
from adatok_cli.lite.search.effort import Effort
from adatok_cli.lite.search.lookahead import Outlook

UNKNOWNS = TERMS + 2  # with the shift at the centre, which the blocks' own vectors carry
MOST_SAMPLES = 600
TOLERANCES = (64.0, 16.0, 6.0, 3.0, 2.0, 2.0)  # quarter pixels off the fit at which a token counts a quarter, by round
PLAIN_SLOPE = 400  # a block whose samples change this much in all along an axis counts half on that axis


def fit_camera(field: Field, outlook: Outlook, level: np.ndarray, effort: Effort) -> None:
    """Set the field's camera, unless it would move too few tokens too little. `level` is the source at half size."""
    stride = int(np.sqrt(outlook.seeds.size / MOST_SAMPLES)) + 1
    rows, columns = np.indices(outlook.seeds.shape)[:, stride // 2 :: stride, stride // 2 :: stride].reshape(2, -1)
    samples, terms = np.empty((len(rows), 6)), np.zeros((2, UNKNOWNS))
    explained = 0.0
    for side in range(2):
        vectors = outlook.vectors(side)
        if not vectors.any():
            terms[1] = terms[0] * field.distances[1] / field.distances[0]
            break
        gather_samples(level, vectors, rows, columns, samples)
        explained += fit_terms(samples, terms[side]) * stride**2
    if explained < effort.camera_least_tokens[field.level]:
        return
    units = 2 if field.flags & FINE_VECTORS else 1
    wanted = np.rint(terms[:, :TERMS] * units).clip(-MAX_TERM, MAX_TERM).astype(np.int64)
    set_camera(field, wanted)


@kernel
def set_camera(field: Field, wanted: np.ndarray) -> None:
    """A term within one unit of what is cheapest to send takes that value."""
    for term in range(TERMS):
        field.camera[0, term] = wanted[0, term] if abs(wanted[0, term]) > 1 else 0
        guess = scale(field.camera[0, term], field.distances[1], field.distances[0])
        field.camera[1, term] = wanted[1, term] if abs(wanted[1, term] - guess) > 1 or abs(guess) > MAX_TERM else guess
    fill_drifts(field.camera, field.drifts)


@kernel
def gather_samples(
    level: np.ndarray, vectors: np.ndarray, rows: np.ndarray, columns: np.ndarray, out: np.ndarray
) -> None:
    """Some tokens' places from -1 to 1, their vectors, and how far each component can be trusted."""
    reach = max(vectors.shape)
    for index in range(len(rows)):
        row, column = rows[index], columns[index]
        out[index, 0], out[index, 1] = (
            (2 * column + 1 - vectors.shape[1]) / reach,
            (2 * row + 1 - vectors.shape[0]) / reach,
        )
        out[index, 2], out[index, 3] = components(vectors[row, column])
        block = block_of(level, column * BLOCK, row * BLOCK)
        for axis in range(2):
            slope = total(absolute(block - block_of(level, column * BLOCK + 1 - axis, row * BLOCK + axis)))
            out[index, 4 + axis] = slope**2 / (slope**2 + PLAIN_SLOPE**2)


@kernel
def fit_terms(samples: np.ndarray, terms: np.ndarray) -> float:
    """Reweighted least squares. Gives how many more samples the fit explains than its shift alone does."""
    system, row = scratch(np.float64, 72), scratch(np.float64, 18)
    explained, width = 0.0, UNKNOWNS + 1
    for tolerance in TOLERANCES:
        system[:], explained = 0, 0.0
        for index in range(len(samples)):
            x, y, right, down = samples[index, 0], samples[index, 1], samples[index, 2], samples[index, 3]
            for place, value in enumerate(
                (x, -y, 0.0, 0.0, x * x, x * y, 1.0, 0.0, right, y, x, y, x, x * y, y * y, 0.0, 1.0, down)
            ):
                row[place] = value
            for unknown in range(UNKNOWNS):
                right, down = right - row[unknown] * terms[unknown], down - row[width + unknown] * terms[unknown]
            trust_x, trust_y = samples[index, 4], samples[index, 5]
            fit = 1 / (1 + (trust_x * right**2 + trust_y * down**2) / tolerance**2) ** 2
            right, down = samples[index, 2] - terms[TERMS], samples[index, 3] - terms[TERMS + 1]
            explained += (
                (trust_x + trust_y) / 2 * (fit - 1 / (1 + (trust_x * right**2 + trust_y * down**2) / tolerance**2) ** 2)
            )
            for unknown in range(UNKNOWNS):
                across, along = fit * trust_x * row[unknown], fit * trust_y * row[width + unknown]
                for other in range(width):
                    system[unknown * width + other] += across * row[other] + along * row[width + other]
        for unknown in range(UNKNOWNS):  # Gauss and Jordan's elimination, damped so that a plain picture gives zeros
            pivot = system[unknown * width + unknown] + 1e-3
            for other in range(UNKNOWNS):
                factor = system[other * width + unknown] / pivot if other != unknown else 0.0
                for place in range(unknown + 1, width):
                    system[other * width + place] -= factor * system[unknown * width + place]
            system[unknown * width + unknown] = pivot
        for unknown in range(UNKNOWNS):
            terms[unknown] = system[unknown * width + UNKNOWNS] / system[unknown * width + unknown]
    return explained
