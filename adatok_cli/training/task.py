"""What each kind of LIT trains on: how its examples are made, and its losses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from adatok_cli.backbones.protocol import Backbone, Renderable
from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import Coding, Tools
from adatok_cli.lit.canvas import PixelCanvas
from adatok_cli.lit.inpaint import Inpainter, canvas_for
from adatok_cli.lit.network import Network
from adatok_cli.lit.torch_run import as_held
from adatok_cli.training.coded import (
    KEEP_RATES,
    held_from_frames,
    held_from_latents,
    random_preset,
    random_tau,
    tau_keeping,
)
from adatok_cli.training.mending import MendingLoss, chain_example
from adatok_cli.training.pool import Example
from adatok_cli.training.refilling import RefillingLoss, crop_examples
from adatok_cli.training.trainer import Objective
from adatok_cli.training.variations import as_frames, random_latents, varied_latents, varied_pixels

CPU = torch.device("cpu")
LEARNING_RATES = {"small": 3e-3, "paper": 1.5e-3}
CHAIN_FRAMES = (17, 33, 33, 33, 33, 33, 65, 65, 97)
LAST_KEPT_STEPS = 12
LAST_KEPT_CHAIN_SHARE, VERSION_1_SHARE = 0.04, 0.06
BLOCKS_SHARE, QUANTISED_SHARE = 0.3, 0.35  # of the clips to refill, for `lite` and for others; the rest are exact
REFILL_PIXELS, LATENT_TOKENS = 192, 32  # the side of a clip to refill
PIXEL_CROP, LATENT_CROP = (4, 8, 8), (6, 12, 12)  # steps, rows, columns
REFILL_WEIGHT = 0.15  # beside mending, whose gradients are several times smaller


@dataclass(frozen=True)
class Scale:
    """How much a device takes in one step."""

    chain_pixels: int
    chains: int
    pixel_crops: int
    latent_crops: int
    rendered: tuple[int, int]
    rendered_share: float
    uses: int  # of each example, on average


SCALES = {
    "cpu": Scale(96, 4, 1, 2, (1, 4), 0.08, 2),
    "mps": Scale(128, 8, 4, 8, (1, 8), 0.5, 4),
    "cuda": Scale(256, 12, 12, 24, (4, 12), 1.0, 8),
}


@dataclass(frozen=True)
class Task:
    """`excerpts` are frames for `lite`'s LIT and the agnostic one, and otherwise latents."""

    network: Network  # examples depend only on its shape
    backbone: Backbone
    excerpts: Sequence[np.ndarray]
    scale: Scale

    @property
    def memory_shares(self) -> dict[str, float]:
        return {"mend": 0.75, "refill": 0.25} if self.network.mend else {"refill": 1}

    def objectives(self, device: torch.device) -> dict[str, Objective]:
        scale = self.scale
        if self.network.mend:
            refilling = Objective(RefillingLoss(PixelCanvas(device)), scale.pixel_crops, REFILL_WEIGHT)
            return {"mend": Objective(MendingLoss(device), scale.chains), "refill": refilling}
        decoder = self.backbone if self.network.config.channels and isinstance(self.backbone, Renderable) else None
        loss = RefillingLoss(None, decoder, scale.rendered, scale.rendered_share)
        return {"refill": Objective(loss, scale.latent_crops, can_be_recorded=decoder is None)}

    @torch.no_grad()
    def examples(self, kind: str, seed: int) -> list[Example]:
        """Those of one new clip; none if it leaves LIT nothing to do."""
        random = np.random.default_rng(seed)
        return [self._chain(random)] if kind == "mend" else self._crops(random)

    def _chain(self, random: np.random.Generator) -> Example:
        is_moving = random.random() > LAST_KEPT_CHAIN_SHARE
        count = int(random.choice(CHAIN_FRAMES)) if is_moving else 8
        frames, shape = as_frames(varied_pixels(self.excerpts, count, self.scale.chain_pixels, random))
        tau, preset = random_tau(self.backbone.spec, random), random_preset(random)
        coding = choose_coding(self.backbone, tau, "motion" if is_moving else "last-kept", False, preset)
        if random.random() < VERSION_1_SHARE:
            coding = replace(coding, tools=Tools())
        return chain_example(held_from_frames(frames, shape, self.backbone, coding, preset), frames, coding, random)

    def _crops(self, random: np.random.Generator) -> list[Example]:
        backbone, spec, crop = self.backbone, self.backbone.spec, PIXEL_CROP if self.network.mend else LATENT_CROP
        if self.network.mend:
            frames, shape = as_frames(varied_pixels(self.excerpts, LAST_KEPT_STEPS, REFILL_PIXELS, random))
            truth = np.stack(list(backbone.encode(frames, shape)))
        elif self.network.config.channels:
            truth = varied_latents(self.excerpts, LAST_KEPT_STEPS, LATENT_TOKENS, random)
        else:
            truth = random_latents(varied_pixels(self.excerpts, LAST_KEPT_STEPS, 8 * LATENT_TOKENS, random), random)
            spec = replace(spec, channels=truth.shape[-1], step_per_tau=random.uniform(0.3, 2))
        if self.network.mend and random.random() < BLOCKS_SHARE:
            coding = choose_coding(backbone, random_tau(spec, random), "last-kept", False)
            steps = held_from_frames(frames, shape, backbone, coding)
        else:
            by_rate = not self.network.config.channels or random.random() < 0.8
            tau = tau_keeping(truth, random.uniform(*KEEP_RATES)) if by_rate else random_tau(spec, random)
            is_exact = self.network.mend or random.random() > QUANTISED_SHARE
            coding = Coding(tau, "last-kept", "float16" if is_exact else "latents")
            steps = held_from_latents(truth, spec, coding)
        inpainter = Inpainter(self.network, coding.tau, coding.exact, canvas_for(self.network, CPU))
        held = (as_held(step, backbone, coding, CPU) for step in steps)
        return list(crop_examples(inpainter, held, truth, crop, random, hold_still=coding.storage == "blocks"))
