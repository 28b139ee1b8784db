"""What a file holds, in figures, found without decoding a token."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from adatok_cli.container.header import FORMAT_VERSION, Header
from adatok_cli.container.index import PARTS, Index
from adatok_cli.container.reader import ContainerReader, TokenFile


@dataclass(frozen=True)
class Summary:
    header: Header
    frames: int
    duration_seconds: float  # from the first frame's start to the last one's end
    restarts: int
    bytes: int
    bytes_by_part: dict[str, int]  # tokens, masks, motion, sound and container, which sum to `bytes`
    kept_counts: np.ndarray  # [steps] in display order
    span_steps: np.ndarray  # [spans]
    span_bytes: np.ndarray  # [spans] sound included
    span_seconds: np.ndarray  # [spans] when each begins
    format_version: int = FORMAT_VERSION

    @classmethod
    def of(cls, header: Header, index: Index, size: int, format_version: int = FORMAT_VERSION) -> Self:
        """From an index that has its timeline."""
        timeline, time_base = index.timeline, header.info.time_base
        assert timeline
        parts = dict(zip(PARTS, timeline.part_bytes, strict=True))
        return cls(
            header=header,
            frames=index.frames,
            duration_seconds=float((index.end_pts - index.first_pts) * time_base or 1 / header.info.frame_rate),
            restarts=len(index.entries),
            bytes=size,
            bytes_by_part=parts | {"container": size - sum(timeline.part_bytes)},
            kept_counts=timeline.kept_counts,
            span_steps=timeline.span_steps,
            span_bytes=timeline.span_bytes,
            span_seconds=timeline.span_pts_changes.cumsum() * float(time_base),
            format_version=format_version,
        )

    @classmethod
    def read(cls, reader: ContainerReader, *, verify: bool = False) -> Self:
        """A long file is summarised from its index alone, unless `verify` asks to check every segment."""
        if verify or not (reader.index and reader.index.timeline):
            for _ in reader.segments():
                pass
        assert reader.index and reader.size
        return cls.of(reader.header, reader.index, reader.size, reader.format_version)

    @property
    def steps(self) -> int:
        return len(self.kept_counts)

    @property
    def tokens_per_step(self) -> int:
        return self.header.tokens_per_step

    @property
    def kept_tokens(self) -> int:
        return int(self.kept_counts.sum())

    @property
    def total_tokens(self) -> int:
        return self.steps * self.tokens_per_step

    @property
    def keep_rate(self) -> float:
        return self.kept_tokens / self.total_tokens

    @property
    def keep_rate_per_step(self) -> np.ndarray:
        return self.kept_counts / self.tokens_per_step

    @property
    def bits_per_pixel(self) -> float:
        """Sound left out."""
        shape = self.header.info.shape
        return 8 * (self.bytes - self.bytes_by_part["sound"]) / (self.frames * shape.width * shape.height)

    @property
    def bits_per_second(self) -> float:
        return 8 * self.bytes / self.duration_seconds


def summarize(source: TokenFile, *, verify: bool = False) -> Summary:
    with ContainerReader(source) as reader:
        return Summary.read(reader, verify=verify)
