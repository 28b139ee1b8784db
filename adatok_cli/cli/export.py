"""adatok export"""

import warnings
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adatok_cli.batch.inputs import PIPE
from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.cli import options
from adatok_cli.cli.batches import refuse_printing_into
from adatok_cli.cli.console import say
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run
from adatok_cli.core.access import TOKEN_SUFFIX, model_files
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.text import format_bytes


def export(
    file: Annotated[str, Argument(metavar="FILE", help="An .adatok file.")],
    output: Annotated[
        Path | None, Option("-o", "--output", metavar="FILE", help="Default: a.mp4.adatok becomes a.mp4.safetensors.")
    ] = None,
    dense: Annotated[bool, Option("--dense", help="Write every latent, the dropped ones refilled.")] = False,
    first_frame: Annotated[int, Option(min=0, metavar="N", help="Begin at this frame, from 0.")] = 0,
    frames: Annotated[int | None, Option(min=1, metavar="N", help="Stop after this many.")] = None,
    *,
    settings: Annotated[DecodeSettings, options.Only("fill", "lit", "device", "threads")],
    force: options.Force = False,
    json: options.Json = False,
    quiet: options.Quiet = False,
) -> int:
    """Write a file's kept tokens, their positions and the mask as safetensors."""
    from adatok_cli.api.export import export_tokens

    fill, lit, device, threads = settings.fill, settings.lit, settings.device, settings.threads
    if not dense and (lit or fill != "lit"):
        raise UsageError("--fill and --lit refill dropped tokens, which only --dense writes")
    if PIPE in (file, str(output)):
        raise UsageError("export moves about in both files, so neither can be a pipe; name files")
    target = output or Path(file.removesuffix(TOKEN_SUFFIX) + ".safetensors")
    refuse_printing_into([file, *model_files(lit)])
    prepare_run(threads, device, quiet=quiet)

    def work() -> Outcome:
        shapes = export_tokens(
            Path(file),
            target,
            dense=dense,
            start=first_frame,
            frames=frames,
            fill=fill,
            lit=lit,
            device=device,
            threads=threads,
            force=force,
        )
        size = target.stat().st_size
        if not (quiet or json):
            tensors = ", ".join(f"{name} {list(shape)}" for name, shape in shapes.items())
            say(f"{file} -> {target}  {format_bytes(size)}: {tensors}")
        return Outcome(file, facts={"output": str(target), "bytes": size, "tensors": shapes})

    report = Report(json)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # the outcome carries it as a notice
        report.add(attempt(file, work))
    return report.exit_code
