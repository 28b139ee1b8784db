"""Every supported network at a toy size with random weights, saved as its makers save it."""

import argparse
import re

import diffusers
import torch
from torch import nn

from adatok_cli.backbones.omni_network import OmniNetwork, OmniSize

WIDTHS = (8, 8, 8, 8)
CONFIGS = {
    "AutoencoderKL": {
        "down_block_types": ("DownEncoderBlock2D",) * 4,
        "up_block_types": ("UpDecoderBlock2D",) * 4,
        "block_out_channels": WIDTHS,
        "norm_num_groups": 2,
    },
    "AutoencoderTiny": {"encoder_block_out_channels": WIDTHS, "decoder_block_out_channels": WIDTHS},
    "AutoencoderKLCosmos": {
        "latent_channels": 4,
        "encoder_block_out_channels": (4, 8, 12, 12),
        "decode_block_out_channels": (8, 12, 12),
        "num_layers": 1,
        "temporal_compression_ratio": 4,
    },
    "AutoencoderKLWan": {"base_dim": 4, "z_dim": 4, "dim_mult": [1, 1, 1, 1], "num_res_blocks": 1},
    "AutoencoderKLLTXVideo": {
        "latent_channels": 8,
        "block_out_channels": WIDTHS,
        "decoder_block_out_channels": WIDTHS,
        "layers_per_block": (1,) * 5,
        "decoder_layers_per_block": (1,) * 5,
        "decoder_inject_noise": (True,) * 5,
        "timestep_conditioning": True,
    },
    "AutoencoderKLHunyuanVideo": {
        "latent_channels": 4,
        "block_out_channels": WIDTHS,
        "layers_per_block": 1,
        "norm_num_groups": 2,
    },
    "AutoencoderKLCogVideoX": {
        "latent_channels": 4,
        "block_out_channels": WIDTHS,
        "layers_per_block": 1,
        "norm_num_groups": 2,
    },
}


def tiny_diffusers(kind, seed=0, **changes):
    torch.manual_seed(seed)
    model = getattr(diffusers, kind)(**CONFIGS[kind] | changes).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if "per_channel_scale" in name:  # the strength of LTX's noise starts at 0
            parameter.fill_(1)
    return model


def save_diffusers(kind, folder, seed=0, **changes):
    tiny_diffusers(kind, seed, **changes).save_pretrained(folder)
    return str(folder)


def nvidia_tensors(model):
    """A diffusers Cosmos model's weights under NVIDIA's names."""
    last = len(model.decoder.up_blocks) - 1
    tensors = {}
    for name, tensor in model.state_dict().items():
        name = re.sub(r"up_blocks\.(\d)", lambda level: f"up.{last - int(level[1])}", name)
        for ours, theirs in {
            "mid_block.resnets.0": "mid.block_1",
            "mid_block.resnets.1": "mid.block_2",
            "mid_block.attentions.0": "mid.attn_1.0",
            "mid_block.temp_attentions.0": "mid.attn_1.1",
            "down_blocks": "down",
            "resnets": "block",
            "samplers.0": "sample",
            "conv_shortcut": "nin_shortcut",
            "conv_s": "0",
            "conv_t": "1",
            "to_out.0": "proj_out",
            ".to_": ".",
        }.items():
            name = name.replace(ours, theirs)
        tensors[name if "norm" in name else re.sub(r"\.(\w+)$", r".conv3d.\1", name)] = tensor
    return tensors


class _Traceable(nn.Module):
    """Holds weights by dotted name, and pools as the real encoder does, which is what the loader reads in a trace."""

    def __init__(self, tensors=None, poolings=()):
        super().__init__()
        self.poolings = poolings
        for name, tensor in (tensors or {}).items():
            *path, leaf = name.split(".")
            module = self
            for part in path:
                if not hasattr(module, part):
                    module.add_module(part, nn.Module())
                module = getattr(module, part)
            module.register_parameter(leaf, nn.Parameter(tensor.bfloat16()))

    def forward(self, clip):
        for kernel in self.poolings:
            clip = nn.functional.avg_pool3d(clip, kernel, kernel)
        return clip


def save_cosmos(folder, tensors, poolings=((1, 2, 2),)):
    for file, parts in (("encoder.jit", ("encoder", "quant")), ("decoder.jit", ("decoder", "post"))):
        half = _Traceable({name: tensor for name, tensor in tensors.items() if name.startswith(parts)}, poolings)
        # torch no longer exports its tracer, which wrote the released files.
        torch.jit._trace.trace(half, torch.zeros(1, 1, 2, 2, 2), check_trace=False).save(str(folder / file))
    return str(folder)


def tiny_omni():
    torch.manual_seed(0)
    return OmniNetwork(OmniSize(width=16, head_width=8, feed_width=42, depth=2, channels=8)).requires_grad_(False)


def omni_tensors(network):
    """Our network's weights under OmniTokenizer's names."""
    tensors = {}
    for name, tensor in network.state_dict().items():
        name = re.sub(r"^(embed_\w+)\.(\d)", lambda layer: f"{layer[1]}.{int(layer[2]) + 1}", name)
        name = re.sub(r"^(enc|dec)oder_(\w+)", r"\1oder.\1_\2_transformer", name)
        for ours, theirs in {
            ".norm.weight": ".norm.gamma",
            ".norm.bias": ".norm.beta",
            "norm_out.weight": "norm_out.gamma",
            "norm_out.bias": "norm_out.beta",
            "embed_first": "encoder.to_patch_emb_first_frame",
            "embed_rest": "encoder.to_patch_emb",
            "draw_first": "decoder.to_pixels_first_frame.0",
            "draw_rest": "decoder.to_pixels.0",
            "to_latents": "pre_vq_conv.1",
            "from_latents": "post_vq_conv.1",
            ".position.": ".0.dsconv.",
            "attention": "1",
            "feed_norm": "3.0",
            "feed_in": "3.1",
            "feed_out": "3.4",
        }.items():
            name = name.replace(ours, theirs)
        tensors[name] = tensor
    return tensors


def save_omni(path, tensors, extra=None, **settings):
    arguments = argparse.Namespace(**{"casual_in_peg": True, "spatial_pos": "rope"} | settings)
    others = {"image_discriminator.weight": torch.ones(2)}
    torch.save({"state_dict": tensors | others, "hyper_parameters": {"args": arguments}, "callbacks": extra}, path)
    return str(path)
