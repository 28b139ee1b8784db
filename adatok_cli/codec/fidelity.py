"""How well a file's frames are coded, for a video that is written from them to follow."""

from contextlib import suppress

from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import Summary
from adatok_cli.core.errors import FormatError
from adatok_cli.video.encoders import Fidelity


def fidelity_of(reader: ContainerReader) -> Fidelity:
    header, bits_per_second = reader.header, None
    if header.coding.storage != "blocks" or not header.backbone.default_tau:  # tau tells nothing of a network's noise
        return Fidelity()
    if reader.seekable and reader.index and not reader.salvage:
        with suppress(FormatError):  # damage is reported by the decoder, if it meets it
            summary = Summary.read(reader)
            bits_per_second = 8 * (summary.bytes - summary.bytes_by_part["sound"]) / summary.duration_seconds
    return Fidelity(header.coding.tau / header.backbone.default_tau, bits_per_second)
