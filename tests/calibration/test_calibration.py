import io
import math
from dataclasses import replace

import numpy as np
import pytest
from synthetic import Strided, decoded, moving_frames, video_info

from adatok_cli.calibration.estimate import calibrate
from adatok_cli.codec.encoder import encode_file
from adatok_cli.core.errors import UsageError, VideoError
from adatok_cli.core.quality import Psnr
from adatok_cli.core.settings import EncodeSettings, Goal
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.writer import VideoWriter

SHORT = EncodeSettings(duration_seconds=1.1)


def summary_at(tau, source, settings):
    return encode_file(source, io.BytesIO(), replace(settings, tau=tau)).summary


def clip(path, frames, info):
    with VideoWriter(path, info, suffix=path.suffix, pixel_format="yuv420") as writer:
        for frame in frames:
            writer.write(frame)
    return path


@pytest.mark.parametrize("settings", [SHORT, replace(SHORT, exact=True)], ids=["motion", "exact"])
@pytest.mark.parametrize("keep_rate", [0.15, 0.62])
def test_a_keep_rate_is_met_in_few_encodes(footage, settings, keep_rate):
    found = calibrate([footage["carphone_pristine"]], Goal("keep_rate", keep_rate), settings)
    summary = summary_at(found.tau, footage["carphone_pristine"], settings)
    assert found.reached
    assert len(found.points) <= 6
    assert pytest.approx(summary.keep_rate) == found.chosen.keep_rate == pytest.approx(keep_rate, abs=0.01)
    assert summary.bytes == pytest.approx(found.estimated_bytes, abs=20)


def test_a_psnr_is_met_by_a_plain_decode(footage):
    source, sink = footage["carphone_pristine"], io.BytesIO()
    encode_file(source, sink, replace(SHORT, tau=calibrate([source], Goal("psnr", 35), SHORT).tau))
    psnr = Psnr(8, "yuv420")
    with VideoReader(source, pixel_format="yuv420") as reader:
        for frame, original in zip(decoded(sink.getvalue(), fast=False), reader.frames(), strict=False):
            psnr.add(original.planes, frame.planes)
    assert psnr.db == pytest.approx(35, abs=0.25)


def test_one_tau_gives_a_bit_rate_over_several_clips(footage):
    sources, settings = [footage["carphone_pristine"], footage["bikes"]], replace(SHORT, size=(96, 64))
    found = calibrate(sources, Goal("bitrate", 60_000), settings)
    summaries = [summary_at(found.tau, source, settings) for source in sources]
    bits_per_second = 8 * sum(each.bytes for each in summaries) / sum(each.duration_seconds for each in summaries)
    assert bits_per_second == pytest.approx(60_000, rel=0.05)
    assert found.source_bytes == sum(source.stat().st_size for source in sources)


def test_many_small_clips_give_the_same_tau_side_by_side_as_in_turn(tmp_path):
    info = video_info(32, 32)
    frames = list(moving_frames(info.shape, 12))
    sources = [clip(tmp_path / f"{number}.y4m", frames[: 2 + number % 11], info) for number in range(40)]
    alone, together = (calibrate(sources, Goal("keep_rate", 0.5), EncodeSettings(threads=n)) for n in (1, 4))
    summaries = [summary_at(alone.tau, source, EncodeSettings()) for source in sources]
    kept = np.average([each.keep_rate for each in summaries], weights=[each.total_tokens for each in summaries])
    assert alone.points == together.points
    assert kept == pytest.approx(0.5, abs=0.02)
    assert alone.total_frames == sum(each.frames for each in summaries)


def test_a_goal_out_of_reach_gives_the_nearest_point(footage):
    found = calibrate(
        [footage["carphone_pristine"]], Goal("keep_rate", 0.001), replace(SHORT, exact=True, duration_seconds=0.3)
    )
    assert not found.reached
    assert found.chosen.keep_rate == pytest.approx(1 / found.total_frames)  # the first step is always kept


def test_all_of_a_still_clip_is_kept_only_at_a_tau_of_zero(tmp_path):
    info = video_info()
    still = [replace(next(moving_frames(info.shape, 1)), pts=pts) for pts in range(5)]
    found = calibrate([clip(tmp_path / "a.y4m", still, info)], Goal("keep_rate", 1), EncodeSettings(exact=True))
    assert (found.tau, found.reached) == (0, True)


def test_a_sweep_has_quality_and_size_falling_as_tau_rises(footage):
    settings, seen = EncodeSettings(duration_seconds=0.3, size=(64, 48)), []
    found = calibrate([footage["bikes"]], Goal("keep_rate", 0.5), settings, sweep=True, progress=seen.append)
    assert set(seen) == set(found.points)
    assert found.points[-1].tau > 50 * found.points[0].tau
    assert found.points[0].psnr_db > found.points[-1].psnr_db + 10
    assert found.points[0].bits_per_second > 2 * found.points[-1].bits_per_second


@pytest.mark.parametrize("restart_seconds", [None, 1, math.inf])
def test_a_long_clip_is_sampled(tmp_path, restart_seconds):
    info, settings = video_info(), EncodeSettings(exact=True, restart_seconds=restart_seconds)
    source = clip(tmp_path / "a.y4m", moving_frames(info.shape, 1500), info)
    found = calibrate([source], Goal("keep_rate", 0.3), settings)
    summary = summary_at(found.tau, source, settings)
    assert found.sampled_frames < found.total_frames / 2
    assert found.total_frames == 1500
    assert summary.keep_rate == pytest.approx(0.3, abs=0.02)
    assert summary.bytes == pytest.approx(found.estimated_bytes, rel=0.1)


def test_a_long_clip_of_unlike_scenes_is_sampled_more_widely(tmp_path):
    info, settings = video_info(), EncodeSettings(exact=True)
    moving = list(moving_frames(info.shape, 1200))
    # Still wherever the first eight windows do not look, and for the last quarter.
    frames = [replace(moving[pts if 35 < pts % 150 < 115 else 0], pts=pts) for pts in range(1200)]
    source = clip(tmp_path / "a.y4m", frames[:900] + [replace(frames[0], pts=pts) for pts in range(900, 1200)], info)
    found = calibrate([source], Goal("keep_rate", 0.2), settings)
    assert summary_at(found.tau, source, settings).keep_rate == pytest.approx(0.2, abs=0.02)


def test_a_recording_that_ends_on_a_long_still_is_calibrated(tmp_path):
    info, settings = video_info(), EncodeSettings(exact=True)
    *frames, last = moving_frames(info.shape, 1100)
    source = clip(tmp_path / "a.mp4", [*frames, replace(last, duration=1000)], info)
    found = calibrate([source], Goal("keep_rate", 0.3), settings)
    assert summary_at(found.tau, source, settings).keep_rate == pytest.approx(0.3, abs=0.02)


def test_a_keep_rate_takes_one_pass_of_the_encoder_and_none_of_the_decoder(footage, monkeypatch):
    backbone, settings = Strided(), EncodeSettings(size=(64, 48), restart_seconds=1.5)
    for module in "calibration.estimate", "codec.encoder":
        monkeypatch.setattr(f"adatok_cli.{module}.load_backbone", lambda *_: backbone)
    found = calibrate([footage["carphone_pristine"]], Goal("keep_rate", 0.62), settings)
    assert len(found.points) > 1
    assert (backbone.encoded_frames, backbone.decoded_runs) == (120, 0)
    assert summary_at(found.tau, footage["carphone_pristine"], settings).keep_rate == pytest.approx(
        found.chosen.keep_rate
    )


def test_a_bad_clip_among_several_is_named(footage, tmp_path):
    with pytest.raises(VideoError, match=r"absent\.mp4: "):
        calibrate([footage["bikes"], tmp_path / "absent.mp4"], Goal("psnr", 35), SHORT)


@pytest.mark.parametrize(("kind", "value"), [("keep_rate", 62), ("keep_rate", 0), ("psnr", math.nan), ("bitrate", -1)])
def test_an_impossible_goal_is_refused(kind, value):
    with pytest.raises(UsageError):
        Goal(kind, value)
