"""Writes YUV4MPEG2: the frames as they are, behind one line of text."""

from dataclasses import replace
from typing import BinaryIO

import numpy as np

from adatok_cli.core.media import Frame, PixelFormat, VideoInfo
from adatok_cli.video.pixels import Painter, format_name, needs_matrix_tag, views_of

_FIELDS = {"progressive": "p", "top-first": "t", "bottom-first": "b"}
_SITINGS = {"left": "420mpeg2", "center": "420jpeg", "topleft": "420paldv"}  # it has these for 8 bits alone
_RANGES = {None: "", False: " XCOLORRANGE=LIMITED", True: " XCOLORRANGE=FULL"}
_UNEVEN_NOTICE = ".y4m has one frame rate, so the frames' uneven times are lost; decode to .mkv to keep them"


class Y4mSink:
    def __init__(self, file: BinaryIO, info: VideoInfo, pixel_format: PixelFormat, notices: list[str]) -> None:
        self._file, self._notices = file, notices
        shape, rate, aspect = info.shape, info.frame_rate, info.pixel_aspect
        self._frame_ticks = 1 / (rate * info.time_base)
        siting = info.colour.chroma_siting if shape.bit_depth == 8 and info.colour.chroma_siting in _SITINGS else "left"
        layout = format_name("yuv420", shape.bit_depth)
        chroma = _SITINGS[siting] if shape.bit_depth == 8 else f"420p{shape.bit_depth}"
        if info.is_measurement:
            layout, chroma = "gray16le", "mono16"
        shown = replace(info, colour=replace(info.colour, chroma_siting=siting))
        self._paint = Painter(info, pixel_format, layout, shown)
        file.write(
            f"YUV4MPEG2 W{shape.width} H{shape.height} F{rate.numerator}:{rate.denominator} "
            f"I{_FIELDS[info.field_order]} A{aspect.numerator}:{aspect.denominator} "
            f"C{chroma}{_RANGES[info.colour.full_range]}\n".encode()
        )
        if info.tracks:
            notices.append(".y4m holds no sound or subtitles; decode to .mkv to get them")
        if info.attachments:
            notices.append(".y4m holds no attachments; decode to .mkv to get them")
        if info.is_hdr:
            notices.append(".y4m holds no HDR tags; decode to .mp4 to keep them")
        elif needs_matrix_tag(info) and not info.is_measurement:
            notices.append(".y4m holds no colour matrix, and a player would guess wrong; decode to .mkv to keep it")

    def write_frame(self, frame: Frame) -> None:
        if abs(frame.duration - self._frame_ticks) >= 1 and _UNEVEN_NOTICE not in self._notices:
            self._notices.append(_UNEVEN_NOTICE)
        self._file.write(b"FRAME\n")
        for plane in views_of(self._paint(frame.planes)):
            self._file.write(np.ascontiguousarray(plane).data)
