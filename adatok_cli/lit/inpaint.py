"""LIT over one run of steps."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from adatok_cli.backbones.protocol import Backbone, Invertible, held_picture
from adatok_cli.core.coding import Coding, HeldStep
from adatok_cli.core.torch_guards import working_on
from adatok_cli.lit.candidates import Guesses, unit_for
from adatok_cli.lit.features import Describer, bands_for, describe
from adatok_cli.lit.hardware import batch_steps, fast_precision, in_batches, upload
from adatok_cli.lit.model import Lit, Memory, correction, within_bound
from adatok_cli.lite.picture import SAMPLE_MAX, SAMPLE_MIDDLE

CPU_BATCH_TOKENS = 1 << 13
# LIT writes a channel's own value in units of tau. Past this many default taus, that unit would dwarf the latents.
LARGEST_VALUE_UNIT = 16


class Inpainter:
    """Refills one run. LIT's memory of earlier steps carries over, so the batch size does not show in the result."""

    def __init__(self, lit: Lit, backbone: Backbone, coding: Coding) -> None:
        self.lit, self.backbone, self.coding = lit, backbone, coding
        self.device = next(lit.parameters()).device
        with working_on(self.device):
            self.bands = bands_for(backbone, agnostic=not lit.config.backbone_hash).to(self.device)
        self.unit = unit_for(backbone.spec, coding)
        self.value_unit = min(self.unit, LARGEST_VALUE_UNIT * backbone.spec.default_tau)
        self.memory: Memory | None = None

    def run(self, guesses: Iterable[Guesses]) -> Iterator[HeldStep]:
        describer = Describer(self.backbone.spec, self.coding)
        described = ((each, describer.context(each)) for each in guesses)
        return in_batches(described, self._batch_steps, self._refill)

    def changes(self, batch: list[tuple[Guesses, Tensor]]) -> list[Tensor]:
        """What to add to each step's latents, on the device. Steps with no candidates are passed over."""
        features, uploaded = [], []
        for guesses, context in batch:
            if guesses.differences is not None and guesses.held is not None:
                differences = upload(guesses.differences, self.device)
                raw = upload(guesses.held, self.device) if self.lit.config.raw_channels else None
                context = upload(context, self.device)
                described, reach = describe(context, differences, raw, self.bands, self.unit)
                features.append(described)
                uploaded.append((guesses.step, differences, reach))
        if not features:
            return []
        with fast_precision(self.lit):
            outputs, memory = self.lit(torch.stack(features)[None], self.coding.reference, self.memory)
        changes = []
        for output, (step, differences, reach) in zip(outputs[0].float(), uploaded, strict=True):
            change = correction(output, differences, reach, self.bands, self.value_unit)
            if self.coding.exact:
                change = within_bound(change, torch.tensor(step.mask, device=self.device), self.coding.tau)
            changes.append(change.nan_to_num_(0, 0, 0))  # where half precision overflowed, the token stays
        self.memory = memory
        return changes

    def _batch_steps(self, first: tuple[Guesses, Tensor]) -> int:
        return batch_steps(self.device, first[0].step.mask.size, CPU_BATCH_TOKENS)

    def _refill(self, batch: list[tuple[Guesses, Tensor]]) -> list[HeldStep]:
        with working_on(self.device):
            changes = iter(self.changes(batch))
            return [each.step if each.differences is None else self._apply(each, next(changes)) for each, _ in batch]

    def _apply(self, guesses: Guesses, change: Tensor) -> HeldStep:
        step = guesses.step
        if step.picture is None:
            assert guesses.held is not None
            return replace(step, latents=change.cpu().add_(guesses.held).numpy())
        # Only the change is turned into pixels, or rounding would make still areas flicker.
        assert isinstance(self.backbone, Invertible)
        picture = self.backbone.to_picture(change.cpu().numpy())
        samples = picture.samples
        samples += held_picture(step).samples
        samples -= SAMPLE_MIDDLE
        np.clip(samples, np.int16(0), np.int16(SAMPLE_MAX), out=samples)
        return replace(step, picture=picture)
