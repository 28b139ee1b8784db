"""What each network gains on each clip at the default settings, and how much still regions flicker. Prints a table.

    python benchmarks/networks.py CLIP... [--frames 49]

A still region is a 16x16 block whose luma moves by under a level, on average, from one source frame to the next.
Flicker is the RMS change of decoded luma there, in 8-bit levels.
"""

import argparse
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np

from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.text import printable
from adatok_cli.lit.refill import refill_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_frames
from adatok_cli.training.evaluation import psnr_db
from adatok_cli.video.reader import VideoReader

LITE = Lite()
CODING = choose_coding(LITE, None, None, False)
COLUMNS = ("Clip", "`--fast`, dB", "Restorer", "LIT", "Flicker: `--fast`", "`--fill copy`", "default")


def block_changes(lumas: Sequence[np.ndarray], power: int) -> np.ndarray:
    """[frames - 1, rows, columns]: each whole block's mean absolute change, to a power."""
    rows, columns = (side // 16 for side in lumas[0].shape)
    changes = (np.abs(after.astype(np.float32) - before) ** power for before, after in pairwise(lumas))
    return np.stack([each[: 16 * rows, : 16 * columns].reshape(rows, 16, columns, 16).mean((1, 3)) for each in changes])


def measure(clip: Path, frame_count: int) -> list[str]:
    with VideoReader(clip, pixel_format="yuv420", audio=False) as reader:
        shape, frames = reader.info.shape, [frame.planes for frame in islice(reader.frames(), frame_count)]
    still = block_changes([planes[0] for planes in frames], 1) < 2 ** (shape.bit_depth - 8)
    held = held_from_frames(frames, shape, LITE, CODING)
    scores, flickers = [], []
    for fill in (None, "copy", "lit"):
        steps = list(refill_run(held, LITE, CODING, fill=fill, lit=None, device="auto", threads=1)) if fill else held
        scores.append(psnr_db(steps, LITE, frames, shape))
        squares = block_changes([step.picture.to_planes(shape)[0] for step in steps], 2)[still]
        flickers.append(f"{squares.mean() ** 0.5 / 2 ** (shape.bit_depth - 8):.3f}" if still.any() else "")
    return [printable(clip.stem), f"{scores[0]:.2f}", *(f"{gain:+.2f}" for gain in np.diff(scores)), *flickers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=49)
    args = parser.parse_args()
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for clip in args.clips:
        print("| " + " | ".join(measure(clip, args.frames)) + " |", flush=True)


if __name__ == "__main__":
    main()
