"""A pipe cannot be read twice, so what has arrived is kept however the encoder or its producer ends."""

import io
import os
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from math import inf
from pathlib import Path

import av
import numpy as np
import pytest
from clips import make_clip

from adatok_cli.codec.encoder import encode_file
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import summarize
from adatok_cli.core.errors import CutShortError
from adatok_cli.core.output import OutputError
from adatok_cli.core.settings import EncodeSettings

ADATOK = [sys.executable, "-c", "from adatok_cli.cli import main; main()"]
FORMATS = {
    "matroska": ("libx264", {"live": "1"}),
    "mpegts": ("libx264", {}),
    "mp4": ("libx264", {"movflags": "empty_moov+frag_every_frame"}),
    "yuv4mpegpipe": ("rawvideo", {}),
}


def live_video(format_name, frames, rate=25):
    """The bytes, and for each frame where its data ends."""
    codec, muxing = FORMATS[format_name]
    noise = np.random.default_rng(0).integers(0, 40, (frames, 48, 32), np.uint8)
    with av.open(sink := io.BytesIO(), "w", format_name, container_options=muxing) as output:
        video = output.add_stream(codec, rate, width=32, height=32, pix_fmt="yuv420p")
        for index in range(frames):
            picture = av.VideoFrame.from_ndarray(noise[index] + 100, "yuv420p")
            picture.pts = index
            output.mux(video.encode(picture))
        output.mux(video.encode())
    with av.open(io.BytesIO(sink.getvalue())) as container:
        return sink.getvalue(), [packet.pos + packet.size for packet in container.demux() if packet.size]


class Producer(io.RawIOBase):
    """Gives its pieces one by one, and calls `between` each time that the encoder asks for more."""

    def __init__(self, pieces, between=lambda _: None):
        self._pieces, self._between = enumerate([*pieces, b""]), between

    def read(self, _size):
        count, piece = next(self._pieces)
        self._between(count)
        return piece


def frames_written():
    """What SIGKILL would leave."""
    for path in Path().glob("rec.adatok.*.part"):
        if path.stat().st_size:
            with ContainerReader(path, salvage=True) as reader:
                return sum(len(segment.span.pts) for segment in reader.segments() if segment.span)
    return 0


def start(*words, **options):
    def hear_signals():
        for number in signal.SIGINT, signal.SIGHUP:
            signal.signal(number, signal.SIG_DFL)

    return subprocess.Popen([*ADATOK, "encode", *words], preexec_fn=hear_signals, stderr=subprocess.PIPE, **options)


def wait_for_parts(count, process):
    while len(list(Path().glob("*.part"))) < count:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.01)


@pytest.mark.parametrize(("number", "threads"), [(signal.SIGINT, "1"), (signal.SIGTERM, "2"), (signal.SIGHUP, "2")])
def test_a_signal_finishes_the_file(number, threads):
    with start("-", "-qo", "rec.adatok", "--threads", threads, stdin=subprocess.PIPE) as process:
        process.stdin.write(live_video("yuv4mpegpipe", 200)[0])
        process.stdin.flush()
        wait_for_parts(1, process)
        if number == signal.SIGHUP:
            process.stderr.close()
        process.send_signal(number)
        process.send_signal(number)
        assert process.wait(120) == 128 + number
        if number != signal.SIGHUP:
            assert f"cut short by {number.name}; the output holds the 200 frames" in process.stderr.read().decode()
    assert os.listdir() == ["rec.adatok"]
    assert summarize(Path("rec.adatok"), verify=True).frames == 200


def test_ctrl_c_finishes_every_recording_of_a_batch():
    for name in "ab":
        os.mkfifo(name)
    with start("a", "b", "-q", "-j", "2") as process, open("a", "wb") as first, open("b", "wb") as second:
        for pipe in first, second:
            pipe.write(live_video("yuv4mpegpipe", 50)[0])
            pipe.flush()
        wait_for_parts(2, process)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        assert process.stderr.read().count(b"cut short") == 2
    assert [summarize(Path(f"{name}.adatok"), verify=True).frames for name in "ab"] == [50, 50]


@pytest.mark.parametrize("format_name", FORMATS)
def test_a_producer_that_dies_leaves_a_valid_file_and_an_error(adatok, format_name):
    data, ends = live_video(format_name, 40)
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=(data[: ends[30] - 20],), daemon=True).start()
    assert "cut short" in adatok("encode", "pipe", "-o", "rec.adatok", code=1).err
    assert 30 <= summarize(Path("rec.adatok"), verify=True).frames <= 31
    assert not encode_file(Producer([data]), Path("whole.adatok"), EncodeSettings()).notices
    assert sorted(os.listdir()) == ["pipe", "rec.adatok", "whole.adatok"]


@pytest.mark.parametrize(
    ("format_name", "rate", "settings"),
    [
        *((name, 1, EncodeSettings(threads=8)) for name in FORMATS),
        ("matroska", 5, EncodeSettings(threads=2)),
        ("matroska", 1, EncodeSettings(exact=True)),
    ],
)
def test_no_more_than_ten_seconds_are_ever_unwritten(format_name, rate, settings):
    data, ends = live_video(format_name, 30 * rate, rate)
    pieces, unwritten = [data[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)], []

    def look(arrived):
        for _ in range(100):  # a thread may be writing
            if arrived - frames_written() <= 10 * rate:
                break
            time.sleep(0.005)
        unwritten.append(min(arrived, len(ends)) - frames_written())

    result = encode_file(
        Producer(filter(None, pieces), look), Path("rec.adatok"), replace(settings, restart_seconds=inf)
    )
    assert result.summary.frames == 30 * rate
    assert max(unwritten) <= 10 * rate
    assert result.summary.restarts == 1


def test_a_host_hears_its_signals_and_stops_a_recording_only_by_raising():
    data, ends = live_video("yuv4mpegpipe", 60)
    pieces, heard = [data[: ends[29]], data[ends[29] :]], []

    def record(number):
        def signal_once(count):
            if count == 1:
                os.kill(os.getpid(), number)

        return encode_file(Producer(pieces, signal_once), Path(f"{number.name}.adatok"), EncodeSettings())

    before = signal.signal(signal.SIGHUP, handler := lambda number, _: heard.append(number))
    interrupting = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert record(signal.SIGHUP).summary.frames == 60
        with pytest.raises(KeyboardInterrupt) as stop:
            record(signal.SIGINT)
    finally:
        assert signal.signal(signal.SIGHUP, before) is handler
        assert signal.signal(signal.SIGINT, interrupting) is signal.default_int_handler
    assert heard == [signal.SIGHUP]
    assert isinstance(stop.value.__cause__, CutShortError)
    assert summarize(Path("SIGINT.adatok"), verify=True).frames == 60


def test_a_recording_that_cannot_be_put_in_place_is_kept():
    def take_the_name(count):
        if count:
            Path("rec.adatok").touch()

    data, ends = live_video("yuv4mpegpipe", 60)
    with pytest.raises(OutputError, match="decode --salvage"):
        encode_file(Producer([data[: ends[49]], data[ends[49] :]], take_the_name), Path("rec.adatok"), EncodeSettings())
    assert frames_written() == 60


def test_a_pipe_replaces_no_file_that_could_be_feeding_it(tmp_path):
    data = (source := make_clip(tmp_path / "a.mkv", 3)).read_bytes()
    with pytest.raises(OutputError, match="may be what feeds the pipe"):
        encode_file(Producer([data]), source, EncodeSettings(), force=True)
    assert source.read_bytes() == data
    for _ in range(2):
        assert encode_file(Producer([data]), tmp_path / "a.adatok", EncodeSettings(), force=True).summary.frames == 3
