"""Files that travel inside a video file: fonts for its subtitles, cover art and the like."""

import mimetypes
from collections.abc import Mapping, Sequence

import av
from av.container import InputContainer, OutputContainer
from av.stream import AttachmentStream, Disposition, Stream

from adatok_cli.core.media import Attachment
from adatok_cli.video.describe import kept_tags
from adatok_cli.video.streams import codec_of

_MP4_COVERS = {"image/jpeg": "mjpeg", "image/png": "png", "image/bmp": "bmp"}
_IMAGE_TYPES = {codec: mime_type for mime_type, codec in _MP4_COVERS.items()}
_ANY_TYPE = "application/octet-stream"
_MOST_NAMED = 3


def attachments_of(container: InputContainer, covers: Mapping[Stream, av.Packet]) -> tuple[Attachment, ...]:
    found = []
    for stream in container.streams:
        if isinstance(stream, AttachmentStream):
            name, mime_type, data = "attachment", _ANY_TYPE, stream.data
        elif stream in covers:
            mime_type = _IMAGE_TYPES.get(codec_of(stream), _ANY_TYPE)
            name, data = f"cover{mimetypes.guess_extension(mime_type)}", bytes(covers[stream])
        else:
            continue
        tags = kept_tags(stream.metadata)
        found.append(Attachment(tags.pop("filename", name), tags.pop("mimetype", mime_type), data, tags))
    return tuple(found)


def attach(
    output: OutputContainer, attachments: Sequence[Attachment], notices: list[str], *, holds_covers: bool
) -> list[av.Packet]:
    """Add those that the format can hold. Gives the packets to write for them once the file has begun."""
    packets, lost = [], []
    for attachment in attachments:
        if output.format.name == "matroska":
            added = output.add_attachment(attachment.name, attachment.mime_type, attachment.data)
            added.metadata.update(attachment.tags)
        elif holds_covers and (codec := _MP4_COVERS.get(attachment.mime_type)):
            packet = av.Packet(attachment.data)
            packet.stream = output.add_mux_stream(codec, width=1, height=1)  # a size is demanded, and not written
            packet.stream.disposition, packet.pts, packet.dts = Disposition.attached_pic, 0, 0
            packets.append(packet)
        else:
            lost.append(attachment.name)
    if lost:
        names = ", ".join(lost[:_MOST_NAMED]) + ", ..." * (len(lost) > _MOST_NAMED)
        notices.append(
            f"this {output.format.name} file cannot hold what is attached ({names}); decode to .mkv to get it"
        )
    return packets
