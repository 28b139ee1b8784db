"""Under last-kept: other guesses at each token, from the steps around it. LIT decides how far to move towards each."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.lit.canvas import Canvas
from adatok_cli.lit.cells import Images
from adatok_cli.lit.flow import blur, warp

CANDIDATES = 5
LOOK_AHEAD_STEPS = 6
# The future is carried backwards once for this many steps, counted from the restart.
SWEEP_STEPS = 6
MAX_AGE_STEPS = 32


@dataclass(frozen=True)
class Held:
    """One step of B clips, with each dropped token at the last kept one."""

    latents: Tensor  # [B, rows, columns, channels] float32
    mask: Tensor  # [B, rows, columns] bool
    scales: Tensor  # [B, rows, columns] float32: each token's tau over the file's
    guarded: Tensor | None = None  # [B, rows, columns] bool


@dataclass(frozen=True)
class Guesses:
    nearby: Sequence[Held]  # the step before (this one at a restart), this one, then up to LOOK_AHEAD_STEPS more
    ages: Tensor  # [B, rows, columns] float32: steps since each token was kept
    differences: Tensor  # [B, rows, columns, CANDIDATES, channels]: each candidate less the held token
    stirring: Tensor  # [B, rows, columns] bool: false where the candidates have nothing to offer

    @property
    def step(self) -> Held:
        return self.nearby[1]


def guess_run(steps: Iterable[Held], canvas: Canvas, tau: float, *, hold_still: bool) -> Iterator[Guesses]:
    """The kept tokens before and after, both carried along the motion and as they are, and a smoothed picture.

    `hold_still` offers nothing for a token that has never changed and is not about to. Where tau is as low as blocks
    have it, such a token is truly still, and the motion of a neighbour would only blur it.
    """
    windows, forwards = _windows(steps), _Carrier(canvas, tau)
    replaced, ages = None, None
    while sweep := list(islice(windows, SWEEP_STEPS)):
        backwards = _Carrier(canvas, tau)
        for step in reversed(sweep[-1][2:]):
            backwards.advance(step)
        futures = [backwards.advance(nearby[1]) for nearby in reversed(sweep)]
        for nearby in sweep:
            before, step, *ahead = nearby
            held, next_kept = step.latents, step.latents
            replaced = held if replaced is None else torch.where(step.mask[..., None], before.latents, replaced)
            ages = torch.zeros_like(step.scales) if ages is None else (ages + 1).clamp(max=MAX_AGE_STEPS) * ~step.mask
            for later in reversed(ahead):
                next_kept = torch.where(later.mask[..., None], later.latents, next_kept)
            changing = ((next_kept != held) | (replaced != held)).any(-1)
            # Where nothing changes, nothing is filtered either, so still areas cannot flicker.
            smoothed = torch.where(changing[..., None], canvas.read([*map(blur, canvas.draw(held))]), held)
            guesses = torch.stack([forwards.advance(step), futures.pop(), next_kept, replaced, smoothed], -2)
            any_kept = _in_each_clip(torch.stack([each.mask for each in nearby]).any(0))
            stirring = any_kept & (changing if hold_still else _in_each_clip(changing))
            yield Guesses(nearby, ages, guesses - held[..., None, :], stirring)


def _in_each_clip(flags: Tensor) -> Tensor:
    """[B, rows, columns]: whether any is true."""
    return flags.flatten(1).any(1)[:, None, None].expand_as(flags)


def _windows(steps: Iterable[Held]) -> Iterator[tuple[Held, ...]]:
    remaining = iter(steps)
    window = deque(islice(remaining, LOOK_AHEAD_STEPS + 1))
    window.extendleft(list(islice(window, 1)))
    while len(window) > 1:
        yield tuple(window)
        window.popleft()
        window.extend(islice(remaining, 1))


class _Carrier:
    """Walks through steps in either direction, moving what it has seen along with the kept tokens."""

    def __init__(self, canvas: Canvas, tau: float) -> None:
        self.canvas, self.tau = canvas, tau
        self.images: Images | None = None

    def advance(self, step: Held) -> Tensor:
        """Give the latents that the steps seen so far predict for this one."""
        canvas, drawn, moved = self.canvas, self.canvas.draw(step.latents), self.images
        if moved is None:
            self.images = drawn
            return step.latents
        kept = step.mask.float()[:, None]
        if step.mask.any():
            with torch.no_grad():
                flow = canvas.flow(drawn, moved, kept) * kept.amax((2, 3), keepdim=True)
            moved = [warp(image, flow) for image in moved]
        predicted = canvas.read(moved)
        # A dropped token lies within tau of the held one, so a prediction further off has followed the wrong motion.
        distance, taus = (predicted - step.latents).detach().abs().mean(-1), self.tau * step.scales
        trust = (1 - kept) * (taus / torch.maximum(distance, taus))[:, None] ** 2
        self.images = [
            torch.lerp(image, other, functional.interpolate(trust, image.shape[-2:]))
            for image, other in zip(drawn, moved, strict=True)
        ]
        return predicted
