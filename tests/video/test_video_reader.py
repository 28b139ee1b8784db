import os
from fractions import Fraction
from threading import Thread

import av
import numpy as np
import pytest
from clips import (
    Unseekable,
    assert_shows,
    burst_seconds,
    chapters,
    make_clip,
    noisy,
    pattern,
    pictures,
    read,
    round_trip,
    times,
    tone,
)
from hypothesis import given
from hypothesis import strategies as st

from adatok_cli.core.errors import VideoError
from adatok_cli.video.pixels import planes_of
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.source import FileSource
from adatok_cli.video.timeline import Timed, in_order


def save_image(path, pixels, layout="rgb24"):
    encoder = av.CodecContext.create("png" if path.suffix == ".png" else "mjpeg", "w")
    encoder.height, encoder.width = pixels.shape[:2]
    encoder.pix_fmt, encoder.thread_count = layout if path.suffix == ".png" else "yuvj420p", 1
    path.write_bytes(bytes(encoder.encode(av.VideoFrame.from_ndarray(pixels, layout))[0]))


def packet_positions(path):
    with av.open(str(path)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def test_a_plain_file_takes_every_default_and_its_samples_are_not_copied(tmp_path):
    source = make_clip(tmp_path / "a.mp4", 3)
    reader, frames = read(source)
    info = reader.info
    assert info == type(info)(info.shape, info.time_base, Fraction(10))
    assert (reader.notices, reader.expected_frames) == ([], 3)
    for frame, picture in zip(frames, pictures(source), strict=True):
        for ours, theirs in zip(frame.planes, planes_of(picture), strict=True):
            assert np.array_equal(ours, theirs)
            assert not ours.flags.owndata


def test_real_footage_is_read_whole(footage):
    reader, frames = read(footage["carphone_pristine"], threads=2)
    assert (len(frames), reader.notices) == (120, [])


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_a_window_has_its_frames_with_the_sound_in_sync(tmp_path, name):
    source = make_clip(tmp_path / name, 40, options={"g": "8"}, extras=[tone(start=2)])
    target, notices = round_trip(source, start_seconds=2.5, duration_seconds=1)
    assert_shows(pictures(target), range(25, 35))
    assert times(target)[0] == 0
    assert burst_seconds(target) == pytest.approx(0.5, abs=0.003)
    with av.open(str(target)) as container:
        assert container.duration == pytest.approx(1e6, abs=3e4)
    assert not notices


def test_a_window_cuts_the_chapters_and_cannot_start_past_the_end(tmp_path):
    source = make_clip(tmp_path / "a.mkv", 30, extras=[chapters("a", "b", "c")])
    found = read(source, start_seconds=1.5, duration_seconds=1)[0].info.chapters
    assert [(c.start_seconds, c.end_seconds, c.tags["title"]) for c in found] == [(0, 0.5, "b"), (0.5, 1, "c")]
    with pytest.raises(VideoError, match="no frame at or after 5 s"):
        read(source, start_seconds=5)


@pytest.mark.parametrize(("fps", "expected"), [(15, [0, 2, 4]), (30, range(6)), (60, np.arange(12) // 2)])
def test_a_new_rate_drops_or_repeats_frames(tmp_path, fps, expected):
    reader, frames = read(make_clip(tmp_path / "a.mkv", 6, rate=30), "rgb", fps=Fraction(fps))
    assert_shows(frames, expected)
    assert [frame.pts * reader.info.time_base for frame in frames] == [Fraction(n, fps) for n in range(len(frames))]


def test_a_new_size_is_upright_and_keeps_the_shape_on_screen(tmp_path):
    reader, (frame,) = read(make_clip(tmp_path / "a.mp4", 1, rotation=(90,)), size=(32, 16))
    assert frame.planes[0].shape == (16, 32)
    assert Fraction(32, 16) * reader.info.pixel_aspect == Fraction(64, 96)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_a_folder_is_read_in_the_order_of_its_numbers(tmp_path, suffix):
    for index in range(12):
        save_image(tmp_path / f"frame%d{index}{suffix}", pattern(index))
    (tmp_path / "notes.txt").write_text("not an image")
    reader, frames = read(tmp_path, "rgb", fps=Fraction(24))
    assert_shows(frames, range(12))
    assert (reader.info.frame_rate, reader.notices) == (24, [])
    assert_shows(read(tmp_path, "rgb", fps=Fraction(10), start_seconds=0.5, duration_seconds=0.2)[1], [5, 6])
    assert "--fps" in read(tmp_path)[0].notices[0]


def test_a_bad_image_is_named_or_salvaged_around(tmp_path):
    with pytest.raises(VideoError, match="no images"):
        read(tmp_path)
    for index in range(3):
        save_image(tmp_path / f"{index}.png", pattern(index))
    os.truncate(tmp_path / "1.png", 300)
    with pytest.raises(VideoError, match=r"1\.png does not decode"):
        read(tmp_path)
    reader, frames = read(tmp_path, "rgb", fps=Fraction(10), salvage=True)
    assert_shows(frames, [0, 0, 2])
    assert "from 0.10 s to 0.20 s" in reader.notices[-1]


@pytest.mark.parametrize("alpha", [255, 128])
def test_alpha_is_named_only_if_it_hides_something(tmp_path, alpha):
    save_image(tmp_path / "0.png", np.dstack([pattern(0), np.full((64, 96), alpha, np.uint8)]), "rgba")
    assert ("transparency is not kept" in read(tmp_path)[0].notices) == (alpha < 255)


def test_a_gif_keeps_its_frames_and_times(tmp_path):
    source = make_clip(tmp_path / "a.gif", codec="gif", layout="rgb8", ticks=[0, 1, 4, 5])
    target, _ = round_trip(source)
    assert times(target) == pytest.approx([0, 0.1, 0.4, 0.5])
    assert_shows(pictures(target), range(4), tolerance=25)  # 256 colours


@pytest.mark.parametrize("pixel_format", ["yuv420", "rgb"])
def test_grey_keeps_its_levels(tmp_path, pixel_format):
    source = make_clip(tmp_path / "a.mkv", 1, codec="ffv1", layout="gray")
    (before,), (after,) = pictures(source), pictures(round_trip(source, pixel_format=pixel_format)[0])
    assert np.abs(after.to_ndarray(format="rgb24")[..., 1] - before.to_ndarray().astype(float)).mean() < 1


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.y4m", "rawvideo")])
def test_a_pipe_is_read_and_its_truncation_found(tmp_path, name, codec):
    data = make_clip(tmp_path / name, codec=codec, draw=noisy, options={"crf": "1"} if codec != "rawvideo" else {})
    data = data.read_bytes()
    assert_shows(read(Unseekable(data), "rgb")[1], range(20), tolerance=8)
    with pytest.raises(VideoError, match="truncated"):
        read(Unseekable(data[: len(data) * 2 // 3]))


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_an_mp4_with_its_index_at_the_end_comes_through_a_named_pipe(tmp_path):
    data = make_clip(tmp_path / "a.mp4", draw=noisy, options={"crf": "1"}).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    Thread(target=pipe.write_bytes, args=(data,), daemon=True).start()
    assert len(read(pipe)[1]) == 20


def test_an_interrupt_while_waiting_on_a_pipe_is_not_the_end_of_the_video(tmp_path):
    data = make_clip(tmp_path / "a.y4m", codec="rawvideo").read_bytes()

    class Interrupted(Unseekable):
        def read(self, size):
            if self.tell() > len(data) // 2:
                raise KeyboardInterrupt
            return super().read(size)

    with pytest.raises(KeyboardInterrupt):
        read(Interrupted(data))


@pytest.mark.parametrize("name", ["a.mp4", "a.avi"])
def test_a_cut_between_two_packets_is_found(tmp_path, name):
    source = make_clip(tmp_path / name, codec="mpeg4", muxer={"movflags": "faststart"} if name == "a.mp4" else None)
    os.truncate(source, sum(packet_positions(source)[15]))
    with pytest.raises(VideoError, match="after 16 frames"):
        read(source)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_damage_in_the_middle_is_reported_and_salvaged_around(tmp_path, name):
    source = make_clip(tmp_path / name, draw=noisy, options={"g": "5", "bf": "0", "crf": "10", "sc_threshold": "0"})
    with source.open("r+b") as file:
        file.seek(packet_positions(source)[7][0] - 3)
        file.write(bytes(200))
    with pytest.raises(VideoError, match="truncated or corrupt"):
        read(source)
    reader, frames = read(source, "rgb", salvage=True)
    assert_shows(frames[:6], range(6), tolerance=8)
    assert_shows(frames[-5:], range(15, 20), tolerance=8)
    assert "damaged or lost from 0." in reader.notices[-1]


def test_a_broadcast_recording_may_start_and_stop_anywhere(tmp_path):
    source = make_clip(tmp_path / "a.ts", draw=noisy, options={"g": "5", "bf": "0", "crf": "5", "sc_threshold": "0"})
    data, positions = source.read_bytes(), packet_positions(source)
    source.write_bytes(data[: positions[0][0]] + data[positions[2][0] : positions[18][0] + 3 * 188])
    reader, frames = read(source, "rgb")
    assert_shows(frames[:13], range(5, 18), tolerance=8)
    assert "its first 3 frames" in reader.notices[0]
    assert "stops in the middle of a frame" in reader.notices[1]


def test_joined_recordings_play_one_after_the_other(tmp_path):
    part = make_clip(tmp_path / "part.ts", extras=[tone("mp2")]).read_bytes()
    (source := tmp_path / "a.ts").write_bytes(part + part)
    target, _ = round_trip(source)
    assert np.diff(times(target)) == pytest.approx(0.1, abs=0.03)
    second_half, _ = round_trip(target, start_seconds=times(target)[20] - 0.01)
    assert burst_seconds(second_half) == pytest.approx(1, abs=0.02)


@given(st.lists(st.integers(-50, 50), min_size=1, max_size=30))
def test_any_stamps_become_strictly_rising_with_durations_that_meet(stamps):
    frames = list(in_order((Timed(index, pts, 0) for index, pts in enumerate(stamps)), default_duration=3))
    assert [frame.picture for frame in frames] == list(range(len(stamps)))
    assert all(frame.duration > 0 for frame in frames)
    assert [frame.pts + frame.duration for frame in frames[:-1]] == [frame.pts for frame in frames[1:]]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"", "is empty"),
        (b"just some text\n" * 50, "not a video"),
        (b"YUV4MPEG2 W12000 H12000 F25:1\nFRAME\n", "limit"),
        (b"YUV4MPEG2 W16 H16 F25:1\n", "no frame"),
    ],
)
def test_what_is_no_video_gets_one_line(tmp_path, content, message):
    if content is not None:
        (tmp_path / "a.mp4").write_bytes(content)
    with pytest.raises(VideoError, match=message):
        read(tmp_path / "a.mp4")


@pytest.mark.parametrize(("suffix", "codec"), [(".ts", "libx264"), (".mpg", "mpeg2video"), (".flv", "libx264")])
def test_a_rough_start_seeks_in_formats_with_no_index(tmp_path, monkeypatch, suffix, codec):
    source = make_clip(tmp_path / f"a{suffix}", 500, codec=codec, rate=25, gop_size=10)
    decode, packets = FileSource._decode, []
    monkeypatch.setattr(FileSource, "_decode", lambda self, packet: packets.append(1) or decode(self, packet))
    with VideoReader(source, pixel_format="yuv420", start_seconds=16, duration_seconds=1, rough_start=True) as reader:
        assert len(list(reader.frames())) == 25
    assert len(packets) < 150
