"""What became of one input."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from adatok_cli.errors import AdatokError, UsageError


@dataclass(frozen=True)
class Outcome:
    input: str
    status: Literal["ok", "skipped", "error"] = "ok"
    facts: dict[str, Any] = field(default_factory=dict)  # plain values, as --json prints them
    notices: tuple[str, ...] = ()
    error: str | None = None
    misuse: bool = False  # the error lies in the options, not in the input

    def as_record(self) -> dict[str, Any]:
        error = {"error": self.error} if self.error else {}
        return {"input": self.input, "status": self.status, **error, **self.facts, "notices": list(self.notices)}


def attempt(name: str, work: Callable[[], Outcome]) -> Outcome:
    """Turn a failure on one input into its outcome, so that the rest of a batch goes on."""
    try:
        return work()
    except BrokenPipeError:
        raise  # nobody is listening any more
    except Exception as error:
        if sys.flags.dev_mode:  # python -X dev
            raise
        return Outcome(name, "error", error=describe_error(error), misuse=isinstance(error, UsageError))


def describe_error(error: Exception) -> str:
    if isinstance(error, AdatokError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "ran out of memory; use fewer --jobs or --threads"
    return f"unexpected {type(error).__name__}: {error}; this is a bug in adatok, and PYTHONDEVMODE=1 shows where"
