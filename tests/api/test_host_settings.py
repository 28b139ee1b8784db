"""The API gives the same results whatever its caller has set in torch, and leaves that as it was."""

import subprocess
import sys
from functools import cache

import pytest
import torch
from host_settings import HOST_SETTINGS, torch_state
from safetensors.torch import load
from synthetic import moving_frames, video_info

from adatok_cli import Codec, export_tokens, pack, read_tokens, temporal_l1_mask
from adatok_cli.lit import model

VIDEO = torch.stack([torch.from_numpy(frame.planes[0]) for frame in moving_frames(video_info().shape, 5)])
CODECS = {
    "motion": Codec(tau=0.01, device="cpu", threads=1),
    "last-kept": Codec(reference="last-kept", device="cpu", threads=2),
    "exact": Codec(exact=True, tau=0.1, device="cpu", threads=1),
}


@pytest.fixture(scope="module")
def use(tmp_path_factory):
    """Gives what each function of the API makes of one clip, with LIT loaded afresh."""
    path = tmp_path_factory.mktemp("export") / "dense.safetensors"

    def results(codec):
        model._for_decoding.cache_clear()
        data = codec.encode(VIDEO.expand(3, -1, -1, -1))
        clip = read_tokens(data)
        export_tokens(data, path, dense=True, device="cpu", threads=1, force=True)
        batch, latents = pack([clip]), codec.inpaint(clip)
        exported = load(path.read_bytes())["latents"]
        return (
            codec.decode(data),
            latents,
            codec.inpaint(batch),
            batch.clip_index,
            exported,
            temporal_l1_mask(latents, 0.1),
        )

    return results, cache(results)


@pytest.mark.parametrize("setting", HOST_SETTINGS)
@pytest.mark.parametrize("mode", CODECS)
def test_results_do_not_follow_the_hosts_settings(use, mode, setting):
    results, plain_results = use
    with HOST_SETTINGS[setting]():
        before = torch_state()
        found = results(CODECS[mode])
        assert torch_state() == before
    torch.testing.assert_close(found, plain_results(CODECS[mode]), atol=0, rtol=0)
    assert not any(tensor.requires_grad for tensor in found)


def test_coding_files_on_a_cpu_imports_no_torch(footage, tmp_path):
    script = (
        "import sys; from adatok_cli import Codec; codec = Codec(device='cpu'); "
        "codec.encode_file(sys.argv[1], 'a.adatok'); codec.decode_file('a.adatok', 'a.y4m'); "
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script, footage["carphone_pristine"]], cwd=tmp_path, check=True)
