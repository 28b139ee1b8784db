"""An adaptive binary range coder, all in integers.

Every `code_*` kernel works in both directions: it writes the value given when encoding, ignores it when decoding, and
returns the value either way. So each piece of syntax is written once, and the two sides cannot disagree.

Each bit names three contexts. Their weights add up to its log-odds, and each takes a gradient step afterwards. That
mixes the contexts without thinning out their statistics, as one joint context would.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from adatok_cli.kernels.compiling import hot, inner, kernel, unsigned

LOW, RANGE, POSITION, DECODING, RATE = range(5)  # of Coder.state
# Columns of Coder.model. Freshness adds to a context's rate until use wears it off. The two tallies count the zeros and
# ones of a first context, for the encoder's estimates.
WEIGHT, FRESHNESS, TALLIES = 0, 1, 2
DEFAULT_RATE = 48  # of 4096
FRESHNESS_SHIFT, AGEING_SHIFT = 12, 26
LOGIT_LIMIT = 704  # in 64ths


def _probabilities() -> np.ndarray:
    """The logistic function in 65536ths, from integers alone so that every platform has the same table."""
    odds, upper = 1 << 32, []
    for _ in range(LOGIT_LIMIT + 1):
        upper.append((odds << 16) // (odds + (1 << 32)))
        odds = (odds * 4362603189) >> 32  # e^(1/64)
    return np.array([65536 - value for value in upper[:0:-1]] + upper, np.int32)


PROBABILITIES = _probabilities()
# A count is a bucket in unary, then its place in the bucket as raw bits: 0, 1, 2, 3, 4-5, 6-7, 8-11, 12-15, ...
BUCKET_BITS = np.array([0, 0, *(bucket // 2 for bucket in range(46))], np.int64)
BUCKET_STARTS = np.concatenate([[0], np.cumsum(1 << BUCKET_BITS)])
MAX_COUNT = int(BUCKET_STARTS[-1]) - 1


class Contexts:
    """Hands out the rows of one model."""

    def __init__(self) -> None:
        self.count = 0
        self.version_1: list[range] = []  # the rows that format version 1 has, in the order of its priors

    def add(self, *shape: int, version_1: int | None = None) -> int:
        """A table of rows. Version 1 has them all, or as many along the first axis as `version_1` says."""
        first = self.count
        self.count += math.prod(shape)
        self.version_1.append(
            range(first, self.count if version_1 is None else first + version_1 * math.prod(shape[1:]))
        )
        return first


class Coder(NamedTuple):
    state: np.ndarray  # int64
    model: np.ndarray  # a Model's rows
    data: np.ndarray  # uint8


class Model:
    """The contexts of one stream. They adapt as bits are coded, and carry from one span to the next."""

    def __init__(self, weights: np.ndarray, rate: int = DEFAULT_RATE, early_rate: int = 0) -> None:
        """A context begins with `early_rate` on top of `rate`, and loses it with use."""
        self.rows = np.zeros((len(weights), 4), np.int32)
        self.rows[:, FRESHNESS] = early_rate << FRESHNESS_SHIFT
        self.rows[:, WEIGHT] = weights  # in 65536ths
        self.rate = rate

    def copy(self) -> "Model":
        twin = copy.copy(self)
        twin.rows = self.rows.copy()
        return twin

    def encoder(self, most_bytes: int) -> Coder:
        return Coder(np.array([0, 1 << 32, 0, 0, self.rate], np.int64), self.rows, np.empty(most_bytes + 8, np.uint8))

    def continuing(self, coder: Coder) -> Coder:
        """The same stream, with these contexts."""
        return coder._replace(model=self.rows)

    def decoder(self, data: bytes) -> Coder:
        state = np.array([int.from_bytes(data[:4].ljust(4, b"\0")), 1 << 32, 4, 1, self.rate], np.int64)
        return Coder(state, self.rows, np.frombuffer(bytearray(data), np.uint8))


def bits_written(coder: Coder) -> float:
    return float(8 * coder.state[POSITION] + 32 - math.log2(coder.state[RANGE]))


def finish_encoding(coder: Coder) -> bytes:
    _flush(coder)
    if coder.state[POSITION] > len(coder.data):
        raise OverflowError("the range coder's buffer was too small")
    return coder.data[: coder.state[POSITION]].tobytes().rstrip(b"\0")  # the decoder reads zeros past the end


@inner
def _shift_byte(coder: Coder) -> None:
    state, data = coder.state, coder.data
    low, position = state[LOW], state[POSITION]
    if state[DECODING]:
        state[LOW] = (low << 8) | (data[position] if position < len(data) else 0)
    elif position < len(data):
        data[position] = (low >> 24) & 255
        carry = low >> 32
        while carry:
            position -= 1
            carry += data[position]
            data[position] = carry & 255
            carry >>= 8
        state[LOW] = (low & 0xFFFFFF) << 8
    state[POSITION] += 1
    state[RANGE] <<= 8


@kernel
def _flush(coder: Coder) -> None:
    coder.state[LOW] += 0xFFFFFF  # the range is at least this wide, so one byte lands inside it
    _shift_byte(coder)


@hot
def _code_with(coder: Coder, probability_of_one: int, bit: int) -> int:
    state = coder.state
    low, width = state[LOW], state[RANGE]
    split = (width * probability_of_one) >> 16
    if state[DECODING]:
        bit = int(low < split)
        state[LOW] = low - (split & (bit - 1))
    else:
        state[LOW] = low + (split & (bit - 1))
    state[RANGE] = split if bit else width - split
    while state[RANGE] < (1 << 24):
        _shift_byte(coder)
    return bit


@hot
def code_bit(coder: Coder, a: int, b: int, c: int, bit: int) -> int:
    model = coder.model
    logit = (model[unsigned(a), WEIGHT] + model[unsigned(b), WEIGHT] + model[unsigned(c), WEIGHT]) >> 10
    probability = PROBABILITIES[unsigned(min(max(logit, -LOGIT_LIMIT), LOGIT_LIMIT) + LOGIT_LIMIT)]
    bit = _code_with(coder, probability, bit)
    surprise, rate = (bit << 16) - probability, coder.state[RATE]
    for row in (unsigned(a), unsigned(b), unsigned(c)):
        freshness = model[row, FRESHNESS]
        model[row, WEIGHT] += (surprise * (rate + (freshness >> FRESHNESS_SHIFT)) + 2048) >> 12
        model[row, FRESHNESS] = freshness - ((freshness * freshness) >> AGEING_SHIFT)
    model[unsigned(a), unsigned(TALLIES + bit)] += 1
    return bit


@inner
def code_raw(coder: Coder, bit_count: int, value: int) -> int:
    result = 0
    for place in range(bit_count - 1, -1, -1):
        result |= _code_with(coder, 1 << 15, (value >> place) & 1) << place
    return result


@inner
def code_count(coder: Coder, a: int, b: int, c: int, bins: int, most: int, value: int) -> int:
    """A number from 0 to `most`. Each context is the first of `bins` rows, of which the last serves all later bits."""
    return code_count_from(coder, 0, a, b, c, bins, most, value)


@hot
def code_count_from(coder: Coder, bucket: int, a: int, b: int, c: int, bins: int, most: int, value: int) -> int:
    """The rest of a count that is known to lie in `bucket` or a later one."""
    while BUCKET_STARTS[bucket + 1] <= most:
        row = min(bucket, bins - 1)
        if not code_bit(coder, a + row, b + row, c + row, int(value >= BUCKET_STARTS[bucket + 1])):
            break
        bucket += 1
    start = BUCKET_STARTS[bucket]
    return min(start + code_raw(coder, BUCKET_BITS[bucket], value - start), most) if bucket > 3 else start


@inner
def code_signed(coder: Coder, a: int, b: int, c: int, bins: int, most: int, value: int) -> int:
    magnitude = code_count(coder, a, b, c, bins, most, abs(value))
    return -magnitude if magnitude and code_raw(coder, 1, int(value < 0)) else magnitude


@hot
def count_bits(bits: np.ndarray, a: int, bins: int, most: int, value: int) -> float:
    """What `code_count` would spend, from the first context's typical costs `bits` [contexts, 2]."""
    cost, bucket = 0.0, 0
    while BUCKET_STARTS[bucket + 1] <= most:
        if value < BUCKET_STARTS[bucket + 1]:
            return cost + bits[a + min(bucket, bins - 1), 0] + BUCKET_BITS[bucket]
        cost += bits[a + min(bucket, bins - 1), 1]
        bucket += 1
    return cost + BUCKET_BITS[bucket]
