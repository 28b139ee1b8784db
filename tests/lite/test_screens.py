"""The tools for text and screens: copies within a picture, and long scrolls."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from token_clips import decode, luma_psnr, page, planes_of, shape_of, size, texture
from twins import KINDS_OF_SAMPLES, compiled, picture_of, random_picture, vector

from adatok_cli.codec.stream import choose_coding, encode_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.format import copies, spatial
from adatok_cli.lite.format.kept import KeptBlocks, mark_block
from adatok_cli.lite.picture import sample_index
from adatok_cli.lite.search import coarse, repeats, scroll
from adatok_cli.lite.search.align import pyramid_of
from adatok_cli.lite.search.effort import Effort
from adatok_cli.lite.search.presets import PRESETS

TOOLS = PRESETS["medium"].tools


@pytest.mark.parametrize("samples", KINDS_OF_SAMPLES)
@pytest.mark.parametrize("side", [16, 32])
@pytest.mark.parametrize(("right", "down"), [(-32, -16), (-7, 0), (4, -13), (-9, -3), (-8000, 8000)])
def test_a_copy_is_the_displaced_block_and_chroma_lies_between_samples(samples, side, right, down):
    picture, block = random_picture(samples, 5, 6), np.zeros((spatial.LINE, spatial.LINE), np.int16)
    kept = KeptBlocks.empty(np.ones((5, 6), bool), TOOLS)
    compiled(mark_block)(kept.cells, 0, 32, 32, side, spatial.COPIED, 0, 0)
    kept.offsets[:] = vector(right, down)

    def predicted(plane, shift):
        place = 32 >> shift, 32 >> shift, side >> shift
        compiled(copies.predict_spatial)(
            kept, picture.samples, picture.layout, plane, *place, spatial.COPIED, block.ravel()
        )
        return block[: side >> shift, : side >> shift]

    left, top = np.clip([32 + right, 32 + down], 0, [96 - side, 80 - side])
    assert np.array_equal(predicted(0, 0), picture.planes[0][top : top + side, left : left + side])
    luma_places = 32 + np.arange(side // 2) // 2 * 4
    xs, ys = (np.clip(luma_places + offset, 0, most - 4) for offset, most in ((right, 96), (down, 80)))
    xs, ys, odd = xs + np.arange(side // 2) % 2 * 2, ys + np.arange(side // 2) % 2 * 2, (0, 1)
    for plane in (1, 2):
        corners = [[np.int64(picture.planes[plane])[np.ix_((ys + a) >> 1, (xs + b) >> 1)] for b in odd] for a in odd]
        assert np.array_equal(predicted(plane, 1), sum((first + second) >> 1 for first, second in corners) >> 1)


@pytest.mark.parametrize("samples", KINDS_OF_SAMPLES)
@pytest.mark.parametrize("size", [repeats.SMALL, repeats.LARGE])
def test_each_place_is_chained_to_the_latest_with_its_pattern(samples, size):
    picture, least_contrast = random_picture(samples, 2, 2), 9000
    chain = np.zeros(picture.layout.origins[1], np.int32)
    repeats.link_patterns(picture.samples, picture.layout, size, least_contrast, np.zeros(1 << 16, np.int32), chain)
    luma = np.pad(np.int64(picture.planes[0]), (0, 8), "edge")
    if size == repeats.LARGE:
        across = (luma[:, :-1] + luma[:, 1:]) >> 2
        luma = across[:-1] + across[1:]
    expected, latest = np.zeros_like(chain), {}
    for y, x in np.ndindex(32, 32):
        values = luma[y :: 1 << size, x :: 1 << size][:4, :4] >> 4
        if np.ptp(values) > least_contrast >> 4:
            pattern, at = (values > values.sum() >> 4).tobytes(), compiled(sample_index)(picture.layout, 0, x, y)
            expected[at], latest[pattern] = latest.get(pattern, 0), at
    assert np.array_equal(chain, expected) and chain.any()


def test_only_new_text_is_searched_for_repeats():
    luma = texture(96, 160)
    luma[:32, :48] = page(32, 48)
    mixed, effort = picture_of(luma), Effort()
    likely = repeats.find_repeats(mixed, None, effort).likely
    assert likely[:2, :3].all() and not likely[3:].any() and not likely[:, 5:].any()
    assert not repeats.find_repeats(mixed, mixed, effort).likely.any()
    assert not repeats.find_repeats(picture_of(texture(96, 160)), None, effort).likely.any()


def coded(frames, preset, has_copies):
    """The bytes, and the frames that come back."""
    coding = choose_coding(Lite(), None, None, False, preset)
    coding = replace(coding, tools=replace(coding.tools, copies=has_copies))
    spans = list(encode_run(frames, shape_of(frames), Lite(), coding, threads=1, restart_at_cuts=False, preset=preset))
    return size(spans), [step.picture.to_planes(shape_of(frames)) for step in decode(shape_of(frames), coding, spans)]


@pytest.mark.parametrize("preset", PRESETS)
def test_copies_make_a_page_much_smaller_and_no_worse(preset):
    frames = [planes_of(page(160, 256))]
    (plain_bytes, plain), (copied_bytes, copied) = coded(frames, preset, False), coded(frames, preset, True)
    assert copied_bytes < 0.6 * plain_bytes and luma_psnr(frames, copied) > luma_psnr(frames, plain) - 0.5


@pytest.mark.parametrize(("right", "down"), [(0, 150), (0, -122), (134, 0)])
def test_a_scroll_beyond_the_coarse_search_is_found(right, down):
    whole = page(720, 720)
    target, source = (
        pyramid_of(picture_of(whole[y : y + 384, x : x + 384])) for x, y in ((160 + right, 160 + down), (160, 160))
    )
    vectors, errors = coarse.coarse_search(target, source, 2)
    wanted = vector(4 * right, 4 * down)
    assert (vectors == wanted).mean() < 0.2
    scroll.follow_scroll(target[0], source[0], vectors, errors, Effort())
    assert (vectors == wanted).mean() > 0.5


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("ink", [30, 160, 205])
def test_copies_do_not_turn_digits_into_ones_like_them(preset, ink):
    """Scanners that copy glyphs have printed 8 for 6. Dark lines invite copies; the faintest smudge even without."""
    cells = [Image.new("L", (7, 12)) for _ in range(10)]
    for digit, cell in enumerate(cells):
        ImageDraw.Draw(cell).text((0, -1), str(digit), 255, ImageFont.load_default(10))
    digits, depths = np.random.default_rng(0).integers(0, 10, (16, 32)), np.tile([205, 235 - ink], 8)
    glyphs = 235 - np.array(cells) / 255 * depths[:, None, None, None]  # [line, digit, y, x]
    frames = [planes_of(glyphs[np.arange(16)[:, None], digits].swapaxes(1, 2).reshape(192, 224))]

    def misread(has_copies):
        shown = coded(frames, preset, has_copies)[1][0][0].reshape(16, 12, 32, 7).swapaxes(1, 2)
        return np.count_nonzero(np.square(shown[:, :, None] - glyphs[:, None]).sum((3, 4)).argmin(2) != digits)

    assert misread(True) <= 2 * misread(False)
