"""Other guesses at each token, from the steps around it. LIT decides how far to move towards each."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.backbones.protocol import Invertible, held_picture
from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.lit.canvas import Canvas, Images, PixelCanvas
from adatok_cli.lit.flow import blur, warp
from adatok_cli.lite.picture import Picture
from adatok_cli.lite.search.align import align, pyramid_of
from adatok_cli.lite.search.coarse import BLOCK, Pyramid

CANDIDATES = {"last-kept": 5, "motion": 1}
UNIT_PER_STEP = 0.2
SOFT_LIMIT_UNITS = 1.5
# Under motion, steps that keep less than this are all but predicted from each other, so they hold nothing new.
LEAST_NEARBY_KEEP_RATE = 0.15
STILL_LEVELS = 1.0
LOOK_AHEAD_STEPS = 6
# The future is carried backwards once for this many steps, counted from the restart.
SWEEP_STEPS = 6


@dataclass(frozen=True)
class Guesses:
    step: HeldStep
    nearby: Sequence[HeldStep]  # the step before (this one at a restart), this one, then up to LOOK_AHEAD_STEPS more
    # Both None where the candidates have nothing to offer.
    held: Tensor | None = None  # [rows, columns, channels]
    differences: Tensor | None = None  # each candidate less the held token, [candidates, rows, columns, channels]


def unit_for(spec: BackboneSpec, coding: Coding) -> float:
    """About how far a held token can be from the truth: tau, or under motion a share of the quantiser's step."""
    return coding.tau * (spec.step_per_tau * UNIT_PER_STEP if coding.reference == "motion" else 1)


def guess_run(steps: Iterable[HeldStep], canvas: Canvas, spec: BackboneSpec, coding: Coding) -> Iterator[Guesses]:
    if coding.reference == "motion":
        assert isinstance(canvas, PixelCanvas)
        return (_from_neighbours(nearby, canvas.backbone, unit_for(spec, coding)) for nearby in _windows(steps, 1))
    return _from_kept_tokens(_windows(steps, LOOK_AHEAD_STEPS), canvas, hold_still=coding.storage == "blocks")


def _windows(steps: Iterable[HeldStep], ahead: int) -> Iterator[tuple[HeldStep, ...]]:
    remaining = iter(steps)
    window = deque(islice(remaining, ahead + 1))
    window.extendleft(list(islice(window, 1)))
    while len(window) > 1:
        yield tuple(window)
        window.popleft()
        window.extend(islice(remaining, 1))


def _from_neighbours(nearby: Sequence[HeldStep], backbone: Invertible, unit: float) -> Guesses:
    """The mean of the frames on both sides, aligned with this one."""
    step, picture = nearby[1], held_picture(nearby[1])
    sides = [other for other in nearby[::2] if other is not step]
    if np.mean([each.mask.mean() for each in nearby]) < LEAST_NEARBY_KEEP_RATE:
        return Guesses(step, nearby)
    others = [held_picture(other) for other in sides]
    own, theirs = pyramid_of(picture), [pyramid_of(other) for other in others]
    # Changing a token in one frame of a still stretch would be flicker, however slight.
    moving = np.all([_change_levels(own, other) >= STILL_LEVELS for other in theirs], 0)
    if not (others and moving.any()):
        return Guesses(step, nearby)
    aligned = [align(picture, other, (own, small)).samples for other, small in zip(others, theirs, strict=True)]
    mean = Picture(picture.layout, (aligned[0] + aligned[-1]) >> 1)
    held = torch.from_numpy(backbone.to_latents(picture))
    difference = torch.from_numpy(backbone.to_latents(mean)).sub_(held).mul_(torch.from_numpy(moving)[..., None])
    # A small difference in a channel may be coding error; a large one is a real change, and must not be averaged.
    limits = torch.from_numpy(backbone.channel_scales) * (SOFT_LIMIT_UNITS * unit)
    return Guesses(step, nearby, held, difference.div_((difference / limits).square_().add_(1))[None])


def _change_levels(first: Pyramid, second: Pyramid) -> np.ndarray:
    """[rows, columns]: each token's mean absolute change of luma at half size, in 8-bit levels."""
    lines = np.abs(first[0] - second[0]).reshape(len(first[0]) // BLOCK, BLOCK, -1).sum(1, dtype=np.int16)
    return lines.reshape(len(lines), -1, BLOCK).mean(2) / (BLOCK * 4)  # a pyramid has 2 more bits


def _from_kept_tokens(
    windows: Iterator[tuple[HeldStep, ...]], canvas: Canvas, *, hold_still: bool
) -> Iterator[Guesses]:
    """The kept tokens before and after, both carried along the motion and as they are, and a smoothed picture.

    `hold_still` offers nothing for a token that has never changed and is not about to. Where tau is as low as blocks
    have it, such a token is truly still, and the motion of a neighbour would only blur it.
    """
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
            differences[0 if hold_still else -1 :] *= differences[2:4].any(-1).any(0)[..., None]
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
