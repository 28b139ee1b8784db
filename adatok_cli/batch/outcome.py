"""What became of one input."""

import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from adatok_cli.core.device import device_notices
from adatok_cli.core.errors import AdatokError, CutShortError, UsageError


@dataclass(frozen=True)
class Outcome:
    input: str
    status: Literal["ok", "skipped", "declined", "error"] = "ok"
    facts: dict[str, Any] = field(default_factory=dict)  # plain values, as --json prints them
    notices: tuple[str, ...] = ()
    error: str | None = None
    misuse: bool = False  # the error lies in the options, not in the input
    stop_code: int | None = None  # the exit code of a signal that ended this input, and so ends the command

    def as_record(self) -> dict[str, Any]:
        error = {"error": self.error} if self.error else {}
        return {"input": self.input, "status": self.status, **error, **self.facts, "notices": list(self.notices)}


def attempt(name: str, work: Callable[[], Outcome]) -> Outcome:
    """Turn a failure on one input into its outcome, so that the rest of a batch goes on."""
    try:
        outcome = work()
        return replace(outcome, notices=tuple(dict.fromkeys((*outcome.notices, *device_notices()))))
    except BrokenPipeError:
        raise  # nobody is listening any more
    except Exception as error:
        if sys.flags.dev_mode:  # python -X dev
            raise
        return _failed(name, error)
    except (KeyboardInterrupt, SystemExit) as stop:
        if not isinstance(stop.__cause__, Exception):  # only a recording outlasts a signal, and has more to tell
            raise
        code = stop.code if isinstance(stop, SystemExit) else 128 + signal.SIGINT
        return replace(_failed(name, stop.__cause__), stop_code=code if isinstance(code, int) else 1)


def _failed(name: str, error: Exception) -> Outcome:
    notices = error.notices if isinstance(error, CutShortError) else ()
    return Outcome(name, "error", notices=notices, error=describe_error(error), misuse=isinstance(error, UsageError))


def describe_error(error: Exception) -> str:
    return "; ".join([_cause_and_remedy(error), *getattr(error, "__notes__", ())])


def _cause_and_remedy(error: Exception) -> str:
    if isinstance(error, AdatokError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    if isinstance(error, MemoryError):
        return "ran out of memory; free some, or use fewer --threads or smaller frames"
    return f"unexpected {type(error).__name__}: {error}; this is a bug in adatok, and PYTHONDEVMODE=1 shows where"
