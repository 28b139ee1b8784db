"""Small changes must show, through the whole default decode."""

from functools import cache

import matplotlib
import numba
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from synthetic import decoded, encoded, video_info
from token_clips import planes_of, texture

from adatok_cli.core.media import Frame
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.picture import Picture
from adatok_cli.lite.search import blocks, units
from adatok_cli.tokens.rule import reaches_tau


def round_trip(lumas, chromas=None, **settings):
    lumas = np.rint(lumas).clip(0, 255).astype(np.uint8)
    grey = np.full((len(lumas), lumas.shape[1] // 2, lumas.shape[2] // 2), 128, np.uint8)
    frames = [
        Frame(planes, n, 1)
        for n, planes in enumerate(zip(lumas, grey if chromas is None else chromas, grey, strict=True))
    ]
    data = encoded(video_info(*lumas.shape[:0:-1]), frames, threads=1, **settings)
    back = decoded(data, fast=False, threads=1)
    return len(data), *(np.stack([frame.planes[plane] for frame in back]).astype(float) for plane in (0, 1))


@cache
def glyphs(size):
    """[digit, 16, 10]: how much of each pixel the ink covers."""
    font = ImageFont.truetype(f"{matplotlib.get_data_path()}/fonts/ttf/DejaVuSansMono.ttf", size)
    images = [Image.new("L", (10, 16)) for _ in range(10)]
    for digit, image in enumerate(images):
        ImageDraw.Draw(image).text((1, 0), str(digit), font=font, fill=255)
    return np.stack(images) / 255


@pytest.mark.parametrize("reference", ["motion", "last-kept"])
@pytest.mark.parametrize(
    ("ground", "ink", "size", "hold", "noise"),
    [(235, 120, 13, 1, 0), (40, 110, 13, 7, 0), (119, 177, 11, 5, 1.3), (140, 85, 11, 3, 1.3)],
)
def test_a_counter_reads_right_in_every_frame(ground, ink, size, hold, noise, reference):
    shapes, numbers = ground + (ink - ground) * glyphs(size), 80 + np.arange(70) // hold
    digits = np.stack([numbers // 10 % 10, numbers % 10])
    lumas = ground + np.random.default_rng(0).normal(0, noise, (70, 48, 64))
    boxes = [np.s_[:, 10:26, left : left + 10] for left in (19, 29)]
    for box, shown in zip(boxes, digits, strict=True):
        lumas[box] += shapes[shown] - ground
    _, back, _ = round_trip(lumas, reference=reference)
    read = [((back[box][:, None] - shapes) ** 2).sum((2, 3)).argmin(1) for box in boxes]
    assert np.array_equal(read, digits)


@pytest.mark.parametrize("sign", [-1, 1])
def test_faint_specks_keep_their_contrast_whether_they_move_or_not(sign):
    random = np.random.default_rng(2)
    moves = random.normal(0, 0.6, (40, 50, 2)) * (np.arange(50) % 2)[:, None]
    paths = (random.uniform(12, (116, 180), (50, 2)) + moves.cumsum(0)).clip(6, (121, 185))
    down, across = (np.exp(-((np.arange(side) - paths[..., [axis]]) ** 2) / 6) for axis, side in enumerate((128, 192)))
    specks = np.einsum("p,tpy,tpx->tyx", random.uniform(6, 16, 50), down, across, optimize=True)
    lumas = 130 + sign * specks + random.normal(0, 1, specks.shape)
    centres = np.arange(40)[:, None], *paths.round().astype(int).transpose(2, 0, 1)
    faded = sign * (round_trip(lumas)[1][centres] - 130) < sign * (lumas[centres] - 130) / 2
    assert faded.mean() < 0.1 and faded[:, ::2].mean() < 0.05


def test_a_small_lamp_changes_colour():
    chromas = np.full((40, 24, 32), 128, np.uint8)
    chromas[:, 11:13, 21:23] = np.where(np.arange(40) // 3 % 2, 143, 113)[:, None, None]
    back = round_trip(np.broadcast_to(texture(48, 64) / 2 + 60, (40, 48, 64)), chromas)[2]
    assert np.array_equal(back[:, 11:13, 21:23].mean((1, 2)) > 128, chromas[:, 11, 21] > 128)


@pytest.mark.parametrize("rise", [25, -25, 50])
@pytest.mark.parametrize("place", [(23, 23), (23, 31), (31, 31)], ids=["inside", "edge", "corner"])
def test_a_lamp_shows_wherever_it_lies_in_a_token(rise, place):
    lumas, is_lit = np.full((40, 64, 64), 110.0), np.arange(40) % 4 > 1
    lamp = np.s_[:, place[0] : place[0] + 2, place[1] : place[1] + 2]
    lumas[lamp] += rise * is_lit[:, None, None]
    assert np.array_equal((round_trip(lumas)[1][lamp].mean((1, 2)) - 110) / rise > 0.5, is_lit)


@pytest.mark.parametrize("preset", ["fast", "medium", "slow"])
@pytest.mark.parametrize("tau", [0, 1e-4, 3e-4, 1e-3])
def test_large_flat_changes_survive_the_finest_steps(tau, preset):
    lumas = np.zeros((3, 128, 128))
    lumas[:, :, 64:], lumas[1, 64:, :64], lumas[2, :64, 64:] = 255, 255, 0
    assert np.abs(round_trip(lumas, tau=tau, preset=preset)[1] - lumas).max() <= 1


@pytest.mark.parametrize("noise", [1, 2, 3])
def test_noise_is_no_detail(noise):
    lumas = 120 + np.random.default_rng(0).normal(0, noise, (48, 96, 128))
    assert round_trip(lumas)[0] < 600


@pytest.mark.parametrize("spread", [0.5, 4, 60, 1000])
def test_the_block_coder_measures_the_papers_distance(spread):
    random = np.random.default_rng(0)
    pictures = [
        Picture.from_planes(planes_of(texture(16, 16) + random.normal(0, spread, (16, 16))), 8) for _ in range(2)
    ]
    token = np.zeros(1, blocks.ROOT_STATE)
    for name, picture in zip(("source", "reference"), pictures, strict=True):
        for lines, plane in zip(token[name][0].reshape(3, 64, 64), picture.planes, strict=True):
            lines[: len(plane), : len(plane)] = plane
    scales = np.rint(Lite.channel_scales * (1 << units.SCALE_SHIFT)).astype(np.int32)
    distance = numba.njit(units.token_distance.py_func)(token[0], 0, 0, scales)
    latents = [Lite().to_latents(picture) for picture in pictures]
    assert reaches_tau(*latents, 0.99 * distance) and not reaches_tau(*latents, 1.01 * distance)
