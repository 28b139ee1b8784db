"""The work of `decode` on one input."""

import hashlib
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from adatok_cli.batch.outcome import Outcome
from adatok_cli.batch.plan import Job
from adatok_cli.codec.decoder import decode_file
from adatok_cli.codec.fingerprint import fingerprint
from adatok_cli.core.errors import VideoError
from adatok_cli.core.settings import DecodeSettings
from adatok_cli.core.threads import Progress
from adatok_cli.video.ffmpeg import open_input


def decode_job(job: Job, progress: Progress, *, settings: DecodeSettings, force: bool, skip_existing: bool) -> Outcome:
    started = time.monotonic()
    source, target = job.source(), job.target()
    # Batches write MP4, which has a tag for the program that made it, and does not open once its end is cut off.
    stamp = _stamp(source, settings) if isinstance(source, Path) and Path(job.output).suffix == ".mp4" else None
    if job.is_done(lambda _, video: stamp in _tag_values(video), skip_existing=skip_existing, force=force):
        return Outcome(job.input, "skipped", {"output": job.output})
    if stamp:
        settings = replace(settings, tags={"encoding_tool": stamp})
    result = decode_file(source, target, settings, force=force, progress=progress)
    shape = result.header.info.shape
    facts = {
        "output": job.output,
        "frames": result.frames,
        "width": shape.width,
        "height": shape.height,
        "bytes": target.stat().st_size if isinstance(target, Path) and target.is_file() else None,
        "lost_seconds": result.lost,
        "elapsed_seconds": time.monotonic() - started,
    }
    return Outcome(job.input, "ok", facts, result.notices)


def _stamp(source: Path, settings: DecodeSettings) -> str:
    """Names the source and the settings that shape the video, wherever the files lie and whatever runs them."""
    lit = fingerprint(Path(settings.lit)) if settings.lit and Path(settings.lit).is_file() else settings.lit
    shaping = replace(settings, lit=None, backbone=None, device="auto", threads=None)
    return "adatok " + hashlib.sha256(repr((fingerprint(source), lit, shaping)).encode()).hexdigest()[:16]


def _tag_values(video: Path) -> list[str]:
    try:
        with ExitStack() as stack:
            return list(open_input(video, stack)[0].metadata.values())
    except VideoError:
        return []
