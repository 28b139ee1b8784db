import threading
from dataclasses import replace

import numpy as np
import pytest
import torch
from host_settings import HOST_SETTINGS, torch_state
from tiny_models import CONFIGS, omni_tensors, save_diffusers, save_omni, tiny_diffusers, tiny_omni
from torch.nn.modules.module import register_module_forward_pre_hook
from torch_watch import Watch

from adatok_cli import temporal_l1_mask
from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.diffusers_vae import adapt
from adatok_cli.backbones.pretrained import Pretrained
from adatok_cli.backbones.tiles import Tiles
from adatok_cli.backbones.windows import Windows
from adatok_cli.core import torch_guards
from adatok_cli.core.errors import WeightsError
from adatok_cli.core.media import FrameShape

CPU = torch.device("cpu")
VIDEO_KINDS = [kind for kind in CONFIGS if kind not in ("AutoencoderKL", "AutoencoderTiny")]


@pytest.fixture(scope="module", params=[*CONFIGS, "omni"])
def backbone(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    if request.param == "omni":
        return load_backbone(save_omni(folder / "omni.ckpt", omni_tensors(tiny_omni())), "cpu")
    return load_backbone(save_diffusers(request.param, folder), "cpu")


def noise(frames, shape):
    size, dtype = (frames, 3, shape.height, shape.width), np.uint8 if shape.bit_depth == 8 else np.uint16
    return np.random.default_rng(0).integers(0, 1 << shape.bit_depth, size, dtype)


def encode(backbone, frames, shape):
    return np.array(list(backbone.encode(map(tuple, frames), shape)))


def decode(backbone, latents, shape):
    return np.array(list(backbone.decode(latents, shape)))


def tiny(kind, **changes):
    return Pretrained(replace(adapt(tiny_diffusers(kind), kind), **changes), CPU)


@pytest.mark.parametrize(
    ("frames", "shape"),
    [(1, FrameShape(1, 1)), (2, FrameShape(75, 9, 10)), (13, FrameShape(9, 20)), (100, FrameShape(8, 8))],
)
def test_any_length_and_size_comes_back_with_exact_counts(backbone, frames, shape):
    spec, clip = backbone.spec, noise(frames, shape)
    latents = encode(backbone, clip, shape)
    assert latents.shape == (spec.steps_for(frames), *spec.grid(shape), spec.channels)
    assert latents.dtype == np.float32
    decoded = decode(backbone, latents, shape)
    assert decoded.shape == (spec.frames_for(len(latents)), *clip.shape[1:])
    assert decoded.dtype == clip.dtype
    assert decoded.max() < 1 << shape.bit_depth


def test_nothing_is_random(backbone):
    shape = FrameShape(32, 32)
    latents = encode(backbone, noise(2, shape), shape)
    np.testing.assert_array_equal(latents, encode(backbone, noise(2, shape), shape))
    np.testing.assert_array_equal(decode(backbone, latents, shape), decode(backbone, latents, shape))


def test_render_is_the_decoder_with_gradients(backbone):
    spec = backbone.spec
    shape = FrameShape(3 * spec.pixel_stride, 2 * spec.pixel_stride)
    latents = torch.randn(1, 2, 2, 3, spec.channels, requires_grad=True)
    pixels = backbone.render(latents)
    pixels.square().sum().backward()
    assert latents.grad.abs().sum() > 0
    levels = (pixels[0].detach().transpose(0, 1).clamp(-1, 1).numpy() + 1) * 127.5
    np.testing.assert_allclose(decode(backbone, latents[0].detach().numpy(), shape), levels, atol=0.51)


@pytest.mark.parametrize("kind", ["AutoencoderKLCosmos", "AutoencoderKLWan", "AutoencoderKLCogVideoX"])
def test_a_short_clip_gives_the_models_own_latents(kind):
    shape = FrameShape(24, 16)
    clip = noise(9, shape)
    pixels = torch.from_numpy(clip).transpose(0, 1)[None] / 127.5 - 1
    expected = tiny_diffusers(kind).encode(pixels).latent_dist.mode()[0].permute(1, 2, 3, 0)
    np.testing.assert_allclose(encode(tiny(kind), clip, shape), expected, atol=1e-5)


@pytest.mark.parametrize("kind", VIDEO_KINDS)
def test_latents_do_not_jump_where_a_window_starts(kind):
    """The keep rate follows the change from step to step, which must peak no higher than in one unbroken pass."""
    windowed = tiny(kind)
    spec, windows = windowed.spec, windowed.network.encoder_windows
    steps = (windows.length + 2 * windows.hop) | 1
    shape = FrameShape(2 * spec.pixel_stride, 2 * spec.pixel_stride)
    time, colour, y, x = np.indices((spec.frames_for(steps), 3, shape.height, shape.width))
    clip = (128 + 90 * np.sin(x / 3 + y / 5 + colour + time / 8)).astype(np.uint8)

    def peak(backbone):
        return (
            np.abs(np.diff(encode(backbone, clip, shape)[windows.length - windows.fade - 1 :], axis=0))
            .mean((1, 2, 3))
            .max()
        )

    assert peak(windowed) < 1.25 * peak(tiny(kind, encoder_windows=Windows(steps)))


@pytest.mark.parametrize("kind", VIDEO_KINDS)
def test_a_still_clip_keeps_nothing_where_a_window_starts(kind):
    backbone = tiny(kind)
    spec, windows = backbone.spec, backbone.network.encoder_windows
    shape = FrameShape(spec.pixel_stride, spec.pixel_stride)
    latents = encode(backbone, noise(1, shape).repeat(spec.frames_for(2 * windows.length), 0), shape)
    mask = temporal_l1_mask(torch.from_numpy(latents).permute(3, 0, 1, 2), 0.001 * latents.std())
    assert not mask[windows.warm_up :].any()


def test_tiles_match_the_whole_frame_for_a_convolutional_model():
    shape = FrameShape(400, 24)
    whole, tiled = tiny("AutoencoderTiny"), tiny("AutoencoderTiny", tiles=Tiles(32))
    latents = encode(whole, noise(1, shape), shape)
    assert np.abs(encode(tiled, noise(1, shape), shape) - latents).max() < 0.05 * latents.std()
    assert np.abs(decode(tiled, latents, shape) - decode(whole, latents, shape).astype(int)).max() <= 2


def test_a_config_that_misstates_its_stride_is_an_error(tmp_path):
    backbone = load_backbone(save_diffusers("AutoencoderKLWan", tmp_path, scale_factor_spatial=16), "cpu")
    with pytest.raises(WeightsError, match="strides"):
        encode(backbone, noise(1, FrameShape(16, 16)), FrameShape(16, 16))


def test_no_backbone_meets_the_known_faults_of_gpus(backbone, monkeypatch):
    lock, held, shape = threading.RLock(), set(), FrameShape(32, 32)
    monkeypatch.setitem(torch_guards.DEVICE_LOCKS, "cpu", lock)
    monkeypatch.setattr(torch_guards, "MOST_ATTENTION_BATCH", 2)
    with Watch() as seen, register_module_forward_pre_hook(lambda *_: held.add(lock._is_owned())):
        decode(backbone, encode(backbone, noise(9, shape), shape), shape)
    assert seen.most_padded_axes < 5 and seen.largest_attention_batch <= 2
    assert held == {True}


def test_a_backbone_does_not_follow_the_hosts_settings(backbone):
    shape = FrameShape(32, 32)
    latents = encode(backbone, noise(2, shape), shape)
    pixels = decode(backbone, latents, shape)
    for setting in HOST_SETTINGS.values():
        with setting():
            np.testing.assert_array_equal(encode(backbone, noise(2, shape), shape), latents)
            np.testing.assert_array_equal(decode(backbone, latents, shape), pixels)


@pytest.mark.parametrize("setting", ["bfloat16", "device"])
def test_weights_load_alike_under_the_hosts_settings(setting, tmp_path):
    first, second = (save_omni(tmp_path / name, omni_tensors(tiny_omni())) for name in ("a.ckpt", "b.ckpt"))
    with HOST_SETTINGS[setting]():
        before = torch_state()
        spec = load_backbone(first, "cpu").spec
        assert torch_state() == before
    assert spec == load_backbone(second, "cpu").spec
