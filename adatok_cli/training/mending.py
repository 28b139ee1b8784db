"""Learning to mend blocks, through the carry: a kept token's error counts for every step that inherits it."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import Coding, HeldStep
from adatok_cli.core.media import Planes
from adatok_cli.core.torch_guards import without_autocast
from adatok_cli.lit.canvas import PixelCanvas
from adatok_cli.lit.cells import Images
from adatok_cli.lit.mend import Drifts, Listed, Mended, mend_steps
from adatok_cli.lit.network import Network
from adatok_cli.lit.places import Places
from adatok_cli.lit.plan import plan_step
from adatok_cli.lite.picture import LEVEL_SAMPLES
from adatok_cli.training.pool import Batch, Example

# A chain is a step and all that it descends from, in coding order. These are the shares of its tokens that a batch has
# room for at each link: shapes must not change from one batch to the next.
CHAIN_SHARES = (1, 0.8, 0.6, 0.45, 0.35, 0.25, 0.2, 0.15)
BLURRED_SHARE = 0.4  # of the chains: interpolated tokens are mended too
PLANE_WEIGHTS = (0.75, 0.125, 0.125)  # as PSNR is reported
ROUNDING_ERROR = LEVEL_SAMPLES**2 / 12
LATENT_LOSS_WEIGHT = 0.05


def chain_example(
    steps: Sequence[HeldStep], frames: Sequence[Planes], coding: Coding, random: np.random.Generator
) -> Example:
    """The chain of one step, at random, of a decoded run of 8-bit frames."""
    rebuilt = {fresh.index: fresh for step in steps if step.descent for fresh in step.descent.fresh}
    lines: dict[int, set[int]] = {}
    for index, step in rebuilt.items():
        lines[index] = {index}.union(*(lines[each] for each in step.references))
    chains = [[index for index in rebuilt if index in line][: len(CHAIN_SHARES)] for line in lines.values()]
    chain, counts = chains[random.integers(len(chains))], Counter(index for each in chains for index in each)
    blurred_levels = random.integers(2, 7) * (random.random() < BLURRED_SHARE)
    links: list[dict[str, Any]] = []
    for index in [*chain, *chain[-1:] * (len(CHAIN_SHARES) - len(chain))]:
        step, is_padding = rebuilt[index], len(links) >= len(chain)
        plan, (luma, *chroma), mask = plan_step(step, coding, None), held_picture(step.held).planes, step.held.mask
        wanted = (2 * mask + plan.drift.blurred * ~mask * (step.level < blurred_levels)) * (step.kept.guards == 0)
        references = [chain.index(each) for each in step.references or [0]]
        links.append(
            {name: getattr(plan, name).reshape(*mask.shape, *getattr(plan, name).shape[1:]) for name in Listed._fields}
            | {name: getattr(plan.drift, name) for name in Drifts._fields}
            | {"luma": luma[None], "chroma": np.stack(chroma), "wanted": np.uint8(wanted * (not is_padding))}
            | {"true_luma": frames[index][0][None], "true_chroma": np.stack(frames[index][1:])}
            # Over the chance of being drawn, so that a chain stands for its whole clip.
            | {"references": [references[0], references[-1]], "weight": np.float32((not is_padding) / counts[index])}
        )
    return {name: np.stack([link[name] for link in links]) for name in links[0]}


class MendingLoss:
    """Each chain's error over its error unmended, so that every clip and tau counts alike: on pixels and on latents."""

    def __init__(self, device: torch.device) -> None:
        self._canvas = PixelCanvas(device)
        self._weights = torch.tensor([*PLANE_WEIGHTS, LATENT_LOSS_WEIGHT], device=device) / (1 + LATENT_LOSS_WEIGHT)

    def __call__(self, network: Network, batch: Batch) -> Tensor:
        done: list[Mended] = []
        before = after = torch.zeros((), device=network.device)
        for position, share in enumerate(CHAIN_SHARES):
            link = {name: values[:, position] for name, values in batch.items()}
            held, places = [link["luma"].float(), link["chroma"].float()], _most_wanted(link["wanted"], share)
            references = _picked(done, link["references"]) if done else []
            drifts = Drifts(*(link[name] for name in Drifts._fields))
            listed = Listed(*(places.take(link[name]) for name in Listed._fields))
            done.append(mend_steps(network, held, references, drifts, places, listed))
            errors = [
                held[0] - link["true_luma"].float() * LEVEL_SAMPLES,
                held[1] - link["true_chroma"].float() * LEVEL_SAMPLES,
            ]
            left = [error + correction for error, correction in zip(errors, done[-1].correction, strict=True)]
            before = before + link["weight"][:, None] * self._squares(errors)
            after = after + link["weight"][:, None] * self._squares(left)
        return (after / before * self._weights).sum(1).mean()

    def _squares(self, errors: Images) -> Tensor:
        """[B, 4]: mean squared errors of Y, U, V and the latents."""
        with without_autocast(errors[0].device):
            on_latents = (
                self._canvas.read(errors).square().mean((1, 2, 3))[:, None] / self._canvas.scales.square().mean()
            )
        return torch.cat([*(error.square().mean((2, 3)) for error in errors), on_latents], 1) + ROUNDING_ERROR


def _most_wanted(wanted: Tensor, share: float) -> Places:
    """Where there is no room for all, whole clips go without, as whole steps do when a decoder's allowance is spent."""
    steps, rows, columns = wanted.shape
    luck = torch.rand(steps, 1, 1, device=wanted.device) * 0.7 + torch.rand(wanted.shape, device=wanted.device) * 0.2
    values, index = (wanted + luck).flatten().topk(max(1, int(share * wanted.numel())), sorted=False)
    return Places((steps, rows, columns), index, values >= 1, fixed_shapes=True)


def _picked(done: Sequence[Mended], links: Tensor) -> list[Mended]:
    """Both references of each clip, from its own earlier links. `links` is [B, 2]."""
    index = (links.T * len(links) + torch.arange(len(links), device=links.device)).flatten()
    parts = zip(*((*each.held, *each.correction, each.states) for each in done), strict=True)
    sides = zip(*(torch.cat(part).index_select(0, index).chunk(2) for part in parts), strict=True)
    return [Mended([*side[:2]], [*side[2:4]], side[4]) for side in sides]
