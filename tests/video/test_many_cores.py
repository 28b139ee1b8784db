"""Encoders, scalers and scorers on a large machine, and what they leave behind in the host."""

import os
import sys

import pytest
from clips import assert_shows, make_clip, pictures, round_trip

from adatok_cli.comparison import compare
from adatok_cli.core.errors import VideoError
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.video.encoders import CODECS
from adatok_cli.video.writer import VideoWriter


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("threads", "size"), [(32, (96, 64)), (256, (32, 16))])
def test_any_number_of_threads_reads_scales_and_writes(tmp_path, codec, threads, size):
    source = make_clip(tmp_path / "a.mp4", 3, layout="yuv420p10le")
    target, _ = round_trip(source, ".mkv", size=size, threads=threads, writing={"codec": codec, "threads": threads})
    assert_shows(pictures(target), range(3), tolerance=6)


def test_encoders_are_kept_from_sizes_that_corrupt_their_memory(tmp_path):
    source = make_clip(tmp_path / "a.mp4", 2, layout="yuv420p10le")
    assert b" no-cutree " in round_trip(source, size=(48, 48))[0].read_bytes()  # x265 writes its settings
    with pytest.raises(VideoError, match="av1 needs 8 pixels a side"):
        round_trip(source, size=(4, 4), writing={"codec": "av1"})


def test_any_number_of_threads_scores(tmp_path):
    source, other = make_clip(tmp_path / "a.mp4", 3), make_clip(tmp_path / "b.mp4", 3, options={"crf": "35"})
    one, many = (compare(source, other, DecodeSettings(threads=threads)) for threads in (1, 256))
    assert (many.ssim, many.vmaf) == pytest.approx((one.ssim, one.vmaf))


@pytest.mark.skipif(sys.platform != "linux", reason="only there does SVT-AV1 change the policy")
def test_av1_leaves_the_scheduling_as_the_host_had_it(tmp_path, monkeypatch):
    policies, write = set(), VideoWriter.write

    def watched(writer, item):
        write(writer, item)
        policies.update(os.sched_getscheduler(int(thread)) for thread in os.listdir("/proc/self/task"))

    source, before = make_clip(tmp_path / "a.mp4", 2), os.sched_getscheduler(0)
    monkeypatch.setattr(VideoWriter, "write", watched)
    round_trip(source, writing={"codec": "av1"})
    assert policies == {before}
    assert os.sched_getscheduler(0) == before
