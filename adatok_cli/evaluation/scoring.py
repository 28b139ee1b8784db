"""Decodes a file with one fill, and scores it against its source."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from itertools import count, repeat
from pathlib import Path
from typing import Any, cast

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.codec.decoder import decode_frames
from adatok_cli.codec.encoder import open_video
from adatok_cli.codec.runs import runs_of, spans_from
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.quality import Psnr
from adatok_cli.core.threads import thread_count
from adatok_cli.evaluation.linear import interpolate
from adatok_cli.evaluation.rows import Filling, Sweep
from adatok_cli.video.pixels import Converter, format_name, picture_of, planes_of, yuv420_converter
from adatok_cli.video.scores import Ssim


def score(
    source: Path, file: Path, fill: Filling, lit: str | None, sweep: Sweep, on_frame: Callable[[], None]
) -> dict[str, Any]:
    """A Row's scores by name. PSNR and SSIM are `compare`'s; the networks see what the backbone was given."""
    backbone = load_backbone(sweep.encoding.backbone, sweep.encoding.device)
    networks = network_scorers(sweep)
    with ExitStack() as stack:
        reader = stack.enter_context(ContainerReader(file))
        in_yuv = stack.enter_context(open_video(source, sweep.encoding, load_backbone("lite")))
        given = stack.enter_context(open_video(source, sweep.encoding, backbone)).frames() if networks else repeat(None)
        info, pixel_format = reader.header.info, backbone.spec.pixel_format
        to_yuv = yuv420_converter(info, pixel_format, like=in_yuv.info)
        to_rgb = Converter(info.shape.width, info.shape.height, format_name("rgb", 8), info.colour)
        psnr = Psnr(in_yuv.info.shape.bit_depth)
        ssim = Ssim(in_yuv.info, thread_count(sweep.decoding.threads)) if Ssim.applies_to(in_yuv.info) else None
        decoded = stack.enter_context(closing(_decode(reader, fill, lit, sweep, backbone)))
        for number, (original, planes) in enumerate(zip(in_yuv.frames(), decoded, strict=True)):
            on_frame()
            as_given = next(given)
            if not sweep.scores_frame(number):
                continue
            converted = to_yuv(planes)
            psnr.add(original.planes, converted)
            if ssim:
                ssim.add(original.planes, converted)
            if as_given:
                pictures = (picture_of(each, info, pixel_format) for each in (as_given.planes, planes))
                pair = [np.stack(planes_of(to_rgb(picture))) for picture in pictures]
                for network in networks.values():
                    network.add(*pair)
    scores = {"psnr_db": psnr.db, "ssim": ssim.finish() if ssim else None, "lpips": None}
    return scores | {name: network.finish() for name, network in networks.items()}


def network_scorers(sweep: Sweep) -> dict[str, Any]:
    """Fresh scorers for one clip, by the Row's field that they fill. Their networks load once in a process."""
    scorers: dict[str, Any] = {}
    if sweep.lpips:
        from adatok_cli.evaluation.lpips import Lpips

        scorers["lpips"] = Lpips(sweep.vgg, sweep.decoding.device)
    if sweep.i3d:
        from adatok_cli.evaluation.fvd import Features

        scorers["features"] = Features(sweep.i3d, sweep.decoding.device)
    return scorers


def _decode(
    reader: ContainerReader, fill: Filling, lit: str | None, sweep: Sweep, backbone: Backbone
) -> Generator[Planes, None, None]:
    settings = replace(sweep.decoding, lit=lit, fast=fill != Filling.lit)
    if sweep.every > 1 and backbone.spec.frame_stride == 1 and not isinstance(backbone, Invertible):
        scored_only = _ScoredOnly(backbone, sweep)
        backbone, settings = scored_only.load(settings.device), replace(settings, backbone=scored_only)
    if fill != Filling.linear:
        with closing(decode_frames(reader, settings)) as frames:
            yield from (frame.planes for frame in frames)
        return
    for run in runs_of(reader, spans_from(reader, 0)):
        latents = interpolate(run.steps(thread_count(settings.threads)), backbone)
        for planes in backbone.decode(latents, reader.header.info.shape):
            if run.times:  # any others only pad the last step
                run.times.popleft()
                yield planes


class _ScoredOnly:
    """Stands in for an image model's decoder over one file, and spares it the frames that are not scored."""

    def __init__(self, backbone: Backbone, sweep: Sweep) -> None:
        self.spec, self._backbone = backbone.spec, backbone
        self._is_scored = map(sweep.scores_frame, count())

    def load(self, device: str) -> Backbone:
        return cast(Backbone, self)

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes | None]:
        for step in steps:
            yield next(self._backbone.decode([step], shape)) if next(self._is_scored) else None
