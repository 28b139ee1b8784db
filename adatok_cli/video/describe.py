"""What a source says about itself: the part that is kept, and names for the part that is not."""

import re
import struct
from fractions import Fraction

import av
import numpy as np
from av.container import InputContainer
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import ColorRange

from adatok_cli.core.media import UNTAGGED, Chapter, FieldOrder
from adatok_cli.video.geometry import Orientation
from adatok_cli.video.pixels import is_rgb

# These describe the old file's bytes, not the film, and each muxer writes its own.
_MUXER_TAGS = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|encoding_tool|handler_name|vendor_id|alpha_mode|rotate"
    r"|(duration|bps|number_of_frames|number_of_bytes|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
_LOST_SIDE_DATA = {
    "DOVI_RPU_BUFFER": "Dolby Vision metadata is not kept, only the picture under it and its HDR tags",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata is not kept, only the picture and its HDR10 tags",
    "A53_CC": "closed captions inside the video track are not kept",
    "SPHERICAL": "the 360-degree projection is not kept",
    "STEREO3D": "the 3D layout tag is not kept",
    "ICC_PROFILE": "the ICC profile is not kept",
}
ALPHA_NOTICE = "transparency is not kept"
_IPT = 15  # the matrix of Dolby Vision's profile 5, which most files leave untagged
_BOTTOM_FIRST = (3, 5)  # of FFmpeg's field orders


def kept_tags(metadata: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in metadata.items()
        if not _MUXER_TAGS.fullmatch(name) and (name, value) != ("language", "und")
    }


def chapters_of(container: InputContainer) -> tuple[Chapter, ...]:
    return tuple(
        Chapter(chapter["start"] * time_base, chapter["end"] * time_base, kept_tags(chapter["metadata"]))
        for chapter in container.chapters()
        if (time_base := chapter["time_base"])
    )


def chapters_within(chapters: tuple[Chapter, ...], start: Fraction, end: Fraction | None) -> tuple[Chapter, ...]:
    """Cut chapters to a span of seconds, whose start becomes time 0."""
    cut = (
        Chapter(
            max(chapter.start_seconds, start) - start,
            (chapter.end_seconds if end is None else min(chapter.end_seconds, end)) - start,
            chapter.tags,
        )
        for chapter in chapters
    )
    return tuple(chapter for chapter in cut if chapter.end_seconds > chapter.start_seconds)


def side_data_of(picture: av.VideoFrame) -> SideDataContainer:
    """`picture.side_data` ties the two in a cycle, which would hold the samples until the collector next runs."""
    return SideDataContainer(picture)  # type: ignore[call-arg]


def field_order_of(
    picture: av.VideoFrame, stream: av.VideoStream, orientation: Orientation, top_row: int
) -> FieldOrder:
    if not picture.interlaced_frame or orientation.transposed:
        return "progressive"
    swaps_fields = (orientation.row_step < 0) != bool(top_row % 2)
    bottom_first = (stream.codec_context.field_order in _BOTTOM_FIRST) != swaps_fields
    return "bottom-first" if bottom_first else "top-first"


def mastering_display_of(picture: av.VideoFrame) -> tuple[int, ...]:
    data = side_data_of(picture).get("MASTERING_DISPLAY_METADATA")
    if data is None:
        return ()
    # Ten fractions (x and y of red, green, blue and white; least and most light), then whether each part is set.
    *terms, has_primaries, has_light = struct.unpack_from("22i", bytes(data))
    if not (has_primaries and has_light):
        return ()
    values = [Fraction(top, bottom or 1) for top, bottom in zip(terms[::2], terms[1::2], strict=True)]
    points = [round(value * 50_000) for value in values[2:6] + values[:2] + values[6:8]]
    return (*points, round(values[9] * 10_000), round(values[8] * 10_000))


def content_light_of(picture: av.VideoFrame) -> tuple[int, ...]:
    data = side_data_of(picture).get("CONTENT_LIGHT_LEVEL")
    return () if data is None else struct.unpack_from("2I", bytes(data))


def losses(picture: av.VideoFrame, keeps_chroma: bool) -> list[str]:
    """Notices for what a picture has and the frames will not."""
    notices = [notice for name, notice in _LOST_SIDE_DATA.items() if name in side_data_of(picture)]
    layout = picture.format
    if not keeps_chroma and is_rgb(picture):
        notices.append("RGB is stored as YUV 4:2:0, with colour at half the resolution")
    elif not keeps_chroma and len(layout.components) >= 3 and layout.chroma_height(4) == 4:
        kind = {4: "4:4:4", 2: "4:2:2"}.get(layout.chroma_width(4), "4:1:1")
        notices.append(f"{kind} chroma is stored as 4:2:0")
    if (bits := layout.components[0].bits) > 12:
        notices.append(f"{bits}-bit samples are stored in 12 bits")
    return notices


def needs_dolby_vision(picture: av.VideoFrame) -> bool:
    """Whether no ordinary picture lies under the metadata. The profiles that have one use the limited range."""
    is_untagged = picture.colorspace == UNTAGGED and picture.color_range == ColorRange.JPEG
    return picture.colorspace == _IPT or (is_untagged and "DOVI_RPU_BUFFER" in side_data_of(picture))


def opacity_of(picture: av.VideoFrame) -> np.ndarray | None:
    """[height, width] uint8, or None if nothing is hidden, as in most GIFs and many PNGs with an alpha channel."""
    if not picture.format.has_palette and not any(component.is_alpha for component in picture.format.components):
        return None
    opacity = picture.to_ndarray(format="rgba", threads=1)[..., 3]
    return opacity if opacity.min() < 255 else None
