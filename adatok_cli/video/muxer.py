"""Writes MP4, QuickTime, Matroska and WebM files: video encoded anew, beside the carried tracks."""

from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Frame, Packet, PixelFormat, VideoInfo
from adatok_cli.video.attachments import attach
from adatok_cli.video.data import GOPRO, rename_data_streams
from adatok_cli.video.encoders import VideoTrack
from adatok_cli.video.ffmpeg import open_output
from adatok_cli.video.tracks import TrackWriter

# Those that MP4 has boxes for. With any other, all tags go in Apple's keyed form, which fewer programs read,
# and in which FFmpeg writes no cover art.
_MP4_TAGS = {
    "title",
    "artist",
    "album",
    "date",
    "comment",
    "genre",
    "copyright",
    "creation_time",
    "location",
    "encoding_tool",
    "description",
    "album_artist",
    "composer",
}
_CHAPTER_TIME_BASE = Fraction(1, 1000)


class MuxSink:
    def __init__(
        self,
        target: Path | BinaryIO,
        format_name: str,
        info: VideoInfo,
        pixel_format: PixelFormat,
        notices: list[str],
        *,
        codec: str | None,
        crf: float | None,
        threads: int,
    ) -> None:
        self._info = info
        self._path = target if isinstance(target, Path) and (target.is_file() or not target.exists()) else None
        self._output, self._pipe = open_output(target, format_name)
        self._track = VideoTrack(self._output, info, pixel_format, codec, crf, threads, notices)
        self._video = self._track.stream
        self._durations: dict[int, int] = {}  # by pts; not every encoder passes them on
        self._tracks = [
            TrackWriter(self._output, track, number, notices, can_rename=bool(self._path))
            for number, track in enumerate(info.tracks, 1)
        ]
        self._describe(format_name)
        # In fragments, FFmpeg would also list each cover as a video track.
        holds_covers = format_name == "mp4" and not self._has_other_tags and not self._pipe
        covers = attach(self._output, info.attachments, notices, holds_covers=holds_covers)
        self._output.start_encoding()
        self._output.mux(covers)

    def write_frame(self, frame: Frame) -> None:
        picture = self._track.picture(frame.planes, frame.pts)
        self._durations[frame.pts] = frame.duration
        self._encode(picture)

    def write_packet(self, packet: Packet) -> None:
        if not 0 <= packet.track < len(self._tracks):
            raise VideoError("a packet belongs to no track; encode the source again")
        self._tracks[packet.track].write(packet)

    def finish(self) -> None:
        self._encode(None)
        for track in self._tracks:
            track.finish()
        self._output.close()
        self._check_pipe()
        codes = [code for track in self._tracks if (code := track.data_code)]
        if self._path and set(codes) - {GOPRO}:
            with self._path.open("r+b") as file:
                rename_data_streams(file, codes)

    def abandon(self) -> None:
        with suppress(av.FFmpegError, OSError):
            self._output.close()

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self._video.encode(picture):
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._output.mux(packet)
        self._check_pipe()

    def _check_pipe(self) -> None:
        if self._pipe:
            self._pipe.raise_failure()

    @property
    def _has_other_tags(self) -> bool:
        return any(name.lower().removesuffix("-eng") not in _MP4_TAGS for name in self._info.tags)

    def _describe(self, format_name: str) -> None:
        self._output.metadata.update(self._info.tags)
        self._output.set_chapters(
            [
                {
                    "id": number,
                    "start": round(chapter.start_seconds / _CHAPTER_TIME_BASE),
                    "end": round(chapter.end_seconds / _CHAPTER_TIME_BASE),
                    "time_base": _CHAPTER_TIME_BASE,
                    "metadata": chapter.tags,
                }
                for number, chapter in enumerate(self._info.chapters, 1)
            ]
        )
        if format_name in ("mp4", "mov"):
            flags = "+use_metadata_tags" * self._has_other_tags + "+frag_keyframe+delay_moov" * bool(self._pipe)
            if flags:
                self._output.container_options["movflags"] = flags
