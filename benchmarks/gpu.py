"""Check a device's frames against the CPU's, and time LIT and the restorer on both. Exits 1 if they disagree.

python benchmarks/gpu.py VIDEO [--device cuda] [--size 1920x1080] [--frames 33] [--lit small]
"""

import argparse
import sys
import time
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import numpy as np
import torch

from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import HeldStep
from adatok_cli.core.device import resolve_device
from adatok_cli.core.media import FrameShape
from adatok_cli.core.values import parse_size
from adatok_cli.lit.candidates import guess_run
from adatok_cli.lit.canvas import canvas_for
from adatok_cli.lit.files import load_lit, load_restorer
from adatok_cli.lit.inpaint import Inpainter
from adatok_cli.lit.restore import restore_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_frames
from adatok_cli.video.reader import VideoReader

LITE = Lite()
CODING = choose_coding(LITE, None, None, False)
MOST_LEVELS_APART, MOST_MEAN_LEVELS_APART = 2, 0.1


def timed(stage: Callable[[Sequence], object], inputs: Sequence) -> tuple[list, float]:
    """A stage's results, which end on the CPU, and its milliseconds a frame after one pass to warm up."""
    list(stage(inputs))
    started = time.perf_counter()
    results = list(stage(inputs))
    return results, 1000 * (time.perf_counter() - started) / len(inputs)


def run_on(device: torch.device, guesses: Sequence, lit_name: str) -> list[HeldStep]:
    lit, restorer = load_lit(lit_name, LITE, CODING.reference, device), load_restorer(LITE.restorer, device)
    inpainted, lit_ms = timed(lambda each: Inpainter(lit, LITE, CODING).run(each), guesses)
    restored, restorer_ms = timed(lambda each: restore_run(each, restorer, LITE.spec, CODING), inpainted)
    rate = 1000 / (lit_ms + restorer_ms)
    print(f"{device}: LIT {lit_ms:.1f} ms, restorer {restorer_ms:.1f} ms, copies included; {rate:.1f} frames/s")
    return restored


def levels(steps: Sequence[HeldStep], shape: FrameShape) -> np.ndarray:
    return np.stack([np.concatenate(step.picture.to_planes(shape), axis=None) for step in steps]).astype(np.int16)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("video", type=Path)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", type=parse_size, default=(1920, 1080))
    parser.add_argument("--frames", type=int, default=33)
    parser.add_argument("--lit", default="small")
    args = parser.parse_args()
    device = resolve_device(args.device)
    with VideoReader(args.video, pixel_format="yuv420", audio=False, size=args.size) as reader:
        shape, frames = reader.info.shape, [frame.planes for frame in islice(reader.frames(), args.frames)]
    held = held_from_frames(frames, shape, LITE, CODING)
    guesses, guess_ms = timed(lambda steps: guess_run(steps, canvas_for(LITE), LITE.spec, CODING), held)
    print(f"{shape.width}x{shape.height}, torch threads: {torch.get_num_threads()}; candidates {guess_ms:.1f} ms (CPU)")
    expected = levels(run_on(torch.device("cpu"), guesses, args.lit), shape)
    if device.type == "cpu":
        print("no GPU was compared")
        return 0
    apart = np.abs(levels(run_on(device, guesses, args.lit), shape) - expected) / 2 ** (shape.bit_depth - 8)
    print(f"{device} against cpu: at most {apart.max():.2f} 8-bit levels apart, {apart.mean():.4f} on average")
    return int(apart.max() > MOST_LEVELS_APART or apart.mean() > MOST_MEAN_LEVELS_APART)


if __name__ == "__main__":
    sys.exit(main())
