"""Finds the tau that gives a keep rate, a PSNR or a bit rate over one clip or many, in few encodes."""

import math
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from adatok_cli.backbones import load_backbone
from adatok_cli.container.header import Goal
from adatok_cli.encoder import EncodeSettings
from adatok_cli.errors import AdatokError, UsageError
from adatok_cli.fingerprint import source_size
from adatok_cli.sampling import Estimate, LatentStore, SampledClip

RANGE_OCTAVES = 8  # tau is tried this far either side of the backbone's default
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


def _logit(share: float) -> float:
    return math.log((share + 0.002) / (1.002 - share))


_MEASURES = {
    "keep_rate": _Measure(lambda point: point.keep_rate, _logit, -0.9, lambda a, b: a - b, 0.005, (-0.02, 0.02)),
    "psnr": _Measure(lambda point: point.psnr_db or 0, float, -3.8, lambda a, b: a - b, 0.1, (-0.25, math.inf)),
    "bitrate": _Measure(
        lambda point: point.bits_per_second, math.log, -0.75, lambda a, b: a / b - 1, 0.02, (-math.inf, 0.05)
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
    backbone = load_backbone(settings.backbone, settings.device)
    settings.coding(backbone)  # refuses bad settings before any clip is read
    default_tau, measure = backbone.spec.default_tau, _MEASURES[goal.kind]
    least_windows = min(8, math.ceil(32 / len(sources)))  # in a large set, the clips' errors cancel
    trials: dict[Point, list[Estimate]] = {}
    with tempfile.TemporaryFile() as file:
        store, clips = LatentStore(file), []
        for source in sources:
            with _naming(source, sources):
                clips.append(SampledClip(source, settings, backbone, store, least_windows))

        def attempt(octaves: float) -> Point:
            tau, estimates = float(f"{default_tau * 2**octaves:.4g}"), []
            for source, clip in zip(sources, clips, strict=True):
                with _naming(source, sources):
                    estimates.append(clip.estimate(tau, with_psnr=sweep or goal.kind == "psnr"))
            trials[point := _pooled(tau, estimates)] = estimates
            if progress:
                progress(point)
            return point

        tried = _search(attempt, measure, goal.value)
        if goal.kind == "keep_rate" and all(point.keep_rate < goal.value - measure.aim for point in trials):
            attempt(-math.inf)  # only a tau of 0 keeps the tokens that do not change at all
        for octaves in _SWEEP_OCTAVES if sweep else ():
            if min(abs(octaves - other) for other in tried) > 0.3:
                attempt(octaves)

    def miss(point: Point) -> float:
        return measure.miss(measure.of(point), goal.value)

    def is_accepted(point: Point) -> bool:
        return measure.accepted[0] <= miss(point) <= measure.accepted[1]

    chosen = min(trials, key=lambda point: (not is_accepted(point), abs(miss(point))))
    return Calibration(
        chosen=chosen,
        reached=is_accepted(chosen),
        points=tuple(sorted(trials, key=lambda point: point.tau)),
        sampled_frames=sum(estimate.sampled_frames for estimate in trials[chosen]),
        total_frames=round(sum(estimate.frames for estimate in trials[chosen])),
        source_bytes=sum(map(source_size, sources)),
        estimated_bytes=round(sum(estimate.bytes for estimate in trials[chosen])),
        estimated_encode_seconds=sum(estimate.encode_seconds for estimate in trials[chosen]),
        notices=tuple(dict.fromkeys(notice for clip in clips for notice in clip.notices)),
    )


def _search(attempt: Callable[[float], Point], measure: _Measure, goal: float) -> list[float]:
    """Try taus, in octaves from the default, until one is close enough or none can be. Gives those tried."""
    excesses: dict[float, float] = {}
    octaves = 0.0
    while len(excesses) < _MOST_TRIALS:
        value = measure.of(attempt(octaves))
        excesses[octaves] = measure.straightened(value) - measure.straightened(goal)
        if abs(measure.miss(value, goal)) <= measure.aim:
            break
        octaves = min(max(_next_octaves(excesses, measure.slope), -RANGE_OCTAVES), RANGE_OCTAVES)
        if min(abs(octaves - other) for other in excesses) < _FINEST_OCTAVES / 10:
            break
    return list(excesses)


def _next_octaves(excesses: dict[float, float], guessed_slope: float) -> float:
    """Where the line through the two nearest trials meets the goal."""
    trials = sorted(excesses.items())
    for (low, above), (high, below) in pairwise(trials):
        if above > 0 >= below:
            # Staying off the ends makes headway where the curve has a knee or a jump.
            share = min(max(above / (above - below), 0.05), 0.95) if len(trials) < 6 else 0.5
            return low + share * (high - low) if high - low > _FINEST_OCTAVES else low
    nearest = trials[::-1] if trials[-1][1] > 0 else trials
    octaves, excess = nearest[0]
    slope = (nearest[1][1] - excess) / (nearest[1][0] - octaves) if nearest[1:] else guessed_slope
    stride = -excess / min(slope, guessed_slope / 100)
    return octaves + min(max(stride, -_LONGEST_STRIDE_OCTAVES), _LONGEST_STRIDE_OCTAVES)


def _pooled(tau: float, estimates: list[Estimate]) -> Point:
    """Tokens and bits are summed over the clips; their PSNRs are averaged by length."""
    decibels = [estimate.psnr_db * estimate.frames for estimate in estimates if estimate.psnr_db is not None]
    return Point(
        tau,
        sum(estimate.kept_tokens for estimate in estimates) / sum(estimate.total_tokens for estimate in estimates),
        sum(decibels) / sum(estimate.frames for estimate in estimates) if decibels else None,
        8 * sum(estimate.bytes for estimate in estimates) / sum(estimate.seconds for estimate in estimates),
    )


@contextmanager
def _naming(source: Path, sources: Sequence[Path]) -> Iterator[None]:
    """Among several clips, the caller cannot know which one failed."""
    try:
        yield
    except AdatokError as error:
        if len(sources) == 1:
            raise
        raise type(error)(f"{source}: {error}") from error
