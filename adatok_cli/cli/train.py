"""adatok train."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean
from typing import Annotated, Literal

from typer import Argument, Option

from adatok_cli.batch.outcome import Outcome, attempt
from adatok_cli.cli import options
from adatok_cli.cli.batches import refuse_printing_into
from adatok_cli.cli.console import emit, emit_table, say
from adatok_cli.cli.progress import Update, progress_bar
from adatok_cli.cli.report import Report
from adatok_cli.cli.runtime import prepare_run

STAGE_LABELS = {"excerpts": "encoding", "examples": "preparing", "steps": "training", "checks": "checking"}
GAIN_TITLES = {"default": "default settings", "exact": "--exact, 62% kept"}


def train(
    videos: Annotated[list[Path], Argument(metavar="VIDEO", help="Videos like the ones you will encode.")],
    output: Annotated[Path, Option("-o", "--output", metavar="FILE", help="The .safetensors file to write.")],
    backbone: options.Backbone = "lite",
    network: Annotated[
        Literal["lit", "agnostic"],
        Option(help="A LIT for this backbone, or one for any."),
    ] = "lit",
    lit_size: Annotated[
        Literal["small", "paper"], Option(help="A small transformer, or the paper's 2.7 M parameters.")
    ] = "small",
    minutes: Annotated[float, Option(help="Time to train for, once the excerpts are encoded.")] = 10,
    frames: Annotated[int, Option(min=2, metavar="N", help="Frames in each excerpt.")] = 33,
    crop: Annotated[int, Option(min=64, metavar="PIXELS", help="Side of the square cut from each excerpt.")] = 256,
    size: options.Size = None,
    memory: Annotated[float, Option(metavar="GIB", help="Memory for training examples.")] = 2,
    cache: Annotated[
        Path | None, Option(metavar="DIR", help="For excerpts and checkpoints.", show_default="FILE.cache")
    ] = None,
    device: options.Device = "auto",
    threads: options.Threads = None,
    force: options.Force = False,
    quiet: options.Quiet = False,
    json: options.Json = False,
) -> int:
    """Train an inpainting transformer for decode --lit. Run the same command again to resume."""
    refuse_printing_into(videos)
    prepare_run(threads, device, quiet=quiet)
    from adatok_cli.training import job
    from adatok_cli.training.excerpts import Framing

    cache = cache or Path(f"{output}.cache")
    framing = Framing(frames, crop, size and tuple(size))
    settings = job.TrainSettings(backbone, network, lit_size, framing, minutes, memory, cache, device, threads)

    def work() -> Outcome:
        with _stage_bars(quiet) as progress:
            result = job.train(videos, output, settings, force=force, progress=progress)
        fitted, held_back = result.fitted, result.held_back
        means = {name: fmean(gains[name] for _, gains in held_back) for name in (held_back[0][1] if held_back else ())}
        if not quiet:
            resumed = f", resumed at step {fitted.resumed_at_step:,}" if fitted.resumed_at_step else ""
            say(
                f"{output}: {result.parameters:,} parameters, {fitted.steps:,} steps{resumed}; excerpts stay in {cache}"
            )
        if not json:
            _show_gains(held_back, means)
        clips = [{"input": str(video), "gain_db": gains} for video, gains in held_back]
        facts = {"output": str(output), "parameters": result.parameters, **vars(fitted)}
        return Outcome(name, facts={**facts, "gain_db": means, "held_back": clips})

    name, report = str(output), Report(json)
    report.add(attempt(name, work))
    return report.exit_code


@contextmanager
def _stage_bars(quiet: bool) -> Iterator[Callable[[str, float, float], None]]:
    with ExitStack() as open_bar:
        bars: dict[str, Update] = {}

        def progress(stage: str, done: float, total: float) -> None:
            if stage not in bars:
                open_bar.close()
                bars[stage] = open_bar.enter_context(progress_bar(STAGE_LABELS[stage], stage, quiet=quiet))
            bars[stage](done, total)

        yield progress


def _show_gains(held_back: list[tuple[Path, dict[str, float]]], means: dict[str, float]) -> None:
    if not held_back:
        emit("no gain measured: one short video leaves nothing to hold back")
        return
    rows = [
        [str(name), *(f"{gain:+.2f} dB" for gain in gains.values())] for name, gains in [*held_back, ("mean", means)]
    ]
    emit_table([["gain on held-back clips", *(GAIN_TITLES[name] for name in means)], *rows])
