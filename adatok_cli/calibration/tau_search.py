"""Which tau to try next for a goal, and what the trials come to. The caller runs the trials."""

import math
from collections.abc import Iterator
from itertools import count, filterfalse, pairwise

import numpy as np

from adatok_cli.calibration.goals import GOAL_KINDS, Point
from adatok_cli.core.coding import MAX_TAU
from adatok_cli.core.settings import Goal

# Over the default tau. Little changes beyond these, so only 0 and MAX_TAU are tried there at first.
_FINEST_FACTOR, _COARSEST_FACTOR = 2.0**-16, 2.0**8
_LONGEST_STRIDE_OCTAVES = 4
# A smooth curve is met by the first count. After that the search chases ripples, so the miss that will do grows, and by
# the second count it is the tolerance.
_PATIENCE_TRIALS = (4, 8)
_NEIGHBOUR_FACTORS = (0.99, 1.01, 0.97, 1.03, 0.94, 1.06)
_RIPPLE_TOLERANCES = 3


def rounded(tau: float) -> float:
    """As tau is printed, so that passing it to --tau gives the same file."""
    return float(f"{tau:.4g}")


class TauSearch:
    """Iterate over `taus`, and `add` what each one gives before taking the next."""

    def __init__(self, goal: Goal, default_tau: float, slope: float | None = None) -> None:
        self.kind, self._target, self._default_tau = GOAL_KINDS[goal.kind], goal.value, default_tau
        self._guessed_slope = slope or self.kind.slope
        self._finest, self._coarsest = (
            min(rounded(default_tau * factor), MAX_TAU) for factor in (_FINEST_FACTOR, _COARSEST_FACTOR)
        )
        self.points: dict[float, Point] = {}  # by tau, in the order tried

    def add(self, point: Point) -> None:
        self.points[point.tau] = point

    def taus(self, first: float, aim: float) -> Iterator[float]:
        """Until one misses by no more than `aim`, or after many by no more than the tolerance, or none is left."""
        if first not in self.points:
            yield first
        for tau in self._candidates():
            impatience = np.interp(len(self.points), _PATIENCE_TRIALS, (0, 1))
            enough = aim * (self.kind.tolerance / aim) ** impatience
            if self._distance(self.best) <= enough:
                return
            if tau not in self.points:
                yield tau

    @property
    def best(self) -> Point:
        """The nearest that lands, or else that beats the target, or else of all. Of equals, the last tried."""
        points = list(reversed(self.points.values()))
        return min([*filter(self._lands, points)] or [*filter(self._beats, points)] or points, key=self._distance)

    @property
    def lands(self) -> bool:
        return self._lands(self.best)

    @property
    def failure(self) -> str | None:
        """Why no tau will do, once the search has ended."""
        if self.lands or (self._beats(self.best) and (self.kind.settles or self._is_always_beaten())):
            return None
        wanted = f"{self.kind.words(self._target)} is out of reach"
        if self._beats(self.best):
            return f"{wanted}: {self._jump()}; ask for one of those"
        return f"{wanted}; the nearest is {self._words(self.best)}"

    @property
    def notices(self) -> tuple[str, ...]:
        """Says so where the best tau does better than was asked."""
        if self.lands or self.failure:
            return ()
        wanted = self.kind.words(self._target)
        if self._is_always_beaten():
            side = "above" if self.kind.is_quality else "under"
            return (f"stays {side} {wanted} at every tau above 0; the nearest is {self._words(self.best)}",)
        return (f"no tau was found for {wanted}: {self._jump()}; the first is taken",)

    def slope(self) -> float:
        """Of the straightened figure near the best tau, for a later search to start from."""
        tau, guess = self.best.tau, self.kind.slope
        others = [other for other in self.points if tau and other and 0.1 < abs(math.log2(other / tau)) < 3]
        if not others:
            return guess
        measured = self._slope_between(tau, min(others, key=lambda other: abs(math.log2(other / tau))))
        return min(max(measured, 4 * guess), guess / 4)

    def _candidates(self) -> Iterator[float]:
        narrowings = count()
        while True:
            bracket = self._bracket()
            tau = self._between(*bracket, next(narrowings)) if bracket else self._further()
            if tau in self.points:
                break
            yield tau
        # A small clip's curve is ragged, so a near miss may be a hit a little to one side.
        nearest = min(reversed(self.points.values()), key=self._distance)
        if bracket and self._distance(nearest) < _RIPPLE_TOLERANCES * self.kind.tolerance:
            yield from (min(rounded(nearest.tau * factor), MAX_TAU) for factor in _NEIGHBOUR_FACTORS)

    def _bracket(self) -> tuple[float, float] | None:
        """Two neighbouring taus with the target between their figures."""
        pairs = pairwise(sorted(self.points))
        return next(((low, high) for low, high in pairs if (self._excess(low) > 0) != (self._excess(high) > 0)), None)

    def _further(self) -> float:
        """Along the line through the last two trials, or where the curve is flat, to the next landmark."""
        rising = self._excess(next(iter(self.points))) > 0
        tau, *others = sorted(self.points, reverse=rising)
        landmarks = sorted({0.0, self._finest, self._default_tau, self._coarsest, float(MAX_TAU)}, reverse=not rising)
        ahead = [mark for mark in landmarks if (mark > tau if rising else mark < tau)]
        if not ahead:
            return tau
        if not tau or (tau >= self._coarsest if rising else tau <= self._finest):
            return ahead[0]
        slope = self._slope_between(tau, others[0]) if others and others[0] else self._guessed_slope
        stride = abs(self._excess(tau) / min(slope, self._guessed_slope / 100))
        if others and stride > 2 * _LONGEST_STRIDE_OCTAVES:
            if not 0.5 <= others[0] / tau <= 2:
                return ahead[0]
            stride = 1.5  # over so short a way, a ripple can hide the slope
        stride = min(max(stride, 0.01), _LONGEST_STRIDE_OCTAVES)
        return min(max(rounded(tau * 2 ** (stride if rising else -stride)), self._finest), self._coarsest)

    def _between(self, low: float, high: float, narrowings: int) -> float:
        """Where the line between them meets the target; ever nearer the middle, to make headway at a knee or a jump."""
        if not low:
            return self._finest
        margin = min(0.025 * 2**narrowings, 0.5)
        share = min(max(self._excess(low) / (self._excess(low) - self._excess(high)), margin), 1 - margin)
        tau = rounded(low * (high / low) ** share)
        return rounded(math.sqrt(low * high)) if tau in (low, high) else tau

    def _slope_between(self, tau: float, other: float) -> float:
        return (self._excess(other) - self._excess(tau)) / math.log2(other / tau)

    def _excess(self, tau: float) -> float:
        return self.kind.straightened(self.kind.of(self.points[tau])) - self.kind.straightened(self._target)

    def _miss(self, point: Point) -> float:
        return self.kind.miss(self.kind.of(point), self._target)

    def _distance(self, point: Point) -> float:
        return abs(self._miss(point))

    def _lands(self, point: Point) -> bool:
        return self._distance(point) <= self.kind.tolerance

    def _beats(self, point: Point) -> bool:
        return (self._miss(point) > 0) == self.kind.is_quality

    def _is_always_beaten(self) -> bool:
        """A tau of 0 does not count against that: it spends tokens on what has not changed at all."""
        return all(self._beats(point) for point in self.points.values() if point.tau or self.kind.is_quality)

    def _jump(self) -> str:
        short = min(filterfalse(self._beats, reversed(self.points.values())), key=self._distance)
        return f"the figure jumps, and the nearest are {self._words(self.best)}, and {self._words(short)}"

    def _words(self, point: Point) -> str:
        return f"{self.kind.words(self.kind.of(point))}, with --tau {point.tau:.4g}"
