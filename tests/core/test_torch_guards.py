"""Faults of GPUs, and a GPU that does not work, as far as a CPU can show them."""

import threading

import pytest
import torch
from synthetic import decoded, encoded, moving_frames, video_info
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_pre_hook
from torch_watch import Watch

from adatok_cli import Codec, read_tokens
from adatok_cli.comparison import compare
from adatok_cli.core import device, torch_guards
from adatok_cli.core.errors import UsageError
from adatok_cli.lit import hardware

INFO = video_info()


@pytest.mark.parametrize("mode", ["constant", "replicate", "reflect", "circular"])
@pytest.mark.parametrize("sides", [(1, 1, 1, 1, 2, 0), (0, 2, 0, 0, 0, 1), (0, 0, 0, 0, 0, 0), (-1, 1, 0, -1, 1, 0)])
def test_five_axes_are_padded_without_torchs_padding(mode, sides):
    tensor = torch.arange(360.0).view(2, 3, 3, 4, 5)
    if mode == "circular":
        sides = tuple(map(abs, sides))
    with Watch() as seen:
        padded = torch_guards.pad(tensor, sides, mode)
    assert torch.equal(padded, functional.pad(tensor, sides, mode))
    assert seen.most_padded_axes < 5


@pytest.mark.parametrize("mask_shape", [None, (4, 4), (1, 2, 4, 4), (7, 1, 4, 4)])
def test_attention_in_parts_is_attention(mask_shape, monkeypatch):
    monkeypatch.setattr(torch_guards, "MOST_ATTENTION_BATCH", 3)
    torch.manual_seed(0)
    inputs = *torch.randn(3, 7, 2, 4, 8), mask_shape and torch.randn(mask_shape)
    with Watch() as seen, torch_guards.GuardedOperations():
        mixed = functional.scaled_dot_product_attention(*inputs, scale=2.0)
    torch.testing.assert_close(mixed, functional.scaled_dot_product_attention(*inputs, scale=2.0))
    assert seen.largest_attention_batch == 3


def test_a_decode_pads_no_five_axes_and_uses_no_fused_attention(monkeypatch):
    monkeypatch.setattr(hardware, "fast_dtype", lambda device, training: torch.float32)
    data = encoded(INFO, moving_frames(INFO.shape, 4), tau=0.01, reference="last-kept")
    with Watch() as seen:
        decoded(data, fast=False, threads=1)
    assert (seen.most_padded_axes, seen.largest_attention_batch) == (4, 0)


def test_networks_take_turns_on_a_device_that_needs_it(monkeypatch):
    lock, calls = threading.RLock(), set()
    monkeypatch.setitem(torch_guards.DEVICE_LOCKS, "cpu", lock)
    data = encoded(INFO, moving_frames(INFO.shape, 20), tau=0.01, reference="last-kept")
    with register_module_forward_pre_hook(lambda module, _: calls.add((type(module).__name__, lock._is_owned()))):
        assert len(decoded(data, fast=False, threads=3)) == 20
    assert {("Transformer", True), ("PixelHead", True)} <= calls
    assert all(is_held for _, is_held in calls)


@pytest.fixture
def broken_gpu(monkeypatch):
    """Torch lists a GPU whose first kernel fails. Gives the devices that were tried."""
    tried = []

    def fail(name):
        tried.append(name)
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nMore advice")

    monkeypatch.setattr(device, "_listed_gpus", lambda: {"cuda", "cuda:0"})
    monkeypatch.setattr(device, "_may_have_cuda", lambda: True)
    monkeypatch.setattr(device, "_try_out", fail)
    monkeypatch.setattr(device, "_faults", {})
    monkeypatch.setattr(device, "_notices", {})
    return tried


def test_auto_tries_a_gpu_once_and_falls_back_with_a_notice(broken_gpu, tmp_path):
    (tmp_path / "a.adatok").write_bytes(data := encoded(INFO, moving_frames(INFO.shape, 3)))
    (notice,) = Codec().decode_file(tmp_path / "a.adatok", tmp_path / "a.y4m").notices
    assert "on the CPU" in notice and "no kernel image" in notice and "\n" not in notice
    assert notice in compare(tmp_path / "a.y4m", tmp_path / "a.adatok", vmaf=False).notices
    with pytest.warns(RuntimeWarning, match="no kernel image"):
        assert torch.equal(Codec().decode(data), Codec(device="cpu").decode(data))
    with pytest.warns(RuntimeWarning, match="no kernel image"):
        Codec().inpaint(read_tokens(data))
    assert broken_gpu == ["cuda"]


def test_a_named_gpu_that_does_not_work_is_an_error(broken_gpu):
    codec = Codec(device="cuda")
    assert not broken_gpu  # starting CUDA here would lose it to a DataLoader's workers
    with pytest.raises(UsageError, match=r"no kernel image.*--device cpu"):
        codec.decode(encoded(INFO, moving_frames(INFO.shape, 3)))


def test_the_trial_of_a_device_runs_kernels_and_reads_their_result():
    assert device._fault("cpu") is None
    assert "does not work" in device._fault("meta")
