"""Encodes a video so that the finished file meets a goal: a sample says where to begin, and whole encodes decide."""

import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from adatok_cli.backbones import load_backbone
from adatok_cli.calibration.estimate import Sample
from adatok_cli.calibration.goals import GOAL_KINDS, Point
from adatok_cli.calibration.replay import LatentStore, Replay
from adatok_cli.calibration.sampling import vmaf_every
from adatok_cli.calibration.tau_search import TauSearch
from adatok_cli.codec.encoder import EncodeResult, coding_for, encode_file
from adatok_cli.comparison import compare
from adatok_cli.container.summary import Summary
from adatok_cli.core.access import is_pipe, model_files
from adatok_cli.core.errors import AdatokError, OverLimitError, UsageError
from adatok_cli.core.output import atomic_output, claim_stream
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal
from adatok_cli.core.threads import Progress

_AIM_TOLERANCES = 0.95  # leaves room for a decode on other hardware, and for another way to count the duration
_USUAL_TRIALS = 3
_NEAR_FACTOR = 1.5  # in bytes, between a sample's tau for a quality and the right one; it stands for over 1.5 dB


def encode_to_goal(
    source: Path | BinaryIO,
    target: Path | BinaryIO,
    settings: EncodeSettings,
    *,
    force: bool = False,
    progress: Progress | None = None,
    most_bytes: float = math.inf,
) -> EncodeResult:
    """`encode_file` for settings that have a goal. Nothing reaches the target but the one file that was chosen."""
    goal = settings.goal
    assert goal
    if not isinstance(source, Path) or is_pipe(source):
        raise UsageError("a pipe cannot be read twice to find tau; pass --tau, or save the video first")
    with _trial_folder(source, target, settings, force) as folder, tempfile.TemporaryFile() as latents:
        store = LatentStore(latents)
        sample = Sample([source], goal, settings, store)
        (clip,), search = sample.clips, TauSearch(goal, sample.default_tau)
        trials = _Trials(source, settings, folder, store, most_bytes, progress)
        if clip.is_whole:  # too short to need a search before this one
            trials.search(search, sample.default_tau)
        elif (sampled := sample.search(may_widen_to_whole=False)).lands and clip.is_trusted:
            return trials.encode(sampled.best.tau, "best", most_bytes)
        else:
            search = TauSearch(goal, sample.default_tau, sampled.slope())
            # Where the sample found no tau, it ended at an extreme or a jump, which one encode may confirm.
            first_tau = sampled.best.tau if sampled.lands else next(reversed(sampled.points))
            trials.search(search, first_tau, is_near=sampled.lands and search.kind.is_quality)
        if search.failure:
            raise AdatokError(search.failure)
        best = trials.results[search.best.tau]
        if best.summary.bytes > most_bytes:
            raise OverLimitError(best.summary.bytes)
    return replace(best, notices=(*best.notices, *search.notices))


class _Trials:
    """Whole encodes. The folder's file `best` is that of the search's best tau."""

    def __init__(
        self,
        source: Path,
        settings: EncodeSettings,
        folder: Path,
        store: LatentStore,
        most_bytes: float,
        progress: Progress | None,
    ) -> None:
        self._source, self._settings, self._folder, self._most_bytes = source, settings, folder, most_bytes
        self._backbone = load_backbone(settings.backbone, settings.device)
        self._replay, self._passes = Replay(self._backbone, store), _Passes(progress)
        self.results: dict[float, EncodeResult] = {}

    def search(self, search: TauSearch, first_tau: float, *, is_near: bool = False) -> None:
        kind = search.kind
        self._passes.expect((1 if is_near else _USUAL_TRIALS) * (1 + kind.is_quality))
        for tau in search.taus(first_tau, _AIM_TOLERANCES * kind.tolerance):
            self._try(search, tau, _NEAR_FACTOR * self._most_bytes if is_near and not self.results else math.inf)
        # A file that is better than was asked for may fit once it is no better.
        for tau in search.taus(first_tau, kind.aim):
            if self.results[search.best.tau].summary.bytes <= self._most_bytes:
                break
            self._try(search, tau, math.inf)

    def encode(self, tau: float, name: str, most_bytes: float) -> EncodeResult:
        settings = replace(self._settings, tau=tau)
        rewound = self._replay.rewound(coding_for(settings, self._backbone))
        with (self._folder / name).open("wb") as file:
            progress = self._passes.begin()
            return encode_file(self._source, file, settings, progress=progress, backbone=rewound, most_bytes=most_bytes)

    def _try(self, search: TauSearch, tau: float, most_bytes: float) -> None:
        try:
            self.results[tau] = self.encode(tau, "trial", most_bytes)
        except OverLimitError as error:
            raise OverLimitError(math.floor(error.least_bytes / _NEAR_FACTOR) + 1) from error
        summary, goal = self.results[tau].summary, self._settings.goal
        assert goal
        _check_sound(goal, summary)
        search.add(point := self._measure(goal, summary))
        if summary.bytes > self._most_bytes and search.kind.of(point) <= goal.value:  # the goal needs a finer tau yet
            raise OverLimitError(summary.bytes)
        if search.best.tau == tau:
            (self._folder / "trial").replace(self._folder / "best")

    def _measure(self, goal: Goal, summary: Summary) -> Point:
        point = Point(summary.header.coding.tau, summary.keep_rate, None, summary.bits_per_second)
        if not GOAL_KINDS[goal.kind].is_quality:
            return point
        settings = self._settings
        scores = compare(
            self._source,
            self._folder / "trial",
            DecodeSettings(backbone=settings.backbone, device=settings.device, threads=settings.threads),
            vmaf=goal.kind == "vmaf",
            vmaf_every=vmaf_every(summary.frames),
            ssim=False,
            progress=self._passes.begin(),
        )
        return replace(point, psnr_db=scores.psnr_db, vmaf=scores.vmaf)


class _Passes:
    """Reports several passes over a clip as one count of frames, so that the time left is that of them all."""

    def __init__(self, progress: Progress | None) -> None:
        self._progress, self._begun, self._expected = progress, 0, 1

    def expect(self, passes: int) -> None:
        self._expected = passes

    def begin(self) -> Progress:
        earlier, self._begun = self._begun, self._begun + 1

        def report(done: int, frames: int | None) -> None:
            if self._progress:
                self._progress(earlier * (frames or 0) + done, frames and frames * max(self._begun, self._expected))

        return report


@contextmanager
def _trial_folder(source: Path, target: Path | BinaryIO, settings: EncodeSettings, force: bool) -> Iterator[Path]:
    """A private folder, whose file `best` becomes the target if the block succeeds."""
    models, parent = model_files(settings.backbone), None
    with ExitStack() as stack:
        if isinstance(target, Path):
            path = stack.enter_context(atomic_output(target, force=force, inputs=[source], also_read=models))
            parent = path.parent if path.is_file() else None  # the usual temporary folder may be small, or in memory
            target = stack.enter_context(path.open("wb"))
        else:
            claim_stream(target, inputs=[source], also_read=models)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(".part", ".adatok-", parent)))
        yield folder
        (folder / "trial").unlink(missing_ok=True)
        with (folder / "best").open("rb") as file:
            shutil.copyfileobj(file, target)
        target.flush()


def _check_sound(goal: Goal, summary: Summary) -> None:
    """Copied tracks are the same at every tau, so one encode shows that they leave the picture no room."""
    kind, copied = GOAL_KINDS[goal.kind], 8 * summary.bytes_by_part["sound"] / summary.duration_seconds
    if kind.counts_sound and kind.miss(copied, goal.value) > kind.tolerance:
        raise AdatokError(
            f"{kind.words(goal.value)} is out of reach; the nearest is over the {kind.words(copied)} that the sound "
            "and other copied tracks take alone; ask for more, or pass --no-audio"
        )
