"""Estimates the tau that meets a goal over one clip or many, in few encodes of samples."""

import math
import random
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.calibration.goals import GOAL_KINDS, VMAF_CEILING, Point
from adatok_cli.calibration.replay import LatentStore
from adatok_cli.calibration.sampling import MOST_SIDE_BY_SIDE, Estimate, SampledClip, corrected
from adatok_cli.calibration.tau_search import TauSearch, rounded
from adatok_cli.codec.encoder import coding_for
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.core.errors import UsageError, blaming
from adatok_cli.core.settings import EncodeSettings, Goal
from adatok_cli.core.threads import Workers, thread_count

_SWEEP_OCTAVES = range(-3, 5)  # from the backbone's default
_SEARCHED_CLIPS = 16  # of a set more than twice as large. The others are encoded at the tau that these give
_NEAR_OCTAVES = 0.4  # over so short a way, a few clips change as the whole set does
_MOST_PASSES = 3
_ROUGH_AIMS = 4  # how near the searched clips come to the goal before all the others correct them


@dataclass(frozen=True)
class Calibration:
    chosen: Point  # the nearest to the goal
    failure: str | None  # why no tau will do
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

    @property
    def reached(self) -> bool:
        return not self.failure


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
        sample = Sample(sources, goal, settings, LatentStore(file), always_psnr=sweep, progress=progress)
        search = sample.search(may_widen_to_whole=True)
        for tau in (rounded(sample.default_tau * 2**octaves) for octaves in _SWEEP_OCTAVES if sweep):
            if not any(0.8 < other / tau < 1.25 for other in search.points):
                search.add(sample.point(tau))
    total = sample.total(search.best.tau)
    return Calibration(
        chosen=search.best,
        failure=search.failure,
        points=tuple(search.points[tau] for tau in sorted(search.points)),
        sampled_frames=round(total.sampled_frames),
        total_frames=round(total.frames),
        source_bytes=sum(map(source_size, sources)),
        estimated_bytes=round(total.bytes),
        estimated_encode_seconds=total.encode_seconds,
        notices=(*dict.fromkeys(notice for clip in sample.clips for notice in clip.notices), *search.notices),
    )


class Sample:
    """Windows of some clips. The clips remember each tau, so only a new one costs an encode."""

    def __init__(
        self,
        sources: Sequence[Path],
        goal: Goal,
        settings: EncodeSettings,
        store: LatentStore,
        *,
        always_psnr: bool = False,
        progress: Callable[[Point], None] | None = None,
    ) -> None:
        backbone = load_backbone(settings.backbone, settings.device)
        coding_for(settings, backbone)  # refuses bad settings before any clip is read
        self._goal, self._progress = goal, progress
        self.default_tau, self._kind = backbone.spec.default_tau, GOAL_KINDS[goal.kind]
        with_psnr = always_psnr or self._kind.is_quality
        windows = min(max(32 // len(sources), 2), self._kind.searched_windows)  # in a set, the clips' errors cancel
        self._names: dict[SampledClip, Path | None] = {}  # for errors, where there are several
        for source in sources:
            with blaming(name := source if len(sources) > 1 else None):
                clip = SampledClip(
                    source, settings, backbone, store, self._kind, least_windows=windows, with_psnr=with_psnr
                )
            self._names[clip] = name
        self.clips = self._searched = list(self._names)
        if len(sources) > 2 * _SEARCHED_CLIPS:
            self._searched = random.Random(0).sample(self.clips, _SEARCHED_CLIPS)  # names may repeat in a pattern
        self._searched_and_all: tuple[Estimate, Estimate] | None = None
        threads, small = thread_count(settings.threads), [clip for clip in self.clips if clip.is_small]
        self._side_by_side = max(1, min(threads, len(small), MOST_SIDE_BY_SIDE))
        for clip in small:
            clip.threads = threads // self._side_by_side

    def search(self, *, may_widen_to_whole: bool) -> TauSearch:
        """Search on a few windows of a few clips, then correct that by more windows and by all the clips."""
        search = TauSearch(self._goal, self.default_tau)
        self._settle(search, self.default_tau, 1 if self._searched is self.clips else _ROUGH_AIMS)
        found = search.best.tau
        self._each(self.clips, lambda clip: clip.widen(search.best.tau, len(self.clips), to_whole=may_widen_to_whole))
        if self._searched is self.clips:
            self._settle(search, found)
        for _ in range(_MOST_PASSES if self._searched is not self.clips else 0):
            self._searched_and_all = self._sum(self._searched, found), self._sum(self.clips, found)
            self._settle(search, checked := found)
            if checked * 2**-_NEAR_OCTAVES <= (found := search.best.tau) <= checked * 2**_NEAR_OCTAVES:
                break
        return search

    def point(self, tau: float) -> Point:
        point = _point(tau, self.total(tau))
        if self._progress:
            self._progress(point)
        return point

    def total(self, tau: float) -> Estimate:
        """Of all the clips together."""
        total = self._sum(self._searched, tau)
        return corrected(total, *self._searched_and_all) if self._searched_and_all else total

    def _settle(self, search: TauSearch, first: float, aims: float = 1) -> None:
        """Bring the search's points up to date with the corrections, and go on until it lands."""
        for tau in search.points:
            search.add(_point(tau, self.total(tau)))
        for tau in search.taus(first, aims * self._kind.aim):
            search.add(self.point(tau))

    def _sum(self, clips: list[SampledClip], tau: float) -> Estimate:
        """Tokens and bits are summed over the clips; their PSNRs and VMAFs are averaged by length."""
        each = Estimate(*np.array(self._each(clips, lambda clip: clip.estimate(tau))).T)
        return Estimate(*np.sum(each, axis=1).tolist())._replace(
            keep_rate=float(np.average(each.keep_rate, weights=each.tokens)),
            noise=math.exp(np.average(np.log(each.noise), weights=each.frames)),
            vmaf_loss=float(np.average(each.vmaf_loss, weights=each.frames)),
        )

    def _each[Result](self, clips: list[SampledClip], work: Callable[[SampledClip], Result]) -> list[Result]:
        def blamed(clip: SampledClip) -> Result:
            with blaming(self._names[clip]):
                return work(clip)

        small = [clip for clip in clips if clip.is_small]
        with Workers(self._side_by_side) as workers:
            results = dict(zip(small, workers.map(blamed, small, ahead=4 * self._side_by_side), strict=True))
        return [results[clip] if clip.is_small else blamed(clip) for clip in clips]


def _point(tau: float, total: Estimate) -> Point:
    psnr_db = None if math.isnan(total.noise) else -10 * math.log10(total.noise)
    vmaf = None if math.isnan(total.vmaf_loss) else min(VMAF_CEILING - total.vmaf_loss, 100)
    return Point(tau, total.keep_rate, psnr_db, 8 * total.bytes / total.seconds, vmaf)
