"""LIT's way into and out of the transformer for tokens that are a pretrained backbone's latents."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from adatok_cli.lit.candidates import CANDIDATES
from adatok_cli.lit.config import ABSENT
from adatok_cli.lit.features import band_members, feature_count
from adatok_cli.lit.places import Places, rows_at

GLIMPSE_WIDTH = 32  # what a token is shown of each of its eight neighbours, before any attention


class LatentHead(nn.Module):
    """Gates each band of each candidate. Given the backbone's `channels`, it reads and writes their values too."""

    def __init__(self, channels: int, token_width: int) -> None:
        super().__init__()
        self.channels, self.bands = channels, len(band_members(channels))
        features = feature_count(channels)
        self.embed, self.glimpse = nn.Linear(features, token_width), nn.Linear(features, GLIMPSE_WIDTH)
        self.embed_around = nn.Linear(9 * GLIMPSE_WIDTH, token_width, bias=False)
        self.gate = nn.Linear(token_width, CANDIDATES * self.bands + channels)
        self.members: Tensor
        self.register_buffer("members", band_members(channels), persistent=False)
        # An untrained LIT copies, so training starts from the baseline that it has to beat.
        nn.init.zeros_(self.gate.weight)
        nn.init.zeros_(self.gate.bias)

    def forward(
        self, features: Tensor, differences: Tensor, places: Places, attend: Callable[[Tensor], Tensor], gain: float
    ) -> Tensor:
        """What to add to each token, [N, channels] float32, from [N, features] and [N, CANDIDATES, channels].

        The differences and the result are in units; `gain` scales the values that it writes itself.
        """
        features, absent = features.to(self.embed.weight.dtype), places.around == ABSENT
        around = rows_at(self.glimpse(features), torch.where(absent, places.own[:, None], places.around))
        tokens = attend(self.embed(features) + self.embed_around((around * ~absent[..., None]).flatten(1)))
        gates, values = self.gate(tokens).split([CANDIDATES * self.bands, self.channels], -1)
        change = ((gates.unflatten(-1, (CANDIDATES, -1)) @ self.members).float() * differences).sum(1)
        return change + values.float() * gain if self.channels else change
