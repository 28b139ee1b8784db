"""From what the user calls a pretrained backbone to its files and their loader."""

import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from adatok_cli.backbones import NAMES, cosmos, diffusers_vae, omni
from adatok_cli.backbones.pretrained import Autoencoder, Pretrained
from adatok_cli.core.errors import UsageError, WeightsError
from adatok_cli.core.torch_guards import building

HUB_ID = re.compile(r"(?!.*(--|\.\.))\w([\w.-]*\w)?/\w([\w.-]{0,94}\w)?", re.ASCII)
# Each name's repository, and the files to take from it.
RELEASES = {
    "sd-vae": ("stabilityai/sd-vae-ft-mse", diffusers_vae.FILES),
    "cosmos": ("nvidia/Cosmos-0.1-Tokenizer-CV4x8x8", cosmos.FILES),
    "omni": ("Daniel0724/OmniTokenizer", (omni.FILE,)),
}
# A pipeline keeps its autoencoder in vae/, and may have another model's config.json at its top.
HUB_LAYOUTS = (tuple(f"vae/{name}" for name in diffusers_vae.FILES), diffusers_vae.FILES, cosmos.FILES)

SD_VAE_HASH = "fa2a5af5a8b0bcbe"
SD_VAE_TAU, SD_VAE_STEP_PER_TAU = 0.5, 0.5  # calibrated: see docs/backbones.md


@cache
def load_pretrained(name: str, device: torch.device) -> Pretrained:
    if not (find_spec("diffusers") and find_spec("huggingface_hub")):
        raise WeightsError('pretrained backbones need more packages; run: pip install "adatok[backbones]"')
    if name in RELEASES:  # before any path, so that a name in a header cannot reach a folder of that name
        repository, files = RELEASES[name]
        network = _load_from_hub(repository, (files,))
    elif _is_hub_id(name):
        network = _load_from_hub(name, HUB_LAYOUTS)
        network = replace(network, spec=replace(network.spec, name=name))
    else:
        network = _load_path(Path(name).expanduser())
    if network.spec.weights_hash == SD_VAE_HASH:  # however it was named, so that it gets its tau and its LIT
        spec = replace(network.spec, name="sd-vae", default_tau=SD_VAE_TAU, step_per_tau=SD_VAE_STEP_PER_TAU)
        network = replace(network, spec=spec)
    return Pretrained(network, device)


def _is_hub_id(name: str) -> bool:
    """`models/typo` looks like a hub id, but is not sent to the hub if there is a `models` folder."""
    return bool(HUB_ID.fullmatch(name)) and not Path(name).parent.is_dir()


def _load_from_hub(repository: str, layouts: tuple[tuple[str, ...], ...]) -> Autoencoder:
    from adatok_cli.backbones.hub import fetch_folder

    return _load_path(fetch_folder(repository, layouts))


@building()
def _load_path(path: Path) -> Autoencoder:
    """Choose the loader by the files that are there. Each names the result after its kind, never after the path."""
    if path.is_file() and path.suffix == ".ckpt":
        return omni.load(path)
    if not path.exists():
        raise UsageError(
            f"there is no backbone or folder called {str(path)!r}; use {', '.join(NAMES)}, a hub id or a folder"
        )
    if all((path / name).is_file() for name in cosmos.FILES):
        return cosmos.load(path)
    if (path / omni.FILE).is_file():
        return omni.load(path / omni.FILE)
    for folder in (path / "vae", path):
        if (folder / "config.json").is_file():
            return diffusers_vae.load(folder)
    raise WeightsError(
        f"{path} holds no autoencoder; give a diffusers folder with its config.json, "
        f"a Cosmos folder with {' and '.join(cosmos.FILES)}, or an OmniTokenizer .ckpt file"
    )
