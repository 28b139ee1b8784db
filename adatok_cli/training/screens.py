"""Generated screen recordings. Camera footage has no sharp text on flat colour, and a network that never saw any
blurs it."""

from functools import cache
from io import BytesIO
from pathlib import Path
from string import ascii_letters, ascii_lowercase, digits

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral", "STIXGeneralItalic", "cmr10")
LETTERS = list(ascii_lowercase * 6 + ascii_letters + digits + ".,-()" * 2 + " " * 45)
# Most recordings have been compressed once. A network that knows only clean text takes their ringing for its own.
COMPRESSED_SHARE = 0.8


def screen_clip(frames: int, side: int, random: np.random.Generator) -> np.ndarray:
    """[frames, 3, side, side] YUV 4:4:4 in 0 to 255: a page that rests and scrolls, under a bar and a pointer."""
    quality = int(random.integers(40, 96)) if random.random() < COMPRESSED_SHARE else None
    page = _planes(_page(side, 3 * side, random), quality, random)
    bar = _planes(_page(side, int(random.integers(1, side // 4)), random), quality, random)
    speed = int(random.choice([0, 1, 2, 5, 11, 24]))
    moving = np.repeat(random.random(frames) < 0.6, random.integers(1, 8))[:frames]
    tops = np.cumsum(moving * speed) % (2 * side)
    pointer = (side // 2 + np.cumsum(random.integers(-6, 7, (frames, 2)), 0)).clip(0, side - 10)
    clip = np.stack([page[:, top : top + side] for top in tops])
    clip[:, :, : bar.shape[1]] = bar
    for frame, (y, x) in zip(clip, pointer, strict=True):
        frame[0, y : y + 10, x : x + 10][np.tri(10, dtype=bool)] = 16
    return clip


def _page(width: int, height: int, random: np.random.Generator) -> Image.Image:
    def colour(low: int, high: int) -> tuple[int, ...]:
        return tuple(int(level) for level in np.resize(random.integers(low, high, random.choice([1, 1, 3])), 3))

    paper, ink = ((255, 255, 255) if random.random() < 0.5 else colour(190, 256)), colour(0, 90)
    if random.random() < 0.25:
        paper, ink = ink, paper
    image = Image.new("RGB", (width, height), paper)
    draw = ImageDraw.Draw(image)
    draw.fontmode = "1" if random.random() < 0.2 else "L"
    top = 0
    while top < height:
        size = int(random.choice([9, 10, 11, 12, 13, 14, 16, 20, 32]))
        font, left = _font(random.choice(FONTS), size), int(random.integers(-10, width // 3))
        if random.random() < 0.4:
            box = (left, top, left + int(random.integers(8, width)), top + int(random.integers(1, 80)))
            draw.rectangle(box, colour(0, 256) if random.random() < 0.6 else None, ink)
        for _ in range(random.integers(1, 8)):
            draw.text((left, top), "".join(random.choice(LETTERS, 2 * width // size)), ink, font)
            top += size + size // 4
        top += int(random.integers(0, 30))
    return image


def _planes(image: Image.Image, jpeg_quality: int | None, random: np.random.Generator) -> np.ndarray:
    if random.random() < 0.4:  # coloured fringes, as sub-pixel text has
        pixels = np.asarray(image, np.float32)
        for channel, shift in ((0, 1), (2, -1)):
            pixels[..., channel] += (np.roll(pixels[..., channel], shift, 1) - pixels[..., channel]) / 3
        image = Image.fromarray(pixels.round().astype(np.uint8))
    if jpeg_quality:
        image.save(file := BytesIO(), "JPEG", quality=jpeg_quality)
        image = Image.open(file)
    planes = np.asarray(image.convert("YCbCr"), np.float32).transpose(2, 0, 1)
    return planes * np.float32(219 / 255) + 16  # video's limited range


@cache
def _font(name: str, size: int) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", f"{name}.ttf"), size)
