"""The Latent Inpainting Transformer."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adatok_cli.core.torch_guards import pad
from adatok_cli.lit.attention import HISTORY_STEPS, attend_in_space, attend_in_time
from adatok_cli.lit.candidates import CANDIDATES
from adatok_cli.lit.features import Bands, feature_count

# Width, blocks, and the width inside each block's MLP.
SIZES = {"small": (64, 4, 128), "paper": (192, 6, 768)}
# Tokens along the side of a square that LIT takes as one. Under motion it has less to add, so it gets less time.
PATCH_TOKENS = {"last-kept": 1, "motion": 2}

# For each block, the keys and values of the last HISTORY_STEPS steps; None for spatial blocks and at a restart.
Memory = list[Tensor | None]


@dataclass(frozen=True)
class LitConfig:
    size: str  # a key of SIZES
    backbone_hash: str  # empty for a LIT that suits any backbone
    references: tuple[str, ...]
    bands: int
    raw_channels: int  # above 0 where it also reads and writes the channels' own values


class Block(nn.Module):
    def __init__(self, width: int, inner_width: int, *, temporal: bool) -> None:
        super().__init__()
        self.temporal = temporal
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.merge = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, inner_width), nn.ReLU(inplace=True), nn.Linear(inner_width, width)
        )

    def forward(self, tokens: Tensor, history: Tensor | None) -> tuple[Tensor, Tensor | None]:
        width = tokens.shape[-1]
        queries, pairs = self.project(tokens).split([width, 2 * width], -1)
        if self.temporal:
            pairs = pairs if history is None else torch.cat([history, pairs], 1)
            history = pairs[:, -HISTORY_STEPS:].clone()
        attend = attend_in_time if self.temporal else attend_in_space
        tokens = tokens + self.merge(attend(queries, *pairs.chunk(2, -1)))
        return tokens + self.mlp(tokens), history


class Lit(nn.Module):
    """Alternating spatial and temporal attention over token features, giving gates on each token's candidates."""

    def __init__(self, config: LitConfig) -> None:
        super().__init__()
        self.config = config
        width, depth, inner_width = SIZES[config.size]
        # The references offer different candidates, so each has its own way in and out of the shared blocks.
        self.embeddings, self.heads = nn.ModuleDict(), nn.ModuleDict()
        for reference in config.references:
            inputs = feature_count(reference, config.bands, config.raw_channels)
            outputs = CANDIDATES[reference] * config.bands + config.raw_channels
            self.embeddings[reference] = nn.Linear(inputs * PATCH_TOKENS[reference] ** 2, width)
            self.heads[reference] = head = nn.Linear(width, outputs * PATCH_TOKENS[reference] ** 2)
            # An untrained LIT copies, so training starts from the baseline that it has to beat.
            nn.init.zeros_(head.weight)
            nn.init.zeros_(head.bias)
        self.blocks = nn.ModuleList(Block(width, inner_width, temporal=index % 2 == 1) for index in range(depth))
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor, reference: str, memory: Memory | None = None) -> tuple[Tensor, Memory]:
        """[B, T, rows, columns, features] to outputs for `correction`, and the memory to pass with the next steps."""
        (rows, columns), side = features.shape[2:4], PATCH_TOKENS[reference]
        tokens = self.embeddings[reference](_join_patches(features, side))
        remembered = []
        for block, history in zip(self.blocks, memory or [None] * len(self.blocks), strict=True):
            tokens, history = block(tokens, history)
            remembered.append(history)
        return _split_patches(self.heads[reference](self.norm(tokens)), side)[:, :, :rows, :columns], remembered


def _join_patches(tokens: Tensor, side: int) -> Tensor:
    """[B, T, rows, columns, n] to [B, T, rows / side, columns / side, side * side * n], padded with zeros."""
    padded = pad(tokens, (0, 0, 0, -tokens.shape[3] % side, 0, -tokens.shape[2] % side))
    return padded.unflatten(3, (-1, side)).unflatten(2, (-1, side)).transpose(3, 4).flatten(4)


def _split_patches(patches: Tensor, side: int) -> Tensor:
    return patches.unflatten(4, (side, side, -1)).transpose(3, 4).flatten(4, 5).flatten(2, 3)


def correction(outputs: Tensor, differences: Tensor, reach: Tensor, bands: Bands, unit: float) -> Tensor:
    """What to add to the held latents, [..., channels], from outputs [..., n] and differences [K, ..., channels]."""
    count = len(differences) * len(bands.members)
    gates = (outputs[..., :count].unflatten(-1, (len(differences), -1)) * reach[..., None]).unbind(-2)
    values = outputs[..., count:]
    total = (gates[0] @ bands.members).mul_(differences[0])
    for gate, difference in zip(gates[1:], differences[1:], strict=True):
        total.addcmul_(gate @ bands.members, difference)
    return total + values * unit if values.shape[-1] else total


def within_bound(change: Tensor, mask: Tensor, tau: float) -> Tensor:
    """Use what exact storage proves: a kept token is right, and a dropped one is less than tau from its copy."""
    distance = change.abs().mean(-1, keepdim=True)
    return change * ((~mask[..., None]).to(change.dtype) * tau / distance.clamp(min=tau))
