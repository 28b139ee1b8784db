"""Fits the entropy coder's priors: `python -m adatok_cli.training.priors OUTPUT.safetensors VIDEO...`.

The encoder's choices depend on the priors in use, so a fit from nothing needs repeating until sizes settle.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from adatok_cli.codec.stream import Parts, choose_coding
from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Planes
from adatok_cli.core.output import atomic_output
from adatok_cli.core.threads import Workers
from adatok_cli.kernels.range_coder import TALLIES, WEIGHT, Model
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.format import block_syntax, masks, motion_syntax
from adatok_cli.lite.picture import Picture
from adatok_cli.tokens.loop import Loop
from adatok_cli.tokens.protocol import Coded
from adatok_cli.video.reader import VideoReader

CONTEXTS = {"masks": masks.contexts, "motion": motion_syntax.contexts, "blocks": block_syntax.contexts}
RATES = (96, 32, 12, 4, 2)  # one pass over the clips at each, so that the last clips seen weigh no more than the first
TAU_FACTORS = (0.6, 1.2, 2.0, 3.5)
FRAMES = 49


def fit_priors(clips: Iterable[Sequence[Planes]]) -> dict[str, np.ndarray]:
    """The tables of weights/priors.safetensors, from 8-bit YUV 4:2:0 clips."""
    spans = [span for frames, factor in zip(clips, cycle(TAU_FACTORS)) for span in _code_clip(frames, factor)]
    models = {name: Model(np.zeros(contexts.count, np.int32)) for name, contexts in CONTEXTS.items()}
    random = np.random.default_rng(0)
    for rate in RATES:
        for model in models.values():
            model.rate, model.rows[:, TALLIES:] = rate, 0
        for index in random.permutation(len(spans)):
            loop, steps = spans[index]
            for part, name in ((loop.masks, "masks"), (loop.reference, "motion"), (loop.storage, "blocks")):
                vars(part)["model"] = models[name]
            loop.pack(steps)
    tables = {}
    for name, model in models.items():
        tallies = model.rows[:, TALLIES:] + 1.0
        tables[f"{name}.weights"] = model.rows[:, WEIGHT].copy()
        tables[f"{name}.bits"] = -np.log2(tallies / tallies.sum(1, keepdims=True)).astype(np.float32)
    return tables


def _code_clip(frames: Sequence[Planes], tau_factor: float) -> Iterator[tuple[Loop, list[Coded]]]:
    lite = Lite()
    pictures = [Picture.from_planes(planes, 8) for planes in frames]
    coding = choose_coding(lite, lite.spec.default_tau * tau_factor, "motion", exact=False)
    parts = Parts(lite.spec, coding, pictures[0].layout[:2], Workers(1), lite.channel_scales)
    for loop, futures in parts.start(parts.reference(restart_at_cuts=True).plan(pictures)):
        yield loop, [replace(future.result(), held=None) for future in futures]


def _read(path: str) -> list[Planes]:
    with VideoReader(Path(path), pixel_format="yuv420", audio=False) as reader:
        if reader.info.shape.bit_depth != 8:
            raise VideoError(f"{path} has more than 8 bits; leave it out")
        return [frame.planes for frame in islice(reader.frames(), FRAMES)]


if __name__ == "__main__":
    with atomic_output(Path(sys.argv[1]), force=False) as temporary:
        temporary.write_bytes(save(fit_priors(map(_read, sys.argv[2:]))))
