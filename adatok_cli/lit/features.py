"""What LIT reads about a token under last-kept: when it was kept, and its candidates' sizes and angles."""

import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.lit.candidates import CANDIDATES, LOOK_AHEAD_STEPS, Guesses

CONTEXT_FEATURES = 11
MAX_BANDS = 16
ENERGY_FLOOR = 1e-4  # in squared units: smaller differences all look alike


def band_members(channels: int) -> Tensor:
    """[bands, channels], 1 where a channel is in a band: runs of channels that are measured and gated together.

    A LIT that knows no backbone's channels has 0, and one band of all there are.
    """
    count = max(channels, 1)
    return functional.one_hot(torch.arange(count) * min(count, MAX_BANDS) // count).T.float().contiguous()


def feature_count(channels: int) -> int:
    return CONTEXT_FEATURES + CANDIDATES + CANDIDATES**2 * len(band_members(channels)) + (1 + CANDIDATES) * channels


def describe(guesses: Guesses, tau: float, exact: bool, members: Tensor | None) -> tuple[Tensor, Tensor]:
    """One step's features [B, rows, columns, features], and its differences in units of tau.

    With the `members` of a backbone's bands, the channels' own values are features too. Each difference is shortened to
    under one unit, so a candidate from another scene does little harm even where its gate is wrong.
    """
    differences = (guesses.differences / tau).clamp(-1e6, 1e6)
    each = differences.unbind(-2)

    def band_means(products: Tensor) -> Tensor:
        return products.mean(-1, keepdim=True) if members is None else products @ (members.T / members.sum(1))

    energies = [band_means(difference.square()) + ENERGY_FLOOR for difference in each]
    sizes = differences.abs().mean(-1)
    columns = [_context(guesses, exact), torch.log1p(4 * sizes).clamp(max=6), *map(_level, energies)]
    for first in range(CANDIDATES):
        for second in range(first):
            product = band_means(each[first] * each[second])
            columns.append(2 * product * energies[first].rsqrt() * energies[second].rsqrt())
            columns.append(_level((energies[first] + energies[second] - 2 * product).clamp(min=ENERGY_FLOOR)))
    if members is not None:
        columns += [torch.asinh(guesses.step.latents) / 2, torch.asinh(differences).flatten(-2)]
    return torch.cat(columns, -1), differences * (1 + sizes.square()).rsqrt()[..., None]


def _context(guesses: Guesses, exact: bool) -> Tensor:
    """The mask and the scale of tau here and on both sides, and distances in time."""
    (before, step, *ahead), ages = guesses.nearby, guesses.ages
    waits = torch.full_like(ages, 2 * LOOK_AHEAD_STEPS)
    for distance, later in reversed(list(enumerate(ahead, 1))):
        waits = waits.masked_fill(later.mask, distance)
    around = (before, step, ahead[0] if ahead else step)
    columns = [
        *(each.mask.float() * 2 - 1 for each in around),
        *(2 * each.scales.clamp(min=0.05).log() for each in around),
        ages.log1p(),
        waits.log(),
        4 * ages / (ages + waits),
        torch.full_like(ages, exact),
        torch.full_like(ages, 2 / step.latents.shape[-1] ** 0.5),  # few channels make the angles noisy
    ]
    return torch.stack(columns, -1)


def _level(energy: Tensor) -> Tensor:
    return (energy.log() / 3 + 1).clamp(max=4)
