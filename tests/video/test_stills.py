"""One frame as an image."""

from fractions import Fraction

import numpy as np
import pytest
from clips import Unseekable, make_clip, pattern, tone
from listening import codec_round_trip
from PIL import Image

from adatok_cli.codec.decoder import decode_file
from adatok_cli.core.errors import AdatokError
from adatok_cli.core.settings import DecodeSettings


def frame_in(image):
    """Which frame of `pattern` it shows."""
    pixels = np.asarray(Image.open(image).convert("RGB"), float)
    errors = [np.abs(pixels - pattern(index, pixels.shape[1], pixels.shape[0])).mean() for index in range(12)]
    assert min(errors) < 5
    return np.argmin(errors)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".JPEG"])
@pytest.mark.parametrize(("start", "frame"), [(None, 0), (0.7, 7), (0.65, 7), (1.1, 11)])
def test_an_image_is_the_frame_at_the_start(tmp_path, suffix, start, frame):
    source = make_clip(tmp_path / "a.mkv", 12, extras=[tone("flac")])
    image, notices = codec_round_trip(source, suffix, start_seconds=start)
    assert (frame_in(image), notices) == (frame, "")
    assert Image.open(image).format == ("PNG" if suffix == ".png" else "JPEG")


def test_a_slide_that_stays_is_shown_and_a_pipe_gives_it_too(tmp_path):
    source = make_clip(tmp_path / "a.mkv", ticks=[0, 1, 2, 3, 90, 91])
    assert frame_in(codec_round_trip(source, ".png", start_seconds=5)[0]) == 3
    pipe = Unseekable((tmp_path / "a.mkv.adatok").read_bytes())
    assert decode_file(pipe, tmp_path / "b.png", DecodeSettings(fast=True, start_seconds=5)).frames == 1
    assert frame_in(tmp_path / "b.png") == 3


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_an_image_is_upright_and_in_its_shape(tmp_path, suffix):
    source = make_clip(tmp_path / "a.mp4", 2, sample_aspect_ratio=Fraction(2), rotation=(90, False, False))
    image = Image.open(codec_round_trip(source, suffix)[0])
    assert image.size == (64, 192)
    assert np.abs(np.asarray(image, float) - np.rot90(pattern(0, 192, 64))).mean() < 5


@pytest.mark.parametrize("settings", [{"start_seconds": 9}, {"duration_seconds": 1}, {"crf": 20}])
def test_what_no_image_can_show_is_refused(tmp_path, settings):
    with pytest.raises(AdatokError, match=r"no frames in the range|leave out"):
        codec_round_trip(make_clip(tmp_path / "a.mkv", 3), ".png", **settings)
    assert not list(tmp_path.glob("*.png"))
