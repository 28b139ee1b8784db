"""adatok encode"""

import os
from functools import partial
from typing import Annotated

from typer import Argument, Option

from adatok_cli.batch.inputs import VIDEO_SUFFIXES
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import encoded_name
from adatok_cli.batch.settings import EncodeBatchSettings
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs
from adatok_cli.cli.report import SizeReport, share_of_source
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import EncodeSettings
from adatok_cli.core.text import counted, format_bitrate, format_bytes


def encode(
    videos: Annotated[
        list[str] | None, Argument(metavar="VIDEO", help="Video files, folders of numbered images, or - for stdin.")
    ] = None,
    output: Annotated[
        str | None, Option("-o", "--output", metavar="FILE", help="Default: VIDEO.adatok. - is stdout.")
    ] = None,
    *,
    settings: EncodeSettings,
    batching: EncodeBatchSettings,
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Turn videos into .adatok files: a.mp4 becomes a.mp4.adatok."""
    from adatok_cli.backbones import load_backbone
    from adatok_cli.batch.encoding import encode_job
    from adatok_cli.codec.encoder import coding_for

    if settings.goal and settings.tau is not None:
        raise UsageError("--tau is what a target such as --psnr finds; give one or the other")
    if output and output.endswith(("/", os.sep)):
        raise UsageError(f"-o names a file, not a folder; use --output-dir {output}")
    inputs = gather_inputs(videos, batching, VIDEO_SUFFIXES)
    batch = Batch.plan(inputs, output, encoded_name, batching, threads=settings.threads, json=json)

    def load_model() -> None:
        """Before any worker starts, so that it is downloaded once. With workers, only they need it on the GPU."""
        coding_for(settings, load_backbone(settings.backbone, settings.device if batch.processes == 1 else "cpu"))

    work = partial(
        encode_job,
        settings=batch.for_jobs(settings),
        force=force,
        skip_existing=batching.skip_existing,
        max_percent=batching.max_percent,
    )
    return batch.run(
        work,
        _describe,
        "encoded",
        device=settings.device,
        json=json,
        quiet=quiet,
        check=load_model,
        report=SizeReport(json),
    )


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
