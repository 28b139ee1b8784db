"""An .adatok file as latents, with no backbone weights and no torch."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace
from typing import BinaryIO, cast

from adatok_cli.backbones import without_weights
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.coding import Fill, HeldStep
from adatok_cli.core.device import device_notices
from adatok_cli.core.errors import UsageError, blaming
from adatok_cli.core.text import printable
from adatok_cli.core.threads import thread_count

FilePath = str | os.PathLike[str]
Source = FilePath | bytes | BinaryIO


@dataclass(frozen=True)
class Inpainting:
    """How dropped tokens are refilled."""

    fill: Fill = "lit"
    lit: str | None = None
    device: str = "auto"
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.fill not in ("lit", "copy"):
            raise UsageError(f"fill must be lit or copy, not {self.fill!r}")

    def run(self, header: Header, steps: Iterator[HeldStep]) -> Iterator[HeldStep]:
        """Refill the steps of one run, as the decoder does before it makes pixels."""
        if self.fill == "copy" or not header.info.suits_networks:
            return steps
        from adatok_cli.lit.refill import refill_run  # its kernels are not needed without it

        backbone, threads = without_weights(header.backbone, header.coding), thread_count(self.threads)
        return refill_run(steps, backbone, header.coding, fill="lit", lit=self.lit, device=self.device, threads=threads)


def open_file(source: Source) -> ContainerReader:
    """For work that needs the index, or reads twice."""
    reader = open_stream(source)
    if not reader.seekable:
        reader.close()
        raise UsageError("this needs a source that can seek; give a file, or read the stream into bytes")
    return reader


def open_stream(source: Source) -> ContainerReader:
    if isinstance(source, str | os.PathLike):
        return ContainerReader(Path(source))
    if isinstance(source, bytes | bytearray | memoryview):
        return ContainerReader(bytes(source))
    if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
        raise UsageError(f"a source is a path, bytes or a binary stream, not a {type(source).__name__}")
    try:
        source.seekable()
    except AttributeError:  # as a member of a tar stream does, and an object that has only `read`
        source = cast(BinaryIO, SimpleNamespace(read=source.read, seekable=lambda: False))
    return ContainerReader(source)


def past_the_end(reader: ContainerReader, start: int) -> UsageError:
    assert reader.index
    return UsageError(f"has {reader.index.frames} frames, so there is no frame {start}; give an earlier start")


def warn_of_device(device: str) -> None:
    """For a public function whose result has no place for notices."""
    for notice in device_notices() if device == "auto" else ():
        warnings.warn(notice, RuntimeWarning, stacklevel=3)


def naming(source: Source) -> AbstractContextManager[None]:
    """Name a file in errors, as the command line does: a loader reads thousands."""
    return blaming(printable(os.fspath(source)) if isinstance(source, str | os.PathLike) else None)
