"""Fits the entropy coder's priors: `python -m adatok_cli.training.priors OUTPUT.safetensors VIDEO...`.

The encoder's choices depend on the priors in use, so a fit from nothing needs repeating until sizes settle.
"""

import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from pathlib import Path

import numpy as np
from safetensors.numpy import save

from adatok_cli.codec.stream import Parts, block_contents, choose_coding
from adatok_cli.core.coding import Tools
from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.output import atomic_output
from adatok_cli.core.threads import Workers
from adatok_cli.kernels.range_coder import TALLIES, WEIGHT, Model
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.format.priors import CONTEXTS, Priors, newest_priors
from adatok_cli.lite.format.step_streams import StepStreams, parent_of, write_step
from adatok_cli.lite.picture import Layout, layout_for
from adatok_cli.lite.search.presets import PRESETS
from adatok_cli.tokens.protocol import Coded
from adatok_cli.training.screens import screen_clip
from adatok_cli.video.reader import VideoReader

RATES = (96, 32, 12, 4, 2)  # one pass over the steps at each, so that the last ones seen weigh no more than the first
CODING_RATES = (56, 240)  # lasting, and early
TAU_FACTORS = (0.6, 1.2, 2.0, 3.5)
FRAMES = 65
SCREENS, SCREEN_SIDE = 8, 512
Example = tuple[Coded, np.ndarray]  # a step, and its parent's mask


def fit_priors(clips: Iterable[Sequence[Planes]], priors: Priors | None = None) -> dict[str, np.ndarray]:
    """The tables of a priors file, from 8-bit YUV 4:2:0 clips that are coded with `priors`, or the newest."""
    priors = priors or newest_priors()
    examples = [each for frames, factor in zip(clips, cycle(TAU_FACTORS)) for each in _examples(frames, factor, priors)]
    models = {name: Model(np.zeros(contexts.count, np.int32)) for name, contexts in CONTEXTS.items()}
    random = np.random.default_rng(0)
    for rate in RATES:
        for model in models.values():
            model.rate, model.rows[:, TALLIES:] = rate, 0
        for index in random.permutation(len(examples)):
            step, parent_mask = examples[index]
            write_step(step, parent_mask, models)
    tables = {"rates": np.array(CODING_RATES, np.int32)}
    for name, model in models.items():
        tallies = model.rows[:, TALLIES:] + 1.0
        tables[f"{name}.weights"] = model.rows[:, WEIGHT].copy()
        tables[f"{name}.bits"] = -np.log2(tallies / tallies.sum(1, keepdims=True)).astype(np.float32)
    return tables


class _Recorder(StepStreams):
    def __init__(self, layout: Layout, tools: Tools, priors: Priors) -> None:
        super().__init__(layout, tools, priors)
        self.examples: list[Example] = []

    def write(self, step: Coded, references: Sequence[Coded]) -> Coded:
        if step.motion or not references:
            parent = parent_of([reference.stream.lineage for reference in references] or [self.start])
            self.examples.append((Coded(step.slot, step.motion, step.kept, None), parent.mask))
        return super().write(step, references)


def _examples(frames: Sequence[Planes], tau_factor: float, priors: Priors) -> list[Example]:
    lite, (height, width) = Lite(), frames[0][0].shape
    coding = choose_coding(lite, lite.spec.default_tau * tau_factor, "motion", exact=False)
    parts = Parts(lite.spec, coding, lite.spec.grid(FrameShape(width, height, 8)), Workers(1), priors)
    loop = parts.block_encoder(PRESETS["medium"].effort, lite.channel_scales, restart_at_cuts=False)
    loop.streams = recorder = _Recorder(layout_for(*parts.grid), coding.tools, priors)
    for plans in loop.reference.plan(block_contents(frames, 8, coding)):
        for future in loop.start_encoding(plans):
            future.result()
    return recorder.examples


def _read(path: str) -> list[Planes]:
    with VideoReader(Path(path), pixel_format="yuv420", audio=False) as reader:
        if reader.info.shape.bit_depth != 8:
            raise VideoError(f"{path} has more than 8 bits; leave it out")
        return [frame.planes for frame in islice(reader.frames(), FRAMES)]


def _screens() -> Iterator[list[Planes]]:
    """Camera footage has hardly any copies to learn from."""
    random = np.random.default_rng(0)
    for _ in range(SCREENS):
        clip = screen_clip(FRAMES, SCREEN_SIDE, random).round().astype(np.uint8)
        yield [(y, u[::2, ::2], v[::2, ::2]) for y, u, v in clip]


if __name__ == "__main__":
    with atomic_output(Path(sys.argv[1]), force=False) as temporary:
        temporary.write_bytes(save(fit_priors(chain(map(_read, sys.argv[2:]), _screens()))))
