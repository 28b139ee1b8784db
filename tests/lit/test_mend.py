"""Mending: the CPU's kernels against torch, the carry, and the bound on the work."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from synthetic import encoded, moving_frames, video_info

from adatok_cli import LIT
from adatok_cli.codec.stream import choose_coding
from adatok_cli.core.media import FrameShape
from adatok_cli.lit import carry, mend_batches, plan
from adatok_cli.lit.files import shipped_lit
from adatok_cli.lit.host.carry import move
from adatok_cli.lit.host.network import for_host
from adatok_cli.lit.host.run import mend_on_host
from adatok_cli.lit.mend_batches import mend_in_batches
from adatok_cli.lite.backbone import Lite
from adatok_cli.lite.picture import Picture, layout_for
from adatok_cli.training.coded import held_from_frames

SHAPE = FrameShape(112, 80)
CODING = choose_coding(Lite(), 0.02, None, False)
FRAMES = [frame.planes for frame in moving_frames(SHAPE, 37)]


@pytest.fixture(scope="module")
def held():
    return held_from_frames(FRAMES, SHAPE, Lite(), CODING)


def samples(steps):
    return np.stack([np.concatenate(step.picture.planes, None) for step in steps]).astype(int)


def rebuilt(steps):
    return [fresh for step in steps for fresh in step.descent.fresh]


@pytest.mark.parametrize("reach", [20, 3000])
def test_the_kernel_moves_pictures_as_torch_does(reach):
    random, layout = np.random.default_rng(0), layout_for(3, 4)
    pictures = [Picture(layout, random.integers(-500, 500, layout.size, np.int16)).extend() for _ in range(2)]
    vectors, shares = (
        random.integers(-reach, reach, (2, 6, 8, 2), np.int16),
        random.integers(-32, 64, (2, 6, 8), np.int16),
    )
    vectors[:, :2], shares[:, :2], vectors[:, -2:] = vectors[:, :1, :1], shares[:, :1, :1], vectors[:, -2:] & ~15
    out = Picture.empty(layout)
    move(tuple(each.samples for each in pictures), layout, vectors, shares, np.ones((3, 4), bool), out.samples)

    def images(picture):
        return [torch.from_numpy(np.float32(planes))[None] for planes in (picture.planes[:1], picture.planes[1:])]

    grids = carry.sampling_grids(torch.from_numpy(vectors)[None], images(out))
    expected = carry.move([images(each) for each in pictures], grids, torch.from_numpy(shares)[None])
    torch.testing.assert_close(images(out), expected, atol=8, rtol=0)


@pytest.mark.parametrize(("reference", "size"), [("motion", "small"), ("motion", "paper"), ("last-kept", "small")])
def test_the_gpus_way_gives_the_cpus_pictures(reference, size, monkeypatch):
    coding = choose_coding(Lite(), 0.02, reference, False)
    held = held_from_frames(FRAMES[: 37 if reference == "motion" else 5], SHAPE, Lite(), coding)
    monkeypatch.setattr(mend_batches, "MOST_BATCH_STEPS", 11)
    on_host = samples(mend_on_host(held, for_host(shipped_lit("lite", size)), coding, 2))
    in_batches = samples(mend_in_batches(held, LIT.pretrained("lite", size), coding, 2))
    apart = np.abs(on_host - in_batches)
    assert apart.max() < 16 and apart.mean() < 1 < np.abs(on_host - samples(held)).mean()  # a level is 64


def test_the_small_lit_runs_on_kept_tokens_alone(held):
    for step in rebuilt(held):
        chosen = plan.plan_step(step, CODING, plan.ALLOWANCES["small"]).tokens
        np.testing.assert_array_equal(chosen, np.flatnonzero(step.held.mask & ~step.held.guarded))


@pytest.mark.parametrize("blurred_levels", [0, 3])
def test_a_busy_clip_keeps_to_the_allowance_and_spends_it_on_the_first_levels(blurred_levels):
    coding, allowance = replace(CODING, tau=0.002), plan.Allowance(0.1, 0, blurred_levels)
    restart, *steps = rebuilt(held_from_frames(FRAMES[:33], SHAPE, Lite(), coding))
    counts = {step.index: len(plan.plan_step(step, coding, allowance).tokens) for step in steps}
    room = 0.1 * len(steps) * restart.held.mask.size
    assert sum(step.held.mask.sum() for step in steps) > 3 * room
    assert room / 2 < sum(counts.values()) <= room
    assert not any(counts[step.index] for step in steps if step.level == 5)


def test_decoding_on_a_cpu_needs_no_torch(tmp_path):
    """Importing it takes longer than a short clip does, and most of the memory that 720p may use."""
    (tmp_path / "a.adatok").write_bytes(encoded(video_info(64, 48), moving_frames(FrameShape(64, 48), 3)))
    script = (
        "import sys; from adatok_cli.cli.app import run; "
        "assert not run(['decode', 'a.adatok', '-o', 'a.y4m', '--device', 'cpu']); "
        "assert 'adatok_cli.lit.host.run' in sys.modules and 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
