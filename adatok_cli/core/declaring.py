"""How a dataclass field says what it is called on the command line, and where a file stores it."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Spelling:
    """One option of the command line. For a bool it is a switch, which turns the default round."""

    names: str  # such as "-j --jobs"; the last is its name in reports
    help: str
    metavar: str | None = None
    panel: str | None = None  # its heading in --help
    parse: Callable[[str], Any] | None = None  # where the field's type is not enough
    show: Callable[[Any], Any] = lambda value: value  # the reverse, for reports; None for a value of another spelling
    least: int | None = None

    @property
    def name(self) -> str:
        return self.names.split()[-1]


def setting[Value](default: Value, *spellings: Spelling, flag: int | None = None) -> Value:
    """A field that a command takes under one of `spellings`. `flag` is its place in a record that files store."""
    return dataclasses.field(default=default, metadata={"spellings": spellings, "flag": flag})


def spellings_of(field: dataclasses.Field) -> tuple[Spelling, ...]:
    return field.metadata.get("spellings", ())


def stored_fields(record: Any) -> list[dataclasses.Field]:
    """By their flags: the order of the declarations, unless each names its own."""
    return sorted(dataclasses.fields(record), key=lambda field: field.metadata.get("flag") or 0)


def taken_from[Value](source: object, kind: type[Value], **others: Any) -> Value:
    """A `kind` with every setting that `source` has too."""
    record: Any = kind
    shared = {
        field.name: getattr(source, field.name) for field in dataclasses.fields(record) if hasattr(source, field.name)
    }
    return kind(**shared | others)


def as_given(settings: Any) -> dict[str, Any]:
    """The settings that are not at their defaults, by their names on the command line. A switch is True."""
    given = {}
    for field in dataclasses.fields(settings):
        if (value := getattr(settings, field.name)) != field.default:
            for spelling in spellings_of(field):
                if shown := isinstance(value, bool) or spelling.show(value):
                    given[spelling.name.removeprefix("--")] = shown
    return given
