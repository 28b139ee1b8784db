"""Stills, data tracks, attachments and the timecode."""

from fractions import Fraction

import av
import numpy as np
import pytest
from clips import Unseekable, chapters, make_clip, payloads, read, round_trip, still, subtitles, tags
from listening import codec_round_trip

from adatok_cli.codec.decoder import decode_file
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.timecode import move

NTSC = Fraction(30000, 1001)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_the_film_is_taken_before_a_larger_still_that_is_the_default(tmp_path, name):
    def default_still(output):
        packets = still(cover=False)(output)
        packets[0].stream.disposition = av.stream.Disposition.default
        return packets

    source = make_clip(tmp_path / name, extras=[default_still])
    for given in (source, Unseekable(source.read_bytes())):
        reader, frames = read(given)
        assert (len(frames), reader.info.shape.width) == (20, 96)
        assert reader.notices == ["track 1 (a second video) is not kept"]


def data(codec):
    """One reading each half second."""

    def add(output):
        stream, packets = output.add_data_stream(codec), [av.Packet(b"reading %d" % n) for n in range(4)]
        stream.metadata["handler_name"] = "Sensors"
        stream.time_base = Fraction(1, 1000)
        for number, packet in enumerate(packets):
            packet.stream, packet.time_base = stream, Fraction(1, 2)
            packet.pts, packet.dts, packet.duration = number, number, 1
        return packets

    return add


def readings(path):
    with av.open(str(path)) as container:
        return [(float(p.pts * p.time_base), bytes(p)) for p in container.demux(data=0) if p.size]


def camera_clip(path, code, *extras):
    make_clip(path, extras=[data("bin_data"), *extras]).write_bytes(path.read_bytes().replace(b"gpmd", code))
    return path


@pytest.mark.parametrize("suffix", [".mp4", ".mov"])
@pytest.mark.parametrize("code", [b"gpmd", b"camm"])
def test_sensor_readings_come_back_under_their_own_name(tmp_path, code, suffix):
    source = camera_clip(tmp_path / "a.mp4", code, chapters("One", "Two"))
    target, notices = codec_round_trip(source, suffix)
    assert (readings(target), notices) == ([(n / 2, b"reading %d" % n) for n in range(4)], "")
    assert [(track.codec, track.tags) for track in read(target)[0].info.tracks] == [
        (code.decode(), {"handler_name": "Sensors"})
    ]


@pytest.mark.parametrize("cut", [{"start_seconds": 0.7}, {"encoding": {"start_seconds": 0.7}}])
def test_a_cut_keeps_readings_at_their_times(tmp_path, cut):
    found = readings(codec_round_trip(camera_clip(tmp_path / "a.mp4", b"gpmd"), **cut)[0])
    assert [text for _, text in found] == [b"reading 1", b"reading 2", b"reading 3"]
    assert [time for time, _ in found] == pytest.approx([0, 0.3, 0.8])


@pytest.mark.parametrize("codec", ["klv", "timed_id3"])
def test_data_that_no_output_holds_is_stored_and_named(tmp_path, codec):
    source = make_clip(tmp_path / "a.ts", extras=[data(codec)])
    assert f"data track 1 ({codec}) is left out" in codec_round_trip(source, ".mkv")[1]
    with ContainerReader(tmp_path / "a.ts.adatok") as reader:
        stored = [packet.data for segment in reader.segments() for packet in segment.packets]
    assert stored == payloads(source, data=0) != []


def attached(path):
    return [(item.name, item.mime_type, item.data) for item in read(path)[0].info.attachments]


@pytest.mark.parametrize("size", [2000, 20 << 20])
def test_a_font_comes_back_in_matroska_and_is_named_elsewhere(tmp_path, size):
    font = ("face.ttf", "font/ttf", np.random.default_rng(0).bytes(size))
    source = make_clip(tmp_path / "a.mkv", extras=[subtitles(), lambda output: output.add_attachment(*font) and []])
    target, notices = codec_round_trip(source, ".mkv", start_seconds=1)
    assert (attached(target), notices) == ([font], "")
    assert "(face.ttf); decode to .mkv" in round_trip(source, ".webm")[1]


def test_cover_art_passes_between_mp4_and_matroska(tmp_path):
    source = make_clip(tmp_path / "a.mp4", 3, extras=[still(cover=True)])
    there, notices = codec_round_trip(source, ".mkv")
    back, more_notices = codec_round_trip(there, ".mp4")
    assert attached(there) == attached(back) == [("cover.jpg", "image/jpeg", payloads(source, video=1)[0])]
    assert notices == more_notices == ""
    piped = decode_file(tmp_path / "a.mp4.adatok", Unseekable(), DecodeSettings(fast=True), suffix=".mp4")
    assert "(cover.jpg); decode to .mkv" in piped.notices[0]


@pytest.mark.parametrize(
    ("label", "frames", "rate", "new_rate", "expected"),
    [
        ("01:00:00:00", 53, 25, 25, "01:00:02:03"),
        ("23:59:59:24", 2, 25, 25, "00:00:00:01"),
        ("00:00:59;29", 1, NTSC, NTSC, "00:01:00;02"),
        ("00:09:59;29", 1, NTSC, NTSC, "00:10:00;00"),
        ("00:01:00;02", 107892, NTSC, NTSC, "01:01:00;02"),
        ("00:00:59;59", 1, 2 * NTSC, 2 * NTSC, "00:01:00;04"),
        ("00:00:59:29", 1, NTSC, NTSC, "00:01:00:00"),
        ("10:00:00:00", 90, 50, 25, "10:00:01:20"),
        ("00:01:00;04", 0, 2 * NTSC, 25, "00:01:00:01"),
        ("reel two", 5, 25, 25, "reel two"),
    ],
)
def test_a_timecode_counts_frames(label, frames, rate, new_rate, expected):
    assert move(label, frames / Fraction(rate), Fraction(rate), Fraction(new_rate)) == expected


def timecodes(path):
    info = read(path)[0].info
    return {value for name, value in [*info.tags.items(), *info.video_tags.items()] if name.lower() == "timecode"}


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
@pytest.mark.parametrize(
    ("cut", "expected"),
    [
        ({"duration_seconds": 1}, "01:00:00:05"),
        ({"start_seconds": 1.15}, "01:00:01:09"),
        ({"encoding": {"start_seconds": 1.15}}, "01:00:01:09"),
        ({"encoding": {"start_seconds": 0.2, "fps": Fraction(50)}, "start_seconds": 1}, "01:00:01:20"),
    ],
)
def test_a_cut_moves_the_timecode(tmp_path, suffix, cut, expected):
    source = make_clip(tmp_path / f"a{suffix}", 40, rate=25, size=(32, 32), extras=[tags(timecode="01:00:00:05")])
    assert timecodes(codec_round_trip(source, suffix, **cut)[0]) == {expected}


def test_a_cut_from_a_pipe_moves_the_timecode(tmp_path):
    codec_round_trip(make_clip(tmp_path / "a.mov", 40, rate=25, size=(32, 32), extras=[tags(timecode="01:00:00:05")]))
    stored = Unseekable((tmp_path / "a.mov.adatok").read_bytes())
    decode_file(stored, tmp_path / "b.mov", DecodeSettings(fast=True, start_seconds=1, threads=1))
    assert timecodes(tmp_path / "b.mov") == {"01:00:01:05"}
