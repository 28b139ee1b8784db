"""Draw an example clip with sound: a balloon over a lake at sunset. The camera holds still, then pans.

python examples/make_clip.py example.mp4
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import av
import numpy as np

WIDTH, HEIGHT, FPS, SAMPLE_RATE = 640, 360, 24, 48000
SHORE = 264  # the row where the lake begins
PAN_PIXELS = 120  # of the nearest ridge
RIDGES = ((175, 80, (168, 110, 140)), (212, 55, (104, 76, 120)), (246, 30, (44, 48, 78)))  # row, height, colour

Colour = tuple[int, int, int]


def noise(rng: np.random.Generator, rows: int, columns: int, smoothness: float) -> np.ndarray:
    """[rows, columns] with unit spread, and with detail at every scale as clouds and rock have."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns))
    field = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(rows, columns))) / (frequency + 0.004) ** smoothness)
    return (field - field.mean()) / field.std()


def paint(canvas: np.ndarray, colour: np.ndarray | Colour, cover: np.ndarray) -> None:
    canvas += np.clip(cover, 0, 1)[..., None] * (np.asarray(colour, np.float32) - canvas)


def draw_sky(rng: np.random.Generator) -> np.ndarray:
    y, x = np.mgrid[:SHORE, :WIDTH]
    stops = np.array([(36, 58, 122), (132, 112, 168), (250, 160, 120), (255, 214, 150)])
    sky = np.stack([np.interp(y, (0, 80, 160, 220), channel) for channel in stops.T], -1).astype(np.float32)
    from_sun = np.hypot(x - 440, y - 122)
    paint(sky, (255, 222, 160), 0.8 * np.exp(-from_sun / 75))
    paint(sky, (255, 248, 222), (21 - from_sun) / 1.5)
    paint(sky, (255, 200, 184), 0.45 * (noise(rng, SHORE * 4, WIDTH, 1.7)[::4] - 0.3) * (1 - y / SHORE))
    return sky


def draw_ridge(rng: np.random.Generator, row: int, height: int, colour: Colour) -> np.ndarray:
    """[SHORE, columns, 4]: colour and cover, wider than the frame to leave room for the pan."""
    columns = WIDTH + PAN_PIXELS + 2
    depth = np.arange(SHORE)[:, None] - (row - height / 4 * noise(rng, 1, columns, 1.5))
    rock = np.array(colour) * (1 + 0.04 * noise(rng, SHORE, columns, 1.1))[..., None]
    paint(rock, (236, 164, 140), np.minimum(depth / 260, 0.35))  # mist in the valleys
    return np.dstack([rock, np.clip(depth, 0, 1)]).astype(np.float32)


def draw_balloon(canvas: np.ndarray, centre_x: float, centre_y: float) -> None:
    top, left = int(centre_y) - 36, int(centre_x) - 36
    patch = canvas[top : top + 100, left : left + 72]
    y, x = np.mgrid[top : top + 100, left : left + 72] - np.array([centre_y, centre_x])[:, None, None]
    radius = np.where(y < 0, np.sqrt(np.maximum(30**2 - y**2, 0)), 19 + 11 * np.cos(np.pi * np.minimum(y / 48, 1)))
    across = np.clip(x / np.maximum(radius, 1), -1, 1)
    stripe = np.clip(0.5 + 3 * np.cos(9 * np.arcsin(across)), 0, 1)[..., None]
    cloth = (stripe * (226, 62, 66) + (1 - stripe) * (255, 232, 190)) * (0.78 + 0.22 * across)[..., None]
    paint(patch, (60, 44, 50), (1 - np.abs(np.abs(x) - 8 + (y - 42) / 3)) * (np.abs(y - 47) < 6))
    paint(patch, cloth, np.minimum(radius - np.abs(x), 42 - y))
    paint(patch, (104, 66, 44), np.minimum(6 - np.abs(x), 4.5 - np.abs(y - 56)))


def draw_lake(land: np.ndarray, seconds: float) -> np.ndarray:
    depth = np.arange(HEIGHT - SHORE)[:, None]
    ripple = depth / 25 * np.sin(9 * np.sqrt(depth) - 2 * seconds + np.arange(WIDTH) / 70)
    rows = np.clip(SHORE - 1 - 1.9 * depth + ripple, 0, SHORE - 2)
    above, columns = rows.astype(int), np.arange(WIDTH)
    lake = land[above, columns]
    paint(lake, land[above + 1, columns], rows - above)
    return 0.7 * lake + (8, 16, 34)


def draw_frames(count: int) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(7)
    sky, ridges = draw_sky(rng), [draw_ridge(rng, *ridge) for ridge in RIDGES]
    for index in range(count):
        share = index / count
        pan = PAN_PIXELS * (1 - np.cos(np.pi * max(0, (share - 0.4) / 0.6))) / 2
        land = sky.copy()
        for nearness, ridge in enumerate(ridges, 1):
            left, part = divmod(float(pan) * nearness / len(ridges), 1)
            view = (1 - part) * ridge[:, int(left) :][:, :WIDTH] + part * ridge[:, int(left) + 1 :][:, :WIDTH]
            paint(land, view[..., :3], view[..., 3])
        draw_balloon(land, 130 + 170 * share, 140 - 70 * share)
        yield np.clip(np.vstack([land, draw_lake(land, index / FPS)]), 0, 255).astype(np.uint8)


def play_chimes(seconds: float) -> np.ndarray:
    """[1, samples] float32: a pentatonic tune."""
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    sound = np.zeros_like(time)
    for beat, semitones in enumerate((0, 4, 7, 9, 12, 9, 7, 4, 2, 0)):
        since = np.maximum(time - beat * seconds / 12, 0)
        phase = 2 * np.pi * 392 * 2 ** (semitones / 12) * since
        sound += np.minimum(since * 200, 1) * np.exp(-3 * since) * (np.sin(phase) + 0.25 * np.sin(2 * phase))
    return (0.18 * sound * np.minimum((seconds - time) * 4, 1)).astype(np.float32)[None]


def write_clip(path: Path, seconds: float) -> None:
    with av.open(str(path.absolute()), "w") as container:
        video = container.add_stream("libx264", FPS, {"crf": "16", "preset": "veryfast"}, width=WIDTH, height=HEIGHT)
        video.codec_context.colorspace = video.codec_context.color_primaries = video.codec_context.color_trc = 1
        audio = container.add_stream("aac", SAMPLE_RATE, layout="mono", bit_rate=48000)
        for pixels in draw_frames(round(seconds * FPS)):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            container.mux(video.encode(frame.reformat(format="yuv420p", dst_colorspace="ITU709")))
        sound = av.AudioFrame.from_ndarray(play_chimes(seconds), "fltp", "mono")
        sound.sample_rate, sound.pts = SAMPLE_RATE, 0
        container.mux([*video.encode(), *audio.encode(sound), *audio.encode()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("output", type=Path, help="the clip to write, such as example.mp4")
    parser.add_argument("--seconds", type=float, default=4, help="its length (default: 4)")
    parser.add_argument("-f", "--force", action="store_true", help="replace the output if it exists")
    args = parser.parse_args()
    if not 1 / FPS <= args.seconds <= 600:
        parser.error("--seconds must be between one frame and 600")
    if args.output.exists() and not args.force:
        parser.exit(1, f"{args.output} exists; pass --force to replace it\n")
    write_clip(args.output, args.seconds)


if __name__ == "__main__":
    main()
