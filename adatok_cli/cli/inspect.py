"""adatok inspect"""

import csv
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from adatok_cli.batch.inputs import PIPE
from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.batch.settings import Gathering
from adatok_cli.cli import options
from adatok_cli.cli.batches import gather_inputs, opened
from adatok_cli.cli.console import csv_cell, emit, emit_table, say
from adatok_cli.cli.report import Report, share_of_source
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.errors import UsageError
from adatok_cli.core.output import check_target
from adatok_cli.core.text import counted, format_bitrate, format_bytes, format_seconds

SPARKS = "▁▂▃▄▅▆▇█"
SPARKLINE_WIDTH = 60
CSV_COLUMNS = (
    *("input", "status", "frames", "width", "height", "frame_rate", "duration_seconds", "backbone", "reference"),
    *("exact", "tau", "keep_rate", "kept_tokens", "total_tokens", "bytes", "source_bytes", "bits_per_second"),
    *("bits_per_pixel", "error"),
)


def inspect(
    files: options.TokenFiles = None,
    verify: Annotated[bool, Option("--verify", help="Read every segment and check its checksum.")] = False,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw masks, keep rate and bytes over time: .png, .svg or .pdf.")
    ] = None,
    json: options.Json = False,
    as_csv: Annotated[bool, Option("--csv", help="Print the table of clips as CSV.")] = False,
    *,
    gathering: Gathering,
    force: options.Force = False,
    quiet: Annotated[bool, Option("-q", "--quiet", help="Print only errors; for use with --verify.")] = False,
) -> int:
    """Show what .adatok files hold, without weights and without decoding."""
    names = gather_inputs(files, gathering, {TOKEN_SUFFIX})
    if json and as_csv:
        raise UsageError("give --json or --csv, not both")
    if plot and (len(names) != 1 or PIPE in names):
        raise UsageError("--plot draws one file; name exactly one, and not a pipe")
    if plot:
        check_target(plot, force=True, also_read=[opened(gathering.filelist)])
    report, rows = Report(json), []
    table = csv.DictWriter(sys.stdout, CSV_COLUMNS, extrasaction="ignore", lineterminator="\n")
    if as_csv:
        table.writeheader()
    for name in names:
        outcome = attempt(name, partial(_inspect_file, name, verify, plot, force))
        report.add(outcome)
        if as_csv:
            table.writerow({column: csv_cell(value) for column, value in outcome.as_record().items()})
        elif outcome.status == "ok" and not (json or quiet):
            rows.append(outcome.as_record() | ({"keep_rate_per_step": None} if len(names) > 1 else {}))
    if rows and len(names) == 1:
        for line in _details(rows[0]):
            emit(line)
    elif rows:
        _print_clips(rows)
    if len(names) > 1 and (report.exit_code or (verify and not quiet)):
        say(f"{report.counts['ok']} {'verified' if verify else 'read'}, {report.counts['error']} failed")
    return report.exit_code


def _inspect_file(name: str, verify: bool, plot: Path | None, force: bool) -> Outcome:
    from adatok_cli.batch.facts import summary_facts
    from adatok_cli.container.summary import summarize

    summary = summarize(sys.stdin.buffer if name == PIPE else Path(name), verify=verify)
    if plot:
        from adatok_cli.plots.timeline import plot_timeline

        plot_timeline(Path(name), summary, plot, force=force)
    facts = {**summary_facts(summary), "verified": verify, "keep_rate_per_step": summary.keep_rate_per_step.tolist()}
    return Outcome(name, facts=facts)


def sparkline(rates: list[float]) -> str:
    """Each character is the mean of its steps, on a scale from 0 to 1."""
    width = min(len(rates), SPARKLINE_WIDTH)
    groups = (rates[len(rates) * index // width : len(rates) * (index + 1) // width] for index in range(width))
    return "".join(SPARKS[round(sum(group) / len(group) * (len(SPARKS) - 1))] for group in groups)


def _details(clip: dict[str, Any]) -> Iterator[str]:
    from statistics import median

    rates = clip["keep_rate_per_step"]
    size = f"{format_bytes(clip['bytes'])}, {format_bitrate(clip['bits_per_second'])}"
    share = f", {share_of_source(clip)}" if clip["source_bytes"] else ""
    parts = (f"{part} {format_bytes(count)}" for part, count in clip["bytes_by_part"].items() if count)
    fields = {
        "video": f"{clip['width']}x{clip['height']}, {clip['bit_depth']}-bit, {counted(clip['frames'], 'frame')} "
        f"at {clip['frame_rate']:.5g} fps, {format_seconds(clip['duration_seconds'])}",
        "tracks": ", ".join(f"{track['kind']} ({track['codec']})" for track in clip["tracks"]) or "no sound",
        "attached": ", ".join(clip["attachments"]),
        "backbone": f"{clip['backbone']} (weights {clip['weights_hash'][:16]})",
        "coding": f"tau {clip['tau']:.4g}, {clip['reference']} reference, "
        f"{'exact float16' if clip['exact'] else 'quantised'} tokens, {counted(clip['restarts'], 'seek point')}",
        "options": " ".join(
            f"--{name}" if value is True else f"--{name} {value}" for name, value in clip["options"].items()
        ),
        "kept": f"{clip['keep_rate']:.1%}: {clip['kept_tokens']:,} of {clip['total_tokens']:,} tokens",
        "over time": sparkline(rates),
        "per step": f"min {min(rates):.1%}, median {median(rates):.1%}, max {max(rates):.1%}",
        "size": f"{size}, {clip['bits_per_pixel']:.4f} bits per pixel{share}",
        "parts": ", ".join(parts),
        "format": f"version {clip['format_version']}",
        "verified": "every segment is intact" if clip["verified"] else "",
    }
    yield clip["input"]
    yield from (f"  {label:<11}{text}" for label, text in fields.items() if text)


def _print_clips(clips: list[dict[str, Any]]) -> None:
    def figures(group: list[dict[str, Any]]) -> list[str]:
        frames, seconds, kept, tokens, size = (
            sum(clip[key] for clip in group)
            for key in ("frames", "duration_seconds", "kept_tokens", "total_tokens", "bytes")
        )
        rate = format_bitrate(8 * size / seconds)
        return [f"{frames:,}", format_seconds(seconds), f"{kept / tokens:.1%}", format_bytes(size), rate]

    rows = [
        [clip["input"], f"{clip['width']}x{clip['height']}", clip["backbone"], f"{clip['tau']:.4g}", *figures([clip])]
        for clip in clips
    ]
    total = [f"total of {len(clips):,}", "", "", "", *figures(clips)]
    emit_table([["file", "frame", "backbone", "tau", "frames", "length", "kept", "size", "bit rate"], *rows, total])
