"""Printing: data goes to stdout, and everything else to stderr."""

import json
import sys
from collections.abc import Mapping, Sequence

from adatok_cli.text import printable


def say(text: str) -> None:
    """Print one line for a person."""
    print(printable(text), file=sys.stderr, flush=True)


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


def _write_line(line: str) -> None:
    # One write a line, so that runs which append to the same log do not cut into each other's lines.
    sys.stdout.write(line + "\n")
    sys.stdout.flush()
