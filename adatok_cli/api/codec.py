"""Encoding, decoding and inpainting from Python."""

# Importing torch takes longer than coding a short clip, and the methods on files need none of it.
__lazy_modules__ = [
    "torch",
    "adatok_cli.api.dataset",
    "adatok_cli.api.tokens",
    "adatok_cli.backbones.adapter",
    "adatok_cli.core.torch_guards",
]

import io
import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from adatok_cli.api.dataset import TokenBatch
from adatok_cli.api.files import (
    FilePath,
    Inpainting,
    Source,
    naming,
    open_file,
    past_the_end,
    warn_of_device,
)
from adatok_cli.api.tokens import Tokens, block_changes, held_runs
from adatok_cli.backbones import load_backbone, without_weights
from adatok_cli.backbones.adapter import Adapter, FrozenAdapter
from adatok_cli.backbones.protocol import latents_of
from adatok_cli.codec import memory
from adatok_cli.codec.decoder import DecodeResult, decode_file, decode_frames
from adatok_cli.codec.encoder import EncodeResult, coding_for, encode_file, encode_frames, is_current
from adatok_cli.container.summary import summarize
from adatok_cli.core.declaring import taken_from
from adatok_cli.core.device import check_device, device_notices
from adatok_cli.core.errors import UsageError
from adatok_cli.core.media import Colour, Frame, FrameShape, PixelFormat, Planes, VideoInfo
from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Hardware, Method, Refilling, Structure
from adatok_cli.core.threads import thread_count
from adatok_cli.core.torch_guards import working_on
from adatok_cli.video.pixels import Converter, format_name, picture_of, planes_of

Result = TypeVar("Result", EncodeResult, DecodeResult)

TENSOR_COLOUR = Colour(matrix=1, full_range=False)  # how RGB tensors become YUV: BT.709, as for RGB files


@dataclass(frozen=True, kw_only=True)
class Codec(Hardware, Refilling, Structure, Method):
    """The command line's settings, by the same names. It pickles; weights load on first use, once per process."""

    # None encodes with lite, and decodes with the backbone that a file names. An Adapter is copied as it is now.
    backbone: "str | Adapter | FrozenAdapter | None" = None

    def __post_init__(self) -> None:
        if isinstance(self.backbone, os.PathLike):
            object.__setattr__(self, "backbone", os.path.abspath(self.backbone))
        elif not isinstance(self.backbone, str | None) and not isinstance(self.backbone, FrozenAdapter):
            object.__setattr__(self, "backbone", FrozenAdapter(self.backbone))
        self._encoding()
        self._decoding()
        check_device(self.device)

    def encode(self, video: Tensor, fps: float | Fraction = 25) -> bytes:
        """RGB [3, frames, height, width] uint8, on any device, to the bytes of an .adatok file."""
        if video.dtype != torch.uint8 or video.ndim != 4 or len(video) != 3 or not video.numel():
            raise UsageError(f"a video is uint8 [3, frames, height, width], not {video.dtype} {list(video.shape)}")
        if not 0.001 <= fps < math.inf:
            raise UsageError(f"fps must be a rate above 0, not {fps}")
        rate, shape = Fraction(fps).limit_denominator(1001), FrameShape(video.size(3), video.size(2))
        info, settings = VideoInfo(shape, 1 / rate, rate, colour=TENSOR_COLOUR), self._encoding()
        backbone = load_backbone(settings.backbone, self.device)
        clip = memory.Clip(shape, video.size(1), thread_count(self.threads))
        memory.require_to_encode(clip, None, coding_for(settings, backbone))
        convert = _Conversion(info, "rgb", backbone.spec.pixel_format)
        pictures = (convert(_planes(video, index)) for index in range(video.size(1)))
        sink = io.BytesIO()
        encode_frames((Frame(planes, index, 1) for index, planes in enumerate(pictures)), info, sink, settings)
        warn_of_device(self.device)
        return sink.getvalue()

    def decode(self, source: Source, start: int = 0, frames: int | None = None) -> Tensor:
        """A range of a file's frames, or as much of it as there is, as RGB [3, frames, height, width] uint8."""
        with naming(source), open_file(source) as reader:
            convert = _Conversion(reader.header.info, reader.header.backbone.pixel_format, "rgb")
            decoded = decode_frames(reader, self._decoding(), first_frame=start, frames=frames)
            if not (pictures := [np.stack(convert(frame.planes)) for frame in decoded]):
                raise past_the_end(reader, start)
        warn_of_device(self.device)
        return torch.from_numpy(np.stack(pictures, 1))

    def encode_file(
        self,
        source: FilePath,
        target: FilePath,
        *,
        size: tuple[int, int] | None = None,
        fps: Fraction | int | None = None,
        audio: bool = True,
        skip_existing: bool = False,
        force: bool = False,
    ) -> EncodeResult:
        """As `adatok encode` does. `size` is (width, height)."""
        settings = replace(self._encoding(), size=size, fps=None if fps is None else Fraction(fps), audio=audio)
        with naming(source):
            if skip_existing and is_current(Path(source), Path(target), settings):
                return EncodeResult(summarize(Path(target)), notices=())
            return self._noted(encode_file(Path(source), Path(target), settings, force=force))

    def decode_file(self, source: FilePath, target: FilePath, *, force: bool = False) -> DecodeResult:
        """As `adatok decode` does: the target's suffix picks its format."""
        with naming(source):
            return self._noted(decode_file(Path(source), Path(target), self._decoding(), force=force))

    def inpaint(self, clips: Tokens | TokenBatch) -> Tensor:
        """Refill the dropped tokens: float32 [C, T, H, W], or [B, C, T, H, W] for a batch, on the tokens' device.

        Clips of a batch that are smaller than its largest end in zeros. It loads no backbone and has no gradient.
        """
        device = clips.tokens.device
        with working_on(device):
            each = [clips] if isinstance(clips, Tokens) else list(clips)
            grid = (max(sizes) for sizes in zip(*(clip.mask.shape for clip in each), strict=True))
            dense = torch.zeros(len(each), clips.tokens.size(1), *grid, dtype=torch.float32, device=device)
        for index, clip in enumerate(each):
            latents, (steps, rows, columns) = self._inpaint(clip), clip.mask.shape
            with working_on(device):
                dense[index, :, :steps, :rows, :columns] = torch.from_numpy(latents).to(device).permute(3, 0, 1, 2)
        warn_of_device(self.device)
        return dense[0] if isinstance(clips, Tokens) else dense

    def _inpaint(self, clip: Tokens) -> np.ndarray:
        """Give [T, H, W, C]."""
        header = clip.context.header
        backbone = without_weights(header.backbone, header.coding)
        refill = partial(Inpainting("lit", self.lit, self.device, self.threads).run, header)
        is_blocks = header.coding.storage == "blocks"
        runs = map(refill, held_runs(clip)) if self.runs_lit and not is_blocks else held_runs(clip)
        latents = np.stack([latents_of(step, backbone) for run in runs for step in run])
        for index, change in enumerate(block_changes(clip, refill) if self.runs_lit and is_blocks else ()):
            latents[index] += change
        return latents

    def _noted(self, result: Result) -> Result:
        return replace(result, notices=(*result.notices, *device_notices())) if self.device == "auto" else result

    def _encoding(self) -> EncodeSettings:
        return taken_from(self, EncodeSettings, backbone=self.backbone or "lite")

    def _decoding(self) -> DecodeSettings:
        return taken_from(self, DecodeSettings)


def _planes(video: Tensor, index: int) -> Planes:
    with working_on(video.device):  # the coder reads frames in a thread of its own
        red, green, blue = video[:, index].cpu().numpy()
    return red, green, blue


class _Conversion:
    """From a clip's planes in one pixel format to 8-bit planes in another, by the clip's own matrix and range."""

    def __init__(self, info: VideoInfo, source: PixelFormat, target: PixelFormat) -> None:
        self._info, self._source = info, source
        self._converter = Converter(info.shape.width, info.shape.height, format_name(target, 8), info.colour)

    def __call__(self, planes: Planes) -> Planes:
        return planes_of(self._converter(picture_of(planes, self._info, self._source)))
