"""Generated clips, and the coding loop run on them in memory."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from adatok_cli.codec.stream import choose_coding, decode_run, encode_run
from adatok_cli.core.media import FrameShape
from adatok_cli.lite.backbone import Lite


def texture(height, width, seed=0):
    """A smooth random picture with some detail at every scale, in 0 to 255."""
    random = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    picture = np.fft.irfft2(
        np.fft.rfft2(random.normal(size=(height, width))) / (frequency + 0.02) ** 1.5, (height, width)
    )
    return np.clip(128 + 40 * picture / (picture.std() or 1), 0, 255)


def page(height, width, seed=0):
    """Dark text on light paper. Pillow's bitmap font is the same everywhere."""
    image, random = Image.new("L", (width, height), 235), np.random.default_rng(seed)
    draw, font = ImageDraw.Draw(image), ImageFont.load_default_imagefont()
    for top in range(0, height, 12):
        draw.text((2, top), "".join(random.choice(list("etaoin shrdlu"), width // 6)), 30, font)
    return np.asarray(image)


def shifted(picture, right, down):
    """Move a picture by any fraction of a pixel, wrapping round."""
    phase = np.fft.fftfreq(picture.shape[0])[:, None] * down + np.fft.fftfreq(picture.shape[1]) * right
    return np.fft.ifft2(np.fft.fft2(picture) * np.exp(-2j * np.pi * phase)).real


def planes_of(luma):
    luma = np.clip(np.rint(luma), 0, 255).astype(np.uint8)
    return luma, luma[::2, ::2] // 2 + 64, 192 - luma[::2, ::2] // 2


def pan(count, height=64, width=96, speed=(1.25, 0.5), seed=0):
    scene = texture(2 * height, 2 * width, seed)
    return [planes_of(shifted(scene, speed[0] * index, speed[1] * index)[:height, :width]) for index in range(count)]


def shape_of(frames):
    return FrameShape(*frames[0][0].shape[::-1])


def encode(frames, tau=None, reference=None, exact=False, threads=1, restart_at_cuts=True, preset="medium"):
    coding = choose_coding(Lite(), tau, reference, exact, preset)
    settings = {"threads": threads, "restart_at_cuts": restart_at_cuts, "preset": preset}
    return coding, list(encode_run(frames, shape_of(frames), Lite(), coding, **settings))


def decode(shape, coding, spans, threads=1):
    starts = [index for index, span in enumerate(spans) if span.restart]
    runs = [spans[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
    return [step for run in runs for step in decode_run(run, shape, Lite.spec, coding, threads=threads)]


def round_trip(frames, **settings):
    coding, spans = encode(frames, **settings)
    steps = decode(shape_of(frames), coding, spans)
    return spans, [(step.picture or Lite().to_picture(step.latents)).to_planes(shape_of(frames)) for step in steps]


def kept_counts(spans):
    return [count for span in spans for count in span.kept_counts]


def size(spans):
    return sum(len(span.masks) + len(span.motion) + len(span.tokens) for span in spans)


def luma_psnr(frames, decoded):
    error = np.mean([(a[0].astype(float) - b[0]) ** 2 for a, b in zip(frames, decoded, strict=True)])
    return 10 * np.log10(255**2 / max(error, 1e-3))
