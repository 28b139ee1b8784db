"""The kinds of ordinary file that video tools get wrong, each made here and taken through the reader and writer."""

import os
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import (
    GREEN,
    assert_shows,
    burst_seconds,
    green,
    make_clip,
    noisy,
    pattern,
    payloads,
    pictures,
    read,
    remux,
    rgb,
    round_trip,
    side_data,
    still,
    tags,
    times,
    tone,
)

from adatok_cli.core.errors import VideoError

BT709 = {"dst_colorspace": "ITU709", "dst_color_range": "MPEG"}
EITHER_FORMAT = pytest.mark.parametrize("pixel_format", ["yuv420", "rgb"])


def colour_tags(picture):
    return picture.colorspace, picture.color_primaries, picture.color_trc


def assert_green(picture, **conversion):
    assert np.abs(rgb(picture, **conversion).mean(axis=(0, 1)) - GREEN).max() < 4  # a wrong matrix or range costs 13


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_rotation_and_mirroring_are_applied_once(tmp_path, degrees, mirrored):
    target, _ = round_trip(make_clip(tmp_path / "a.mp4", 2, rotation=(degrees, mirrored)))
    upright = np.rot90(pattern(1), degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.abs(rgb(pictures(target)[1]) - upright).mean() < 4
    assert "DISPLAYMATRIX" not in pictures(target)[0].side_data


def test_a_mirror_that_only_the_first_frame_announces_holds_for_all(tmp_path):
    flip = "h264_metadata=display_orientation=insert:flip=horizontal"
    with av.open(str(make_clip(tmp_path / "a.mp4", 3))) as plain, av.open(str(tmp_path / "b.mp4"), "w") as mirrored:
        stream = mirrored.add_stream_from_template(plain.streams.video[0])
        marker = av.BitStreamFilterContext(flip, plain.streams.video[0], stream)
        for packet in [marked for coded in plain.demux() for marked in marker.filter(coded)]:
            packet.stream = stream
            mirrored.mux(packet)
    assert np.abs(rgb(read(tmp_path / "b.mp4", "rgb")[1][2]) - pattern(2)[:, ::-1]).mean() < 4


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_variable_rate_keeps_every_time_and_the_length(tmp_path, suffix):
    ticks = [0, 1, 2, 3, 4, 5, 10, 15]
    target, _ = round_trip(make_clip(tmp_path / "a.mp4", ticks=ticks, options={"bf": "0"}), suffix)
    assert times(target) == pytest.approx([tick / 10 for tick in ticks])
    with av.open(str(target)) as container:
        assert container.duration == 1_600_000


def test_a_fractional_rate_stays_a_fraction(tmp_path):
    source = make_clip(tmp_path / "a.mkv", 30, rate=Fraction(30000, 1001))
    assert read(source)[0].info.frame_rate == Fraction(30000, 1001)
    assert times(round_trip(source)[0]) == pytest.approx(times(source))
    target, notices = round_trip(source, ".y4m")
    assert b" F30000:1001 " in target.read_bytes()[:60]
    assert not notices


@EITHER_FORMAT
def test_the_colour_matrix_is_followed_and_kept(tmp_path, pixel_format):
    source = make_clip(tmp_path / "a.mp4", 1, draw=green, convert=BT709, colorspace=1, color_primaries=1, color_trc=1)
    (picture,) = pictures(round_trip(source, pixel_format=pixel_format)[0])
    assert colour_tags(picture) == (1, 1, 1)
    assert_green(picture)
    assert_green(read(source, "rgb")[1][0])


@EITHER_FORMAT
def test_untagged_hd_is_read_as_bt709_and_stays_untagged(tmp_path, pixel_format):
    source = make_clip(tmp_path / "a.y4m", 1, codec="rawvideo", size=(1280, 720), draw=green, convert=BT709)
    (picture,) = pictures(round_trip(source, pixel_format=pixel_format)[0])
    assert colour_tags(picture) == (2, 2, 2)
    assert_green(picture, src_colorspace="ITU709")
    assert_green(read(source, "rgb")[1][0])
    assert_green(pictures(round_trip(source, size=(64, 36), pixel_format=pixel_format)[0])[0])


@EITHER_FORMAT
@pytest.mark.parametrize(("name", "codec"), [("a.webm", "libvpx-vp9"), ("a.mp4", "libx264")])
def test_full_range_is_followed_and_kept(tmp_path, name, codec, pixel_format):
    full = BT709 | {"dst_color_range": "JPEG"}
    source = make_clip(tmp_path / name, 1, codec=codec, draw=green, convert=full, colorspace=1, color_range=2)
    (picture,) = pictures(round_trip(source, pixel_format=pixel_format)[0])
    assert picture.color_range == 2
    assert_green(picture)
    assert_green(read(source, "rgb")[1][0])


@EITHER_FORMAT
def test_rgb_is_converted_with_the_matrix_that_it_is_tagged_with(tmp_path, pixel_format):
    source = make_clip(tmp_path / "a.mkv", 1, codec="libx264rgb", layout="rgb24", draw=green)
    (picture,) = pictures(round_trip(source, pixel_format=pixel_format)[0])
    assert (picture.format.name, picture.colorspace) == ("yuv420p", 1)
    assert_green(picture)


@EITHER_FORMAT
@pytest.mark.parametrize("size", [(97, 65), (96, 65), (1, 1), (2, 1)])
def test_odd_sizes_come_back_exactly(tmp_path, size, pixel_format):
    source = make_clip(tmp_path / "a.mp4", 2, size=size, layout="yuv444p", options={"crf": "0"})
    target, notices = round_trip(source, pixel_format=pixel_format)
    assert (pictures(target)[0].width, pictures(target)[0].height) == size
    assert "written as 4:4:4" in notices
    assert ("4:4:4 chroma is stored as 4:2:0" in notices) == (pixel_format == "yuv420")
    assert_shows(pictures(target), range(2), tolerance=4 if size != (2, 1) else 40)  # two pixels share one colour


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".y4m"])
@pytest.mark.parametrize(("degrees", "expected"), [(0, Fraction(32, 27)), (90, Fraction(27, 32))])
def test_non_square_pixels_are_kept(tmp_path, suffix, degrees, expected):
    source = make_clip(tmp_path / "a.mp4", 2, sample_aspect_ratio=Fraction(32, 27), rotation=(degrees,))
    with av.open(str(round_trip(source, suffix)[0])) as container:
        assert container.streams.video[0].sample_aspect_ratio == expected


@EITHER_FORMAT
@pytest.mark.parametrize("transfer", [16, 18])
def test_hdr_goes_out_as_deep_hevc_that_phones_play(tmp_path, transfer, pixel_format):
    display = "master-display=G(8500,39850)B(6550,2300)R(35400,14600)WP(15635,16450)L(10000000,50)"
    options = {"preset": "ultrafast", "bf": "0", "x265-params": f"log-level=none:{display}:max-cll=1000,400"}
    hdr = {"colorspace": 9, "color_primaries": 9, "color_trc": transfer, "convert": {"dst_colorspace": "BT2020"}}
    source = make_clip(tmp_path / "a.mp4", 2, codec="libx265", layout="yuv420p10le", options=options, **hdr)
    assert read(source)[0].info.is_hdr
    target, _ = round_trip(source, pixel_format=pixel_format)
    picture = pictures(target)[0]
    assert (picture.format.name, *colour_tags(picture)) == ("yuv420p10le", 9, 9, transfer)
    assert b"hvc1" in target.read_bytes()
    assert side_data(target, "CONTENT_LIGHT_LEVEL", "2I") == (1000, 400)
    mastering = ("MASTERING_DISPLAY_METADATA", "22i")
    assert side_data(target, *mastering) == side_data(source, *mastering)
    assert_shows(pictures(target), range(2))


def test_a_recording_with_no_count_or_length_is_counted(tmp_path):
    source = make_clip(tmp_path / "a.webm", codec="libvpx-vp9", options={"deadline": "realtime"}, muxer={"live": "1"})
    reader, frames = read(source)
    assert (reader.expected_frames, reader.duration_seconds, len(frames)) == (None, None, 20)


def test_a_trimmed_file_is_healthy_and_stays_trimmed(tmp_path):
    source = remux(make_clip(tmp_path / "a.mp4", extras=[tone()]), tmp_path / "trimmed.mp4", Fraction(-6, 10))
    target, notices = round_trip(source)
    assert_shows(pictures(target), range(6, 20))
    assert burst_seconds(target) == pytest.approx(0.4, abs=0.003)
    assert not notices


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("sound_start", [9.5, 10.5])
def test_start_offsets_keep_the_sound_in_sync(tmp_path, suffix, sound_start):
    source = make_clip(tmp_path / "a.ts", ticks=range(100, 120), extras=[tone(start=sound_start)])
    target, notices = round_trip(source, suffix)
    assert times(target)[0] < 0.6
    assert burst_seconds(target) == pytest.approx(sound_start + 1 - 10, abs=0.003)
    assert not notices


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm"])
def test_sound_that_the_output_cannot_hold_is_converted(tmp_path, suffix):
    target, notices = round_trip(make_clip(tmp_path / "a.mov", extras=[tone("pcm_alaw", rate=8000)]), suffix)
    assert "audio track 1 (pcm_alaw) is converted" in notices
    assert burst_seconds(target) == pytest.approx(1, abs=0.01)


def test_every_sound_track_is_kept_and_every_other_track_is_named(tmp_path):
    extras = [tone(language="fra"), tone("ac3", language="spa"), still(cover=False), tags(timecode="01:00:00:00")]
    source = make_clip(tmp_path / "a.mov", extras=extras)
    target, notices = round_trip(source)
    for track in range(2):
        assert payloads(target, audio=track) == payloads(source, audio=track)
    with av.open(str(target)) as container:
        assert [stream.language for stream in container.streams.audio] == ["fra", "spa"]
    assert "track 3 (a second video) is not kept" in notices
    assert "track 4" not in notices
    assert read(target)[0].info.video_tags["timecode"].startswith("01:00:00:0")
    assert_shows(pictures(target), range(20))


def test_cover_art_is_not_taken_for_the_video(tmp_path):
    target, notices = round_trip(make_clip(tmp_path / "a.mp4", 3, extras=[still(cover=True)]))
    assert_shows(pictures(target), range(3))
    assert (payloads(target, video=1), notices) == (payloads(tmp_path / "a.mp4", video=1), "")
    with av.open(str(tmp_path / "song.m4a"), "w", "mp4") as song:
        song.mux(tone()(song) + still(cover=True)(song))
    with pytest.raises(VideoError, match="no video"):
        read(tmp_path / "song.m4a")


def test_a_change_of_size_is_scaled_to_the_first(tmp_path):
    first = make_clip(tmp_path / "1.ts", 5)
    second = make_clip(tmp_path / "2.ts", size=(144, 96), ticks=range(8, 13))
    (joined := tmp_path / "joined.ts").write_bytes(first.read_bytes() + second.read_bytes())
    target, notices = round_trip(joined)
    assert {(picture.width, picture.height) for picture in pictures(target)} == {(96, 64)}
    assert_shows(pictures(target), [*range(5), *range(5)])
    assert "scaled to 96x64" in notices


@pytest.mark.parametrize(("fields", "order"), [("tff", "top-first"), ("bff", "bottom-first")])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".y4m"])
def test_interlacing_is_named_and_its_flag_kept(tmp_path, fields, order, suffix):
    source = make_clip(tmp_path / "a.ts", 8, codec="mpeg2video", options={"flags": "+ildct+ilme"}, fields=fields)
    target, notices = round_trip(source, suffix)
    assert "deinterlacing" in notices
    assert pictures(target)[0].interlaced_frame
    assert read(target)[0].info.field_order == order


def test_tags_that_are_not_utf8_keep_their_bytes(tmp_path):
    source = make_clip(tmp_path / "a.avi", 2, codec="mpeg4", extras=[tags(title="caf\udce9")])
    reader, frames = read(source)
    assert (reader.info.tags["title"], len(frames)) == ("caf\udce9", 2)
    assert b"caf\xe9" in round_trip(source, ".mkv")[0].read_bytes()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts"])
def test_a_truncated_file_fails_unless_salvaged(tmp_path, name, threads):
    muxer = {"movflags": "faststart"} if name == "a.mp4" else None
    source = make_clip(tmp_path / name, draw=noisy, options={"g": "5", "bf": "0", "crf": "10"}, muxer=muxer)
    os.truncate(source, source.stat().st_size * 6 // 10 + 1)
    with pytest.raises(VideoError, match=r"truncated or corrupt after \d+ frames \([01]\.\d\d s\).*--salvage"):
        read(source, threads=threads)
    reader, frames = read(source, "rgb", salvage=True, threads=threads)
    assert 8 <= len(frames) <= 13
    assert_shows(frames[:8], range(8), tolerance=8)
    assert "s to the end" in reader.notices[-1]


@pytest.mark.parametrize("name", ["a.h264", "a.avi"])
def test_missing_or_unordered_timestamps_are_rebuilt(tmp_path, name):
    target, _ = round_trip(make_clip(tmp_path / name, options={"bf": "3", "b_strategy": "0"}))
    assert times(target) == pytest.approx(np.arange(20) / 10)
    assert_shows(pictures(target), range(20))


@pytest.mark.parametrize("count", [1, 18])
def test_any_length_comes_back_whole(tmp_path, count):
    assert_shows(pictures(round_trip(make_clip(tmp_path / "a.mp4", count))[0]), range(count))


@pytest.mark.parametrize(
    "name", ["2027-01-02T10:30:00.mp4", "concat:plain.mp4", "-a [b] %03d.mp4", os.fsdecode(b"caf\xe9.mp4")]
)
def test_any_name_is_a_local_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    make_clip("plain.mp4", 5)
    target, _ = round_trip(Path(make_clip(name, 3)))
    assert len(pictures(target)) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.mp4", "ffconcat version 1.0\nfile other.ts\n"),
        ("list.m3u8", "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nother.ts\n#EXT-X-ENDLIST\n"),
    ],
)
def test_a_playlist_is_refused_by_its_content(tmp_path, monkeypatch, name, text):
    monkeypatch.chdir(tmp_path)
    make_clip("other.ts", 2)
    (playlist := tmp_path / name).write_text(text)
    with pytest.raises(VideoError, match="is a playlist"):
        read(playlist)
    with playlist.open("rb") as stream, pytest.raises(VideoError, match="is a playlist"):
        read(stream)


def test_colour_that_a_viewer_would_guess_wrong_is_tagged_or_named(tmp_path):
    source = make_clip(tmp_path / "a.mp4", 1, convert=BT709, colorspace=1, color_primaries=12, color_trc=13)
    assert colour_tags(pictures(round_trip(source, "")[0] / "000000.png")[0])[1:] == (12, 13)
    assert "holds no colour matrix" in round_trip(source, ".y4m")[1]
