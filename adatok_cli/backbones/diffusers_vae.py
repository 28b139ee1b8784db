"""The autoencoders of the diffusers library."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor

from adatok_cli.backbones.checkpoint import require_tensors
from adatok_cli.backbones.pretrained import Autoencoder, frame_by_frame, hash_weights
from adatok_cli.backbones.tiles import Tiles
from adatok_cli.backbones.windows import Windows
from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.errors import WeightsError

FILES = ("config.json", "diffusion_pytorch_model.safetensors")

# For a model that nobody calibrated: tau is about the share of the latents' spread that suits sd-vae. The step is
# finer than there, since the better an autoencoder is, the less noise it takes to cost it 0.1 dB.
TAU_PER_SPREAD = 0.1
STEP_PER_TAU = 0.3
COSMOS_TAU, COSMOS_STEP_PER_TAU = 0.3, 0.08  # the paper's tau, and the same step in relation to the spread


@dataclass(frozen=True)
class Family:
    """How much video a class takes at once: as much context as fits in a few GiB of float32 activations."""

    tile_pixels: int
    windows: Windows = field(default_factory=Windows)
    encoder_windows: Windows | None = None  # if they differ


FAMILIES = {
    "AutoencoderKL": Family(768),
    "AutoencoderTiny": Family(1024),
    "AutoencoderKLCosmos": Family(512, Windows(13, warm_up=4, fade=2), Windows(21, warm_up=7, fade=4)),
    # Wan pads time with zeros, so even a still clip's latents move until its encoder's 113 frames of reach are full.
    "AutoencoderKLWan": Family(256, Windows(21, warm_up=8, fade=3), Windows(61, warm_up=29)),
    "AutoencoderKLLTXVideo": Family(512, Windows(11, warm_up=4, fade=2)),
    "AutoencoderKLHunyuanVideo": Family(256, Windows(8, warm_up=3, fade=2)),
    # It works on pairs of steps, so the hop is even too.
    "AutoencoderKLCogVideoX": Family(256, Windows(15, warm_up=5, fade=2, multiple=2)),
}


def load(folder: Path) -> Autoencoder:
    """Load a folder that holds a config.json and its weights, in float32."""
    import diffusers

    try:
        kind = json.loads((folder / "config.json").read_bytes())["_class_name"]
        if kind not in FAMILIES:
            raise WeightsError(f"{folder} holds a {kind!r}; adatok runs {', '.join(FAMILIES)}")
        with _silenced():
            model, report = getattr(diffusers, kind).from_pretrained(
                str(folder), local_files_only=True, low_cpu_mem_usage=False, output_loading_info=True
            )
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise WeightsError(f"{folder} is not a whole diffusers autoencoder ({cause}); download it again") from error
    require_tensors(folder, report["missing_keys"])  # diffusers would leave them random
    return adapt(model.float(), kind)


def adapt(model: Any, name: str) -> Autoencoder:
    """Describe a model of one of FAMILIES, and give it the one way of being called."""
    kind = type(model).__name__
    channels, frame_stride, pixel_stride = _token_shape(model)
    if kind == "AutoencoderKLCosmos":
        tau, step_per_tau = COSMOS_TAU, COSMOS_STEP_PER_TAU
    else:
        tau, step_per_tau = float(f"{TAU_PER_SPREAD * _spread(model):.2g}"), STEP_PER_TAU
    spec = BackboneSpec(name, channels, frame_stride, pixel_stride, "rgb", tau, step_per_tau, hash_weights(model))
    _make_repeatable(model)
    calls, is_image_model = _Calls(model), kind in ("AutoencoderKL", "AutoencoderTiny")
    encode, decode = (frame_by_frame(half) if is_image_model else half for half in (calls.encode, calls.decode))
    family = FAMILIES[kind]
    tiles = Tiles(family.tile_pixels // pixel_stride)
    encoder_windows = family.encoder_windows or family.windows
    return Autoencoder(spec, model, encode, decode, encoder_windows, family.windows, tiles)


@dataclass(frozen=True)
class _Calls:
    model: Any

    def encode(self, pixels: Tensor) -> Tensor:
        result = self.model.encode(pixels)
        return result.latents if "latents" in result else result.latent_dist.mode()

    def decode(self, latents: Tensor) -> Tensor:
        if self.model.config.get("timestep_conditioning"):  # LTX can denoise as it decodes; at time 0 it does not
            return self.model.decode(latents, latents.new_zeros(len(latents))).sample
        return self.model.decode(latents).sample


def _token_shape(model: Any) -> tuple[int, int, int]:
    """Channels, frame stride and pixel stride, which each class keeps in a place of its own."""
    config = model.config
    match type(model).__name__:
        case "AutoencoderKLWan":
            return config.z_dim, config.scale_factor_temporal, config.scale_factor_spatial
        case "AutoencoderKLLTXVideo":
            return config.latent_channels, model.temporal_compression_ratio, model.spatial_compression_ratio
        case "AutoencoderKLCosmos" | "AutoencoderKLHunyuanVideo":
            return config.latent_channels, config.temporal_compression_ratio, config.spatial_compression_ratio
    frame_stride = int(config.get("temporal_compression_ratio", 1))
    return config.latent_channels, frame_stride, 2 ** (len(config.block_out_channels) - 1)


def _spread(model: Any) -> float:
    """The standard deviation of raw latents, going by what the model's pipeline does to bring it to 1."""
    deviations = dict(model.named_buffers()).get("latents_std", model.config.get("latents_std"))
    deviation = 1.0 if deviations is None else float(sum(deviations) / len(deviations))
    return deviation / model.config.get("scaling_factor", 1.0)


def _make_repeatable(model: Any) -> None:
    """Switch off HunyuanVideo's own windows, which would nest inside ours, and the noise that some LTX decoders add."""
    model.use_framewise_encoding = model.use_framewise_decoding = False
    for module in model.modules():
        if hasattr(module, "per_channel_scale1"):
            module.per_channel_scale1 = module.per_channel_scale2 = None


@contextmanager
def _silenced() -> Iterator[None]:
    """Keep diffusers from printing what `load` reports as an error."""
    from diffusers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
