import io
import math
import shutil
import tracemalloc
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import round_trip
from synthetic import Pipe, Strided, decoded, digests, encoded, file_parts, moving_frames, video_info

from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.encoder import encode_file, encode_frames, is_current
from adatok_cli.codec.runs import held_steps, step_masks
from adatok_cli.comparison import compare
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import summarize
from adatok_cli.core.coding import Tools
from adatok_cli.core.errors import UsageError, VideoError
from adatok_cli.core.media import Colour, Frame, Packet, Track
from adatok_cli.core.output import OutputError
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal
from adatok_cli.video.reader import VideoReader

INFO = video_info()
MODES = {"motion": {}, "last-kept": {"reference": "last-kept"}, "exact": {"exact": True}}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def restart_frames(data):
    return ContainerReader(data).index.entries[:, 2].tolist()


@each_mode
def test_frames_come_back_with_their_times_at_any_thread_count(mode):
    frames = [replace(frame, pts=frame.pts**2, duration=2 * frame.pts + 1) for frame in moving_frames(INFO.shape, 40)]
    data = encoded(INFO, frames, threads=1, **mode)
    assert encoded(INFO, frames, threads=3, **mode) == data
    back = decoded(data, threads=3)
    assert [(frame.pts, frame.duration) for frame in back] == [(frame.pts, frame.duration) for frame in frames]
    assert max(np.std(a.planes[0] - b.planes[0].astype(float)) for a, b in zip(frames, back, strict=True)) < 6
    assert digests(decoded(data, threads=1)) == digests(back) == digests(decoded(Pipe(data)))


@pytest.mark.parametrize(
    ("rate", "restart_seconds", "expected"),
    [(30, None, [0, 300]), (5, None, [0, 250, 500]), (5, 40, [0, 200, 400]), (30, math.inf, [0])],
)
def test_restarts_follow_the_setting(rate, restart_seconds, expected):
    info = video_info(16, 16, rate=rate)
    assert (
        restart_frames(encoded(info, moving_frames(info.shape, 520), exact=True, restart_seconds=restart_seconds))
        == expected
    )


def test_a_cut_restarts_unless_restarts_are_off():
    info = video_info(96, 64)
    frames = list(moving_frames(info.shape, 60, cut_at=37))
    assert restart_frames(encoded(info, frames)) == [0, 37]
    assert restart_frames(encoded(info, frames, restart_seconds=math.inf)) == [0]


@each_mode
@pytest.mark.parametrize("fast", [True, False])
def test_a_range_gives_the_frames_of_a_full_decode(mode, fast):
    data = encoded(INFO, moving_frames(INFO.shape, 50), restart_seconds=0.8, **mode)
    whole = digests(decoded(data, fast=fast))
    for first, count in (0, 1), (19, 2), (20, 20), (33, 99):
        assert digests(decoded(data, fast=fast, first_frame=first, frames=count)) == whole[first : first + count]


@each_mode
def test_masks_and_steps_agree_with_the_kept_counts(mode):
    data = encoded(INFO, moving_frames(INFO.shape, 45), restart_seconds=0.8, **mode)
    reader = ContainerReader(data)
    masks, steps = list(step_masks(reader, 18, 25)), list(held_steps(reader, 18, 25))
    assert [placed.step for placed in masks] == [placed.first_frame for placed in steps] == list(range(18, 43))
    assert [placed.value.sum() for placed in masks] == summarize(data).kept_counts[18:43].tolist()
    assert all((mask.value == step.value.mask).all() for mask, step in zip(masks, steps, strict=True))


@pytest.mark.parametrize("count", [1, 2, 5, 7, 77, 80])
def test_a_backbone_of_several_frames_a_step_gives_back_the_exact_count(monkeypatch, count):
    monkeypatch.setattr("adatok_cli.codec.encoder.load_backbone", lambda *_: Strided())
    monkeypatch.setattr("adatok_cli.codec.decoder.backbone_for", lambda *_: Strided())
    frames = [Frame((np.full((32, 48), 3 * number, np.uint8),) * 3, number, 1) for number in range(count)]
    data = encoded(INFO, frames, tau=0, exact=True, restart_seconds=3)
    back = decoded(data, show_mask=True)
    assert [frame.pts for frame in back] == list(range(count))
    assert digests(back[-1:]) == digests(frames[-1:])
    steps = list(held_steps(ContainerReader(data), count - 1))
    assert [(step.step + 1, step.first_frame + step.frames) for step in steps] == [(summarize(data).steps, count)]


@pytest.mark.parametrize("bit_depth", [8, 10])
def test_the_tint_covers_exactly_the_dropped_tokens(bit_depth):
    info = video_info(41, 23, bit_depth)
    data = encoded(info, moving_frames(info.shape, 4), exact=True, tau=0.1)
    mask = next(step_masks(ContainerReader(data), 3)).value
    plain, tinted = decoded(data)[3].planes[1], decoded(data, show_mask=True)[3].planes[1]
    assert 0 < mask.sum() < mask.size
    assert ((tinted == plain) == mask.repeat(8, 0).repeat(8, 1)[:12, :21]).all()
    assert (tinted >= plain).all()


def test_hdr_skips_the_networks():
    info = video_info(bit_depth=10, colour=Colour(9, 9, 16))
    data = encoded(info, moving_frames(info.shape, 5))
    assert digests(decoded(data, fast=False)) == digests(decoded(data))


def test_memory_does_not_grow_with_length_even_where_sound_outlasts_the_frames(tmp_path):
    info = video_info(64, 64, tracks=(Track("audio", "pcm_s16le", Fraction(1, 25), 48000),))

    def items(count):
        for frame in moving_frames(info.shape, count):
            yield from (frame, Packet(0, frame.pts, frame.pts, 1, bytes(8000)))
        yield from (Packet(0, pts, pts, 1, bytes(500_000)) for pts in range(count, 2 * count))

    def encode(count):
        with (tmp_path / f"{count}.adatok").open("wb") as sink:
            encode_frames(items(count), info, sink, EncodeSettings(exact=True, threads=1))

    def decode(count):
        settings = DecodeSettings(fast=True, threads=1)
        assert decode_file(tmp_path / f"{count}.adatok", tmp_path / f"{count}.y4m", settings).frames == count

    def peak_bytes(work, count):
        tracemalloc.start()
        work(count)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    for work in encode, decode:
        assert peak_bytes(work, 400) < 1.2 * peak_bytes(work, 60)


def test_a_real_clip_round_trips_through_files_and_pipes(footage, tmp_path):
    source, settings, seen = footage["carphone_pristine"], EncodeSettings(duration_seconds=1), []
    result = encode_file(source, tmp_path / "a.adatok", settings, progress=lambda *counts: seen.append(counts))
    assert (result.summary.frames, result.summary.bytes) == (30, (tmp_path / "a.adatok").stat().st_size)
    assert (seen[0], seen[-1]) == ((0, 30), (30, 30))
    decode_file(tmp_path / "a.adatok", tmp_path / "a.y4m", DecodeSettings(fast=True))
    piped = io.BytesIO()
    decode_file(Pipe((tmp_path / "a.adatok").read_bytes()), piped, DecodeSettings(fast=True), suffix=".y4m")
    assert piped.getvalue() == (tmp_path / "a.y4m").read_bytes()
    with VideoReader(tmp_path / "a.y4m", pixel_format="yuv420") as reader:
        assert digests(reader.frames()) == digests(decoded(tmp_path / "a.adatok"))


def test_only_a_complete_file_from_the_same_source_and_settings_is_current(footage, tmp_path):
    source, target = shutil.copy(footage["carphone_pristine"], tmp_path / "a.mp4"), tmp_path / "a.adatok"
    settings = EncodeSettings(exact=True, duration_seconds=0.2)
    assert not is_current(source, target, settings)
    encode_file(source, target, settings)
    assert is_current(footage["carphone_pristine"], target, replace(settings, threads=1))
    for change in {"tau": 0.5}, {"exact": False}, {"audio": False}, {"duration_seconds": 1}, {"goal": Goal("psnr", 30)}:
        assert not is_current(source, target, replace(settings, **change))

    calibrated = replace(settings, goal=Goal("psnr", 30))
    encode_file(source, target, replace(calibrated, tau=0.123), force=True)
    assert is_current(source, target, calibrated)
    with source.open("r+b") as file:
        file.seek(300_000)
        file.write(b"edit")
    assert not is_current(source, target, calibrated)
    target.write_bytes(target.read_bytes()[:-1])
    assert not is_current(footage["carphone_pristine"], target, calibrated)


def test_a_failed_or_interrupted_encode_leaves_only_the_older_file(footage, tmp_path):
    def interrupt(done, _):
        if done:
            raise KeyboardInterrupt

    (target := tmp_path / "a.adatok").write_text("older")
    source, settings = footage["carphone_pristine"], EncodeSettings(exact=True, threads=2)
    with pytest.raises(OutputError):
        encode_file(source, target, settings)
    with pytest.raises(VideoError):
        encode_file(tmp_path / "absent.mp4", target, settings, force=True)
    with pytest.raises(KeyboardInterrupt):
        encode_file(source, target, settings, force=True, progress=interrupt)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["older"]


def test_no_frames_and_falling_timestamps_are_refused():
    frames = list(moving_frames(INFO.shape, 2))
    for items in [], frames[::-1]:
        with pytest.raises(VideoError):
            encoded(INFO, items, exact=True)


@pytest.mark.parametrize(
    "wrong",
    [{"tau": -1}, {"tau": math.nan}, {"restart_seconds": 0}, {"start_seconds": -1}, {"size": (0, 9)}, {"threads": 0}],
)
def test_wrong_settings_are_refused_before_any_input_is_read(wrong):
    with pytest.raises(UsageError):
        EncodeSettings(**wrong)


def test_a_file_with_an_earlier_releases_tools_and_priors_is_current(footage, tmp_path):
    source, target, settings = footage["carphone_pristine"], tmp_path / "a.adatok", EncodeSettings(duration_seconds=0.1)
    encode_file(source, target, settings)
    with ContainerReader(target) as reader:
        header, spans = reader.header, [segment.span for segment in reader.segments() if segment.span]
    earlier = replace(header, coding=replace(header.coding, tools=Tools()), priors_hash="feed")
    target.write_bytes(b"".join(file_parts(earlier, spans)))
    assert is_current(source, target, settings)
    assert not is_current(source, target, replace(settings, tau=0.1))


def test_an_event_in_a_long_still_survives_the_default_mp4(tmp_path):
    lumas = np.full((750, 64, 64), 126, np.uint8)
    lumas[700:706], lumas[720:724, 20:26, 20:26] = 235, 150
    grey = np.full((32, 32), 128, np.uint8)
    frames = [Frame((luma, grey, grey), index, 1) for index, luma in enumerate(lumas)]
    (file := tmp_path / "a.adatok").write_bytes(encoded(video_info(64, 64), frames))
    decode_file(file, mp4 := tmp_path / "a.mp4", DecodeSettings())
    with av.open(mp4) as container:
        back = np.stack([frame.to_ndarray()[:64] for frame in container.decode(video=0)])
    held = np.stack([frame.planes[0] for frame in decoded(file, fast=False)])
    assert back[700:706].min() > 230 and back[720:724, 20:26, 20:26].mean() > 140
    assert np.abs(back.astype(int) - held).max() < 12


def test_the_default_mp4_follows_the_files_quality_unless_a_crf_is_given(footage, tmp_path):
    source = Path(shutil.copy(footage["carphone_pristine"], tmp_path))
    source, _ = round_trip(source, ".y4m", duration_seconds=2)
    fine, coarse = tmp_path / "fine.adatok", tmp_path / "coarse.adatok"
    made = encode_file(source, fine, EncodeSettings())
    encode_file(source, coarse, EncodeSettings(tau=4 * made.summary.header.coding.tau))
    for file in fine, coarse:
        decode_file(file, mp4 := file.with_suffix(".mp4"), DecodeSettings(fast=True))
        before, after = (compare(source, each, DecodeSettings(fast=True), vmaf=False) for each in (file, mp4))
        assert before.psnr_db - after.psnr_db < 0.6 and after.bytes < 4 * before.bytes + 2500  # boxes
    decode_file(coarse, chosen := tmp_path / "chosen.mp4", DecodeSettings(fast=True, crf=12))
    assert chosen.stat().st_size > 2 * mp4.stat().st_size
