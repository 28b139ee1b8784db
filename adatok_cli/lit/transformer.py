"""The transformer over tokens, which every way of using LIT shares."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adatok_cli.lit.attention import Tiling, attend_in_space, attend_in_time, turned_back
from adatok_cli.lit.config import MOST_EARLIER
from adatok_cli.lit.places import Places, rows_at


@dataclass(frozen=True)
class Past:
    """What tokens attend to in time, besides themselves."""

    tokens: Sequence[Tensor]  # [M, width] for each temporal block: those of steps that were done before
    earlier: Tensor  # [N, up to MOST_EARLIER], into those M followed by the N at hand
    are_consecutive: bool = False  # they go back a step at a time, which references do not


class Block(nn.Module):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__()
        self.norm, self.query, self.pair = nn.LayerNorm(width), nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner_width), nn.ReLU(inplace=True), nn.Linear(inner_width, width)
        )

    def finish(self, tokens: Tensor, attended: Tensor) -> Tensor:
        tokens = tokens + self.merge(attended)
        return tokens + self.mlp(tokens)


class SpatialBlock(Block):
    def forward(self, tokens: Tensor, tiling: Tiling) -> Tensor:
        normed = self.norm(tokens)
        keys, values = self.pair(normed).chunk(2, -1)
        return self.finish(tokens, attend_in_space(self.query(normed), keys, values, tiling))


class TemporalBlock(Block):
    def __init__(self, width: int, inner_width: int) -> None:
        super().__init__(width, inner_width)
        self.order = nn.Parameter(torch.randn(1 + MOST_EARLIER, 2 * width) / 10)  # tells the keys and values apart

    def forward(self, known: Tensor, seen: Tensor, are_consecutive: bool) -> Tensor:
        """The tokens at hand are the last of `known`, and `seen` [N, K] lists those that each attends to."""
        normed, count = self.norm(known), len(seen)
        pairs = rows_at(self.pair(normed), seen)
        keys, values = (pairs + self.order[: seen.shape[1]].to(pairs.dtype)).chunk(2, -1)
        keys = turned_back(keys) if are_consecutive else keys
        return self.finish(known[-count:], attend_in_time(self.query(normed[-count:]), keys, values))


class Transformer(nn.Module):
    """Spatial and temporal attention in turn."""

    def __init__(self, width: int, blocks: int, inner_width: int) -> None:
        super().__init__()
        self.width = width
        self.spatial = nn.ModuleList(SpatialBlock(width, inner_width) for _ in range(blocks // 2))
        self.temporal = nn.ModuleList(TemporalBlock(width, inner_width) for _ in range(blocks // 2))
        self.norm = nn.LayerNorm(width)

    def forward(self, tokens: Tensor, places: Places, past: Past) -> tuple[Tensor, list[Tensor]]:
        """[N, width] to the same, and the [M + N, width] that each temporal block knew, for a later `Past`."""
        tiling, known = Tiling.of(places, tokens.dtype), []
        seen = torch.cat([places.own[:, None] + len(past.tokens[0]), past.earlier], 1)
        for spatial, temporal, before in zip(self.spatial, self.temporal, past.tokens, strict=True):
            known.append(torch.cat([before.to(tokens.dtype), spatial(tokens, tiling)]))
            tokens = temporal(known[-1], seen, past.are_consecutive)
        return self.norm(tokens), known
