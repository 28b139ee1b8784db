"""Running a batch's jobs on this machine: one after another, or side by side in worker processes."""

import multiprocessing
import pickle
import signal
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from ctypes import c_double
from multiprocessing.connection import Connection, wait
from multiprocessing.sharedctypes import RawArray
from typing import Any, Protocol

from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.batch.plan import Job
from adatok_cli.codec import memory
from adatok_cli.codec.recording import STOP_SIGNALS
from adatok_cli.core.access import is_pipe
from adatok_cli.core.headroom import Share, machine_bytes
from adatok_cli.core.threads import Progress

Work = Callable[[Job, Progress], Outcome]  # picklable: it is sent to the workers
JobProgress = Callable[[Job, int, int | None], None]

STOP_SECONDS = 10  # for a worker to remove its unfinished output before it is killed
_ENDING_SIGNALS = [number for number in STOP_SIGNALS if number != signal.SIGINT]


class Executor(Protocol):
    def __call__(self, work: Work, jobs: Sequence[Job], progress: JobProgress) -> Generator[Outcome, None, None]:
        """Yield one outcome for each job, as they finish. Closing the generator stops the work."""


def run_job(work: Work, job: Job, progress: JobProgress) -> Outcome:
    return attempt(job.input, lambda: work(job, lambda done, expected: progress(job, done, expected)))


def run_in_turn(work: Work, jobs: Sequence[Job], progress: JobProgress) -> Generator[Outcome, None, None]:
    for job in jobs:
        yield (outcome := run_job(work, job, progress))
        if outcome.stop_code:
            return


def run_in_processes(
    work: Work, jobs: Sequence[Job], progress: JobProgress, *, processes: int
) -> Generator[Outcome, None, None]:
    """Workers last for the whole batch, so each loads a model once.

    The standard pools fail every job when one worker dies. Here the job that it held fails, and no other.
    """
    waiting = deque(jobs)
    workers: dict[Any, _Worker] = {}  # by connection
    total_bytes, claims = machine_bytes() - processes * memory.WORKER_BYTES, RawArray(c_double, processes)
    try:
        while waiting or workers:
            while waiting and len(workers) < processes:
                place = min(set(range(processes)) - {worker.share.place for worker in workers.values()})
                worker = _Worker(work, waiting.popleft(), Share(total_bytes, claims, place))
                workers[worker.connection] = worker
            for connection in wait(list(workers)):
                worker = workers[connection]
                if outcome := worker.receive(progress):
                    yield outcome
                    if outcome.stop_code or not (waiting and worker.give(waiting)):
                        workers.pop(connection).stop()
    except (KeyboardInterrupt, SystemExit):
        yield from _stop_all(workers)
        raise
    finally:
        _stop_all(workers)


def _stop_all(workers: "dict[Any, _Worker]") -> list[Outcome]:
    """Gives the outcomes of recordings, which are finished first, however long that takes."""
    stopping = [workers.pop(connection) for connection in list(workers)]
    for worker in stopping:
        worker.process.terminate()
    recordings = [worker for worker in stopping if is_pipe(worker.job.source())]
    for worker in stopping:
        if worker not in recordings:
            worker.stop()
    outcomes = []
    while recordings:
        for connection in wait([worker.connection for worker in recordings]):
            worker = next(worker for worker in recordings if worker.connection is connection)
            if outcome := worker.receive(lambda *_: None):
                recordings.remove(worker)
                worker.stop()
                outcomes += [outcome] if outcome.stop_code or outcome.status == "ok" else []
    return outcomes


class _Worker:
    def __init__(self, work: Work, job: Job, share: Share) -> None:
        context = multiprocessing.get_context("spawn")  # a fork would copy locks that other threads hold
        self.connection, far_end = context.Pipe()
        self.process = context.Process(target=_serve, args=(pickle.dumps(work), job, share, far_end))
        self.process.start()
        far_end.close()
        self.job, self.share = job, share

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
        self.share.claim(0)


def _serve(pickled_work: bytes, job: Job, share: Share, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the parent too, which then stops its workers
    exit_on_signals()
    memory.ledger.share = share
    work = pickle.loads(pickled_work)  # from the parent; unpacked this late because it imports the codec, slowly
    with suppress(EOFError, ConnectionError):  # the parent has no more work, or is gone
        while True:
            connection.send(run_job(work, job, lambda _, done, expected: connection.send((done, expected))))
            share.claim(0)
            job = connection.recv()


def exit_on_signals() -> None:
    for number in _ENDING_SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN or number == signal.SIGTERM:  # nohup ignores a hang-up
            signal.signal(number, _exit_on_signal)


def _exit_on_signal(number: int, _frame: object) -> None:
    """Unwind, so that unfinished outputs are removed. A second signal must not cut that short."""
    for each in _ENDING_SIGNALS:
        signal.signal(each, signal.SIG_IGN)
    sys.exit(128 + number)
