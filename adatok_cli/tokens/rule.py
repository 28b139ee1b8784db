"""The paper's rule: keep a token where it differs from its reference by at least tau."""

from typing import TYPE_CHECKING

import numpy as np

from adatok_cli.core.coding import check_tau
from adatok_cli.core.errors import UsageError

if TYPE_CHECKING:
    import torch


def reaches_tau(latents: np.ndarray, reference: np.ndarray, tau: float) -> np.ndarray:
    """[..., channels] to [...] bool. Tau is taken at the latents' precision, so a change of exactly tau is kept."""
    distance = np.abs(latents - reference).mean(-1, dtype=np.float64)
    return distance.astype(latents.dtype) >= latents.dtype.type(tau)


class LastKeptCache:
    """The last kept token at each position, unrounded. It carries from one step to the next, however they arrive."""

    def __init__(self, tau: float) -> None:
        self._tau = tau
        self._tokens: np.ndarray | None = None

    def select(self, latents: np.ndarray) -> np.ndarray:
        """The next step's mask: [rows, columns, channels] to [rows, columns] bool. The first step is kept whole."""
        if self._tokens is None:
            self._tokens = latents.copy()
            return np.ones(latents.shape[:-1], bool)
        mask = reaches_tau(latents, self._tokens, self._tau)
        self._tokens[mask] = latents[mask]
        return mask


def temporal_l1_mask(z: "torch.Tensor", tau: float) -> "torch.Tensor":
    """Latents [C, T, H, W] to the [T, H, W] bool mask of kept tokens, on the same device."""
    import torch

    check_tau(tau)
    if z.ndim != 4:
        raise UsageError(f"latents must be [C, T, H, W], not {list(z.shape)}")
    steps = z.detach().to("cpu", torch.promote_types(z.dtype, torch.float32)).permute(1, 2, 3, 0).numpy()
    cache = LastKeptCache(tau)
    mask = np.array([cache.select(step) for step in steps], bool).reshape(z.shape[1:])
    return torch.from_numpy(mask).to(z.device)
