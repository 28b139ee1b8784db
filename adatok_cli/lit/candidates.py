"""Other guesses at each token, from the steps around it. LIT decides how far to move towards each."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.backbones.protocol import Invertible
from adatok_cli.coding import Coding, HeldStep
from adatok_cli.lit.canvas import Canvas, Images, PixelCanvas
from adatok_cli.lit.flow import blur, warp

CANDIDATES = {"last-kept": 5, "motion": 2}
LOOK_AHEAD_STEPS = 6
# The future is carried backwards once for this many steps, counted from the restart.
SWEEP_STEPS = 6


@dataclass(frozen=True)
class Guesses:
    step: HeldStep
    nearby: Sequence[HeldStep]  # the step before (this one at a restart), this one, then up to LOOK_AHEAD_STEPS more
    # Both None where every candidate would equal the held token.
    held: Tensor | None = None  # [rows, columns, channels]
    differences: Tensor | None = None  # each candidate less the held token, [candidates, rows, columns, channels]


def guess_run(steps: Iterable[HeldStep], canvas: Canvas, coding: Coding) -> Iterator[Guesses]:
    if coding.reference == "motion":
        assert isinstance(canvas, PixelCanvas)
        return (_from_neighbours(nearby, canvas.backbone) for nearby in _windows(steps, 1))
    return _from_kept_tokens(_windows(steps, LOOK_AHEAD_STEPS), canvas)


def _windows(steps: Iterable[HeldStep], ahead: int) -> Iterator[tuple[HeldStep, ...]]:
    remaining = iter(steps)
    window = deque(islice(remaining, ahead + 1))
    window.extendleft(list(islice(window, 1)))
    while len(window) > 1:
        yield tuple(window)
        window.popleft()
        window.extend(islice(remaining, 1))


def _from_neighbours(nearby: Sequence[HeldStep], backbone: Invertible) -> Guesses:
    """The frames on both sides, aligned with this one."""
    from adatok_cli.tokens.motion.align import align

    step, picture = nearby[1], nearby[1].picture
    assert picture is not None
    others = {
        index: other.picture
        for index, other in enumerate(nearby[::2])
        if other.picture is not None and not all(map(np.array_equal, other.picture.planes, picture.planes))
    }
    if not others:
        return Guesses(step, nearby)
    held = backbone.to_latents(picture)
    differences = np.zeros((CANDIDATES["motion"], *held.shape), np.float32)
    for index, other in others.items():
        np.subtract(backbone.to_latents(align(picture, other)), held, out=differences[index])
    return Guesses(step, nearby, torch.from_numpy(held), torch.from_numpy(differences))


def _from_kept_tokens(windows: Iterator[tuple[HeldStep, ...]], canvas: Canvas) -> Iterator[Guesses]:
    """The kept tokens before and after, both carried along the motion and as they are, and a smoothed picture."""
    forwards = _Carrier(canvas)
    replaced, previous = None, None
    while sweep := list(islice(windows, SWEEP_STEPS)):
        backwards = _Carrier(canvas)
        for step in reversed(sweep[-1][2:]):
            backwards.advance(step)
        futures = [backwards.advance(nearby[1])[1] for nearby in reversed(sweep)]
        for nearby in sweep:
            step, from_future = nearby[1], futures.pop()
            held, from_past = forwards.advance(step)
            if replaced is None or previous is None:
                replaced = held
            else:
                replaced = torch.where(torch.tensor(step.mask)[..., None], previous, replaced)
            previous = held
            if not any(other.mask.any() for other in nearby):
                yield Guesses(step, nearby)
                continue
            smoothed = canvas.read([blur(image) for image in canvas.draw(step)])
            guesses = [from_past, from_future, _next_kept(held, nearby[2:], canvas), replaced, smoothed]
            differences = torch.stack(guesses).sub_(held)
            # Where nothing changes, nothing is filtered either, so still areas cannot flicker.
            differences[-1] *= differences[2:4].any(-1).any(0)[..., None]
            yield Guesses(step, nearby, held, differences)


def _next_kept(held: Tensor, ahead: Sequence[HeldStep], canvas: Canvas) -> Tensor:
    tokens, waiting = held.clone(), np.ones(held.shape[:2], bool)
    for step in ahead:
        if (found := waiting & step.mask).any():
            tokens[found] = _latents(step, canvas)[found]
            waiting &= ~found
    return tokens


def _latents(step: HeldStep, canvas: Canvas) -> Tensor:
    return canvas.read(canvas.draw(step)) if step.latents is None else torch.tensor(step.latents)


class _Carrier:
    """Walks through steps in either direction, moving what it has seen along with the kept tokens."""

    def __init__(self, canvas: Canvas) -> None:
        self.canvas = canvas
        self.images: Images | None = None

    def advance(self, step: HeldStep) -> tuple[Tensor, Tensor]:
        """Give the step's held latents, and the latents that the steps seen so far predict for it."""
        canvas, drawn, held = self.canvas, self.canvas.draw(step), _latents(step, self.canvas)
        if self.images is None:
            self.images = drawn
            return held, held
        kept = torch.tensor(step.mask, dtype=torch.float32)[None, None]
        moved = self.images
        if step.mask.any():
            flow = canvas.flow(drawn, moved, kept)
            moved = [warp(image, flow) for image in moved]
        predicted = canvas.read(moved)
        # A dropped token lies within tau of the held one, so a prediction further off has followed the wrong motion.
        distance = (predicted - held).abs().mean(-1)
        trust = (1 - kept) * (torch.tensor(step.taus) / (distance + 1e-12)).clamp(max=1) ** 2
        self.images = [
            torch.lerp(image, other, functional.interpolate(trust, image.shape[-2:]))
            for image, other in zip(drawn, moved, strict=True)
        ]
        return held, predicted
