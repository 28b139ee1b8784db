"""What a file declares about its pictures: crop, chroma siting and each one's pixel aspect.

PyAV exposes neither a container's crop nor a picture's aspect. FFmpeg is made to show them: in a header that it
writes, and in a size that it scales to.
"""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from io import BytesIO
from typing import NamedTuple

import av

from adatok_cli.core.media import ChromaSiting
from adatok_cli.video.ffmpeg import fraction
from adatok_cli.video.pixels import CHROMA_LOCATIONS, Filter

# Matroska's element ids.
_PARENTS = (0x18538067, 0x1654AE6B, 0xAE, 0xE0)  # Segment, Tracks, TrackEntry, Video
_CROPS = (0x54CC, 0x54DD, 0x54BB, 0x54AA)  # in the order of Crop
_SITINGS: dict[int, ChromaSiting] = {location: siting for siting, location in CHROMA_LOCATIONS.items()}
# Of codecs that have only one, which their decoders may not tell before the first picture.
_FIXED_SITINGS: dict[str, ChromaSiting] = {"h261": "center", "h263": "center", "flv": "center", "dvvideo": "topleft"}
_ASPECT_UNIT = 4096  # pixels of width


class Crop(NamedTuple):
    """Pixels to hide at each edge of the stored picture."""

    left: int = 0
    right: int = 0
    top: int = 0
    bottom: int = 0


@dataclass(frozen=True)
class Declared:
    crop: Crop = Crop()  # noqa: RUF009 (it is a tuple)
    chroma_siting: ChromaSiting = "left"  # of nearly all video that does not say
    pixel_aspect: Fraction = Fraction(1)  # the container's, which overrules the codec's
    coded_pixel_aspect: Fraction = Fraction(1)
    has_backdrop: bool = False  # the decoder paints what is transparent, as GIF's does in white

    @classmethod
    def of(cls, video: av.VideoStream) -> "Declared":
        """Ask before decoding, which changes what the codec says."""
        decoder = video.codec_context
        aspects = (
            fraction(video.sample_aspect_ratio) or Fraction(1),
            fraction(decoder.sample_aspect_ratio) or Fraction(1),
        )
        if header := _header(video, "matroska"):
            found = dict(_elements(header))
            crop = Crop(*(int.from_bytes(found.get(edge, b"")) for edge in _CROPS))
        else:
            crop = _clean_aperture(_header(video, "mov", movflags="empty_moov"), decoder.width, decoder.height)
        siting = _SITINGS.get(decoder.chroma_sample_location) or _FIXED_SITINGS.get(decoder.name, "left")
        return cls(crop, siting, *aspects, has_backdrop=decoder.name == "gif")


class PixelAspects:
    """Gives each picture's pixel aspect: the container's, until the codec departs from what it began with."""

    def __init__(self, declared: Declared) -> None:
        self._declared = declared
        self._ruler = Filter(
            "crop=min(iw,8):min(ih,8):0:0:exact=1",
            "setparams=colorspace=unknown:color_primaries=unknown:color_trc=unknown",  # the scaler refuses some
            f"scale=round(clip(sar,1/16,16)*{_ASPECT_UNIT}):1:eval=frame:flags=neighbor",
            "format=gray",
        )

    def __call__(self, picture: av.VideoFrame) -> Fraction:
        coded = Fraction(self._ruler(picture).width, _ASPECT_UNIT)
        if abs(coded - self._declared.coded_pixel_aspect) * _ASPECT_UNIT <= 1:
            return self._declared.pixel_aspect
        return coded.limit_denominator(100)  # which holds every ratio of the broadcast standards


def _header(video: av.VideoStream, format_name: str, **options: str) -> bytes:
    """Of a file with this track and no packets. Empty if the format cannot hold the track."""
    file = BytesIO()
    with suppress(av.FFmpegError, ValueError):
        with av.open(file, "w", format_name, container_options=options) as output:
            track = output.add_stream_from_template(video, opaque=True)
            if video.codec_context.name == "rawvideo":
                track.codec_context.codec_tag = "I420"  # Matroska asks for one, and takes any
            output.start_encoding()
        return file.getvalue()
    return b""


def _elements(matroska: bytes) -> Iterator[tuple[int, bytes]]:
    """Ids and contents, down to a video track's picture."""
    place = 0
    while place < len(matroska):
        size_place = place + 9 - matroska[place].bit_length()
        size_bytes = 9 - matroska[size_place].bit_length()
        name, place = int.from_bytes(matroska[place:size_place]), size_place + size_bytes
        if name not in _PARENTS:
            size = int.from_bytes(matroska[size_place:place]) % (1 << 7 * size_bytes)
            yield name, matroska[place : place + size]
            place += size


def _clean_aperture(quicktime: bytes, width: int, height: int) -> Crop:
    _, found, box = quicktime.rpartition(b"\0\0\0\x28clap")
    if not found:
        return Crop()
    terms = struct.unpack_from(">8i", box)  # four fractions: the size, and its centre's distance from the frame's
    shown_width, shown_height, across, down = map(Fraction, terms[::2], terms[1::2])
    left, top = int((width - shown_width) / 2 + across), int((height - shown_height) / 2 + down)
    return Crop(left, width - int(shown_width) - left, top, height - int(shown_height) - top)
