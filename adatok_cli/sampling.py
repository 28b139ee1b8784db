"""What encoding a clip would give, found by encoding it or, if it is long, evenly spaced windows of it."""

import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import BinaryIO, cast

import numpy as np

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import Summary
from adatok_cli.decoder import DecodeSettings, FrameDecoder
from adatok_cli.encoder import RESTART_FRAMES, RESTART_SECONDS, EncodeSettings, encode_stream, make_header, open_video
from adatok_cli.errors import VideoError
from adatok_cli.media import FrameShape, Planes
from adatok_cli.pipeline import prefetch, thread_count
from adatok_cli.quality import Psnr
from adatok_cli.steps import spans_from

WINDOW_FRAMES = 65  # a restart and four whole groups
_SAMPLED_SHARE = 0.01
_MOST_WINDOWS = 48


@dataclass
class Estimate:
    """For a whole clip."""

    kept_tokens: float = 0
    total_tokens: float = 0
    bytes: float = 0
    seconds: float = 0
    encode_seconds: float = 0
    frames: float = 0
    sampled_frames: int = 0
    psnr_db: float | None = None


@dataclass
class LatentStore:
    """Latents in a temporary file, so that trying another tau does not run the backbone again."""

    file: BinaryIO
    room_bytes: float = 4 << 30  # only lite's latents, which are quick to make, are large enough to fill it

    def put(self, latents: np.ndarray) -> int:
        position = self.file.seek(0, 2)
        np.save(self.file, latents)
        self.room_bytes -= latents.nbytes
        return position

    def get(self, position: int) -> np.ndarray:
        self.file.seek(position)
        return np.load(self.file)


@dataclass
class _Replay:
    """Stands in for a backbone's encoder over one window: it records each run at the first tau, then replays it."""

    backbone: Backbone
    store: LatentStore
    runs: dict[int, list[int]] = field(default_factory=dict)  # where each run's steps are in the store
    next_run: int = 0

    def __post_init__(self) -> None:
        self.spec = self.backbone.spec

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        run, self.next_run = self.next_run, self.next_run + 1
        if run in self.runs:
            return self._replay(iter(frames), self.runs[run])
        return self._record(self.backbone.encode(frames, shape), run)

    def _replay(self, frames: Iterator[Planes], positions: list[int]) -> Iterator[np.ndarray]:
        for step, position in enumerate(positions):
            for _ in islice(frames, self.spec.frame_stride if step else 1):
                pass  # the encoder takes timestamps and sound from the frames that are read
            yield self.store.get(position)

    def _record(self, steps: Iterator[np.ndarray], run: int) -> Iterator[np.ndarray]:
        positions = []
        for latents in steps:
            if self.store.room_bytes > 0:
                positions.append(self.store.put(latents))
            yield latents
        if self.store.room_bytes > 0:
            self.runs[run] = positions


class SampledClip:
    def __init__(
        self, source: Path, settings: EncodeSettings, backbone: Backbone, store: LatentStore, least_windows: int
    ) -> None:
        if source.exists() and not (source.is_file() or source.is_dir()):
            raise VideoError("is a pipe, and calibrating reads a clip several times; save it to a file first")
        self._source, self._settings, self._backbone = source, settings, backbone
        with open_video(source, settings, backbone) as reader:
            self._rate = float(reader.info.frame_rate)
            self._frames, self._seconds = reader.expected_frames, reader.duration_seconds
            if not (self._frames and self._seconds):  # a recorder's file has no header that says
                ends = [(count, frame.pts + frame.duration) for count, frame in enumerate(reader.frames(), 1)]
                self._frames, self._seconds = ends[-1][0], float(ends[-1][1] * reader.info.time_base)
            self.notices = tuple(reader.notices)
        self._windows = [(window, _Replay(backbone, store)) for window in self._plan(least_windows)]
        self._first_encode_seconds = 0.0

    def estimate(self, tau: float, with_psnr: bool) -> Estimate:
        estimate, psnr = Estimate(), None
        for window, replay in self._windows:
            settings = replace(window, tau=tau)
            with tempfile.TemporaryFile() as file:
                started = time.perf_counter()
                summary = self._encode(settings, replay, file)
                self._add(estimate, summary, time.perf_counter() - started)
                if with_psnr:
                    file.seek(0)
                    psnr = self._compare(settings, file, psnr)
        estimate.psnr_db = psnr.db if psnr else None
        self._first_encode_seconds = self._first_encode_seconds or estimate.encode_seconds
        if any(replay.runs for _, replay in self._windows):  # only the first time ran the backbone
            estimate.encode_seconds = self._first_encode_seconds
        return estimate

    def _plan(self, least_windows: int) -> list[EncodeSettings]:
        """The settings that read each window."""
        assert self._frames and self._seconds
        restart_seconds = self._settings.restart_seconds
        run = restart_seconds * self._rate if restart_seconds else max(RESTART_SECONDS * self._rate, RESTART_FRAMES)
        self._run_frames = max(round(min(run, self._frames)), 1)
        frames = WINDOW_FRAMES
        if self._run_frames < 2 * WINDOW_FRAMES:  # whole runs need no correction for the restart
            frames = math.ceil(WINDOW_FRAMES / self._run_frames) * self._run_frames
        count = min(max(round(self._frames * _SAMPLED_SHARE / frames), least_windows), _MOST_WINDOWS)
        self._is_whole = self._frames <= 2 * count * frames
        if self._is_whole:
            return [self._settings]
        seconds = (frames - 0.5) * self._seconds / self._frames
        middles = (self._settings.start_seconds or 0) + (np.arange(count) + 0.5) * self._seconds / count
        return [replace(self._settings, start_seconds=at - seconds / 2, duration_seconds=seconds) for at in middles]

    def _encode(self, settings: EncodeSettings, replay: _Replay, file: BinaryIO) -> Summary:
        threads = thread_count(settings.threads)
        with ExitStack() as stack:
            reader = stack.enter_context(open_video(self._source, settings, self._backbone))
            header = make_header(reader.info, settings, self._backbone)
            replay.next_run = 0
            backbone = self._backbone if header.coding.storage == "blocks" else cast(Backbone, replay)
            items = stack.enter_context(prefetch(reader, 8 if threads > 1 else 0))
            return encode_stream(items, header, backbone, file, threads=threads)

    def _add(self, estimate: Estimate, summary: Summary, encode_seconds: float) -> None:
        """A window begins with a restart, which is dear, so its first span counts only as often as runs begin."""
        assert self._frames and self._seconds
        span_weights, scale = np.ones(len(summary.span_steps)), 1.0
        size = float(summary.bytes)
        if not self._is_whole:
            scale = self._frames / len(self._windows) / summary.frames
            first_frames = self._backbone.spec.frames_for(int(summary.span_steps[0]))
            if first_frames < summary.frames < self._run_frames:
                span_weights[1:] = (self._run_frames - first_frames) / (summary.frames - first_frames)
                span_weights *= summary.frames / self._run_frames
            span_weights *= scale
            size = float(span_weights @ summary.span_bytes)
        step_weights = span_weights.repeat(summary.span_steps)
        estimate.kept_tokens += float(step_weights @ summary.kept_counts)
        estimate.total_tokens += float(step_weights.sum()) * summary.tokens_per_step
        estimate.bytes += size
        estimate.seconds += summary.duration_seconds if self._is_whole else self._seconds / len(self._windows)
        estimate.encode_seconds += encode_seconds * scale
        estimate.frames += summary.frames * scale
        estimate.sampled_frames += summary.frames

    def _compare(self, settings: EncodeSettings, file: BinaryIO, psnr: Psnr | None) -> Psnr:
        """Against what a plain `decode` gives, networks included."""
        decoding = DecodeSettings(device=settings.device, threads=settings.threads)
        with ContainerReader(file) as coded, open_video(self._source, settings, self._backbone) as source:
            psnr = psnr or Psnr(source.info.shape.bit_depth, self._backbone.spec.pixel_format)
            with FrameDecoder(coded, decoding, self._backbone).frames(spans_from(coded, 0)) as decoded:
                for original, (_, frame) in zip(source.frames(), decoded, strict=True):
                    psnr.add(original.planes, frame.planes)
        return psnr
