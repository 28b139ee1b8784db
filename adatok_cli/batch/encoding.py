"""The work of `encode` on one input."""

import math
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from adatok_cli.batch.declined import Declined, most_bytes, note_path, reason
from adatok_cli.batch.facts import summary_facts
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.codec.encoder import EncodeResult, encode_file, is_current
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.container.summary import summarize
from adatok_cli.core.access import is_pipe
from adatok_cli.core.errors import OverLimitError, UsageError
from adatok_cli.core.settings import EncodeSettings
from adatok_cli.core.threads import Progress


def encode_job(
    job: Job,
    progress: Progress,
    *,
    settings: EncodeSettings,
    force: bool,
    skip_existing: bool,
    max_percent: float | None = None,
) -> Outcome:
    started = time.monotonic()
    source, target, limit = job.source(), job.target(), math.inf
    if job.is_done(partial(is_current, settings=settings), skip_existing=skip_existing, force=force):
        return Outcome(job.input, "skipped", {"output": job.output, **summary_facts(summarize(target))})
    if max_percent:
        if not (isinstance(source, Path) and isinstance(target, Path)) or is_pipe(source):
            raise UsageError("--max-percent needs a source's size, and an output that it can take back; name files")
        note = Declined.read(source, target) if skip_existing or job.may_repeat else None
        if note and note.holds_for(settings, max_percent):
            return _declined(job, replace(note, max_percent=max_percent))
        limit = most_bytes(source_size(source), max_percent)
    encode: Callable[..., EncodeResult] = encode_file
    if settings.goal:
        from adatok_cli.calibration.targeting import encode_to_goal as encode  # a plain encode needs no decoder
    try:
        result = encode(source, target, settings, force=force, progress=progress, most_bytes=limit)
    except OverLimitError as error:
        assert max_percent and isinstance(source, Path) and isinstance(target, Path)
        (note := Declined.of(source, settings, max_percent, error.least_bytes)).write(source, target)
        return _declined(job, note, elapsed_seconds=time.monotonic() - started)
    if isinstance(source, Path) and isinstance(target, Path) and Declined.read(source, target):
        note_path(target).unlink()
    facts = {"output": job.output, **summary_facts(result.summary), "elapsed_seconds": time.monotonic() - started}
    return Outcome(job.input, "ok", facts, result.notices)


def _declined(job: Job, note: Declined, **facts: float) -> Outcome:
    return Outcome(
        job.input, "declined", {"reason": reason(note.max_percent), "source_bytes": note.source_bytes, **facts}
    )
