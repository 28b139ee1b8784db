"""SMPTE timecode, which labels a video's first frame and so has to move when that frame is cut off."""

import re
from dataclasses import replace
from fractions import Fraction

from adatok_cli.core.media import VideoInfo

_LABEL = re.compile(r"(\d{1,3}):(\d\d):(\d\d)([:;.,])(\d{1,5})")  # any mark but the colon means drop-frame


def with_timecode_moved(info: VideoInfo, seconds: Fraction, new_rate: Fraction | None = None) -> VideoInfo:
    """For a video that begins `seconds` later, and perhaps counts its frames at another rate."""

    def moved(tags: dict[str, str]) -> dict[str, str]:
        return {
            name: move(value, seconds, info.frame_rate, new_rate or info.frame_rate)
            if name.lower() == "timecode"
            else value
            for name, value in tags.items()
        }

    if not seconds and new_rate in (None, info.frame_rate):
        return info
    tracks = tuple(replace(track, tags=moved(track.tags)) for track in info.tracks)
    return replace(info, tags=moved(info.tags), video_tags=moved(info.video_tags), tracks=tracks)


def move(label: str, seconds: Fraction, rate: Fraction, new_rate: Fraction) -> str:
    """Text that is no timecode comes back as it is."""
    if not (match := _LABEL.fullmatch(label)):
        return label
    count, new_count = max(round(rate), 1), max(round(new_rate), 1)  # labels in a second
    drops = match[4] != ":"
    dropped = _dropped_per_minute(count) if drops else 0
    minutes = 60 * int(match[1]) + int(match[2])
    frames = (60 * minutes + int(match[3])) * count + int(match[5]) - dropped * (minutes - minutes // 10)
    frames += round(seconds * rate)

    tens, rest = divmod(frames, 600 * count - 9 * dropped)
    skipped = dropped * (9 * tens + max(rest - dropped, 0) // (60 * count - dropped))
    whole_seconds, frame = divmod(frames + skipped, count)
    minutes, second = divmod(whole_seconds, 60)

    frame = frame * new_count // count
    dropped = _dropped_per_minute(new_count) if drops and (new_rate == rate or new_rate != new_count) else 0
    if minutes % 10 and not second:
        frame = max(frame, dropped)
    return f"{minutes // 60 % 24:02}:{minutes % 60:02}:{second:02}{';' if dropped else ':'}{frame:02}"


def _dropped_per_minute(count: int) -> int:
    """Drop-frame counting skips this many labels as each minute begins, but for every tenth minute."""
    return 0 if count % 30 else count // 15
