"""Choosing the video track of a file, and the tracks that go with it."""

import av
from av.container import InputContainer
from av.stream import Discard, Disposition, Stream

from adatok_cli.errors import VideoError
from adatok_cli.media import MAX_FRAME_PIXELS

# These decoders hide errors unless told otherwise. The rest mark what they conceal, and would fail on harmless quirks.
_HIDES_ERRORS = {"hevc", "mjpeg"}


def choose_video(container: InputContainer) -> av.VideoStream:
    videos = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    if not videos:
        raise VideoError("holds no video track; give a video file")
    playable = [stream for stream in videos if stream.codec_context is not None]
    if not playable:
        raise VideoError("its video codec is one that FFmpeg cannot decode; convert it to H.264 first")
    return max(playable, key=lambda stream: (Disposition.default in stream.disposition, stream.width * stream.height))


def choose_tracks(container: InputContainer, video: Stream, audio: bool, notices: list[str]) -> list[Stream]:
    """The sound and subtitles to carry. Each other track is named, unless it is sound that was not wanted."""
    carried = []
    for stream in container.streams:
        if stream is video:
            continue
        is_wanted = audio or stream.type != "audio"
        if is_wanted and _can_carry(stream):
            carried.append(stream)
            continue
        stream.discard = Discard.all
        holds_chapters = stream.type == "data" and stream.name == "bin_data" and container.chapters()
        if is_wanted and not holds_chapters:
            notices.append(f"track {stream.index} ({_name_of(stream)}) is not kept")
    return carried


def prepare_decoder(video: av.VideoStream, threads: int) -> None:
    decoder = video.codec_context
    if decoder.width * decoder.height > MAX_FRAME_PIXELS:
        raise VideoError(f"its frames of {decoder.width}x{decoder.height} are past the limit; scale it down first")
    # Slice threads would switch off H.264's error concealment, and the marking of damaged frames with it.
    decoder.thread_type, decoder.thread_count = av.codec.context.ThreadType.FRAME, threads
    decoder.options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if decoder.name in _HIDES_ERRORS:
        decoder.options["err_detect"] = "explode"


def _can_carry(stream: Stream) -> bool:
    if stream.codec_context is None:
        return False
    if isinstance(stream, av.AudioStream):
        return bool(stream.codec_context.sample_rate)  # a broadcast may announce a track that it never sends
    return stream.type == "subtitle"


def _name_of(stream: Stream) -> str:
    if Disposition.attached_pic in stream.disposition:
        return "cover art"
    names = {"video": "a second video", "audio": "unreadable sound", "subtitle": "unreadable subtitles"}
    return names.get(stream.type, stream.type)
