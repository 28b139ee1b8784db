"""The range coder gives back what it was given, in about as many bits as its entropy."""

from functools import cache

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adatok_cli.kernels import range_coder


@cache
def compiled(inner):
    return numba.njit(inner.py_func)


@given(st.lists(st.integers(-range_coder.MAX_COUNT, range_coder.MAX_COUNT) | st.integers(-3, 3), max_size=200))
def test_numbers_survive_the_range_coder(numbers):
    code = compiled(range_coder.code_signed)
    encoder = range_coder.Model(np.zeros(12)).encoder(20 * len(numbers))
    for number in numbers:
        code(encoder, 0, 4, 8, 4, range_coder.MAX_COUNT, number)
    decoder = range_coder.Model(np.zeros(12)).decoder(range_coder.finish_encoding(encoder))
    assert [code(decoder, 0, 4, 8, 4, range_coder.MAX_COUNT, 0) for _ in numbers] == numbers


def test_the_range_coder_comes_close_to_the_entropy():
    bits = np.random.default_rng(0).random(20000) < 0.1
    encoder = range_coder.Model(np.zeros(3)).encoder(len(bits))
    for bit in bits:
        compiled(range_coder.code_bit)(encoder, 0, 1, 2, int(bit))
    entropy = -len(bits) * sum(share * np.log2(share) for share in (bits.mean(), 1 - bits.mean()))
    assert 8 * len(range_coder.finish_encoding(encoder)) == pytest.approx(entropy, rel=0.02)
