"""What the commands on batches share: from the batch options to jobs, and from jobs to a report."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from adatok_cli.batch.cluster import run_on_cluster
from adatok_cli.batch.executors import Executor, Work, run_in_processes, run_in_turn
from adatok_cli.batch.inputs import PIPE, find_inputs
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job, plan_jobs, take_shard
from adatok_cli.batch.settings import BatchSettings, Gathering
from adatok_cli.cli.console import complain, say
from adatok_cli.cli.progress import Update, progress_bar
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.core.access import File, identity_of
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import Hardware
from adatok_cli.core.threads import Progress, thread_count


def gather_inputs(names: Sequence[str] | None, gathering: Gathering, suffixes: Collection[str]) -> list[str]:
    filelist = gathering.filelist
    inputs = find_inputs(names or (), filelist, recursive=gathering.recursive, suffixes=suffixes)
    for notice in inputs.notices:
        complain(notice)
    refuse_printing_into([*map(opened, inputs.names), opened(filelist)])
    return inputs.names


def opened(name: str | Path | None) -> File:
    return sys.stdin.buffer if str(name) == PIPE else name


def refuse_printing_into(inputs: Iterable[File]) -> None:
    """As `>> FILE` would have it."""
    if (printed := identity_of(sys.stdout)) and printed in map(identity_of, inputs):
        raise UsageError("stdout goes to an input, which is never changed; send it elsewhere")


@dataclass(frozen=True)
class Batch:
    jobs: list[Job]
    processes: int
    threads: int  # for each job
    scheduler: str | None
    alone: bool  # the command named one file, so there is nothing to count

    @classmethod
    def plan(
        cls,
        inputs: list[str],
        output: str | None,
        rename: Callable[[str], str] | None,
        settings: BatchSettings,
        *,
        threads: int | None,
        json: bool,
    ) -> "Batch":
        processes, shard, scheduler = settings.jobs, settings.shard, settings.scheduler
        _check_pipes(inputs, output, scheduler, json)
        if scheduler and processes > 1:
            raise UsageError("the cluster's workers decide how many files run at once; leave out --jobs")
        jobs = plan_jobs(inputs, output, settings.output_dir, rename, [opened(settings.filelist)])
        alone = len(jobs) == 1 and not shard
        if shard:
            jobs = take_shard(jobs, *shard)
        if scheduler:  # Dask gives each job one of a worker's threads
            return cls(jobs, 1, threads or 1, scheduler, alone)
        processes = max(1, min(processes, len(jobs)))
        return cls(jobs, processes, max(1, thread_count(threads) // processes), None, alone)

    def for_jobs[Settings: Hardware](self, settings: Settings) -> Settings:
        """With each job's threads, and models named as this batch's workers will find them."""
        changes: dict[str, Any] = {"threads": self.threads}
        for setting in ("backbone", "lit") if self.scheduler else ():
            if (name := getattr(settings, setting, None)) and os.sep in name and os.path.exists(name):
                changes[setting] = os.path.abspath(name)
        return replace(settings, **changes)

    def run(
        self,
        work: Work,
        describe: Callable[[Outcome], str] | None,
        verb: str,
        *,
        device: str,
        json: bool,
        quiet: bool,
        check: Callable[[], object] | None = None,
        report: Report | None = None,
    ) -> int:
        """`describe` words a success, and `verb` is its past tense in the closing count. Gives the exit code."""
        prepare = partial(prepare_run, self.threads, device, quiet=quiet)
        if not self.scheduler:  # what fails here is one error, not one for each file
            prepare()
            if check and not self.alone:
                check()
        report = report or Report(json)
        label, unit = (os.path.basename(self.jobs[0].input), "frames") if self.alone else ("batch", "files")
        with progress_bar(label, unit, quiet=quiet) as update:
            tally = _Tally([] if self.alone or quiet else self.jobs, update)
            progress = (lambda _, done, expected: update(done, expected)) if self.alone else tally.advance
            with closing(self._executor()(partial(_prepared, prepare, work), self.jobs, progress)) as outcomes:
                for outcome in outcomes:
                    if describe and outcome.status != "error" and not (quiet or json):
                        say(_line(outcome, describe))
                    report.add(outcome)
                    tally.finish(outcome)
        if not self.alone and (report.exit_code or not quiet):
            say(report.closing(verb))
        return report.exit_code

    def _executor(self) -> Executor:
        if self.scheduler:
            return partial(run_on_cluster, address=self.scheduler)
        return partial(run_in_processes, processes=self.processes) if self.processes > 1 else run_in_turn


def _line(outcome: Outcome, describe: Callable[[Outcome], str]) -> str:
    if outcome.status == "declined":
        return f"{outcome.input}: declined, so keep it: {outcome.facts['reason']}"
    return describe(outcome) if outcome.status == "ok" else f"{outcome.input}: skipped, done before"


class _Tally:
    """Counts files, and times the batch by its inputs' bytes, since one may be a thousand times another."""

    def __init__(self, jobs: Sequence[Job], update: Update) -> None:
        self._update, self._files = update, len(jobs)
        self._waiting = {job.input: _weight(job) for job in jobs}
        self._total_bytes, self._done_bytes = sum(self._waiting.values()), 0
        self._shares: dict[str, float] = {}  # of those under way
        self._show()

    def advance(self, job: Job, done: int, expected: int | None) -> None:
        if job.input in self._waiting:
            self._shares[job.input] = max(min(done / expected, 0.99) if expected else 0, self._shares.get(job.input, 0))
            self._show()

    def finish(self, outcome: Outcome) -> None:
        if (weight := self._waiting.pop(outcome.input, None)) is None:
            return
        # What was skipped, or given up, would make the rest look quick.
        share = self._shares.pop(outcome.input, 0)
        spent = weight if outcome.status == "ok" else round(weight * share)
        self._done_bytes, self._total_bytes = self._done_bytes + spent, self._total_bytes - weight + spent
        self._show()

    def _show(self) -> None:
        done_bytes = self._done_bytes + sum(self._waiting[name] * share for name, share in self._shares.items())
        self._update(self._files - len(self._waiting), self._files or None, (done_bytes, self._total_bytes))


def _weight(job: Job) -> int:
    with suppress(OSError):
        return source_size(Path(job.input)) or 1
    return 1


def _prepared(prepare: Callable[[], None], work: Work, job: Job, progress: Progress) -> Outcome:
    """Runs in whichever process has the job."""
    prepare()
    return work(job, progress)


def _check_pipes(inputs: list[str], output: str | None, scheduler: str | None, json: bool) -> None:
    if output == PIPE and json:
        raise UsageError("--json and -o - would both write to stdout; leave one out")
    if output == PIPE and sys.stdout.isatty():
        raise UsageError("-o - writes binary data, and stdout is a terminal; pipe it to a program or name a file")
    if PIPE in inputs and sys.stdin.isatty():
        raise UsageError("- reads stdin, which is a terminal; pipe a file in or name one")
    if scheduler and PIPE in (*inputs, output):
        raise UsageError("a cluster's workers cannot reach this pipe; name files, or leave out --scheduler")
