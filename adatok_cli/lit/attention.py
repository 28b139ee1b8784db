"""LIT's two kinds of attention. Both slide with the token, so neither has window borders to leave seams at."""

from functools import lru_cache

import torch
from torch import Tensor

from adatok_cli.core.torch_guards import attention

HEAD_WIDTH = 32
RADIUS_TOKENS = 2
HISTORY_STEPS = 3
TILE_TOKENS = 4  # queries share their gathered keys in tiles of this side; the result does not depend on it
ROPE_BASE = 16.0  # small, because no token is further than a few positions from one it attends to
MASKED = -1e4  # fits float16


def attend_in_space(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Each token attends to those within RADIUS_TOKENS in its step. All are [B, T, rows, columns, width]."""
    batch, steps, rows, columns, width = queries.shape
    turns, query_index, key_index, mask, place = _tiling(rows, columns, queries.device)

    def gather(tokens: Tensor, index: Tensor) -> Tensor:
        tiles = tokens.index_select(1, index.flatten()).view(-1, index.shape[1], width // HEAD_WIDTH, HEAD_WIDTH)
        return tiles.transpose(1, 2)

    queries, keys, values = (each.reshape(batch * steps, rows * columns, width) for each in (queries, keys, values))
    mixed = _attend(
        gather(_rotate(queries, turns), query_index),
        gather(_rotate(keys, turns), key_index),
        gather(values, key_index),
        mask.to(queries.dtype).repeat(batch * steps, 1, 1, 1),
    )
    mixed = mixed.transpose(1, 2).reshape(batch * steps, -1, width)
    return mixed.index_select(1, place).view(batch, steps, rows, columns, width)


def attend_in_time(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Each token attends to itself and the HISTORY_STEPS before it. Keys and values may begin earlier than queries."""
    batch, steps, rows, columns, width = queries.shape
    times = torch.arange(keys.shape[1], device=queries.device)
    turns = _turns(times[:, None])[:, None, None]
    lag = times[-steps:, None] - times

    def by_position(tokens: Tensor) -> Tensor:
        return tokens.movedim(1, 3).reshape(-1, tokens.shape[1], width // HEAD_WIDTH, HEAD_WIDTH).transpose(1, 2)

    mixed = _attend(
        by_position(_rotate(queries, turns[-steps:])),
        by_position(_rotate(keys, turns)),
        by_position(values),
        _mask((lag >= 0) & (lag <= HISTORY_STEPS)).to(queries.dtype),
    )
    return mixed.transpose(1, 2).reshape(batch, rows, columns, steps, width).movedim(3, 1)


def _attend(queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """Fused attention, but for bfloat16 on a CPU, where plain products of windows this small take a third the time."""
    if queries.is_cpu and queries.dtype == torch.bfloat16:
        return torch.add(mask, queries @ keys.mT, alpha=HEAD_WIDTH**-0.5).softmax(-1) @ values
    return attention(queries, keys, values, mask)


def _mask(visible: Tensor) -> Tensor:
    return (~visible).float() * MASKED


def _turns(positions: Tensor) -> Tensor:
    """RoPE for [N, axes] positions, as [N, 2, HEAD_WIDTH] cosines and sines: the axes share a head equally."""
    per_axis = HEAD_WIDTH // 2 // positions.shape[1]
    frequencies = 1.5 * ROPE_BASE ** -(torch.arange(per_axis, dtype=torch.float32, device=positions.device) / per_axis)
    angles = (positions[..., None] * frequencies).flatten(1).repeat(1, 2)
    return torch.stack([angles.cos(), angles.sin()], 1)


def _rotate(tokens: Tensor, turns: Tensor) -> Tensor:
    """Turn each pair of values half a head apart. A product swaps them several times faster than slicing does."""
    cos, sin = turns.to(tokens.dtype)[..., None, :].unbind(-3)
    heads = tokens.contiguous().unflatten(-1, (-1, HEAD_WIDTH))
    quarter_turn = torch.eye(HEAD_WIDTH, dtype=tokens.dtype, device=tokens.device).roll(HEAD_WIDTH // 2, 1)
    quarter_turn[HEAD_WIDTH // 2 :] *= -1
    return (heads @ quarter_turn).mul_(sin).addcmul_(heads, cos).flatten(-2)


@lru_cache(maxsize=4)
def _tiling(rows: int, columns: int, device: torch.device) -> tuple[Tensor, ...]:
    """RoPE turns, each tile's queries and keys as token indices, its mask, and each token's place among the tiles."""

    def square(start: int, stop: int) -> Tensor:
        return torch.cartesian_prod(torch.arange(start, stop), torch.arange(start, stop))

    def index(points: Tensor) -> Tensor:
        return points[..., 0].clamp(0, rows - 1) * columns + points[..., 1].clamp(0, columns - 1)

    def inside(points: Tensor) -> Tensor:
        return ((points >= 0) & (points < torch.tensor([rows, columns]))).all(-1)

    corners = torch.cartesian_prod(torch.arange(0, rows, TILE_TOKENS), torch.arange(0, columns, TILE_TOKENS))[:, None]
    tile, halo = square(0, TILE_TOKENS), square(-RADIUS_TOKENS, TILE_TOKENS + RADIUS_TOKENS)
    queries, keys = corners + tile, corners + halo
    visible = ((tile[:, None] - halo).abs().amax(-1) <= RADIUS_TOKENS) & inside(keys)[:, None]
    real = inside(queries).flatten().nonzero()[:, 0]
    place = real[index(queries).flatten()[real].argsort()]
    turns = _turns(torch.cartesian_prod(torch.arange(rows), torch.arange(columns)))
    tensors = turns, index(queries), index(keys), _mask(visible)[:, None], place
    return tuple(tensor.to(device) for tensor in tensors)
