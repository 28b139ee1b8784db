import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from tiny_models import nvidia_tensors, omni_tensors, save_cosmos, save_diffusers, save_omni, tiny_diffusers, tiny_omni

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.pretrained import hash_weights
from adatok_cli.core.errors import WeightsError

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")
WEIGHTS = "diffusion_pytorch_model.safetensors"


def refusal(name):
    with pytest.raises(WeightsError) as caught:
        load_backbone(str(name), "cpu")
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("widths", "poolings", "frame_stride"),
    [((8, 12, 12), [(1, 2, 2)], 4), ((8, 12, 12, 12), [(1, 2, 2)], 4), ((8, 12, 12, 12), [(1, 2, 2), (2, 1, 1)], 8)],
)
def test_cosmos_takes_its_architecture_from_its_bfloat16_files(tmp_path, widths, poolings, frame_stride):
    changes = {"decode_block_out_channels": widths, "temporal_compression_ratio": frame_stride}
    model = tiny_diffusers("AutoencoderKLCosmos", **changes)
    unused = {"encoder.down.1.downsample.conv1.conv3d.weight": torch.ones(1)}
    spec = load_backbone(save_cosmos(tmp_path, nvidia_tensors(model) | unused, poolings), "cpu").spec
    assert (spec.name, spec.frame_stride, spec.pixel_stride, spec.default_tau) == ("cosmos", frame_stride, 8, 0.3)
    assert spec.weights_hash == hash_weights(model.bfloat16().float())


def test_omni_loads_every_weight_of_a_lightning_checkpoint(tmp_path):
    save_omni(tmp_path / "imagenet_k600_vae.ckpt", omni_tensors(tiny_omni()))
    spec = load_backbone(str(tmp_path), "cpu").spec
    assert (spec.name, spec.channels, spec.frame_stride, spec.default_tau) == ("omni", 8, 4, 1.2)
    assert spec.weights_hash == hash_weights(tiny_omni())


def test_a_checkpoint_runs_nothing(tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    path = save_omni(tmp_path / "omni.ckpt", omni_tensors(tiny_omni()), extra={Path: Touches()})
    assert load_backbone(path, "cpu").spec.name == "omni"
    assert not (tmp_path / "ran").exists()


def test_other_omni_variants_are_refused(tmp_path):
    tensors = omni_tensors(tiny_omni())
    assert "casual_in_peg" in refusal(save_omni(tmp_path / "a.ckpt", tensors, casual_in_peg=False))
    assert "discrete" in refusal(save_omni(tmp_path / "b.ckpt", tensors | {"pre_vq_conv.1.weight": torch.ones(8, 16)}))
    assert "does not fit" in refusal(save_omni(tmp_path / "c.ckpt", tensors | {"decoder.more.weight": torch.ones(1)}))


def test_a_missing_tensor_is_an_error_in_every_format(tmp_path, capfd):
    cosmos, omni = nvidia_tensors(tiny_diffusers("AutoencoderKLCosmos")), omni_tensors(tiny_omni())
    del cosmos["decoder.norm_out.norm.bias"], omni["decoder.to_pixels.0.bias"]
    folder = Path(save_diffusers("AutoencoderKL", tmp_path / "kl"))
    tensors = {
        name: tensor.clone() for name, tensor in load_file(folder / WEIGHTS).items() if name != "quant_conv.bias"
    }
    save_file(tensors, folder / WEIGHTS)
    for name in (save_cosmos(tmp_path, cosmos), save_omni(tmp_path / "omni.ckpt", omni), folder):
        assert "lacks the tensor" in refusal(name)
    assert capfd.readouterr() == ("", "")


def test_broken_files_get_one_line(tmp_path):
    checkpoint = Path(save_omni(tmp_path / "omni.ckpt", omni_tensors(tiny_omni())))
    checkpoint.write_bytes(checkpoint.read_bytes()[:5000])
    assert "download it again" in refusal(checkpoint)
    assert "holds no autoencoder" in refusal(tmp_path)
    folder = Path(save_diffusers("AutoencoderKL", tmp_path / "kl"))
    (folder / WEIGHTS).write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "download it again" in refusal(folder)
    (folder / "config.json").write_text(json.dumps({"_class_name": "UNet2DModel"}))
    assert "UNet2DModel" in refusal(folder)


def test_the_hash_follows_the_weights_and_not_the_place(tmp_path):
    save_diffusers("AutoencoderTiny", tmp_path / "pipeline" / "vae")
    names = (
        str(tmp_path / "pipeline"),
        save_diffusers("AutoencoderTiny", tmp_path / "same"),
        save_diffusers("AutoencoderTiny", tmp_path / "other", seed=1),
    )
    first, same, other = (load_backbone(name, "cpu").spec for name in names)
    assert first == same
    assert first.weights_hash != other.weights_hash
