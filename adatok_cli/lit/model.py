"""The Latent Inpainting Transformer, as a torch module."""

import os
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from adatok_cli.backbones import NAMES
from adatok_cli.core.coding import check_tau
from adatok_cli.core.errors import UsageError
from adatok_cli.core.output import atomic_output
from adatok_cli.core.torch_guards import building, without_autocast, working_on
from adatok_cli.lit import files, hardware
from adatok_cli.lit.candidates import Held
from adatok_cli.lit.config import LEAST_TAU
from adatok_cli.lit.inpaint import Inpainter, batch_steps, canvas_for, working_device
from adatok_cli.lit.network import Network


class LIT(Network):
    """Refills the tokens that the tau rule dropped. Decoding a file runs the same layers and the same code."""

    @classmethod
    def pretrained(cls, name: str | os.PathLike[str] = "agnostic", size: str | None = None) -> Self:
        """A new float32 copy, on the CPU, of the LIT for any backbone, of a backbone's own, or of a file's.

        `size` picks small or paper among the shipped ones.
        """
        is_shipped = isinstance(name, str) and name in ("agnostic", *NAMES)
        if not (is_shipped or Path(name).exists()):
            raise UsageError(
                f"there is no LIT or file called {os.fspath(name)!r}; use agnostic, {', '.join(NAMES)} or a file"
            )
        path = files.shipped_lit(str(name), size) if is_shipped else Path(name)
        with building():
            lit = cls(files.read_config(path))
            try:
                lit.load_state_dict({name: torch.from_numpy(array) for name, array in files.read_tensors(path).items()})
            except RuntimeError as error:
                raise files.damaged(path) from error
        return lit

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write a file that `pretrained` and `--lit` take."""
        with atomic_output(Path(path), force=force) as temporary:
            temporary.write_bytes(files.serialise(self.config, self.arrays()))

    def forward(self, z: Tensor, mask: Tensor, tau: float) -> Tensor:
        """Latents [B, C, T, H, W] with those refilled where `mask` [B, T, H, W] is false; one clip needs no B.

        Only kept tokens are read, and they come back unchanged. `tau` is the one that made the mask.
        """
        if z.ndim == 4 and mask.ndim == 3:
            return self.forward(z[None], mask[None], tau)[0]
        self._check(z, mask, tau := float(tau))
        if not z.numel():
            return z
        device = working_device(self)
        kept, masks = z.to(device, torch.float32).movedim(1, -1), mask.to(device, torch.bool)
        steps = list(_held(kept, masks))
        filled = torch.stack([step.latents for step in steps])
        if tau >= LEAST_TAU:
            inpainter, memory, changes = Inpainter(self, tau, True, canvas_for(self, device)), None, []
            guesses, count = inpainter.guesses(steps), batch_steps(self.device, masks[:, 0].numel())
            while True:
                with without_autocast(device):
                    batch = list(islice(guesses, count))
                if not batch:
                    break
                change, memory = inpainter.changes(batch, memory)
                changes.append(change)
            filled = filled + torch.cat(changes)
        return torch.where(mask.to(z.device, torch.bool)[:, None], z, filled.permute(1, 4, 0, 2, 3).to(z))

    def _check(self, z: Tensor, mask: Tensor, tau: float) -> None:
        check_tau(tau)
        if z.ndim != 5 or mask.shape != (len(z), *z.shape[2:]) or not z.is_floating_point():
            raise UsageError(
                f"LIT takes floats [B, C, T, H, W] and a mask [B, T, H, W], not {z.dtype} {list(z.shape)} "
                f"and {list(mask.shape)}"
            )
        if self.config.channels not in (0, z.shape[1]):
            raise UsageError(f"this LIT is for {self.config.channels} channels, not {z.shape[1]}; use the agnostic one")
        if z.device != self.device:
            raise UsageError(f"the latents are on {z.device} and LIT is on {self.device}; move one with .to()")


def _held(latents: Tensor, masks: Tensor) -> Iterator[Held]:
    """Each step of [B, T, rows, columns, C] with the last kept tokens. Before its first, a place takes that one."""
    held = torch.zeros_like(latents[:, 0])
    steps = list(zip(latents.unbind(1), masks.unbind(1), strict=True))
    for step, mask in [] if masks[:, 0].all() else reversed(steps):
        held = torch.where(mask[..., None], step, held)
    for step, mask in steps:
        held = torch.where(mask[..., None], step, held)
        yield Held(held.contiguous(), mask, torch.ones_like(mask, dtype=torch.float32))


def for_decoding(path: Path, device: torch.device) -> LIT:
    """Shared, frozen, and in the fastest precision that suits the device."""
    return _for_decoding(path, path.stat().st_mtime_ns, device, hardware.fast_dtype(device, training=False))


@lru_cache(maxsize=8)
def _for_decoding(path: Path, modified_ns: int, device: torch.device, dtype: torch.dtype) -> LIT:
    """`modified_ns` is there to make the cache notice a file that was trained again."""
    lit = LIT.pretrained(path).requires_grad_(False)
    with working_on(device):
        lit.to(device, dtype)
        for parameter in (each for each in lit.parameters() if each.ndim == 4):
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    return lit
