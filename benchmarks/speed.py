"""Times every command on small, large, long and many inputs, against an x264 medium transcode of the same input.

    python benchmarks/speed.py CLIP [--cases second 1080p 4k long batch]

The inputs are made from CLIP by looping and scaling it. Each cell is one whole process, run once: its wall time over
x264's, then its seconds and peak memory. Needs ffmpeg on PATH, and Linux.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    size: str
    seconds: float
    copies: int = 1


RATE = 25
CASES = {
    "second": Case("640x360", 1),
    "1080p": Case("1920x1080", 4),
    "4k": Case("3840x2160", 4),
    "long": Case("320x180", 600),
    "batch": Case("176x144", 1, copies=200),
}
FFMPEG = ("ffmpeg", "-v", "error", "-y")
API_ENCODE = """
import sys; from adatok_cli import Codec
for name in sys.argv[1:]: Codec().encode_file(name, name + ".api", force=True)
"""
API_READ = """
import sys; from adatok_cli import read_tokens
for name in sys.argv[1:]: read_tokens(name, frames=16)
"""


def cost(*command: object) -> tuple[float, float]:
    """Wall seconds and peak MiB."""
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command[:3]}")
    return time.perf_counter() - started, usage.ru_maxrss / 1024


def make_videos(clip: Path, case: Case) -> list[str]:
    videos = [f"{number}.mp4" for number in range(case.copies)]
    shaping = "-t", case.seconds, "-r", RATE, "-s", case.size, "-an"
    cost(*FFMPEG, "-stream_loop", -1, "-i", clip, *shaping, "-preset", "veryfast", "-crf", 18, videos[0])
    for video in videos[1:]:
        shutil.copy(videos[0], video)
    return videos


def commands(videos: list[str], case: Case) -> dict[str, tuple[object, ...]]:
    files = [f"{video}.adatok" for video in videos]
    jobs = ("--jobs", len(os.sched_getaffinity(0))) if case.copies > 1 else ()
    decode = "adatok", "decode", *files, "-f", "-q", *jobs
    for_many = {
        "encode": ("adatok", "encode", *videos, "-f", "-q", *jobs),
        "decode to mp4": decode,
        "decode --fast to mp4": (*decode, "--fast"),
        "inspect": ("adatok", "inspect", *files),
        "calibrate --bitrate": ("adatok", "calibrate", *videos, "-q", "--bitrate", bitrate_for(case)),
        "Codec.encode_file": (sys.executable, "-c", API_ENCODE, *videos),
        "read_tokens, 16 frames": (sys.executable, "-c", API_READ, *files),
    }
    for_one = {
        "decode 0.5 s from the middle": (*decode, "--start", case.seconds * 0.49, "--duration", 0.5),
        "compare --no-vmaf --fast": ("adatok", "compare", *videos, *files, "-q", "--no-vmaf", "--fast"),
        "export": ("adatok", "export", *files, "-f", "-q"),
    }
    return for_many | (for_one if case.copies == 1 else {})


def bitrate_for(case: Case) -> int:
    """Near what footage takes at the default tau, which grows more slowly than the pixels."""
    width, height = map(int, case.size.split("x"))
    return round(20 * (width * height) ** 0.75)


def measure(clip: Path, case: Case) -> dict[str, str]:
    videos = make_videos(clip, case)
    peer_seconds = sum(cost(*FFMPEG, "-i", video, "-preset", "medium", "peer.mp4")[0] for video in videos)
    cells = {"x264 medium": f"{peer_seconds:.1f} s"}
    for name, command in commands(videos, case).items():
        seconds, peak_mib = cost(*command)
        cells[name] = f"{seconds / peer_seconds:.2f}× ({seconds:.1f} s, {peak_mib:,.0f} MiB)"
        print(f"{case.size}, x264 {peer_seconds:.1f} s: {name}: {cells[name]}", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clip", type=lambda name: Path(name).absolute())
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    args = parser.parse_args()
    columns = {}
    for name in args.cases:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns[name] = measure(args.clip, CASES[name])
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for cells in columns.values() for row in cells):
        print(f"| {row} | " + " | ".join(cells.get(row, "") for cells in columns.values()) + " |")


if __name__ == "__main__":
    main()
