"""The training loop: gradient steps on ever new examples, until the time is spent. It can stop and resume."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from adatok_cli.core.errors import AdatokError, WeightsError
from adatok_cli.core.output import atomic_output
from adatok_cli.core.threads import Workers
from adatok_cli.lit.hardware import one_core_workers
from adatok_cli.training.pool import Pools
from adatok_cli.training.supply import Supply
from adatok_cli.training.task import LEARNING_RATES, Task
from adatok_cli.training.trainer import Trainer

PREPARING_SHARE = 0.1  # of the time, unless a pool fills sooner
WARM_UP_STEPS = 60
DECAY_SHARE = 0.7
CHECKPOINT_SECONDS = 60

Stage = Literal["excerpts", "examples", "steps", "checks"]
Progress = Callable[[Stage, float, float], None]  # what is counted, how many are done, and how many are expected


@dataclass(frozen=True)
class Fitted:
    steps: int
    examples: int
    resumed_at_step: int
    loss: float  # over the last steps; about 1 where the network changes nothing


def learning_rate(size: str, step: int, done: float) -> float:
    """`done` is the share of the time that is spent."""
    return LEARNING_RATES[size] * max(0, min(1, (step + 1) / WARM_UP_STEPS, (1 - done) / DECAY_SHARE))


def fit(
    task: Task,
    seconds: float,
    room_bytes: float,
    checkpoint: Path,
    progress: Progress,
    *,
    threads: int,
    inputs: Sequence[Path] = (),
) -> Fitted:
    """Train for `seconds` in all, going on from `checkpoint` if an earlier run left one.

    The checkpoint is no more readable than the `inputs`.
    """
    network, device = task.network, task.network.device
    pools = Pools({kind: share * room_bytes for kind, share in task.memory_shares.items()}, device)
    with Workers(1, beside=device.type != "cpu") as helper, one_core_workers(threads) as workers:
        trainer = Trainer(network, task.objectives(device), pools, helper)
        counters = torch.zeros(2, dtype=torch.float64)  # steps taken, seconds spent
        state = {**network.state_dict(), **trainer.optimiser.state, "counters": counters}
        if checkpoint.exists():
            _restore(state, checkpoint)
        first_step, started = int(counters[0]), time.monotonic() - float(counters[1])
        supply = Supply(task, pools, workers, first_step)
        supply.prepare(PREPARING_SHARE * (seconds - float(counters[1])), partial(progress, "examples"))
        saved, loss = time.monotonic(), 1.0
        first_done = (saved - started) / seconds

        def settle() -> None:
            nonlocal loss, saved
            loss = next(iter(trainer.recent_losses().values())) or loss
            if not isfinite(loss):
                raise AdatokError("training diverged; check that the backbone gives finite latents")
            _save(state, checkpoint, inputs)
            saved = time.monotonic()

        try:
            while (done := (time.monotonic() - started) / seconds) < 1 or not counters[0]:
                supply.keep_up_with(trainer.steps)
                trainer.step(learning_rate(network.config.size, int(counters[0]), done))
                counters[0], counters[1] = first_step + trainer.steps, time.monotonic() - started
                progress("steps", trainer.steps, trainer.steps * (1 - first_done) / max(done - first_done, 1e-9))
                if time.monotonic() - saved > CHECKPOINT_SECONDS:
                    settle()
        finally:
            settle()
    return Fitted(int(counters[0]), sum(pool.added for pool in pools.values()), first_step, loss)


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
