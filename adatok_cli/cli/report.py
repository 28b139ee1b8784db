"""Telling what became of each input, and turning that into an exit code."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from adatok_cli.batch.outcome import Outcome
from adatok_cli.cli.console import complain, emit_json
from adatok_cli.core.access import TOKEN_SUFFIX


@dataclass
class Report:
    json: bool
    counts: Counter[str] = field(default_factory=Counter)  # by status
    misuses: int = 0
    stop_code: int | None = None

    def add(self, outcome: Outcome) -> None:
        self.counts[outcome.status] += 1
        self.misuses += outcome.misuse
        self.stop_code = self.stop_code or outcome.stop_code
        for text in (*outcome.notices, outcome.error):
            if text:
                names_input = text.startswith(f"{outcome.input}{TOKEN_SUFFIX} ")  # as in "a.mp4.adatok exists"
                complain(text if names_input else f"{outcome.input}: {text}")
        if self.json:
            emit_json(outcome.as_record())

    @property
    def exit_code(self) -> int:
        if not self.counts["error"]:
            return 0
        return self.stop_code or (2 if self.misuses == self.counts.total() else 1)


def share_of_source(facts: dict[str, Any]) -> str:
    """For a file whose source's size is known. The share of an excerpt must not pass for compression."""
    is_excerpt = facts["options"].keys() & {"start", "duration"}
    return f"{facts['bytes'] / facts['source_bytes']:.1%} of the {'uncut ' if is_excerpt else ''}source"
