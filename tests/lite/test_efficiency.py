"""A worse encoder fails here. After a change that gains, record the new curves: `PYTHONPATH=tests python FILE`."""

import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from token_clips import decode, encode, planes_of, shape_of, shifted, texture

from adatok_cli.lite.backbone import Lite

RECORDED = Path(__file__).with_name("efficiency.json")
FRAMES, HEIGHT, WIDTH = 41, 96, 160
TAU_FACTORS = (0.7, 1.5, 3)


def pan(seed=0, speed=(1.3, 0.4)):
    scene = texture(2 * HEIGHT, 2 * WIDTH, seed)
    return [shifted(scene, speed[0] * index, speed[1] * index)[:HEIGHT, :WIDTH] for index in range(FRAMES)]


def noisy_camera():
    lumas = texture(HEIGHT, WIDTH) / 2 + 60 + np.random.default_rng(0).normal(0, 2, (FRAMES, HEIGHT, WIDTH))
    for index, luma in enumerate(lumas):
        luma[30:62, 2 * index : 2 * index + 24] = texture(32, 24, seed=1)
    return lumas


def screen():
    """A page that is typed on, then scrolls. Pillow's bitmap font is the same everywhere."""
    page, random, lumas = Image.new("L", (WIDTH, 2 * HEIGHT), 235), np.random.default_rng(0), []
    draw, font = ImageDraw.Draw(page), ImageFont.load_default_imagefont()
    for top in range(14, 2 * HEIGHT, 12):
        draw.text((2, top), "".join(random.choice(list("etaoin shrdlu"), 25)), 30, font)
    for index in range(FRAMES):
        draw.text((2 + 6 * min(index, 24), 2), "etaoinshrdlu"[min(index, 24) % 12], 30, font)
        lumas.append(np.asarray(page)[3 * max(index - 24, 0) :][:HEIGHT])
    return lumas


def cut():
    return pan(1, (0.5, 0))[:19] + pan(2, (0, -0.7))[19:]


CLIPS = {clip.__name__: clip for clip in (pan, noisy_camera, screen, cut)}


def curve(name):
    """[luma PSNR, bytes] at each tau. Chroma is flat."""
    grey = np.full((HEIGHT // 2, WIDTH // 2), 128, np.uint8)
    frames, points = [(planes_of(luma)[0], grey, grey) for luma in CLIPS[name]()], []
    for factor in TAU_FACTORS:
        coding, spans = encode(frames, tau=Lite.spec.default_tau * factor)
        back = [step.picture.to_planes(shape_of(frames))[0] for step in decode(shape_of(frames), coding, spans)]
        error = np.mean(np.square(np.array(back, float) - [luma for luma, _, _ in frames]))
        points.append([round(10 * np.log10(255**2 / error), 3), sum(len(span.tokens) for span in spans)])
    return points


@pytest.mark.parametrize("name", CLIPS)
def test_bytes_at_equal_psnr_stay_within_two_percent(name):
    recorded, now = np.array(json.loads(RECORDED.read_text())[name]), np.array(curve(name))
    slope = np.polyfit(recorded[:, 0], np.log(recorded[:, 1]), 1)[0]
    growth = np.log(now[:, 1] / recorded[:, 1]) - slope * (now[:, 0] - recorded[:, 0])
    assert np.exp(growth.mean()) == pytest.approx(1, abs=0.02)


if __name__ == "__main__":
    RECORDED.write_text("{\n" + ",\n".join(f'  "{name}": {json.dumps(curve(name))}' for name in CLIPS) + "\n}\n")
