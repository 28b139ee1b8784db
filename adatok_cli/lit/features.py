"""What LIT reads about each token: when it was kept, and the sizes of and angles between its candidates."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.coding import BackboneSpec, Coding
from adatok_cli.lit.candidates import CANDIDATES, LOOK_AHEAD_STEPS, Guesses
from adatok_cli.lite.picture import BLOCK_SIDES

CONTEXT_FEATURES = 11
MAX_BANDS = 16
MAX_AGE_STEPS = 32
ENERGY_FLOOR = 1e-4  # in squared units: smaller differences all look alike


@dataclass(frozen=True)
class Bands:
    """Groups of channels that are measured and gated together."""

    members: Tensor  # [bands, channels], 1 where the channel is in the band
    averages: Tensor  # [channels, bands]: turns products of latents into each band's mean

    def to(self, device: torch.device) -> "Bands":
        return Bands(self.members.to(device), self.averages.to(device))


def bands_for(backbone: Backbone, *, agnostic: bool) -> Bands:
    """One band for a LIT that must suit any backbone; else frequency bands of a DCT, or runs of channels."""
    if isinstance(backbone, Invertible) and not agnostic:
        return _bands(_frequency_bands(), backbone.channel_scales)
    return channel_bands(backbone.spec.channels, 1 if agnostic else MAX_BANDS)


def channel_bands(channels: int, count: int) -> Bands:
    return _bands(np.arange(channels) * min(channels, count) // channels, np.ones(channels, np.float32))


def _bands(band_of: np.ndarray, scales: np.ndarray) -> Bands:
    members = functional.one_hot(torch.from_numpy(band_of)).T.float().contiguous()
    return Bands(members, (members / members.sum(1, keepdim=True) / torch.from_numpy(scales**2)).T.contiguous())


def _frequency_bands() -> np.ndarray:
    """Rings of luma frequency, the higher ones split by direction, then three rings for both chroma planes."""
    luma, *chroma = (np.indices((side, side)).reshape(2, -1) for side in BLOCK_SIDES)
    ring = np.digitize(luma.sum(0), (1, 3, 6, 10, 16))
    luma_bands = np.where(ring < 2, ring, 2 * ring - 2 + (luma[0] > luma[1]))
    return np.concatenate([luma_bands, *(luma_bands.max() + 1 + np.digitize(each.sum(0), (1, 4)) for each in chroma)])


def feature_count(reference: str, bands: int, raw_channels: int) -> int:
    candidates = CANDIDATES[reference]
    return CONTEXT_FEATURES + candidates + candidates**2 * bands + (1 + candidates) * raw_channels


class Describer:
    """Describes the steps of one run. It must see every one of them, in order, to know each token's age."""

    def __init__(self, spec: BackboneSpec, coding: Coding) -> None:
        self.spec, self.coding = spec, coding
        self.ages: np.ndarray | int = 0

    def context(self, guesses: Guesses) -> Tensor:
        """[rows, columns, CONTEXT_FEATURES]: the mask and taus here and on both sides, and distances in time."""
        before, step, *ahead = guesses.nearby
        self.ages = ages = np.where(step.mask, 0, np.minimum(self.ages + 1, MAX_AGE_STEPS))
        waits = np.full(step.mask.shape, 2 * LOOK_AHEAD_STEPS)
        for distance, later in reversed(list(enumerate(ahead, 1))):
            waits[later.mask] = distance
        around = (before, step, ahead[0] if ahead else step)
        columns = [
            *(each.mask * 2 - 1 for each in around),
            *(2 * np.log(np.maximum(each.taus / self.coding.tau, 0.05)) for each in around),
            np.log1p(ages),
            np.log(waits),
            4 * ages / (ages + waits),
            np.full(ages.shape, self.coding.exact),
            np.full(ages.shape, 2 / np.sqrt(self.spec.channels)),  # few channels make the angles noisy
        ]
        return torch.from_numpy(np.stack(columns, -1, dtype=np.float32))


def describe(
    context: Tensor, differences: Tensor, raw: Tensor | None, bands: Bands, unit: float
) -> tuple[Tensor, Tensor]:
    """One step's features, and its candidates' reach. `raw` is its latents, for a LIT that reads values.

    The reach, [rows, columns, candidates], shortens each difference to under one unit, so
    a candidate from another scene does little harm even where its gate is wrong.
    """
    averages = bands.averages / unit**2
    energies = [difference.square() @ averages + ENERGY_FLOOR for difference in differences]
    sizes = torch.linalg.vector_norm(differences, 1, -1).movedim(0, -1) / (differences.shape[-1] * unit)
    columns = [context, torch.log1p(4 * sizes).clamp(max=6), *map(_level, energies)]
    for first in range(len(differences)):
        for second in range(first):
            product = (differences[first] * differences[second]) @ averages
            columns.append(2 * product * (energies[first] * energies[second]).rsqrt())
            columns.append(_level((energies[first] + energies[second] - 2 * product).clamp(min=ENERGY_FLOOR)))
    if raw is not None:
        columns += [torch.asinh(raw) / 2, *torch.asinh(differences / unit)]
    return torch.cat(columns, -1), (1 + sizes.square()).rsqrt()


def _level(energy: Tensor) -> Tensor:
    return (energy.log() / 3 + 1).clamp(max=4)
