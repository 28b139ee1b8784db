"""Choosing and setting up the conventional encoder that a decoded video is written with."""

import os
from dataclasses import dataclass
from fractions import Fraction
from typing import cast

import av
from av.codec.context import Flags, ThreadType
from av.container import OutputContainer

from adatok_cli.errors import UsageError, VideoError
from adatok_cli.media import Colour, VideoInfo
from adatok_cli.video.pixels import at_depth, tag_colour


@dataclass(frozen=True)
class _Encoder:
    name: str
    crf: int | None  # one that adds little loss; None if lossless
    most_crf: int
    options: dict[str, str]


# Fast presets: the output is a copy for watching, so time counts for more than its size. B-frames are off because
# with them MP4 gets the wrong length for variable-rate video.
_ENCODERS = {
    "h264": _Encoder("libx264", 12, 51, {"preset": "superfast", "tune": "psnr", "bf": "0"}),
    "hevc": _Encoder("libx265", 12, 51, {"preset": "ultrafast", "bf": "0"}),
    "av1": _Encoder("libsvtav1", 5, 63, {"preset": "10"}),
    "vp9": _Encoder("libvpx-vp9", 10, 63, {"deadline": "realtime", "cpu-used": "6", "row-mt": "1"}),
    "ffv1": _Encoder("ffv1", None, 0, {"level": "3"}),
}
_ALIASES = {"h265": "hevc", "x264": "h264", "x265": "hevc"} | {spec.name: name for name, spec in _ENCODERS.items()}
CODECS = tuple(_ENCODERS)

_HEVC_LEAST_SIDE = 16
_FINEST_TICK = Fraction(1, 1_200_000)  # MP4 holds a frame's duration in 31 bits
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


def add_video_stream(
    output: OutputContainer, info: VideoInfo, codec: str | None, crf: float | None, threads: int, notices: list[str]
) -> av.VideoStream:
    codec = _ALIASES.get(codec, codec) if codec else _default_codec(output.format.name, info)
    encoder, shape = _ENCODERS[codec], info.shape
    if encoder.name not in output.supported_codecs:
        raise UsageError(f"{output.format.name} cannot hold {codec}; choose another codec, or .mkv")
    if info.pixel_aspect != 1 and output.format.name in ("matroska", "webm") and codec not in ("h264", "hevc"):
        notices.append(f"the pixel aspect is left out of {codec} in {output.format.name}; .mp4 keeps it")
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
    if encoder.crf is not None:
        quality = encoder.crf if crf is None else crf
        context.options["crf"] = str(quality if codec in ("h264", "hevc") else round(quality))
    if codec == "h264" and info.field_order != "progressive" and shape.height % 4 == 0:
        context.flags |= Flags.interlaced_dct
        context.options["x264-params"] = "tff=1" if info.field_order == "top-first" else "bff=1"
    if codec == "hevc":
        context.options["x265-params"] = ":".join(["log-level=none", f"pools={threads}", *_x265_hdr(info.colour)])
        if output.format.name in ("mp4", "mov"):
            context.codec_tag = "hvc1"  # Apple's players refuse FFmpeg's default, hev1
    elif info.colour.mastering_display or info.colour.content_light_nits:
        notices.append(f"HDR mastering data is left out of {codec}; hevc keeps it")
    return stream


def _usual_codec(format_name: str) -> str:
    return "vp9" if format_name == "webm" else "h264"


def _default_codec(format_name: str, info: VideoInfo) -> str:
    if (codec := _usual_codec(format_name)) != "h264":
        return codec
    # Phones play deep HEVC, but not deep H.264.
    wants_hevc = info.is_hdr or info.shape.bit_depth > 8
    return "hevc" if wants_hevc and min(info.shape.width, info.shape.height) >= _HEVC_LEAST_SIDE else "h264"


def _layout(codec: str, info: VideoInfo, notices: list[str]) -> str:
    shape = info.shape
    planar = "yuv420p"
    if codec in ("h264", "hevc") and (shape.width % 2 or shape.height % 2):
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
