from fractions import Fraction

import numpy as np
import pytest
from clips import make_clip, round_trip

from adatok_cli.codec.encoder import encode_file
from adatok_cli.comparison import compare
from adatok_cli.core.errors import VideoError
from adatok_cli.core.quality import Psnr
from adatok_cli.core.settings import DecodeSettings, EncodeSettings


@pytest.fixture
def source(tmp_path):
    return make_clip(tmp_path / "source.y4m", 6, codec="rawvideo")


@pytest.mark.parametrize(("bit_depth", "sample"), [(8, np.uint8), (10, np.uint16)])
def test_psnr_pools_errors_over_frames_and_weights_planes_six_one_one(bit_depth, sample):
    def planes(*levels):
        return tuple(np.full((4, 4), level, sample) for level in levels)

    psnr = Psnr(bit_depth)
    psnr.add(planes(9, 9, 9), planes(10, 11, 5))
    psnr.add(planes(9, 9, 9), planes(2, 7, 13))
    y, u, v = 20 * np.log10((2**bit_depth - 1) / np.array([5, 2, 4]))
    assert psnr.db == pytest.approx((6 * y + u + v) / 8)


def test_a_copy_scores_the_most_and_coarser_files_score_less(source):
    same = compare(source, source)
    assert (same.frames, same.ssim, round(same.psnr_db)) == (6, 1, 68)
    fine, coarse = (compare(source, round_trip(source, writing={"crf": crf})[0]) for crf in (15, 45))
    for name in ("bytes", "bits_per_pixel", "psnr_db", "ssim", "vmaf"):
        assert getattr(same, name) > getattr(fine, name) > getattr(coarse, name) > 0


def test_an_adatok_file_is_held_against_the_part_that_it_was_made_from(source, tmp_path):
    settings = EncodeSettings(exact=True, tau=0, start_seconds=0.2, size=(32, 32), fps=Fraction(5), threads=1)
    encode_file(source, file := tmp_path / "any name", settings)
    result = compare(source, file, DecodeSettings(fast=True, threads=1))
    assert (result.frames, result.width, result.bytes) == (2, 32, file.stat().st_size)
    assert result.psnr_db > 55
    assert result.vmaf is None  # too small


def test_another_size_depth_and_range_are_brought_to_the_sources(source, tmp_path):
    full = {"convert": {"dst_color_range": "JPEG"}, "color_range": 2}
    other = make_clip(tmp_path / "other.mkv", 6, codec="ffv1", size=(192, 128), layout="yuv420p10le", **full)
    result = compare(source, other, vmaf=False)
    assert result.psnr_db > 40
    assert "scaled to the source's 96x64" in result.notices[0]


@pytest.mark.parametrize("size", [(1, 1), (17, 16), (49, 48)])
def test_small_and_odd_frames_get_the_scores_that_apply(tmp_path, size):
    clip = make_clip(tmp_path / "a.mkv", 2, codec="ffv1", size=size)
    result = compare(clip, clip)
    assert (result.ssim is not None, result.vmaf is not None) == (size[1] >= 16, size[1] >= 48)


def test_other_lengths_and_a_missing_source_are_refused(source, tmp_path):
    with pytest.raises(VideoError, match="it ends after 4 frames"):
        compare(source, make_clip(tmp_path / "short.mp4", 4))
    with pytest.raises(VideoError, match=r"its source .*absent\.mp4"):
        compare(tmp_path / "absent.mp4", source)
