"""NVIDIA's Cosmos tokeniser from its .jit files.

They were traced on CUDA in bfloat16, and the encoder does not run on a CPU. So they serve only as a store of weights
for diffusers' version of the network, in float32.
"""

import re
from pathlib import Path
from typing import Any

from torch import Tensor

from adatok_cli.backbones import diffusers_vae
from adatok_cli.backbones.checkpoint import count_numbered, fill, open_checkpoint, rename, shape_of
from adatok_cli.backbones.pretrained import Autoencoder

FILES = ("encoder.jit", "decoder.jit")

RENAMES = (
    (r"\.conv3d\.", "."),
    (r"\.(conv_in|conv_out|conv1|conv2)\.0\.", r".\1.conv_s."),
    (r"\.(conv_in|conv_out|conv1|conv2)\.1\.", r".\1.conv_t."),
    (r"\.nin_shortcut\.", ".conv_shortcut."),
    (r"\.mid\.block_1\.", ".mid_block.resnets.0."),
    (r"\.mid\.block_2\.", ".mid_block.resnets.1."),
    (r"\.mid\.attn_1\.0\.", ".mid_block.attentions.0."),
    (r"\.mid\.attn_1\.1\.", ".mid_block.temp_attentions.0."),
    (r"\.([qkv])\.", r".to_\1."),
    (r"\.proj_out\.", ".to_out.0."),
    (r"\.block\.", ".resnets."),
    (r"\.(down|up)sample\.", r".\1samplers.0."),
    (r"\.down\.", ".down_blocks."),
)
# Constants of the wavelet transform, and resampling convolutions that NVIDIA's code builds at every level.
UNUSED = r"patcher3d\.|samplers\.0\.conv"


def load(folder: Path) -> Autoencoder:
    from diffusers import AutoencoderKLCosmos

    with open_checkpoint(folder / FILES[0]) as encoder:
        tensors, source = encoder.tensors(), encoder.source()
    with open_checkpoint(folder / FILES[1]) as decoder:
        tensors |= decoder.tensors()
    last = count_numbered(tensors, "decoder.up") - 1
    # The two code bases number the decoder's levels in opposite orders.
    tensors = rename(tensors, (*RENAMES, (r"\.up\.(\d+)\.", lambda level: f".up_blocks.{last - int(level[1])}.")))
    model: Any = AutoencoderKLCosmos(**_config(folder, tensors, source))
    fill(model, folder, tensors, UNUSED)
    return diffusers_vae.adapt(model, "cosmos")


def _config(folder: Path, tensors: dict[str, Tensor], source: bytes) -> dict[str, Any]:
    """Read the architecture from the files, since releases under one name differ in it."""

    def widths(half: str, levels: str) -> list[int]:
        blocks = (f"{levels}.{level}.resnets.0.conv1" for level in range(count_numbered(tensors, f"{half}.{levels}")))
        return [shape_of(folder, tensors, f"{half}.{name}.conv_s.weight")[0] for name in ("conv_in", *blocks)]

    def poolings(kernel: bytes) -> int:
        return len(re.findall(rb"avg_pool3d\([^\[\n]*\[" + kernel, source))

    patch = round((shape_of(folder, tensors, "encoder.conv_in.conv_s.weight")[1] / 3) ** (1 / 3))
    return {
        "latent_channels": shape_of(folder, tensors, "quant_conv.weight")[0],
        "encoder_block_out_channels": widths("encoder", "down_blocks"),
        "decode_block_out_channels": widths("decoder", "up_blocks")[::-1],
        "num_layers": count_numbered(tensors, "encoder.down_blocks.0.resnets"),
        "patch_size": patch,
        # The 4x and 8x models can hold tensors of the same names and shapes; only the trace shows which ones run.
        "temporal_compression_ratio": patch << poolings(b"2, 1, 1"),
        "spatial_compression_ratio": patch << max(poolings(b"1, 2, 2"), 1),
        "latents_mean": None,
        "latents_std": None,
    }
