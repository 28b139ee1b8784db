"""Reads any ordinary video as upright planes of one size, with its sound and subtitles as coded packets."""

import math
from collections.abc import Generator, Iterator
from contextlib import ExitStack
from dataclasses import replace
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

import av

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Frame, Packet, PixelFormat, VideoInfo
from adatok_cli.core.timecode import with_timecode_moved
from adatok_cli.video import describe, timeline
from adatok_cli.video.canvas import Canvas
from adatok_cli.video.declared import Declared
from adatok_cli.video.ffmpeg import failing_as
from adatok_cli.video.images import FolderSource
from adatok_cli.video.notices import Advice, note_once
from adatok_cli.video.pixels import MOST_THREADS
from adatok_cli.video.source import DEFAULT_RATE, FileSource

_UNREADABLE = ("cannot be read", "convert it to H.264 first")
_RATE_ADVICE = f"images have no frame rate, so {DEFAULT_RATE} a second is assumed; set it with --fps"
_INTERLACE_ADVICE = "the video is interlaced, which compresses badly; deinterlacing it first gives a smaller file"
_TICK_RATE = 1000  # a "frame rate" this high is the container's clock


class VideoReader:
    """A context manager. Iterating over it, once, yields frames and packets in about the order of their times.

    `source` is a file, a folder of numbered images or a binary stream. `size` is (width, height) of the upright frame.
    """

    def __init__(
        self,
        source: Path | BinaryIO,
        *,
        pixel_format: PixelFormat,
        audio: bool = True,
        start_seconds: float | None = None,
        rough_start: bool = False,  # for a sample: seek in any format, though that may land a little late
        duration_seconds: float | None = None,
        size: tuple[int, int] | None = None,
        fps: Fraction | None = None,
        salvage: bool = False,
        threads: int = 1,
    ) -> None:
        self.notices: list[str] = []  # what could not be kept; grows while reading
        self._note = partial(note_once, self.notices)  # a method would tie the canvas and the reader in a cycle
        self._source: FileSource | FolderSource
        self._items: Iterator[timeline.Item]
        threads = min(threads, MOST_THREADS)
        with ExitStack() as stack, failing_as(*_UNREADABLE):
            if isinstance(source, Path) and source.is_dir():
                self._source = FolderSource(source, Fraction(fps or DEFAULT_RATE), salvage=salvage)
                self._declared = Declared(chroma_siting="center")  # as in JPEG, WebP and TIFF
                if fps is None:
                    self._note(Advice(_RATE_ADVICE))
            else:
                self._source = FileSource(
                    source, stack, audio=audio, salvage=salvage, threads=threads, notices=self.notices
                )
                self._declared = Declared.of(self._source.video)
            first, origin_seconds, end_seconds = self._open_window(start_seconds, duration_seconds, rough_start)
            self.info = self._describe(first, pixel_format, size, threads)
            chapters = describe.chapters_within(self.info.chapters, origin_seconds, end_seconds)
            self.info = replace(self.info, chapters=chapters)
            if isinstance(self._source, FileSource):
                skipped = first.pts * self.info.time_base - self._source.video_start_seconds
                self.info = with_timecode_moved(self.info, skipped if start_seconds else Fraction(0), fps)
            if fps:
                self._items = timeline.at_rate(self._items, self.info.time_base, Fraction(fps))
                self.info = replace(self.info, time_base=1 / Fraction(fps), frame_rate=Fraction(fps))
            self.duration_seconds, self.expected_frames = self._claims(start_seconds, duration_seconds, fps)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def __iter__(self) -> Generator[Frame | Packet, None, None]:
        with failing_as(*_UNREADABLE):
            for item in self._items:
                yield item if isinstance(item, Packet) else self._frame(item)
        self.notices += self._canvas.closing_notices()
        self.notices += self._source.damage.notices(self._source.duration_seconds)

    @property
    def found_damage(self) -> bool:
        return self._source.damage.was_found

    @property
    def is_rescaled(self) -> bool:
        """Whether the frames so far were scaled, other than up to the size of larger ones among them."""
        return self._canvas.is_rescaled

    def frames(self) -> Iterator[Frame]:
        return (item for item in self if isinstance(item, Frame))

    def _open_window(
        self, start_seconds: float | None, duration_seconds: float | None, rough_start: bool
    ) -> tuple[timeline.Timed, Fraction, Fraction | None]:
        """Read up to the first wanted frame. Returns it, and the source's times of time 0 and of the end."""
        source, time_base, tracks = self._source, self._source.time_base, self._source.tracks
        start = source.start_seconds + _exact(start_seconds) if start_seconds else None
        if start is not None:
            source.seek(start, roughly=rough_start)
        # Images come in order, and are too large to hold several of.
        most_wait = 0 if isinstance(source, FolderSource) else 1 / time_base if source.is_pipe else math.inf
        items = timeline.in_order(source.items(), max(1, round(1 / (source.frame_rate * time_base))), most_wait)
        first, items = timeline.first_frame(items, time_base, tracks, start)
        if first is None and start_seconds:
            raise VideoError(f"has no frame at or after {start_seconds:g} s; give an earlier start")
        if first is None:
            raise VideoError("holds no frame that can be decoded; give a complete video file")
        end = None if duration_seconds is None else first.pts * time_base + _exact(duration_seconds)
        if end is not None:
            items = timeline.until(items, time_base, tracks, end)
        sound_starts = () if start_seconds else source.sound_starts_seconds
        origin = min([first.pts, *(math.floor(seconds / time_base) for seconds in sound_starts)])
        self._items = timeline.from_origin(items, time_base, tracks, origin)
        return first, origin * time_base, end

    def _describe(
        self, first: timeline.Timed, pixel_format: PixelFormat, size: tuple[int, int] | None, threads: int
    ) -> VideoInfo:
        source, picture = self._source, first.picture
        self._canvas = canvas = Canvas(picture, self._declared, pixel_format, size, threads, self._note)
        rate = source.frame_rate if source.frame_rate < _TICK_RATE else 1 / (first.duration * source.time_base)
        info = VideoInfo(
            canvas.shape,
            source.time_base,
            rate,
            source.tracks,
            colour=canvas.colour,
            pixel_aspect=canvas.pixel_aspect,
            is_measurement=canvas.is_measurement,
        )
        return self._describe_file(info, source, picture) if isinstance(source, FileSource) else info

    def _describe_file(self, info: VideoInfo, source: FileSource, picture: av.VideoFrame) -> VideoInfo:
        if any(name.lower() == "alpha_mode" and value == "1" for name, value in source.video.metadata.items()):
            self._note(describe.ALPHA_NOTICE)  # WebM keeps it in a layer that FFmpeg's decoder does not read
        field_order = describe.field_order_of(picture, source.video, self._canvas.orientation, self._canvas.crop.top)
        if picture.interlaced_frame:
            self._note(Advice(_INTERLACE_ADVICE))
        return replace(
            info,
            tags=describe.kept_tags(source.container.metadata),
            video_tags=describe.kept_tags(source.video.metadata),
            chapters=describe.chapters_of(source.container),
            attachments=source.attachments,
            field_order=field_order,
        )

    def _claims(
        self, start_seconds: float | None, duration_seconds: float | None, fps: Fraction | None
    ) -> tuple[float | None, int | None]:
        """Seconds and frames that the source's header promises in the window: good enough for a progress bar."""
        seconds, frames = self._source.duration_seconds, self._source.expected_frames
        if seconds is None:
            seconds = duration_seconds
        else:
            seconds = min(max(seconds - (start_seconds or 0), 0), duration_seconds or math.inf)
        if frames is None or start_seconds or duration_seconds or fps:
            frames = max(1, round(seconds * self.info.frame_rate)) if seconds else None
        return seconds, frames

    def _frame(self, timed: timeline.Timed) -> Frame:
        return Frame(self._canvas.draw(timed.picture), timed.pts, timed.duration)


def _exact(seconds: float) -> Fraction:
    return Fraction(seconds).limit_denominator(1_000_000)
