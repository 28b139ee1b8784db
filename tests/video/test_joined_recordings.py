"""All streams share one clock, across gaps, jumps and joins."""

from fractions import Fraction

import av
import numpy as np
import pytest
from clips import Unseekable, assert_shows, make_clip, noisy, pictures, read, tone
from listening import bursts, codec_round_trip, joined, tone_seconds

from adatok_cli.core.media import Frame, Packet
from adatok_cli.video.reader import VideoReader

SIZE = (32, 32)


def recording(path, seconds=2, *, start=1, sound="mp2", pid=None, codec="libx264", **more):
    """At 10 frames a second. A burst of sound goes with its frame 10."""
    extras = [tone(sound, seconds=seconds, start=start, layout="stereo")] if sound else []
    ticks = range(round(10 * start), round(10 * (start + seconds)))
    muxer = ({"mpegts_start_pid": str(pid)} if pid else {}) | more.pop("muxer", {})
    extras += more.pop("extras", [])
    return make_clip(path, codec=codec, size=SIZE, ticks=ticks, extras=extras, muxer=muxer, **more)


def assert_whole_and_in_sync(target, parts):
    counts = [round(10 * part.get("seconds", 2)) for part in parts]
    frames = pictures(target)
    assert len(frames) == sum(counts)
    times, firsts = np.array([frame.time for frame in frames]), np.cumsum([0, *counts])
    assert 0.09 < np.diff(times).min() <= np.diff(times).max() < 0.2
    heard = [(first, count) for first, count, part in zip(firsts, counts, parts, strict=False) if part.get("sound", 1)]
    assert bursts(target) == pytest.approx([times[first + 10] for first, count in heard if count > 11], abs=0.015)
    assert tone_seconds(target) == pytest.approx(sum(count for _, count in heard) / 10, abs=0.12 * len(parts))


JOINS = {
    "the same twice": [{}, {}],
    "short, then long": [{"seconds": 0.4}, {"seconds": 14}],
    "long, then short": [{"seconds": 14}, {"seconds": 1.5}],
    "single frames between": [{}, {"seconds": 0.1}, {"seconds": 0.1}, {}],
    "an hour on": [{}, {"start": 3600}],
    "back across the demuxer's own wrap": [{"start": 62}, {"seconds": 4}],
    "other ids": [{}, {"pid": 0x200}, {}],
    "other ids, all short": [{"seconds": 0.3}, {"pid": 0x200, "seconds": 0.1}, {"pid": 0x300}],
    "other tables": [{}, {"pid": 0x200, "muxer": {"mpegts_pmt_start_pid": "99", "mpegts_service_id": "7"}}],
    "other codecs": [{}, {"codec": "mpeg2video", "sound": "ac3"}, {"sound": "aac"}],
    "silent first": [{"sound": None}, {}],
    "silent between": [{}, {"sound": None}, {}],
}


@pytest.mark.parametrize("name", JOINS)
def test_joined_transport_streams_come_back_whole_and_in_sync(tmp_path, name):
    parts = [recording(tmp_path / f"{n}.ts", **dict(part)) for n, part in enumerate(JOINS[name])]
    target, notices = codec_round_trip(joined(*parts))
    assert_whole_and_in_sync(target, JOINS[name])
    assert "not kept" not in notices


@pytest.mark.parametrize("suffix", [".mpg", ".vob", ".m2ts"])
@pytest.mark.parametrize(
    "parts", [[{"seconds": 0.5}, {}, {}], [{"sound": None}, {"sound": "ac3"}, {"codec": "libx264", "sound": "ac3"}]]
)
def test_other_formats_can_be_joined_too(tmp_path, suffix, parts):
    files = [recording(tmp_path / f"{n}{suffix}", **{"codec": "mpeg2video"} | part) for n, part in enumerate(parts)]
    assert_whole_and_in_sync(codec_round_trip(joined(*files), ".mkv")[0], parts)


def test_flv_recordings_can_be_joined(tmp_path):
    parts = [{"seconds": 0.5, "sound": "aac"}, {"sound": "libmp3lame"}, {"sound": "aac"}]
    files = [recording(tmp_path / f"{n}.flv", **part) for n, part in enumerate(parts)]
    assert_whole_and_in_sync(codec_round_trip(joined(*files))[0], parts)


@pytest.mark.parametrize(("name", "codec"), [("a.mpg", "mp2"), ("a.vob", "ac3")])
def test_sound_may_begin_late_in_a_program_stream(tmp_path, name, codec):
    sound = tone(codec, start=15)
    source = make_clip(tmp_path / name, 170, codec="mpeg2video", size=(192, 128), draw=noisy, extras=[sound])
    target, notices = codec_round_trip(source, encoding={"size": SIZE})
    assert (len(shown := pictures(target)), notices) == (170, "")
    assert bursts(target) == pytest.approx([shown[160].time], abs=0.015)


FRAGMENTS = {"movflags": "frag_keyframe+delay_moov"}


@pytest.mark.parametrize("as_pipe", [False, True])
@pytest.mark.parametrize(
    "muxers", [(None, None), (FRAGMENTS, FRAGMENTS), (None, {"video_track_timescale": "90000"}, FRAGMENTS)]
)
def test_mp4_files_can_be_joined(tmp_path, muxers, as_pipe):
    files = [
        recording(tmp_path / f"{n}.mp4", start=0, sound="aac", muxer=muxer or {}, options={"crf": str(20 + 5 * n)})
        for n, muxer in enumerate(muxers)
    ]
    whole = joined(*files)
    frames = read(Unseekable(whole.read_bytes()) if as_pipe else whole, "rgb")[1]
    assert_shows(frames, [*range(20)] * len(files), tolerance=9)
    if not as_pipe:
        assert_whole_and_in_sync(codec_round_trip(whole)[0], [{}] * len(files))
        assert_shows(read(whole, "rgb", start_seconds=2.45, duration_seconds=0.2)[1], [5, 6], tolerance=9)


@pytest.mark.parametrize(("suffix", "muxer"), [(".avi", {}), (".mkv", {}), (".mkv", {"live": "1"})])
@pytest.mark.parametrize("sounds", [(None, "pcm_s16le"), ("pcm_s16le", "mp2", "pcm_s16le")])
def test_avi_and_matroska_files_can_be_joined(tmp_path, suffix, muxer, sounds):
    parts = [{"sound": sound, "seconds": 2.4} for sound in sounds]  # whole frames of sound, as AVI's clock is coarse
    files = [
        recording(tmp_path / f"{n}{suffix}", start=0, codec="mpeg4", muxer=muxer, **part)
        for n, part in enumerate(parts)
    ]
    assert_whole_and_in_sync(codec_round_trip(whole := joined(*files), ".mkv")[0], parts)
    assert len(read(Unseekable(whole.read_bytes()))[1]) == 24 * len(parts)


def test_sound_does_not_drift_over_many_joins_of_avi(tmp_path):
    """Each part's sound is 16 ms longer than its pictures, which can move only by whole frames of 100 ms."""
    part = recording(tmp_path / "a.avi", start=0, codec="mpeg4")
    target, _ = codec_round_trip(joined(*[part] * 12), ".mkv")
    assert bursts(target) == pytest.approx([picture.time for picture in pictures(target)[10::20]], abs=0.065)


@pytest.mark.parametrize("suffix", [".avi", ".mkv"])
def test_joined_pcm_keeps_its_pitch_at_another_rate(tmp_path, suffix):
    sounds = [tone("pcm_s16le", rate=rate, layout="stereo") for rate in (48000, 24000)]
    files = [
        recording(tmp_path / f"{n}{suffix}", start=0, codec="mpeg4", sound=None, extras=[sound])
        for n, sound in enumerate(sounds)
    ]
    assert_whole_and_in_sync(codec_round_trip(joined(*files), ".mkv")[0], [{}, {}])


def test_a_video_that_is_attached_is_no_join(tmp_path):
    inner = recording(tmp_path / "inner.mkv", 0.5, sound=None).read_bytes()

    def attach(output):
        output.add_attachment("extra.mkv", "video/x-matroska", inner)
        return []

    source = recording(tmp_path / "a.mkv", start=0, sound=None, extras=[attach])
    assert len(read(source)[1]) == len(read(Unseekable(source.read_bytes()))[1]) == 20


def test_a_later_recordings_attachment_gets_a_notice(tmp_path):
    def attach(output):
        output.add_attachment("a.ttf", "font/ttf", b"glyphs")
        return []

    plain, rich = (recording(tmp_path / f"{n}.mkv", start=0, sound=None, extras=[attach] * n) for n in range(2))
    assert read(joined(plain, rich))[0].notices == ["what is attached to a later recording is not kept"]
    assert not read(joined(rich, rich))[0].notices


def test_wmv_files_can_be_joined(tmp_path):
    files = [recording(tmp_path / f"{n}.wmv", start=0, codec="wmv2", sound=None) for n in range(2)]
    alone, together = ([frame.planes[0] for frame in read(path)[1]] for path in (files[0], joined(*files)))
    assert np.array_equal(together, alone * 2)


def test_flv_sound_may_change_its_codec_with_no_new_header(tmp_path):
    first = recording(tmp_path / "a.flv", start=0, sound="aac", options={"bf": "0"})
    second = recording(tmp_path / "b.flv", start=2.1, sound="libmp3lame", options={"bf": "0"})
    second.write_bytes(second.read_bytes()[13:])
    target, notices = codec_round_trip(joined(first, second))
    assert_whole_and_in_sync(target, [{}, {}])
    assert "not kept" not in notices


def test_sound_may_begin_late_in_flv(tmp_path):
    silent = recording(tmp_path / "a.flv", 12, start=0, sound=None, options={"bf": "0"})
    later = recording(tmp_path / "b.flv", start=12, sound="libmp3lame", options={"bf": "0"})
    later.write_bytes(later.read_bytes()[13:])
    target, _ = codec_round_trip(whole := joined(silent, later))
    assert bursts(target) == pytest.approx([pictures(target)[130].time], abs=0.015)
    assert "a new audio track" in read(Unseekable(whole.read_bytes()))[0].notices[0]


def test_late_sound_in_a_joined_program_stream_is_kept_and_in_a_pipe_is_named(tmp_path):
    settings = {"codec": "mpeg2video", "size": (192, 128), "draw": noisy}
    silent = make_clip(tmp_path / "a.mpg", 20, **settings)
    late = make_clip(tmp_path / "b.mpg", 170, extras=[tone("mp2", start=15)], **settings)
    target, notices = codec_round_trip(joined(silent, late), encoding={"size": SIZE})
    assert (len(shown := pictures(target)), notices) == (190, "")
    assert bursts(target) == pytest.approx([shown[180].time], abs=0.015)
    assert "a new audio track" in read(Unseekable(late.read_bytes()))[0].notices[0]


def test_a_frame_under_way_where_a_new_track_begins_is_whole(tmp_path):
    source = make_clip(tmp_path / "a.ts", 60, draw=noisy, options={"crf": "1"}, extras=[tone("mp2", start=4)])
    before = [picture.to_ndarray()[:64] for picture in pictures(source)]
    data = source.read_bytes()
    packets = [data[at : at + 188] for at in range(0, len(data), 188)]
    first_sound = next(n for n, packet in enumerate(packets) if packet[1:3] == b"\x41\x01")
    mid_frame = max(n for n, packet in enumerate(packets[:first_sound]) if packet[1:3] == b"\x01\x00")
    packets.insert(mid_frame, packets.pop(first_sound))
    source.write_bytes(b"".join(packets))
    reader, frames = read(source)
    assert np.array_equal([frame.planes[0] for frame in frames], before)
    assert (len(reader.info.tracks), reader.notices) == (1, [])


def test_a_pipe_of_joined_recordings_is_read_whole(tmp_path):
    data = joined(recording(tmp_path / "a.ts"), recording(tmp_path / "b.ts", pid=0x200)).read_bytes()
    with VideoReader(Unseekable(data), pixel_format="yuv420") as reader:
        items = list(reader)
    assert sum(isinstance(item, Frame) for item in items) == 40
    assert sum(item.duration for item in items if isinstance(item, Packet)) / 90_000 == pytest.approx(4, abs=0.05)
    assert not reader.notices


def test_a_window_counts_on_the_joined_clock(tmp_path):
    source = joined(recording(tmp_path / "a.ts"), recording(tmp_path / "b.ts", pid=0x200))
    assert read(source)[0].duration_seconds == 4
    assert_shows(read(source, "rgb", start_seconds=2.5, duration_seconds=0.3)[1], [5, 6, 7], tolerance=8)


@pytest.mark.parametrize("pid", [None, 0x200])
def test_recordings_that_start_and_stop_anywhere_can_be_joined(tmp_path, pid):
    settings = {"draw": noisy, "options": {"g": "5", "bf": "0", "crf": "1", "sc_threshold": "0"}}
    first, second = recording(tmp_path / "a.ts", **settings), recording(tmp_path / "b.ts", pid=pid, **settings)
    with av.open(str(first)) as container:
        positions = [packet.pos for packet in container.demux(video=0) if packet.size]
    first.write_bytes(first.read_bytes()[: positions[18] + 2 * 188])
    second.write_bytes(second.read_bytes()[positions[2] :])
    reader, frames = read(joined(first, second), "rgb")
    assert_shows(frames[:18] + frames[-15:], [*range(18), *range(5, 20)], tolerance=9)
    assert len(frames) <= 34
    assert any("a later recording's first" in notice for notice in reader.notices)


def restamped(source, change, name="changed.ts"):
    """`change` gives a packet's shift in seconds from its kind and time, or None to drop it."""
    with av.open(str(source)) as before, av.open(str(target := source.with_name(name)), "w") as after:
        streams = [after.add_stream_from_template(stream) for stream in before.streams]
        for packet in before.demux():
            if packet.size and (shift := change(packet.stream.type, packet.pts * packet.time_base)) is not None:
                ticks = round(shift / packet.time_base)
                packet.pts, packet.dts = packet.pts + ticks, packet.dts + ticks
                packet.stream = streams[packet.stream.index]
                after.mux(packet)
    return target


@pytest.fixture(scope="module")
def long_recording(tmp_path_factory):
    """Of 20 s, with its burst at 18 s."""
    path = tmp_path_factory.mktemp("long") / "long.mkv"
    sound = tone("mp2", seconds=20, burst=18)
    return make_clip(path, 200, size=SIZE, options={"g": "10", "bf": "0", "sc_threshold": "0"}, extras=[sound])


@pytest.mark.parametrize(
    ("change", "frames", "burst"),
    [
        (lambda kind, time: None if kind == "video" and 2 <= time < 16 else 0, 60, 18),
        (lambda kind, time: None if kind == "audio" and 2 <= time < 16 else 0, 200, 18),
        (lambda kind, time: None if kind == "audio" and time < 16 else 0, 200, 18),
        (lambda _, time: None if 2 <= time < 16 else 0, 60, 4),
        (lambda _, time: None if 2 <= time < 7 else 0, 150, 18),
        (lambda _, time: 5000 if time > 4.55 else 0, 200, 18),
        (lambda *_: Fraction(1 << 33, 90_000) - 10, 200, 18),
    ],
    ids=["video", "sound", "late sound", "both", "both, briefly", "jump between key frames", "wrap"],
)
def test_a_gap_is_closed_in_all_streams_or_in_none(long_recording, change, frames, burst):
    target, notices = codec_round_trip(restamped(long_recording, change))
    shown = pictures(target)
    assert (len(shown), notices) == (frames, "")
    assert bursts(target) == pytest.approx([shown[-20].time], abs=0.015)
    assert shown[-20].time - shown[0].time == pytest.approx(burst, abs=0.06)


def readings(*seconds):
    def add(output):
        stream, packets = output.add_data_stream("klv"), [av.Packet(b"reading") for _ in seconds]
        for packet, time in zip(packets, seconds, strict=True):
            packet.stream, packet.time_base = stream, Fraction(1, 10)
            packet.pts = packet.dts = round(10 * time)
        return packets

    return add


@pytest.mark.parametrize("second", [{"start": 1}, {"start": 900}, {"start": 1, "pid": 0x200}])
def test_a_sparse_track_follows_the_others_across_a_join(tmp_path, second):
    first = recording(tmp_path / "a.ts", extras=[readings(1, 2.9)])
    later = recording(tmp_path / "b.ts", extras=[readings(second["start"], second["start"] + 1.5)], **second)
    with VideoReader(joined(first, later), pixel_format="yuv420") as reader:
        items = list(reader)
    frames = [item.pts for item in items if isinstance(item, Frame)]
    found = [item.pts for item in items if isinstance(item, Packet) and item.track == 1]
    assert found == [frames[number] for number in (0, 19, 20, 35)]
