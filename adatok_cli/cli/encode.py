"""adatok encode"""

import os
from functools import partial
from typing import Annotated

from typer import Argument, Option

from adatok_cli.batch.inputs import VIDEO_SUFFIXES
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import encoded_name
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs
from adatok_cli.cli.report import share_of_source
from adatok_cli.core.errors import UsageError
from adatok_cli.core.text import counted, format_bitrate, format_bytes


def encode(
    videos: Annotated[
        list[str] | None, Argument(metavar="VIDEO", help="Video files, folders of numbered images, or - for stdin.")
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Default: VIDEO.adatok. - is stdout.")
    ] = None,
    tau: Annotated[
        float | None,
        options.coding_option(
            metavar="T", help="Higher keeps fewer tokens: a smaller file. Default: by backbone; finer for 16-bit grey."
        ),
    ] = None,
    backbone: options.Backbone = "lite",
    reference: options.Reference = None,
    exact: options.Exact = False,
    restart: options.Restart = None,
    keep_rate: options.KeepRate = None,
    psnr: options.Psnr = None,
    bitrate: options.Bitrate = None,
    start: options.Start = None,
    duration: options.Duration = None,
    size: options.Size = None,
    fps: options.Fps = None,
    no_audio: options.NoAudio = False,
    salvage: options.Salvage = False,
    output_dir: options.OutputDir = None,
    filelist: options.Filelist = None,
    recursive: options.Recursive = False,
    skip_existing: options.SkipExisting = False,
    jobs: options.Jobs = 1,
    shard: options.Shard = None,
    scheduler: options.Scheduler = None,
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> int:
    """Turn videos into .adatok files: a.mp4 becomes a.mp4.adatok."""
    from adatok_cli.backbones import load_backbone
    from adatok_cli.batch.encoding import encode_job
    from adatok_cli.batch.goals import choose_goal
    from adatok_cli.codec.encoder import EncodeSettings

    goal = choose_goal(keep_rate, psnr, bitrate)
    if goal and tau is not None:
        raise UsageError("--tau is what a target such as --psnr finds; give one or the other")
    if output and output.endswith(("/", os.sep)):
        raise UsageError(f"-o names a file, not a folder; use --output-dir {output}")
    inputs = gather_inputs(videos, filelist, recursive, VIDEO_SUFFIXES)
    batch = Batch.plan(
        inputs,
        output,
        output_dir,
        encoded_name,
        filelist=filelist,
        shard=shard,
        processes=jobs,
        threads=threads,
        scheduler=scheduler,
        json=json,
    )
    settings = EncodeSettings(
        backbone=batch.model_name(backbone),
        tau=tau,
        reference=reference,
        exact=exact,
        restart_seconds=restart,
        audio=not no_audio,
        start_seconds=start,
        duration_seconds=duration,
        size=size and tuple(size),
        fps=fps,
        salvage=salvage,
        goal=goal,
        device=device,
        threads=batch.threads,
    )

    def load_model() -> None:
        """Before any worker starts, so that it is downloaded once. With workers, only they need it on the GPU."""
        settings.coding(load_backbone(backbone, device if batch.processes == 1 else "cpu"))

    work = partial(encode_job, settings=settings, force=force, skip_existing=skip_existing)
    return batch.run(work, _describe, "encoded", device=device, json=json, quiet=quiet, check=load_model)


def _describe(outcome: Outcome) -> str:
    facts = outcome.facts
    size, source_bytes = format_bytes(facts["bytes"]), facts["source_bytes"]
    if source_bytes:
        grew = ": the file grew" if facts["bytes"] > source_bytes else ""
        size = f"{format_bytes(source_bytes)} -> {size} ({share_of_source(facts)}{grew})"
    parts = [size, format_bitrate(facts["bits_per_second"])]
    parts.append(f"{facts['keep_rate']:.1%} of tokens kept at tau {facts['tau']:.4g}")
    for kind in ("audio", "subtitle", "data"):
        if count := sum(track["kind"] == kind for track in facts["tracks"]):
            parts.append(f"{counted(count, f'{kind} track')} copied")
    return f"{outcome.input} -> {facts['output']}  {', '.join(parts)}"
