"""SSIM and VMAF over a stream of YUV 4:2:0 frames, from FFmpeg's filters."""

import csv
import gc
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import suppress
from fractions import Fraction
from pathlib import Path

import av
import av.filter
import numpy as np

from adatok_cli.core.media import Planes, VideoInfo
from adatok_cli.core.quality import PLANE_WEIGHTS
from adatok_cli.video.pixels import MOST_THREADS, format_name, picture_of

_SSIM_LEAST_SIDE = 16  # an 8x8 window in each chroma plane
_VMAF_LEAST_SIDE = 48  # it looks at four scales


class Ssim:
    """Over 8x8 windows at every fourth pixel, with Y, U and V counting 6:1:1, averaged over the frames."""

    def __init__(self, info: VideoInfo, threads: int) -> None:
        self._filter = _PairFilter("ssim", info, threads)
        self._total = np.zeros(3)
        self._frames = 0

    @staticmethod
    def applies_to(info: VideoInfo) -> bool:
        return min(info.shape.width, info.shape.height) >= _SSIM_LEAST_SIDE

    def add(self, source: Planes, decoded: Planes) -> None:
        self._count(self._filter.push(source, decoded))

    def finish(self) -> float:
        self._count(self._filter.finish())
        return float(np.average(self._total / self._frames, weights=PLANE_WEIGHTS["yuv420"]))

    def _count(self, pictures: list[av.VideoFrame]) -> None:
        for picture in pictures:
            self._total += [float(picture.metadata[f"lavfi.ssim.{plane}"]) for plane in "YUV"]
            self._frames += 1


class Vmaf:
    """Netflix's default model (0.6.1), of each frame, or of one in `every`. It needs `close`."""

    def __init__(self, info: VideoInfo, threads: int, every: int = 1) -> None:
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "vmaf.csv")
        workers = str(min(threads, MOST_THREADS) if threads > 1 else 0)
        options = {"log_fmt": "csv", "log_path": str(self._log), "n_threads": workers, "n_subsample": str(every)}
        self._filter: _PairFilter | None = _PairFilter("libvmaf", info, 1, **options)
        self.by_frame = np.zeros(0)  # once it is finished

    @staticmethod
    def applies_to(info: VideoInfo) -> bool:
        is_large_enough = min(info.shape.width, info.shape.height) >= _VMAF_LEAST_SIDE
        return is_large_enough and "libvmaf" in av.filter.filters_available

    def add(self, source: Planes, decoded: Planes) -> None:
        assert self._filter
        self._filter.push(source, decoded)

    def finish(self) -> np.ndarray:
        """The score of each frame that was scored."""
        assert self._filter
        self._filter.finish()
        self._free()
        with self._folder, self._log.open() as log:
            self.by_frame = np.array([float(row["vmaf"]) for row in csv.DictReader(log)])
        return self.by_frame

    def close(self) -> None:
        self._free()
        self._folder.cleanup()

    def _free(self) -> None:
        """The filter writes its log only when it is freed, and PyAV's graph refers to itself."""
        if self._filter:
            graph, self._filter = weakref.ref(self._filter.graph), None
            for generation in range(3):  # searching the oldest takes a tenth of a second once torch is loaded
                if graph():
                    gc.collect(generation)


class _PairFilter:
    """A filter that takes a decoded frame and its source."""

    def __init__(self, name: str, info: VideoInfo, threads: int, **options: str) -> None:
        self._info, self._frames = info, 0
        self.graph = graph = av.filter.Graph()
        graph.threads = min(threads, MOST_THREADS)
        scorer, shape = graph.add(name, **options), info.shape
        layout = av.VideoFormat(format_name("yuv420", shape.bit_depth))
        self._inputs = [
            graph.add_buffer(width=shape.width, height=shape.height, format=layout, time_base=Fraction(1))
            for _ in range(2)
        ]
        for pad, node in enumerate(self._inputs):
            node.link_to(scorer, 0, pad)
        scorer.link_to(graph.add("buffersink"))
        graph.configure()

    def push(self, source: Planes, decoded: Planes) -> list[av.VideoFrame]:
        for node, planes in zip(self._inputs, (decoded, source), strict=True):
            picture = picture_of(planes, self._info, "yuv420")
            picture.pts, picture.time_base = self._frames, Fraction(1)
            node.push(picture)
        self._frames += 1
        return list(self._scored())

    def finish(self) -> list[av.VideoFrame]:
        for node in self._inputs:
            node.push(None)
        return list(self._scored())

    def _scored(self) -> Iterator[av.VideoFrame]:
        with suppress(av.BlockingIOError, av.EOFError):
            while True:
                yield self.graph.vpull()
