"""Turns declared settings into a command's options, and holds the options that only the command line has."""

import dataclasses
from collections.abc import Callable, Collection
from functools import partial, wraps
from inspect import Parameter, Signature, signature
from typing import Annotated, Any, get_args, get_type_hints

from typer import Argument, BadParameter, Option

from adatok_cli.core.declaring import Spelling, spellings_of
from adatok_cli.core.errors import UsageError
from adatok_cli.core.settings import EncodeSettings

TokenFiles = Annotated[list[str] | None, Argument(metavar="FILE", help=".adatok files, or - for stdin.")]
Json = Annotated[bool, Option("--json", help="Print results on stdout as JSON, one object a line.")]
Force = Annotated[bool, Option("-f", "--force", help="Replace outputs that exist. An input is never replaced.")]
Quiet = Annotated[bool, Option("-q", "--quiet", help="Print no progress or summary; notices and errors still show.")]


class Only:
    """In `Annotated[Settings, Only(...)]`: the fields that a command has options for. The rest keep their defaults."""

    def __init__(self, *names: str) -> None:
        self.names: Collection[str] = names

    def takes(self, name: str) -> bool:
        return name in self.names


class Without(Only):
    def takes(self, name: str) -> bool:
        return name not in self.names


def with_settings(command: Callable[..., int]) -> Callable[..., int]:
    """For Typer: each parameter that is a dataclass of settings becomes its options, and arrives put together."""
    plain, groups = [], {}
    for parameter in signature(command).parameters.values():
        kind, *marks = get_args(parameter.annotation) or (parameter.annotation,)
        if dataclasses.is_dataclass(kind):
            groups[parameter.name] = _Group(kind, marks[0] if marks else Without())
        else:
            plain.append(parameter.replace(kind=Parameter.KEYWORD_ONLY))

    @wraps(command)
    def run(**given: Any) -> int:
        settings = {name: group.take(given) for name, group in groups.items()}
        return command(**given, **settings)

    parameters = [*plain, *(parameter for group in groups.values() for parameter in group.parameters())]
    run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


class _Group:
    def __init__(self, kind: Any, choice: Only) -> None:
        self._kind = kind
        self._fields = [field for field in dataclasses.fields(kind) if spellings_of(field) and choice.takes(field.name)]

    def parameters(self) -> list[Parameter]:
        hints = get_type_hints(self._kind)
        return [
            Parameter(
                _key(spelling),
                Parameter.KEYWORD_ONLY,
                default=False if hints[field.name] is bool else field.default,
                annotation=Annotated[Any if spelling.parse else hints[field.name], _option(spelling)],
            )
            for field in self._fields
            for spelling in spellings_of(field)
        ]

    def take(self, given: dict[str, Any]) -> Any:
        """Move this group's values out of `given`."""
        chosen = {}
        for field in self._fields:
            spellings = spellings_of(field)
            values = [value for spelling in spellings if (value := given.pop(_key(spelling))) is not None]
            if len(values) > 1:
                *others, last = (spelling.name for spelling in spellings)
                raise UsageError(f"give only one of {', '.join(others)} and {last}")
            if values:
                chosen[field.name] = not values[0] if field.default is True else values[0]
        return self._kind(**chosen)


def _key(spelling: Spelling) -> str:
    return spelling.name.removeprefix("--").replace("-", "_")


def _option(spelling: Spelling) -> Any:
    return Option(
        *spelling.names.split(),
        help=spelling.help,
        metavar=spelling.metavar,
        rich_help_panel=spelling.panel,
        parser=spelling.parse and partial(_parsed, spelling.parse),
        min=spelling.least,
        show_default=False,
    )


def _parsed(parse: Callable[[str], Any], text: str) -> Any:
    """Typer then names the option that was wrong."""
    try:
        return parse(text)
    except UsageError as error:
        raise BadParameter(str(error)) from error


def _declared(name: str) -> Any:
    return _option(*spellings_of(EncodeSettings.__dataclass_fields__[name]))


# For a command whose own settings borrow a few of the encoder's.
Backbone = Annotated[str, _declared("backbone")]
Size = Annotated[Any, _declared("size")]
Device = Annotated[str, _declared("device")]
Threads = Annotated[int | None, _declared("threads")]
