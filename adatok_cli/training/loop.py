"""The training loop: a pool of examples, then gradient steps until the time is spent. It can stop and resume."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor, nn

from adatok_cli.core.errors import AdatokError, WeightsError
from adatok_cli.core.output import atomic_output
from adatok_cli.training.optimiser import Soap

PREPARING_SHARE = 0.3  # of the time, unless the pool fills sooner
WARM_UP_STEPS = 30
DECAY_SHARE = 0.6
CHECKPOINT_SECONDS = 60
MAX_EMPTY_EXAMPLES = 50

Stage = Literal["excerpts", "examples", "steps", "checks"]
Progress = Callable[[Stage, float, float], None]  # what is counted, how many are done, and how many are expected


class Task(Protocol):
    learning_rate: float

    @property
    def network(self) -> nn.Module: ...

    def example(self, random: np.random.Generator) -> Any:
        """A new example, which has `nbytes`, or None."""

    def loss(self, pool: Sequence[Any], random: np.random.Generator) -> Tensor:
        """About 1 where the network changes nothing."""


@dataclass(frozen=True)
class Fitted:
    steps: int
    examples: int
    resumed_at_step: int
    loss: float  # over the last steps


def fit(
    task: Task, seconds: float, pool_bytes: int, checkpoint: Path, progress: Progress, *, inputs: Sequence[Path] = ()
) -> Fitted:
    """Train for `seconds` in all, going on from `checkpoint` if an earlier run left one.

    The checkpoint is no more readable than the `inputs`.
    """
    optimiser = Soap(task.network.parameters())
    counters = torch.zeros(2, dtype=torch.float64)  # steps taken, seconds spent
    state = {**task.network.state_dict(), **optimiser.state, "counters": counters}
    if checkpoint.exists():
        _restore(state, checkpoint)
    first_step = step = int(counters[0])
    random = np.random.default_rng(first_step)
    started = time.monotonic() - float(counters[1])
    pool = _prepare(task, PREPARING_SHARE * (seconds - float(counters[1])), pool_bytes, random, progress)
    saved, recent_loss = time.monotonic(), 1.0
    first_done = (saved - started) / seconds
    try:
        while (done := (time.monotonic() - started) / seconds) < 1 or step == 0:
            loss = task.loss(pool, random)
            loss.backward()
            if not nn.utils.clip_grad_norm_(task.network.parameters(), 1.0).isfinite():
                task.network.zero_grad()
                raise AdatokError("training diverged; check that the backbone gives finite latents")
            step += 1
            optimiser.step(task.learning_rate * max(0, min(1, step / WARM_UP_STEPS, (1 - done) / DECAY_SHARE)))
            counters[0], counters[1] = step, time.monotonic() - started
            recent_loss += (loss.item() - recent_loss) / min(200, step - first_step)
            progress("steps", step - first_step, (step - first_step) * (1 - first_done) / max(done - first_done, 1e-9))
            if time.monotonic() - saved > CHECKPOINT_SECONDS:
                _save(state, checkpoint, inputs)
                saved = time.monotonic()
    finally:
        _save(state, checkpoint, inputs)
    return Fitted(step, len(pool), first_step, recent_loss)


def _prepare(task: Task, seconds: float, pool_bytes: int, random: np.random.Generator, progress: Progress) -> list[Any]:
    pool: list[Any] = []
    started, size, empty, done = time.monotonic(), 0, 0, 0.0
    while done < 1 or not pool:
        if (example := task.example(random)) is not None:
            pool.append(example)
            size += example.nbytes
        elif (empty := empty + 1) > MAX_EMPTY_EXAMPLES and not pool:
            raise AdatokError("nothing changes in these videos, so there is nothing to learn; add some with motion")
        done = max(size / pool_bytes, (time.monotonic() - started) / max(seconds, 1e-3))
        progress("examples", len(pool), len(pool) / max(done, 1e-9))
    return pool


def _save(state: dict[str, Tensor], checkpoint: Path, inputs: Sequence[Path]) -> None:
    with atomic_output(checkpoint, force=True, inputs=inputs) as temporary:
        temporary.write_bytes(save({name: tensor.cpu().contiguous() for name, tensor in state.items()}))


def _restore(state: dict[str, Tensor], checkpoint: Path) -> None:
    try:
        stored = load_file(checkpoint)
        for name, tensor in state.items():
            tensor.copy_(stored[name])
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise WeightsError(f"the checkpoint {checkpoint} cannot be resumed; delete it to start again") from error
