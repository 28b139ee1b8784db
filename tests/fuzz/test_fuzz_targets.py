"""A short, seeded stand-in for the fuzzer, which also keeps its targets working."""

import random

import pytest
from fuzz_targets import TARGETS, seeds

from adatok_cli.errors import AdatokError


@pytest.fixture(scope="module")
def valid():
    return list(seeds())


def is_refused(data):
    try:
        TARGETS[data[0]](data[1:])
    except AdatokError:
        return True
    return False


def test_the_seeds_are_valid(valid):
    assert not any(map(is_refused, valid))


def test_changes_behind_the_checksums_are_decoded_or_refused_cleanly(valid):
    chance, refused = random.Random(0), 0
    for seed in valid * 15:
        data = bytearray(seed)
        for _ in range(chance.randint(1, 3)):
            data[chance.randrange(1, min(len(data), chance.choice([200, 10**6])))] = chance.randrange(256)
        refused += is_refused(bytes(data))
    assert 0 < refused < 15 * len(valid)
