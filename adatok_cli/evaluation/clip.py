"""One clip's rows: the ceiling, then each fill at each tau. The backbone's encoder runs once."""

import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Event
from typing import BinaryIO, cast

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.calibration.goals import Point
from adatok_cli.calibration.replay import LatentStore, Replay
from adatok_cli.calibration.tau_search import TauSearch
from adatok_cli.codec.encoder import EncodeResult, coding_for, encode_file
from adatok_cli.core.access import is_pipe
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.settings import EncodeSettings, Goal
from adatok_cli.core.threads import Progress
from adatok_cli.evaluation.rows import CEILING, Filling, Row, Sweep
from adatok_cli.evaluation.scoring import score
from adatok_cli.kernels.compiling import on_first_compile
from adatok_cli.tokens.rule import MaskCache

_KEEP_RATE_AIM = 0.002  # rows are compared at one rate, so they land closer than an encode needs to


def evaluate_clip(source: Path, sweep: Sweep, progress: Progress) -> tuple[list[Row], tuple[str, ...]]:
    """The rows and the notices. Progress counts the frames of the first encode and of every decode."""
    if is_pipe(source):
        raise UsageError("evaluate reads a video many times, so it cannot take a pipe; name a file")
    backbone = load_backbone(sweep.encoding.backbone, sweep.encoding.device)
    passes, rows = 2 + len(sweep.points) * len(sweep.variants), []
    with tempfile.TemporaryDirectory(prefix="adatok-") as folder, tempfile.TemporaryFile() as latents:
        # lite's latents are as quick to make again as to read back.
        store = LatentStore(latents, 0 if isinstance(backbone, Invertible) else math.inf)
        encoder = _Encoder(source, Path(folder), Replay(backbone, store))
        whole = replace(sweep.encoding, tau=0, reference=None, exact=True)
        ceiling = encoder.encode(whole, lambda done, expected: progress(done, expected and expected * passes))
        frames = done = ceiling.result.summary.frames
        if not any(map(sweep.scores_frame, range(frames))):
            raise UsageError(f"has too few frames for --every {sweep.every} to score one; give {frames} or less")
        notices = list(ceiling.result.notices)

        def on_frame() -> None:
            nonlocal done
            progress(done := done + 1, frames * passes)

        def add_row(trial: _Trial, fill: Filling, lit: str | None, target: float | None) -> None:
            summary = trial.result.summary
            row = Row(
                tau=summary.header.coding.tau,
                target_keep_rate=target,
                fill=fill.value,
                lit=lit,
                keep_rate=summary.keep_rate,
                bits_per_pixel=summary.bits_per_pixel,
                allocation_seconds=trial.allocation_seconds,
                **score(source, trial.file, fill, lit, sweep, on_frame),
            )
            rows.append(replace(row, fill=CEILING, allocation_seconds=0.0) if trial is ceiling else row)

        add_row(ceiling, Filling.copy, None, None)
        ceiling.file.unlink()
        for point in sweep.points:
            if isinstance(point, Goal):
                trial, target = encoder.encode_keeping(point, sweep.encoding, notices), point.value
            else:
                trial, target = encoder.encode(replace(sweep.encoding, tau=point)), None
            for fill, lit in sweep.variants:
                add_row(trial, fill, lit, target)
            trial.file.unlink()
    return rows, tuple(notices)


@dataclass(frozen=True)
class _Trial:
    file: Path
    result: EncodeResult
    allocation_seconds: float


@dataclass(frozen=True)
class _Encoder:
    source: Path
    folder: Path
    replay: Replay

    def encode(self, settings: EncodeSettings, progress: Progress | None = None) -> _Trial:
        coding = coding_for(settings, self.replay.backbone)
        backbone = self.replay.rewound(coding)
        # The block coder chooses tokens as it codes them, so there the whole encode counts.
        timed = None if coding.storage == "blocks" else _TimedRule(backbone, coding.tau)
        on_first_compile((has_compiled := Event()).set)
        started = time.perf_counter()
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:
            stand_in = cast(Backbone, timed or backbone)
            result = encode_file(self.source, cast(BinaryIO, file), settings, progress=progress, backbone=stand_in)
        if has_compiled.is_set() and not timed:  # which would dwarf the time of choosing
            Path(file.name).unlink()
            return self.encode(settings, progress)
        return _Trial(Path(file.name), result, timed.seconds if timed else time.perf_counter() - started)

    def encode_keeping(self, goal: Goal, settings: EncodeSettings, notices: list[str]) -> _Trial:
        """At the tau nearest to a keep rate. A clip that cannot reach it still has rows, and a notice."""
        first_tau, best = self.replay.spec.default_tau, None
        search = TauSearch(goal, first_tau)
        for tau in search.taus(first_tau, _KEEP_RATE_AIM):
            trial = self.encode(replace(settings, tau=tau))
            search.add(Point(tau, trial.result.summary.keep_rate, None, trial.result.summary.bits_per_second))
            best, beaten = (trial, best) if search.best.tau == tau else (best, trial)
            if beaten:
                beaten.file.unlink()
        assert best
        if not search.lands:
            notices.append(f"no tau keeps {goal.value:.1%} of its tokens, so its rows keep {search.best.keep_rate:.1%}")
        return best


class _TimedRule:
    """Stands in for a backbone's encoder, and times the paper's rule on the latents as they pass."""

    def __init__(self, backbone: Backbone, tau: float) -> None:
        self._backbone, self._tau = backbone, tau
        self.spec, self.seconds = backbone.spec, 0.0

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        cache = MaskCache()
        for latents in self._backbone.encode(frames, shape):
            started = time.perf_counter()
            cache.select(latents, self._tau)
            self.seconds += time.perf_counter() - started
            yield latents
