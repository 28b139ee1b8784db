"""The work of `encode` on one input."""

import time
from dataclasses import replace
from functools import partial
from pathlib import Path

from adatok_cli.batch.facts import summary_facts
from adatok_cli.batch.goals import describe_miss
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.container.summary import summarize
from adatok_cli.encoder import EncodeSettings, encode_file, is_current
from adatok_cli.errors import AdatokError, UsageError
from adatok_cli.output import check_target
from adatok_cli.pipeline import Progress


def encode_job(job: Job, progress: Progress, *, settings: EncodeSettings, force: bool, skip_existing: bool) -> Outcome:
    started = time.monotonic()
    source, target = job.source(), job.target()
    if job.is_done(partial(is_current, settings=settings), skip_existing=skip_existing, force=force):
        return Outcome(job.input, "skipped", {"output": job.output, **summary_facts(summarize(target))})
    if settings.goal:
        if not isinstance(source, Path):
            raise UsageError("a pipe cannot be read twice to find tau; pass --tau, or save the video first")
        if isinstance(target, Path):
            check_target(target, force=force, inputs=[source])  # before the search, which takes a while
        from adatok_cli.calibration import calibrate

        found = calibrate([source], settings.goal, settings)
        if not found.reached:
            raise AdatokError(describe_miss(settings.goal, found.chosen))
        settings = replace(settings, tau=found.tau)
    result = encode_file(source, target, settings, force=force, progress=progress)
    facts = {"output": job.output, **summary_facts(result.summary), "elapsed_seconds": time.monotonic() - started}
    return Outcome(job.input, "ok", facts, result.notices)
