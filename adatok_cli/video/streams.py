"""Choosing the video track of a file, and the tracks that go with it."""

from collections.abc import Mapping

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import MAX_FRAME_PIXELS
from adatok_cli.video.data import code_of
from adatok_cli.video.log import MUTED

MOST_STILLS = 3  # a video track with more pictures is a film

# These decoders hide errors unless told otherwise. The rest mark what they conceal, and would fail on harmless quirks.
_HIDES_ERRORS = {"hevc", "mjpeg"}
# Data tracks with nothing to add: the timecode is kept as a tag, and the others describe the old file's bytes.
_BOOKKEEPING = {"tmcd", "rtp ", "dvd_nav_packet"}


def video_tracks(container: InputContainer) -> list[av.VideoStream]:
    """Those that can be decoded."""
    return [stream for stream in _moving(container) if stream.codec_context is not None]


def choose_video(container: InputContainer, counts: Mapping[int, int] | None = None) -> av.VideoStream:
    """A film before a still, then the default, then the largest. `counts` has the pictures seen, by stream index."""
    if not _moving(container):
        raise VideoError("holds no video track; give a video file")
    if not (playable := video_tracks(container)):
        raise VideoError("its video codec is one that FFmpeg cannot decode; convert it to H.264 first")

    def rank(stream: av.VideoStream) -> tuple[int, bool, int]:
        pictures = min(max(stream.frames, (counts or {}).get(stream.index, 0)), MOST_STILLS + 1)
        decoder = stream.codec_context
        return pictures, Disposition.default in stream.disposition, decoder.width * decoder.height

    return max(playable, key=rank)


def choose_tracks(
    container: InputContainer, video: Stream | None, audio: bool
) -> tuple[list[Stream], list[tuple[Stream, str]]]:
    """The sound, subtitles and data to carry, and each track that is lost, with what to call it."""
    carried, lost = [], []
    for stream in container.streams:
        if stream is video or is_cover(stream) or stream.type == "attachment" or (stream.type == "audio" and not audio):
            continue
        codec = codec_of(stream)
        holds_chapters = stream.discard == Discard.all  # the demuxer has read it already
        if stream.type == "data" and (codec in _BOOKKEEPING or holds_chapters):
            continue
        if stream.type in ("audio", "subtitle", "data") and codec not in ("", "epg") and stream.time_base:
            carried.append(stream)
        else:
            lost.append((stream, _name_of(stream)))
    return carried, lost


def codec_of(stream: Stream) -> str:
    """Empty for a stream that FFmpeg cannot make out."""
    if stream.codec_context is not None:
        return stream.codec_context.codec.canonical_name
    if stream.type != "data":
        return ""
    return (stream.name in (None, "bin_data") and code_of(stream)) or stream.name or ""


def is_cover(stream: Stream) -> bool:
    return Disposition.attached_pic in stream.disposition and Disposition.timed_thumbnails not in stream.disposition


def is_played(stream: Stream) -> bool:
    return stream.type in ("video", "audio", "subtitle") and Disposition.timed_thumbnails not in stream.disposition


def is_unsent_sound(stream: Stream) -> bool:
    """A broadcast may announce a track that it sends later, or never."""
    decoder = stream.codec_context
    return isinstance(decoder, av.AudioCodecContext) and not (decoder.sample_rate and decoder.channels)


def prepare_decoder(decoder: av.VideoCodecContext, threads: int) -> None:
    if decoder.width * decoder.height > MAX_FRAME_PIXELS:
        raise VideoError(f"its frames of {decoder.width}x{decoder.height} are past the limit; scale it down first")
    # Slice threads would switch off H.264's error concealment, and the marking of damaged frames with it.
    decoder.thread_type, decoder.thread_count = av.codec.context.ThreadType.FRAME, threads
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS), **MUTED}
    if decoder.name in _HIDES_ERRORS:
        decoder.options["err_detect"] = "explode"


def _moving(container: InputContainer) -> list[av.VideoStream]:
    return [stream for stream in container.streams.video if Disposition.attached_pic not in stream.disposition]


def _name_of(stream: Stream) -> str:
    if Disposition.timed_thumbnails in stream.disposition:
        return "chapter pictures"
    names = {"video": "a second video", "audio": "unreadable sound", "subtitle": "unreadable subtitles"}
    return names.get(stream.type, "a programme guide" if codec_of(stream) == "epg" else "data of no known kind")
