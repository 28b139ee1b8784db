import errno
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import errors
from tiny_models import save_diffusers

from adatok_cli.backbones import backbone_for, catalogue, hub, load_backbone
from adatok_cli.core.device import check_device, resolve_device
from adatok_cli.core.errors import DamagedFileError, UsageError, WeightsError


@pytest.fixture(autouse=True)
def download(monkeypatch):
    """Stands in for the hub, with nothing cached."""
    mock = Mock(side_effect=errors.LocalEntryNotFoundError("offline"))
    monkeypatch.setattr(hub, "hf_hub_download", mock)
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda *_: None)
    return mock


def answer(kind, status):
    return kind("refused", response=Mock(status_code=status, headers={}))


def caused_by(cause):
    error = errors.LocalEntryNotFoundError("not cached")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "remedy"),
    [
        (answer(errors.GatedRepoError, 403), "accept its terms"),
        (answer(errors.RepositoryNotFoundError, 401), "check the name"),
        (answer(errors.RemoteEntryNotFoundError, 404), "has no encoder.jit"),
        (caused_by(answer(errors.HfHubHTTPError, 403)), "HTTP 403"),
        (caused_by(errors.OfflineModeIsEnabled()), "HF_HUB_OFFLINE"),
        (OSError(errno.ENOSPC, "No space left on device"), "HF_HOME"),
    ],
)
def test_a_failed_download_says_what_to_do(download, error, remedy):
    download.side_effect = error
    with pytest.raises(WeightsError, match=remedy) as caught:
        load_backbone("cosmos", "cpu")
    assert "\n" not in str(caught.value)
    assert "local copy" in str(caught.value)


def test_a_hub_id_finds_a_model_at_the_top_or_in_vae(download, tmp_path):
    def serve(repository, name):
        if not (tmp_path / repository / name).exists():
            raise answer(errors.RemoteEntryNotFoundError, 404)
        return tmp_path / repository / name

    download.side_effect = serve
    save_diffusers("AutoencoderTiny", tmp_path / "maker/alone")
    save_diffusers("AutoencoderTiny", tmp_path / "maker/pipeline/vae")
    for name in ("maker/alone", "maker/pipeline"):
        assert load_backbone(name, "cpu").spec.name == name


def test_a_cached_model_costs_no_request(download, tmp_path, monkeypatch):
    save_diffusers("AutoencoderTiny", tmp_path)
    cached = {path.name: str(path) for path in tmp_path.iterdir()}
    monkeypatch.setattr(hub, "try_to_load_from_cache", lambda _, name: cached.get(name))
    assert load_backbone("maker/cached", "cpu") is load_backbone("maker/cached", device="cpu")
    download.assert_not_called()


@pytest.mark.parametrize("name", ["sdvae", "models/typo", "./a/b", "a/b/c"])
def test_a_mistyped_name_or_path_is_not_sent_to_the_hub(download, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    Path("models").mkdir()
    with pytest.raises(UsageError, match="no backbone or folder"):
        load_backbone(name, "cpu")
    download.assert_not_called()


def test_a_header_chooses_neither_a_path_nor_a_download(download, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = save_diffusers("AutoencoderTiny", tmp_path / "omni")
    spec = load_backbone(folder, "cpu").spec
    assert spec.name == "AutoencoderTiny"
    for name in (spec.name, folder, "./omni", "maker/model"):
        with pytest.raises(WeightsError, match="only loaded when you name it"):
            backbone_for(replace(spec, name=name), None, "cpu")
    download.assert_not_called()
    with pytest.raises(WeightsError, match="cannot download Daniel0724/OmniTokenizer"):
        backbone_for(replace(spec, name="omni"), None, "cpu")


def test_decoding_needs_the_very_weights(tmp_path):
    folder = save_diffusers("AutoencoderTiny", tmp_path / "right")
    backbone = load_backbone(folder, "cpu")
    assert backbone_for(backbone.spec, folder, "cpu") is backbone
    with pytest.raises(WeightsError, match=backbone.spec.weights_hash):
        backbone_for(backbone.spec, save_diffusers("AutoencoderTiny", tmp_path / "wrong", seed=1), "cpu")
    with pytest.raises(DamagedFileError):
        backbone_for(replace(backbone.spec, channels=5), folder, "cpu")
    assert backbone_for(load_backbone("lite").spec, folder, "cpu").spec.name == "lite"


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr(catalogue, "find_spec", lambda _: None)
    with pytest.raises(WeightsError, match=r"adatok\[backbones\]"):
        load_backbone("cosmos", "cpu")


def test_devices():
    assert resolve_device("cpu").type == "cpu"
    assert resolve_device("auto").type in ("cpu", "cuda", "mps")
    for name in ("tpu", "cuda:99"):
        with pytest.raises(UsageError, match="use"):
            check_device(name)


def test_lite_and_the_package_itself_import_no_torch():
    code = (
        "import sys; from adatok_cli import backbones; from adatok_cli.core import device;"
        "device.check_device('auto'); backbones.load_backbone('lite'); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
