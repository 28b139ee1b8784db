"""adatok decode"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from adatok_cli.batch.inputs import PIPE
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import decoded_name
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.errors import UsageError
from adatok_cli.core.text import counted, format_bytes


def decode(
    files: options.TokenFiles = None,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="VIDEO",
            help="The suffix picks the format: .mp4, .mkv, .y4m, or none for PNGs. - is Matroska on stdout.",
        ),
    ] = None,
    fill: options.Fill = "lit",
    lit: options.Lit = None,
    fast: options.Fast = False,
    backbone: options.FileBackbone = None,
    show_mask: Annotated[bool, options.decoding_option("--show-mask", help="Tint the dropped tokens.")] = False,
    codec: Annotated[
        str | None, options.decoding_option(metavar="NAME", help="The output's: h264, hevc, av1, vp9 or ffv1.")
    ] = None,
    crf: Annotated[
        float | None, options.decoding_option(metavar="N", help="Its quality; lower is better and larger.")
    ] = None,
    start: options.Start = None,
    duration: options.Duration = None,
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
    """Turn .adatok files into videos: a.mp4.adatok becomes a.decoded.mp4."""
    from adatok_cli.batch.decoding import decode_job
    from adatok_cli.codec.decoder import DecodeSettings
    from adatok_cli.video.writer import check_output

    if lit and (fast or fill == "copy"):
        raise UsageError("--fast and --fill copy run no LIT; leave them out, or leave out --lit")
    check_output(".mkv" if output == PIPE else Path(output).suffix if output else ".mp4", codec, crf)
    inputs = gather_inputs(files, filelist, recursive, {TOKEN_SUFFIX})
    batch = Batch.plan(
        inputs,
        output,
        output_dir,
        decoded_name,
        filelist=filelist,
        shard=shard,
        processes=jobs,
        threads=threads,
        scheduler=scheduler,
        json=json,
    )
    settings = DecodeSettings(
        fill=fill,
        lit=lit and batch.model_name(lit),
        fast=fast,
        show_mask=show_mask,
        start_seconds=start,
        duration_seconds=duration,
        salvage=salvage,
        codec=codec,
        crf=crf,
        backbone=backbone and batch.model_name(backbone),
        device=device,
        threads=batch.threads,
    )
    work = partial(decode_job, settings=settings, force=force, skip_existing=skip_existing)
    return batch.run(work, _describe, "decoded", device=device, json=json, quiet=quiet)


def _describe(outcome: Outcome) -> str:
    facts = outcome.facts
    size = f", {format_bytes(facts['bytes'])}" if facts["bytes"] else ""
    frames = f"{counted(facts['frames'], 'frame')} of {facts['width']}x{facts['height']}"
    return f"{outcome.input} -> {facts['output']}  {frames}{size}"
