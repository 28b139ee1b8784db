"""Progress on stderr: a bar on a terminal, and now and then a plain line in a log."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol, TextIO, cast

from adatok_cli.cli.console import Unfailing, say
from adatok_cli.core.text import format_seconds, printable

Work = tuple[float, float]  # how much is done and of how much, in a unit that follows the time better than the count


class Update(Protocol):
    def __call__(self, done: float, total: float | None, work: Work | None = None, /) -> None: ...


LOG_EVERY_SECONDS = 30
_LEAST_TIMED_SECONDS = 0.5  # frames come in bursts


@contextmanager
def progress_bar(label: str, unit: str, *, quiet: bool) -> Iterator[Update]:
    if quiet:
        yield lambda *_: None
    elif sys.stderr.isatty():
        with _terminal_bar(label, unit) as update:
            yield update
    else:
        yield _log_lines(label, unit)


@dataclass
class Meter:
    """Puts progress into words. Speed counts from the first result, so that loading and compiling do not skew it."""

    unit: str
    first: tuple[float, float] | None = None  # how much was done, and when

    def describe(self, done: float, total: float | None, now_seconds: float, work: Work | None = None) -> str:
        words = f"{int(done):,}/{int(max(total, done)):,} {self.unit}" if total else f"{int(done):,} {self.unit}"
        done, total = work or (done, total)
        if work and total:
            words += f", {done / total:.0%}"
        if done and not self.first:
            self.first = done, now_seconds
        if not self.first or done <= self.first[0] or now_seconds - self.first[1] < _LEAST_TIMED_SECONDS:
            return words
        speed = (done - self.first[0]) / (now_seconds - self.first[1])
        if not work:
            words += f", {speed:.1f} {self.unit}/s" if speed >= 1 else f", {speed * 60:.1f} {self.unit}/min"
        if total and total > done:
            left = (total - done) / speed
            words += f", {left:.0f} s left" if left < 60 else f", {format_seconds(left)} left"
        return words


def _log_lines(label: str, unit: str) -> Update:
    meter, last_line = Meter(unit), time.monotonic()

    def update(done: float, total: float | None, work: Work | None = None) -> None:
        nonlocal last_line
        words = meter.describe(done, total, now := time.monotonic(), work)
        if now - last_line >= LOG_EVERY_SECONDS:
            last_line = now
            say(f"{label}: {words}")

    return update


@contextmanager
def _terminal_bar(label: str, unit: str) -> Iterator[Update]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn
    from rich.table import Column

    bar = Progress(
        TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, max_width=24)),
        BarColumn(),
        TextColumn("{task.fields[words]}", markup=False),
        console=Console(file=cast(TextIO, Unfailing(sys.stderr)), soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),  # rich would send redirected data to stderr
    )
    task = bar.add_task(printable(label), total=None, words="")
    meter = Meter(unit)

    def update(done: float, total: float | None, work: Work | None = None) -> None:
        words = meter.describe(done, total, time.monotonic(), work)
        done, total = work or (done, total)
        bar.update(task, completed=done, total=total or None, words=words)

    with bar:
        yield update
