"""LIT as a torch module, its layers, and its files."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from adatok_cli import LIT, MaskCache, temporal_l1_mask
from adatok_cli.core.coding import Coding
from adatok_cli.core.errors import AdatokError, DamagedFileError, UsageError, WeightsError
from adatok_cli.core.weights import shipped_path
from adatok_cli.lit import files, inpaint
from adatok_cli.lit.attention import HEAD_WIDTH, RADIUS_TOKENS, Tiling, attend_in_space
from adatok_cli.lit.flow import blur, estimate_flow
from adatok_cli.lit.hardware import in_batches, one_core_workers
from adatok_cli.lit.places import Places
from adatok_cli.lit.refill import refill_run
from adatok_cli.lite.backbone import Lite
from adatok_cli.training.coded import held_from_latents, tau_keeping

CHANNELS = {"agnostic": 16, "sd-vae": 4, "lite": 384}


class Foreign:
    spec = replace(Lite.spec, name="foreign", channels=16, weights_hash="f" * 16)


def sliding(channels, steps=8, side=8, seed=0):
    """Smooth latents [2, C, T, H, W] that slide by a fraction of a token a step, and a tau that keeps about 62%."""
    random = np.random.default_rng(seed)
    time, y, x = np.indices((steps, side, side))
    down, across, phase = random.uniform(-1, 1, (3, 2, channels, 3, 1, 1, 1))
    z = np.sin(0.7 * down * (y + 0.1 * time) + 0.7 * across * (x + 0.25 * time) + 3 * phase).sum(2, np.float32)
    return torch.from_numpy(z), tau_keeping(z[0].transpose(1, 2, 3, 0), 0.62)


def masked(channels, **sizes):
    z, tau = sliding(channels, **sizes)
    mask = temporal_l1_mask(z, tau)
    return z * mask[:, None], mask, tau


def decoded(z, tau, fill="lit", lit=None):
    """One clip through a file in the paper's mode."""
    coding = Coding(tau, "last-kept", "float16")
    held = held_from_latents(z.permute(1, 2, 3, 0).contiguous().numpy(), Foreign.spec, coding)
    steps = refill_run(held, Foreign(), coding, fill=fill, lit=lit, device="cpu", threads=1)
    return torch.from_numpy(np.stack([step.latents for step in steps])).permute(3, 0, 1, 2)


def test_the_module_gives_what_decoding_does_and_gains_3_db_on_sliding_latents():
    z, tau = sliding(16, steps=17, side=20)
    z = z[0].half().float()
    mask = temporal_l1_mask(z, tau)
    filled = LIT.pretrained("agnostic")(z * mask, mask, tau)
    assert (filled - decoded(z, tau)).abs().mean() < 0.01 * tau
    assert (filled - z).square().mean() < 0.5 * (decoded(z, tau, "copy") - z).square().mean()


@pytest.mark.parametrize("name", CHANNELS)
def test_only_kept_tokens_are_read_and_gradients_reach_them_and_the_weights(name):
    lit, (kept, mask, tau) = LIT.pretrained(name), masked(CHANNELS[name], steps=5, side=4)
    where = mask[:, None].expand_as(kept)
    spoilt = torch.where(where, kept, torch.nan).requires_grad_()
    filled = lit(spoilt, mask, tau)
    assert torch.equal(filled, lit(kept, mask, tau)) and torch.equal(filled[where], kept[where])
    filled[~where].square().sum().backward()
    assert spoilt.grad.isfinite().all() and spoilt.grad[where].any() and not spoilt.grad[~where].any()
    assert all(each.grad.isfinite().all() for part in (lit.transformer, lit.refill) for each in part.parameters())
    assert lit.transformer.temporal[0].query.weight.grad.any()


@pytest.mark.parametrize("name", ["agnostic", "lite"])
def test_autocast_and_other_dtypes_change_only_the_rounding(name):
    lit, (kept, mask, tau) = LIT.pretrained(name), masked(CHANNELS[name], steps=4, side=4)
    expected = lit(kept, mask, tau)
    with torch.autocast("cpu", torch.bfloat16):
        results = [lit(kept, mask, tau)]
    for dtype in torch.float64, torch.float16, torch.bfloat16:
        results.append(lit.to(dtype)(kept.to(dtype), mask, tau))
        assert results[-1].dtype == dtype
    assert all((result - expected).abs().mean() < 0.05 * tau for result in results)


def test_clips_of_a_batch_and_batches_of_steps_do_not_show(monkeypatch):
    lit, (kept, mask, tau) = LIT.pretrained(), masked(16)
    mask[1, 3:5] = False
    together = lit(kept, mask, tau)
    monkeypatch.setattr(inpaint, "CPU_BATCH_TOKENS", 1)
    torch.testing.assert_close(lit(kept[1], mask[1], tau), together[1], atol=1e-3, rtol=0)


def test_a_later_chunk_is_filled_though_its_first_step_is_not_whole():
    (z, tau), cache = sliding(16, steps=12), MaskCache()
    temporal_l1_mask(z[:, :, :3], tau, cache=cache)
    z, mask = z[:, :, 3:], temporal_l1_mask(z[:, :, 3:], tau, cache=cache)
    assert not mask[:, 0].all()
    assert (LIT.pretrained()(z * mask[:, None], mask, tau) - z)[:, :, 0].abs().mean() < tau


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 1, 9), (2, 6, 2), (0, 2, 2)])
@pytest.mark.parametrize("tau", [0, 0.5])
def test_tiny_grids_stay_finite(shape, tau):
    z = torch.randn(1, 3, *shape, generator=torch.Generator().manual_seed(0))
    filled = LIT.pretrained()(z, z[:, 0] > 0, tau)
    assert filled.shape == z.shape and filled.isfinite().all()


def test_wrong_arguments_get_a_clear_error():
    lit, (kept, mask, tau) = LIT.pretrained("sd-vae"), masked(4)
    for words, call in {
        "a mask": lambda: lit(kept, mask[:, 1:], tau),
        "for 4 channels": lambda: lit(kept[:, :3], mask, tau),
        "tau must": lambda: lit(kept, mask, -1),
        "move one": lambda: lit(kept.to("meta"), mask, tau),
        "no LIT or file": lambda: LIT.pretrained("sdvae"),
        "no paper LIT": lambda: LIT.pretrained("cosmos", "paper"),
    }.items():
        with pytest.raises(UsageError, match=words):
            call()


def test_a_fine_tuned_lit_saves_to_a_file_that_decoding_takes(tmp_path):
    lit, (z, tau), path = LIT.pretrained(), sliding(16), tmp_path / "tuned.safetensors"
    mask, optimiser = temporal_l1_mask(z, tau), torch.optim.Adam(lit.parameters(), 1e-4)
    for _ in range(8):
        optimiser.zero_grad()
        (lit(z * mask[:, None], mask, tau) - z).square().mean().backward()
        optimiser.step()
    lit.save(path)
    before, after = ((decoded(z[0], tau, lit=each) - z[0]).square().mean() for each in (None, str(path)))
    assert after < before
    assert not torch.equal(LIT.pretrained(path).refill.gate.weight, LIT.pretrained().refill.gate.weight)
    with pytest.raises(AdatokError, match="exists"):
        lit.save(path)


@pytest.mark.parametrize("name", ["lite", "sd-vae"])
def test_the_paper_size_has_the_papers_transformer(name):
    transformer = LIT.pretrained(name, "paper").transformer
    assert sum(each.numel() for each in transformer.parameters()) == pytest.approx(2.7e6, rel=0.02)


def test_an_untrained_lit_copies():
    z, tau = sliding(16)
    z = z[0].half().float()
    filled = LIT(files.config_for(None, "small"))(z, temporal_l1_mask(z, tau), tau)
    assert torch.equal(filled, decoded(z, tau, "copy"))


def test_attention_in_space_is_plain_attention_over_the_listed_neighbours():
    torch.manual_seed(0)
    places = Places.of(torch.rand(2, 7, 9) < 0.4)
    count, tiling = int(places.real.sum()), Tiling.of(places, torch.float32)
    queries, keys, values = torch.randn(3, len(places), HEAD_WIDTH)
    step, row, column = (each[:count, None] - each[:count] for each in places.positions)
    near = (step == 0) & (torch.maximum(row.abs(), column.abs()) <= RADIUS_TOKENS)
    turns = torch.complex(tiling.turns[:, 0, 16:], tiling.turns[:, 1, 16:])
    query, key = ((torch.complex(*each.chunk(2, 1)) * turns)[:count] for each in (queries, keys))
    shares = ((query @ key.conj().T).real / HEAD_WIDTH**0.5).masked_fill(~near, -torch.inf).softmax(1)
    torch.testing.assert_close(attend_in_space(queries, keys, values, tiling)[:count], shares @ values[:count])


def test_flow_reaches_dropped_tokens_from_the_kept_ones():
    torch.manual_seed(0)
    scene = blur(blur(torch.randn(1, 1, 64, 80)))
    source, target = scene[..., :64], scene[..., 2:66].clone()
    kept = torch.ones(1, 1, 8, 8)
    kept[..., 2:6, 2:6] = 0
    target[..., 16:48, 16:48] = source[..., 16:48, 16:48]
    pixels = estimate_flow(target, source, kept, cell=4, wider_weight=0.07)[0, :, 6:10, 6:10] * 32
    np.testing.assert_allclose(pixels[0], 2, atol=0.1)
    np.testing.assert_allclose(pixels[1], 0, atol=0.1)


def test_running_out_of_memory_shrinks_the_batch_and_loses_nothing():
    def run(batch):
        if len(batch) > 2:
            raise torch.OutOfMemoryError
        return [(item, len(batch)) for item in batch]

    assert list(in_batches(range(5), lambda _: 8, run)) == [(0, 2), (1, 2), (2, 2), (3, 2), (4, 1)]
    with pytest.raises(AdatokError, match="--device cpu"):
        list(in_batches(range(5), lambda _: 4, lambda batch: run(batch * 3)))


def test_a_batch_gives_the_steps_before_damage():
    def items():
        yield from range(3)
        raise DamagedFileError("damaged")

    given = []
    with pytest.raises(DamagedFileError):
        given.extend(in_batches(items(), lambda _: 8, list))
    assert given == [0, 1, 2]


def test_each_backbone_gets_its_own_lit_or_the_agnostic_one():
    assert files.path_for(None, Lite.spec, blocks=True) == shipped_path("lite-lit-small")
    assert files.path_for("paper", Lite.spec, blocks=True) == shipped_path("lite-lit-paper")
    for spec in Foreign.spec, replace(Foreign.spec, name="sd-vae"):
        assert files.path_for(None, spec, blocks=False) == shipped_path("agnostic-lit-small")
    with pytest.raises(UsageError, match="adatok train"):
        files.path_for("paper", Foreign.spec, blocks=False)
    with pytest.raises(WeightsError, match="another backbone or storage"):
        files.path_for(str(shipped_path("agnostic-lit-small")), Lite.spec, blocks=True)


def test_bad_weights_files_are_refused(tmp_path):
    lit, tensors = LIT.pretrained(), {"weight": torch.zeros(1)}
    (tmp_path / "cut").write_bytes(files.serialise(lit.config, lit.arrays())[:-9])
    (tmp_path / "other").write_bytes(shipped_path("lite-lit-small").read_bytes())
    save_file(tensors, tmp_path / "unrelated")
    save_file(tensors, tmp_path / "first-release", {"adatok.lit.1": "{}"})
    huge = {"size": "small", "backbone_hash": "f" * 16, "channels": 10**9}
    save_file(tensors, tmp_path / "huge", {files.CONFIG_KEY: json.dumps(huge)})
    save_file(tensors, tmp_path / "garbled", {files.CONFIG_KEY: "[1"})
    lit.transformer.norm.weight.data[0] = torch.nan
    lit.save(tmp_path / "nan")
    del lit.transformer.norm
    lit.save(tmp_path / "partial")
    refusals = {
        "missing": "does not exist",
        "": "not a readable",
        "cut": "not a readable",
        "other": "another backbone",
        "unrelated": "holds no LIT",
        "first-release": "adatok train VIDEO",
        "huge": "damaged",
        "garbled": "damaged",
        "nan": "not numbers",
        "partial": "incomplete",
    }
    for name, words in refusals.items():
        with pytest.raises(WeightsError, match=words):
            LIT.pretrained(files.path_for(str(tmp_path / name), Foreign.spec, blocks=False))


def test_workers_keep_to_one_core_and_leave_torchs_threads_alone():
    usual = torch.get_num_threads()
    with one_core_workers(3) as workers:
        assert set(workers.map(lambda _: torch.get_num_threads(), range(9), 3)) == {1}
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == usual
