"""16-bit grey, such as depth in millimetres."""

from fractions import Fraction

import av
import numpy as np
import pytest
from clips import pictures, read, round_trip
from PIL import Image

from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.encoder import encode_file, is_current
from adatok_cli.core.errors import VideoError
from adatok_cli.core.settings import DecodeSettings, EncodeSettings

HALF_STEP = 8  # of 12 bits, in 16


def depth(index, width=65, height=47):
    """A floor, a box that moves, a hole with no reading, and the largest value."""
    y, x = np.mgrid[:height, :width]
    values = 1200 + 900 * y + 7 * x
    values[10:30, 5 + 3 * index : 25 + 3 * index] = 600
    values[2:8, 50:56], values[40:, :6] = 0, 65535
    return values.astype(np.uint16)


def depth_video(path, frames=3, **settings):
    with av.open(str(path), "w") as output:
        video = output.add_stream("ffv1", 10, width=65, height=47, pix_fmt="gray16le", **settings)
        for index in range(frames):
            output.mux(video.encode(av.VideoFrame.from_ndarray(depth(index), "gray16le")))
        output.mux(video.encode())
    return path


def worst_error(path, frames=3):
    if path.is_dir():
        found = [np.asarray(Image.open(image)) for image in sorted(path.iterdir())]
    else:
        found = [picture.to_ndarray(format="gray16le") for picture in pictures(path)]
    return np.abs(np.array(found, int) - [depth(index) for index in range(frames)]).max()


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".y4m", ""])
@pytest.mark.parametrize("value_range", [0, 1])
def test_every_default_output_keeps_twelve_bits(tmp_path, suffix, value_range):
    target, _ = round_trip(depth_video(tmp_path / "a.mkv", color_range=value_range), suffix)
    assert worst_error(target) <= HALF_STEP + 1
    again = read(target)
    assert again[0].info.is_measurement
    assert np.array_equal(again[1][2].planes[0], read(tmp_path / "a.mkv")[1][2].planes[0])


@pytest.mark.parametrize("suffix", [".png", ".tif", ".pgm"])
def test_a_folder_of_deep_grey_is_a_measurement(tmp_path, suffix):
    (folder := tmp_path / "depth").mkdir()
    for index in range(3):
        Image.fromarray(depth(index).astype(np.int32) if suffix == ".pgm" else depth(index)).save(
            folder / f"{index}{suffix}"
        )
    assert worst_error(round_trip(folder, "", fps=Fraction(10))[0]) <= HALF_STEP


def test_the_default_tau_is_fine_enough_for_depth(tmp_path):
    source, coded, settings = depth_video(tmp_path / "a.mkv", 8), tmp_path / "a.adatok", EncodeSettings(threads=1)
    encode_file(source, coded, settings)
    decode_file(coded, tmp_path / "a.mp4", DecodeSettings(threads=1))
    assert worst_error(tmp_path / "a.mp4", 8) <= 100
    assert is_current(source, coded, settings)
    assert not is_current(source, coded, EncodeSettings(tau=0.035))


def test_scaling_invents_no_values(tmp_path):
    source = depth_video(tmp_path / "a.mkv")
    whole, scaled = (read(source, size=size)[1][0].planes[0] for size in (None, (40, 30)))
    assert np.isin(scaled, whole).all()


def test_webm_is_refused_unless_a_codec_is_chosen(tmp_path):
    source = depth_video(tmp_path / "a.mkv")
    with pytest.raises(VideoError, match="12 bits"):
        round_trip(source, ".webm")
    assert "written in 8 bits" in round_trip(source, ".webm", writing={"codec": "vp9"})[1]
