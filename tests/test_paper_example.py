"""examples/paper.py, run as a reader would."""

import runpy
from pathlib import Path

import torch

from adatok_cli import temporal_l1_mask


def test_the_papers_five_steps_drop_most_tokens_and_lit_beats_copying(capsys):
    ran = runpy.run_path(str(Path(__file__).parents[1] / "examples/paper.py"))
    z, mask = ran["z"], ran["mask"]
    assert torch.equal(mask, temporal_l1_mask(z, ran["TAU"]))  # the chunks do not show
    assert mask[0].all() and mask[1:].any() and not mask[1:, :, mask.size(2) // 2 :].any()
    assert len(ran["stored"]) < z.half().nbytes / 10
    db = {
        name: float(score.split()[0])
        for name, score in (line.split(": ") for line in capsys.readouterr().out.splitlines()[1:])
    }
    assert 30 < db["copy"] < db["LIT"]
