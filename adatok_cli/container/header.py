"""The header: what the video is, how it was coded and what it was made from, within the format's limits."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Literal

from adatok_cli.core.coding import MAX_SPAN_STEPS, BackboneSpec, Coding
from adatok_cli.core.errors import FormatError, UsageError
from adatok_cli.core.media import MAX_FRAME_PIXELS, VideoInfo

FORMAT_VERSION = 2  # what is written. An earlier version is this one with the newer fields at their defaults

MAX_HEADER_BYTES = 256 << 20  # one font for Chinese or Japanese can take 20 MiB
MAX_SIDE_PIXELS = 16384
MAX_CHANNELS = 4096
MAX_STRIDE = 64
MAX_STEP_VALUES = 1 << 27  # latent values in one step
MAX_SEGMENT_BYTES = 1 << 31
_MAX_SECONDS = 10**9
_SOUND_ALLOWANCE_BYTES = 64 << 20
_MAX_RATIO_TERM = (1 << 31) - 1  # what FFmpeg's fractions hold
_SIZE_LIMIT = f"{MAX_SIDE_PIXELS} pixels a side and {MAX_FRAME_PIXELS} in all"


def check_time_range(start_seconds: float | None, duration_seconds: float | None) -> None:
    if start_seconds is not None and not 0 <= start_seconds < _MAX_SECONDS:
        raise UsageError(f"--start must be a time from 0 to {_MAX_SECONDS} s, not {start_seconds}")
    if duration_seconds is not None and not 0 < duration_seconds < _MAX_SECONDS:
        raise UsageError(f"--duration must be a time above 0 and under {_MAX_SECONDS} s, not {duration_seconds}")


def _fits(width: int, height: int) -> bool:
    return min(width, height) > 0 and max(width, height) <= MAX_SIDE_PIXELS and width * height <= MAX_FRAME_PIXELS


def _is_ratio(value: Fraction) -> bool:
    return 0 < value.numerator <= _MAX_RATIO_TERM and value.denominator <= _MAX_RATIO_TERM


@dataclass(frozen=True)
class Goal:
    """What tau is calibrated for: a keep rate from 0 to 1, a PSNR in dB, or the file's bits a second."""

    kind: Literal["keep_rate", "psnr", "bitrate"]
    value: float

    def __post_init__(self) -> None:
        if self.kind == "keep_rate" and not 0 < self.value <= 1:
            raise UsageError(f"the keep rate must be above 0 and at most 1, not {self.value}")
        if not 0 < self.value < math.inf:
            raise UsageError(f"the {self.kind} must be a number above 0, not {self.value}")


@dataclass(frozen=True)
class Options:
    """The encoder's settings that decoding does not need. They tell whether a file is the one that a command makes."""

    restart_seconds: float | None = None  # None for the default rule, infinity for never
    audio: bool = True
    start_seconds: float | None = None
    duration_seconds: float | None = None
    size: tuple[int, int] | None = None  # width, height
    fps: Fraction | None = None
    salvage: bool = False
    goal: Goal | None = None

    def __post_init__(self) -> None:
        check_time_range(self.start_seconds, self.duration_seconds)
        if self.restart_seconds is not None and not self.restart_seconds > 0:
            raise UsageError(f"--restart must be a number of seconds above 0, or never, not {self.restart_seconds}")
        if self.size and not _fits(*self.size):
            raise UsageError(f"--size must be at least 1x1 and at most {_SIZE_LIMIT}")
        if self.fps is not None and not _is_ratio(self.fps):
            raise UsageError(f"--fps must be a rate above 0, such as 24 or 30000/1001, not {self.fps}")


@dataclass(frozen=True)
class Header:
    info: VideoInfo
    backbone: BackboneSpec
    coding: Coding
    priors_hash: str = ""
    source_bytes: int = 0  # 0, and no hash, where the source was a pipe or frames in memory
    source_hash: bytes = b""
    options: Options = Options()

    def __post_init__(self) -> None:
        self._check_video()
        self._check_backbone()

    @property
    def tokens_per_step(self) -> int:
        return math.prod(self.backbone.grid(self.info.shape))

    @property
    def max_segment_bytes(self) -> int:
        """Twice a span of float16 tokens, and room for sound: small frames cannot ask for much memory."""
        token_bytes = 4 * MAX_SPAN_STEPS * self.tokens_per_step * self.backbone.channels
        return min(token_bytes + _SOUND_ALLOWANCE_BYTES, MAX_SEGMENT_BYTES)

    def _check_video(self) -> None:
        info, shape = self.info, self.info.shape
        if not _fits(shape.width, shape.height):
            raise FormatError(f"frames of {shape.width}x{shape.height} are outside the limit of {_SIZE_LIMIT}")
        if shape.bit_depth not in (8, 10, 12):
            raise FormatError(f"has samples of {shape.bit_depth} bits; the format holds 8, 10 or 12")
        if not all(map(_is_ratio, (info.time_base, info.frame_rate, *(track.time_base for track in info.tracks)))):
            raise FormatError("has a time base or frame rate that is not a positive fraction of 31-bit numbers")

    def _check_backbone(self) -> None:
        spec = self.backbone
        if not (
            0 < spec.frame_stride <= MAX_STRIDE
            and 0 < spec.pixel_stride <= MAX_STRIDE
            and 0 < spec.channels <= MAX_CHANNELS
            and self.tokens_per_step * spec.channels <= MAX_STEP_VALUES
            and 0 < spec.step_per_tau < math.inf
            and 0 <= spec.default_tau < math.inf
        ):
            raise FormatError(
                f"the backbone is outside the limits of {MAX_CHANNELS} channels, strides of {MAX_STRIDE}, "
                f"{MAX_STEP_VALUES} values a step and a positive quantiser step"
            )
