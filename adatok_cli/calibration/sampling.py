"""What encoding a clip would give, found by encoding it or, if it is long, evenly spaced windows of it."""

import math
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from adatok_cli.backbones import load_backbone
from adatok_cli.backbones.protocol import Backbone
from adatok_cli.calibration.replay import LatentStore, Replay
from adatok_cli.codec.decoder import FrameDecoder
from adatok_cli.codec.encoder import RESTART_FRAMES, RESTART_SECONDS, encode_stream, make_header, open_video
from adatok_cli.codec.runs import spans_from
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import Summary
from adatok_cli.core.errors import VideoError
from adatok_cli.core.quality import Psnr
from adatok_cli.core.settings import DecodeSettings, EncodeSettings
from adatok_cli.core.threads import prefetch, thread_count
from adatok_cli.video.pixels import yuv420_converter
from adatok_cli.video.reader import VideoReader

_WINDOW_FRAMES = 65  # a restart and four whole groups
_SEARCHED_SHARE = 0.005
_MOST_SEARCHED_WINDOWS = 32
_ALWAYS_AFFORDABLE_WINDOWS = 48


class Estimate(NamedTuple):
    """For the whole clip, even where it comes from one window."""

    keep_rate: float
    bytes: float
    noise: float  # 10 ** (-PSNR / 10), which can be averaged; NaN where it was not measured
    tokens: float
    frames: float
    seconds: float
    encode_seconds: float
    sampled_frames: float


class SampledClip:
    """A search tries each tau on a few windows. `widen` then checks those against as many as the clip needs."""

    def __init__(
        self,
        source: Path,
        settings: EncodeSettings,
        backbone: Backbone,
        store: LatentStore,
        *,
        least_windows: int,
        with_psnr: bool,
    ) -> None:
        if source.exists() and not (source.is_file() or source.is_dir()):
            raise VideoError("is a pipe, and calibrating reads a clip several times; save it to a file first")
        self._source, self._settings, self._backbone, self._with_psnr = source, settings, backbone, with_psnr
        with open_video(source, settings, backbone) as reader:
            self._frames, self._seconds = reader.expected_frames or 0, reader.duration_seconds or 0
            if not (self._frames and self._seconds):  # a recorder's file has no header that says
                for count, frame in enumerate(reader.frames(), 1):
                    self._frames, self._seconds = count, float((frame.pts + frame.duration) * reader.info.time_base)
            self.notices = tuple(reader.notices)
        run_frames = (settings.restart_seconds or RESTART_SECONDS) * self._frames / self._seconds
        run_frames = max(run_frames, 1 if settings.restart_seconds else RESTART_FRAMES)
        self._run_frames = round(min(run_frames, self._frames))
        self._window_frames = _WINDOW_FRAMES
        if self._run_frames < 2 * _WINDOW_FRAMES:  # whole runs need no correction for the restart
            self._window_frames = math.ceil(_WINDOW_FRAMES / self._run_frames) * self._run_frames
        self._fitting_windows = self._frames / self._window_frames
        count = min(max(round(self._fitting_windows * _SEARCHED_SHARE), least_windows), _MOST_SEARCHED_WINDOWS)
        self._windows = {window: Replay(backbone, store) for window in self._plan(count)}
        self._tried: dict[float, list[Estimate]] = {}
        self._narrow_and_wide: tuple[Estimate, Estimate] | None = None

    @property
    def is_whole(self) -> bool:
        """Whether the clip is too short to gain from sampling."""
        return self._settings in self._windows

    def estimate(self, tau: float) -> Estimate:
        if tau not in self._tried:
            self._tried[tau] = self._measure_all(list(self._windows), tau)
        estimate = _mean(self._tried[tau])
        if any(replay.runs for replay in self._windows.values()):  # only the first trial ran the backbone
            estimate = estimate._replace(encode_seconds=_mean(next(iter(self._tried.values()))).encode_seconds)
        return _corrected(estimate, *self._narrow_and_wide) if self._narrow_and_wide else estimate

    def widen(self, tau: float, figure: str, error: float, most_share: float, *, to_whole: bool) -> bool:
        """If the windows disagree on a figure, encode more of the clip once, and correct all estimates by that.

        `error` is the standard error to reach: absolute for the keep rate, else relative. True if it took more.
        A caller that will encode the whole clip anyway has no use for a sample that is `to_whole`.
        """
        values = np.array([getattr(estimate, figure) for estimate in self._tried[tau]])
        if len(values) < 2:
            return False
        variance = values.var(ddof=1) / (1 if figure == "keep_rate" else values.mean() ** 2)
        needed = variance / (error**2 + variance / self._fitting_windows)  # no error is left once all are taken
        count = round(min(needed, max(most_share * self._fitting_windows, _ALWAYS_AFFORDABLE_WINDOWS)))
        if count < 1.5 * len(values) or (self._plan(count) == [self._settings] and not to_whole):
            return False
        self._narrow_and_wide = _mean(self._tried[tau]), _mean(self._measure_all(self._plan(count), tau))
        return True

    def _plan(self, count: int) -> list[EncodeSettings]:
        """The settings that read each window, or the whole clip if that is not much more."""
        if 2 * count >= self._fitting_windows:
            return [self._settings]
        seconds = (self._window_frames - 0.5) * self._seconds / self._frames
        middles = (self._settings.start_seconds or 0) + (np.arange(count) + 0.5) * self._seconds / count
        return [replace(self._settings, start_seconds=at - seconds / 2, duration_seconds=seconds) for at in middles]

    def _measure_all(self, windows: list[EncodeSettings], tau: float) -> list[Estimate]:
        try:
            return [self._measure(window, tau) for window in windows]
        except VideoError:
            if windows[0] is self._settings:
                raise
        # A window may hold no frame, as where a screen recording ends on a still. Real damage fails again.
        return [self._measure(self._settings, tau)]

    def _measure(self, window: EncodeSettings, tau: float) -> Estimate:
        settings, replay = replace(window, tau=tau), self._windows.get(window)
        with tempfile.TemporaryFile() as file:
            started = time.perf_counter()
            summary = self._encode(settings, replay, file)
            encode_seconds = time.perf_counter() - started
            file.seek(0)
            noise = 10 ** (-self._psnr_db(settings, file) / 10) if self._with_psnr else math.nan
        if window is not self._settings:
            return self._scaled_up(summary, noise, encode_seconds)
        sizes = summary.total_tokens, summary.frames, summary.duration_seconds
        return Estimate(summary.keep_rate, summary.bytes, noise, *sizes, encode_seconds, summary.frames)

    def _scaled_up(self, summary: Summary, noise: float, encode_seconds: float) -> Estimate:
        """A window begins with a restart, which is dear, so its first span counts only as often as runs begin."""
        scale = self._frames / summary.frames
        span_weights = np.full(len(summary.span_steps), scale)
        first_frames = self._backbone.spec.frames_for(int(summary.span_steps[0]))
        if first_frames < summary.frames < self._run_frames:
            span_weights[:] = self._frames / self._run_frames
            span_weights[1:] *= (self._run_frames - first_frames) / (summary.frames - first_frames)
        step_weights = span_weights.repeat(summary.span_steps)
        return Estimate(
            keep_rate=float(np.average(summary.keep_rate_per_step, weights=step_weights)),
            bytes=float(span_weights @ summary.span_bytes + summary.bytes - summary.span_bytes.sum()),
            noise=noise,
            tokens=float(step_weights.sum()) * summary.tokens_per_step,
            frames=self._frames,
            seconds=self._seconds,
            encode_seconds=encode_seconds * scale,
            sampled_frames=summary.frames,
        )

    def _open(self, settings: EncodeSettings, backbone: Backbone) -> VideoReader:
        is_window = settings.start_seconds != self._settings.start_seconds
        return open_video(self._source, settings, backbone, rough_start=is_window)

    def _encode(self, settings: EncodeSettings, replay: Replay | None, file: BinaryIO) -> Summary:
        threads, backbone = thread_count(settings.threads), self._backbone
        with ExitStack() as stack:
            reader = stack.enter_context(self._open(settings, backbone))
            header = make_header(reader.info, settings, backbone)
            if replay:
                backbone = replay.rewound(header.coding)
            items = stack.enter_context(prefetch(reader, 8 if threads > 1 else 0))
            return encode_stream(items, header, backbone, file, threads=threads)

    def _psnr_db(self, settings: EncodeSettings, file: BinaryIO) -> float:
        """As `compare` measures it: in YUV, of what a plain `decode` gives, networks included."""
        decoding = DecodeSettings(device=settings.device, threads=settings.threads)
        with ContainerReader(file) as coded, self._open(settings, load_backbone("lite")) as source:  # in YUV
            psnr = Psnr(source.info.shape.bit_depth)
            convert = yuv420_converter(coded.header.info, self._backbone.spec.pixel_format, like=source.info)
            with FrameDecoder(coded, decoding, self._backbone).frames(spans_from(coded, 0)) as decoded:
                for original, (_, frame) in zip(source.frames(), decoded, strict=True):
                    psnr.add(original.planes, convert(frame.planes))
        return psnr.db


def _mean(estimates: list[Estimate]) -> Estimate:
    """Windows are equally long in time, so at a variable rate they count by their frames."""
    frames = [estimate.sampled_frames for estimate in estimates]
    return Estimate(*np.average(estimates, axis=0, weights=frames).tolist())._replace(sampled_frames=sum(frames))


def _corrected(estimate: Estimate, narrow: Estimate, wide: Estimate) -> Estimate:
    """Scale each figure by what the wide sample gave over the narrow one. The keep rate's odds are scaled."""
    kept = estimate.keep_rate * wide.keep_rate / narrow.keep_rate
    dropped = (1 - estimate.keep_rate) * (1 - wide.keep_rate) / max(1 - narrow.keep_rate, 1e-9)
    scaled = Estimate(*(np.array(estimate) * wide / narrow).tolist())
    return scaled._replace(keep_rate=kept / (kept + dropped))
