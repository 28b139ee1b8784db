"""adatok compare"""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

from adatok_cli.batch.inputs import PIPE, VIDEO_SUFFIXES
from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.batch.plan import encoded_name
from adatok_cli.batch.settings import BatchSettings
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs, refuse_printing_into
from adatok_cli.cli.console import emit, emit_table
from adatok_cli.cli.progress import progress_bar
from adatok_cli.cli.report import Report, SizeReport
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.core.access import model_files
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import DecodeSettings, Gates
from adatok_cli.core.text import format_bytes, format_clock

HEADINGS = ["size", "of source", "bits/pixel", "PSNR", "SSIM", "VMAF", "worst second"]


def compare(
    names: Annotated[
        list[str] | None,
        Argument(
            metavar="SOURCE FILE",
            help="The original, then .adatok files or videos made from it. With --output-dir, originals only.",
        ),
    ] = None,
    *,
    gates: Gates,
    settings: Annotated[DecodeSettings, options.Only("fill", "lit", "fast", "backbone", "device", "threads")],
    batching: Annotated[BatchSettings, options.Without("skip_existing")],
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Measure files against their source. With --output-dir, check that each source's file can stand in for it."""
    refuse_printing_into(model_files(settings.lit, settings.backbone))
    if batching.output_dir:
        return _prove_archive(names, batching, settings, gates, json, quiet)
    if batching != BatchSettings():
        raise UsageError("a batch needs the --output-dir that encode was given; it is . for files beside their sources")
    if not names or len(names) < 2:
        raise UsageError("name a source and the files made from it, or give --output-dir to check a batch")
    refuse_printing_into(names)
    prepare_run(settings.threads, settings.device, quiet=quiet)
    from adatok_cli.batch.comparing import compare_file

    def measure(name: str) -> Outcome:
        with progress_bar(Path(name).name, "frames", quiet=quiet) as update:
            return compare_file(names[0], name, update, settings=settings, gates=gates)

    report, rows = Report(json), []
    for name in names[1:]:
        report.add(outcome := attempt(name, partial(measure, name)))
        if outcome.facts:
            rows.append([name, *_cells(outcome.facts)])
    if rows and not json:
        emit_table([["file", *HEADINGS], *rows])
    return report.exit_code


def _prove_archive(
    names: list[str] | None, batching: BatchSettings, settings: DecodeSettings, gates: Gates, json: bool, quiet: bool
) -> int:
    from adatok_cli.batch.comparing import prove_job

    sources = gather_inputs(names, batching, VIDEO_SUFFIXES)
    if PIPE in sources:
        raise UsageError("a pipe has no file under --output-dir; name the sources")
    batch = Batch.plan(sources, None, encoded_name, batching, threads=settings.threads, json=json)
    refuse_printing_into(job.output for job in batch.jobs)
    work, report = partial(prove_job, settings=batch.for_jobs(settings), gates=gates), _Verdicts(json)
    code = batch.run(work, None, "passed", device=settings.device, json=json, quiet=quiet, report=report)
    if outcomes := [report.outcomes[job.input] for job in batch.jobs if job.input in report.outcomes]:
        rows = ([outcome.input, _verdict(outcome), *_cells(outcome.facts)] for outcome in outcomes)
        emit_table([["source", "verdict", *HEADINGS], *rows])
    for outcome in outcomes:
        for remark in outcome.facts.get("not_kept") or filter(None, [outcome.facts.get("reason")]):
            emit(f"{outcome.input}: {remark}")
    return code


@dataclass
class _Verdicts(SizeReport):
    outcomes: dict[str, Outcome] = field(default_factory=dict)  # for the table

    def add(self, outcome: Outcome) -> None:
        # Whatever kept a source from being checked, its line says that it has not passed.
        outcome = replace(outcome, facts={"passed": False, "verdict": "not checked", "not_kept": []} | outcome.facts)
        super().add(outcome)
        if not self.json:
            self.outcomes[outcome.input] = outcome

    def closing(self, verb: str) -> str:
        counts = f"{self.counts['ok']} {verb}, {self.counts['declined']} to keep, {self.counts['error']} failed"
        return "; ".join([*self.sizes(), counts])


def _verdict(outcome: Outcome) -> str:
    return f"{'FAILED: ' * (outcome.status == 'error')}{outcome.facts['verdict']}"


def _cells(facts: dict[str, Any]) -> list[str]:
    if "psnr_db" not in facts:
        return ["-"] * len(HEADINGS)
    share = facts["bytes"] / facts["source_bytes"] if facts["source_bytes"] else None
    figures = (share, facts["bits_per_pixel"], facts["psnr_db"], facts["ssim"], facts["vmaf"])
    forms = ("{:.1%}", "{:.4f}", "{:.2f} dB", "{:.4f}", "{:.1f}")
    cells = ("-" if value is None else form.format(value) for form, value in zip(forms, figures, strict=True))
    if facts["vmaf"] is None:
        worst = f"{facts['worst_psnr_db']:.2f} dB at {format_clock(facts['worst_psnr_at_seconds'])}"
    else:
        worst = f"{facts['worst_vmaf']:.1f} at {format_clock(facts['worst_vmaf_at_seconds'])}"
    return [format_bytes(facts["bytes"]), *cells, worst]
