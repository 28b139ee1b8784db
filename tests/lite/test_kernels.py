"""Each small kernel against the same sum in numpy."""

from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from token_clips import pan, planes_of, shifted, texture

from adatok_cli.core.media import FrameShape
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.dct import dct_basis
from adatok_cli.lite.format import interpolate, kept, predict, smoothing, spatial, transform, vectors
from adatok_cli.lite.picture import SAMPLE_MAX, Picture
from adatok_cli.lite.search import coarse, denoise, error, groups, lookahead, quantise
from adatok_cli.lite.search.align import align
from adatok_cli.training.priors import CONTEXTS, fit_priors


@cache
def compiled(inner):
    return numba.njit(inner.py_func)


def vector(x, y):
    return compiled(vectors.vector)(x, y)


def picture_of(luma):
    return Picture.from_planes(planes_of(luma), 8)


def rms_levels(a, b):
    return np.sqrt(np.mean((a.planes[0].astype(float) - b.planes[0])[16:-16, 16:-16] ** 2)) / 64


@pytest.mark.parametrize("side", transform.SIDES)
def test_transforms_match_the_dct_and_invert(side):
    samples = np.random.default_rng(0).integers(-SAMPLE_MAX, SAMPLE_MAX, (side, side))
    for sine in (1, 0):
        block = samples.astype(np.int32).ravel()
        compiled(transform.forward)(block, side, sine)
        coefficients = block.reshape(side, side).copy()
        compiled(transform.inverse)(block, side, sine, side)
        assert np.abs(block - samples.ravel()).max() < 32  # half an 8-bit level
    assert np.abs(coefficients - dct_basis(side) @ samples @ dct_basis(side).T).max() < 32


def test_lite_is_invertible_and_is_the_scaled_dct():
    planes = planes_of(texture(40, 50))
    latents = Lite().to_latents(Picture.from_planes(planes, 8))
    assert all(map(np.array_equal, Lite().to_picture(latents).to_planes(FrameShape(50, 40)), planes))
    rendered = dct_basis(16).T @ (latents[1, 2] / Lite.channel_scales)[:256].reshape(16, 16) @ dct_basis(16)
    assert np.allclose(rendered * 128 + 128, planes[0][16:32, 32:48], atol=0.1)


@pytest.mark.parametrize(("right", "down"), [(0, 0), (1, 0), (0, 2), (7, -5), (-10, 3)])
def test_fetch_reads_between_samples(right, down):
    y, x = np.indices((64, 64)) * 2 * np.pi / 64
    luma, block = 128 + 50 * np.sin(9 * x) + 50 * np.cos(7 * y + 2 * x), np.zeros(256, np.int16)
    picture = picture_of(luma)
    compiled(interpolate.fetch)(picture.samples, picture.layout, 0, 1, 2, vector(right, down), block)
    assert np.std(block.reshape(16, 16) / 64 - shifted(luma, -right / 4, -down / 4)[16:32, 32:48]) < 1


def test_a_vector_far_outside_reads_the_nearest_corner():
    picture, block = picture_of(texture(32, 32)), np.zeros(256, np.int16)
    compiled(interpolate.fetch)(picture.samples, picture.layout, 0, 0, 0, vector(8191, -8191), block)
    assert np.abs(block - picture.planes[0][0, -1]).max() <= 16


def test_overlapped_weights_add_up_to_one_for_any_motions():
    flat, random = picture_of(np.full((48, 48), 77)), np.random.default_rng(0)
    motions = np.array([vector(*4 * random.integers(-9, 9, 2)) for _ in range(36)]).reshape(6, 6)
    assert (predict.predict(motions, flat, flat).planes[0] == 77 * 64).all()


def test_quadrant_errors_are_squared_errors_below_the_knee():
    source = np.random.default_rng(0).integers(0, 9, 256).astype(np.int16)
    none, errors = np.zeros(256, np.int16), np.zeros(4, np.int64)
    compiled(error.quadrant_errors)(source * 64, 0, 16, none, none, error.MAX_KNEE, errors)
    assert errors.tolist() == (64 * (source.reshape(2, 8, 2, 8) ** 2).sum((1, 3))).ravel().tolist()


def test_the_coarse_search_finds_a_long_shift():
    luma = texture(256, 320)
    found, _ = coarse.coarse_search(*(coarse.pyramid(picture_of(each)) for each in (luma, shifted(luma, 37, -22))))
    components = np.array([compiled(vectors.components)(each) for each in found.ravel()])
    assert np.abs(np.median(components, 0) - (148, -88)).max() <= 2


def test_align_follows_a_fractional_shift():
    target, source = picture_of(texture(128, 128)), picture_of(shifted(texture(128, 128), 3.25, -1.5))
    assert rms_levels(target, align(target, source)) < rms_levels(target, source) / 10


@pytest.mark.parametrize(
    ("mode", "expected"), [(27, lambda y, x: 1 + x), (11, lambda y, x: -1 - y), (19, lambda y, x: x - y)]
)
def test_directions_carry_the_edge_into_the_block(mode, expected):
    edge, block = (1000 + 10 * np.arange(80)).astype(np.int16), np.zeros(256, np.int16)
    compiled(spatial.predict_from_edge)(edge, 8, mode, block)
    assert np.array_equal(block.reshape(16, 16)[:8, :8], edge[spatial.CORNER + expected(*np.indices((8, 8)))])


def test_the_quantiser_rounds_large_coefficients_and_drops_a_lone_small_one():
    block, levels = np.zeros(64, np.int32), np.zeros(64, np.int16)
    block[[0, 1, 63]] = 1010, -490, 70
    bits = np.ones((CONTEXTS["blocks"].count, 2), np.float32)
    _, count = compiled(quantise.quantise)(block, 8, 1, 100.0, 1e-3, bits, levels)
    assert levels[:count].tolist() == [10, -5]


def test_the_loop_filter_removes_noise_from_kept_tokens_only():
    clean = np.add.outer(np.arange(64), np.arange(64)) + 50.0
    source, noisy = picture_of(clean), picture_of(clean + np.random.default_rng(0).normal(0, 2, clean.shape))
    filtered, blocks = noisy.copy(), kept.KeptBlocks.empty(np.tile([True, True, True, False], (4, 1)))
    smoothing.smooth(filtered, blocks, kept.step_table(0.2), source)
    assert rms_levels(source, filtered) < rms_levels(source, noisy) / 2
    assert np.array_equal(filtered.planes[0][:, 48:], noisy.planes[0][:, 48:])


def test_denoising_moves_a_step_towards_the_clean_picture():
    clean, random = texture(64, 64), np.random.default_rng(0)
    noisy, *others = (picture_of(clean + random.normal(0, 2, clean.shape)) for _ in range(5))
    result = denoise.denoise(noisy, [(other, np.full((4, 4), vectors.STILL)) for other in others], 25.0)
    assert rms_levels(picture_of(clean), result) < 0.7 * rms_levels(picture_of(clean), noisy)


def test_inherited_weight_is_shared_by_overlap():
    amounts, weights = np.float32([[8, 0], [0, 0]]), np.zeros((2, 2), np.float32)
    lookahead.hand_back(amounts, np.full((2, 2), vector(16, 32)), weights)
    assert weights.tolist() == [[3, 1], [3, 1]]


@given(st.integers(0, 50), st.integers(1, 33))
def test_halving_order_codes_each_step_once_after_its_references(first, count):
    done = [first - 1] if first else []
    for slot in groups.halving_order(first, count, done[:]):
        assert set(slot.references) <= set(done)
        done.append(slot.index)
    assert sorted(done)[-count:] == list(range(first, first + count))


def test_fitted_priors_cover_every_context_and_learn():
    from adatok_cli.lite.format.priors import tables

    fitted = fit_priors([pan(17)])
    assert fitted.keys() == tables().keys()
    assert all(len(fitted[f"{name}.weights"]) == contexts.count for name, contexts in CONTEXTS.items())
    assert all(fitted[f"{name}.weights"].any() for name in CONTEXTS)
