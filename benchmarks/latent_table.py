"""The paper's table for a pretrained backbone: full rate, copy and LIT, with keep rate, PSNR, SSIM and bytes.

Each clip is encoded once. Its latents and every decoded frame are kept in --cache, so a rerun pays only for new rows.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from latent_clips import CachedBackbone, Clip, add_clip_options

from adatok_cli import Codec, read_tokens, temporal_l1_mask
from adatok_cli.core.quality import Psnr
from adatok_cli.core.text import printable
from adatok_cli.video.pixels import yuv420_converter
from adatok_cli.video.scores import Ssim

COLUMNS = ("Clip", "Fill", "τ", "Keep rate", "PSNR (dB)", "SSIM", "Bytes")


def tau_for(clip: Clip, keep_rate: float) -> float:
    """By bisection on the paper's rule, to three decimals."""
    latents = torch.from_numpy(clip.latents).permute(3, 0, 1, 2)
    low, high = 0.0, float(np.ptp(clip.latents))
    while high - low > 1e-4:
        tau = (low + high) / 2
        low, high = (tau, high) if temporal_l1_mask(latents, tau).float().mean() > keep_rate else (low, tau)
    return round(high, 3)


def scores(cached: CachedBackbone, clip: Clip, latents: np.ndarray, every: int) -> tuple[str, str]:
    """PSNR on RGB and SSIM on YUV, of the middle frame of each `every`."""
    chosen = range(every // 2, len(clip.frames), every)
    psnr, ssim = Psnr(clip.info.shape.bit_depth, "rgb"), Ssim(clip.info, threads=1)
    to_yuv = yuv420_converter(clip.info, "rgb", clip.info)
    for index, decoded in zip(chosen, cached.decode(clip, latents, chosen), strict=True):
        source = clip.frames[index].planes
        psnr.add(source, decoded)
        ssim.add(to_yuv(source), to_yuv(decoded))
    return f"{psnr.db:.2f}", f"{ssim.finish():.3f}"


def rows(cached: CachedBackbone, clip: Clip, arguments: argparse.Namespace) -> Iterator[tuple[str, ...]]:
    dense = clip.latents.astype(np.float16)
    yield "full rate", "", "100%", *scores(cached, clip, clip.latents, arguments.every), f"{dense.nbytes:,}"
    tau = tau_for(clip, arguments.keep_rate) if arguments.keep_rate else arguments.tau
    file = clip.to_file(tau, exact=arguments.exact)
    tokens = read_tokens(file)
    for name, codec in {"copy": Codec(fill="copy"), **{f"LIT {lit}": Codec(lit=lit) for lit in arguments.lit}}.items():
        quality = scores(cached, clip, codec.inpaint(tokens).permute(1, 2, 3, 0).numpy(), arguments.every)
        yield name, f"{tokens.tau:g}", f"{tokens.mask.float().mean():.1%}", *quality, f"{len(file):,}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("videos", type=Path, nargs="+")
    add_clip_options(parser)
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--tau", type=float, help="default: the backbone's")
    goal.add_argument("--keep-rate", type=float, help="find tau for each clip")
    parser.add_argument("--exact", action="store_true", help="float16 tokens, as in the paper")
    parser.add_argument("--lit", action="append", default=[], help="add a row for paper, small or a file; repeatable")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="score only every Nth frame")
    arguments = parser.parse_args()
    if not 1 <= arguments.every <= arguments.frames:
        parser.error("--every must be from 1 to --frames")

    cached = CachedBackbone(arguments.backbone, arguments.cache)
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for video in arguments.videos:
        for row in rows(cached, cached.encode(video, arguments.frames, arguments.side), arguments):
            print("|", " | ".join((printable(video.stem), *row)), "|", flush=True)


if __name__ == "__main__":
    main()
