"""What LIT trains on, and its losses on latents and on pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import Backbone, Invertible, Renderable
from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import BackboneSpec, Coding, HeldStep
from adatok_cli.lit.candidates import guess_run, unit_for
from adatok_cli.lit.canvas import Canvas, LatentCanvas, canvas_for
from adatok_cli.lit.features import Bands, Describer, bands_for, channel_bands, describe
from adatok_cli.lit.hardware import fast_precision
from adatok_cli.lit.model import Lit, correction
from adatok_cli.training.coded import KEEP_RATES, held_from_frames, held_from_latents, random_tau, tau_keeping
from adatok_cli.training.variations import (
    SIDE_TOKENS,
    as_frames,
    random_box,
    random_latents,
    varied_latents,
    varied_pixels,
)

LAST_KEPT_STEPS, MOTION_STEPS = 12, 33
# Of the examples; the rest are stored exactly. The first two are for a backbone that is stored as blocks.
MOTION_SHARE, LAST_KEPT_BLOCKS_SHARE = 0.3, 0.4
QUANTISED_SHARE = 0.4
CROPS = {"last-kept": (4, 7, 7), "motion": (4, 10, 10)}  # steps, rows, columns
BATCH_CROPS = {"cpu": 8, "cuda": 64, "mps": 32}
MINOR_LOSS_WEIGHT = 0.1
LOSS_FLOOR = 0.01  # in squared units, for clips that copying gets exactly right
# A pretrained decoder costs thousands of times what LIT does for a token, so on a CPU it sees few of them.
RENDER_TOKENS = {"cpu": 4, "cuda": 16, "mps": 8}
RENDER_SHARE = {"cpu": 0.08, "cuda": 1.0, "mps": 0.5}


@dataclass(frozen=True)
class LitExample:
    """Tensors are float16 and begin with [steps, rows, columns]; differences and errors are in units."""

    reference: str
    unit: float
    bands: Bands
    features: Tensor
    differences: Tensor  # [..., candidates, channels]
    reach: Tensor
    errors: Tensor  # the true latents less the held ones
    free: Tensor  # [..., 1]: 0 for tokens that are stored exactly
    copy_losses: Tensor  # [2]: the latent and pixel loss of copying
    truth: Tensor | None  # the true latents, where the pixel loss needs the decoder

    @property
    def kind(self) -> tuple[str, int]:
        """Examples of one kind can share a batch."""
        return self.reference, self.errors.shape[-1]

    @property
    def nbytes(self) -> int:
        return sum(each.nbytes for each in vars(self).values() if isinstance(each, Tensor))


class LitTask:
    def __init__(self, lit: Lit, backbone: Backbone, excerpts: Sequence[np.ndarray], device: torch.device) -> None:
        self.network, self.backbone, self.excerpts, self.device = lit.to(device), backbone, excerpts, device
        self.agnostic = not lit.config.backbone_hash
        self.bands = bands_for(backbone, agnostic=self.agnostic)
        self.learning_rate = 4e-3 if lit.config.size == "small" else 1.5e-3
        # An orthonormal transform keeps squared error, so there the pixel loss needs no decoding.
        self.pixel_weights = None
        if isinstance(backbone, Invertible) and not self.agnostic:
            self.pixel_weights = torch.from_numpy(backbone.channel_scales**-2)

    def example(self, random: np.random.Generator) -> LitExample | None:
        """None where the clip leaves LIT nothing to do."""
        if self.agnostic:
            return self._stand_in_example(random)
        backbone, spec, chance = self.backbone, self.backbone.spec, random.random()
        if isinstance(backbone, Invertible) and chance < MOTION_SHARE + LAST_KEPT_BLOCKS_SHARE:
            reference, steps = ("motion", MOTION_STEPS) if chance < MOTION_SHARE else ("last-kept", LAST_KEPT_STEPS)
            frames, shape = as_frames(varied_pixels(self.excerpts, self.backbone, steps, random))
            coding = choose_coding(self.backbone, random_tau(spec, random), reference, False)
            truth = np.stack(list(self.backbone.encode(frames, shape)))
            held = held_from_frames(frames, shape, self.backbone, coding)
        else:
            if isinstance(backbone, Invertible):
                clip = varied_pixels(self.excerpts, self.backbone, LAST_KEPT_STEPS, random)
                truth = np.stack(list(self.backbone.encode(*as_frames(clip))))
            else:
                truth = varied_latents(self.excerpts, LAST_KEPT_STEPS, SIDE_TOKENS, random)
            tau = tau_keeping(truth, random.uniform(*KEEP_RATES)) if random.random() < 0.7 else random_tau(spec, random)
            coding = choose_coding(self.backbone, tau, "last-kept", chance > QUANTISED_SHARE)
            held = held_from_latents(truth, spec, coding)
        return self._example(truth, held, spec, coding, canvas_for(self.backbone), self.bands, random)

    def loss(self, pool: Sequence[LitExample], random: np.random.Generator) -> Tensor:
        """Each crop's error over its own clip's error when copying, so that every clip and tau counts alike."""
        kind = pool[int(random.integers(len(pool)))].kind
        alike = [example for example in pool if example.kind == kind]
        batch = [alike[index] for index in random.integers(len(alike), size=BATCH_CROPS[self.device.type])]
        sides = np.min([CROPS[kind[0]], *(example.errors.shape[:3] for example in batch)], 0).tolist()
        boxes = [random_box(example.errors.shape, sides, random) for example in batch]

        def stacked(name: str) -> Tensor:
            crops = [getattr(example, name)[box] for example, box in zip(batch, boxes, strict=True)]
            return torch.stack(crops).to(self.device).float()

        features = stacked("features")
        with fast_precision(self.network):
            outputs = self.network(features, batch[0].reference)[0]
        outputs = outputs * stacked("free")
        errors = stacked("errors")
        differences = stacked("differences").movedim(-2, 0)
        left = errors - correction(outputs, differences, stacked("reach"), batch[0].bands.to(self.device), 1.0)
        copy_losses = torch.stack([example.copy_losses for example in batch]).to(self.device)
        latent_loss, pixel_loss = (self._losses(left.square().mean((1, 2, 3))) / copy_losses).mean(0)
        if self.pixel_weights is not None:
            return (pixel_loss + MINOR_LOSS_WEIGHT * latent_loss) / (1 + MINOR_LOSS_WEIGHT)
        if batch[0].truth is None or random.random() > RENDER_SHARE[self.device.type]:
            return latent_loss
        rendered = self._rendered_loss(stacked("truth")[0], errors[0] * batch[0].unit, left[0] * batch[0].unit)
        # Its value is left out, so that the reported loss means the same on every step.
        return latent_loss + MINOR_LOSS_WEIGHT * (rendered - rendered.detach())

    def _losses(self, squared: Tensor) -> Tensor:
        """[..., channels] mean squared errors to [..., 2]: on latents, and on pixels where that is a weighting."""
        weighted = squared if self.pixel_weights is None else squared * self.pixel_weights.to(squared.device)
        return torch.stack([squared.mean(-1), weighted.mean(-1)], -1)

    def _rendered_loss(self, truth: Tensor, before: Tensor, after: Tensor) -> Tensor:
        """The error through the frozen decoder, over that of copying, on the step where copying is worst."""
        assert isinstance(self.backbone, Renderable)
        side = RENDER_TOKENS[self.device.type]
        step = int(before[:, :side, :side].square().sum((1, 2, 3)).argmax())
        truth, before, after = (each[None, step : step + 1, :side, :side] for each in (truth, before, after))
        with torch.no_grad():
            target, copied = self.backbone.render(torch.cat([truth, truth - before])).float()
        refilled = self.backbone.render(truth - after)[0].float()
        return torch.log((refilled - target).square().mean() + (copied - target).square().mean() + 1e-6) * 2

    def _stand_in_example(self, random: np.random.Generator) -> LitExample | None:
        latents = random_latents(varied_pixels(self.excerpts, self.backbone, LAST_KEPT_STEPS, random), random)
        channels = latents.shape[-1]
        spec = replace(self.backbone.spec, channels=channels, step_per_tau=random.uniform(0.4, 2.5))
        tau = tau_keeping(latents, random.uniform(*KEEP_RATES))
        coding = Coding(tau, "last-kept", "float16" if random.random() < 0.5 else "latents")
        held = held_from_latents(latents, spec, coding)
        return self._example(latents, held, spec, coding, LatentCanvas(), channel_bands(channels, 1), random)

    def _example(
        self,
        truth: np.ndarray,
        held: Sequence[HeldStep],
        spec: BackboneSpec,
        coding: Coding,
        canvas: Canvas,
        bands: Bands,
        random: np.random.Generator,
    ) -> LitExample | None:
        unit, describer = unit_for(spec, coding), Describer(spec, coding)
        raw = self.network.config.raw_channels
        steps = []
        for index, guesses in enumerate(guess_run(held, canvas, spec, coding)):
            context = describer.context(guesses)
            if guesses.held is not None and guesses.differences is not None:
                true = torch.from_numpy(truth[index])
                values = guesses.held if raw else None
                features, reach = describe(context, guesses.differences, values, bands, unit)
                differences, errors = guesses.differences.movedim(0, -2) / unit, (true - guesses.held) / unit
                free = torch.from_numpy(~(guesses.step.mask & coding.exact))[..., None].float()
                steps.append(
                    [each.clamp(-3e4, 3e4).half() for each in (features, differences, reach, errors, free, true)]
                )
        if len(steps) < min(CROPS[coding.reference][0], len(held)):
            return None
        features, differences, reach, errors, free, true = (torch.stack(each) for each in zip(*steps, strict=True))
        copy_losses = self._losses(errors.float().square().mean((0, 1, 2))) + LOSS_FLOOR
        tensors = features, differences, reach, errors, free, copy_losses
        return LitExample(coding.reference, unit, bands, *tensors, true if raw else None)
