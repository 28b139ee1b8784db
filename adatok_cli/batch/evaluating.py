"""The work of `evaluate` on one input."""

from pathlib import Path

from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.core.threads import Progress
from adatok_cli.evaluation.clip import evaluate_clip
from adatok_cli.evaluation.rows import Sweep


def evaluate_job(job: Job, progress: Progress, *, sweep: Sweep) -> Outcome:
    """Its one fact is a list of Rows, which the command prints one by one."""
    rows, notices = evaluate_clip(Path(job.folder, job.input), sweep, progress)
    return Outcome(job.input, "ok", {"rows": rows}, notices)
