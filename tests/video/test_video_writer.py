import io
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from clips import (
    CUES,
    Unseekable,
    assert_shows,
    burst_seconds,
    chapters,
    make_clip,
    payloads,
    pictures,
    read,
    round_trip,
    subtitles,
    tags,
    tone,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic import moving_frames, video_info

from adatok_cli.core.errors import UsageError, VideoError
from adatok_cli.core.media import Chapter, Colour, Frame, FrameShape, Packet
from adatok_cli.core.quality import Psnr
from adatok_cli.video.encoders import CODECS
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.writer import VideoWriter, check_output


@pytest.fixture(scope="module")
def film(tmp_path_factory):
    extras = [tone(), subtitles(), chapters("One", "Two"), tags(title="Film", comment="Résumé")]
    return make_clip(tmp_path_factory.mktemp("film") / "film.mkv", extras=extras)


@pytest.fixture(scope="module")
def contents(film):
    with VideoReader(film, pixel_format="yuv420") as reader:
        return reader.info, list(reader)


def write(target, info, items, suffix=".mp4"):
    with VideoWriter(target, info, suffix=suffix, pixel_format="yuv420") as writer:
        for item in items:
            writer.write(item)
    return writer.notices


def cues(path):
    with av.open(str(path)) as container:
        return [
            (round(packet.pts * packet.time_base * 1000), round(packet.duration * packet.time_base * 1000), cue)
            for packet in container.demux(subtitles=0)
            for cue in [rect.dialogue.decode() for rect in packet.decode()]
            if cue
        ]


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_sound_subtitles_chapters_and_tags_reach_every_format(film, suffix):
    target, notices = round_trip(film, suffix)
    assert_shows(pictures(target), range(20))
    assert burst_seconds(target) == pytest.approx(1, abs=0.01)
    assert [(length, text) for _, length, text in cues(target)] == [(length, text) for _, length, text in CUES]
    assert cues(target)[0][0] == pytest.approx(200 + 1000 * pictures(target)[0].time, abs=2)
    assert ("subtitle track 2 (subrip) is converted" in notices) == (suffix != ".mkv")
    with av.open(str(target)) as container:
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["One", "Two"]
        assert {"title": "Film", "comment": "Résumé"}.items() <= {
            (name.lower(), value) for name, value in container.metadata.items()
        }


@pytest.mark.parametrize("codec", ["aac", "libopus", "libmp3lame", "ac3", "flac"])
@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_sound_is_copied_byte_for_byte(tmp_path, codec, suffix):
    source = make_clip(tmp_path / "a.mkv", 3, extras=[tone(codec, layout="stereo")])
    target, notices = round_trip(source, suffix)
    assert payloads(target, audio=0) == payloads(source, audio=0)
    assert burst_seconds(target) == pytest.approx(burst_seconds(source), abs=0.003)
    assert not notices


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "adpcm_ms"), ("a.mov", "pcm_s24le"), ("a.m2ts", "pcm_bluray"), ("a.wmv", "wmav2")]
)
def test_sound_with_parameters_outside_its_packets_is_converted(tmp_path, name, codec):
    source = make_clip(tmp_path / name, codec="mpeg2video", extras=[tone(codec, layout="stereo")])
    target, notices = round_trip(source)
    assert "is converted" in notices
    assert burst_seconds(target) == pytest.approx(burst_seconds(source), abs=0.003)


@pytest.mark.parametrize("key_interval", ["1", "100"])
def test_a_cue_that_began_before_a_window_is_kept_once(tmp_path, key_interval):
    slide = subtitles(cues=[(200, 4000, "Long"), (4300, 300, "Short")])
    source = make_clip(tmp_path / "a.mkv", 50, options={"g": key_interval}, extras=[slide])
    assert cues(round_trip(source, ".mkv", start_seconds=4)[0]) == [(0, 200, "Long"), (300, 300, "Short")]


@pytest.mark.parametrize("size", [(8, 8), (16, 16), (18, 70), (33, 17)])
def test_one_small_deep_frame_stays_deep(tmp_path, size):
    target, _ = round_trip(make_clip(tmp_path / "a.mkv", 1, codec="ffv1", layout="yuv420p10le", size=size))
    assert read(target)[0].info.shape == FrameShape(*size, 10)
    assert_shows(pictures(target), [0], tolerance=12)  # so few pixels make steep colour ramps


def test_picture_subtitles_are_kept_in_mkv_and_named_in_mp4(tmp_path):
    source = make_clip(tmp_path / "a.mkv", 2, extras=[subtitles("hdmv_pgs_subtitle")])
    assert payloads(round_trip(source, ".mkv")[0], subtitles=0) == payloads(source, subtitles=0)
    assert "left out, as mp4 cannot hold it; decode to .mkv" in round_trip(source)[1]


def test_a_phones_own_tags_survive_in_mp4(tmp_path):
    source = make_clip(tmp_path / "a.mkv", 2, extras=[tags(title="Trip", MAKE="Phone")])
    assert read(round_trip(source)[0])[0].info.tags == {"title": "Trip", "MAKE": "Phone"}


@pytest.mark.parametrize(("layout", "size"), [("yuv420p", (97, 65)), ("yuv420p10le", (96, 64))])
def test_y4m_holds_the_frames_untouched(tmp_path, layout, size):
    source = make_clip(tmp_path / "a.mkv", 3, codec="ffv1", layout=layout, size=size, extras=[tone()])
    target, notices = round_trip(source, ".y4m")
    assert "no sound" in notices
    for before, after in zip(read(source)[1], read(target)[1], strict=True):
        assert all(map(np.array_equal, before.planes, after.planes))


@pytest.mark.parametrize("pixel_format", ["yuv420", "rgb"])
def test_a_folder_gets_numbered_pngs(tmp_path, pixel_format):
    source = make_clip(tmp_path / "a.mp4", 3)
    folder, _ = round_trip(source, "", pixel_format=pixel_format)
    assert sorted(path.name for path in folder.iterdir()) == ["000000.png", "000001.png", "000002.png"]
    assert_shows(read(folder, "rgb")[1], range(3))


def test_default_mp4_adds_little_loss_to_real_footage(footage, tmp_path):
    reader, frames = read(footage["carphone_pristine"], duration_seconds=1)
    write(tmp_path / "a.mp4", reader.info, frames)
    psnr = Psnr()
    for before, after in zip(frames, read(tmp_path / "a.mp4")[1], strict=True):
        psnr.add(before.planes, after.planes)
    assert psnr.db > 45


@pytest.mark.parametrize("codec", CODECS)
def test_each_codec_can_be_chosen_and_prints_nothing(tmp_path, codec, capfd):
    target, _ = round_trip(make_clip(tmp_path / "a.mp4", 3), ".mkv", writing={"codec": codec})
    assert_shows(pictures(target), range(3))
    with av.open(str(target)) as container:
        assert container.streams.video[0].codec_context.codec.canonical_name == codec
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("suffix", [".mkv", ".mp4"])
def test_a_pipe_gets_a_playable_stream(contents, tmp_path, suffix):
    write(pipe := Unseekable(), *contents, suffix)
    (saved := tmp_path / f"a{suffix}").write_bytes(pipe.getvalue())
    assert_shows(pictures(saved), range(20))
    assert burst_seconds(saved) == pytest.approx(1, abs=0.003)


@pytest.mark.parametrize("suffix", [".mkv", ".y4m"])
def test_a_closed_pipe_is_told_apart_from_other_failures(contents, suffix):
    class Closed(Unseekable):
        def write(self, data):
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        write(Closed(), *contents, suffix)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a device that is always full")
@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".y4m"])
def test_a_full_disk_is_one_line(contents, suffix):
    with pytest.raises(VideoError, match="No space left"):
        write(Path("/dev/full"), *contents, suffix)


@pytest.mark.parametrize(
    "choice",
    [(".gif", None, None), (".mp4", "mpeg9", None), (".mp4", None, 99), (".y4m", "h264", None), (".mkv", "ffv1", 3)],
)
def test_a_wrong_choice_of_output_is_a_usage_error(choice):
    with pytest.raises(UsageError):
        check_output(*choice)


@pytest.mark.parametrize(
    "fields",
    [
        {"shape": FrameShape(0, 64)},
        {"shape": FrameShape(1 << 20, 1 << 20)},
        {"shape": FrameShape(96, 64, 9)},
        {"time_base": Fraction(0)},
        {"frame_rate": Fraction(1 << 40)},
        {"pixel_aspect": Fraction(-1)},
        {"colour": Colour(matrix=1 << 40)},
        {"colour": Colour(mastering_display=(1, 2))},
        {"tracks": ()},
    ],
)
def test_a_nonsense_description_is_refused(contents, fields):
    info, items = contents
    with pytest.raises(VideoError):
        write(io.BytesIO(), replace(info, **fields), items)


def test_a_tracks_setup_cannot_be_a_playlist(contents, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with av.open("other.mka", "w") as other:
        other.mux(tone()(other))
    info, items = contents
    track = replace(info.tracks[0], setup=b"ffconcat version 1.0\nfile other.mka\n")
    with pytest.raises(VideoError):
        write(io.BytesIO(), replace(info, tracks=(track, info.tracks[1])), items)


NUMBERS = st.integers(-3, 300) | st.sampled_from([2**31 - 1, 2**31, 2**62, -(2**62), 2**70])
RATIOS = st.builds(Fraction, NUMBERS, NUMBERS.filter(bool))
TAGS = st.dictionaries(st.sampled_from(["title", "language", "timecode", "creation_time", "", "\0"]), st.text())
CHANGES = {
    "info": {
        "time_base": RATIOS,
        "frame_rate": RATIOS,
        "pixel_aspect": RATIOS,
        "tags": TAGS,
        "video_tags": TAGS,
        "colour": st.builds(Colour, NUMBERS, NUMBERS, NUMBERS, content_light_nits=st.tuples(NUMBERS, NUMBERS)),
        "chapters": st.tuples(st.builds(Chapter, RATIOS, RATIOS, TAGS)),
    },
    "track": {
        "kind": st.sampled_from(["audio", "subtitle"]),
        "codec": st.sampled_from(["", "h264", "aac", "pcm_s16le", "subrip", "a\0"]),
        "time_base": RATIOS,
        "sample_rate": NUMBERS,
        "layout": st.sampled_from(["", "7.1", "999 channels", "x"]),
        "setup": st.binary(max_size=20),
        "disposition": NUMBERS,
        "tags": TAGS,
    },
    "packet": {"track": NUMBERS, "pts": NUMBERS, "duration": NUMBERS, "data": st.binary(max_size=20)},
    "frame": {"pts": NUMBERS, "duration": NUMBERS},
}


@settings(max_examples=150)
@given(st.data(), st.sampled_from([".mp4", ".mkv", ".webm", ".y4m"]), st.sampled_from(list(CHANGES)))
def test_whatever_a_file_says_it_gives_a_video_or_a_video_error(contents, data, suffix, part):
    info, items = contents
    names = data.draw(st.lists(st.sampled_from(list(CHANGES[part])), min_size=1, max_size=2))
    change = {name: data.draw(CHANGES[part][name]) for name in names}
    if part == "info":
        info = replace(info, **change)
    if part == "track":
        tracks = list(info.tracks)
        tracks[number] = replace(tracks[number := data.draw(st.integers(0, 1))], **change)
        info = replace(info, tracks=tuple(tracks))
    kind = {"packet": Packet, "frame": Frame}.get(part)
    items = [replace(item, **change) if type(item) is kind else item for item in items[:40]]
    with suppress(VideoError):
        write(file := io.BytesIO(), info, items, suffix)
        assert file.getvalue()


def test_the_crf_range_is_that_of_the_formats_own_codec():
    check_output(".webm", None, 60)
    with pytest.raises(UsageError, match="0 to 51"):
        check_output(".mp4", None, 60)


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize(
    "durations",
    [
        [40] * 9 + [5000],
        [5000, 3000] + [40] * 9,
        [40] * 6 + [900, 4000, 40],
        [7, 9, 8] * 4,
        [40, 700],
        [3000],
        [40] * 12,
    ],
)
def test_b_frames_leave_every_time_and_the_length_right(tmp_path, codec, durations):
    info = replace(video_info(64, 64), time_base=Fraction(1, 1000))
    starts = np.cumsum([0, *durations])
    with VideoWriter(path := tmp_path / "a.mp4", info, suffix=".mp4", pixel_format="yuv420", codec=codec) as writer:
        for frame, pts, duration in zip(moving_frames(info.shape, 12), starts.tolist(), durations, strict=False):
            writer.write(replace(frame, pts=pts, duration=duration))
    reader, frames = read(path)
    times = [(frame.pts * reader.info.time_base, frame.duration * reader.info.time_base) for frame in frames]
    assert np.array(times, float) * 1000 == pytest.approx(np.array([starts[:-1], durations]).T)
    assert reader.duration_seconds == pytest.approx(starts[-1] / 1000, abs=0.002)
