"""The search on made-up curves, which can be as awkward as one likes."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adatok_cli.calibration.goals import Point
from adatok_cli.calibration.tau_search import TauSearch
from adatok_cli.core.coding import MAX_TAU
from adatok_cli.core.settings import Goal

DEFAULT = 0.035


def searched(kind, target, curve, first=DEFAULT):
    search = TauSearch(Goal(kind, target), DEFAULT)
    for tau in search.taus(first, search.kind.tolerance):
        search.add(Point(tau, *[curve(tau)] * 3))
        assert len(search.points) <= 30
    return search


@given(st.floats(-12, 6), st.floats(0.3, 3), st.sampled_from([0, 1e-6, DEFAULT, MAX_TAU]))
def test_a_smooth_curve_is_met_from_any_start(octaves, power, first):
    def curve(tau):
        return 2000 + 1e5 * (max(tau, 1e-6) / DEFAULT) ** -power

    search = searched("bitrate", target := curve(DEFAULT * 2**octaves), curve, first)
    assert search.best.bits_per_second == pytest.approx(target, rel=0.05)
    assert (search.failure, search.notices) == (None, ())
    assert len(search.points) <= 10


@pytest.mark.parametrize("knee", [1e-5, 0.03, 5, 2000])
def test_a_steep_drop_between_two_plateaus_is_found(knee):
    search = searched("keep_rate", 0.3, lambda tau: 0.5 - 0.45 * math.tanh(50 * (tau / knee - 1)))
    assert search.best.keep_rate == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    ("kind", "target", "high", "low", "taken"), [("bitrate", 5e4, 9e4, 2e4, 2e4), ("psnr", 40, 45, 36, 45)]
)
def test_at_a_jump_the_better_side_is_taken_with_a_notice(kind, target, high, low, taken):
    search = searched(kind, target, lambda tau: high if tau < 0.1 else low)
    assert (search.kind.of(search.best), search.failure) == (taken, None)
    assert "jumps" in search.notices[0]


def test_a_keep_rate_inside_a_jump_fails_and_names_both_sides():
    failure = searched("keep_rate", 0.5, lambda tau: 0.9 if tau < 0.1 else 0.1).failure
    assert "90.0% kept, with --tau 0.09999" in failure and "10.0% kept, with --tau 0.1" in failure


@pytest.mark.parametrize(("kind", "target", "value", "extreme"), [("bitrate", 1e6, 3e3, 0), ("psnr", 30, 60, MAX_TAU)])
def test_a_flat_curve_is_soon_followed_to_its_end(kind, target, value, extreme):
    search = searched(kind, target, lambda _: value)
    assert (search.best.tau, search.failure, len(search.notices)) == (extreme, None, 1)
    assert len(search.points) <= 4


@pytest.mark.parametrize(("kind", "target", "value", "extreme"), [("bitrate", 1e3, 3e3, MAX_TAU), ("psnr", 70, 60, 0)])
def test_it_fails_only_after_the_extreme_tau(kind, target, value, extreme):
    search = searched(kind, target, lambda _: value)
    assert extreme in search.points and "out of reach" in search.failure


def test_a_ragged_curve_is_tried_beside_a_near_miss():
    search = searched("psnr", 40, lambda tau: 40 if 0.1025 < tau < 0.1035 else 40.3 if tau < 0.1 else 39.7)
    assert search.lands
