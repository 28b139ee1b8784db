"""A short, seeded stand-in for the fuzzer, which also keeps its targets working."""

import random

import pytest
from fuzz_targets import is_refused, seeds


@pytest.fixture(scope="module")
def valid():
    return list(seeds())


def test_the_seeds_are_valid(valid):
    assert not any(is_refused(*seed) for seed in valid)


def test_changes_behind_the_checksums_are_decoded_or_refused_cleanly(valid):
    chance, refused = random.Random(0), 0
    for target, seed in valid * 15:
        data = bytearray(seed)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(min(len(data), chance.choice([200, 10**6])))] = chance.randrange(256)
        refused += is_refused(target, bytes(data))
    assert 0 < refused < 15 * len(valid)
