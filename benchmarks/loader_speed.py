"""Random windows a second from .adatok files, beside PyAV on H.264 of the same frames. CPU time, on one thread."""

import argparse
import io
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from functools import partial
from itertools import islice
from pathlib import Path

import av
import numpy as np
import torch

from adatok_cli import read_random_window
from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.codec.encoder import encode_stream, make_header, open_video
from adatok_cli.core.media import Frame, FrameShape, Planes, VideoInfo
from adatok_cli.core.settings import EncodeSettings
from adatok_cli.core.values import parse_size

RATE = 25
WINDOWS = 50


class Remembering:
    """Stands in for an image model's encoder, so that each frame goes through it once for all the files."""

    def __init__(self, backbone: Backbone) -> None:
        self.spec, self._backbone, self._latents = backbone.spec, backbone, {}

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        for planes in frames:
            if id(planes) not in self._latents:
                self._latents[id(planes)] = next(self._backbone.encode([planes], shape))
            yield self._latents[id(planes)]


def read(video: Path, size: tuple[int, int], frames: int, backbone: Backbone) -> tuple[VideoInfo, list[Frame]]:
    with open_video(video, EncodeSettings(size=size, fps=Fraction(RATE), audio=False), backbone) as reader:
        return reader.info, list(islice(reader.frames(), frames))


def as_tokens(info: VideoInfo, frames: list[Frame], backbone: Backbone, exact: bool, interval: int) -> bytes:
    restart_seconds = interval / RATE if interval < len(frames) else math.inf
    header = make_header(info, EncodeSettings(exact=exact, restart_seconds=restart_seconds), backbone)
    encode_stream(frames, header, backbone, sink := io.BytesIO(), threads=1)
    return sink.getvalue()


def as_h264(info: VideoInfo, frames: list[Frame], interval: int) -> bytes:
    """From YUV frames, with x264's defaults but for the distance between key frames."""
    with av.open(sink := io.BytesIO(), "w", "mp4") as container:
        shape = {"width": info.shape.width, "height": info.shape.height}
        stream = container.add_stream("libx264", RATE, {"g": str(interval)}, **shape)
        for frame in frames:
            samples = np.concatenate([plane.ravel() for plane in frame.planes]).reshape(-1, info.shape.width)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(samples, "yuv420p")))
        container.mux(stream.encode())
    return sink.getvalue()


def h264_window(data: bytes, frames: int, seed: int) -> torch.Tensor:
    """As a loader would: open, seek to the key frame before, decode, and convert the wanted frames to RGB."""
    with av.open(io.BytesIO(data)) as container:
        stream = container.streams.video[0]
        stream.codec_context.thread_count = 1
        start = int(np.random.default_rng(seed).integers(stream.frames - frames + 1))
        container.seek(pts := stream.start_time + int(Fraction(start, RATE) / stream.time_base), stream=stream)
        wanted = islice((frame for frame in container.decode(stream) if frame.pts >= pts), frames)
        to_rgb = partial(av.video.reformatter.VideoReformatter().reformat, format="rgb24", threads=1)
        window = torch.from_numpy(np.stack([to_rgb(frame).to_ndarray() for frame in wanted]))
    assert len(window) == frames
    return window


def windows_per_second(draws: Sequence[Callable[[int], object]]) -> np.ndarray:
    """The loaders take turns on the same seeds, so that a change in the machine's load falls on all alike."""
    seconds = np.zeros((1 + WINDOWS, len(draws)))
    for seed, index in np.ndindex(seconds.shape):
        started = time.process_time()
        draws[index](seed)
        seconds[seed, index] = time.process_time() - started
    return 1 / seconds[1:].mean(0)  # the first turn loads the kernels


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("video", type=Path, help="8-bit")
    parser.add_argument("--backbone", default="sd-vae", help="an image model, to measure beside lite")
    parser.add_argument("--size", type=parse_size, default=(256, 256), metavar="WxH")
    parser.add_argument("--frames", type=int, default=64, help="of the clip")
    parser.add_argument("--window", type=int, default=16)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    lite, model = load_backbone("lite"), Remembering(load_backbone(arguments.backbone))
    if model.spec.frame_stride != 1:
        parser.error("--backbone must be an image model")
    in_yuv, given = (read(arguments.video, arguments.size, arguments.frames, each) for each in (lite, model))
    files = {
        "H.264 through PyAV, to RGB": (partial(as_h264, *in_yuv), h264_window),
        "`lite`": (partial(as_tokens, *in_yuv, lite, False), read_random_window),
        f"`{arguments.backbone}`": (partial(as_tokens, *given, model, False), read_random_window),
        f"`{arguments.backbone} --exact`": (partial(as_tokens, *given, model, True), read_random_window),
    }
    print("| File | Frames between restarts | Bytes | Windows a second | Over PyAV |\n" + "|---" * 5 + "|")
    for interval in (arguments.frames, arguments.window):
        written = [(write(interval), draw) for write, draw in files.values()]
        rates = windows_per_second([partial(draw, data, arguments.window) for data, draw in written])
        for name, (data, _), rate in zip(files, written, rates, strict=True):
            print(f"| {name} | {interval} | {len(data):,} | {rate:.0f} | {rate / rates[0]:.2f}× |", flush=True)


if __name__ == "__main__":
    main()
