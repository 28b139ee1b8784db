"""Learning to refill dropped tokens under last-kept, with the paper's two losses: on latents and on pixels."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import Renderable
from adatok_cli.core.torch_guards import without_autocast
from adatok_cli.lit.candidates import Held
from adatok_cli.lit.canvas import PixelCanvas
from adatok_cli.lit.cells import from_cells
from adatok_cli.lit.inpaint import Inpainter, refill_tokens
from adatok_cli.lit.network import Network
from adatok_cli.lit.places import Places
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.mending import PLANE_WEIGHTS
from adatok_cli.training.pool import Batch, Example
from adatok_cli.training.variations import random_box

AGNOSTIC_CHANNELS = 8  # all of a token's channels share its gates, so these few can stand for the rest
LOSS_FLOOR = 0.01  # in squared taus, for clips that copying gets exactly right
PIXEL_LOSS_FLOOR = 2e-4  # likewise, in squared steps
MINOR_LOSS_WEIGHT = 0.1
NOT_INPUTS = ("errors", "free", "copy_losses", "truth", "tau")


def crop_examples(
    inpainter: Inpainter,
    steps: Iterable[Held],
    truth: np.ndarray,
    crop: tuple[int, int, int],
    random: np.random.Generator,
    *,
    hold_still: bool = False,
) -> Iterator[Example]:
    """Crops of one run, whose true latents are [steps, rows, columns, channels]. Errors are in taus."""
    each = []
    for guesses, true in zip(inpainter.guesses(steps, hold_still=hold_still), torch.from_numpy(truth), strict=True):
        errors, free = (true - guesses.step.latents) / inpainter.tau, ~(guesses.step.mask & inpainter.exact)
        each.append(inpainter.inputs(guesses) | {"errors": errors, "free": free})
    clip = {name: torch.cat([step[name] for step in each]) for name in each[0] if name != "limits"}
    if isinstance(inpainter.canvas, PixelCanvas):
        copy_losses = _pixel_squares(clip["errors"].flatten(0, 2)[None], inpainter.canvas)[0]
    else:
        copy_losses = clip["errors"].square().mean()[None] + LOSS_FLOOR
        if inpainter.network.config.channels:
            clip["truth"] = torch.from_numpy(truth)
        else:
            some = np.resize(random.permutation(truth.shape[-1]), AGNOSTIC_CHANNELS)
            clip |= {name: clip[name][..., some] for name in ("errors", "differences")}
    # Patches hold the brightness, beside which float16 would lose the details.
    compact = [name for name in ("features", "others", "differences", "errors") if name in clip]
    clip |= {name: clip[name].clamp(-3e4, 3e4).half() for name in compact}
    for _ in range(max(1, clip["free"].numel() // int(np.prod(crop)) * 2 // 3)):
        box = random_box(truth.shape, crop, random)
        if (clip["chosen"][box] & clip["free"][box]).any():
            example = {name: values[box].contiguous().numpy() for name, values in clip.items()}
            yield example | {"copy_losses": copy_losses.numpy(), "tau": np.full(1, inpainter.tau, np.float32)}


@dataclass(frozen=True)
class RefillingLoss:
    """Each crop's error over its own clip's error when copying, so that every clip and tau counts alike."""

    canvas: PixelCanvas | None  # `lite`'s transform is orthonormal, so its pixel loss needs no decoder
    decoder: Renderable | None = None
    rendered: tuple[int, int] = (
        1,
        4,
    )  # crops, and tokens along a side: a decoder costs thousands of times what LIT does
    rendered_share: float = 1.0  # of the steps
    pixel_weight: float = 0.5

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        inputs = {name: values.transpose(0, 1) for name, values in batch.items() if name not in NOT_INPUTS}
        chosen = inputs["chosen"].flatten(0, 1)
        everywhere = torch.arange(chosen.numel(), device=chosen.device)
        places = Places(
            (len(chosen), chosen.shape[1], chosen.shape[2]), everywhere, chosen.flatten(), fixed_shapes=True
        )
        change, _ = refill_tokens(network, inputs, places, None)
        assert change is not None
        with without_autocast(change.device):
            if self.canvas:
                change = self.canvas.to_latents(from_cells(change)) * Lite.spec.step_per_tau
            change = change.view(*inputs["chosen"].shape, -1).transpose(0, 1)
            errors = batch["errors"].float()
            left = errors - change * (batch["chosen"] & batch["free"])[..., None]
            if self.canvas:
                y, u, v, on_latents = (_pixel_squares(left.flatten(1, 3), self.canvas) / batch["copy_losses"]).mean(0)
                on_pixels = sum(weight * plane for weight, plane in zip(PLANE_WEIGHTS, (y, u, v), strict=True))
                return (on_pixels + MINOR_LOSS_WEIGHT * on_latents) / (1 + MINOR_LOSS_WEIGHT)
            on_latents = (left.square().mean((1, 2, 3, 4)) / batch["copy_losses"][:, 0]).mean()
        if self.decoder is None or (self.rendered_share < 1 and torch.rand(()) > self.rendered_share):
            return on_latents
        taus = batch["tau"][:, :, None, None, None]
        on_pixels = self._rendered_loss(self.decoder, batch["truth"], errors * taus, left * taus)
        # Its value is left out, so that the reported loss means the same on every step.
        return on_latents + self.pixel_weight * (on_pixels - on_pixels.detach())

    def _rendered_loss(self, decoder: Renderable, truth: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """The error through the frozen decoder, over that of copying, on each crop's last step."""
        crops, side = self.rendered
        truth, before, after = (each[:crops, -1:, :side, :side] for each in (truth, before, after))
        with torch.no_grad():
            target, copied = decoder.render(torch.cat([truth, truth - before])).float().flatten(1).chunk(2)
        refilled = decoder.render(truth - after).float().flatten(1)
        return 2 * torch.log((refilled - target).square().mean(1) + (copied - target).square().mean(1) + 1e-6).mean()


def _pixel_squares(errors: Tensor, canvas: PixelCanvas) -> Tensor:
    """[B, tokens, channels] to [B, 4]: mean squared errors of Y, U, V and the latents."""
    squares = errors.square().mean(1)
    planes = (squares / (canvas.scales * Lite.spec.step_per_tau) ** 2).split([256, 64, 64], 1)
    return torch.stack([*(plane.mean(1) + PIXEL_LOSS_FLOOR for plane in planes), squares.mean(1) + LOSS_FLOOR], 1)
