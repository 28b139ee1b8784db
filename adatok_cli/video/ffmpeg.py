"""Opening FFmpeg containers so that they touch nothing but the file or stream that they are given."""

import shutil
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO, cast

import av
from av.container import InputContainer, OutputContainer

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import MAX_FRAME_PIXELS

# Playlists and name patterns (image2) are left out: they open other files.
_VIDEO_FORMATS = (
    "mov,matroska,avi,mpegts,mpeg,flv,live_flv,asf,ogg,nut,mxf,dv,rm,wtv,gxf,dhav,swf,yuv4mpegpipe,ivf,obu,av1,"
    "h261,h263,h264,hevc,vvc,m4v,mpegvideo,vc1,dnxhd,dirac,mjpeg,mpjpeg,gif,apng,bink,smk,flic,nsv,nuv,cine,ser"
)
_IMAGE_FORMATS = "png_pipe,jpeg_pipe,bmp_pipe,tiff_pipe,webp_pipe,ppm_pipe,pgm_pipe"
_SOUND_FORMATS = "mp3,wav,flac,aac,ac3,aiff"  # opened to say that they hold no video
_FORMATS = f"{_VIDEO_FORMATS},{_IMAGE_FORMATS},{_SOUND_FORMATS}"
_PLAYLIST_FORMATS = ("concat", "hls", "dash", "sdp", "imf")
_QUICKTIME_BOXES = (b"ftyp", b"moov", b"mdat", b"wide", b"free")
_PIPE_PROBE_SECONDS = 5  # FFmpeg gives some formats up to 90, while nothing of a recording is written
_MOST_HEAD_BYTES = 16 << 20


class Pipe:
    """A stream that cannot seek, for FFmpeg to read or write.

    PyAV prints and drops a KeyboardInterrupt raised inside its callbacks, and FFmpeg takes that for the end of the
    stream. A suspended generator resumes inside its own `try`, so no interrupt can slip past the one here.
    """

    read: Callable[[int], bytes]  # it has one of the two
    write: Callable[[bytes], object]

    def __init__(self, method: str, call: Callable[[Any], Any]) -> None:
        self._failures: list[BaseException] = []
        self.bytes_passed = 0  # to a reader
        relay = self._relay(call)
        next(relay)
        setattr(self, method, relay.send)

    def _relay(self, call: Callable[[Any], Any]) -> Generator[Any, Any, None]:
        result = None
        try:
            while True:
                result = call((yield result))
                self.bytes_passed += len(result) if isinstance(result, bytes) else 0
        except GeneratorExit:
            raise
        except BaseException as failure:
            self._failures.append(failure)
        while True:
            yield b""  # the end of the stream to a reader, and no count to a writer

    def raise_failure(self) -> None:
        if self._failures:
            raise self._failures.pop()


def fraction(ratio: av.AVRational) -> Fraction:
    """PyAV's ratios have 32-bit terms and cannot be rounded. One that is not set gives 0."""
    return Fraction(ratio.num, ratio.den) if ratio else Fraction(0)


def open_input(
    source: Path | BinaryIO, stack: ExitStack, probing: dict[str, str] | None = None
) -> tuple[InputContainer, Pipe | None]:
    """Open a video whose format is judged by its content. `stack` closes it."""
    if isinstance(source, Path) and source.is_fifo():  # such as /dev/stdin
        source = stack.enter_context(source.open("rb"))
    file = _url(source) if isinstance(source, Path) else _readable(source, stack)
    pipe = file if isinstance(file, Pipe) else None
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file" if isinstance(file, str) else "none"}
    if pipe:
        options["analyzeduration"] = str(_PIPE_PROBE_SECONDS * av.time_base)
    try:
        container = av.open(
            file,
            "r",
            container_options=options | (probing or {}),
            options={"max_pixels": str(MAX_FRAME_PIXELS)},
        )
    except MemoryError:
        raise
    except av.FFmpegError as error:
        raise VideoError(_why_unreadable(source, error)) from error
    finally:
        if pipe:
            pipe.raise_failure()
    return stack.enter_context(container), pipe


def open_output(target: Path | BinaryIO, format_name: str) -> tuple[OutputContainer, Pipe | None]:
    if isinstance(target, Path):
        return av.open(_url(target), "w", format_name), None
    pipe = None if target.seekable() else Pipe("write", target.write)
    return av.open(pipe or target, "w", format_name), pipe


@contextmanager
def failing_as(problem: str, remedy: str) -> Iterator[None]:
    """Turn what FFmpeg and PyAV raise on values that they reject into one line."""
    try:
        yield
    except (BrokenPipeError, MemoryError):
        raise
    except (av.FFmpegError, OSError, ValueError, ArithmeticError) as error:
        if isinstance(error, OSError) and not isinstance(error, ValueError):
            remedy = "check the disk and its permissions"
        raise VideoError(f"{problem}: {getattr(error, 'strerror', None) or error}; {remedy}") from error


def _why_unreadable(source: Path | BinaryIO, error: av.FFmpegError) -> str:
    if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
        return f"cannot be read: {error.strerror}; check the name and its permissions"
    if isinstance(source, Path) and source.is_file() and not source.stat().st_size:
        return "is empty; give a video file"
    _, demuxer, message = cast(tuple[int, str, str], error.log or (0, "", ""))
    if demuxer in _PLAYLIST_FORMATS:
        return "is a playlist, and adatok opens no file but the one it is given; give the videos that it names"
    if "moov atom" in message:
        return "is not a video, or is truncated before its index; give a complete video file"
    if "icture size" in message:
        return f"its frames are past the limit of {MAX_FRAME_PIXELS:,} pixels; scale it down first"
    return "is not a video that adatok can read, or its start is damaged; give a video file"


def _url(path: Path) -> str:
    return f"file:{path.absolute()}"  # or FFmpeg takes what precedes a colon for a protocol


def _readable(stream: BinaryIO, stack: ExitStack) -> BinaryIO | Pipe:
    if stream.seekable():
        return stream
    head = bytearray()
    if _needs_seeking(stream, head):
        spool = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        spool.write(head)
        shutil.copyfileobj(stream, spool)
        spool.seek(0)
        return spool

    def read(size: int) -> bytes:
        held = bytes(head[:size])
        del head[:size]
        return held or stream.read(size)

    return Pipe("read", read)


def _needs_seeking(stream: BinaryIO, head: bytearray) -> bool:
    """Whether it is MP4 with one index, which is often at the end, and not in fragments. `head` gets what is read."""

    def take(position: int, count: int) -> bytes:
        while len(head) < position + count and (data := stream.read(position + count - len(head))):
            head.extend(data)
        return bytes(head[position : position + count])

    if take(4, 4) not in _QUICKTIME_BOXES:
        return False
    position = 0
    while position < _MOST_HEAD_BYTES:
        size, kind = int.from_bytes(take(position, 4)), take(position + 4, 4)
        if kind == b"mvex":  # announces fragments
            return False
        if kind == b"mdat" or size < 8:
            break
        position += 8 if kind == b"moov" else size
    return True
