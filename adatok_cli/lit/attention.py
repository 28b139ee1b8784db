"""LIT's two kinds of attention. Both slide with the token, so neither has window borders to leave seams at."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

from adatok_cli.lit.config import ABSENT, HEAD_WIDTH, RADIUS_TOKENS, ROPE_BASE, ROPE_FASTEST
from adatok_cli.lit.places import BORDER_TOKENS, Places, rows_at

TILE_TOKENS = 4  # queries share their gathered keys in tiles of this side; the result does not depend on it
MASKED = -1e4  # fits float16


@dataclass(frozen=True)
class Tiling:
    """Who attends to whom in space."""

    turns: Tensor  # [N, 2, HEAD_WIDTH]: the cosines and sines of 2D RoPE
    queries: Tensor  # [tiles, queries] entries
    keys: Tensor  # [tiles, keys] entries
    mask: Tensor  # [tiles, 1, queries, keys]
    results: Tensor  # [N]: where each entry is among all the tiles' queries

    @classmethod
    def of(cls, places: Places, dtype: torch.dtype) -> "Tiling":
        (_, rows, columns), (step, row, column) = places.grid, places.positions
        down, across, side = -(-rows // TILE_TOKENS), -(-columns // TILE_TOKENS), TILE_TOKENS + 2 * RADIUS_TOKENS
        first = BORDER_TOKENS - RADIUS_TOKENS
        halos = places.bordered[:, first:, first:].unfold(1, side, TILE_TOKENS).unfold(2, side, TILE_TOKENS)
        keys = halos[:, :down, :across].flatten(0, 2)
        tile = (step * down + row // TILE_TOKENS) * across + column // TILE_TOKENS
        if not places.fixed_shapes:
            occupied, tile = tile.unique(return_inverse=True)
            keys = keys[occupied]
        queries, keys = keys[:, RADIUS_TOKENS:-RADIUS_TOKENS, RADIUS_TOKENS:-RADIUS_TOKENS].flatten(1), keys.flatten(1)
        line = torch.arange(side, device=keys.device)
        near = (line[RADIUS_TOKENS:-RADIUS_TOKENS, None] - line).abs() <= RADIUS_TOKENS
        visible = (near[:, None, :, None] & near[:, None]).view(TILE_TOKENS**2, -1) & (keys != ABSENT)[:, None, None]
        results = (tile * TILE_TOKENS + row % TILE_TOKENS) * TILE_TOKENS + column % TILE_TOKENS
        turns = _turns(torch.stack([row, column], 1)).to(dtype)
        return cls(turns, _filled(queries, places), _filled(keys, places), (~visible).to(dtype) * MASKED, results)


def attend_in_space(queries: Tensor, keys: Tensor, values: Tensor, tiling: Tiling) -> Tensor:
    """Each token attends to those within RADIUS_TOKENS in its step. All are [N, width]."""

    def tiles(tokens: Tensor, index: Tensor) -> Tensor:
        return rows_at(tokens, index).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2)

    # For windows this small, plain products beat fused attention, and have none of its limits on the batch.
    scores = tiles(_rotate(queries, tiling.turns), tiling.queries) @ tiles(_rotate(keys, tiling.turns), tiling.keys).mT
    shares = torch.add(tiling.mask, scores, alpha=HEAD_WIDTH**-0.5).softmax(-1, scores.dtype)
    return rows_at((shares @ tiles(values, tiling.keys)).transpose(1, 2).flatten(2).flatten(0, 1), tiling.results)


def attend_in_time(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Each token [N, width] attends to a few of its own, [N, K, width]."""
    # Sums over short axes are slow on a CPU, so a product with this adds up each head, and spreads its share again.
    heads = torch.eye(keys.shape[-1] // HEAD_WIDTH, dtype=keys.dtype, device=keys.device)
    heads = heads[:, None].expand(-1, HEAD_WIDTH, -1).flatten(0, 1)
    shares = ((queries[:, None] * keys) @ (heads * HEAD_WIDTH**-0.5)).softmax(1, keys.dtype)
    return reduce(torch.add, (shares @ heads.T * values).unbind(1))


def turned_back(keys: Tensor) -> Tensor:
    """RoPE in time for keys [N, K, width] of which each is one step older than the one before."""
    count, lags, _ = keys.shape
    turns = _turns(-torch.arange(lags, device=keys.device)[:, None]).to(keys.dtype)
    return _rotate(keys.flatten(0, 1), turns.repeat(count, 1, 1)).view(keys.shape)


def _filled(entries: Tensor, places: Places) -> Tensor:
    """Any entry can stand for a masked one. If all took the same, a GPU would add their gradients one at a time."""
    stand_ins = torch.arange(entries.numel(), device=entries.device).view_as(entries) % len(places)
    return torch.where(entries == ABSENT, stand_ins, entries)


def _turns(positions: Tensor) -> Tensor:
    """RoPE for [N, axes] positions: the axes share a head equally."""
    per_axis = HEAD_WIDTH // 2 // positions.shape[1]
    frequencies = ROPE_FASTEST * ROPE_BASE ** -(torch.arange(per_axis, device=positions.device).float() / per_axis)
    angles = (positions[..., None] * frequencies).flatten(1)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos, -sin, sin], 1).unflatten(1, (2, -1))


def _rotate(tokens: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of values half a head apart."""
    heads = tokens.unflatten(-1, (-1, HEAD_WIDTH))
    return (heads * turns[:, :1] + heads.roll(HEAD_WIDTH // 2, -1) * turns[:, 1:]).flatten(1)
