"""adatok calibrate"""

from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import count
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adatok_cli.batch.inputs import PIPE, VIDEO_SUFFIXES
from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.batch.settings import Gathering
from adatok_cli.cli import options
from adatok_cli.cli.batches import gather_inputs, opened
from adatok_cli.cli.console import emit, emit_table
from adatok_cli.cli.progress import progress_bar
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.core.access import model_files
from adatok_cli.core.errors import UsageError
from adatok_cli.core.output import check_target
from adatok_cli.core.settings import EncodeSettings, Goal
from adatok_cli.core.text import counted, format_bitrate, format_bytes, format_seconds


def calibrate(
    videos: Annotated[
        list[str] | None, Argument(metavar="VIDEO", help="Video files or folders of numbered images.")
    ] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw quality and size against keep rate: .png, .svg or .pdf.")
    ] = None,
    *,
    settings: Annotated[EncodeSettings, options.Without("tau", "salvage")],
    gathering: Gathering,
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Find the one tau that gives a keep rate, a VMAF, a PSNR or a bit rate over all the videos."""
    prepare_run(settings.threads, settings.device, quiet=quiet)
    if not (goal := settings.goal):
        raise UsageError("calibrate needs a target; give --keep-rate, --vmaf, --psnr or --bitrate")
    names = gather_inputs(videos, gathering, VIDEO_SUFFIXES)
    if PIPE in names:
        raise UsageError("calibrate reads each video more than once, so it cannot take a pipe; name a file")
    label = names[0] if len(names) == 1 else counted(len(names), "clip")

    def work() -> Outcome:
        if plot:
            check_target(plot, force=True, also_read=[opened(gathering.filelist), *model_files(settings.backbone)])
        return _search(label, [Path(name) for name in names], goal, replace(settings, goal=None), plot, force, quiet)

    outcome = attempt(label, work)
    if outcome.facts and not (json or quiet):
        _print_sweep(outcome.facts["sweep"])
    if outcome.status == "ok" and not json:
        emit(_describe(outcome.facts))
    report = Report(json)
    report.add(outcome)
    return report.exit_code


def _search(
    label: str,
    sources: list[Path],
    goal: Goal,
    settings: EncodeSettings,
    plot: Path | None,
    force: bool,
    quiet: bool,
) -> Outcome:
    from adatok_cli.calibration import estimate
    from adatok_cli.plots.figure import check_plot_target
    from adatok_cli.plots.sweep import plot_sweep

    if plot:
        check_plot_target(plot, force=force, inputs=sources)
    with progress_bar("calibrating", "trials", quiet=quiet) as update:
        trials = count(1)
        found = estimate.calibrate(
            sources, goal, settings, sweep=bool(plot), progress=lambda _: update(next(trials), None)
        )
    if plot:
        plot_sweep(found, Path(label).name, plot, force=force, inputs=sources)
    sweep = [asdict(point) for point in found.points]
    if not found.reached:  # with no tau, so that a script cannot take the nearest one for the answer
        facts = {"tau": None, "nearest": asdict(found.chosen), "sweep": sweep}
        return Outcome(label, "error", facts, found.notices, found.failure)
    totals = ("sampled_frames", "total_frames", "source_bytes", "estimated_bytes", "estimated_encode_seconds")
    facts = {**asdict(found.chosen), **{name: getattr(found, name) for name in totals}, "sweep": sweep}
    return Outcome(label, "ok", facts, found.notices)


def _print_sweep(points: list[dict[str, Any]]) -> None:
    forms: dict[str, tuple[str, Callable[[float], str]]] = {
        "tau": ("tau", "{:.4g}".format),
        "keep_rate": ("kept", "{:.1%}".format),
        "bits_per_second": ("bit rate", format_bitrate),
        "psnr_db": ("PSNR", "{:.2f} dB".format),
        "vmaf": ("VMAF", "{:.1f}".format),
    }
    columns = {key: column for key, column in forms.items() if points[0][key] is not None}
    rows = ([form(point[key]) for key, (_, form) in columns.items()] for point in points)
    emit_table([[heading for heading, _ in columns.values()], *rows])


def _describe(facts: dict[str, Any]) -> str:
    parts = [] if facts["vmaf"] is None else [f"VMAF {facts['vmaf']:.1f}"]
    parts += [] if facts["psnr_db"] is None else [f"{facts['psnr_db']:.1f} dB"]
    size = facts["estimated_bytes"]
    parts.append(f"{facts['keep_rate']:.1%} of tokens kept")
    parts.append(f"about {format_bytes(size)} ({size / facts['source_bytes']:.0%} of the source)")
    parts.append(f"about {format_seconds(facts['estimated_encode_seconds'])} to encode")
    if facts["sampled_frames"] < facts["total_frames"]:
        parts.append(f"judged from {facts['sampled_frames']:,} of {facts['total_frames']:,} frames")
    return f"tau {facts['tau']:.4g}: {', '.join(parts)}"
