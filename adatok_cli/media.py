"""Frames, sound and their descriptions, as the video files, the container and the codec share them."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

import numpy as np

PixelFormat = Literal["yuv420", "rgb"]

# Y, U, V or R, G, B, each [height, width]: uint8 at 8 bits, else uint16. U and V are half the size, rounded up.
Planes = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class FrameShape:
    width: int
    height: int
    bit_depth: int = 8  # 8, 10 or 12


@dataclass(frozen=True)
class Frame:
    planes: Planes
    pts: int  # in VideoInfo.time_base; rises strictly
    duration: int


@dataclass(frozen=True)
class Packet:
    """One coded packet of sound or subtitles, carried unchanged. Times are in its track's time base."""

    track: int  # index into VideoInfo.tracks
    pts: int
    dts: int
    duration: int
    data: bytes


@dataclass(frozen=True)
class Track:
    """A sound or subtitle track."""

    kind: Literal["audio", "subtitle"]
    codec: str
    time_base: Fraction


@dataclass(frozen=True)
class VideoInfo:
    """All that a player needs besides the frames and packets."""

    shape: FrameShape
    time_base: Fraction
    frame_rate: Fraction  # nominal; the timestamps decide when each frame shows
    tracks: tuple[Track, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)

    @property
    def is_hdr(self) -> bool:
        raise NotImplementedError
