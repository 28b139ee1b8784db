from itertools import count, islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adatok_cli.backbones import omni
from adatok_cli.backbones.diffusers_vae import FAMILIES
from adatok_cli.backbones.tiles import Tiles, blend_tiles
from adatok_cli.backbones.windows import Windows, slide

ALL_WINDOWS = [omni.WINDOWS] + [
    windows for family in FAMILIES.values() for windows in (family.windows, family.encoder_windows) if windows
]


def as_results(values):
    return [np.array([[value]], np.float32) for value in values]


@given(st.sampled_from(ALL_WINDOWS), st.integers(0, 140))
def test_every_step_comes_out_once_in_order_and_no_warm_up_shows(windows, steps):
    def run(window):
        assert len(window) <= windows.length
        is_cold = window[0] > 0
        return as_results(np.nan if is_cold and place < windows.warm_up else step for place, step in enumerate(window))

    assert [result.item() for result in slide(range(steps), run, windows)] == list(range(steps))


def test_an_endless_clip_is_read_only_a_window_ahead():
    source, windows = count(), Windows(9, warm_up=2, fade=2)
    list(islice(slide(source, as_results, windows), 100))
    assert next(source) <= 100 + windows.length + windows.hop


def test_windows_that_disagree_are_faded_frame_by_frame():
    windows = Windows(9, warm_up=2, fade=2)
    frames = np.concatenate(
        list(slide(range(30), lambda window: [np.full((4, 1), float(window[0])) for _ in window], windows))
    )
    assert np.abs(np.diff(frames, axis=0)).max() == pytest.approx(windows.hop / 9)


@given(st.integers(1, 90), st.integers(1, 90), st.sampled_from([Tiles(16), Tiles(32), omni.TILES]), st.integers(1, 3))
def test_tiles_that_agree_give_back_the_frame(rows, columns, tiles, scale):
    frame = np.random.default_rng(0).random((2, 100 * scale, 100 * scale), np.float32)

    def run(down, across):
        height, width = down.stop - down.start, across.stop - across.start
        assert max(height, width) <= tiles.largest
        assert tiles.square_multiple is None or (height == width and height % tiles.square_multiple == 0)
        return frame[:, down.start * scale : down.stop * scale, across.start * scale : across.stop * scale]

    expected = frame[:, : rows * scale, : columns * scale]
    np.testing.assert_allclose(blend_tiles(run, rows, columns, tiles), expected, atol=1e-6)


def test_tiles_that_disagree_leave_no_seam():
    def run(down, across):
        return np.full(((down.stop - down.start) * 8, (across.stop - across.start) * 8), across.start > 0, np.float32)

    line = blend_tiles(run, 4, 100, Tiles(64))[0]
    assert (line[0], line[-1]) == (0, 1)
    assert np.abs(np.diff(line)).max() < 0.02
