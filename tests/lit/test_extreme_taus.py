"""No network may spoil a picture, whatever tau and the precision are."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import SPEC, decoded, encoded, moving_frames, video_info

from adatok_cli.backbones.catalogue import SD_VAE_HASH
from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import MAX_TAU
from adatok_cli.lit import hardware
from adatok_cli.lit.refill import refill_run
from adatok_cli.training.coded import held_from_latents

INFO = video_info(32, 32)
MODES = {"motion": {}, "last-kept": {"reference": "last-kept"}, "exact": {"exact": True}}


def use_precision(monkeypatch, dtype):
    monkeypatch.setattr(hardware, "fast_dtype", lambda device, training: dtype)


def samples(data, **settings):
    return np.stack([np.concatenate(frame.planes, None) for frame in decoded(data, threads=1, **settings)]).astype(int)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tau", [5e-324, 1e-30, 1e-6, 1e-5, 1e-4])
def test_a_fine_tau_leaves_the_networks_nothing_to_change(tau, mode, monkeypatch):
    data = encoded(INFO, moving_frames(INFO.shape, 3), tau=tau, threads=1, **MODES[mode])
    for dtype in torch.float32, torch.bfloat16, torch.float16:
        use_precision(monkeypatch, dtype)
        assert np.abs(samples(data, fast=False) - samples(data)).max() <= 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("tau", [3, 1e3, MAX_TAU])
def test_a_coarse_tau_gives_the_same_picture_in_float16(tau, mode, monkeypatch):
    frames = list(moving_frames(INFO.shape, 3))
    for frame in frames:
        frame.planes[0][:16], frame.planes[0][16:] = 0, 255
    data = encoded(INFO, frames, tau=tau, threads=1, **MODES[mode])
    use_precision(monkeypatch, torch.float32)
    expected = samples(data, fast=False)
    use_precision(monkeypatch, torch.float16)
    assert np.abs(samples(data, fast=False) - expected).max() <= 1


@pytest.mark.parametrize("weights_hash", [SD_VAE_HASH, SPEC.weights_hash], ids=["own", "agnostic"])
@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("tau", [1e-30, 1e-6, 1e3, MAX_TAU])
def test_refilled_latents_are_no_worse_than_copies(tau, exact, weights_hash, monkeypatch):
    class Backbone:
        spec = replace(SPEC, step_per_tau=0.5, weights_hash=weights_hash)

    luma = np.stack([frame.planes[0][::4, ::4] for frame in moving_frames(INFO.shape, 4)])
    latents = np.float32((luma[..., None] / 20 - 6) * [1, -0.5, 0.7, 0.2])
    coding = choose_coding(Backbone(), tau, None, exact)
    held = held_from_latents(latents, Backbone.spec, coding)
    use_precision(monkeypatch, torch.float16)
    refilled = list(refill_run(held, Backbone(), coding, fill="lit", lit=None, device="cpu", threads=1))
    before, after = (np.std([step.latents for step in steps] - latents) for steps in (held, refilled))
    assert after <= 1.05 * before
