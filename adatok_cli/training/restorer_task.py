"""What the restorer trains on, and its loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import Backbone, held_picture
from adatok_cli.codec.stream import choose_coding
from adatok_cli.lit.refill import inpaint_run
from adatok_cli.lit.restorer import CELLS_PER_TOKEN, PLANE_VALUES, Restorer, conditions_for, step_samples, to_cells
from adatok_cli.lite.picture import SAMPLE_MIDDLE, Picture
from adatok_cli.training.coded import held_from_frames, random_tau
from adatok_cli.training.variations import as_frames, random_box, varied_pixels

CODED_STEPS = {"motion": 33, "last-kept": 8}
EXAMPLE_STEPS = 17
LAST_KEPT_SHARE = 0.08
INPAINTED_SHARE = 0.5  # it follows LIT by default, and must also suit --fill copy
CROP_TOKENS = 6
BATCH_CROPS = {"cpu": 16, "cuda": 128, "mps": 64}
PLANE_WEIGHTS = (0.75, 0.125, 0.125)  # as PSNR is reported
LOSS_FLOOR = 1e-4  # in squared steps, for planes that are coded without error


@dataclass(frozen=True)
class RestorerExample:
    unit: float
    cells: Tensor  # [steps, cell rows, cell columns, values] int16
    errors: Tensor  # the source less `cells`, likewise
    conditions: Tensor
    plain_losses: Tensor  # [3]: each plane's loss without the restorer

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.errors.nbytes + self.conditions.nbytes


class RestorerTask:
    learning_rate = 4e-3

    def __init__(self, backbone: Backbone, excerpts: Sequence[np.ndarray], device: torch.device) -> None:
        self.network, self.backbone, self.excerpts, self.device = Restorer().to(device), backbone, excerpts, device

    def example(self, random: np.random.Generator) -> RestorerExample:
        backbone, spec = self.backbone, self.backbone.spec
        reference = "last-kept" if random.random() < LAST_KEPT_SHARE else "motion"
        frames, shape = as_frames(varied_pixels(self.excerpts, backbone, CODED_STEPS[reference], random))
        coding = choose_coding(backbone, random_tau(spec, random), reference, False)
        held = held_from_frames(frames, shape, backbone, coding)
        (window,) = random_box([len(held)], [EXAMPLE_STEPS], random)
        steps = held[window]
        if random.random() < INPAINTED_SHARE:
            steps = list(inpaint_run(steps, backbone, coding, fill="lit", lit=None, device=str(self.device), threads=1))
        cells = torch.stack([to_cells(held_picture(step)) for step in steps])
        source = torch.stack([to_cells(Picture.from_planes(planes, shape.bit_depth)) for planes in frames[window]])
        unit, errors = step_samples(spec, coding), source - cells
        conditions = torch.stack([conditions_for(step, spec, coding) for step in steps])
        return RestorerExample(unit, cells, errors, conditions, _plane_losses(errors / unit) + LOSS_FLOOR)

    def loss(self, pool: Sequence[RestorerExample], random: np.random.Generator) -> Tensor:
        """Each crop's error over its own clip's, so that every clip and tau counts alike."""
        batch = [pool[index] for index in random.integers(len(pool), size=BATCH_CROPS[self.device.type])]
        sides = np.min([(1, CROP_TOKENS, CROP_TOKENS), *(each.conditions.shape[:3] for each in batch)], 0).tolist()
        crops = []
        for example in batch:
            step, *box = random_box(example.conditions.shape, sides, random)
            area = step, *(slice(part.start * CELLS_PER_TOKEN, part.stop * CELLS_PER_TOKEN) for part in box)
            cells, errors = (example.cells[area] - SAMPLE_MIDDLE) / example.unit, example.errors[area] / example.unit
            crops.append((cells, errors, example.conditions[step, *box], example.plain_losses[None]))
        cells, errors, conditions, plain_losses = (torch.cat(each).to(self.device) for each in zip(*crops, strict=True))
        left = errors - self.network(cells, conditions)
        return (_plane_losses(left[:, None]) / plain_losses).mean(0) @ left.new_tensor(PLANE_WEIGHTS)


def _plane_losses(errors: Tensor) -> Tensor:
    """[..., steps, cell rows, cell columns, values] to [..., 3] mean squares."""
    squares = errors.square().mean((-4, -3, -2))
    return torch.stack([plane.mean(-1) for plane in squares.split(PLANE_VALUES, -1)], -1)
