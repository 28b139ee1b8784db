"""What the mask costs beside the encoder, and how often a second `read_tokens` returns a file. CPU time, one thread."""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from latent_clips import CachedBackbone, add_clip_options

from adatok_cli import read_tokens, temporal_l1_mask

TIMED_FRAMES = 5  # the encoder's time is linear in frames, and seconds for each


def cpu_seconds(work: Callable[[], object], repeats: int) -> float:
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path)
    add_clip_options(parser)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    cached = CachedBackbone(arguments.backbone, arguments.cache, "cpu")
    clip = cached.encode(arguments.video, arguments.frames, arguments.side)

    planes = [frame.planes for frame in clip.frames[:TIMED_FRAMES]]
    encoder = cpu_seconds(lambda: list(cached.backbone.encode(planes, clip.info.shape)), 1) / len(planes)
    latents = torch.from_numpy(clip.latents).permute(3, 0, 1, 2)
    mask = cpu_seconds(lambda: temporal_l1_mask(latents, clip.spec.default_tau), 100) / len(clip.frames)
    print(f"encoder {encoder:.2f} s a frame, mask {mask * 1e6:.0f} µs a frame: {mask / encoder:.4%} of the encoder")

    with tempfile.TemporaryDirectory() as folder:
        for storage in ("quantised", "float16"):
            path = Path(folder, "clip.adatok")
            size = path.write_bytes(clip.to_file(None, exact=storage == "float16"))
            kept = len(read_tokens(path).tokens)  # which also loads the kernels
            rate = 1 / cpu_seconds(lambda path=path: read_tokens(path), 500)
            print(f"read_tokens, {storage}, {kept} tokens in {size} bytes: {rate:.0f} a second")


if __name__ == "__main__":
    main()
