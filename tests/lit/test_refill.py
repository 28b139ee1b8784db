from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import Coding
from adatok_cli.lit import hardware, pixel_head
from adatok_cli.lit.candidates import LOOK_AHEAD_STEPS, SWEEP_STEPS, guess_run
from adatok_cli.lit.canvas import PixelCanvas
from adatok_cli.lit.files import shipped_lit
from adatok_cli.lit.refill import refill_run
from adatok_cli.lit.torch_run import as_held, run_in_torch
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_frames, held_from_latents, tau_keeping
from adatok_cli.training.excerpts import Framing, VideoExcerpt, read_excerpt
from adatok_cli.training.variations import as_frames, screen_images

LITE = Lite()
DEFAULT = choose_coding(LITE, None, None, False)


@pytest.fixture(scope="module")
def clip(footage):
    """Real footage that no network was trained on."""
    return read_excerpt(VideoExcerpt(footage["bigbuckbunny"], 1.5), Framing(17, 160, (426, 240)), "yuv420")


def refill(held, coding, backbone=LITE, **changes):
    return list(
        refill_run(held, backbone, coding, **{"fill": "lit", "lit": None, "device": "cpu", "threads": 1, **changes})
    )


def luma(steps, shape):
    pictures = (step.picture or LITE.to_picture(step.latents) for step in steps)
    return np.stack([picture.to_planes(shape)[0] for picture in pictures]).astype(float)


def gain_db(before, after, frames, shape):
    source = np.stack([planes[0] for planes in frames])
    return 10 * np.log10(np.mean((luma(before, shape) - source) ** 2) / np.mean((luma(after, shape) - source) ** 2))


def paper_mode(frames, shape):
    latents = np.stack(list(LITE.encode(frames, shape)))
    coding = Coding(tau_keeping(latents, 0.62), "last-kept", "float16")
    return held_from_latents(latents, LITE.spec, coding), coding


@pytest.mark.parametrize("lit", ["small", "paper"])
def test_paper_mode_beats_copying_and_keeps_to_what_the_file_proves(clip, lit):
    held, coding = paper_mode(*clip)
    refilled = refill(held, coding, lit=lit)
    assert gain_db(held, refilled, *clip) > 1.4
    for before, after in zip(held, refilled, strict=True):
        np.testing.assert_array_equal(after.latents[before.mask], before.latents[before.mask])
        assert np.abs(after.latents - before.latents).mean(-1).max() <= coding.tau * 1.001
    assert all(ours is theirs for ours, theirs in zip(refill(held, coding, fill="copy"), held, strict=True))


def test_the_agnostic_lit_beats_copying_on_latents_it_never_met(clip):
    class Thumbnails:
        spec = replace(LITE.spec, channels=4, pixel_stride=8, weights_hash="0" * 16)

    small = np.stack([planes[0] for planes in clip[0]]).reshape(-1, 20, 2, 4, 20, 2, 4).mean((3, 6), np.float32)
    latents = small.transpose(0, 1, 3, 2, 4).reshape(-1, 20, 20, 4)
    coding = Coding(tau_keeping(latents, 0.62), "last-kept", "float16")
    held = held_from_latents(latents, Thumbnails.spec, coding)
    before, after = (np.stack([step.latents for step in steps]) for steps in (held, refill(held, coding, Thumbnails())))
    assert np.mean((after - latents) ** 2) < 0.8 * np.mean((before - latents) ** 2)


@pytest.mark.parametrize("reference", ["motion", "last-kept"])
@pytest.mark.parametrize("content", ["footage", "text"])
def test_lit_makes_no_clip_worse(clip, content, reference):
    frames, shape = clip
    if content == "text":
        frames, shape = as_frames(screen_images(17, 128, np.random.default_rng(2**40 + 1)))
    coding = choose_coding(LITE, None, reference, False)
    held = held_from_frames(frames, shape, LITE, coding)
    assert gain_db(held, refill(held, coding), frames, shape) > 0.05


def test_dropped_tokens_gain_from_the_mended_ones_that_they_were_predicted_from(clip):
    frames, shape = clip
    held = held_from_frames(frames, shape, LITE, coding := choose_coding(LITE, 0.1, None, False))
    source = np.stack([planes[0] for planes in frames])
    dropped = ~np.stack([step.mask for step in held]).repeat(16, 1).repeat(16, 2)
    before, after = (np.square(luma(steps, shape) - source)[dropped].mean() for steps in (held, refill(held, coding)))
    assert after < 0.99 * before


@pytest.mark.parametrize(
    "coding", [DEFAULT, choose_coding(LITE, None, "last-kept", False), Coding(0.1, "last-kept", "float16")]
)
def test_a_still_clip_does_not_flicker(clip, coding):
    frames, shape = clip
    held = held_from_frames(frames[:1] * 12, shape, LITE, coding)
    assert not np.diff(luma(refill(held, coding), shape), axis=0).any()


def test_threads_do_not_show(clip):
    frames, shape = clip
    held = held_from_frames(frames, shape, LITE, DEFAULT)
    np.testing.assert_array_equal(*(luma(refill(held, DEFAULT, threads=threads), shape) for threads in (1, 2)))


def test_chunks_do_not_show(clip, monkeypatch):
    frames, shape = clip
    held, coding = paper_mode(frames[:5], shape)
    expected = luma(refill(held, coding), shape)
    monkeypatch.setattr(pixel_head, "CPU_CHUNK_TOKENS", 32)
    difference = np.abs(luma(refill(held, coding), shape) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.02


def test_the_look_ahead_is_bounded(clip):
    held, coding = paper_mode(*clip)
    cpu, reach = torch.device("cpu"), SWEEP_STEPS + LOOK_AHEAD_STEPS
    held = [as_held(step, LITE, coding, cpu) for step in held]
    short, whole = (
        islice(guess_run(steps, PixelCanvas(cpu), coding.tau, hold_still=False), SWEEP_STEPS)
        for steps in (held[:reach], held)
    )
    assert all(torch.equal(a.differences, b.differences) for a, b in zip(short, whole, strict=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("job", ["mend", "refill"])
def test_half_precision_differs_only_by_rounding(clip, job, dtype, monkeypatch):
    frames, shape = clip[0][:4], clip[1]
    held, coding = (
        (held_from_frames(frames, shape, LITE, DEFAULT), DEFAULT) if job == "mend" else paper_mode(frames, shape)
    )

    def in_torch(precision):
        monkeypatch.setattr(hardware, "fast_dtype", lambda device, training: precision)
        return luma(run_in_torch(held, shipped_lit("lite", None), LITE, coding, "cpu", 1, mend=job == "mend"), shape)

    difference = np.abs(in_torch(dtype) - in_torch(torch.float32))
    assert difference.max() <= 1 and difference.mean() < 0.05
