"""Sound that changes its layout, rate or codec along the way."""

import io
from dataclasses import replace
from itertools import pairwise

import av
import pytest
from clips import Unseekable, make_clip, payloads, pictures, tone
from listening import bursts, codec_round_trip, joined, tone_seconds

from adatok_cli.codec.decoder import decode_file
from adatok_cli.core.media import Packet
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.writer import VideoWriter

STEREO, SURROUND, SLOW = {"layout": "stereo"}, {"layout": "5.1"}, {"layout": "mono", "rate": 32000}


def changing(folder, codec, *forms, muxer=None):
    """A transport stream with 2 s in each form."""
    return joined(
        *(
            make_clip(folder / f"{n}.ts", size=(32, 32), extras=[tone(codec, **form)], muxer=muxer)
            for n, form in enumerate(forms)
        )
    )


def assert_all_plays(target, parts=2):
    assert tone_seconds(target) == pytest.approx(2 * parts, abs=0.11 * parts)
    assert bursts(target) == pytest.approx([picture.time for picture in pictures(target)[10::20]], abs=0.015)


def sound_of(path):
    with av.open(str(path)) as container:
        decoder = container.streams.audio[0].codec_context
        return decoder.sample_rate, decoder.channels


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".webm"])
def test_every_format_gets_the_most_channels_and_the_highest_rate(tmp_path, suffix):
    target, notices = codec_round_trip(changing(tmp_path, "aac", SLOW, SURROUND, SLOW), suffix)
    assert_all_plays(target, 3)
    assert sound_of(target) == (48000, 6)
    assert "changes along the way" in notices


@pytest.mark.parametrize(
    ("codec", "muxer"), [("mp2", None), ("libmp3lame", None), ("ac3", None), ("aac", {"mpegts_flags": "latm"})]
)
def test_every_codec_keeps_its_pitch(tmp_path, codec, muxer):
    assert_all_plays(codec_round_trip(changing(tmp_path, codec, STEREO, SLOW, muxer=muxer))[0])


@pytest.mark.parametrize("rates", [(8000, 48000), (48000, 16000)])
def test_aac_keeps_its_times_though_the_demuxer_goes_by_its_first_rate(tmp_path, rates):
    target, _ = codec_round_trip(changing(tmp_path, "aac", *({"rate": rate} for rate in rates)), ".mkv")
    frames = pictures(target)
    assert bursts(target) == pytest.approx([frames[10].time, frames[30].time], abs=0.005)
    with av.open(str(target)) as container:
        starts = [sound.time for sound in container.decode(audio=0)]
    assert sum(later - earlier < 0.02 for earlier, later in pairwise(starts)) <= 1


def test_matroska_gets_a_copy_where_each_packet_names_its_channels(tmp_path):
    source = changing(tmp_path, "ac3", STEREO, SURROUND)
    target, notices = codec_round_trip(source, ".mkv")
    assert (payloads(target, audio=0), notices) == (payloads(source, audio=0), "")


@pytest.mark.parametrize(("name", "codec"), [("a.flv", "aac"), ("a.mkv", "ac3"), ("a.mp4", "libmp3lame")])
def test_other_containers_can_change_too(tmp_path, name, codec):
    def two_tones(output):
        packets = tone(codec, rate=44100, layout="stereo")(output)
        with av.open(io.BytesIO(), "w", "matroska") as other:
            later = tone(codec, rate=32000 + 16000 * (codec == "aac"), start=2, seconds=2)(other)[2:]
            if config := later[0].stream.codec_context.extradata:
                data = av.packet.PacketSideData(
                    av.packet.packet_sidedata_type_from_literal("new_extradata"), len(config)
                )
                data.update(config)
                later[0].set_sidedata(data)
        for packet in later:
            packet.stream = packets[0].stream
        return packets + later

    assert_all_plays(codec_round_trip(make_clip(tmp_path / name, 40, size=(32, 32), extras=[two_tones]))[0])


def test_an_excerpt_may_begin_after_the_change(tmp_path):
    target, _ = codec_round_trip(changing(tmp_path, "aac", STEREO, SLOW), start_seconds=2.5)
    assert tone_seconds(target) == pytest.approx(1.5, abs=0.15)
    assert bursts(target) == pytest.approx([pictures(target)[-10].time], abs=0.015)


@pytest.mark.parametrize("codec", ["aac", "mp2", "libmp3lame", "ac3"])
def test_with_no_index_to_warn_of_it_the_rest_is_converted(tmp_path, codec):
    codec_round_trip(source := changing(tmp_path, codec, STEREO, SLOW))
    stored = Unseekable(source.with_name(f"{source.name}.adatok").read_bytes())
    decode_file(stored, target := tmp_path / "piped.mkv", DecodeSettings(fast=True, threads=1))
    assert_all_plays(target)


def test_broadcast_aac_plays_though_format_version_1_marked_no_change(tmp_path):
    with (
        VideoReader(changing(tmp_path, "aac", STEREO, SURROUND), pixel_format="yuv420") as reader,
        VideoWriter(target := tmp_path / "a.mp4", reader.info, suffix=".mp4", pixel_format="yuv420") as writer,
    ):
        for item in reader:
            writer.write(replace(item, form=None) if isinstance(item, Packet) else item)
    assert_all_plays(target)
