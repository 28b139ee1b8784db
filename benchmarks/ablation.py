"""The paper's ablation and its sweep of tau, with the lite backbone under --exact. Prints a Markdown table.

python benchmarks/ablation.py CLIP... [--keep-rates 0.2 0.4 0.62 0.8] [--lits small paper] [--frames 49]
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from adatok_cli.core.coding import Coding, HeldStep
from adatok_cli.lit.refill import refill_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_latents, tau_keeping
from adatok_cli.training.evaluation import psnr_db
from adatok_cli.video.reader import VideoReader

LITE = Lite()


def interpolated(held: Sequence[HeldStep]) -> list[HeldStep]:
    """Each dropped token on the straight line between the kept ones before and after it; a copy if none follows."""
    masks, latents = np.stack([step.mask for step in held]), np.stack([step.latents for step in held])
    times = np.arange(len(held))[:, None, None]
    last = np.maximum.accumulate(np.where(masks, times, 0))
    following = np.minimum.accumulate(np.where(masks, times, len(held))[::-1])[::-1]
    following = np.where(following == len(held), last, following)
    shares = ((times - last) / np.maximum(following - last, 1)).astype(np.float32)
    rows, columns = np.indices(masks.shape[1:])
    return [
        replace(step, latents=here + share[..., None] * (latents[ahead, rows, columns] - here))
        for step, here, share, ahead in zip(held, latents, shares, following, strict=True)
    ]


def measure(clip: Path, frame_count: int, keep_rate: float, lits: Sequence[str]) -> list[float]:
    """Tau, the keep rate, the PSNR of copying, then the gain of interpolation and of each LIT."""
    with VideoReader(clip, pixel_format="yuv420", audio=False) as reader:
        shape, frames = reader.info.shape, [frame.planes for frame in islice(reader.frames(), frame_count)]
    latents = np.stack(list(LITE.encode(frames, shape)))
    coding = Coding(tau_keeping(latents, keep_rate), "last-kept", "float16")
    held = held_from_latents(latents, LITE.spec, coding)
    copy_db = psnr_db(held, LITE, frames, shape)
    runs = [refill_run(held, LITE, coding, fill="lit", lit=lit, device="auto", threads=1) for lit in lits]
    gains = [psnr_db(list(steps), LITE, frames, shape) - copy_db for steps in (interpolated(held), *runs)]
    return [coding.tau, float(np.mean([step.mask for step in held])), copy_db, *gains]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--keep-rates", nargs="+", type=float, default=[0.62])
    parser.add_argument("--lits", nargs="+", default=["small", "paper"])
    parser.add_argument("--frames", type=int, default=49)
    args = parser.parse_args()
    titles = ["Clip", "τ", "Kept", "Copy, dB", "Linear", *(f"LIT {lit}" for lit in args.lits)]
    print("| " + " | ".join(titles) + " |\n" + "|---" * len(titles) + "|")
    for keep_rate in args.keep_rates:
        rows = {clip.stem: measure(clip, args.frames, keep_rate, args.lits) for clip in args.clips}
        for name, (tau, kept, copy_db, *gains) in [*rows.items(), ("mean", np.mean(list(rows.values()), 0))]:
            cells = [name, f"{tau:.3f}", f"{kept:.0%}", f"{copy_db:.2f}", *(f"{gain:+.2f}" for gain in gains)]
            print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
