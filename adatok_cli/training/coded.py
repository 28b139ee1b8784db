"""Training clips as the decoder will hold them: put through the real encoder and decoder."""

from collections.abc import Sequence

import numpy as np
import torch

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.codec.stream import decode_run, encode_latents, encode_run
from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep, Preset
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.tokens.rule import temporal_l1_mask

TAU_FACTORS = (0.4, 6.5)  # over the default: a little past the range that people use
KEEP_RATES = (0.25, 0.85)
PRESETS: tuple[Preset, ...] = ("fast", "fast", "medium", "medium", "medium", "medium", "medium", "slow")


def held_from_latents(latents: np.ndarray, spec: BackboneSpec, coding: Coding) -> list[HeldStep]:
    shape = FrameShape(latents.shape[2] * spec.pixel_stride, latents.shape[1] * spec.pixel_stride)
    return list(decode_run(encode_latents(latents, spec, coding), shape, spec, coding, threads=1))


def held_from_frames(
    frames: Sequence[Planes], shape: FrameShape, backbone: Backbone, coding: Coding, preset: Preset = "medium"
) -> list[HeldStep]:
    spans = encode_run(frames, shape, backbone, coding, threads=1, restart_at_cuts=False, preset=preset)
    return list(decode_run(spans, shape, backbone.spec, coding, threads=1))


def random_tau(spec: BackboneSpec, random: np.random.Generator) -> float:
    return spec.default_tau * float(np.exp(random.uniform(*np.log(TAU_FACTORS))))


def random_preset(random: np.random.Generator) -> Preset:
    return PRESETS[random.integers(len(PRESETS))]


def tau_keeping(latents: np.ndarray, keep_rate: float) -> float:
    """About the tau that keeps this share of [steps, rows, columns, channels] latents."""
    sample = torch.from_numpy(latents[:, ::2, ::2]).permute(3, 0, 1, 2)
    high = 4 * float(sample.abs().mean()) + 1e-6
    low = high / 1024
    for _ in range(8):
        middle = (low * high) ** 0.5
        low, high = (middle, high) if temporal_l1_mask(sample, middle).float().mean() > keep_rate else (low, middle)
    return (low * high) ** 0.5
