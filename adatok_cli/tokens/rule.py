"""The paper's rule: keep a token where it differs from its reference by at least tau.

It is written once, in the operations that numpy and torch share: the codec gives it arrays, and the library tensors.
"""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from adatok_cli.core.coding import check_tau
from adatok_cli.core.errors import UsageError

if TYPE_CHECKING:
    import torch

Array = TypeVar("Array", np.ndarray, "torch.Tensor")


def reaches_tau(latents: Array, reference: Array, tau: float) -> Array:
    """[..., channels] to [...] bool. Tau is taken at the latents' precision, so a change of exactly tau is kept."""
    library = _library_of(latents)
    # Added up in float64, the mean does not depend on the order in which a device adds. MPS has no float64.
    precise = library.float32 if str(latents.device).startswith("mps") else library.float64
    distance = library.mean(abs(latents - reference), -1, dtype=precise)
    # Not `>=`, which would drop a NaN and so hide it.
    return ~(library.asarray(distance, dtype=latents.dtype, device=latents.device) < float(tau))


class MaskCache:
    """The last kept token at each position, unrounded. It carries from one step to the next, however they arrive."""

    def __init__(self) -> None:
        self._tokens: Any = None

    def select(self, latents: Array, tau: float) -> Array:
        """The next step's mask: [..., channels] to [...] bool. The first step is kept whole."""
        library = _library_of(latents)
        if self._tokens is None:
            self._tokens = library.asarray(latents, device=latents.device, copy=True)
            return library.ones_like(latents[..., 0], dtype=library.bool)
        if _layout(self._tokens) != _layout(latents):
            raise UsageError(
                f"the cache holds {_layout(self._tokens)}, not {_layout(latents)}; use a new MaskCache for each clip"
            )
        mask = reaches_tau(latents, self._tokens, tau)
        self._tokens = library.where(mask[..., None], latents, self._tokens)
        return mask


def temporal_l1_mask(z: "torch.Tensor", tau: float, cache: MaskCache | None = None) -> "torch.Tensor":
    """Latents [B, C, T, H, W] to the [B, T, H, W] bool mask of kept tokens; the same without B for one clip.

    It runs on `z`'s device, in float32 or `z`'s dtype if that is wider, and reads nothing back. With a `cache`, `z`
    continues the clips that the cache last saw.
    """
    import torch

    check_tau(tau)
    if not isinstance(z, torch.Tensor):
        raise UsageError(f"latents must be a torch tensor, not {type(z).__name__}")
    if z.ndim not in (4, 5) or not z.size(-4):
        raise UsageError(f"latents must be [B, C, T, H, W] or [C, T, H, W], not {list(z.shape)}")
    cache, dtype = cache or MaskCache(), torch.promote_types(z.dtype, torch.float32)
    steps = z.detach().movedim(-4, -1).unbind(-4)
    # Contiguous steps are added up in one order, however the chunks lay in memory.
    masks = [cache.select(step.to(dtype).contiguous(), tau) for step in steps]
    return torch.stack(masks, -3) if masks else torch.empty_like(z.select(-4, 0), dtype=torch.bool)


def _library_of(array: Array) -> ModuleType:
    return np if isinstance(array, np.ndarray) else import_module("torch")


def _layout(latents: Array) -> str:
    return f"{list(latents.shape[:-1])} tokens of {latents.shape[-1]} channels on {latents.device}"
