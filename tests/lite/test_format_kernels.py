"""Each of a reader's fast kernels against a plain twin in numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from token_clips import planes_of, shifted, texture
from twins import KINDS_OF_SAMPLES, compiled, picture_of, random_picture, random_samples, vector

from adatok_cli.core.coding import Tools
from adatok_cli.core.errors import DamagedFileError
from adatok_cli.core.media import FrameShape
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.dct import dct_basis
from adatok_cli.lite.format import interpolate, kept, order, predict, smoothing, spatial, transform
from adatok_cli.lite.format.field import new_field
from adatok_cli.lite.picture import MARGIN, SAMPLE_MAX, Picture
from adatok_cli.lite.search import forward
from adatok_cli.tokens.protocol import Slot

any_samples = pytest.mark.parametrize("samples", KINDS_OF_SAMPLES)


def integer_basis(basis, side):
    return np.rint(transform.exact_basis(basis, side) * 4096).astype(np.int64)


def product(left, right, shift=12):
    return (left @ right + (1 << (shift - 1))) >> shift


@any_samples
@pytest.mark.parametrize("side", transform.SIDES)
def test_transforms_are_their_matrix_products(side, samples):
    errors = random_samples(samples, (side, side)) - random_samples(samples, (side, side), 1)
    count, headroom = min(side, 32), forward.HEADROOM
    for kind in range(16 if side <= 16 else 1):
        down, across, block = integer_basis(kind // 4, side), integer_basis(kind % 4, side), errors.astype(np.int32)
        compiled(forward.forward)(np.int16(errors).ravel(), side, kind, block.ravel())
        coefficients = block.ravel()[: count * count].reshape(count, count).copy()
        assert np.array_equal(coefficients, product(down, product(errors, across.T, 12 + headroom), 12 - headroom))
        compiled(transform.inverse)(block.ravel(), side, kind, count)
        assert np.array_equal(block, product(down.T, product(coefficients, across)))
        assert side == 64 or np.abs(block - errors).max() < 32  # half an 8-bit level


def test_lite_is_invertible_and_is_the_scaled_dct():
    planes = planes_of(texture(40, 50))
    latents = Lite().to_latents(Picture.from_planes(planes, 8))
    assert all(map(np.array_equal, Lite().to_picture(latents).to_planes(FrameShape(50, 40)), planes))
    rendered = dct_basis(16).T @ (latents[1, 2] / Lite.channel_scales)[:256].reshape(16, 16) @ dct_basis(16)
    assert np.allclose(rendered * 128 + 128, planes[0][16:32, 32:48], atol=0.1)


def test_a_picture_repeats_its_edges():
    planes = tuple(random_samples("random", shape).astype(np.uint16) >> 4 for shape in ((19, 21), (10, 11), (10, 11)))
    picture = Picture.from_planes(planes, 10)
    for index, plane in enumerate(planes):
        padding = [(MARGIN, MARGIN + (32 >> (index > 0)) - side) for side in plane.shape]
        assert np.array_equal(picture._with_margins(index), np.pad(plane << 4, padding, "edge"))


def plain_displaced(plane, taps, right, down):
    """A whole plane, read between its samples."""
    phases = [None, *taps, *(row[::-1] for row in taps[-2::-1])]
    count, reach = len(taps[0]), 160
    plane = np.pad(plane.astype(np.int64), reach, "edge")
    for axis, length in ((1, right), (0, down)):
        plane = np.roll(plane, -(length // len(phases)), axis)
        if weights := phases[length % len(phases)]:
            terms = [(np.roll(plane, count // 2 - 1 - tap, axis) * weights[tap]) >> 8 for tap in range(count)]
            plane = 2 * np.clip(sum(terms) + count // 2 - 1, 0, SAMPLE_MAX // 2)
    return plane[reach:-reach, reach:-reach]


def plain_prediction(picture, right, down):
    taps = interpolate.LUMA_TAPS, interpolate.CHROMA_TAPS, interpolate.CHROMA_TAPS
    return [plain_displaced(plane, each, right, down) for plane, each in zip(picture.planes, taps, strict=True)]


@any_samples
@given(st.integers(-900, 900), st.integers(-900, 900))
def test_fetch_is_the_separable_filter(samples, right, down):
    picture, block = random_picture(samples), np.zeros((16, 16), np.int16)
    y, u, v = plain_prediction(picture, right, down)
    compiled(interpolate.fetch)(picture.samples, picture.layout, interpolate.LUMA, 1, 2, right, down, block.ravel())
    assert np.array_equal(block, y[16:32, 32:48])
    compiled(interpolate.fetch)(picture.samples, picture.layout, interpolate.CHROMA, 1, 2, right, down, block.ravel())
    assert np.array_equal(block[:8], np.hstack([u[8:16, 16:24], v[8:16, 16:24]]))


@pytest.mark.parametrize(("right", "down"), [(0, 0), (1, 0), (0, 4), (13, -10), (-21, 6)])
def test_fetch_reads_between_samples(right, down):
    y, x = np.indices((64, 64)) * 2 * np.pi / 64
    luma, block = 128 + 50 * np.sin(9 * x) + 50 * np.cos(7 * y + 2 * x), np.zeros(256, np.int16)
    picture = picture_of(luma)
    compiled(interpolate.fetch)(picture.samples, picture.layout, interpolate.LUMA, 1, 2, right, down, block)
    assert np.std(block.reshape(16, 16) / 64 - shifted(luma, -right / 8, -down / 8)[16:32, 32:48]) < 1


def test_a_vector_far_outside_reads_the_nearest_corner():
    picture, block = picture_of(texture(32, 32)), np.zeros(256, np.int16)
    compiled(interpolate.fetch)(picture.samples, picture.layout, 0, 0, 0, 40001, -40001, block)
    assert np.abs(block - picture.planes[0][0, -1]).max() <= 16


def plain_shares(is_chosen, overlap):
    """Each sample's share of the chosen cells, in 4096ths."""
    before, after = np.array(overlap), np.array(overlap[::-1])
    shares = is_chosen.astype(np.int64)
    for _ in range(2):
        padded = np.pad(shares, [(0, 0), (1, 1)], "edge")[..., None]
        spread = padded[:, :-2] * before + padded[:, 1:-1] * (64 - before - after) + padded[:, 2:] * after
        shares = spread.reshape(len(shares), -1).T
    return shares


@any_samples
def test_a_prediction_is_the_overlapped_mean_of_its_sides(samples):
    first, second, random = random_picture(samples), random_picture(samples, seed=1), np.random.default_rng(0)
    field = new_field(first.layout, Slot(1, (0, 2), 5), [None, None], Tools(fine_vectors=True))
    chosen, sums = random.integers(0, 4, field.motions.shape), [2048] * 3
    for index, (a, b) in enumerate(random.integers(-60, 60, (4, 2, 2)).tolist()):
        field.motions[chosen == index] = (index != 1) * vector(*a) | (index != 2) * vector(*b) << 30
        sides = plain_prediction(first, *a), plain_prediction(second, *b)
        for plane in range(3):
            mean = (sides[index == 1][plane] + sides[index != 2][plane] + 1) >> 1
            sums[plane] = sums[plane] + mean * plain_shares(chosen == index, predict.OVERLAPS[plane > 0])
    assert all(map(np.array_equal, predict.predict(field, first, second).planes, [each >> 12 for each in sums]))


@pytest.mark.parametrize(("apart", "fine_vectors", "blends"), [(8, True, False), (9, True, True), (1, False, True)])
def test_with_fine_vectors_a_near_motion_is_not_blended(apart, fine_vectors, blends):
    picture = random_picture("random")
    field = new_field(picture.layout, Slot(1, (0, 2), 5), [None, None], Tools(fine_vectors=fine_vectors))
    field.motions[:] = vector(3, 5)
    alone = predict.predict(field, picture, picture).planes[0]
    field.motions[:, 4:] = vector(3 + apart, 5)
    beside = predict.predict(field, picture, picture).planes[0]
    assert np.array_equal(alone[:, :32], beside[:, :32]) != blends


@any_samples
@pytest.mark.parametrize("side", [4, 8, 16, 32])
def test_spatial_modes_are_their_formulas(side, samples):
    edge, block = random_samples(samples, spatial.EDGE_SAMPLES), np.zeros((32, 32), np.int16)
    y, x = np.indices((side, side))
    above, left = edge[spatial.CORNER :], edge[spatial.CORNER :: -1]
    plane = (side - 1 - x) * left[1 + y] + (x + 1) * above[side + 1] + (side - 1 - y) * above[1 + x]
    expected = {
        spatial.SMOOTH: (plane + (y + 1) * left[side + 1] + side) // (2 * side),
        spatial.FLAT: 0 * x + (above[1 : side + 1].sum() + left[1 : side + 1].sum() + side) // (2 * side),
        19: edge[spatial.CORNER + x - y],
    }
    for turn, slope in enumerate(spatial.SLOPES[:9]):
        whole, fraction = np.divmod((y + 1) * slope, 32)
        for mode, ray in ((35 - turn, above), (3 + turn, left)):
            ray = np.append(ray[: 2 * side + 1], 0)
            carried = (ray[1 + x + whole] * (32 - fraction) + ray[2 + x + whole] * fraction + 16) >> 5
            expected[mode] = carried if mode > 19 else carried.T
    for mode, wanted in expected.items():
        compiled(spatial.predict_from_edge)(edge.astype(np.int16), side, mode, block.ravel())
        assert np.array_equal(block[:side, :side], wanted), mode


def plain_noise(plane, threshold):
    basis, padded = integer_basis(0, 8), np.pad(plane.astype(np.int64), 8, "edge")
    noise = np.zeros_like(padded)
    for left, up in smoothing.SHIFTS:
        for y in range(8 - up, plane.shape[0] + 8, 8):
            for x in range(8 - left, plane.shape[1] + 8, 8):
                coefficients = product(basis, product(padded[y : y + 8, x : x + 8], basis.T))
                coefficients[0, 0] = 0
                small = coefficients * (np.abs(coefficients) < threshold)
                noise[y : y + 8, x : x + 8] += (product(basis.T, product(small, basis)) + 2) >> 2
    return noise[8:-8, 8:-8]


@any_samples
@pytest.mark.parametrize("step", [0.3, 2.0])
def test_the_loop_filter_removes_small_coefficients_from_kept_tokens_without_a_guard(samples, step):
    picture, blocks = (
        random_picture(samples),
        kept.KeptBlocks.empty(np.tile([True, True, True, False], (3, 1)), Tools()),
    )
    blocks.smoothing[:], blocks.guards[1, 1], steps = (3, 6, 0), 1, kept.step_table(step, Tools())
    smoothing.smooth(filtered := picture.copy(), blocks, steps)
    for index, (before, after) in enumerate(zip(picture.planes, filtered.planes, strict=True)):
        change = (plain_noise(before, steps[0, index] * 28 >> 10) * blocks.smoothing[index] + 2) >> 2
        is_filtered = np.kron(blocks.mask & (blocks.guards == 0), np.ones((len(before) // 3,) * 2, bool))
        assert np.array_equal(after, np.clip(before - change * is_filtered, 0, SAMPLE_MAX))


@given(st.integers(1, 50), st.lists(st.booleans(), min_size=1, max_size=32))
def test_the_table_of_steps_gives_back_any_order_with_repeats(first, repeats):
    indices, anchors = [first + place for place, is_repeat in enumerate(repeats) if not is_repeat], [first - 1, 0]
    entries = [(slot, bytes(slot.index)) for slot in order.halving_order(indices, anchors)]
    entries += [(order.repeat_slot(first + place), None) for place, is_repeat in enumerate(repeats) if is_repeat]
    assert order.unpack_steps(order.pack_steps(entries, anchors), first, len(repeats), anchors) == entries


def test_a_step_that_refers_to_a_later_one_is_refused():
    data = order.pack_steps([(Slot(1, (0, 2), 5), b""), (Slot(2, (0, 0), 1), b"")], [0])
    with pytest.raises(DamagedFileError):
        order.unpack_steps(data, 1, 2, [0])
