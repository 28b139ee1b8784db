from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from adatok_cli.core.errors import AdatokError, UsageError, WeightsError
from adatok_cli.core.weights import shipped_path
from adatok_cli.lit import files
from adatok_cli.lit.attention import HISTORY_STEPS, RADIUS_TOKENS
from adatok_cli.lit.features import feature_count
from adatok_cli.lit.flow import blur, estimate_flow
from adatok_cli.lit.hardware import in_batches, side_by_side
from adatok_cli.lit.model import Lit
from adatok_cli.lite.backbone import Lite

CPU = torch.device("cpu")
CONFIG = files.config_for(Lite(), "small", agnostic=True)


class Foreign:
    spec = replace(Lite.spec, name="foreign", channels=16, weights_hash="f" * 16)


@pytest.fixture
def lit():
    torch.manual_seed(0)
    lit = Lit(CONFIG).requires_grad_(False)
    torch.nn.init.normal_(lit.heads["last-kept"].weight)
    return lit


def features(steps, rows, columns):
    return torch.randn(1, steps, rows, columns, feature_count("last-kept", 1, 0))


@pytest.mark.parametrize("name", ["lite-lit-paper", "sd-vae-lit-paper"])
def test_the_shipped_paper_size_is_the_papers(name):
    tensors = load_file(shipped_path(name))
    assert sum(tensor.numel() for tensor in tensors.values()) == pytest.approx(2.7e6, rel=0.1)
    assert tensors["heads.last-kept.weight"].abs().max() > 0


def test_an_untrained_lit_copies():
    assert not Lit(CONFIG)(features(2, 3, 3), "last-kept")[0].any()


@pytest.mark.parametrize("chunk", [1, 2, 5])
def test_any_chunking_in_time_gives_one_pass(lit, chunk):
    inputs, memory, parts = features(11, 3, 5), None, []
    for part in inputs.split(chunk, 1):
        outputs, memory = lit(part, "last-kept", memory)
        parts.append(outputs)
    torch.testing.assert_close(torch.cat(parts, 1), lit(inputs, "last-kept")[0], atol=1e-3, rtol=0)


def test_a_token_gets_the_same_result_wherever_it_lies(lit):
    """So there is no border between windows, in space or in time, for a seam to show at."""
    inputs, reach, past = features(9, 13, 14), 2 * RADIUS_TOKENS, 2 * HISTORY_STEPS
    whole, shifted = lit(inputs, "last-kept")[0][:, 1:, 1:, 3:], lit(inputs[:, 1:, 1:, 3:], "last-kept")[0]
    torch.testing.assert_close(whole[:, past:, reach:, reach:], shifted[:, past:, reach:, reach:], atol=1e-3, rtol=0)
    assert not torch.allclose(whole[:, past:, 0], shifted[:, past:, 0], atol=1e-3)


@pytest.mark.parametrize("grid", [(1, 1), (1, 9), (6, 2)])
def test_tiny_grids_stay_finite(lit, grid):
    assert lit(features(1, *grid), "last-kept")[0].isfinite().all()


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


def test_each_backbone_gets_its_own_lit_or_the_agnostic_one():
    assert files.load_lit(None, Lite(), "motion", CPU).config == files.config_for(Lite(), "small", agnostic=False)
    assert files.load_lit("paper", Lite(), "motion", CPU).config.size == "paper"
    assert files.load_lit(None, Foreign(), "last-kept", CPU).config == CONFIG
    with pytest.raises(UsageError, match="adatok train"):
        files.load_lit("paper", Foreign(), "last-kept", CPU)


def test_bad_weights_files_are_refused(lit, tmp_path):
    def load(name):
        return files.load_lit(str(tmp_path / name), Foreign(), "last-kept", CPU)

    (tmp_path / "good").write_bytes(files.serialise(lit))
    assert load("good").config == CONFIG
    (tmp_path / "cut").write_bytes(files.serialise(lit)[:-9])
    (tmp_path / "other").write_bytes(shipped_path("lite-lit-small").read_bytes())
    save_file({"weight": torch.zeros(1)}, tmp_path / "unrelated")
    lit.norm.weight[0] = torch.nan
    (tmp_path / "nan").write_bytes(files.serialise(lit))
    del lit.norm
    (tmp_path / "partial").write_bytes(files.serialise(lit))
    refusals = {
        "missing": "does not exist",
        "": "not a readable",
        "cut": "not a readable",
        "other": "another backbone",
        "unrelated": "holds no LIT",
        "nan": "not numbers",
        "partial": "incomplete",
    }
    for name, words in refusals.items():
        with pytest.raises(WeightsError, match=words):
            load(name)


def test_work_side_by_side_keeps_its_order_and_leaves_torchs_threads_alone():
    usual = torch.get_num_threads()
    results = list(side_by_side(lambda item: (item, torch.get_num_threads()), range(9), 3))
    assert results == [(item, 1) for item in range(9)]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == usual
