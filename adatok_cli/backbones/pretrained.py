"""A pretrained autoencoder as a backbone."""

import hashlib
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from adatok_cli.coding import BackboneSpec
from adatok_cli.media import FrameShape, Planes


def hash_weights(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(network.named_parameters()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().contiguous().numpy())
    return digest.hexdigest()[:16]


class Pretrained:
    def __init__(self, model: nn.Module, spec: BackboneSpec, device: torch.device) -> None:
        self.model = model.eval().requires_grad_(False).to(device, memory_format=torch.channels_last)
        self.spec = spec
        self.device = device

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        stride = self.spec.pixel_stride
        for planes in frames:
            pixels = torch.from_numpy(np.stack(planes, dtype=np.float32))[None].to(self.device)
            pixels = pixels * (2 / ((1 << shape.bit_depth) - 1)) - 1
            pixels = functional.pad(pixels, (0, -shape.width % stride, 0, -shape.height % stride), "replicate")
            yield self.model.encode(pixels).latent_dist.mode()[0].permute(1, 2, 0).contiguous().cpu().numpy()

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes]:
        for step in steps:
            pixels = self.render(torch.tensor(step)[None, None])[0, :, 0, : shape.height, : shape.width]
            levels = ((pixels.clamp(-1, 1) + 1) * (((1 << shape.bit_depth) - 1) / 2)).round().cpu().numpy()
            red, green, blue = levels.astype(np.uint8 if shape.bit_depth == 8 else np.uint16, order="C")
            yield red, green, blue

    def render(self, latents: Tensor) -> Tensor:
        """[B, T, rows, columns, C] to [B, 3, frames, height, width] in -1 to 1."""
        images = self.model.decode(latents.to(self.device).flatten(0, 1).permute(0, 3, 1, 2)).sample
        return images.unflatten(0, latents.shape[:2]).transpose(1, 2)


def load_sd_vae(device: torch.device) -> Pretrained:
    from diffusers import AutoencoderKL

    model = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse", low_cpu_mem_usage=False)
    return Pretrained(model, BackboneSpec("sd-vae", 4, 1, 8, "rgb", 0.5, 1.0, hash_weights(model)), device)
