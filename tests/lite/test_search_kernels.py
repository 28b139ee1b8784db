"""The encoder's fast kernels against plain twins, and its searches on pictures whose answer is known."""

from itertools import product

import numba
import numpy as np
import pytest
from token_clips import pan, shifted, texture
from twins import KINDS_OF_SAMPLES, compiled, picture_of, random_picture, random_samples, rms_levels, vector

from adatok_cli.kernels.range_coder import finish_encoding
from adatok_cli.kernels.simd import store
from adatok_cli.lite.format import level_syntax, motion_syntax, rebuild, spatial, transform, vectors
from adatok_cli.lite.format.field import new_field
from adatok_cli.lite.format.flags import TRELLIS
from adatok_cli.lite.format.priors import CONTEXTS, newest_priors
from adatok_cli.lite.picture import layout_for
from adatok_cli.lite.search import (
    blocks,
    choose,
    coarse,
    costs,
    denoise,
    lookahead,
    motion,
    quantise,
    rough,
    trellis,
    trials,
)
from adatok_cli.lite.search.align import align, pyramid_of
from adatok_cli.lite.search.effort import Effort, with_effort
from adatok_cli.lite.search.presets import PRESETS
from adatok_cli.tokens.protocol import Slot
from adatok_cli.training.priors import fit_priors

any_samples = pytest.mark.parametrize("samples", KINDS_OF_SAMPLES)


def folded(block):
    """Each line of the upper half beside the same line of the lower half."""
    return np.int16(np.hstack([block[:8], block[8:]])).ravel()


def by_quadrant(block):
    return block.reshape(2, 8, 2, 8).transpose(0, 2, 1, 3).reshape(4, 8, 8)


@numba.njit
def quadrant_errors(source, first, second, knee, out):
    store(out, 0, rough.quadrant_errors(source, first, second, knee, 0))


@any_samples
@pytest.mark.parametrize("knee", [1, 40, rough.MAX_KNEE])
def test_quadrant_errors_are_hadamard_coefficients_squared_up_to_the_knee(samples, knee):
    source, first, second = random_samples(samples, (3, 16, 16))
    source, first, second = (source >> 1) + 16, first >> 2, second >> 2
    hadamard = np.kron(np.kron([[1, 1], [1, -1]], [[1, 1], [1, -1]]), [[1, 1], [1, -1]])
    sizes, errors = np.abs(hadamard @ by_quadrant((source - first - second) >> 5) @ hadamard), np.zeros(4, np.int32)
    quadrant_errors(folded(source), folded(first), folded(second), knee, errors)
    assert errors.tolist() == np.where(sizes < knee, sizes**2, knee * (2 * sizes - knee)).sum((1, 2)).tolist()


@any_samples
def test_slopes_are_sums_of_products(samples):
    picture, block = random_picture(samples), random_samples(samples, (16, 16), 1) >> 2
    luma = picture.planes[0].astype(np.int64)[15:33, 15:33]
    x, y = (luma[1:-1, 2:] - luma[1:-1, :-2] + 32) >> 6, (luma[2:, 1:-1] - luma[:-2, 1:-1] + 32) >> 6
    error = ((luma[1:-1, 1:-1] >> 1) + 16 - 2 * block) >> 5
    source, slopes, products = np.zeros(256, np.int16), np.zeros(512, np.int16), np.zeros((2, 12), np.int32)
    compiled(rough.fold_source)(picture.samples, picture.layout, 1, 1, source)
    compiled(rough.measure_slopes)(picture.samples, picture.layout, 1, 1, slopes, products[0])
    compiled(rough.error_products)(source, slopes, folded(block), products[1])
    terms = (x * x, x * y, y * y, x * error, y * error, error * error)
    assert products.reshape(6, 4).tolist() == [by_quadrant(term).sum((1, 2)).tolist() for term in terms]


@pytest.mark.parametrize(("right", "down"), [(0, 0), (1, 0), (0, 4), (13, -10), (-21, 6)])
def test_a_rough_block_reads_between_samples(right, down):
    y, x = np.indices((64, 64)) * 2 * np.pi / 64
    luma, block = 128 + 50 * np.sin(9 * x) + 50 * np.cos(7 * y + 2 * x), np.zeros(256, np.int16)
    picture = picture_of(luma)
    compiled(rough.rough_block)(picture.samples, picture.layout, 1, 2, right, down, block)
    assert np.std(block / 16 - folded(shifted(luma, -right / 8, -down / 8)[16:32, 32:48])) < 2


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


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("length", [-vectors.VECTOR_LIMIT, vectors.VECTOR_LIMIT])
def test_motions_at_the_limit_are_read_back_as_they_were_chosen(preset, length):
    """Each token's seed leads far outside the picture, to an edge that only some tokens look like."""
    (tools, effort), random, reference = PRESETS[preset], np.random.default_rng(0), texture(128, 128)
    reference[:, [0, -1]] = 250
    source = picture_of(np.where(np.kron(random.random((16, 16)) < 0.4, np.ones((8, 8))), 250, reference))
    field, held = new_field(source.layout, Slot(1, (0, 2), 5), [None, None], tools), picture_of(reference).samples
    seeds, steps = np.full((8, 8), vector(length, 0)), np.full((8, 8), 10, np.float32)
    scene = trials.Scene(field, (held, held), source.samples, source.layout, seeds, steps)
    motion.search_field(with_effort(trials.SEARCH, effort), scene, newest_priors().bits("motion"))
    assert max(abs(compiled(vectors.components)(each % 2**30)[0]) for each in field.motions.flat if each % 2**30) > 8000
    motion_syntax.write_field(coder := newest_priors().model("motion").encoder(1 << 16), field)
    back = new_field(source.layout, Slot(1, (0, 2), 5), [None, None], tools)
    motion_syntax.code_field(newest_priors().model("motion").decoder(finish_encoding(coder)), back, back.motions)
    assert np.array_equal(back.motions, field.motions)


def test_a_motion_that_cannot_be_written_is_an_error():
    field = new_field(layout_for(4, 4), Slot(1, (0, 2), 5), [None, None], PRESETS["medium"].tools)
    field.motions[:] = vector(40, 0)  # while its choices name the first candidate, which is no movement
    with pytest.raises(RuntimeError, match="cannot be written"):
        motion_syntax.write_field(newest_priors().model("motion").encoder(1 << 16), field)


def test_align_follows_a_fractional_shift():
    target, source = picture_of(texture(128, 128)), picture_of(shifted(texture(128, 128), 3.25, -1.5))
    assert rms_levels(target, align(target, source)) < rms_levels(target, source) / 10


@pytest.mark.parametrize("flags", [0, TRELLIS])
def test_a_quantiser_keeps_large_coefficients_and_drops_a_lone_small_one(flags):
    block, levels, back = np.zeros(64, np.int32), np.zeros(64, np.int16), np.zeros(64, np.int32)
    block[[0, 1, 8, 63]] = 1010, -490, 330, 70
    tables = costs.block_costs(np.ones((level_syntax.contexts.count, 2), np.float32))
    quantiser = trellis.quantise_on_trellis if flags else quantise.quantise
    _, count = compiled(quantiser)(block, 8, 1, 64, 100.0, 10.0, *tables, levels)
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


@pytest.mark.parametrize("seed", range(4))
def test_the_trellis_finds_the_cheapest_of_all_paths(seed):
    """Where a level's bits do not depend on its neighbours, nothing in the search is approximate."""
    block, levels, back = np.zeros(16, np.int32), np.zeros(16, np.int16), np.zeros(16, np.int32)
    block[transform.SCANS[0, :4]] = np.random.default_rng(seed).integers(-280, 280, 4)
    level_costs, count_costs = costs.block_costs(np.ones((level_syntax.contexts.count, 2), np.float32))
    level_costs[:], count_costs[:] = 1 + np.arange(costs.TABLED_LEVELS), 0

    def cost(chosen):
        compiled(rebuild._dequantise)(np.int16(chosen), 4, 1600, TRELLIS, back)
        return len(chosen) + np.abs(chosen).sum() + 10 * (np.square(back - block) - np.square(block)).sum() / 100**2

    paths = [each for count in range(1, 5) for each in product(range(-3, 4), repeat=count) if each[-1]]
    found, count = compiled(trellis.quantise_on_trellis)(block, 4, 0, 4, 100.0, 10.0, level_costs, count_costs, levels)
    assert found == pytest.approx(cost(levels[:count]), abs=0.3)
    assert found == pytest.approx(min(map(cost, paths)), abs=0.3)


@any_samples
@pytest.mark.parametrize("side", transform.SIDES)
def test_subtract_gives_the_error_and_its_squared_sum(samples, side):
    (source, other), out = np.int16(random_samples(samples, (2, 64, 64))), np.zeros(side * side, np.int16)
    squared = compiled(blocks.subtract)(source.ravel(), 0, 64, other.ravel(), 0, 64, side, out)
    error = (np.int64(source) - other)[:side, :side]
    assert np.array_equal(out, error.ravel()) and squared == pytest.approx(np.square(error).sum(), rel=1e-3)


@any_samples
def test_a_token_is_measured_by_plane(samples):
    ours, theirs, squared = random_picture(samples), random_picture(samples, seed=1), np.zeros(3)
    worst = compiled(choose._measure_token)(ours.samples, theirs.samples, ours.layout, 0, 0, squared)
    errors = [(np.int64(a) - b)[:n, :n] for a, b, n in zip(ours.planes, theirs.planes, (16, 8, 8), strict=True)]
    assert squared == pytest.approx([np.square(error).sum() for error in errors], rel=1e-3)
    assert worst == pytest.approx(max(np.abs(error).max() for error in errors), abs=4)


@pytest.mark.parametrize("size", range(4))
@pytest.mark.parametrize("threshold", [0, 900_000, 1 << 20])
def test_reach_is_past_the_last_large_coefficient(size, threshold):
    side = transform.SIDES[size]
    block = np.random.default_rng(0).integers(-(1 << 20), 1 << 20, side * side, np.int32)
    large = np.flatnonzero(np.abs(block[transform.SCANS[size, : side * side]]) > threshold)
    assert compiled(quantise.reach_above)(block, side, threshold) == large.max(initial=-1) + 1


@any_samples
@pytest.mark.parametrize("side", [8, 16])
def test_lumas_swing_is_its_halved_picture_less_the_mean(samples, side):
    picture, swing = random_picture(samples), np.zeros((spatial.LINE, spatial.LINE), np.int16)
    compiled(spatial.luma_swing)(picture.samples, picture.layout, 0, 0, side, swing.ravel())
    halved = np.int64(picture.planes[0][: 2 * side, : 2 * side]).reshape(side, 2, side, 2).sum((1, 3)) >> 2
    assert np.array_equal(swing[:side, :side], halved - halved.sum() // halved.size)
