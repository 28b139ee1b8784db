"""adatok evaluate"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from adatok_cli.batch.inputs import PIPE, VIDEO_SUFFIXES
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.settings import BatchSettings
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs, opened, refuse_printing_into
from adatok_cli.cli.console import complain, emit_json
from adatok_cli.cli.evaluate_tables import csv_writer, print_table
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.core.access import model_files
from adatok_cli.core.coding import check_tau
from adatok_cli.core.declaring import taken_from
from adatok_cli.core.errors import UsageError, WeightsError
from adatok_cli.core.output import check_target
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal, Hardware
from adatok_cli.core.text import counted
from adatok_cli.core.values import parse_keep_rate
from adatok_cli.evaluation.rows import Filling, Row, Sweep, mean_row

_sweep = partial(Option, rich_help_panel="Sweep", show_default=False)
_scores = partial(Option, rich_help_panel="Scores", show_default=False)


def evaluate(
    videos: Annotated[
        list[str] | None, Argument(metavar="VIDEO", help="Video files or folders of numbered images.")
    ] = None,
    taus: Annotated[
        list[float] | None, _sweep("--tau", metavar="T", help="Repeat for a sweep. Default: the backbone's.")
    ] = None,
    keep_rates: Annotated[
        list[str] | None, _sweep("--keep-rate", metavar="R", help="Find each clip's tau for 0.4 or 40%. Repeatable.")
    ] = None,
    fills: Annotated[
        list[Filling] | None, _sweep("--fill", metavar="copy|linear|lit", help="Repeatable. Default: all three.")
    ] = None,
    lits: Annotated[
        list[str] | None, _sweep("--lit", metavar="small|paper|FILE", help="Repeat for a row with each.")
    ] = None,
    every: Annotated[
        int, _scores(metavar="N", min=1, help="Score one frame in N; an image model decodes no others.")
    ] = 1,
    no_lpips: Annotated[bool, _scores("--no-lpips", help="Leave out LPIPS, which is slow on a CPU.")] = False,
    vgg: Annotated[Path | None, _scores(metavar="FILE", help="VGG-16 for LPIPS. Default: from the hub.")] = None,
    i3d: Annotated[Path | None, _scores(metavar="FILE", help="Measure FVD with this i3d_torchscript.pt.")] = None,
    plot: Annotated[
        Path | None, Option(metavar="FILE", help="Draw the mean scores against keep rate: .png, .svg or .pdf.")
    ] = None,
    as_csv: Annotated[bool, Option("--csv", help="Print the rows as CSV.")] = False,
    *,
    settings: Annotated[EncodeSettings, options.Without("tau", "goal", "audio")],
    batching: Annotated[BatchSettings, options.Only("filelist", "recursive", "jobs", "shard", "scheduler")],
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Print the paper's ablation and sweep: quality at each tau with each fill, by clip and as means."""
    from adatok_cli.batch.evaluating import evaluate_job
    from adatok_cli.plots.ablation import plot_ablation
    from adatok_cli.plots.figure import check_plot_target

    if json and as_csv:
        raise UsageError("give --json or --csv, not both")
    if vgg and no_lpips:
        raise UsageError("--vgg is for LPIPS; leave it out, or leave out --no-lpips")
    if i3d and every > 1:
        raise UsageError("FVD needs every frame; leave out --every, or leave out --i3d")
    if lits and fills and Filling.lit not in fills:
        raise UsageError("--lit is for --fill lit; add that, or leave out --lit")
    for tau in taus or ():
        check_tau(tau)
    points = [*(taus or ()), *(Goal("keep_rate", parse_keep_rate(rate)) for rate in keep_rates or ())]
    names = gather_inputs(videos, batching, VIDEO_SUFFIXES)
    if PIPE in names:
        raise UsageError("evaluate reads a video many times, so it cannot take a pipe; name a file")
    refuse_printing_into(models := model_files(settings.backbone, *(lits or ()), vgg, i3d))
    sources = [Path(name) for name in names]
    if plot:
        check_target(plot, force=True, also_read=[opened(batching.filelist), *models])
        check_plot_target(plot, force=force, inputs=sources)
    batch = Batch.plan(names, None, None, batching, threads=settings.threads, json=json)
    decoding = DecodeSettings(backbone=settings.backbone, **vars(taken_from(settings, Hardware)))
    sweep = Sweep(
        batch.for_jobs(replace(settings, audio=False)),
        batch.for_jobs(decoding),
        tuple(dict.fromkeys(points)) or (None,),
        tuple(fill for fill in Filling if not fills or fill in fills),
        tuple(dict.fromkeys(batch.for_jobs(replace(decoding, lit=lit)).lit for lit in lits or ())) or (None,),
        every,
        lpips=not no_lpips,
        vgg=vgg and vgg.absolute(),
        i3d=i3d and i3d.absolute(),
    )
    prepare_run(batch.threads, "auto" if batch.scheduler else settings.device, quiet=quiet)
    why_no_lpips = _load_scores(sweep, batch)
    sweep = replace(sweep, lpips=sweep.lpips and not why_no_lpips)

    report = _Rows(json=False, write=emit_json if json else csv_writer() if as_csv else None)
    work = partial(evaluate_job, sweep=sweep)
    check = partial(_load_backbone, sweep, batch)
    code = batch.run(
        work, _describe, "evaluated", device=settings.device, json=json, quiet=quiet, check=check, report=report
    )
    if clips := {job.input: report.clips[job.input] for job in batch.jobs if job.input in report.clips}:
        means = [mean_row(rows) for rows in zip(*clips.values(), strict=True)]
        if why_no_lpips:
            complain(f"LPIPS is left out: {why_no_lpips}")
        if means[0].fvd is None:
            needs = "at least two pieces of 16 frames" if i3d else "I3D's weights; name them with --i3d"
            complain(f"FVD is left out: it needs {needs}")
        if not report.write:
            print_table([*clips.items(), ("mean", means)] if len(clips) > 1 else [(name, means) for name in clips])
        elif means[0].fvd is not None:
            for row in means:
                report.write({"input": None, "status": "ok", **row.facts(), "notices": []})
        if plot:
            title = Path(*clips).name if len(clips) == 1 else f"Mean of {counted(len(clips), 'clip')}"
            plot_ablation(means, title, plot, force=force, inputs=sources)
    return code


def _device_here(sweep: Sweep, batch: Batch) -> str:
    """This process loads each network first, so that it is downloaded once. With workers, only they need the GPU."""
    return "cpu" if batch.scheduler or batch.processes > 1 else sweep.decoding.device


def _load_backbone(sweep: Sweep, batch: Batch) -> None:
    from adatok_cli.backbones import load_backbone
    from adatok_cli.codec.encoder import coding_for

    coding_for(sweep.encoding, load_backbone(sweep.encoding.backbone, _device_here(sweep, batch)))


def _load_scores(sweep: Sweep, batch: Batch) -> str | None:
    """A score whose weights the user named must work. Gives the reason if LPIPS cannot be had without."""
    from adatok_cli.evaluation.scoring import network_scorers

    here = replace(sweep, decoding=replace(sweep.decoding, device=_device_here(sweep, batch)))
    network_scorers(replace(here, lpips=bool(sweep.vgg)))
    try:
        network_scorers(here)
    except WeightsError as error:
        return str(error)
    return None


@dataclass
class _Rows(Report):
    """Keeps each clip's rows, and writes a record for each as the clip finishes."""

    write: Callable[[dict[str, Any]], object] | None = None
    clips: dict[str, list[Row]] = field(default_factory=dict)

    def add(self, outcome: Outcome) -> None:
        super().add(outcome)
        if rows := outcome.facts.get("rows"):
            self.clips[outcome.input] = rows
        if self.write:
            for facts in [row.facts() for row in rows] if rows else [{}]:
                self.write(replace(outcome, facts=facts).as_record())


def _describe(outcome: Outcome) -> str:
    return f"{outcome.input}: measured {counted(len(outcome.facts['rows']), 'row')}"
