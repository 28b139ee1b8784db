"""The work of `encode` on one input."""

import time
from functools import partial

from adatok_cli.batch.facts import summary_facts
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.codec.encoder import encode_file, is_current
from adatok_cli.container.summary import summarize
from adatok_cli.core.settings import EncodeSettings
from adatok_cli.core.threads import Progress


def encode_job(job: Job, progress: Progress, *, settings: EncodeSettings, force: bool, skip_existing: bool) -> Outcome:
    started = time.monotonic()
    source, target = job.source(), job.target()
    if job.is_done(partial(is_current, settings=settings), skip_existing=skip_existing, force=force):
        return Outcome(job.input, "skipped", {"output": job.output, **summary_facts(summarize(target))})
    if settings.goal:
        from adatok_cli.calibration.targeting import encode_to_goal  # a plain encode need not import the decoder

        result = encode_to_goal(source, target, settings, force=force, progress=progress)
    else:
        result = encode_file(source, target, settings, force=force, progress=progress)
    facts = {"output": job.output, **summary_facts(result.summary), "elapsed_seconds": time.monotonic() - started}
    return Outcome(job.input, "ok", facts, result.notices)
