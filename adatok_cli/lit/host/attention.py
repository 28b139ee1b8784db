"""`Transformer` for mending, on arrays of [a multiple of ROWS, width] float32."""

from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import kernel
from adatok_cli.kernels.floats import LANES, filled, get, put, summed
from adatok_cli.kernels.matrices import Matrices, product
from adatok_cli.kernels.simd import scratch
from adatok_cli.lit.config import ABSENT, HEAD_WIDTH, RADIUS_TOKENS, ROPE_BASE, ROPE_FASTEST

_MOST_SEEN = (2 * RADIUS_TOKENS + 1) ** 2
_ROPE_FREQUENCIES = ROPE_FASTEST * ROPE_BASE ** -np.linspace(0, 1, HEAD_WIDTH // 4, endpoint=False, dtype=np.float32)
_NORM_EPSILON = 1e-5  # torch's


class Block(NamedTuple):
    """The weights of each norm are folded into the matrices that follow it."""

    query: Matrices
    pair: Matrices
    merge: Matrices
    inner: Matrices
    outer: Matrices
    order: np.ndarray | None  # [3, 2 width] in a temporal block


def transform(
    blocks: list[Block], tokens: np.ndarray, positions: np.ndarray, nearby: np.ndarray, forebears: np.ndarray
) -> np.ndarray:
    """`positions` are [N, row or column], `nearby` [N, _MOST_SEEN] entries, and `forebears` [2, N, width]."""
    count, width = tokens.shape
    angles = (positions.astype(np.float32)[..., None] * _ROPE_FREQUENCIES).reshape(count, -1)
    cosines, sines, earlier = np.cos(angles), np.sin(angles), normed(forebears.reshape(-1, width))
    for block in blocks:
        own = normed(tokens)
        queries, pairs, seen = product(own, block.query), product(own, block.pair), nearby
        if block.order is None:
            for turned in (queries, pairs):
                _rotate(turned, width, cosines, sines)
        else:
            pairs = np.concatenate([pairs, product(earlier, block.pair)])
            pairs.reshape(3, count, -1)[:] += block.order[:, None]
            seen = np.arange(count)[:, None] + np.arange(3) * count
        _attend(queries, pairs, seen, own)
        tokens = tokens + product(own, block.merge)
        tokens += product(np.maximum(product(normed(tokens), block.inner), 0), block.outer)
    return normed(tokens)


def normed(tokens: np.ndarray) -> np.ndarray:
    out = np.empty_like(tokens)
    _normalise(tokens, out)
    return out


@kernel
def _normalise(tokens: np.ndarray, out: np.ndarray) -> None:
    width = tokens.shape[1]
    for start in range(0, tokens.size, width):
        total = squares = filled(0)
        for at in range(start, start + width, LANES):
            total = total + get(tokens, at)
        mean = summed(total) / width
        for at in range(start, start + width, LANES):
            squares = squares + (get(tokens, at) - mean) * (get(tokens, at) - mean)
        scale = 1 / np.sqrt(summed(squares) / width + _NORM_EPSILON)
        for at in range(start, start + width, LANES):
            put(out, at, (get(tokens, at) - mean) * scale)


@kernel
def _rotate(tokens: np.ndarray, width: int, cosines: np.ndarray, sines: np.ndarray) -> None:
    """RoPE on the first `width` values of each row. A head is two vectors."""
    for token in range(len(tokens)):
        cosine, sine = get(cosines, token * LANES), get(sines, token * LANES)
        for at in range(token * tokens.shape[1], token * tokens.shape[1] + width, HEAD_WIDTH):
            first, second = get(tokens, at), get(tokens, at + LANES)
            put(tokens, at, first * cosine - second * sine)
            put(tokens, at + LANES, second * cosine + first * sine)


@kernel
def _attend(queries: np.ndarray, pairs: np.ndarray, seen: np.ndarray, out: np.ndarray) -> None:
    """Each row of `pairs` is a key and then a value."""
    width, scores = queries.shape[1], scratch(np.float32, _MOST_SEEN)
    for token in range(len(queries)):
        for head in range(0, width, HEAD_WIDTH):
            at, best, total = token * width + head, np.float32(-np.inf), np.float32(0)
            for place in range(seen.shape[1]):
                if seen[token, place] != ABSENT:
                    key = 2 * width * seen[token, place] + head
                    products = get(queries, at) * get(pairs, key) + get(queries, at + LANES) * get(pairs, key + LANES)
                    scores[place] = summed(products) * np.float32(HEAD_WIDTH**-0.5)
                    best = max(best, scores[place])
            first = second = filled(0)
            for place in range(seen.shape[1]):
                if seen[token, place] != ABSENT:
                    value, share = (2 * seen[token, place] + 1) * width + head, np.exp(scores[place] - best)
                    first, second = first + get(pairs, value) * share, second + get(pairs, value + LANES) * share
                    total += share
            put(out, at, first / total)
            put(out, at + LANES, second / total)
