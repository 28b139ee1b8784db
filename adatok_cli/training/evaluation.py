"""What a trained network gains on excerpts that it has not seen."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import HeldStep
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.quality import Psnr
from adatok_cli.lit.files import read_config
from adatok_cli.lit.refill import refill_run
from adatok_cli.training.coded import held_from_frames, held_from_latents, tau_keeping

PAPER_KEEP_RATE = 0.62
SAMPLED_EVERY_STEPS = 3  # for a pretrained image decoder, which takes far longer than everything else here


def gains_db(
    lit: Path, device: str, backbone: Backbone, latents: np.ndarray, frames: Sequence[Planes], shape: FrameShape
) -> dict[str, float]:
    """PSNR against `frames` with a LIT file less that without: `default` settings, and `exact` at 62% kept."""
    latents = np.array(latents, np.float32)
    codings = {"default": choose_coding(backbone, None, None, False)} if read_config(lit).channels else {}
    codings["exact"] = choose_coding(backbone, tau_keeping(latents, PAPER_KEEP_RATE), "last-kept", True)
    gains = {}
    for name, coding in codings.items():
        if coding.storage == "blocks":
            held = held_from_frames(frames, shape, backbone, coding)
        else:
            held = held_from_latents(latents, backbone.spec, coding)
        improved = list(refill_run(held, backbone, coding, fill="lit", lit=str(lit), device=device, threads=1))
        gains[name] = psnr_db(improved, backbone, frames, shape) - psnr_db(held, backbone, frames, shape)
    return gains


def psnr_db(steps: Sequence[HeldStep], backbone: Backbone, frames: Sequence[Planes], shape: FrameShape) -> float:
    if backbone.spec.frame_stride == 1 and not isinstance(backbone, Invertible):
        steps, frames = steps[::-SAMPLED_EVERY_STEPS], frames[::-SAMPLED_EVERY_STEPS]
    decoded = [step.picture.to_planes(shape) for step in steps if step.picture is not None]
    decoded = decoded or list(backbone.decode((step.latents for step in steps if step.latents is not None), shape))
    psnr = Psnr(shape.bit_depth, backbone.spec.pixel_format)
    for source, planes in zip(frames, decoded, strict=False):  # any further frames only pad the last step
        psnr.add(source, planes)
    return psnr.db
