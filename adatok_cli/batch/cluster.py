"""Running a batch's jobs on a Dask cluster whose workers see the same files under the same absolute paths."""

import os
from collections.abc import Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import replace
from functools import partial

from adatok_cli.batch.executors import JobProgress, Work, run_job
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.core.errors import AdatokError, UsageError

CONNECT_SECONDS = 10


def run_on_cluster(
    work: Work, jobs: Sequence[Job], progress: JobProgress, *, address: str
) -> Generator[Outcome, None, None]:
    """Workers report whole files only, so `progress` is not called."""
    try:
        from distributed import Client, KilledWorker, as_completed
    except ImportError as error:
        raise UsageError('--scheduler needs Dask; install it with: pip install "adatok[cluster]"') from error
    try:
        client = Client(address, timeout=CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise AdatokError(f"{address}: no Dask scheduler answers there; start one with `dask scheduler`") from error
    with client:
        # Dask runs a job again when its worker dies, which may be just after the output was put in place.
        sent = [replace(job, folder=os.getcwd(), may_repeat=not os.path.exists(job.output)) for job in jobs]
        pending = dict(zip(client.map(partial(_run_remotely, work), sent, pure=False), jobs, strict=True))
        for future in as_completed(list(pending), loop=client.loop):
            job = pending.pop(future)
            try:
                outcome = future.result()
            except KilledWorker:
                outcome = Outcome(job.input, "error", error="every worker that tried it died; see the workers' logs")
            except CancelledError:
                outcome = Outcome(job.input, "error", error="the scheduler is gone; resume with --skip-existing")
            except Exception as error:
                outcome = Outcome(job.input, "error", error=f"the cluster failed ({error}); see the workers' logs")
            future.release()  # or Dask would redo a finished job when the worker that holds its outcome dies
            yield outcome


def _run_remotely(work: Work, job: Job) -> Outcome:
    return run_job(work, job, lambda *_: None)
