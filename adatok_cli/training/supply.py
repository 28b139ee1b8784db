"""Keeps the pools of examples fresh."""

import time
from collections.abc import Callable
from itertools import count

from adatok_cli.core.errors import AdatokError
from adatok_cli.core.threads import Workers
from adatok_cli.training.pool import Pools
from adatok_cli.training.task import Task

MAX_EMPTY_CLIPS = 50


class Supply:
    """Makes examples, clip by clip, for whichever pool needs them most."""

    def __init__(self, task: Task, pools: Pools, workers: Workers, seed: int) -> None:
        self._task, self._pools, self._empty_clips = task, pools, 0
        self._batch_sizes = {kind: each.batch_size for kind, each in task.objectives(task.network.device).items()}
        jobs = ((min(self._batch_sizes, key=self._steps_served), (seed << 32) + number) for number in count())
        self._clips = workers.map(lambda job: (job[0], task.examples(*job)), jobs, workers.threads - 1)

    def prepare(self, seconds: float, progress: Callable[[int, float], None]) -> None:
        """Until the time is spent or a pool is full, and each has an example."""
        started, pools = time.monotonic(), self._pools
        while True:
            self._add_clip()
            fullness, made = [*map(pools.fullness, pools.room_bytes)], sum(map(len, pools.values()))
            done = max(*fullness, (time.monotonic() - started) / max(seconds, 1e-3))
            progress(made, made / max(done, 1e-9))
            if done >= 1 and all(fullness):
                return

    def keep_up_with(self, steps: int) -> None:
        """LIT soon learns examples by heart, and then gains nothing on others."""
        while min(map(self._steps_served, self._batch_sizes)) < steps:
            self._add_clip()

    def _steps_served(self, kind: str) -> float:
        made = self._pools[kind].added if kind in self._pools else 0
        return made * self._task.scale.uses / self._batch_sizes[kind]

    def _add_clip(self) -> None:
        kind, examples = next(self._clips)
        for example in examples:
            self._pools.add(kind, example)
        self._empty_clips += kind not in self._pools
        if self._empty_clips > MAX_EMPTY_CLIPS:
            raise AdatokError("nothing changes in these videos, so there is nothing to learn; add some with motion")
