"""Frames, sound and their descriptions, as the video files, the container and the codec share them."""

from dataclasses import dataclass, field
from fractions import Fraction
from typing import Literal

import numpy as np

MAX_FRAME_PIXELS = 8192 * 8192
MAX_SIDE_PIXELS = 16384
SIZE_LIMIT = f"{MAX_SIDE_PIXELS} pixels a side and {MAX_FRAME_PIXELS} in all"
_MAX_RATIO_TERM = (1 << 31) - 1  # what FFmpeg's fractions hold

PixelFormat = Literal["yuv420", "rgb"]
FieldOrder = Literal["progressive", "top-first", "bottom-first"]
ChromaSiting = Literal["left", "center", "topleft", "top"]  # of a 4:2:0 sample in its four pixels; FFmpeg's names

UNTAGGED = 2  # H.273's "unspecified"
HDR_TRANSFERS = (16, 18)  # PQ and HLG

# Y, U, V or R, G, B, each [height, width]: uint8 at 8 bits, else uint16. U and V are half the size, rounded up.
Planes = tuple[np.ndarray, np.ndarray, np.ndarray]


def is_within_size_limit(width: int, height: int) -> bool:
    return min(width, height) > 0 and max(width, height) <= MAX_SIDE_PIXELS and width * height <= MAX_FRAME_PIXELS


def is_ratio(value: Fraction) -> bool:
    return 0 < value.numerator <= _MAX_RATIO_TERM and value.denominator <= _MAX_RATIO_TERM


@dataclass(frozen=True)
class FrameShape:
    width: int
    height: int
    bit_depth: int = 8  # 8, 10 or 12


@dataclass(frozen=True)
class Frame:
    """An upright picture. Time 0 is where playback starts; the first frame is later if the sound leads."""

    planes: Planes  # may be read-only views with padded rows
    pts: int  # in VideoInfo.time_base; rises strictly
    duration: int  # reaches the next frame


@dataclass(frozen=True)
class SoundForm:
    """How a stretch of a sound track is coded."""

    codec: str
    sample_rate: int
    layout: str
    extradata: bytes = b""  # FFmpeg's, for a codec whose packets do not describe themselves


@dataclass(frozen=True)
class Packet:
    """One coded packet of sound, subtitles or data, carried unchanged. Times are in its track's time base."""

    track: int  # index into VideoInfo.tracks
    pts: int  # sound before 0 primes the decoder and is not heard
    dts: int
    duration: int
    data: bytes
    side_data: tuple[tuple[str, bytes], ...] = ()  # by FFmpeg's name, such as skip_samples
    form: SoundForm | None = None  # where it is not the one that its track begins in


@dataclass(frozen=True)
class Track:
    """A sound, subtitle or data track."""

    kind: Literal["audio", "subtitle", "data"]
    codec: str  # FFmpeg's name, or for data its container's four characters
    time_base: Fraction
    sample_rate: int = 0
    layout: str = ""  # FFmpeg's name for the channels, such as stereo
    # The codec's parameters, as a Matroska, WAV, QuickTime or NUT file with this track and one packet.
    # Empty if none of them holds the codec, whose packets must then describe themselves.
    setup: bytes = b""
    disposition: int = 0  # FFmpeg's flags: 1 default, 64 forced, ...
    tags: dict[str, str] = field(default_factory=dict)
    later_forms: tuple[SoundForm, ...] = ()  # those known to come; a file's index has them all


@dataclass(frozen=True)
class Attachment:
    """A file inside the video file, such as a font or cover art."""

    name: str  # a label, never a path
    mime_type: str
    data: bytes
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Colour:
    """How the YUV form of the frames is to be shown, in ITU-T H.273 code points."""

    matrix: int = UNTAGGED
    primaries: int = UNTAGGED
    transfer: int = UNTAGGED
    full_range: bool | None = None
    # SMPTE ST 2086: x and y of green, blue, red and white in 1/50,000, then most and least light in 1/10,000 nit.
    mastering_display: tuple[int, ...] = ()
    content_light_nits: tuple[int, ...] = ()  # MaxCLL and MaxFALL
    chroma_siting: ChromaSiting = "left"


@dataclass(frozen=True)
class Chapter:
    start_seconds: Fraction
    end_seconds: Fraction
    tags: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class VideoInfo:
    """All that a player needs besides the frames and packets. A plain file takes every default."""

    shape: FrameShape
    time_base: Fraction
    frame_rate: Fraction  # nominal; the timestamps decide when each frame shows
    tracks: tuple[Track, ...] = ()
    tags: dict[str, str] = field(default_factory=dict)
    video_tags: dict[str, str] = field(default_factory=dict)
    chapters: tuple[Chapter, ...] = ()
    colour: Colour = Colour()
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height
    field_order: FieldOrder = "progressive"
    is_measurement: bool = False  # deep grey, such as depth: Y is the value over its whole range, and U and V are idle
    attachments: tuple[Attachment, ...] = ()

    @property
    def is_hdr(self) -> bool:
        return self.colour.transfer in HDR_TRANSFERS

    @property
    def suits_networks(self) -> bool:
        """LIT has seen no HDR, and what it invents has no place in a measurement."""
        return not (self.is_hdr or self.is_measurement)
