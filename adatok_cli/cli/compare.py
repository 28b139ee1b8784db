"""adatok compare"""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.cli import options
from adatok_cli.cli.batches import refuse_printing_into
from adatok_cli.cli.console import emit_table
from adatok_cli.cli.progress import progress_bar
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.core.access import model_files
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.text import format_bytes
from adatok_cli.core.threads import thread_count

HEADINGS = ["file", "size", "of source", "bits/pixel", "PSNR", "SSIM", "VMAF"]


def compare(
    source: Annotated[str, Argument(metavar="SOURCE", help="The original video.")],
    files: Annotated[list[str], Argument(metavar="FILE", help=".adatok files or ordinary videos made from it.")],
    no_vmaf: Annotated[bool, Option("--no-vmaf", help="Leave out VMAF, the slowest measure.")] = False,
    *,
    settings: Annotated[DecodeSettings, options.Only("fill", "lit", "fast", "backbone", "device", "threads")],
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Measure the size, PSNR, SSIM and VMAF of files against their source."""
    refuse_printing_into([source, *files, *model_files(settings.lit, settings.backbone)])
    prepare_run(settings.threads, settings.device, quiet=quiet)
    from adatok_cli import comparison
    from adatok_cli.codec.needs import require_to_compare

    def measure(name: str) -> Outcome:
        require_to_compare(
            Path(source), Path(name), thread_count(settings.threads), networks=not settings.fast, vmaf=not no_vmaf
        )
        with progress_bar(Path(name).name, "frames", quiet=quiet) as update:
            facts = asdict(comparison.compare(Path(source), Path(name), settings, vmaf=not no_vmaf, progress=update))
        notices = facts.pop("notices")
        return Outcome(name, "ok", {"source": source, **facts}, notices)

    report, rows = Report(json), []
    for name in files:
        report.add(outcome := attempt(name, partial(measure, name)))
        if outcome.status == "ok":
            rows.append(_row(name, outcome.facts))
    if rows and not json:
        emit_table([HEADINGS, *rows])
    return report.exit_code


def _row(name: str, facts: dict[str, Any]) -> list[str]:
    share = facts["bytes"] / facts["source_bytes"] if facts["source_bytes"] else None
    figures = (share, facts["bits_per_pixel"], facts["psnr_db"], facts["ssim"], facts["vmaf"])
    forms = ("{:.1%}", "{:.4f}", "{:.2f} dB", "{:.4f}", "{:.1f}")
    cells = ("-" if value is None else form.format(value) for form, value in zip(forms, figures, strict=True))
    return [name, format_bytes(facts["bytes"]), *cells]
