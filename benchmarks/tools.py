"""Switches off each of `lite`'s tools in turn, and prints the docs' table of what each gains.

    python benchmarks/tools.py CLIP... [--frames 65]

The figure is the growth in bytes at equal PSNR under the medium preset, without LIT or the container.
"""

import argparse
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
from rate_distortion import Point, cost_ratio

from adatok_cli.codec.stream import decode_run, encode_run
from adatok_cli.core.coding import Coding, Tools
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.text import printable
from adatok_cli.core.threads import thread_count
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.search.presets import PRESETS, Recipe
from adatok_cli.video.reader import VideoReader

TAU_FACTORS = (0.7, 3)
TOOLS, EFFORT = MEDIUM = PRESETS["medium"]
WITHOUT = {
    # With one step everywhere, a third of it gives about the same quality.
    "Finer steps for tokens that later frames inherit": Recipe(
        TOOLS, replace(EFFORT, inheritance_power=0, lone_scale=0.35)
    ),
    "The loop filter": Recipe(TOOLS, replace(EFFORT, filtered_levels=0)),
    "Denoising inherited frames": Recipe(TOOLS, replace(EFFORT, denoise_reach_frames=(0,) * 6)),
    "Groups of 32, not 16": Recipe(TOOLS, replace(EFFORT, group_frames=16)),
    **{
        f"`{name}`": Recipe(replace(TOOLS, **{name: off}), EFFORT)
        for name, off in vars(Tools()).items()
        if getattr(TOOLS, name) != off
    },
}


def psnr_db(frames: Iterable[Planes], decoded: Iterable[Planes]) -> float:
    """Y, U and V weighted 6:1:1."""
    errors = [
        [np.square(ours.astype(np.float32) - theirs).mean() for ours, theirs in zip(*pair, strict=True)]
        for pair in zip(frames, decoded, strict=True)
    ]
    return float(np.average(10 * np.log10(255**2 / np.mean(errors, 0).clip(0.01)), weights=(6, 1, 1)))


def point(frames: Sequence[Planes], recipe: Recipe, tau_factor: float) -> Point:
    lite, shape, threads = Lite(), FrameShape(*frames[0][0].shape[::-1]), thread_count(None)
    coding = Coding(lite.spec.default_tau * tau_factor, "motion", "blocks", recipe.tools)
    spans = list(encode_run(frames, shape, lite, coding, threads=threads, restart_at_cuts=False, effort=recipe.effort))
    decoded = (step.picture.to_planes(shape) for step in decode_run(spans, shape, lite.spec, coding, threads=threads))
    return {"psnr_db": psnr_db(frames, decoded), "bytes": sum(sum(span.part_bytes.values()) for span in spans)}


def growths(clip: Path, count: int) -> dict[str, float]:
    with VideoReader(clip, pixel_format="yuv420", audio=False) as reader:
        frames = [frame.planes for frame in islice(reader.frames(), count)]
    whole = [point(frames, MEDIUM, factor) for factor in TAU_FACTORS]
    return {
        name: cost_ratio([point(frames, recipe, factor) for factor in TAU_FACTORS], whole, "psnr_db")
        for name, recipe in WITHOUT.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path, help="of 8 bits")
    parser.add_argument("--frames", type=int, default=65, help="from the start of each clip (default: 65)")
    args = parser.parse_args()
    results = {printable(clip.stem): growths(clip, args.frames) for clip in args.clips}
    print("| Without | Mean |", " | ".join(results), "|\n" + "|---" * (2 + len(results)) + "|")
    for name in WITHOUT:
        ratios = [each[name] for each in results.values()]
        cells = (f"{ratio - 1:+.1%}" for ratio in (statistics.geometric_mean(ratios), *ratios))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
