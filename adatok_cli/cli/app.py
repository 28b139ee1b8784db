"""The commands put together, and the one place where errors become exit codes."""

import sys
from collections.abc import Sequence
from typing import Annotated, Any, cast

import typer
from typer.core import TyperGroup, TyperOption

from adatok_cli.batch.outcome import describe_error
from adatok_cli.cli import calibrate, compare, decode, encode, evaluate, export, inspect, train
from adatok_cli.cli.console import complain, discard, emit
from adatok_cli.cli.options import with_settings
from adatok_cli.core.errors import AdatokError, UsageError

BROKEN_PIPE_EXIT = 141  # as a shell reports a program that SIGPIPE ended


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            discard(sys.stdout)
            return BROKEN_PIPE_EXIT


app = typer.Typer(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
for _command in (
    encode.encode,
    decode.decode,
    inspect.inspect,
    calibrate.calibrate,
    compare.compare,
    evaluate.evaluate,
    export.export,
    train.train,
):
    app.command()(with_settings(_command))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        emit(f"adatok {version('adatok')}")
        raise typer.Exit()


@app.callback()
def _adatok(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """A video codec that stores only the latent tokens that changed, and inpaints the rest."""


def build_commands() -> TyperGroup:
    group = cast(TyperGroup, typer.main.get_command(app))
    for command in (group, *group.commands.values()):
        for parameter in command.params:
            if isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.metavar = ""  # or the help shows <bool>, as if a flag took a value
    return group


def run(arguments: Sequence[str] | None = None) -> int:
    """Run one command line and give its exit code. Left to take the process's own, Typer expands *.mp4 on Windows."""
    if not (sys.argv[1:] if arguments is None else arguments):
        arguments = ["--help"]
    try:
        return build_commands().main(arguments, "adatok", standalone_mode=False) or 0
    except typer.TyperException as error:
        complain(" ".join(error.format_message().split()).replace("Value error, ", ""))  # pydantic's preamble
        return error.exit_code
    except (AdatokError, OSError, MemoryError) as error:
        complain(describe_error(error))
        return 2 if isinstance(error, UsageError) else 1
