from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.coding import Coding
from adatok_cli.lit import hardware, inpaint, restore
from adatok_cli.lit.candidates import LOOK_AHEAD_STEPS, SWEEP_STEPS, guess_run
from adatok_cli.lit.canvas import canvas_for
from adatok_cli.lit.features import Describer
from adatok_cli.lit.files import config_for, load_restorer
from adatok_cli.lit.model import Lit
from adatok_cli.lit.refill import refill_run
from adatok_cli.lit.restorer import CELL_VALUES, CONDITIONS, Restorer
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_frames, held_from_latents, tau_keeping
from adatok_cli.training.excerpts import Framing, VideoExcerpt, read_excerpt
from adatok_cli.training.screens import screen_clip
from adatok_cli.training.variations import as_frames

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
def test_neither_network_makes_a_clip_worse(clip, content, reference):
    frames, shape = clip
    if content == "text":
        frames, shape = as_frames(torch.from_numpy(screen_clip(17, 128, np.random.default_rng(2**40 + 1))))
    coding = choose_coding(LITE, None, reference, False)
    held = held_from_frames(frames, shape, LITE, coding)
    restored = refill(held, coding, fill="copy")
    assert gain_db(held, restored, frames, shape) > 0
    assert gain_db(restored, refill(held, coding), frames, shape) > -0.02


@pytest.mark.parametrize(
    "coding", [DEFAULT, choose_coding(LITE, None, "last-kept", False), Coding(0.1, "last-kept", "float16")]
)
def test_a_still_clip_does_not_flicker(clip, coding):
    frames, shape = clip
    held = held_from_frames(frames[:1] * 12, shape, LITE, coding)
    held[1:] = [replace(held[0], mask=np.zeros_like(held[0].mask))] * 11
    assert not np.diff(luma(refill(held, coding), shape), axis=0).any()


def test_threads_batches_and_strips_do_not_show(clip, monkeypatch):
    frames, shape = clip
    # The lower half stands still, so the restorer has work to skip.
    frames = [
        tuple(np.vstack([a[: len(a) // 2], b[len(a) // 2 :]]) for a, b in zip(each, frames[0], strict=True))
        for each in frames
    ]
    held = held_from_frames(frames, shape, LITE, DEFAULT)
    expected = luma(refill(held, DEFAULT), shape)
    monkeypatch.setattr(inpaint, "CPU_BATCH_TOKENS", 1)
    monkeypatch.setattr(restore, "CPU_STRIP_TOKENS", 1)
    difference = np.abs(luma(refill(held, DEFAULT, threads=2), shape) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.02


def test_the_restorer_sees_no_further_than_the_next_token():
    """Strips and the skipping of unchanged tokens both rely on it."""
    restorer = load_restorer(LITE.restorer, torch.device("cpu"))
    cells, conditions = torch.randn(1, 24, 24, CELL_VALUES), torch.rand(1, 6, 6, CONDITIONS)
    part = restorer(cells[:, 4:20, 4:20], conditions[:, 1:5, 1:5])
    torch.testing.assert_close(part[:, 4:-4, 4:-4], restorer(cells, conditions)[:, 8:16, 8:16], atol=1e-4, rtol=0)


def test_the_look_ahead_is_bounded(clip):
    held, coding = paper_mode(*clip)
    reach = SWEEP_STEPS + LOOK_AHEAD_STEPS
    short, whole = (
        islice(guess_run(steps, canvas_for(LITE), LITE.spec, coding), SWEEP_STEPS) for steps in (held[:reach], held)
    )
    assert all(torch.equal(a.differences, b.differences) for a, b in zip(short, whole, strict=True))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_differs_only_by_rounding(clip, dtype, monkeypatch):
    frames, shape = clip
    held = held_from_frames(frames[:4], shape, LITE, DEFAULT)
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)
    expected = luma(refill(held, DEFAULT), shape)
    monkeypatch.setattr(hardware, "fast_dtype", lambda device, training: dtype)
    difference = np.abs(luma(refill(held, DEFAULT), shape) - expected)
    assert difference.max() <= 1 and difference.mean() < 0.05


@pytest.mark.parametrize("exact", [False, True])
def test_every_tensor_follows_the_network_to_its_device(clip, exact):
    """The meta device stands in for a GPU: it refuses to mix with tensors left on the CPU."""
    frames, shape = clip
    meta, coding = torch.device("meta"), choose_coding(LITE, None, None, exact)
    guesses = list(guess_run(held_from_frames(frames[:3], shape, LITE, coding), canvas_for(LITE), LITE.spec, coding))
    batch = [(each, Describer(LITE.spec, coding).context(each)) for each in guesses]
    inpainter = inpaint.Inpainter(Lit(config_for(LITE, "small", agnostic=False)).to(meta), LITE, coding)
    changes = inpainter.changes(batch) + inpainter.changes(batch)
    assert {(change.device, change.shape) for change in changes} == {(meta, (10, 10, 384))}
    cells, conditions = (
        hardware.upload(torch.zeros(shape), meta) for shape in [(2, 8, 8, CELL_VALUES), (2, 2, 2, CONDITIONS)]
    )
    assert Restorer().to(meta)(cells, conditions).device == meta
