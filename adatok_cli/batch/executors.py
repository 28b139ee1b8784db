"""Running a batch's jobs on this machine: one after another, or side by side in worker processes."""

import multiprocessing
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, Protocol

from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.batch.plan import Job
from adatok_cli.pipeline import Progress

Work = Callable[[Job, Progress], Outcome]  # picklable: it is sent to the workers
JobProgress = Callable[[Job, int, int | None], None]

STOP_SECONDS = 10  # for a worker to remove its unfinished output before it is killed


class Executor(Protocol):
    def __call__(self, work: Work, jobs: Sequence[Job], progress: JobProgress) -> Generator[Outcome, None, None]:
        """Yield one outcome for each job, as they finish. Closing the generator stops the work."""


def run_job(work: Work, job: Job, progress: JobProgress) -> Outcome:
    return attempt(job.input, lambda: work(job, lambda done, expected: progress(job, done, expected)))


def run_in_turn(work: Work, jobs: Sequence[Job], progress: JobProgress) -> Generator[Outcome, None, None]:
    for job in jobs:
        yield run_job(work, job, progress)


def run_in_processes(
    work: Work, jobs: Sequence[Job], progress: JobProgress, *, processes: int
) -> Generator[Outcome, None, None]:
    """Workers last for the whole batch, so each loads a model once.

    The standard pools fail every job when one worker dies. Here the job that it held fails, and no other.
    """
    waiting = deque(jobs)
    workers: dict[Any, _Worker] = {}  # by connection
    try:
        while waiting or workers:
            while waiting and len(workers) < processes:
                worker = _Worker(work, waiting.popleft())
                workers[worker.connection] = worker
            for connection in wait(list(workers)):
                worker = workers[connection]
                if outcome := worker.receive(progress):
                    yield outcome
                    if not (waiting and worker.give(waiting)):
                        workers.pop(connection).stop()
    finally:
        for worker in workers.values():
            worker.process.terminate()
        for worker in workers.values():
            worker.stop()


class _Worker:
    def __init__(self, work: Work, job: Job) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy locks that other threads hold
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(pickle.dumps(work), job, far_end))
        self.process.start()
        far_end.close()
        self.job = job

    def give(self, waiting: deque[Job]) -> bool:
        """Take the next job, unless this worker has died."""
        try:
            self.connection.send(waiting[0])
        except OSError:
            return False
        self.job = waiting.popleft()
        return True

    def receive(self, progress: JobProgress) -> Outcome | None:
        try:
            message = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            cause = f"its worker died with code {self.process.exitcode}; if memory ran out, use fewer --jobs"
            return Outcome(self.job.input, "error", error=cause)
        if isinstance(message, Outcome):
            return message
        progress(self.job, *message)
        return None

    def stop(self) -> None:
        self.connection.close()
        self.process.join(STOP_SECONDS)
        self.process.kill()


def _serve(pickled_work: bytes, job: Job, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops its workers
    signal.signal(signal.SIGTERM, exit_on_signal)
    work = pickle.loads(pickled_work)  # from the parent; unpacked this late because it imports the codec, slowly
    with suppress(EOFError, ConnectionError):  # the parent has no more work, or is gone
        while True:
            connection.send(run_job(work, job, lambda _, done, expected: connection.send((done, expected))))
            job = connection.recv()


def exit_on_signal(number: int, _frame: object) -> None:
    """Unwind, so that unfinished outputs are removed. A repeat of the signal must not cut that short."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)
