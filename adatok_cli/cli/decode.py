"""adatok decode"""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from adatok_cli.batch.inputs import PIPE
from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import decoded_name
from adatok_cli.batch.settings import BatchSettings
from adatok_cli.cli import options
from adatok_cli.cli.batches import Batch, gather_inputs
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.text import counted, format_bytes


def decode(
    files: options.TokenFiles = None,
    output: Annotated[
        str | None,
        Option(
            "-o",
            "--output",
            metavar="VIDEO",
            help="The suffix picks the format: .mp4, .mkv, .y4m, .png or .jpg for one frame, or none for PNGs. "
            "- is Matroska on stdout.",
        ),
    ] = None,
    *,
    settings: DecodeSettings,
    batching: BatchSettings,
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Turn .adatok files into videos: a.mp4.adatok becomes a.decoded.mp4."""
    from adatok_cli.batch.decoding import decode_job
    from adatok_cli.video.writer import check_output

    if settings.lit and (settings.fast or settings.fill == "copy"):
        raise UsageError("--fast and --fill copy run no LIT; leave them out, or leave out --lit")
    check_output(".mkv" if output == PIPE else Path(output).suffix if output else ".mp4", settings.codec, settings.crf)
    inputs = gather_inputs(files, batching, {TOKEN_SUFFIX})
    batch = Batch.plan(inputs, output, decoded_name, batching, threads=settings.threads, json=json)
    work = partial(decode_job, settings=batch.for_jobs(settings), force=force, skip_existing=batching.skip_existing)
    return batch.run(work, _describe, "decoded", device=settings.device, json=json, quiet=quiet)


def _describe(outcome: Outcome) -> str:
    facts = outcome.facts
    size = f", {format_bytes(facts['bytes'])}" if facts["bytes"] else ""
    frames = f"{counted(facts['frames'], 'frame')} of {facts['width']}x{facts['height']}"
    return f"{outcome.input} -> {facts['output']}  {frames}{size}"
