"""What encoding a clip would give, found by encoding it or, if it is long, evenly spaced windows of it."""

import math
import tempfile
import time
from collections.abc import Iterable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.calibration.goals import GOAL_KINDS, VMAF_CEILING, GoalKind
from adatok_cli.calibration.replay import LatentStore, Replay
from adatok_cli.codec.decoder import FrameDecoder
from adatok_cli.codec.encoder import RESTART_FRAMES, RESTART_SECONDS, coding_for, encode_stream, make_header, open_video
from adatok_cli.codec.runs import spans_from
from adatok_cli.comparison.scoring import Scores, Video, score
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import Summary
from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Frame, Packet
from adatok_cli.core.settings import DecodeSettings, EncodeSettings
from adatok_cli.core.threads import Workers, prefetch, thread_count
from adatok_cli.video.reader import VideoReader
from adatok_cli.video.scores import Vmaf

_SEARCHED_SHARE = 0.005
_MOST_SEARCHED_WINDOWS = 32
_ALWAYS_AFFORDABLE_WINDOWS = 48
_CHECKED_WINDOW_FRAMES = (97, 65, 33)  # a restart and whole groups
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# Less inherits a step near either end of a run, so it is coded more coarsely. Fitted on the training clips, that adds
# as much to a run's loss of VMAF as so many more frames would.
_END_LOSS_FRAMES = 2.2
_MOST_FRAMES_AT_ONCE = 70  # of short windows, which then take no more memory than a whole encode
MOST_SIDE_BY_SIDE = 4  # a fifth of a small encode holds the GIL
_MOST_SMALL_PIXELS = 640 * 480
_LEAST_VMAF_FRAMES = 100  # of a whole clip, which puts the mean within about 0.2


class Estimate(NamedTuple):
    """For the whole clip, even where it comes from one window."""

    keep_rate: float
    bytes: float
    noise: float  # 10 ** (-PSNR / 10), which can be averaged; NaN where it was not measured
    vmaf_loss: float  # VMAF_CEILING less the VMAF; NaN likewise
    tokens: float
    frames: float
    seconds: float
    encode_seconds: float
    sampled_frames: float


def vmaf_every(frames: int) -> int:
    """Odd, so that it meets each place in a group equally often."""
    return next((every for every in (7, 5, 3) if frames >= every * _LEAST_VMAF_FRAMES), 1)


class SampledClip:
    """A search tries each tau on a few windows. `widen` then checks those against as many as the clip needs."""

    def __init__(
        self,
        source: Path,
        settings: EncodeSettings,
        backbone: Backbone,
        store: LatentStore,
        kind: GoalKind,
        *,
        least_windows: int,
        with_psnr: bool,
    ) -> None:
        if source.exists() and not (source.is_file() or source.is_dir()):
            raise VideoError("is a pipe, and calibrating reads a clip several times; save it to a file first")
        self._source, self._settings, self._backbone, self._with_psnr = source, settings, backbone, with_psnr
        self._kind, self._with_vmaf = kind, kind is GOAL_KINDS["vmaf"]
        with open_video(source, settings, backbone) as reader:
            if self._with_vmaf and not Vmaf.applies_to(reader.info):
                raise VideoError("has no VMAF, which needs libvmaf and frames of 48 pixels a side; use --psnr")
            self._frames, self._seconds = reader.expected_frames or 0, reader.duration_seconds or 0
            if not (self._frames and self._seconds):  # a recorder's file has no header that says
                for count, frame in enumerate(reader.frames(), 1):
                    self._frames, self._seconds = count, float((frame.pts + frame.duration) * reader.info.time_base)
            self.notices, shape = tuple(reader.notices), reader.info.shape
        run_frames = (settings.restart_seconds or RESTART_SECONDS) * self._frames / self._seconds
        run_frames = max(run_frames, 1 if settings.restart_seconds else RESTART_FRAMES)
        self._run_frames = round(min(run_frames, self._frames))
        self._window_frames = self._in_whole_runs(kind.window_frames)
        self._fitting_windows = self._frames / self._window_frames
        count = min(max(round(self._fitting_windows * _SEARCHED_SHARE), least_windows), _MOST_SEARCHED_WINDOWS)
        self._windows = {window: Replay(backbone, store) for window in self._plan(count, self._window_frames)}
        self._tried: dict[float, list[Estimate]] = {}
        self._measured: dict[tuple[EncodeSettings, float], Estimate] = {}
        self._narrow_and_wide: tuple[Estimate, Estimate] | None = None
        self.threads = thread_count(settings.threads)
        self._is_blocks = coding_for(settings, backbone).storage == "blocks"  # needs neither a network nor the store
        # Such a clip cannot keep its threads busy, and takes little memory.
        self.is_small = self._is_blocks and self.is_whole and shape.width * shape.height <= _MOST_SMALL_PIXELS

    @property
    def is_whole(self) -> bool:
        """Whether the clip is too short to gain from sampling."""
        return self._settings in self._windows

    @property
    def is_trusted(self) -> bool:
        return not self.is_whole and self._frames >= self._kind.trusted_from_frames

    def windows_at(self, tau: float) -> list[Estimate]:
        if tau not in self._tried:
            self._tried[tau] = self._measure_all(list(self._windows), tau)
        return self._tried[tau]

    def estimate(self, tau: float) -> Estimate:
        estimate = _mean(self.windows_at(tau))
        if any(replay.runs for replay in self._windows.values()):  # only the first trial ran the backbone
            estimate = estimate._replace(encode_seconds=_mean(next(iter(self._tried.values()))).encode_seconds)
        return corrected(estimate, *self._narrow_and_wide) if self._narrow_and_wide else estimate

    def widen(self, tau: float, clips: int, *, to_whole: bool) -> None:
        """If the windows disagree, encode more of the clip once, and correct all estimates by that.

        The errors of several `clips` cancel. A caller that will measure the whole clip anyway
        has no use for a sample that is `to_whole`.
        """
        kind, narrow = self._kind, self.windows_at(tau)
        values = np.array([getattr(estimate, kind.sampled_figure) for estimate in narrow])
        if len(values) < 2:
            return
        variance = values.var(ddof=1) / (1 if kind.sampled_figure == "keep_rate" else values.mean() ** 2)
        # No error is left once all are taken.
        needed = variance / (clips * kind.sampling_error**2 + variance / self._fitting_windows)
        if kind.checked_frames:
            # A short window's quality is not a run's, so what the windows' number leaves goes to their length.
            affordable = max(kind.checked_frames, kind.most_sampled_share * self._frames)
            shared = affordable / clips
            frames = next(
                (each for each in _CHECKED_WINDOW_FRAMES if needed * each <= shared), _CHECKED_WINDOW_FRAMES[-1]
            )
            frames = self._in_whole_runs(frames)
            count = round(max(shared / frames, min(needed, affordable / frames)))
        else:
            affordable = max(kind.most_sampled_share * self._fitting_windows, _ALWAYS_AFFORDABLE_WINDOWS)
            count, frames = round(min(needed, affordable)), self._window_frames
        if count < len(values) or count * frames < 1.5 * len(values) * self._window_frames:
            return
        if (windows := self._plan(count, frames, staggered=bool(kind.checked_frames))) != [self._settings] or to_whole:
            self._narrow_and_wide = _mean(narrow), _mean(self._measure_all(windows, tau))

    def _in_whole_runs(self, frames: int) -> int:
        """Where runs are short. Whole ones need no correction for the restart."""
        return math.ceil(frames / self._run_frames) * self._run_frames if self._run_frames < 2 * frames else frames

    def _plan(self, count: int, frames: int, *, staggered: bool = False) -> list[EncodeSettings]:
        """The settings that read each window, or the whole clip if that is not much more.

        Each has an equal share of the clip. `staggered` varies its place in that, or a clip that repeats could show the
        same moment to all.
        """
        if 2 * count * frames >= self._frames:
            return [self._settings]
        seconds = (frames - 0.5) * self._seconds / self._frames
        share_seconds, numbers = self._seconds / count, np.arange(count)
        shifts = ((numbers * _GOLDEN_RATIO + 0.5) % 1 - 0.5) * (share_seconds - 2 * seconds) * staggered
        middles = (self._settings.start_seconds or 0) + (numbers + 0.5) * share_seconds + shifts
        return [replace(self._settings, start_seconds=at - seconds / 2, duration_seconds=seconds) for at in middles]

    def _frames_in(self, window: EncodeSettings) -> float:
        return self._frames * min((window.duration_seconds or math.inf) / self._seconds, 1)

    def _measure_all(self, windows: list[EncodeSettings], tau: float) -> list[Estimate]:
        # An odd multiple of the windows has them among it.
        new = [window for window in windows if (window, tau) not in self._measured]
        # Most of a short window's work waits for its restart and its last step.
        fitting = int(_MOST_FRAMES_AT_ONCE / self._frames_in(windows[0])) if self._is_blocks else 1
        side_by_side = max(1, min(fitting, len(new), self.threads, MOST_SIDE_BY_SIDE))
        try:
            with Workers(side_by_side) as workers:
                estimates = workers.map(lambda window: self._measure(window, tau, side_by_side), new, 2 * side_by_side)
                self._measured |= {(window, tau): each for window, each in zip(new, estimates, strict=True)}
            return [self._measured[window, tau] for window in windows]
        except VideoError:
            if windows[0] is self._settings:
                raise
        # A window may hold no frame, as where a screen recording ends on a still. Real damage fails again.
        return [self._measure(self._settings, tau)]

    def _measure(self, window: EncodeSettings, tau: float, side_by_side: int = 1) -> Estimate:
        settings, replay = replace(window, tau=tau, threads=self.threads // side_by_side), self._windows.get(window)
        with tempfile.TemporaryFile() as file:
            started = time.perf_counter()
            # Seeking to a short window again would cost as much as scoring it.
            is_held = (
                self._with_vmaf
                and 2 * self._frames_in(window) <= _MOST_FRAMES_AT_ONCE
                and self._backbone.spec.pixel_format == "yuv420"
            )
            held: list[Frame] | None = [] if is_held else None
            summary = self._encode(settings, replay, file, held)
            encode_seconds = (time.perf_counter() - started) / side_by_side
            file.seek(0)
            losses = math.nan, math.nan
            if self._with_psnr:
                every = vmaf_every(summary.frames) if window is self._settings else 1
                scores = self._scores(settings, file, held, every * self._with_vmaf, window is not self._settings)
                losses = 10 ** (-scores.psnr_db / 10), math.nan if scores.vmaf is None else VMAF_CEILING - scores.vmaf
        if window is not self._settings:
            return self._scaled_up(summary, losses, encode_seconds)
        sizes = summary.total_tokens, summary.frames, summary.duration_seconds
        return Estimate(summary.keep_rate, summary.bytes, *losses, *sizes, encode_seconds, summary.frames)

    def _scaled_up(self, summary: Summary, losses: tuple[float, float], encode_seconds: float) -> Estimate:
        """A window begins with a restart, which is dear, so its first span counts only as often as runs begin."""
        scale = self._frames / summary.frames
        span_weights = np.full(len(summary.span_steps), scale)
        first_frames = self._backbone.spec.frames_for(int(summary.span_steps[0]))
        if first_frames < summary.frames < self._run_frames:
            span_weights[:] = self._frames / self._run_frames
            span_weights[1:] *= (self._run_frames - first_frames) / (summary.frames - first_frames)
        step_weights = span_weights.repeat(summary.span_steps)
        ends = _END_LOSS_FRAMES * (summary.header.coding.reference == "motion")
        vmaf_loss = losses[1] * (1 + ends / self._run_frames) / (1 + ends / min(summary.frames, self._run_frames))
        return Estimate(
            keep_rate=float(np.average(summary.keep_rate_per_step, weights=step_weights)),
            bytes=float(span_weights @ summary.span_bytes + summary.bytes - summary.span_bytes.sum()),
            noise=losses[0],
            vmaf_loss=vmaf_loss,
            tokens=float(step_weights.sum()) * summary.tokens_per_step,
            frames=self._frames,
            seconds=self._seconds,
            encode_seconds=encode_seconds * scale,
            sampled_frames=summary.frames,
        )

    def _open(self, settings: EncodeSettings, backbone: Backbone) -> VideoReader:
        is_window = settings.start_seconds != self._settings.start_seconds
        return open_video(self._source, settings, backbone, rough_start=is_window)

    def _encode(
        self, settings: EncodeSettings, replay: Replay | None, file: BinaryIO, held: list[Frame] | None
    ) -> Summary:
        """`held` is given the source's frames."""
        threads, backbone = thread_count(settings.threads), self._backbone
        with ExitStack() as stack:
            reader = stack.enter_context(self._open(settings, backbone))
            header = make_header(reader.info, settings, backbone)
            if replay:
                backbone = replay.rewound(header.coding)
            items: Iterable[Frame | Packet] = stack.enter_context(prefetch(reader, 8 if threads > 1 else 0))
            if held is not None:
                items = list(items)
                held += (item for item in items if isinstance(item, Frame))
            return encode_stream(items, header, backbone, file, threads=threads)

    def _scores(
        self, settings: EncodeSettings, file: BinaryIO, held: list[Frame] | None, vmaf_every: int, is_window: bool
    ) -> Scores:
        """As `compare` measures them: in YUV, of what a plain `decode` gives, networks included."""
        decoding = DecodeSettings(device=settings.device, threads=settings.threads)
        with ExitStack() as stack:
            coded = stack.enter_context(ContainerReader(file))
            if held:
                original = Video(coded.header.info, "yuv420", iter(held))
            else:
                source = stack.enter_context(self._open(settings, load_backbone("lite")))  # in YUV
                original = Video(source.info, "yuv420", source.frames())
            numbered = stack.enter_context(FrameDecoder(coded, decoding, self._backbone).frames(spans_from(coded, 0)))
            decoded = Video(coded.header.info, self._backbone.spec.pixel_format, (frame for _, frame in numbered))
            # VMAF sees no motion in a first frame and marks it down, which a short window would make much of.
            return score(
                original,
                decoded,
                thread_count(settings.threads),
                ssim=False,
                vmaf_every=vmaf_every,
                vmaf_first=int(is_window),
            )


def _mean(estimates: list[Estimate]) -> Estimate:
    """Windows are equally long in time, so at a variable rate they count by their frames."""
    frames = [estimate.sampled_frames for estimate in estimates]
    return Estimate(*np.average(estimates, axis=0, weights=frames).tolist())._replace(sampled_frames=sum(frames))


def corrected(estimate: Estimate, narrow: Estimate, wide: Estimate) -> Estimate:
    """Scale each figure by what the wide sample gave over the narrow one. The keep rate's odds are scaled."""
    kept = estimate.keep_rate * wide.keep_rate / narrow.keep_rate
    dropped = (1 - estimate.keep_rate) * (1 - wide.keep_rate) / max(1 - narrow.keep_rate, 1e-9)
    scaled = Estimate(*(np.array(estimate) * wide / narrow).tolist())
    return scaled._replace(keep_rate=kept / (kept + dropped))
