"""Writes a file in each mode, and records the frames that `decode --fast` gives, or a pretrained backbone's latents.

    python tests/golden/make_golden.py

The files stand for those on users' disks: a change that stops them decoding breaks the format. So run this for a new
format version, which gets a folder of its own, and never to make a test pass.
"""

import hashlib
import json
import sys
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np
from synthetic import Strided, decoded, digests, encoded, moving_frames, video_info
from token_clips import page, planes_of, shifted, texture

from adatok_cli.codec.encoder import encode_stream, make_header
from adatok_cli.codec.runs import held_steps
from adatok_cli.container.header import FORMAT_VERSION
from adatok_cli.container.reader import ContainerReader
from adatok_cli.core.media import Chapter, Colour, Frame, Packet, Track
from adatok_cli.core.settings import EncodeSettings

FOLDER = Path(__file__).with_name(f"version-{FORMAT_VERSION}")
# Every field is off its default, so that moving one, or changing its type, shows.
FULL_INFO = video_info(
    45,
    27,
    bit_depth=10,
    tracks=(Track("audio", "mp2", Fraction(1, 48000), 48000, "mono", b"setup", 1, {"language": "hun"}),),
    tags={"title": "Golden"},
    video_tags={"language": "eng"},
    chapters=(Chapter(Fraction(0), Fraction(1, 2), {"title": "One"}),),
    colour=Colour(9, 1, 16, False, tuple(range(1, 11)), (1000, 400)),
    pixel_aspect=Fraction(4, 3),
    field_order="top-first",
)
PACKETS = [Packet(0, pts, pts - 1, 1152, b"sound", (("skip_samples", bytes(10)),)) for pts in range(-1152, 4000, 1152)]
CLIPS = {
    "motion": (video_info(112, 80), 50, {"restart_seconds": 1.6}),
    "motion-10-bit": (FULL_INFO, 20, {}),
    "last-kept": (video_info(), 24, {"reference": "last-kept", "restart_seconds": 0.8}),
    "exact": (video_info(32, 16), 20, {"exact": True, "tau": 0.1}),
}
# From version 2. Each preset has tools or choices of its own.
SCREENS = {f"screen-{preset}": preset for preset in ("fast", "medium", "slow")}


def screen_frames():
    """Text, for copies and guards, beside a smooth drift, for large blocks. It rests now and then, for repeats."""
    text, smooth = page(160, 80), np.kron(texture(24, 24), np.ones((8, 8)))
    for number in range(40):
        moved = number - min(max(number - 10, 0), 4)
        luma = np.hstack([text[2 * moved :][:80], shifted(smooth, 0.3 * moved, 0)[:80, :112] + moved])
        yield Frame(planes_of(luma), number, 1)


def described(frames):
    return [f"{frame.pts} {frame.duration} {digest}" for frame, digest in zip(frames, digests(frames), strict=True)]


def described_latents(path):
    with ContainerReader(path) as reader:
        return [
            f"{step.first_frame} {step.frames} {hashlib.sha256(step.value.latents.astype('<f4')).hexdigest()[:12]}"
            for step in held_steps(reader)
        ]


def write_latents(path):
    """Quantised latents at four frames a step, as a video tokeniser's are stored."""
    info, backbone = video_info(32, 16), Strided()
    frames = [replace(frame, planes=frame.planes[:1] * 3) for frame in moving_frames(info.shape, 23)]
    with path.open("wb") as sink:
        header = make_header(info, EncodeSettings(restart_seconds=0.6), backbone)
        encode_stream(frames, header, backbone, sink, threads=1)


def main():
    FOLDER.mkdir()
    recorded = {}
    for name, (info, count, settings) in CLIPS.items():
        items = list(moving_frames(info.shape, count, cut_at=count * 2 // 3))
        if info.tracks:
            items = PACKETS + [replace(frame, pts=frame.pts**2, duration=frame.pts + 1) for frame in items]
        (FOLDER / f"{name}.adatok").write_bytes(data := encoded(info, items, **settings))
        recorded[name] = described(decoded(data))
    for name, preset in SCREENS.items():
        (FOLDER / f"{name}.adatok").write_bytes(data := encoded(video_info(192, 80), screen_frames(), preset=preset))
        recorded[name] = described(decoded(data))
    write_latents(FOLDER / "latents.adatok")
    recorded["latents"] = described_latents(FOLDER / "latents.adatok")
    (FOLDER / "frames.json").write_text(json.dumps(recorded, indent=1) + "\n")


if __name__ == "__main__":
    main()
