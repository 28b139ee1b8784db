"""Mending over one run on a CPU. Its threads take a step each, and help each other when no step is ready."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace

import numpy as np

from adatok_cli.backbones.protocol import held_picture
from adatok_cli.core.coding import Coding, HeldStep, Rebuilt
from adatok_cli.core.threads import Workers
from adatok_cli.lit.host.carry import add_pictures, copy_rows, move
from adatok_cli.lit.host.network import HostNetwork, Room
from adatok_cli.lit.plan import ALLOWANCES, plan_step
from adatok_cli.lite.picture import Picture

AHEAD_STEPS_A_THREAD = 4


@dataclass(frozen=True)
class _Done:
    held: Picture
    correction: Picture
    states: np.ndarray  # [rows * columns, width]: the transformer's last word on what each token holds


def mend_on_host(steps: Iterable[HeldStep], network: HostNetwork, coding: Coding, threads: int) -> Iterator[HeldStep]:
    ahead, room = AHEAD_STEPS_A_THREAD * threads if threads > 1 else 0, Room()
    started: dict[int, Future[_Done]] = {}
    waiting: deque[Future[HeldStep]] = deque()
    with Workers(threads) as workers:
        try:
            for step in steps:
                assert step.descent
                for fresh in step.descent.fresh:
                    references = [started[index] for index in fresh.references]
                    started[fresh.index] = workers.after(references, _mend_step, network, room, workers, coding, fresh)
                waiting.append(workers.after([started[step.index]], _shown, replace(step, descent=None)))
                started = {index: started[index] for index in step.descent.alive}
                if len(waiting) > ahead:
                    yield waiting.popleft().result()
        except Exception:  # the steps before damage are still good
            yield from (each.result() for each in waiting)
            raise
        while waiting:
            yield waiting.popleft().result()


def _mend_step(
    network: HostNetwork, room: Room, workers: Workers, coding: Coding, step: Rebuilt, references: Sequence[_Done]
) -> _Done:
    held, plan = held_picture(step.held), plan_step(step, coding, ALLOWANCES[network.config.size])
    layout, drift, sides = held.layout, plan.drift, [*references[:1], *references[-1:]]
    correction, contrast = Picture.empty(layout), Picture(layout, room.take("contrast", layout.size, np.int16))
    sources = drift.sources.reshape(2, -1)
    states = np.zeros((sources.shape[1], network.token_width), np.float32)
    forebears = np.zeros((2, len(plan.tokens), network.token_width), np.float32)
    if sides:
        chosen = np.zeros_like(step.held.mask)
        chosen.ravel()[plan.tokens] = True
        corrections, pictures = (
            tuple(getattr(side, name).samples for side in sides) for name in ("correction", "held")
        )
        move(corrections, layout, drift.vectors, drift.shares, np.ones_like(chosen), correction.samples)
        move(pictures, layout, drift.vectors, drift.contrasts, chosen, contrast.samples)
        correction.extend()
        for which in (1, 0):  # a token that is not mended takes its first forebear's state
            copy_rows(sides[which].states, sources[which], states)
            copy_rows(sides[which].states, sources[which][plan.tokens], forebears[which])
    else:
        correction.samples[:] = contrast.samples[:] = 0
    if len(plan.tokens):
        states[plan.tokens] = network.mend(plan, held, correction, contrast, forebears, room, workers)
        correction.extend()
    return _Done(held, correction, states)


def _shown(step: HeldStep, done: Sequence[_Done]) -> HeldStep:
    (held, correction), picture = (done[0].held, done[0].correction), Picture.empty(done[0].held.layout)
    add_pictures(held.samples, correction.samples, held.layout, picture.samples)
    return replace(step, picture=picture)
