"""Progress on stderr: a bar on a terminal, and now and then a plain line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from adatok_cli.cli.console import say
from adatok_cli.text import format_seconds, printable

Update = Callable[[float, float | None], None]  # how much is done, and of how much if that is known

LOG_EVERY_SECONDS = 30


@contextmanager
def progress_bar(label: str, unit: str, *, quiet: bool) -> Iterator[Update]:
    if quiet:
        yield lambda done, total: None
    elif sys.stderr.isatty():
        with _terminal_bar(label, unit) as update:
            yield update
    else:
        yield _log_lines(label, unit)


def describe_progress(done: float, total: float | None, seconds: float, unit: str) -> str:
    """`seconds` is the time taken so far."""
    words = f"{int(done):,}/{int(max(total, done)):,} {unit}" if total else f"{int(done):,} {unit}"
    if done and seconds:
        speed = done / seconds
        words += f", {speed:.1f} {unit}/s" if speed >= 1 else f", {speed * 60:.1f} {unit}/min"
        if total and total > done:
            left = (total - done) / speed
            words += f", {left:.0f} s left" if left < 60 else f", {format_seconds(left)} left"
    return words


def _log_lines(label: str, unit: str) -> Update:
    started = last_line = time.monotonic()

    def update(done: float, total: float | None) -> None:
        nonlocal last_line
        if (now := time.monotonic()) - last_line >= LOG_EVERY_SECONDS:
            last_line = now
            say(f"{label}: {describe_progress(done, total, now - started, unit)}")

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
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),  # rich would send redirected data to stderr
    )
    task = bar.add_task(printable(label), total=None, words="")
    started = time.monotonic()

    def update(done: float, total: float | None) -> None:
        words = describe_progress(done, total, time.monotonic() - started, unit)
        bar.update(task, completed=done, total=total, words=words)

    with bar:
        yield update
