import dataclasses
import re
from pathlib import Path
from typing import get_args, get_type_hints

from adatok_cli.container.header import Header
from adatok_cli.container.index import Index
from adatok_cli.core.declaring import stored_fields
from adatok_cli.core.media import Packet


def records_within(kind):
    if dataclasses.is_dataclass(kind):
        yield kind
    for inner in get_type_hints(kind).values() if dataclasses.is_dataclass(kind) else get_args(kind):
        yield from records_within(inner)


def test_the_specification_lists_every_stored_field_at_its_flag():
    """Adding or moving a field of these dataclasses changes the format."""
    text = (Path(__file__).parents[2] / "docs" / "format.md").read_text(encoding="utf-8")
    sections = {section.split()[0]: section for section in re.split(r"^#+ ", text, flags=re.M)[1:]}
    for record in records_within(tuple[Header, Packet, Index]):
        rows = re.findall(r"^\| (\d+) \| `(\w+)` \|[^|]+\|([^|]+)\|", sections[record.__name__], flags=re.M)
        assert [(int(flag), name, bool(default.strip())) for flag, name, default in rows] == [
            (flag, field.name, (field.default, field.default_factory) != (dataclasses.MISSING,) * 2)
            for flag, field in enumerate(stored_fields(record))
        ]
