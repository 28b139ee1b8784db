"""One run of held steps through the jobs that LIT does in torch."""

from collections import deque
from collections.abc import Generator, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from adatok_cli.backbones.protocol import Backbone, Invertible, held_picture
from adatok_cli.core.coding import Coding, HeldStep
from adatok_cli.core.device import resolve_device
from adatok_cli.core.torch_guards import with_plain_settings, working_on
from adatok_cli.lit.candidates import Guesses, Held
from adatok_cli.lit.hardware import in_batches
from adatok_cli.lit.inpaint import Inpainter, Memory, batch_steps, canvas_for, working_device
from adatok_cli.lit.mend_batches import mend_in_batches
from adatok_cli.lit.model import for_decoding
from adatok_cli.lit.network import Network
from adatok_cli.lite.picture import SAMPLE_MAX, SAMPLE_MIDDLE


@with_plain_settings
def run_in_torch(
    steps: Iterable[HeldStep], path: Path, backbone: Backbone, coding: Coding, device: str, threads: int, *, mend: bool
) -> Generator[HeldStep, None, None]:
    network = for_decoding(path, resolve_device(device))
    if mend:
        steps = mend_in_batches(steps, network, coding, threads)
    yield from steps if coding.reference == "motion" else inpainted(steps, network, backbone, coding)


def as_held(step: HeldStep, backbone: Backbone, coding: Coding, device: torch.device) -> Held:
    latents = step.latents
    if latents is None:
        assert isinstance(backbone, Invertible)
        latents = backbone.to_latents(held_picture(step))
    values, mask, taus = (torch.tensor(array, device=device)[None] for array in (latents, step.mask, step.taus))
    guarded = None if step.guarded is None else torch.tensor(step.guarded, device=device)[None]
    return Held(values, mask, taus / coding.tau, guarded)


def inpainted(steps: Iterable[HeldStep], network: Network, backbone: Backbone, coding: Coding) -> Iterator[HeldStep]:
    device, given = working_device(network), deque[HeldStep]()
    inpainter = Inpainter(network, coding.tau, coding.exact, canvas_for(network, device))
    memory: Memory | None = None

    def held() -> Iterator[Held]:
        for step in steps:
            given.append(step)
            yield as_held(step, backbone, coding, device)

    @working_on(network.device)
    def refill(batch: list[Guesses]) -> list[np.ndarray]:
        nonlocal memory
        changes, remembered = inpainter.changes(batch, memory)
        arrays, memory = list(changes[:, 0].cpu().numpy()), remembered
        return arrays

    guesses = inpainter.guesses(held(), hold_still=coding.storage == "blocks")
    for change in in_batches(guesses, lambda first: batch_steps(network.device, first.ages.numel()), refill):
        yield _changed(given.popleft(), change, backbone)


def _changed(step: HeldStep, change: np.ndarray, backbone: Backbone) -> HeldStep:
    if step.latents is not None:
        return replace(step, latents=step.latents + change)
    # Only the change is turned into pixels, or rounding would make still areas flicker.
    assert isinstance(backbone, Invertible)
    picture = backbone.to_picture(change)
    samples = picture.samples
    samples += held_picture(step).samples
    samples -= SAMPLE_MIDDLE
    np.clip(samples, np.int16(0), np.int16(SAMPLE_MAX), out=samples)
    return replace(step, picture=picture)
