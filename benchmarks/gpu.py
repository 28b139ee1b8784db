"""Check a device's frames against the CPU's, and time LIT and the whole decode on both. Exits 1 if they disagree.

python benchmarks/gpu.py VIDEO [--device cuda] [--size 1920x1080] [--frames 129] [--lit small]
"""

import argparse
import sys
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from adatok_cli.codec.stream import choose_coding, decode_run, encode_run
from adatok_cli.core.coding import HeldStep
from adatok_cli.core.device import resolve_device
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.threads import Workers, prefetch, thread_count
from adatok_cli.core.values import parse_size
from adatok_cli.lit.refill import refill_run
from adatok_cli.lite.backbone import Lite

LITE = Lite()
CODING = choose_coding(LITE, None, None, False)
MOST_LEVELS_APART, MOST_MEAN_LEVELS_APART = 2, 0.1


def frames_a_second(stage: Callable[[], Iterable], count: int, rounds: int) -> float:
    """The median of some rounds, after one to warm up. Every result ends on the CPU."""
    seconds = []
    for _ in range(1 + rounds):
        started = time.perf_counter()
        deque(stage(), 0)
        seconds.append(time.perf_counter() - started)
    return count / float(np.median(seconds[1:]))


def compare(frames: Sequence[Planes], shape: FrameShape, device: str, lit: str, threads: int) -> bool:
    spans = list(encode_run(frames, shape, LITE, CODING, threads=threads, restart_at_cuts=False))

    def decoded() -> Iterator[HeldStep]:
        return decode_run(spans, shape, LITE.spec, CODING, threads=threads)

    def mended(steps: Iterable[HeldStep], on: str, fill: str = "lit") -> Iterator[HeldStep]:
        return refill_run(steps, LITE, CODING, fill=fill, lit=lit, device=on, threads=threads)

    def whole(on: str, fill: str) -> Iterator[Planes]:
        with prefetch(decoded(), 4) as steps, prefetch(mended(steps, on, fill), 4) as shown:
            yield from (step.picture.to_planes(shape) for step in shown)

    def levels(step: HeldStep) -> np.ndarray:
        return np.concatenate(step.picture.to_planes(shape), axis=None) / np.float32(2 ** (shape.bit_depth - 8))

    def differences(pair: tuple[HeldStep, HeldStep]) -> tuple[float, float]:
        apart = np.abs(levels(pair[0]) - levels(pair[1]))
        return apart.max(), apart.mean()

    held, count = list(decoded()), len(frames)
    kept = np.mean([step.mask.mean() for step in held])
    print(f"{count} frames of {shape.width}x{shape.height}, {kept:.1%} kept, the {lit} LIT, {threads} threads")
    print(f"without LIT: {frames_a_second(lambda: whole('cpu', 'copy'), count, 3):.0f} frames/s")
    for on, rounds in {device: 5, "cpu": 1}.items():
        alone = frames_a_second(lambda on=on: mended(held, on), count, rounds)
        together = frames_a_second(lambda on=on: whole(on, "lit"), count, rounds)
        print(f"{on}: LIT {alone:.0f} frames/s, copies included; the whole decode {together:.0f} frames/s")
    if device == "cpu":
        print("no GPU was compared")
        return True
    with Workers(threads) as workers:
        pairs = zip(mended(held, device), mended(held, "cpu"), strict=True)
        most, means = zip(*workers.map(differences, pairs, threads), strict=True)
    print(f"{device} against cpu: at most {max(most):.2f} 8-bit levels apart, {np.mean(means):.4f} on average")
    return max(most) <= MOST_LEVELS_APART and np.mean(means) <= MOST_MEAN_LEVELS_APART


def main() -> int:
    from adatok_cli.video.reader import VideoReader  # `compare` serves a machine without PyAV too

    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", type=parse_size, default=(1920, 1080))
    parser.add_argument("--frames", type=int, default=129)
    parser.add_argument("--lit", default="small")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    with VideoReader(args.video, pixel_format="yuv420", audio=False, size=args.size) as reader:
        shape, frames = reader.info.shape, [frame.planes for frame in islice(reader.frames(), args.frames)]
    return int(not compare(frames, shape, str(resolve_device(args.device)), args.lit, thread_count(args.threads)))


if __name__ == "__main__":
    sys.exit(main())
