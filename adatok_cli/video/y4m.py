"""Writes YUV4MPEG2: the frames as they are, behind one line of text."""

from typing import BinaryIO

import numpy as np

from adatok_cli.media import Frame, PixelFormat, VideoInfo
from adatok_cli.video.pixels import yuv420_converter

_FIELDS = {"progressive": "p", "top-first": "t", "bottom-first": "b"}
_RANGES = {None: "", False: " XCOLORRANGE=LIMITED", True: " XCOLORRANGE=FULL"}
_UNEVEN_NOTICE = ".y4m has one frame rate, so the frames' uneven times are lost; decode to .mkv to keep them"


class Y4mSink:
    def __init__(self, file: BinaryIO, info: VideoInfo, pixel_format: PixelFormat, notices: list[str]) -> None:
        self._file, self._notices = file, notices
        shape, rate, aspect = info.shape, info.frame_rate, info.pixel_aspect
        self._to_yuv = yuv420_converter(info, pixel_format, like=info)
        self._frame_ticks = 1 / (rate * info.time_base)
        chroma = "420mpeg2" if shape.bit_depth == 8 else f"420p{shape.bit_depth}"
        file.write(
            f"YUV4MPEG2 W{shape.width} H{shape.height} F{rate.numerator}:{rate.denominator} "
            f"I{_FIELDS[info.field_order]} A{aspect.numerator}:{aspect.denominator} "
            f"C{chroma}{_RANGES[info.colour.full_range]}\n".encode()
        )
        if info.tracks:
            notices.append(".y4m holds no sound or subtitles; decode to .mkv to get them")
        if info.is_hdr:
            notices.append(".y4m holds no HDR tags; decode to .mp4 to keep them")

    def write_frame(self, frame: Frame) -> None:
        if abs(frame.duration - self._frame_ticks) >= 1 and _UNEVEN_NOTICE not in self._notices:
            self._notices.append(_UNEVEN_NOTICE)
        self._file.write(b"FRAME\n")
        for plane in self._to_yuv(frame.planes):
            self._file.write(np.ascontiguousarray(plane).data)
