"""What LIT gains on each clip at the default settings, how evenly, and how much still regions flicker. Prints a table.

    python benchmarks/networks.py CLIP... [--frames 97] [--lit small] [--plot frames.png]

Pulse is the mean change of PSNR from one frame to the next, in dB. A still region is a 16x16 block whose luma moves by
under a level, on average, from one source frame to the next. Flicker is the RMS change of decoded luma there, in 8-bit
levels. The plot has luma PSNR by frame.
"""

import argparse
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.text import printable
from adatok_cli.lit.refill import refill_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_frames
from adatok_cli.training.evaluation import psnr_db
from adatok_cli.video.reader import VideoReader

LITE = Lite()
CODING = choose_coding(LITE, None, None, False)
COLUMNS = ("Clip", "Kept", "Copy, dB", "LIT", "Its worst frame", "Pulse: copy", "LIT", "Flicker: copy", "LIT")


def block_changes(lumas: Sequence[np.ndarray], power: int) -> np.ndarray:
    """[frames - 1, rows, columns]: each whole block's mean absolute change, to a power."""
    rows, columns = (side // 16 for side in lumas[0].shape)
    changes = (np.abs(after - before) ** power for before, after in pairwise(lumas))
    return np.stack([each[: 16 * rows, : 16 * columns].reshape(rows, 16, columns, 16).mean((1, 3)) for each in changes])


def measure(clip: Path, frame_count: int, lit: str, axes: Axes) -> list[str]:
    with VideoReader(clip, pixel_format="yuv420", audio=False) as reader:
        shape, frames = reader.info.shape, [frame.planes for frame in islice(reader.frames(), frame_count)]
    level = np.float32(2 ** (shape.bit_depth - 8))
    source = [planes[0] / level for planes in frames]
    still, held = block_changes(source, 1) < 1, held_from_frames(frames, shape, LITE, CODING)
    scores, by_frame, flickers = [], [], []
    for fill in ("copy", "lit"):
        steps = list(refill_run(held, LITE, CODING, fill=fill, lit=lit, device="auto", threads=1))
        lumas = [step.picture.to_planes(shape)[0] / level for step in steps]
        squares = [np.square(ours - true).mean() for ours, true in zip(lumas, source, strict=True)]
        scores.append(psnr_db(steps, LITE, frames, shape))
        by_frame.append(10 * np.log10(255**2 / np.maximum(squares, 0.01)))
        flickers.append(f"{block_changes(lumas, 2)[still].mean() ** 0.5:.3f}" if still.any() else "")
        axes.plot(by_frame[-1], label=fill, linewidth=1)
    axes.set_title(name := printable(clip.stem), parse_math=False)
    gains = f"{scores[1] - scores[0]:+.2f}", f"{(by_frame[1] - by_frame[0]).min():+.2f}"
    pulses = (f"{np.abs(np.diff(each)).mean():.2f}" for each in by_frame)
    return [name, f"{np.mean([step.mask for step in held]):.0%}", f"{scores[0]:.2f}", *gains, *pulses, *flickers]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("clips", nargs="+", type=Path)
    parser.add_argument("--frames", type=int, default=97)
    parser.add_argument("--lit", default="small")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    figure = Figure((9, 2 * len(args.clips)), layout="constrained")
    print("| " + " | ".join(COLUMNS) + " |\n" + "|---" * len(COLUMNS) + "|")
    for clip, (axes,) in zip(args.clips, figure.subplots(len(args.clips), squeeze=False), strict=True):
        print("| " + " | ".join(measure(clip, args.frames, args.lit, axes)) + " |", flush=True)
    if args.plot:
        axes.set(xlabel="frame", ylabel="luma PSNR, dB")
        axes.legend()
        figure.savefig(args.plot)


if __name__ == "__main__":
    main()
