"""Estimates the tau that meets a goal over one clip or many, in few encodes of samples."""

import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.calibration.goals import GOAL_KINDS, Point
from adatok_cli.calibration.replay import LatentStore
from adatok_cli.calibration.sampling import Estimate, SampledClip
from adatok_cli.calibration.tau_search import TauSearch, rounded
from adatok_cli.codec.encoder import coding_for
from adatok_cli.codec.fingerprint import source_size
from adatok_cli.core.errors import UsageError, blaming
from adatok_cli.core.settings import EncodeSettings, Goal

Item = TypeVar("Item")
Result = TypeVar("Result")

_SWEEP_OCTAVES = range(-3, 5)  # from the backbone's default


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
    estimates = sample.estimates(search.best.tau)
    return Calibration(
        chosen=search.best,
        failure=search.failure,
        points=tuple(search.points[tau] for tau in sorted(search.points)),
        sampled_frames=round(sum(estimate.sampled_frames for estimate in estimates)),
        total_frames=round(sum(estimate.frames for estimate in estimates)),
        source_bytes=sum(map(source_size, sources)),
        estimated_bytes=round(sum(estimate.bytes for estimate in estimates)),
        estimated_encode_seconds=sum(estimate.encode_seconds for estimate in estimates),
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
        self._sources, self._goal, self._progress = sources, goal, progress
        self.default_tau, self._kind = backbone.spec.default_tau, GOAL_KINDS[goal.kind]
        with_psnr = always_psnr or self._kind.is_quality
        windows = min(max(32 // len(sources), 2), 8)  # in a large set, the clips' errors cancel
        self.clips = self._each(
            sources,
            lambda source: SampledClip(source, settings, backbone, store, least_windows=windows, with_psnr=with_psnr),
        )

    def search(self, *, may_widen_to_whole: bool) -> TauSearch:
        """Search on a few windows, then correct that by more of them where they disagree."""
        kind, search = self._kind, TauSearch(self._goal, self.default_tau)
        for tau in search.taus(self.default_tau, kind.aim):
            search.add(self.point(tau))
        found, error = search.best.tau, kind.sampling_error * math.sqrt(len(self.clips))

        def widen(clip: SampledClip) -> bool:
            return clip.widen(found, kind.sampled_figure, error, kind.most_sampled_share, to_whole=may_widen_to_whole)

        if any(self._each(self.clips, widen)):
            for tau in search.points:
                search.add(_pooled(tau, self.estimates(tau)))
            for tau in search.taus(found, kind.aim):
                search.add(self.point(tau))
        return search

    def point(self, tau: float) -> Point:
        point = _pooled(tau, self.estimates(tau))
        if self._progress:
            self._progress(point)
        return point

    def estimates(self, tau: float) -> list[Estimate]:
        return self._each(self.clips, lambda clip: clip.estimate(tau))

    def _each(self, items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
        results = []
        for source, item in zip(self._sources, items, strict=True):
            with blaming(source if len(items) > 1 else None):
                results.append(work(item))
        return results


def _pooled(tau: float, estimates: list[Estimate]) -> Point:
    """Tokens and bits are summed over the clips; their PSNRs are averaged by length."""
    keep_rates, sizes, noises, tokens, frames, seconds, *_ = np.array(estimates).T
    psnr_db = float(np.average(-10 * np.log10(noises), weights=frames))
    keep_rate = float(np.average(keep_rates, weights=tokens))
    return Point(tau, keep_rate, None if math.isnan(psnr_db) else psnr_db, float(8 * sizes.sum() / seconds.sum()))
