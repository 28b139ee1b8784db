"""The header: what the video is, how it was coded and what it was made from, within the format's limits."""

import math
from dataclasses import dataclass

from adatok_cli.core.coding import MAX_SPAN_STEPS, BackboneSpec, Coding
from adatok_cli.core.errors import FormatError
from adatok_cli.core.media import SIZE_LIMIT, VideoInfo, is_ratio, is_within_size_limit
from adatok_cli.core.settings import Options

FORMAT_VERSION = 2  # what is written. An earlier version is this one with the newer fields at their defaults

MAX_HEADER_BYTES = 256 << 20  # one font for Chinese or Japanese can take 20 MiB
MAX_CHANNELS = 4096
MAX_STRIDE = 64
MAX_STEP_VALUES = 1 << 27  # latent values in one step
MAX_SEGMENT_BYTES = 1 << 31
_SOUND_ALLOWANCE_BYTES = 64 << 20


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
        if not is_within_size_limit(shape.width, shape.height):
            raise FormatError(f"frames of {shape.width}x{shape.height} are outside the limit of {SIZE_LIMIT}")
        if shape.bit_depth not in (8, 10, 12):
            raise FormatError(f"has samples of {shape.bit_depth} bits; the format holds 8, 10 or 12")
        if not all(map(is_ratio, (info.time_base, info.frame_rate, *(track.time_base for track in info.tracks)))):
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
