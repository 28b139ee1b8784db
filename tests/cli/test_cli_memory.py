"""Work that cannot fit in memory is refused at once, with a remedy that works."""

import re
import subprocess
import sys
from ctypes import c_double
from pathlib import Path

import av
import numpy as np
import pytest

from adatok_cli.codec import memory
from adatok_cli.core import headroom
from adatok_cli.core.errors import TooLargeError

MIB = 1 << 20


def make_video(name, frames, side=512, **muxing):
    with av.open(name, "w", container_options=muxing) as output:
        video = output.add_stream("libx264", 25, {"preset": "ultrafast"}, width=side, height=side)
        picture = av.VideoFrame.from_ndarray(np.zeros((side * 3 // 2, side), np.uint8), "yuv420p")
        for picture.pts in range(frames):
            output.mux(video.encode(picture))
        output.mux(video.encode())
    return name


@pytest.fixture
def leave(monkeypatch):
    def set_free_memory(mebibytes):
        monkeypatch.setattr(memory, "ledger", memory.Ledger())
        monkeypatch.setattr(headroom, "machine_bytes", lambda: mebibytes * MIB)
        monkeypatch.setattr(headroom, "resident_bytes", lambda: MIB)

    return set_free_memory


@pytest.mark.parametrize(("name", "muxing"), [("a.mp4", {}), ("a.mkv", {"live": "1"})])
def test_only_what_cannot_fit_is_refused_and_the_remedy_works(adatok, leave, name, muxing):
    leave(60)
    adatok("encode", make_video(f"short-{name}", 17, **muxing))
    error = adatok("encode", make_video(name, 70, **muxing), code=1).err
    assert re.search(r"needs about \S+ MiB .* 512x512, and 60.0 MiB is at hand; pass --size 256x256$", error)
    assert "--size" in adatok("calibrate", name, "--psnr", 40, code=1).err
    adatok("encode", name, "--size", "256x256")
    adatok("encode", name, "--duration", 0.2, "-f")


def test_a_pipe_that_tells_no_length_is_refused_only_if_it_is_long(leave):
    from adatok_cli.codec.encoder import encode_file
    from adatok_cli.core.settings import EncodeSettings

    def encode(name):
        with subprocess.Popen(["cat", name], stdout=subprocess.PIPE) as producer:
            return encode_file(producer.stdout, Path(f"{name}.adatok"), EncodeSettings())

    leave(60)
    assert encode(make_video("short.mkv", 9, live="1")).summary.frames == 9
    with pytest.raises(TooLargeError, match="--size"):
        encode(make_video("long.mkv", 70, live="1"))


def test_decoding_comparing_and_exporting_are_refused_too(adatok, leave):
    adatok("encode", make_video("a.mp4", 64), "-o", "a.adatok")
    leave(55)
    assert adatok("decode", "a.adatok", "--threads", 1, code=1).err.endswith("pass --fast\n")
    assert adatok("compare", "a.mp4", "a.adatok", "--threads", 1, "--no-vmaf", code=1).err.endswith("pass --fast\n")
    assert adatok("export", "a.adatok", "--dense", "--threads", 1, code=1).err.endswith("pass --fill copy\n")
    adatok("decode", "a.adatok", "--threads", 1, "--fast")


def test_workers_share_the_memory_by_what_each_needs(leave):
    leave(1000)
    claims = (c_double * 3)()

    def claim(place, mebibytes):
        memory.ledger.share = headroom.Share(1000 * MIB, claims, place)
        memory.require(mebibytes * MIB, "to work", {"pass --size": 0})

    claim(0, 800)
    claim(1, 100)
    with pytest.raises(TooLargeError, match="fewer --jobs"):
        claim(2, 800)
    with pytest.raises(TooLargeError, match="--size"):
        claim(2, 5000)
    claim(2, 100)


@pytest.mark.parametrize(
    ("line", "top", "names"),
    [
        ("0::/a/b", "", ("memory.max", "memory.current", "inactive_file")),
        ("4:memory:/a/b", "memory", ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file")),
    ],
)
def test_a_limit_on_any_control_group_above_counts_and_its_caches_do_not(monkeypatch, line, top, names):
    limit, usage, cache = names
    Path("membership").write_text(f"3:cpu:/\n{line}\n")
    for group, most in ("a", 900), ("a/b", "max"):
        (folder := Path("groups", top, group)).mkdir(parents=True)
        for name, text in (limit, most), (usage, 700), ("memory.stat", f"anon 200\n{cache} 500"):
            (folder / name).write_text(f"{text}\n")
    monkeypatch.setattr(headroom, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(headroom, "_CGROUPS", Path("groups"))
    assert headroom.machine_bytes() == 700


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces them")
@pytest.mark.parametrize("limit", ["AS", "DATA"])
def test_a_limit_on_the_process_counts(limit):
    script = (
        f"import resource; resource.setrlimit(resource.RLIMIT_{limit}, (1536 << 20,) * 2);"
        "from adatok_cli.cli import main; main()"
    )
    command = [sys.executable, "-c", script, "encode", make_video("a.mp4", 1), "--size", "8192x8192", "--exact"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "needs about 1.6 GiB" in done.stderr, "--jobs" in done.stderr) == (1, True, False)
