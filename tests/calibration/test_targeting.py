"""A target holds on the finished file."""

import io
import os
from dataclasses import replace

import numpy as np
import pytest
from synthetic import Strided, moving_frames, video_info

from adatok_cli.calibration import targeting
from adatok_cli.calibration.estimate import calibrate
from adatok_cli.calibration.goals import GOAL_KINDS
from adatok_cli.calibration.targeting import encode_to_goal
from adatok_cli.codec.encoder import encode_file
from adatok_cli.comparison import compare
from adatok_cli.container.summary import summarize
from adatok_cli.core.errors import AdatokError, UsageError
from adatok_cli.core.media import Frame
from adatok_cli.core.settings import EncodeSettings, Goal
from adatok_cli.video.writer import VideoWriter

INFO = video_info(32, 32)


def write_clip(path, frames):
    with VideoWriter(path, INFO, suffix=".y4m", pixel_format="yuv420") as writer:
        for frame in frames:
            writer.write(frame)
    return path


def aiming(kind, value, **settings):
    return EncodeSettings(goal=Goal(kind, value), threads=1, **settings)


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """Long enough to be sampled, and busy only between the sample's eight windows."""
    random = np.random.default_rng(0)
    still = [random.integers(100, 140, (side, side), np.uint8) for side in (32, 16, 16)]

    def frame(pts):
        noise = 40 if pts % 280 < 30 else 6
        return Frame(tuple(plane + random.integers(0, noise, plane.shape, np.uint8) for plane in still), pts, 1)

    return write_clip(tmp_path_factory.mktemp("uneven") / "a.y4m", map(frame, range(1120)))


@pytest.fixture
def short(tmp_path):
    return write_clip(tmp_path / "a.y4m", moving_frames(INFO.shape, 20))


@pytest.fixture
def still(tmp_path):
    first = next(moving_frames(INFO.shape, 1))
    return write_clip(tmp_path / "a.y4m", (replace(first, pts=pts) for pts in range(20)))


@pytest.fixture
def whole_encodes(monkeypatch):
    taus = []

    def counted(source, target, settings, **options):
        taus.append(settings.tau)
        return encode_file(source, target, settings, **options)

    monkeypatch.setattr(targeting, "encode_file", counted)
    return taus


def test_a_bit_rate_that_the_sample_misjudges_is_corrected(uneven, whole_encodes):
    result = encode_to_goal(uneven, sink := io.BytesIO(), aiming("bitrate", 20_000))
    assert 8 * len(sink.getvalue()) * 25 / 1120 == pytest.approx(20_000, rel=0.05)
    assert summarize(sink.getvalue(), verify=True).frames == 1120
    assert 2 <= len(whole_encodes) <= 4 and not result.notices


def test_a_keep_rate_that_the_sample_misjudges_is_corrected(uneven, whole_encodes):
    encode_to_goal(uneven, sink := io.BytesIO(), aiming("keep_rate", 0.4, exact=True))
    assert summarize(sink.getvalue()).keep_rate == pytest.approx(0.4, abs=0.02)
    assert 2 <= len(whole_encodes) <= 4


def test_an_even_clip_is_encoded_whole_once(tmp_path, whole_encodes):
    source = write_clip(tmp_path / "a.y4m", moving_frames(INFO.shape, 1120))
    result = encode_to_goal(source, io.BytesIO(), aiming("keep_rate", 0.3, exact=True))
    assert result.summary.keep_rate == pytest.approx(0.3, abs=0.02)
    assert len(whole_encodes) == 1


def test_a_psnr_is_what_compare_measures_on_the_part_that_was_encoded(uneven, tmp_path):
    encode_to_goal(uneven, target := tmp_path / "a.adatok", aiming("psnr", 36, start_seconds=12, duration_seconds=1))
    scores = compare(uneven, target, vmaf=False)
    assert (scores.frames, scores.psnr_db) == (25, pytest.approx(36, abs=0.2))
    assert os.listdir(tmp_path) == ["a.adatok"]


def test_a_backbone_of_rgb_runs_once_and_is_scored_as_compare_does(short, tmp_path, monkeypatch, whole_encodes):
    backbone, settings = Strided(), aiming("psnr", 25, backbone="strided", exact=True)
    for module in "calibration.estimate", "calibration.targeting", "backbones":
        monkeypatch.setattr(f"adatok_cli.{module}.load_backbone", lambda *_: backbone)
    encode_to_goal(short, target := tmp_path / "a.adatok", settings)
    assert backbone.encoded_frames == 20 and len(whole_encodes) > 1
    measured = compare(short, target, targeting.DecodeSettings(backbone="strided"), vmaf=False).psnr_db
    assert calibrate([short], settings.goal, settings).chosen.psnr_db == pytest.approx(measured, abs=0.3)


@pytest.mark.parametrize(("kind", "value"), [("bitrate", 5e6), ("keep_rate", 0.5), ("psnr", 5)])
def test_a_still_that_beats_its_target_is_written_with_a_notice(still, kind, value):
    result = encode_to_goal(still, sink := io.BytesIO(), settings := aiming(kind, value))
    assert len(result.notices) == 1 and "the nearest is" in result.notices[0]
    encode_file(still, plain := io.BytesIO(), replace(settings, tau=result.summary.header.coding.tau))
    assert sink.getvalue() == plain.getvalue()  # so it is not padded


@pytest.mark.parametrize(("kind", "value"), [("bitrate", 100), ("keep_rate", 0.001), ("psnr", 99)])
def test_a_target_out_of_reach_writes_nothing(short, tmp_path, kind, value):
    (older := tmp_path / "a.adatok").write_bytes(b"older")
    for target in older, (sink := io.BytesIO()):
        with pytest.raises(AdatokError, match="out of reach; the nearest is"):
            encode_to_goal(short, target, aiming(kind, value), force=True)
    assert (older.read_bytes(), sink.getvalue()) == (b"older", b"")
    assert sorted(os.listdir(tmp_path)) == ["a.adatok", "a.y4m"]


def test_sound_that_alone_passes_the_bit_rate_fails_after_one_encode(footage, whole_encodes):
    settings = aiming("bitrate", 60_000, size=(32, 32), duration_seconds=0.5)
    with pytest.raises(AdatokError, match=r"sound.*--no-audio"):
        encode_to_goal(footage["bigbuckbunny"], io.BytesIO(), settings)
    assert len(whole_encodes) == 1
    silent = encode_to_goal(footage["bigbuckbunny"], io.BytesIO(), replace(settings, audio=False))
    assert silent.summary.bits_per_second == pytest.approx(60_000, rel=0.05)


def test_trials_are_as_private_as_the_source(short, tmp_path):
    short.chmod(0o600)
    modes = set()
    encode_to_goal(
        short,
        tmp_path / "a.adatok",
        aiming("bitrate", 40_000),
        progress=lambda *_: modes.update(path.stat().st_mode & 0o077 for path in tmp_path.iterdir()),
    )
    assert modes == {0} == {(tmp_path / "a.adatok").stat().st_mode & 0o077}


def test_a_named_pipe_is_refused_unread(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(UsageError, match="cannot be read twice"):
        encode_to_goal(pipe, io.BytesIO(), aiming("psnr", 35))


@pytest.mark.parametrize("scenes", [1, 14], ids=["a fixed camera", "unlike scenes"])
def test_a_long_clip_meets_a_vmaf_in_one_encode(tmp_path, whole_encodes, monkeypatch, scenes):
    monkeypatch.setitem(GOAL_KINDS, "vmaf", replace(GOAL_KINDS["vmaf"], checked_frames=500, trusted_from_frames=1100))
    random, info, frames = np.random.default_rng(1), video_info(48, 48), 1100
    y, x = np.ogrid[:48, :48]
    grey = np.full((24, 24), 128, np.uint8)
    with VideoWriter(source := tmp_path / "a.y4m", info, suffix=".y4m", pixel_format="yuv420") as writer:
        for scene in np.array_split(range(frames), scenes):
            ground = random.normal(128, random.uniform(3, 14), (48, 48))
            for pts in scene.tolist():
                luma = ground + 30 * np.sin((x + pts / 8) / 5) * (y > 30)
                writer.write(Frame((luma.clip(0, 255).astype(np.uint8), grey, grey), pts, 1))
    encode_to_goal(source, target := tmp_path / "a.adatok", aiming("vmaf", 90))
    assert len(whole_encodes) == 1
    assert compare(source, target, ssim=False).vmaf == pytest.approx(90, abs=1)
