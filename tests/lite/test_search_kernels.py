"""The encoder's fast kernels against plain twins, and its searches on pictures whose answer is known."""

import numpy as np
import pytest
from token_clips import pan, shifted, texture
from twins import KINDS_OF_SAMPLES, compiled, picture_of, random_samples, rms_levels, vector

from adatok_cli.lite.format import level_syntax, rebuild, vectors
from adatok_cli.lite.format.flags import TRELLIS
from adatok_cli.lite.format.priors import CONTEXTS, newest_priors
from adatok_cli.lite.search import camera_fit, coarse, costs, denoise, error, lookahead, quantise
from adatok_cli.lite.search.align import align, pyramid_of
from adatok_cli.lite.search.effort import Effort
from adatok_cli.training.priors import fit_priors

any_samples = pytest.mark.parametrize("samples", KINDS_OF_SAMPLES)


@any_samples
@pytest.mark.parametrize("knee", [1, 40, error.MAX_KNEE])
def test_quadrant_errors_are_hadamard_coefficients_squared_up_to_the_knee(samples, knee):
    source, first, second = random_samples(samples, (3, 256))
    residual = ((source - ((first + second) >> 1) + 32) >> 6).reshape(2, 8, 2, 8).transpose(0, 2, 1, 3)
    hadamard = np.kron(np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]), [[1, 1], [1, -1]])
    sizes, errors = np.abs(hadamard @ residual @ hadamard), np.zeros(4, np.int32)
    compiled(error.quadrant_errors)(np.int16(source), 0, 16, np.int16(first), np.int16(second), knee, errors)
    assert errors.tolist() == np.where(sizes < knee, sizes**2, knee * (2 * sizes - knee)).sum((2, 3)).ravel().tolist()


@any_samples
@pytest.mark.parametrize("quadrant", range(-1, 4))
def test_slopes_are_sums_of_products(samples, quadrant):
    source, block, sums = random_samples(samples, (18, 18)), random_samples(samples, (16, 16), 1), np.zeros(5)
    x, y = (source[1:-1, 2:] - source[1:-1, :-2]) >> 6, (source[2:, 1:-1] - source[:-2, 1:-1]) >> 6
    residual, flat = (source[1:-1, 1:-1] - block + 32) >> 6, np.int16(block).ravel()
    counts = (np.kron([[0, 1], [2, 3]], np.ones((8, 8))) == quadrant) | (quadrant < 0)
    compiled(error.add_slopes)(np.int16(source).ravel(), 19, 18, flat, flat, quadrant, sums)
    assert sums.tolist() == [(term * counts).sum() for term in (x * x, x * y, y * y, x * residual, y * residual)]


@any_samples
@pytest.mark.parametrize("depth", [8, 12, 14])
def test_a_pyramid_begins_with_the_means_of_two_by_two(samples, depth):
    luma = random_samples(samples, (27, 45)) >> (14 - depth)
    finest = coarse.pyramid(luma.astype({8: np.uint8, 12: np.uint16, 14: np.int16}[depth]), depth)[0]
    sums = np.pad(luma, [(0, 5), (0, 3)], "edge").reshape(16, 2, 24, 2).sum((1, 3))
    assert np.array_equal(finest, sums >> (depth - 8))


def test_the_coarse_search_finds_a_long_shift():
    luma = texture(256, 320)
    found, _ = coarse.coarse_search(*(pyramid_of(picture_of(each)) for each in (luma, shifted(luma, 37, -22))))
    components = np.array([compiled(vectors.components)(each) for each in found.ravel()])
    assert np.abs(np.median(components, 0) - (148, -88)).max() <= 2


def test_align_follows_a_fractional_shift():
    target, source = picture_of(texture(128, 128)), picture_of(shifted(texture(128, 128), 3.25, -1.5))
    assert rms_levels(target, align(target, source)) < rms_levels(target, source) / 10


def test_the_camera_is_fitted_past_things_that_move():
    random, terms = np.random.default_rng(0), np.zeros(camera_fit.UNKNOWNS)
    x, y = random.uniform(-1, 1, (2, 400))
    samples = np.stack([x, y, 30 * x - 8 * y + 5, 8 * x + 30 * y - 40, 1 + 0 * x, 1 + 0 * x], 1)
    samples[:80, 2:4] += random.uniform(-90, 90, (80, 2))
    assert camera_fit.fit_terms(samples, terms) > 250
    assert np.allclose(terms, [30, 8, 0, 0, 0, 0, 5, -40], atol=0.2)


@pytest.mark.parametrize("flags", [0, TRELLIS])
def test_a_quantiser_keeps_large_coefficients_and_drops_a_lone_small_one(flags):
    block, levels, back = np.zeros(64, np.int32), np.zeros(64, np.int16), np.zeros(64, np.int32)
    block[[0, 1, 8, 63]] = 1010, -490, 330, 70
    tables = costs.block_costs(np.ones((level_syntax.contexts.count, 2), np.float32))
    choose = quantise.quantise_on_trellis if flags else quantise.quantise
    _, count = compiled(choose)(block, 8, 1, 64, 100.0, 10.0, *tables, levels)
    compiled(rebuild._dequantise)(levels[:count], 8, 1600, flags, back)
    assert count == 3 and np.abs(back - block)[:63].max() < 65


def test_denoising_moves_a_step_towards_the_clean_picture():
    clean, random = texture(64, 64), np.random.default_rng(0)
    noisy, *others = (picture_of(clean + random.normal(0, 2, clean.shape)) for _ in range(5))
    result = denoise.denoise(noisy, [(other, np.full((4, 4), vectors.STILL)) for other in others], 25.0, Effort())
    assert rms_levels(picture_of(clean), result) < 0.7 * rms_levels(picture_of(clean), noisy)


def test_inherited_weight_is_shared_by_overlap():
    amounts, weights = np.float32([[8, 0], [0, 0]]), np.zeros((2, 2), np.float32)
    outlook = lookahead.Outlook.of_repeat(2, 2)._replace(seeds=np.full((2, 2), vector(16, 32)))
    lookahead.hand_back(amounts, outlook, 0, weights)
    assert weights.tolist() == [[3, 1], [3, 1]]


def test_fitted_priors_cover_every_context_and_learn():
    fitted = fit_priors([pan(17)])
    assert fitted.keys() == newest_priors().tables.keys()
    assert all(len(fitted[f"{name}.weights"]) == contexts.count for name, contexts in CONTEXTS.items())
    assert all(fitted[f"{name}.weights"].any() for name in CONTEXTS)
