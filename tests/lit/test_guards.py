"""LIT leaves guarded tokens exactly as they are held."""

import numpy as np
import pytest
from safetensors.numpy import load_file
from synthetic import decoded, encoded, moving_frames, video_info

from adatok_cli import Codec, export_tokens, read_tokens
from adatok_cli.codec.runs import held_steps
from adatok_cli.container.reader import ContainerReader


@pytest.fixture(scope="module", params=["motion", "last-kept"])
def clip(request):
    """A file of a drifting ground under a plain strip with specks, and its guarded tokens as [T, rows, columns]."""
    info = video_info(96, 80)
    frames = list(moving_frames(info.shape, 6))
    for number, frame in enumerate(frames):
        frame.planes[0][:32] = 120
        frame.planes[0][6:8, 6 + number :: 32] = frame.planes[0][6:8, 7 + number :: 32] = 135
    data = encoded(info, frames, reference=request.param, threads=1)
    with ContainerReader(data) as reader:
        guarded = np.stack([placed.value.guarded for placed in held_steps(reader)])
    assert guarded.any()
    return data, guarded


@pytest.mark.parametrize("threads", [1, 2])
def test_decoding_changes_only_unguarded_tokens(clip, threads):
    data, guarded = clip
    held, shown = (decoded(data, fast=fast, threads=threads) for fast in (True, False))
    for plane, side in enumerate((16, 8, 8)):
        changed = np.stack([a.planes[plane] != b.planes[plane] for a, b in zip(held, shown, strict=True)])
        assert changed.any() and not changed[guarded.repeat(side, 1).repeat(side, 2)].any()


def test_inpainting_and_exporting_change_only_unguarded_tokens(clip, tmp_path):
    data, guarded = clip
    held, inpainted = (Codec(fill=fill, threads=1).inpaint(read_tokens(data)).numpy() for fill in ("copy", "lit"))
    export_tokens(data, tmp_path / "dense.safetensors", dense=True, threads=1)
    exported = load_file(tmp_path / "dense.safetensors")["latents"]
    for changed in (exported != held).any(0), (inpainted != held).any(0):
        assert changed.any() and not changed[guarded].any()
