"""Finds the tau that gives a keep rate, a PSNR or a bit rate over one clip or many, in few encodes."""

import math
import operator
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.container.header import Goal
from adatok_cli.encoder import EncodeSettings
from adatok_cli.errors import UsageError, blaming
from adatok_cli.fingerprint import source_size
from adatok_cli.replay import LatentStore
from adatok_cli.sampling import Estimate, SampledClip

Item = TypeVar("Item")
Result = TypeVar("Result")

_RANGE_OCTAVES = 8  # tau is tried this far either side of the backbone's default
_LONGEST_STRIDE_OCTAVES = 4
_FINEST_OCTAVES = 0.01
_MOST_TRIALS = 12
_SWEEP_OCTAVES = range(-3, 5)


@dataclass(frozen=True)
class Point:
    tau: float
    keep_rate: float
    psnr_db: float | None  # decoding is dearer than encoding, so it is measured only for a PSNR goal or a sweep
    bits_per_second: float  # of the files, sound included


@dataclass(frozen=True)
class Calibration:
    chosen: Point  # the nearest to the goal
    reached: bool
    points: tuple[Point, ...]  # by rising tau
    sampled_frames: int
    total_frames: int
    source_bytes: int
    estimated_bytes: int
    estimated_encode_seconds: float
    notices: tuple[str, ...]

    @property
    def tau(self) -> float:
        return self.chosen.tau


class _Measure(NamedTuple):
    """One kind of goal. Each falls as tau rises."""

    of: Callable[[Point], float]
    straightened: Callable[[float], float]  # about linear in the logarithm of tau
    slope: float  # of that, for each doubling of tau: only a first guess
    miss: Callable[[float, float], float]  # of a value from the goal
    aim: float  # the search ends at a miss this small
    accepted: tuple[float, float]  # more quality or fewer bits than were asked for is no failure
    figure: str  # the field of an Estimate that decides it
    sampling_error: float
    most_sampled_share: float


_MEASURES = {
    "keep_rate": _Measure(
        of=lambda point: point.keep_rate,
        straightened=lambda share: math.log((share + 0.002) / (1.002 - share)),
        slope=-0.9,
        miss=operator.sub,
        aim=0.005,
        accepted=(-0.02, 0.02),
        figure="keep_rate",
        sampling_error=0.007,
        most_sampled_share=1,
    ),
    "psnr": _Measure(
        of=lambda point: point.psnr_db or 0,
        straightened=float,
        slope=-3.8,
        miss=operator.sub,
        aim=0.1,
        accepted=(-0.25, math.inf),
        figure="noise",
        sampling_error=0.05,  # 0.2 dB
        most_sampled_share=0.05,
    ),
    "bitrate": _Measure(
        of=lambda point: point.bits_per_second,
        straightened=math.log,
        slope=-0.75,
        miss=lambda value, goal: value / goal - 1,
        aim=0.02,
        accepted=(-math.inf, 0.05),
        figure="bytes",
        sampling_error=0.04,
        most_sampled_share=0.15,
    ),
}


def calibrate(
    sources: Sequence[Path],
    goal: Goal,
    settings: EncodeSettings,
    *,
    sweep: bool = False,
    progress: Callable[[Point], None] | None = None,
) -> Calibration:
    """One tau for all the sources together. `sweep` adds points across the useful range, all with their PSNR."""
    if not sources:
        raise UsageError("there is no clip to calibrate on; give at least one")
    with tempfile.TemporaryFile() as file:
        search = _Search(sources, goal, settings, LatentStore(file), sweep or goal.kind == "psnr", progress)
        search.converge(0)
        if search.widen():
            search.converge(search.best())
        if goal.kind == "keep_rate" and all(search.miss(octaves) < -search.measure.aim for octaves in search.tried):
            search.point(-math.inf)  # only a tau of 0 keeps the tokens that do not change at all
        for octaves in _SWEEP_OCTAVES if sweep else ():
            if min(abs(octaves - other) for other in search.tried) > 0.3:
                search.point(octaves)
    best, estimates = search.best(), search.estimates(search.best())
    return Calibration(
        chosen=search.point(best),
        reached=search.is_accepted(best),
        points=tuple(map(search.point, sorted(search.tried))),
        sampled_frames=round(sum(estimate.sampled_frames for estimate in estimates)),
        total_frames=round(sum(estimate.frames for estimate in estimates)),
        source_bytes=sum(map(source_size, sources)),
        estimated_bytes=round(sum(estimate.bytes for estimate in estimates)),
        estimated_encode_seconds=sum(estimate.encode_seconds for estimate in estimates),
        notices=tuple(dict.fromkeys(notice for clip in search.clips for notice in clip.notices)),
    )


class _Search:
    """Taus are in octaves from the backbone's default. The clips remember them, so only a new one costs an encode."""

    def __init__(
        self,
        sources: Sequence[Path],
        goal: Goal,
        settings: EncodeSettings,
        store: LatentStore,
        with_psnr: bool,
        progress: Callable[[Point], None] | None,
    ) -> None:
        backbone = load_backbone(settings.backbone, settings.device)
        settings.coding(backbone)  # refuses bad settings before any clip is read
        self._sources, self._goal, self._progress = sources, goal.value, progress
        self._default_tau, self.measure = backbone.spec.default_tau, _MEASURES[goal.kind]
        self.tried: list[float] = []
        windows = min(max(32 // len(sources), 2), 8)  # in a large set, the clips' errors cancel
        self.clips = self._each(
            sources,
            lambda source: SampledClip(source, settings, backbone, store, least_windows=windows, with_psnr=with_psnr),
        )

    def converge(self, octaves: float) -> None:
        """Try taus until one is close enough or none can be."""
        straightened = self.measure.straightened
        for _ in range(_MOST_TRIALS):
            if abs(self.miss(octaves)) <= self.measure.aim:
                return
            excesses = {
                at: straightened(self.measure.of(self.point(at))) - straightened(self._goal) for at in self.tried
            }
            octaves = min(max(_next_octaves(excesses, self.measure.slope), -_RANGE_OCTAVES), _RANGE_OCTAVES)
            if min(abs(octaves - other) for other in self.tried) < _FINEST_OCTAVES / 10:
                return

    def widen(self) -> bool:
        measure, tau = self.measure, self._tau(self.best())
        error = measure.sampling_error * math.sqrt(len(self.clips))
        return any(
            self._each(self.clips, lambda clip: clip.widen(tau, measure.figure, error, measure.most_sampled_share))
        )

    def best(self) -> float:
        return min(self.tried, key=lambda octaves: (not self.is_accepted(octaves), abs(self.miss(octaves))))

    def is_accepted(self, octaves: float) -> bool:
        return self.measure.accepted[0] <= self.miss(octaves) <= self.measure.accepted[1]

    def miss(self, octaves: float) -> float:
        return self.measure.miss(self.measure.of(self.point(octaves)), self._goal)

    def point(self, octaves: float) -> Point:
        point = _pooled(self._tau(octaves), self.estimates(octaves))
        if octaves not in self.tried:
            self.tried.append(octaves)
            if self._progress:
                self._progress(point)
        return point

    def estimates(self, octaves: float) -> list[Estimate]:
        return self._each(self.clips, lambda clip: clip.estimate(self._tau(octaves)))

    def _tau(self, octaves: float) -> float:
        return float(f"{self._default_tau * 2**octaves:.4g}")

    def _each(self, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
        results = []
        for source, item in zip(self._sources, items, strict=True):
            with blaming(source if len(items) > 1 else None):
                results.append(work(item))
        return results


def _next_octaves(excesses: dict[float, float], guessed_slope: float) -> float:
    """Where the line through the two nearest trials meets the goal."""
    trials = sorted(excesses.items())
    for (low, above), (high, below) in pairwise(trials):
        if above > 0 >= below:
            # Staying off the ends makes headway where the curve has a knee or a jump.
            share = min(max(above / (above - below), 0.05), 0.95) if len(trials) < 8 else 0.5
            return low + share * (high - low) if high - low > _FINEST_OCTAVES else low
    nearest = trials[::-1] if trials[-1][1] > 0 else trials
    octaves, excess = nearest[0]
    slope = (nearest[1][1] - excess) / (nearest[1][0] - octaves) if nearest[1:] else guessed_slope
    stride = -excess / min(slope, guessed_slope / 100)
    return octaves + min(max(stride, -_LONGEST_STRIDE_OCTAVES), _LONGEST_STRIDE_OCTAVES)


def _pooled(tau: float, estimates: list[Estimate]) -> Point:
    """Tokens and bits are summed over the clips; their PSNRs are averaged by length."""
    keep_rates, sizes, noises, tokens, frames, seconds, *_ = np.array(estimates).T
    psnr_db = float(np.average(-10 * np.log10(noises), weights=frames))
    keep_rate = float(np.average(keep_rates, weights=tokens))
    return Point(tau, keep_rate, None if math.isnan(psnr_db) else psnr_db, float(8 * sizes.sum() / seconds.sum()))
