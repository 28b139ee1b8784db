"""Encodes a video so that the finished file meets a goal: a sample says where to begin, and whole encodes decide."""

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
from adatok_cli.calibration.tau_search import TauSearch
from adatok_cli.codec.encoder import EncodeResult, coding_for, encode_file
from adatok_cli.comparison import compare
from adatok_cli.container.summary import Summary
from adatok_cli.core.access import is_pipe, model_files
from adatok_cli.core.errors import AdatokError, UsageError
from adatok_cli.core.output import atomic_output, claim_stream
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal
from adatok_cli.core.threads import Progress

_AIM_TOLERANCES = 0.95  # leaves room for a decode on other hardware, and for another way to count the duration


def encode_to_goal(
    source: Path | BinaryIO,
    target: Path | BinaryIO,
    settings: EncodeSettings,
    *,
    force: bool = False,
    progress: Progress | None = None,
) -> EncodeResult:
    """`encode_file` for settings that have a goal. Nothing reaches the target but the one file that was chosen."""
    goal = settings.goal
    assert goal
    if not isinstance(source, Path) or is_pipe(source):
        raise UsageError("a pipe cannot be read twice to find tau; pass --tau, or save the video first")
    with _trial_folder(source, target, settings, force) as folder, tempfile.TemporaryFile() as latents:
        backbone, store = load_backbone(settings.backbone, settings.device), LatentStore(latents)
        search, first_tau = _begin(source, goal, settings, store)
        replay = Replay(backbone, store)
        for tau in search.taus(first_tau, _AIM_TOLERANCES * search.kind.tolerance):
            trial, trial_settings = folder / "trial", replace(settings, tau=tau)
            with trial.open("wb") as file:
                rewound = replay.rewound(coding_for(trial_settings, backbone))
                result = encode_file(source, file, trial_settings, progress=progress, backbone=rewound)
            _check_sound(goal, result.summary)
            search.add(_measure(source, trial, result.summary, goal, settings, progress))
            if search.best.tau == tau:
                trial.replace(folder / "best")
                best = result
        if search.failure:
            raise AdatokError(search.failure)
    return replace(best, notices=(*best.notices, *search.notices))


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


def _begin(source: Path, goal: Goal, settings: EncodeSettings, store: LatentStore) -> tuple[TauSearch, float]:
    """A search for whole encodes, and its first tau. A clip too short to sample needs no search before this one."""
    sample = Sample([source], goal, settings, store)
    if sample.clips[0].is_whole:
        return TauSearch(goal, sample.default_tau), sample.default_tau
    sampled = sample.search(may_widen_to_whole=False)
    # Where the sample found no tau, it ended at an extreme or a jump, which one encode may confirm.
    first_tau = sampled.best.tau if sampled.lands else next(reversed(sampled.points))
    return TauSearch(goal, sample.default_tau, sampled.slope()), first_tau


def _measure(
    source: Path, file: Path, summary: Summary, goal: Goal, settings: EncodeSettings, progress: Progress | None
) -> Point:
    psnr_db = None
    if GOAL_KINDS[goal.kind].is_quality:
        decoding = DecodeSettings(backbone=settings.backbone, device=settings.device, threads=settings.threads)
        psnr_db = compare(source, file, decoding, vmaf=False, progress=progress).psnr_db
    return Point(summary.header.coding.tau, summary.keep_rate, psnr_db, summary.bits_per_second)


def _check_sound(goal: Goal, summary: Summary) -> None:
    """Copied tracks are the same at every tau, so one encode shows that they leave the picture no room."""
    kind, copied = GOAL_KINDS[goal.kind], 8 * summary.bytes_by_part["sound"] / summary.duration_seconds
    if kind.counts_sound and kind.miss(copied, goal.value) > kind.tolerance:
        raise AdatokError(
            f"{kind.words(goal.value)} is out of reach; the nearest is over the {kind.words(copied)} that the sound "
            "and other copied tracks take alone; ask for more, or pass --no-audio"
        )
