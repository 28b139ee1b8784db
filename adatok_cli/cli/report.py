"""Telling what became of each input, and turning that into an exit code."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from adatok_cli.batch.outcome import Outcome
from adatok_cli.cli.console import complain, emit_json
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.text import format_bytes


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

    def closing(self, verb: str) -> str:
        """`verb` is the past tense of a success."""
        declined = f", {self.counts['declined']} declined" if self.counts["declined"] else ""
        return f"{self.counts['ok']} {verb}, {self.counts['skipped']} skipped, {self.counts['error']} failed{declined}"

    @property
    def exit_code(self) -> int:
        if not self.counts["error"]:
            return 0
        return self.stop_code or (2 if self.misuses == self.counts.total() else 1)


@dataclass
class SizeReport(Report):
    """Closes with the bytes before and after: of the files that are now there, and apart from them of the declined."""

    source_bytes: int = 0
    file_bytes: int = 0
    declined_bytes: int = 0
    has_excerpts: bool = False

    def add(self, outcome: Outcome) -> None:
        super().add(outcome)
        facts = outcome.facts
        if outcome.status == "declined":
            self.declined_bytes += facts["source_bytes"]
        elif outcome.status != "error" and facts["source_bytes"]:
            self.source_bytes += facts["source_bytes"]
            self.file_bytes += facts["bytes"]
            self.has_excerpts |= _is_excerpt(facts)

    def closing(self, verb: str) -> str:
        return "; ".join([*self.sizes(), super().closing(verb)])

    def sizes(self) -> Iterator[str]:
        if self.source_bytes:
            share = f"{self.file_bytes / self.source_bytes:.1%} of the {'uncut ' * self.has_excerpts}sources"
            yield f"{format_bytes(self.source_bytes)} -> {format_bytes(self.file_bytes)} ({share})"
        if self.declined_bytes:
            yield f"{format_bytes(self.declined_bytes)} of sources to keep"


def _is_excerpt(facts: dict[str, Any]) -> bool:
    return not {"start", "duration"}.isdisjoint(facts.get("options", ()))


def share_of_source(facts: dict[str, Any]) -> str:
    """For a file whose source's size is known. The share of an excerpt must not pass for compression."""
    return f"{facts['bytes'] / facts['source_bytes']:.1%} of the {'uncut ' if _is_excerpt(facts) else ''}source"
