"""OmniTokenizer's VAE, for inference only. Tokens are [B, steps, rows, columns, width] throughout.

The released weights were trained with the oddities that the comments point out, so they have to stay.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

FRAME_STRIDE = 4
PIXEL_STRIDE = 8
WINDOW = 8  # side of a windowed block's windows, in tokens
LOGIT_SCALE = 8.0
ROPE_BASE = 10_000.0

Reach = Literal["frame", "window", "time"]  # what a token attends to


@dataclass(frozen=True)
class OmniSize:
    width: int
    head_width: int
    feed_width: int
    depth: int  # of each of the four transformers
    channels: int


class OmniNetwork(nn.Module):
    def __init__(self, size: OmniSize) -> None:
        super().__init__()
        patch = 3 * PIXEL_STRIDE**2
        self.embed_first = _embedding(patch, size.width)
        self.embed_rest = _embedding(patch * FRAME_STRIDE, size.width)
        self.encoder_spatial = Transformer(size, "frame", windowed=size.depth // 2)
        self.encoder_temporal = Transformer(size, "time")
        self.to_latents = nn.Linear(size.width, 2 * size.channels)  # means, then log variances
        self.from_latents = nn.Linear(size.channels, size.width)
        self.decoder_temporal = Transformer(size, "time")
        self.decoder_spatial = Transformer(size, "frame")
        self.draw_first = nn.Linear(size.width, patch)
        self.draw_rest = nn.Linear(size.width, patch * FRAME_STRIDE)

    def encode(self, pixels: Tensor) -> Tensor:
        """RGB [B, 3, 4k + 1, side, side] in -1 to 1 to the means [B, C, k + 1, rows, columns]."""
        pixels = pixels / 2  # its own range is -0.5 to 0.5
        first = self.embed_first(_to_patches(pixels[:, :, :1], 1))
        rest = self.embed_rest(_to_patches(pixels[:, :, 1:], FRAME_STRIDE))
        tokens = self.encoder_temporal(self.encoder_spatial(torch.cat([first, rest], 1)))
        return self.to_latents(tokens).chunk(2, -1)[0].movedim(-1, 1)

    def decode(self, latents: Tensor) -> Tensor:
        tokens = self.decoder_spatial(self.decoder_temporal(self.from_latents(latents.movedim(1, -1))))
        first = _from_patches(self.draw_first(tokens[:, :1]), 1)
        rest = _from_patches(self.draw_rest(tokens[:, 1:]), FRAME_STRIDE)
        return torch.cat([first, rest], 2) * 2


class Transformer(nn.Module):
    def __init__(self, size: OmniSize, reach: Reach, windowed: int = 0) -> None:
        super().__init__()
        plain = size.depth - windowed
        self.layers = nn.Sequential(*(Block(size, reach if index < plain else "window") for index in range(size.depth)))
        self.norm_out = nn.LayerNorm(size.width)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.norm_out(self.layers(tokens))


class Block(nn.Module):
    def __init__(self, size: OmniSize, reach: Reach) -> None:
        super().__init__()
        self.reach = reach
        if reach != "window":
            self.position = nn.Conv3d(size.width, size.width, 3, groups=size.width)
        self.attention = WindowAttention(size) if reach == "window" else Attention(size, reach)
        self.feed_norm = nn.LayerNorm(size.width)
        self.feed_in = nn.Linear(size.width, 2 * size.feed_width, bias=False)
        self.feed_out = nn.Linear(size.feed_width, size.width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.reach == "frame":
            tokens = tokens + self._convolve(tokens)
        elif self.reach == "time":
            # Oddity: tokens in (row, column, step) order are read as if they were in (step, row, column) order.
            time_last = tokens.movedim(1, 3)
            tokens = tokens + self._convolve(time_last.reshape(tokens.shape)).reshape(time_last.shape).movedim(3, 1)
        tokens = tokens + self.attention(tokens)
        values, gates = self.feed_in(self.feed_norm(tokens)).chunk(2, -1)
        return tokens + self.feed_out(values * functional.gelu(gates))

    def _convolve(self, tokens: Tensor) -> Tensor:
        return self.position(functional.pad(tokens.movedim(-1, 1), (1, 1, 1, 1, 2, 0))).movedim(1, -1)


class Attention(nn.Module):
    """Across a frame with rotary positions, or causally along time with none."""

    def __init__(self, size: OmniSize, reach: Reach) -> None:
        super().__init__()
        self.reach = reach
        self.head_width = size.head_width
        self.norm = nn.LayerNorm(size.width)
        self.to_q = nn.Linear(size.width, size.width, bias=False)
        self.to_kv = nn.Linear(size.width, 2 * size.width, bias=False)
        self.q_scale = nn.Parameter(torch.ones(size.head_width))
        self.k_scale = nn.Parameter(torch.ones(size.head_width))
        self.to_out = nn.Linear(size.width, size.width, bias=False)

    def forward(self, tokens: Tensor) -> Tensor:
        if self.reach == "time":
            time_last = tokens.movedim(1, 3)
            return self._attend(time_last.flatten(0, 2), None).reshape(time_last.shape).movedim(3, 1)
        angles = _rotary_angles(tokens.size(2), tokens.size(3), self.head_width).to(tokens)
        return self._attend(tokens.flatten(2, 3).flatten(0, 1), angles).reshape(tokens.shape)

    def _attend(self, sequences: Tensor, angles: Tensor | None) -> Tensor:
        # Oddity: only the queries are made from normalised tokens.
        parts = (self.to_q(self.norm(sequences)), *self.to_kv(sequences).chunk(2, -1))
        queries, keys, values = (_split_heads(part, self.head_width) for part in parts)
        if angles is not None:
            queries, keys = _rotate(queries, angles), _rotate(keys, angles)
        queries = functional.normalize(queries, dim=-1) * self.q_scale
        keys = functional.normalize(keys, dim=-1) * self.k_scale
        mixed = functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=self.reach == "time", scale=LOGIT_SCALE
        )
        return self.to_out(mixed.transpose(1, 2).flatten(2))


class WindowAttention(nn.Module):
    """Within fixed windows, with a learned bias for each offset between two tokens."""

    def __init__(self, size: OmniSize) -> None:
        super().__init__()
        self.head_width = size.head_width
        self.norm = nn.LayerNorm(size.width)
        self.qkv = nn.Linear(size.width, 3 * size.width, bias=False)
        self.proj = nn.Linear(size.width, size.width)
        heads = size.width // size.head_width
        self.relative_position_bias_table = nn.Parameter(torch.zeros((2 * WINDOW - 1) ** 2, heads))

    def forward(self, tokens: Tensor) -> Tensor:
        windows = self.norm(tokens).unflatten(3, (-1, WINDOW)).unflatten(2, (-1, WINDOW)).transpose(3, 4)
        parts = self.qkv(windows.flatten(4, 5).flatten(0, 3)).chunk(3, -1)
        queries, keys, values = (_split_heads(part, self.head_width) for part in parts)
        mixed = functional.scaled_dot_product_attention(queries, keys, values, self._bias())
        return self.proj(mixed.transpose(1, 2).flatten(2)).reshape(windows.shape).transpose(3, 4).reshape(tokens.shape)

    def _bias(self) -> Tensor:
        """Give [heads, tokens, tokens]."""
        index = torch.arange(WINDOW**2, device=self.relative_position_bias_table.device)
        down, across = (place[:, None] - place + WINDOW - 1 for place in (index // WINDOW, index % WINDOW))
        return self.relative_position_bias_table[down * (2 * WINDOW - 1) + across].movedim(-1, 0)


def _embedding(patch: int, width: int) -> nn.Module:
    return nn.Sequential(nn.LayerNorm(patch), nn.Linear(patch, width), nn.LayerNorm(width))


def _to_patches(pixels: Tensor, frames: int) -> Tensor:
    """[B, 3, T, H, W] to [B, steps, rows, columns, 3 * frames * 8 * 8]."""
    batch, colours, time, height, width = pixels.shape
    rows, columns = height // PIXEL_STRIDE, width // PIXEL_STRIDE
    split = pixels.reshape(batch, colours, time // frames, frames, rows, PIXEL_STRIDE, columns, PIXEL_STRIDE)
    return split.permute(0, 2, 4, 6, 1, 3, 5, 7).flatten(4)


def _from_patches(patches: Tensor, frames: int) -> Tensor:
    split = patches.unflatten(-1, (3, frames, PIXEL_STRIDE, PIXEL_STRIDE)).permute(0, 4, 1, 5, 2, 6, 3, 7)
    return split.flatten(6, 7).flatten(4, 5).flatten(2, 3)


def _split_heads(sequences: Tensor, head_width: int) -> Tensor:
    """[B, tokens, width] to [B, heads, tokens, head_width]."""
    return sequences.unflatten(-1, (-1, head_width)).transpose(1, 2)


def _rotary_angles(rows: int, columns: int, head_width: int) -> Tensor:
    """[tokens, head_width / 2]: pairs of channels turn with the column and with the row alternately."""
    index = torch.arange(rows * columns)
    frequencies = ROPE_BASE ** -(torch.arange(0, head_width, 4, dtype=torch.float32) / head_width)
    return (torch.stack([index % columns, index // columns], -1)[:, None] * frequencies[:, None]).flatten(1)


def _rotate(heads: Tensor, angles: Tensor) -> Tensor:
    even, odd = heads.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], -1).flatten(-2)
