import pickle
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional

from adatok_cli import Adapter, Codec, read_tokens, temporal_l1_mask
from adatok_cli.core.errors import UsageError, WeightsError


class Squares(Adapter):
    """Lossless: a token is 4x4 pixels as they are, times a gain. Its dropout would show if it ran in training mode."""

    channels, pixel_stride, tile_pixels = 48, 4, 32

    def __init__(self):
        super().__init__()
        self.gain, self.dropout = nn.Parameter(torch.tensor(2.0)), nn.Dropout()
        self.register_buffer("offset", torch.tensor(0.5))

    def encode(self, pixels):
        return self.dropout(functional.pixel_unshuffle(pixels, 4) * self.gain + self.offset)

    def decode(self, latents):
        return functional.pixel_shuffle(latents.sub_(self.offset) / self.gain, 4)


class Pairs(Adapter):
    """Lossless: a token is one pixel of two frames."""

    channels, pixel_stride, frame_stride, causal, window_steps = 6, 1, 2, False, 6

    def encode(self, pixels):
        return torch.cat([pixels[:, :, ::2], pixels[:, :, 1::2]], 1)

    def decode(self, latents):
        return torch.stack(latents.chunk(2, 1), 3).flatten(2, 3)


class CausalPairs(Pairs):
    causal = True

    def encode(self, pixels):
        return super().encode(torch.cat([pixels[:, :, :1], pixels], 2))

    def decode(self, latents):
        return super().decode(latents)[:, :, 1:]


def video(frames=3, height=8, width=12):
    noise = torch.randint(256, (3, frames, height, width), generator=torch.Generator().manual_seed(0))
    noise[..., :4] = 90
    return noise.to(torch.uint8)


@pytest.mark.parametrize("kind", [Squares, Pairs, CausalPairs])
@pytest.mark.parametrize("shape", [(1, 1, 1), (20, 9, 45)])
def test_a_lossless_model_round_trips_any_clip_through_tiles_and_windows(kind, shape):
    codec = Codec(backbone=kind(), exact=True, tau=1e-3, fill="copy", device="cpu")
    data = codec.encode(video(*shape))
    assert torch.equal(pickle.loads(pickle.dumps(codec)).decode(data), video(*shape))


def test_the_file_holds_the_models_own_tokens_and_lit_refills_them():
    model = Squares().eval()
    clip = read_tokens(Codec(backbone=model, exact=True, device="cpu").encode(video()))
    latents = model.encode(video().transpose(0, 1) / 127.5 - 1).transpose(0, 1).detach()
    assert (clip.backbone.name, clip.tau) == ("torch:Squares", 0.1)
    assert torch.equal(clip.mask, temporal_l1_mask(latents, 0.1)) and not clip.mask.all()
    assert (Codec(device="cpu").inpaint(clip) - latents).abs().max() < 0.1


def test_the_users_model_is_untouched_and_may_change_afterwards():
    model = Squares().bfloat16()
    codec = Codec(backbone=model, fill="copy", device="cpu")
    data = codec.encode(video())
    assert model.training and model.gain.requires_grad and model.gain.dtype == torch.bfloat16
    model.gain.data *= 2
    assert codec.encode(video()) == data == replace(codec, backbone=Squares()).encode(video())


@pytest.mark.parametrize("name", ["gain", "offset"])
def test_only_the_same_weights_and_buffers_decode(name):
    data, other = Codec(backbone=Squares(), device="cpu").encode(video()), Squares()
    getattr(other, name).data += 1
    for backbone in (None, other):
        with pytest.raises(WeightsError, match=r"torch:Squares.*its Adapter"):
            Codec(backbone=backbone, device="cpu").decode(data)


def test_files_round_trip_and_resume(footage, tmp_path):
    codec, source, target = Codec(backbone=Squares(), device="cpu"), footage["carphone_pristine"], tmp_path / "a.adatok"
    frames = codec.encode_file(source, target, size=(16, 16), fps=1).summary.frames
    assert codec.encode_file(source, target, size=(16, 16), fps=1, skip_existing=True).summary.frames == frames
    assert codec.decode_file(target, tmp_path / "a.mp4").frames == frames


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"channels": None}, "channels must be"),
        ({"pixel_stride": 0}, "pixel_stride must be"),
        ({"default_tau": 0}, "default_tau must be"),
        ({"channels": 4}, "channels and strides imply"),
        ({"encode": lambda _, pixels: (pixels, pixels)}, "not a tuple"),
        ({"encode": Adapter.encode}, "no encode method"),
    ],
)
def test_a_wrong_adapter_is_told_what_is_wrong(changes, words):
    with pytest.raises((UsageError, WeightsError), match=words):
        Codec(backbone=type("Wrong", (Squares,), changes)(), device="cpu").encode(video())


def test_a_bare_module_is_told_of_the_adapter():
    with pytest.raises(UsageError, match="subclass of Adapter"):
        Codec(backbone=nn.Identity())
