"""Choosing and setting up the conventional encoder that a decoded video is written with."""

import math
import os
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import cast

import av
from av.codec.context import Flags, ThreadType
from av.container import OutputContainer

from adatok_cli.core.errors import UsageError, VideoError
from adatok_cli.core.media import Colour, PixelFormat, Planes, VideoInfo
from adatok_cli.video.pixels import CHROMA_LOCATIONS, MOST_THREADS, Filter, Painter, at_depth, tag_colour
from adatok_cli.video.scheduling import keeping_priority


@dataclass(frozen=True)
class Fidelity:
    """How well the frames were coded before. Without a CRF of the user's, the output's quality follows it."""

    coarseness: float = 1  # their quantiser's step over the default one
    bits_per_second: float | None = None  # of the pictures alone, where that is known


@dataclass(frozen=True)
class _Encoder:
    name: str
    crf: float | None  # one that adds little loss to a file of the default tau; None if lossless
    most_crf: int
    options: dict[str, str]
    crf_per_octave: float = 0  # of the file's quantiser step
    parameters: tuple[str, ...] = ()  # for x264-params and x265-params


# Decoded frames are smooth and move as their neighbours do, so x264 needs little search and few partitions. What pays
# is choosing by cost among those, a second reference, finer chroma, and a stronger deblocking filter.
_X264: tuple[str, ...] = (
    "me=dia",
    "subme=6",
    "ref=2",
    "partitions=i8x8,p8x8",
    "trellis=1",
    "b-adapt=0",
    "weightp=0",
    "rc-lookahead=20",
)
_X264 += ("no-dct-decimate=1", "chroma-qp-offset=-5", "deblock=2,2", "qcomp=0.55")
_ENCODERS = {
    "h264": _Encoder("libx264", 9.5, 51, {"preset": "veryfast", "tune": "psnr"}, 5.8, _X264),
    "hevc": _Encoder("libx265", 12, 51, {"preset": "superfast", "tune": "psnr"}, 5.8, ("log-level=none",)),
    "av1": _Encoder("libsvtav1", 5, 63, {"preset": "10"}),
    "vp9": _Encoder("libvpx-vp9", 10, 63, {"deadline": "realtime", "cpu-used": "6", "row-mt": "1"}),
    "ffv1": _Encoder("ffv1", None, 0, {"level": "3"}),
}
_ALIASES = {"h265": "hevc", "x264": "h264", "x265": "hevc"} | {spec.name: name for name, spec in _ENCODERS.items()}
CODECS = tuple(_ENCODERS)

_MOST_KILOBITS_PER_SECOND = 200_000  # within H.264's highest level
_LEAST_CRF = 2  # 0 is a lossless profile, which few players have
_OCTAVES = (-4, 3)  # of the quantiser's step, over which the CRF follows it
# The fine CRF is for faint details in a plain picture. Where it would take more than this many times the frames' own
# bits, H.264 gets coarser, though by no more than costs about half a decibel.
_MOST_GROWTH, _MOST_CRF_RISE, _BUFFER_SECONDS = 3.85, 6, 4
# Out of bits, x264 overruns its highest CRF and leaves out whole changes. Only a highest quantiser stops that.
_MOST_QP_OVER_CRF = 14

_MATROSKA = ("matroska", "webm")
_H26X = ("h264", "hevc")
_LEAST_SIDES = {"hevc": 16, "av1": 8}  # x265 refuses less, and SVT-AV1 corrupts the heap
_X265_NARROW_PIXELS = 64  # under this width, its cutree corrupts the heap
_FINEST_TICK = Fraction(1, 1_200_000)  # MP4 holds a frame's duration in 31 bits
_FIELD_MODES = {"top-first": "tff", "bottom-first": "bff"}
_FIELD_ORDERS = {"progressive": 1, "top-first": 2, "bottom-first": 3}  # FFmpeg's numbers


def check_codec(format_name: str, codec: str | None, crf: float | None) -> None:
    """Raises UsageError for a choice that is wrong whatever the video is."""
    if codec is not None and _ALIASES.get(codec, codec) not in _ENCODERS:
        raise UsageError(f"unknown codec {codec!r}; choose one of {', '.join(CODECS)}")
    encoder = _ENCODERS[_ALIASES.get(codec, codec) if codec else _usual_codec(format_name)]
    if crf is not None and encoder.crf is None:
        raise UsageError(f"{codec} is lossless and has no CRF; leave out --crf")
    if crf is not None and not 0 <= crf <= encoder.most_crf:
        raise UsageError(f"a CRF of {crf:g} is out of range; give 0 to {encoder.most_crf}")


class VideoTrack:
    """An output's video stream, and the pictures that its encoder takes."""

    def __init__(
        self,
        output: OutputContainer,
        info: VideoInfo,
        pixel_format: PixelFormat,
        codec: str | None,
        crf: float | None,
        fidelity: Fidelity,
        threads: int,
        notices: list[str],
    ) -> None:
        codec = _ALIASES.get(codec, codec) if codec else _default_codec(output.format.name, info)
        limits: list[str] = []
        if crf is None and not info.is_measurement:
            crf, limits = _following(codec, fidelity, info.shape.bit_depth)
        self._shown = shown = _as_held(info, codec, output.format.name)
        self.stream = _add_stream(output, shown, codec, crf, limits, min(threads, MOST_THREADS), notices)
        self._paint = Painter(info, pixel_format, str(self.stream.codec_context.pix_fmt), shown)
        # Encoders read these from each picture.
        marks = [f"setparams=field_mode={_FIELD_MODES[info.field_order]}"] if info.field_order in _FIELD_MODES else []
        self._mark = Filter(*marks) if marks else None

    def picture(self, planes: Planes, pts: int) -> av.VideoFrame:
        picture = self._paint(planes)
        tag_colour(picture, self._shown.colour)  # converting tags a matrix that was only assumed
        picture.pts, picture.time_base = pts, self._shown.time_base
        return self._mark(picture) if self._mark else picture


def _following(codec: str, fidelity: Fidelity, bit_depth: int) -> tuple[float | None, list[str]]:
    """The CRF, and x264's parameters that hold the size down."""
    if (encoder := _ENCODERS[codec]).crf is None:
        return None, []
    octaves = math.log2(min(max(fidelity.coarseness, 2 ** _OCTAVES[0]), 2 ** _OCTAVES[1]))
    crf = round(max(encoder.crf + encoder.crf_per_octave * octaves, _LEAST_CRF), 1)
    if codec != "h264" or not fidelity.bits_per_second:
        return crf, []
    kilobits = min(math.ceil(_MOST_GROWTH * fidelity.bits_per_second / 1000), _MOST_KILOBITS_PER_SECOND)
    # x264 steers its buffer to half full, so one that begins there ends up with the rate on average.
    buffer = [f"vbv-maxrate={kilobits}", f"vbv-bufsize={kilobits * _BUFFER_SECONDS}", "vbv-init=0.5"]
    most_qp = round(crf) + _MOST_QP_OVER_CRF + (12 if bit_depth > 8 else 0)  # at 10 bits, x264 counts from 12 lower
    return crf, [*buffer, f"crf-max={crf + _MOST_CRF_RISE}", f"qpmax={most_qp}"]


def _as_held(info: VideoInfo, codec: str, format_name: str) -> VideoInfo:
    """The video with what the output has no tag for applied to its samples."""
    if codec in _H26X:
        return info
    if format_name not in _MATROSKA or codec == "av1":
        info = replace(info, colour=replace(info.colour, chroma_siting="left"))
    return info


def _add_stream(
    output: OutputContainer,
    info: VideoInfo,
    codec: str,
    crf: float | None,
    limits: list[str],
    threads: int,
    notices: list[str],
) -> av.VideoStream:
    encoder, shape = _ENCODERS[codec], info.shape
    if encoder.name not in output.supported_codecs:
        raise UsageError(f"{output.format.name} cannot hold {codec}; choose another codec, or .mkv")
    if min(shape.width, shape.height) < _LEAST_SIDES.get(codec, 1):
        raise VideoError(f"{codec} needs {_LEAST_SIDES[codec]} pixels a side; choose another codec")
    os.environ.setdefault("SVT_LOG", "0")  # its only switch; it prints a page of settings otherwise
    rate = info.frame_rate.limit_denominator(100_000)
    stream = cast(av.VideoStream, output.add_stream(encoder.name, rate, time_base=info.time_base))
    stream.time_base = max(info.time_base, _FINEST_TICK)
    stream.metadata.update(info.video_tags)
    context = stream.codec_context
    context.width, context.height, context.pix_fmt = shape.width, shape.height, _layout(codec, info, notices)
    context.thread_type, context.thread_count = ThreadType.AUTO, threads
    context.sample_aspect_ratio = _small(info.pixel_aspect)
    context.field_order = _FIELD_ORDERS[info.field_order]
    tag_colour(context, info.colour)
    context.options = dict(encoder.options)
    if str(context.pix_fmt).startswith("yuv420"):
        context.chroma_sample_location = CHROMA_LOCATIONS[info.colour.chroma_siting]
    is_finest = info.is_measurement and crf is None
    if encoder.crf is not None:
        quality = 1 if crf is None else crf  # SVT-AV1 takes 0 for its default
        context.options["crf"] = str(quality if codec in _H26X else round(quality))
    if codec == "h264":
        settings = [*encoder.parameters, *limits]
        if info.field_order != "progressive" and shape.height % 4 == 0:
            context.flags |= Flags.interlaced_dct
            settings.append("tff=1" if info.field_order == "top-first" else "bff=1")
        context.options["x264-params"] = ":".join(settings)
    if codec == "hevc":
        settings = [*encoder.parameters, f"pools={threads}", f"lossless={is_finest:d}", *_x265_hdr(info.colour)]
        context.options["x265-params"] = ":".join(settings + ["cutree=0"] * (shape.width < _X265_NARROW_PIXELS))
        if output.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, hev1
    elif info.colour.mastering_display or info.colour.content_light_nits:
        notices.append(f"HDR mastering data is left out of {codec}; hevc keeps it")
    with keeping_priority():
        context.open()
    return stream


def _usual_codec(format_name: str) -> str:
    return "vp9" if format_name == "webm" else "h264"


def _default_codec(format_name: str, info: VideoInfo) -> str:
    fits_hevc = min(info.shape.width, info.shape.height) >= _LEAST_SIDES["hevc"]
    if info.is_measurement and format_name == "webm":
        raise VideoError("WebM cannot hold the 12 bits of a measurement; decode to .mkv, or give --codec av1 for 10")
    if info.is_measurement:
        return "hevc" if fits_hevc and format_name != "matroska" else "ffv1"
    if (codec := _usual_codec(format_name)) != "h264":
        return codec
    # Phones play deep HEVC, but not deep H.264.
    wants_hevc = info.is_hdr or info.shape.bit_depth > 8
    return "hevc" if wants_hevc and fits_hevc else "h264"


def _layout(codec: str, info: VideoInfo, notices: list[str]) -> str:
    shape = info.shape
    if info.is_measurement and codec in ("ffv1", "hevc"):
        return "gray16le" if codec == "ffv1" else "gray12le"
    planar = "yuv420p"
    if codec in _H26X and (shape.width % 2 or shape.height % 2):
        planar = "yuv444p"
        notices.append(f"{shape.width}x{shape.height} is an odd size, so it is written as 4:4:4, which few phones play")
    supported = {layout.name for layout in av.Codec(_ENCODERS[codec].name, "w").video_formats or ()}
    depth = next((bits for bits in (12, 10, 8) if bits <= shape.bit_depth and at_depth(planar, bits) in supported), 0)
    if not depth:
        raise VideoError(f"{codec} cannot hold these frames; choose another codec")
    if depth < shape.bit_depth:
        notices.append(f"{shape.bit_depth}-bit samples are written in {depth} bits, the most that {codec} takes here")
    return at_depth(planar, depth)


def _small(aspect: Fraction) -> Fraction:
    """The nearest ratio that fits the 16 bits that codecs give each side."""
    return aspect.limit_denominator(0xFFFF) if aspect < 1 else 1 / (1 / aspect).limit_denominator(0xFFFF)


def _x265_hdr(colour: Colour) -> list[str]:
    settings = []
    if colour.mastering_display:
        settings.append("master-display=G({},{})B({},{})R({},{})WP({},{})L({},{})".format(*colour.mastering_display))
    if colour.content_light_nits:
        settings.append("max-cll={},{}".format(*colour.content_light_nits))
    return settings
