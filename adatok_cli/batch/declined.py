"""The note that `encode --max-percent` leaves in place of a file that would have been too large."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Self

from adatok_cli.backbones import load_backbone
from adatok_cli.codec.fingerprint import fingerprint
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.declaring import as_given, taken_from
from adatok_cli.core.output import atomic_output
from adatok_cli.core.settings import EncodeSettings, Method, Options


@dataclass(frozen=True)
class Declined:
    source_bytes: int
    source_hash: str
    settings: dict[str, object]  # all that shapes the file
    max_percent: float
    least_bytes: int  # that the file would have had

    @classmethod
    def of(cls, source: Path, settings: EncodeSettings, max_percent: float, least_bytes: int) -> Self:
        size, digest = fingerprint(source)
        return cls(size, digest.hex(), _shaping(settings), max_percent, least_bytes)

    @classmethod
    def read(cls, source: Path, target: Path) -> Self | None:
        """None unless there is a note, and it is about the source as it now is."""
        with suppress(OSError, ValueError, TypeError):
            note, (size, digest) = cls(**json.loads(note_path(target).read_bytes())), fingerprint(source)
            if (note.source_bytes, note.source_hash) == (size, digest.hex()):
                return replace(note, max_percent=float(note.max_percent), least_bytes=int(note.least_bytes))
        return None

    def write(self, source: Path, target: Path) -> None:
        with atomic_output(note_path(target), force=True, inputs=[source]) as temporary:
            temporary.write_text(json.dumps(asdict(self)) + "\n")

    def holds_for(self, settings: EncodeSettings, max_percent: float) -> bool:
        return self.settings == _shaping(settings) and self.least_bytes > most_bytes(self.source_bytes, max_percent)


def most_bytes(source_bytes: int, max_percent: float) -> int:
    return int(source_bytes * max_percent / 100)


def reason(max_percent: float) -> str:
    return f"its file would be over {max_percent:g}% of its size"


def note_path(target: Path) -> Path:
    """Hidden, so that no batch takes it for an input, and no longer than the file's own name."""
    return target.with_name(f".{target.name.removesuffix(TOKEN_SUFFIX)}.keep")


def _shaping(settings: EncodeSettings) -> dict[str, object]:
    weights = load_backbone(settings.backbone, settings.device).spec.weights_hash
    return {"weights_hash": weights, **asdict(taken_from(settings, Method)), **as_given(taken_from(settings, Options))}
