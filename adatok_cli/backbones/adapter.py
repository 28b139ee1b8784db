"""A user's own torch autoencoder as a backbone."""

import math
from collections.abc import Callable
from copy import deepcopy
from functools import partial

import torch
from torch import Tensor, nn

from adatok_cli.backbones import ADAPTER_PREFIX
from adatok_cli.backbones.diffusers_vae import STEP_PER_TAU, TAU_PER_SPREAD
from adatok_cli.backbones.pretrained import Autoencoder, Pretrained, frame_by_frame, hash_tensors
from adatok_cli.backbones.tiles import Tiles
from adatok_cli.backbones.windows import Windows
from adatok_cli.container.header import MAX_CHANNELS, MAX_STRIDE
from adatok_cli.core.coding import MAX_TAU, BackboneSpec
from adatok_cli.core.device import resolve_device
from adatok_cli.core.errors import UsageError
from adatok_cli.core.torch_guards import working_on

_CPU = torch.device("cpu")


class Adapter(nn.Module):
    """Subclass it: hold your model as a submodule, state its token's shape, and write `encode` and `decode`."""

    channels: int
    pixel_stride: int
    frame_stride: int = 1  # 1 is an image model, whose tensors have no time axis
    causal: bool = True  # the first frame has a step of its own; if not, every step takes `frame_stride` frames
    default_tau: float = TAU_PER_SPREAD  # which suits latents whose standard deviation is 1
    step_per_tau: float = STEP_PER_TAU  # the quantiser's step over tau
    tile_pixels: int = 512  # the longest side that the model is given
    window_steps: int = 12  # the most steps that a video model is given

    def encode(self, pixels: Tensor) -> Tensor:
        """RGB [B, 3, frames, height, width] in -1 to 1 to latents [B, C, T, H, W]: the mean, never a sample."""
        raise UsageError(f"{type(self).__name__} has no encode method; write one that turns pixels into latents")

    def decode(self, latents: Tensor) -> Tensor:
        """The way back."""
        raise UsageError(f"{type(self).__name__} has no decode method; write one that turns latents into pixels")


class FrozenAdapter:
    """A copy of an Adapter as it is now, so that its hash stays true and the user's model can go on training."""

    def __init__(self, adapter: Adapter) -> None:
        _check(adapter)
        try:
            with working_on(_CPU):
                self._adapter = deepcopy(adapter).to(_CPU).float()
        except (RuntimeError, TypeError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise UsageError(f"{type(adapter).__name__} cannot be copied ({cause}); make deepcopy work") from error
        shape = adapter.channels, adapter.frame_stride, adapter.pixel_stride
        # Buffers count too: a batch norm's statistics or a codebook change the latents as weights do.
        tensors = dict(self._adapter.named_parameters()) | dict(self._adapter.named_buffers())
        digest = hash_tensors(tensors, f"{shape}{adapter.causal}")
        name, tau, step = ADAPTER_PREFIX + type(adapter).__name__, adapter.default_tau, adapter.step_per_tau
        self.spec = BackboneSpec(name, *shape, "rgb", float(tau), float(step), digest)
        self._loaded: dict[torch.device, Pretrained] = {}

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_loaded": {}}

    def load(self, device: str) -> Pretrained:
        place = resolve_device(device)
        if place not in self._loaded:
            with working_on(_CPU):
                adapter = self._adapter if place == _CPU else deepcopy(self._adapter)
            self._loaded.setdefault(place, Pretrained(_autoencoder(adapter, self.spec), place))
        return self._loaded[place]


def _check(adapter: Adapter) -> None:
    name = type(adapter).__name__
    if not isinstance(adapter, Adapter):
        raise UsageError(f"a backbone is a name or an Adapter, not a {name}; wrap it in a subclass of Adapter")
    counts = {"channels": MAX_CHANNELS, "pixel_stride": MAX_STRIDE, "frame_stride": MAX_STRIDE}
    for field, most in (counts | {"tile_pixels": math.inf, "window_steps": math.inf}).items():
        if not (isinstance(value := getattr(adapter, field, None), int) and 1 <= value <= most):
            raise UsageError(f"{name}.{field} must be a whole number from 1 to {most}, not {value!r}")
    for field in ("default_tau", "step_per_tau"):
        if not (isinstance(value := getattr(adapter, field), int | float) and 0 < value <= MAX_TAU):
            raise UsageError(f"{name}.{field} must be a number above 0 and at most {MAX_TAU:,}, not {value!r}")
    if adapter.window_steps < 3:  # one to warm up, and room to move on
        raise UsageError(f"{name}.window_steps must be 3 or more, not {adapter.window_steps}")


def _autoencoder(adapter: Adapter, spec: BackboneSpec) -> Autoencoder:
    tiles = Tiles(max(adapter.tile_pixels // spec.pixel_stride, 1))
    encode, decode = (partial(_call, adapter, method) for method in ("encode", "decode"))
    if spec.frame_stride == 1:
        return Autoencoder(spec, adapter, frame_by_frame(encode), frame_by_frame(decode), Windows(), Windows(), tiles)
    # The format gives the first frame a step of its own, so a model that does not is given that frame over and over.
    repeats = 0 if adapter.causal else spec.frame_stride - 1
    windows = Windows(adapter.window_steps, warm_up=adapter.window_steps // 3, fade=adapter.window_steps // 6)
    return Autoencoder(
        spec,
        adapter,
        lambda pixels: encode(torch.cat([*[pixels[:, :, :1]] * repeats, pixels], 2)),
        lambda latents: decode(latents)[:, :, repeats:],
        windows,
        windows,
        tiles,
    )


def _call(adapter: Adapter, method: str, given: Tensor) -> Tensor:
    half: Callable[[Tensor], object] = getattr(adapter, method)
    result = half(given.clone(memory_format=torch.contiguous_format))  # the model may `view` it, or work in place
    if not isinstance(result, Tensor) or result.ndim != given.ndim:
        found = list(result.shape) if isinstance(result, Tensor) else f"a {type(result).__name__}"
        raise UsageError(f"{type(adapter).__name__}.{method} must return a tensor of {given.ndim} axes, not {found}")
    return result.float()
