"""Times every command on small, large, long and many inputs, against an x264 medium transcode of the same input.

    python benchmarks/speed.py CLIP... [--cases second 1080p 4k long batch] [--rows encode calibrate] [--clock cpu]

The inputs are made from the CLIPs, which are scaled, joined and looped. Each cell is one whole process, run once: its
time over x264's, then its seconds and peak memory. Needs ffmpeg on PATH, and Linux.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple


class Case(NamedTuple):
    size: str
    seconds: float  # of each video
    videos: int = 1


class Cost(NamedTuple):
    wall: float  # seconds
    cpu: float  # seconds on all cores together, which other work on the machine disturbs less
    peak_mib: float


RATE = 25
CASES = {
    "second": Case("640x360", 1),
    "1080p": Case("1920x1080", 4),
    "4k": Case("3840x2160", 2),
    "long": Case("320x180", 600),
    "batch": Case("176x144", 1, videos=200),
}
FFMPEG = ("ffmpeg", "-v", "error", "-y")
API = "import sys, adatok_cli\nfor name in sys.argv[1:]: adatok_cli.{}"


def cost(*command: object) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen(list(map(str, command)), stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"failed: {command[:3]}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def make_videos(clips: list[Path], case: Case) -> list[str]:
    """Consecutive stretches of the joined clips, so that no two of a batch are alike until the clips run out."""
    seconds = case.seconds * case.videos
    inputs = [word for clip in clips for word in ("-i", clip)]
    shaping = "".join(f"[{n}:v]fps={RATE},scale={case.size},setsar=1,format=yuv420p[{n}];" for n in range(len(clips)))
    joining = "".join(f"[{n}]" for n in range(len(clips))) + f"concat={len(clips)}"
    cost(*FFMPEG, *inputs, "-filter_complex", shaping + joining, "-an", "-t", seconds, "joined.y4m")
    coding = "-preset", "veryfast", "-crf", 18, "-force_key_frames", f"expr:gte(t,n_forced*{case.seconds})"
    cutting = "-f", "segment", "-segment_time", case.seconds, "-segment_time_delta", 0.02, "-reset_timestamps", 1
    cost(*FFMPEG, "-stream_loop", -1, "-i", "joined.y4m", "-t", seconds, *coding, *cutting, "%d.mp4")
    return [f"{number}.mp4" for number in range(case.videos)]


def commands(videos: list[str], case: Case) -> dict[str, tuple[object, ...]]:
    """The first makes the files that the others read."""
    files = [f"{video}.adatok" for video in videos]
    jobs = ("--jobs", len(os.sched_getaffinity(0))) if case.videos > 1 else ()
    encode, decode = ("adatok", "encode", *videos, "-f", "-q", *jobs), ("adatok", "decode", *files, "-f", "-q", *jobs)
    middle = "--start", case.seconds * 0.49

    def api(call: str, names: list[str]) -> tuple[object, ...]:
        return sys.executable, "-c", API.format(call), *names

    for_many = {
        "encode": encode,
        "encode --vmaf 93": (*encode, "--output-dir", "aimed", "--vmaf", 93),
        "encode, declined at 5%": (*encode, "--output-dir", "declined", "--max-percent", 5),
        "calibrate --bitrate": ("adatok", "calibrate", *videos, "-q", "--bitrate", bitrate_for(case)),
        "compare --output-dir": ("adatok", "compare", *videos, "--output-dir", ".", "-q", *jobs),
        "decode to mp4": decode,
        "decode --fast to mp4": (*decode, "--fast"),
        "inspect": ("adatok", "inspect", *files),
        "Codec.encode_file": api("Codec().encode_file(name, name + '.api')", videos),
        "Codec.decode, 16 frames": api("Codec().decode(name, frames=16)", files),
        "read_tokens, 16 frames": api("read_tokens(name, frames=16)", files),
    }
    for_one = {
        "decode 0.5 s from the middle": (*decode, *middle, "--duration", 0.5),
        "decode a JPEG from the middle": (*decode, *middle, "-o", "frame.jpg"),
        "export": ("adatok", "export", *files, "-f", "-q"),
    }
    return for_many | (for_one if case.videos == 1 else {})


def bitrate_for(case: Case) -> int:
    """Near what footage takes at the default tau, which grows more slowly than the pixels."""
    width, height = map(int, case.size.split("x"))
    return round(20 * (width * height) ** 0.75)


def measure(clips: list[Path], case: Case, rows: list[str], clock: str) -> dict[str, str]:
    videos = make_videos(clips, case)
    peer_seconds = sum(getattr(cost(*FFMPEG, "-i", video, "-preset", "medium", "peer.mp4"), clock) for video in videos)
    cells = {"x264 medium": f"{peer_seconds:.1f} s"}
    for name, command in commands(videos, case).items():
        if name == "encode" or name.startswith(tuple(rows)):
            seconds = getattr(spent := cost(*command), clock)
            cells[name] = f"{seconds / peer_seconds:.2f}× ({seconds:.1f} s, {spent.peak_mib:,.0f} MiB)"
            print(f"{case.size}, x264 {peer_seconds:.1f} s: {name}: {cells[name]}", file=sys.stderr)
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=lambda name: Path(name).absolute())
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--rows", nargs="+", default=[""], help="only encode, and the rows that begin with these")
    parser.add_argument("--clock", choices=["wall", "cpu"], default="wall")
    args = parser.parse_args()
    columns = {}
    # The first pass compiles what has not been compiled yet, and is not shown.
    for name, case in [("", Case("64x64", 1)), *((name, CASES[name]) for name in args.cases)]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            columns[name] = measure(args.clips, case, args.rows, args.clock)
    del columns[""]
    print("| | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for row in dict.fromkeys(row for cells in columns.values() for row in cells):
        print(f"| {row} | " + " | ".join(cells.get(row, "") for cells in columns.values()) + " |")


if __name__ == "__main__":
    main()
