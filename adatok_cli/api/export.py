"""A file's tokens as safetensors, written step by step so that a long video never has to fit in memory."""

import json
import math
from functools import partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from adatok_cli.api.files import FilePath, Inpainting, Source, open_file, past_the_end, warn_of_device
from adatok_cli.backbones import without_weights
from adatok_cli.backbones.protocol import latents_of
from adatok_cli.codec import memory
from adatok_cli.codec.runs import held_steps, range_end, step_masks
from adatok_cli.container.header import Header
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.access import model_files
from adatok_cli.core.coding import Fill
from adatok_cli.core.output import atomic_output
from adatok_cli.core.threads import thread_count

Shapes = dict[str, tuple[int, ...]]

# Widest first, so that every tensor is aligned.
TYPES: dict[str, tuple[str, np.dtype]] = {
    "frame_bounds": ("I64", np.dtype("<i8")),
    "positions": ("I64", np.dtype("<i8")),
    "tokens": ("F32", np.dtype("<f4")),
    "latents": ("F32", np.dtype("<f4")),
    "mask": ("BOOL", np.dtype(bool)),
}


def export_tokens(
    source: Source,
    target: FilePath,
    *,
    dense: bool = False,
    start: int = 0,
    frames: int | None = None,
    fill: Fill = "lit",
    lit: str | None = None,
    device: str = "auto",
    threads: int | None = None,
    force: bool = False,
) -> Shapes:
    """Write what `read_tokens` gives, or with `dense` the inpainted `latents` [C, T, H, W]. Returns the shapes."""
    inpainting = Inpainting(fill if dense else "copy", lit, device, threads)
    with (
        open_file(source) as reader,
        atomic_output(Path(target), force=force, inputs=[source], also_read=model_files(lit)) as temporary,
        temporary.open("wb") as file,
    ):
        header, backbone = reader.header, without_weights(reader.header.backbone, reader.header.coding)
        assert reader.index
        decoded = min(reader.index.frames, range_end(start, frames))
        memory.require_to_decode(header, decoded, thread_count(threads), inpainting.fill == "lit", (memory.EXPORTING,))
        shapes = _shapes(reader, start, frames, dense=dense)
        writer = _TensorWriter(file, shapes, _metadata(header))
        refine = partial(inpainting.run, header)
        steps = held_steps(reader, start, frames, threads=thread_count(threads), refine=refine)
        written = 0
        for index, placed in enumerate(steps):
            mask, latents = placed.value.mask, latents_of(placed.value, backbone)
            writer.put("mask", (index,), mask)
            writer.put("frame_bounds", (index,), np.array([placed.first_frame, placed.first_frame + placed.frames]))
            if dense:
                for channel, plane in enumerate(np.moveaxis(latents, -1, 0)):
                    writer.put("latents", (channel, index), plane)
            else:
                writer.put("tokens", (written,), latents[mask])
                writer.put("positions", (written,), np.insert(np.argwhere(mask), 0, index, axis=1))
                written += int(mask.sum())
    warn_of_device(device)
    return shapes


def _shapes(reader: ContainerReader, start: int, frames: int | None, *, dense: bool) -> Shapes:
    """The sizes come first in the file. Counting masks gives them at little cost."""
    counts = [int(placed.value.sum()) for placed in step_masks(reader, start, frames)]
    if not counts:
        raise past_the_end(reader, start)
    spec = reader.header.backbone
    grid, kept = (len(counts), *spec.grid(reader.header.info.shape)), sum(counts)
    values: Shapes = {"tokens": (kept, spec.channels), "positions": (kept, 3)}
    return ({"latents": (spec.channels, *grid)} if dense else values) | {"mask": grid, "frame_bounds": (grid[0] + 1,)}


def _metadata(header: Header) -> dict[str, str]:
    return {
        "backbone": header.backbone.name,
        "weights_hash": header.backbone.weights_hash,
        "reference": header.coding.reference,
        "tau": str(header.coding.tau),
        "width": str(header.info.shape.width),
        "height": str(header.info.shape.height),
        "frame_rate": str(header.info.frame_rate),
    }


class _TensorWriter:
    """The safetensors layout, filled in any order. The library's own writer needs every tensor whole."""

    def __init__(self, file: BinaryIO, shapes: Shapes, metadata: dict[str, str]) -> None:
        self._file, self._shapes = file, shapes
        self._offsets: dict[str, int] = {}
        table: dict[str, object] = {"__metadata__": metadata}
        end = 0
        for name, (code, dtype) in TYPES.items():
            if name in shapes:
                self._offsets[name], end = end, end + math.prod(shapes[name]) * dtype.itemsize
                table[name] = {"dtype": code, "shape": shapes[name], "data_offsets": [self._offsets[name], end]}
        text = json.dumps(table).encode()
        text += b" " * (-len(text) % 8)
        self._data_start = file.write(len(text).to_bytes(8, "little") + text)

    def put(self, name: str, index: tuple[int, ...], values: np.ndarray) -> None:
        """Write values from an index into a tensor's leading axes onwards."""
        shape, dtype = self._shapes[name], TYPES[name][1]
        elements = sum(place * math.prod(shape[axis + 1 :]) for axis, place in enumerate(index))
        self._file.seek(self._data_start + self._offsets[name] + elements * dtype.itemsize)
        self._file.write(values.astype(dtype, copy=False).tobytes())
