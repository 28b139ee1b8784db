"""Dataclasses as bytes, driven by their annotations, so that each stored field is declared once.

A record is a set of flags, one for each field in order, and then the flagged fields. A field at its default is left
out. So the order and the defaults of a stored dataclass are part of the format: only ever append to it.
"""

import dataclasses
import struct
from collections.abc import Callable
from fractions import Fraction
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, NamedTuple, Union, get_args, get_origin, get_type_hints

import numpy as np

from adatok_cli.container.numbers import Cursor, blob, column, signed, unsigned
from adatok_cli.core.declaring import stored_fields
from adatok_cli.core.errors import DamagedFileError, FormatError, UsageError


class _Form(NamedTuple):
    """How values of one type are stored."""

    pack: Callable[[Any], bytes]
    unpack: Callable[[Cursor], Any]


def pack(record: object) -> bytes:
    kind: Any = type(record)
    return _form(kind).pack(record)


def unpack[Record](kind: type[Record], cursor: Cursor) -> Record:
    annotation: Any = kind
    return _form(annotation).unpack(cursor)


def unknown_feature(what: str) -> FormatError:
    return FormatError(f"uses {what}, which this release does not know; upgrade adatok")


def _unpack_fraction(cursor: Cursor) -> Fraction:
    numerator, denominator = cursor.signed(), cursor.unsigned()
    if not denominator:
        raise DamagedFileError("a fraction divides by zero")
    return Fraction(numerator, denominator)


# Tags in real files are not always UTF-8; escapes carry such bytes unchanged.
_TEXT = _Form(
    lambda text: blob(text.encode(errors="surrogateescape")),
    lambda cursor: cursor.blob().decode(errors="surrogateescape"),
)
_PLAIN = {
    bool: _Form(lambda value: unsigned(int(value)), lambda cursor: bool(cursor.unsigned())),
    int: _Form(lambda value: signed(int(value)), Cursor.signed),
    float: _Form(struct.Struct("<d").pack, lambda cursor: struct.unpack("<d", cursor.take(8))[0]),
    Fraction: _Form(lambda value: signed(value.numerator) + unsigned(value.denominator), _unpack_fraction),
    bytes: _Form(blob, Cursor.blob),
    str: _TEXT,
    np.ndarray: _Form(lambda values: column(map(int, values)), Cursor.column),
}


@cache
def _form(kind: Any) -> _Form:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return _choice_form(arguments)
    if origin in (Union, UnionType):
        (inner,) = set(arguments) - {NoneType}
        return _optional_form(_form(inner))
    if origin is dict:
        pairs = _list_form(_tuple_form([_form(argument) for argument in arguments]))
        return _Form(lambda mapping: pairs.pack(mapping.items()), lambda cursor: dict(pairs.unpack(cursor)))
    if origin is tuple:
        if arguments[-1] is ...:
            return _list_form(_form(arguments[0]))
        return _tuple_form([_form(argument) for argument in arguments])
    return _PLAIN.get(kind) or _record_form(kind)


def _choice_form(choices: tuple[str, ...]) -> _Form:
    def unpack_choice(cursor: Cursor) -> str:
        if (choice := _TEXT.unpack(cursor)) not in choices:
            raise unknown_feature(f"{choice[:40]!a} in place of {' or '.join(choices)}")
        return choice

    return _Form(_TEXT.pack, unpack_choice)


def _optional_form(inner: _Form) -> _Form:
    return _Form(
        lambda value: unsigned(0) if value is None else unsigned(1) + inner.pack(value),
        lambda cursor: inner.unpack(cursor) if cursor.unsigned() else None,
    )


def _list_form(entry: _Form) -> _Form:
    return _Form(
        lambda values: unsigned(len(values)) + b"".join(map(entry.pack, values)),
        lambda cursor: tuple(entry.unpack(cursor) for _ in cursor.entries()),
    )


def _tuple_form(forms: list[_Form]) -> _Form:
    return _Form(
        lambda values: b"".join(form.pack(value) for form, value in zip(forms, values, strict=True)),
        lambda cursor: tuple(form.unpack(cursor) for form in forms),
    )


def _record_form(kind: Any) -> _Form:
    hints = get_type_hints(kind)
    fields = [
        (field.name, _form(hints[field.name]), _default(field), 1 << place)
        for place, field in enumerate(stored_fields(kind))
    ]
    required = sum(flag for _, _, default, flag in fields if default is dataclasses.MISSING)

    def pack_record(record: object) -> bytes:
        flags, parts = 0, []
        for name, form, default, flag in fields:
            value = getattr(record, name)
            if flag & required or value != default:
                flags |= flag
                parts.append(form.pack(value))
        return unsigned(flags) + b"".join(parts)

    def unpack_record(cursor: Cursor) -> object:
        flags = cursor.unsigned()
        if flags >> len(fields):
            raise unknown_feature(f"flag {flags.bit_length() - 1} of the {kind.__name__} record")
        if required & ~flags:
            raise DamagedFileError(f"the {kind.__name__} record lacks a field")
        try:
            return kind(**{name: form.unpack(cursor) for name, form, _, flag in fields if flags & flag})
        except UsageError as error:
            raise DamagedFileError(f"the {kind.__name__} record holds impossible settings") from error

    return _Form(pack_record, unpack_record)


def _default(field: dataclasses.Field) -> object:
    return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
