"""Short clips through a pretrained backbone, with every result of its networks kept in a folder for the next run."""

import argparse
import hashlib
import io
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.codec.encoder import encode_stream, make_header
from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.media import Frame, VideoInfo
from adatok_cli.core.output import atomic_output
from adatok_cli.core.settings import EncodeSettings
from adatok_cli.video.reader import VideoReader


@dataclass(frozen=True)
class Clip:
    """It can stand in for its backbone's encoder, so that trying another tau costs no network."""

    spec: BackboneSpec
    info: VideoInfo
    frames: list[Frame]
    latents: np.ndarray  # [steps, rows, columns, C]

    def encode(self, frames: Iterator, _: object) -> Iterator[np.ndarray]:
        list(frames)  # the encoder notes their timestamps as they pass
        return iter(self.latents)

    def to_file(self, tau: float | None, *, exact: bool) -> bytes:
        """What `adatok encode --restart never` writes."""
        settings, sink = EncodeSettings(tau=tau, exact=exact, restart_seconds=float("inf")), io.BytesIO()
        encode_stream(self.frames, make_header(self.info, settings, self), self, sink, threads=1)
        return sink.getvalue()


@dataclass(frozen=True)
class CachedBackbone:
    name: str
    folder: Path
    device: str = "auto"

    @property
    def backbone(self) -> Backbone:
        return load_backbone(self.name, self.device)

    def encode(self, path: Path, frames: int, side: int) -> Clip:
        """The first frames of a video, scaled to a square."""
        with VideoReader(path, pixel_format="rgb", audio=False, size=(side, side)) as reader:
            info, clip = reader.info, list(islice(reader.frames(), frames))
        planes = [frame.planes for frame in clip]
        latents = self._cached(np.array(planes), lambda: list(self.backbone.encode(planes, info.shape)))
        return Clip(self.backbone.spec, info, clip, latents)

    def decode(self, clip: Clip, latents: np.ndarray, chosen: range) -> np.ndarray:
        """The chosen frames, [frames, 3, height, width]. An image model decodes no others."""

        def run(steps: np.ndarray) -> np.ndarray:
            return self._cached(steps, lambda: list(self.backbone.decode(steps, clip.info.shape)))

        if self.backbone.spec.frame_stride == 1:
            return np.concatenate([run(latents[index : index + 1]) for index in chosen])
        return run(latents)[chosen]

    def _cached(self, given: np.ndarray, compute: Callable[[], list]) -> np.ndarray:
        key = hashlib.sha256(f"{self.backbone.spec.weights_hash}{given.shape}".encode() + given.tobytes())
        path = self.folder / f"{key.hexdigest()[:24]}.npy"
        if not path.exists():
            result = np.array(compute())
            with atomic_output(path, force=True) as temporary, temporary.open("wb") as file:
                np.save(file, result)
        return np.load(path)


def add_clip_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--cache", type=Path, required=True, help="a folder for latents and decoded frames")
    parser.add_argument("--backbone", default="sd-vae", help="a pretrained one")
    parser.add_argument("--frames", type=int, default=33)
    parser.add_argument("--side", type=int, default=256, help="frames are scaled to a square of this many pixels")
