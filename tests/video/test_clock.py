"""Stamps that no muxer would write, and that real recordings have."""

from fractions import Fraction

import av
import pytest

from adatok_cli.core.media import Track
from adatok_cli.video.clock import VIDEO, Clock, Read

TICKS = 9000  # of a packet: a tenth of a second
TRACKS = [Track("audio", "mp2", Fraction(1, 90_000)), Track("subtitle", "dvb_subtitle", Fraction(1, 90_000))]


def retimed(video, sound, cues=(), format_name="mpegts"):
    """Each list has a stamp, in packets, or None for each moment of the file. Gives the same without the Nones."""
    reads = []
    for moment in range(len(video)):
        for lane, stamps in ((VIDEO, video), (0, sound), (1, cues)):
            if moment < len(stamps) and stamps[moment] is not None:
                packet = av.Packet(b"x")
                packet.pts = packet.dts = round(stamps[moment] * TICKS)
                packet.duration, packet.time_base, packet.is_keyframe = TICKS, TRACKS[0].time_base, True
                reads.append(Read(packet, lane, None, 0, 0, len(reads)))
    found = list(Clock(TRACKS, 0.1, format_name).retime(reads))
    return [[read.packet.pts / TICKS for read in found if read.lane == lane] for lane in (VIDEO, 0, 1)]


STEADY = list(range(400))


@pytest.mark.parametrize("shift", [-5000, 5000])
@pytest.mark.parametrize("length", [1, 20])
@pytest.mark.parametrize("lane", [0, 1])
def test_stray_stamps_in_one_stream_move_nothing(shift, length, lane):
    stray = [stamp + shift * (100 <= stamp < 100 + length) for stamp in STEADY]
    assert retimed(*[(stray, STEADY), (STEADY, stray)][lane])[:2] == [STEADY, STEADY]


def test_a_stream_that_alone_starts_again_stays_in_step():
    assert retimed(STEADY, [stamp % 200 for stamp in STEADY])[:2] == [STEADY, STEADY]


@pytest.mark.parametrize("format_name", ["mpegts", "flv"])
def test_streams_that_jump_back_a_little_apart_share_one_offset(format_name):
    video = [*range(200), *range(200)]
    sound = [None] * 5 + video[:-5]
    cues = [{150: 150, 230: 30}.get(moment) for moment in STEADY]
    assert retimed(video, sound, cues, format_name) == [STEADY, STEADY[:-5], [150, 230]]


def test_a_repeated_stamp_just_before_a_join_is_no_join():
    video = [*range(190), 189, *range(191, 200), *range(200)]
    assert retimed(video, [*range(200), *range(200)])[1] == STEADY


def test_every_wrap_is_undone():
    wrap = (1 << 33) / TICKS
    stamps = [(wrap - 100 + stamp) % wrap for stamp in STEADY]
    assert retimed(stamps, stamps)[0] == pytest.approx([wrap - 100 + stamp for stamp in STEADY], abs=1e-3)
