"""Under last-kept: refills dropped tokens from the kept ones before and after. All of it is torch, with gradients."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.core.torch_guards import without_autocast
from adatok_cli.lit.candidates import Guesses, Held, guess_run
from adatok_cli.lit.canvas import Canvas, LatentCanvas, PixelCanvas
from adatok_cli.lit.cells import HALOS, from_cells, to_cells, token_views, windows_of, with_halos
from adatok_cli.lit.config import ABSENT, ERASING_SHARE, MOST_EARLIER
from adatok_cli.lit.features import describe
from adatok_cli.lit.guard import erases
from adatok_cli.lit.latent_head import LatentHead
from adatok_cli.lit.network import PIXEL_CANDIDATES, Network
from adatok_cli.lit.places import Places, rows_at
from adatok_cli.lit.transformer import Past
from adatok_cli.lite.backbone import Lite

# LIT writes a channel's own value in units of tau, which past this many times the latents' size would dwarf them.
LARGEST_UNIT = 1.5
CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1 << 12, 1 << 16
MOST_BATCH_STEPS = 16

Inputs = dict[str, Tensor]  # each begins with [steps, B, rows, columns], or for one step without the first


@dataclass(frozen=True)
class Memory:
    """The last steps' tokens, for temporal attention."""

    tokens: Sequence[Tensor]
    entries: Tensor  # [MOST_EARLIER, B, rows, columns] into the tokens, or ABSENT


@dataclass(frozen=True)
class Inpainter:
    """For one run, from a restart to the next."""

    network: Network
    tau: float
    exact: bool  # kept tokens are stored as they were
    canvas: Canvas

    def guesses(self, steps: Iterable[Held], *, hold_still: bool = False) -> Iterator[Guesses]:
        return guess_run(steps, self.canvas, self.tau, hold_still=hold_still)

    def inputs(self, guesses: Guesses) -> Inputs:
        """What the network reads of one step."""
        head, step = self.network.refill, guesses.step
        members = head.members.to(step.scales) if isinstance(head, LatentHead) and head.channels else None
        features, differences = describe(guesses, self.tau, self.exact, members)
        chosen = guesses.stirring if step.guarded is None else guesses.stirring & ~step.guarded
        inputs = {"chosen": chosen, "features": features}
        if not isinstance(self.canvas, PixelCanvas):
            return inputs | {"differences": differences}
        others = self.canvas.to_blocks(differences[..., :PIXEL_CANDIDATES, :].flatten(0, 3) / Lite.spec.step_per_tau)
        inputs["others"] = to_cells(others).unflatten(0, (*chosen.shape, -1)).transpose(-2, -3).flatten(-2)
        images = self.canvas.draw(step.latents / (self.tau * Lite.spec.step_per_tau))
        inputs["luma"], inputs["chroma"] = token_views(with_halos(images), HALOS)
        if step.guarded is not None:
            wary = functional.max_pool2d(step.guarded.float(), 3, 1, 1) > 0
            darkest, brightest = token_views(images)[0].flatten(3).aminmax(dim=-1)
            inputs["limits"] = (ERASING_SHARE * (brightest - darkest)).masked_fill(~wary, torch.inf)
        return inputs

    def changes(self, batch: Sequence[Guesses], memory: Memory | None) -> tuple[Tensor, Memory | None]:
        """What to add to the latents of consecutive steps, [steps, B, rows, columns, channels].

        The memory goes from each batch to the next, so the result does not depend on their lengths.
        """
        device, held = self.network.device, torch.stack([guesses.step.latents for guesses in batch])
        with without_autocast(held.device):
            each = [self.inputs(guesses) for guesses in batch]
        inputs = {name: torch.stack([step[name] for step in each]).to(device) for name in each[0]}
        places = Places.of(inputs["chosen"].flatten(0, 1))
        # With the largest of a clip's latents, since a coarse quantiser leaves most at 0.
        gains = (LARGEST_UNIT / self.tau * held.detach().abs().amax((2, 3, 4))).clamp(max=1).flatten().to(device)
        change, memory = refill_tokens(self.network, inputs, places, memory, gains[places.positions[0], None])
        if change is None:
            return torch.zeros_like(held), memory
        with without_autocast(held.device):
            change = places.spread(change.nan_to_num(0, 0, 0)).to(held.device)  # where float16 overflowed, it stays
            if isinstance(self.canvas, PixelCanvas):
                change = self.canvas.to_latents(from_cells(change.flatten(0, 2))) * Lite.spec.step_per_tau
            change = change.reshape(held.shape)
            if self.exact:
                change = _within_bound(change, torch.stack([guesses.step.mask for guesses in batch]))
            return change * self.tau, _trimmed(memory)


def working_device(network: Network) -> torch.device:
    """Where the candidates are made. MPS lacks some of the sampling that they need."""
    return torch.device("cpu") if network.device.type == "mps" else network.device


def batch_steps(device: torch.device, tokens_per_step: int) -> int:
    return max(
        1, min(MOST_BATCH_STEPS, (CPU_BATCH_TOKENS if device.type == "cpu" else GPU_BATCH_TOKENS) // tokens_per_step)
    )


def canvas_for(network: Network, device: torch.device) -> Canvas:
    return LatentCanvas() if isinstance(network.refill, LatentHead) else PixelCanvas(device)


def refill_tokens(
    network: Network, inputs: Inputs, places: Places, memory: Memory | None, gains: Tensor | float = 1.0
) -> tuple[Tensor | None, Memory]:
    """The listed tokens' changes in units, as latents or as cells. None where the list is empty."""
    entries = places.entries.view(inputs["chosen"].shape)
    if memory is None:
        nothing = [entries.new_zeros(0, network.transformer.width)] * len(network.transformer.temporal)
        memory = Memory(nothing, entries.new_full((MOST_EARLIER, *entries.shape[1:]), ABSENT))
    known, count = memory.tokens, len(memory.tokens[0])
    entries = torch.cat([memory.entries, torch.where(entries == ABSENT, ABSENT, entries + count)])
    if not len(places):
        return None, Memory(known, entries[-MOST_EARLIER:])
    earlier = places.take(entries[:-1].unfold(0, MOST_EARLIER, 1).flatten(0, 1)).flip(1)
    past = Past(known, torch.where(earlier == ABSENT, places.own[:, None] + count, earlier), are_consecutive=True)
    listed = {name: places.take(values.flatten(0, 1)) for name, values in inputs.items()}

    def attend(tokens: Tensor) -> Tensor:
        nonlocal known
        tokens, known = network.transformer(tokens, places, past)
        return tokens

    def read(part: slice) -> tuple[Tensor, Tensor, Tensor]:
        windows = windows_of([listed["luma"][part], listed["chroma"][part]])
        return windows, listed["others"][part], listed["features"][part, None]

    if isinstance(network.refill, LatentHead):
        change = network.refill(listed["features"], listed["differences"], places, attend, gains)
    else:
        change = network.refill(read, places, attend)
        if "limits" in listed:
            change = change * ~erases(change, listed["limits"])[:, None, None]
    return change, Memory(known, entries[-MOST_EARLIER:])


def _trimmed(memory: Memory) -> Memory:
    """Without the tokens of earlier steps."""
    places = Places.of(memory.entries.flatten(0, 1) != ABSENT)
    index = places.take(memory.entries.flatten(0, 1))
    return Memory([rows_at(tokens, index) for tokens in memory.tokens], places.entries.view_as(memory.entries))


def _within_bound(change: Tensor, mask: Tensor) -> Tensor:
    """Use what exact storage proves: a kept token is right, and a dropped one is less than tau from its copy."""
    return change * (~mask[..., None] / change.abs().mean(-1, keepdim=True).clamp(min=1))
