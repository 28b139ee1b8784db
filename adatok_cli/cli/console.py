"""Printing: data goes to stdout, and everything else to stderr."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from typing import Any, TextIO

from adatok_cli.core.text import printable


class Unfailing:
    """A stream of messages. A terminal that hangs up, or a log that closes, is no reason to lose the work."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            discard(self._stream)
        return len(text)


def discard(stream: TextIO) -> None:
    """Python flushes a stream once more as it exits, and would fail on the same error."""
    with open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())


def say(text: str) -> None:
    """Print one line for a person."""
    Unfailing(sys.stderr).write(printable(text) + "\n")


def complain(text: str) -> None:
    say(f"adatok: {text}")


def emit(text: str) -> None:
    """Print one line of a command's result."""
    _write_line(printable(text))


def emit_table(rows: Sequence[Sequence[str]]) -> None:
    """Print aligned columns: the first to the left, the others to the right. Nothing is cut to fit the terminal."""
    from rich.cells import cell_len

    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        _write_line("  ".join([row[0] + gaps[0], *map(str.__add__, gaps[1:], row[1:])]).rstrip())


def emit_json(record: Mapping[str, object]) -> None:
    _write_line(json.dumps(record, allow_nan=False))


def csv_cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(value, str):
        return value
    return ("'" if value.lstrip().startswith(("=", "+", "-", "@")) else "") + printable(value)


def _write_line(line: str) -> None:
    # One write a line, so that runs which append to the same log do not cut into each other's lines.
    sys.stdout.write(line + "\n")
    sys.stdout.flush()
