import os
import signal
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from adatok_cli.batch.executors import run_in_processes, run_in_turn
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.core.errors import VideoError

run_in_two = partial(run_in_processes, processes=2)


def work(job, progress):
    progress(1, 2)
    if job.input == "bad":
        raise VideoError("holds no video")
    if job.input == "crash":
        os.kill(os.getpid(), signal.SIGKILL)
    if job.input == "endless":
        try:
            while True:
                progress(2, 2)
                time.sleep(0.01)
        finally:
            Path("cleaned up").touch()
    return Outcome(job.input, facts={"process": os.getpid()})


def jobs(*names):
    return [Job(name, f"{name}.out") for name in names]


@pytest.mark.parametrize("executor", [run_in_turn, run_in_two])
def test_a_bad_file_does_not_stop_the_rest_and_workers_are_reused(executor):
    heard = []
    outcomes = list(executor(work, jobs("a", "bad", "b", "c", "d"), lambda job, *state: heard.append(job.input)))
    errors = {outcome.input: outcome.error for outcome in outcomes}
    assert errors == {"a": None, "bad": "holds no video", "b": None, "c": None, "d": None}
    assert sorted(heard) == sorted(errors)
    assert len({outcome.facts["process"] for outcome in outcomes if not outcome.error}) <= 2


def test_a_dead_worker_fails_only_its_own_file():
    outcomes = list(run_in_two(work, jobs("crash", "a", "b", "c"), lambda *_: None))
    statuses = sorted((outcome.input, outcome.status) for outcome in outcomes)
    assert statuses == [("a", "ok"), ("b", "ok"), ("c", "ok"), ("crash", "error")]


def test_an_interruption_lets_workers_clean_up():
    def interrupt(job, done, expected):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), closing(run_in_two(work, jobs("endless"), interrupt)) as outcomes:
        list(outcomes)
    assert Path("cleaned up").exists()
