import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from adatok_cli.core.errors import WeightsError
from adatok_cli.evaluation import fvd, lpips


def test_the_distance_is_frechets():
    source = np.random.default_rng(0).normal(size=(50, 6)) * np.arange(1, 7)
    mean, spread = source.mean(0), np.trace(np.cov(source.T))
    # Scaling by 3 leaves (3 - 1)^2 of the covariance's trace, and a shift its own square.
    assert fvd.frechet_distance(source, (source - mean) * 3 + mean + 2) == pytest.approx(4 * spread + 6 * 2**2)
    assert fvd.frechet_distance(source, source) == pytest.approx(0, abs=1e-6)
    assert fvd.frechet_distance(source[:1], source[:1]) is None


def test_no_other_network_passes_for_vgg_or_i3d(tmp_path):
    save_file({"features.0.weight": torch.zeros(64, 3, 3, 3)}, path := tmp_path / "other")
    with pytest.raises(WeightsError, match="not the VGG-16"):
        lpips._convolutions(path)
    with pytest.raises(WeightsError, match="not the I3D"):
        fvd.Features(path, "cpu")


def test_lpips_is_zero_for_the_same_frame_and_grows_with_noise():
    pytest.importorskip("torchvision", reason="needs the lpips extra")
    picture = np.broadcast_to(128 + 80 * np.sin(np.arange(32) / 3), (3, 32, 32))
    noise, scores = np.random.default_rng(0).normal(size=picture.shape), []
    for level in (0, 3, 15):
        scorer = lpips.Lpips(None, "cpu")
        scorer.add(picture.astype(np.uint8), (picture + level * noise).clip(0, 255).astype(np.uint8))
        scores.append(scorer.finish())
    assert 0 == scores[0] < scores[1] < scores[2] < 1
