"""Writes frames and carried tracks as a video file, a raw .y4m stream, an image or a folder of PNGs."""

from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO, Self

from adatok_cli.core.errors import UsageError, VideoError
from adatok_cli.core.media import MAX_FRAME_PIXELS, Frame, Packet, PixelFormat, VideoInfo
from adatok_cli.video.encoders import Fidelity, check_codec
from adatok_cli.video.ffmpeg import failing_as
from adatok_cli.video.images import PngSink, StillSink
from adatok_cli.video.muxer import MuxSink
from adatok_cli.video.y4m import Y4mSink

_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
STILL_SUFFIXES = (".png", ".jpg", ".jpeg")
SUFFIXES = (*_MUXERS, ".y4m", *STILL_SUFFIXES, "")  # the last is a folder of PNGs

_UNWRITABLE = ("the video cannot be written", "try .mkv or another codec")
_INT32_MAX = (1 << 31) - 1


def check_output(suffix: str, codec: str | None, crf: float | None) -> None:
    """Raises UsageError for a choice of output that is wrong whatever the video is."""
    if suffix.lower() not in SUFFIXES:
        raise UsageError(f"cannot write {suffix} files; use {', '.join(SUFFIXES[:-1])}, or no suffix for PNGs")
    if suffix.lower() not in _MUXERS and (codec is not None or crf is not None):
        raise UsageError(f"{suffix or 'PNG'} output has no codec to choose; leave out --codec and --crf")
    check_codec(_MUXERS.get(suffix.lower(), ""), codec, crf)


class VideoWriter:
    """A context manager. `suffix` picks the format, since `target` may be a stream or have a temporary name."""

    def __init__(
        self,
        target: Path | BinaryIO,
        info: VideoInfo,
        *,
        suffix: str,
        pixel_format: PixelFormat,
        codec: str | None = None,
        crf: float | None = None,
        fidelity: Fidelity | None = None,
        threads: int = 1,
    ) -> None:
        check_output(suffix, codec, crf)
        _check_info(info)
        self.notices: list[str] = []  # what the format could not hold as it was; grows while writing
        self._sink: MuxSink | Y4mSink | StillSink | PngSink
        with ExitStack() as stack, failing_as(*_UNWRITABLE):
            if format_name := _MUXERS.get(suffix.lower()):
                self._sink = MuxSink(
                    target,
                    format_name,
                    info,
                    pixel_format,
                    self.notices,
                    codec=codec,
                    crf=crf,
                    fidelity=fidelity or Fidelity(),
                    threads=threads,
                )
            elif suffix:
                file = stack.enter_context(target.open("wb")) if isinstance(target, Path) else target
                if suffix.lower() in STILL_SUFFIXES:
                    self._sink = StillSink(file, suffix.lower(), info, pixel_format, self.notices)
                else:
                    self._sink = Y4mSink(file, info, pixel_format, self.notices)
            elif isinstance(target, Path):
                self._sink = PngSink(target, info, pixel_format, self.notices)
            else:
                raise UsageError("a folder of PNGs cannot go to a stream; name a folder")
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        with failing_as(*_UNWRITABLE), self._stack:
            if isinstance(self._sink, MuxSink):
                self._stack.callback(self._sink.abandon)
                if failure is None:
                    self._sink.finish()

    def write(self, item: Frame | Packet) -> None:
        with failing_as(*_UNWRITABLE):
            if isinstance(item, Frame):
                self._sink.write_frame(item)
            elif isinstance(self._sink, MuxSink):
                self._sink.write_packet(item)


def _check_info(info: VideoInfo) -> None:
    """The description comes from an untrusted file, and encoders do not check all that they are given."""
    shape, colour = info.shape, info.colour
    ratios = (info.time_base, info.frame_rate, info.pixel_aspect, *(track.time_base for track in info.tracks))
    valid = {
        "frame size": min(shape.width, shape.height) > 0 and shape.width * shape.height <= MAX_FRAME_PIXELS,
        "bit depth": shape.bit_depth in (8, 10, 12),
        "rate or aspect": all(0 < term <= _INT32_MAX for ratio in ratios for term in ratio.as_integer_ratio()),
        "colour": all(0 < tag < 256 for tag in (colour.matrix, colour.primaries, colour.transfer)),
        "HDR data": len(colour.mastering_display) in (0, 10) and len(colour.content_light_nits) in (0, 2),
        "sample rate": all(0 < track.sample_rate <= _INT32_MAX for track in info.tracks if track.kind == "audio"),
    }
    for name, is_valid in valid.items():
        if not is_valid:
            raise VideoError(f"the video's {name} is not valid; encode the source again")
