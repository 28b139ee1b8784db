"""Writes MP4, QuickTime, Matroska and WebM files: video encoded anew, beside the carried tracks."""

from collections import deque
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from typing import BinaryIO

import av
from av.video.frame import PictureType

from adatok_cli.core.errors import VideoError
from adatok_cli.core.media import Frame, Packet, PixelFormat, VideoInfo
from adatok_cli.video.attachments import attach
from adatok_cli.video.data import GOPRO, rename_data_streams
from adatok_cli.video.encoders import Fidelity, VideoTrack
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
_REORDERED_FRAMES = 2  # the most by which B-frames delay a frame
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
        fidelity: Fidelity,
        threads: int,
    ) -> None:
        self._info = info
        self._path = target if isinstance(target, Path) and (target.is_file() or not target.exists()) else None
        self._output, self._pipe = open_output(target, format_name)
        self._track = VideoTrack(self._output, info, pixel_format, codec, crf, fidelity, threads, notices)
        self._video = self._track.stream
        self._durations: dict[int, int] = {}  # by pts; not every encoder passes them on
        self._held: list[av.VideoFrame] = []  # the latest two, which may turn out to be the last
        self._reorders = self._video.codec_context.name in ("libx264", "libx265")
        self._decoding_times: deque[int] = deque()  # for the packets to come
        self._period = max(round(1 / (info.frame_rate * info.time_base)), 1)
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
        if not self._decoding_times:
            self._decoding_times.extend(frame.pts - count * self._period for count in range(_REORDERED_FRAMES, 0, -1))
        self._decoding_times.append(frame.pts)
        self._held.append(self._track.picture(frame.planes, frame.pts))
        self._durations[frame.pts] = frame.duration
        if len(self._held) > 2:
            self._encode(self._held.pop(0))

    def write_packet(self, packet: Packet) -> None:
        if not 0 <= packet.track < len(self._tracks):
            raise VideoError("a packet belongs to no track; encode the source again")
        self._tracks[packet.track].write(packet)

    def finish(self) -> None:
        for picture in self._held:
            if self._reorders:  # so that the last frame is the last packet
                picture.pict_type = PictureType.P
            self._encode(picture)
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
            if self._reorders:
                packet.dts = self._next_dts(packet, is_last=picture is None and not self._durations)
            self._output.mux(packet)
        self._check_pipe()

    def _next_dts(self, packet: av.Packet, *, is_last: bool) -> int:
        """MP4 measures a track by decoding times, which with B-frames are the times of earlier frames.

        At a variable rate, its length is right only if the last packet lags by as much as the first.
        """
        dts = self._decoding_times.popleft()
        return max(dts, (packet.pts or 0) - _REORDERED_FRAMES * self._period) if is_last else dts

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
