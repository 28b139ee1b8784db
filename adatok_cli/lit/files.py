"""Weights on disk: safetensors in float16, with the network's configuration as metadata."""

import json
from collections.abc import Callable
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import TypeVar

import torch
from safetensors import SafetensorError
from safetensors import safe_open as open_tensors
from safetensors.torch import load_file, save
from torch import nn

from adatok_cli.backbones.protocol import Backbone, Invertible
from adatok_cli.core.errors import UsageError, WeightsError
from adatok_cli.core.torch_guards import building, working_on
from adatok_cli.core.weights import shipped_path
from adatok_cli.lit.features import bands_for
from adatok_cli.lit.model import SIZES, Lit, LitConfig
from adatok_cli.lit.restorer import Restorer

Network = TypeVar("Network", bound=nn.Module)

# A backbone's default is the first that fits it.
SHIPPED_LITS = ("lite-lit-small", "lite-lit-paper", "sd-vae-lit-paper", "agnostic-lit-small")
CONFIG_KEY = "adatok.lit.1"  # the number changes when features or candidates do


def config_for(backbone: Backbone, size: str, *, agnostic: bool) -> LitConfig:
    """The one shape that a LIT of this size has for this backbone."""
    bands = len(bands_for(backbone, agnostic=agnostic).members)
    if agnostic:
        return LitConfig(size, "", ("last-kept",), bands, 0)
    if isinstance(backbone, Invertible):
        return LitConfig(size, backbone.spec.weights_hash, ("last-kept", "motion"), bands, 0)
    return LitConfig(size, backbone.spec.weights_hash, ("last-kept",), bands, backbone.spec.channels)


def serialise(network: nn.Module) -> bytes:
    tensors = {name: tensor.detach().to("cpu", torch.float16) for name, tensor in network.state_dict().items()}
    metadata = {CONFIG_KEY: json.dumps(asdict(network.config))} if isinstance(network, Lit) else None
    return save({name: tensor.contiguous() for name, tensor in tensors.items()}, metadata)


def load_lit(choice: str | None, backbone: Backbone, reference: str, device: torch.device) -> Lit:
    """`choice` is a size among the shipped weights, a file from `adatok train`, or None for the default."""
    if choice is not None and choice not in SIZES:
        path = Path(choice)
        config = _fitting_config(path, backbone, reference)
        if config is None:
            raise WeightsError(f"{path} is a LIT for another backbone or reference; leave out --lit, or train one")
        return _load_lit(path, path.stat().st_mtime_ns, config, device)
    for path in map(shipped_path, SHIPPED_LITS):
        config = _fitting_config(path, backbone, reference)
        if config is not None and choice in (None, config.size):
            return _load_lit(path, 0, config, device)
    raise UsageError(f"no {choice} LIT ships for this backbone; leave out --lit, or make one with adatok train")


@cache
def load_restorer(name: str, device: torch.device) -> Restorer:
    return _loaded(Restorer, shipped_path(name), device)


def _fitting_config(path: Path, backbone: Backbone, reference: str) -> LitConfig | None:
    """The file only picks among the shapes that fit the backbone, so it cannot choose what is allocated."""
    try:
        with open_tensors(path, "pt") as file:
            stated = (file.metadata() or {}).get(CONFIG_KEY)
    except FileNotFoundError as error:
        raise WeightsError(f"{path} does not exist; --lit takes small, paper or a file from adatok train") from error
    except (OSError, SafetensorError) as error:
        raise WeightsError(f"{path} is not a readable safetensors file; pass one from adatok train") from error
    if stated is None:
        raise WeightsError(f"{path} holds no LIT for this release; pass a file from adatok train")
    configs = (config_for(backbone, size, agnostic=agnostic) for size in SIZES for agnostic in (False, True))
    return next((each for each in configs if json.dumps(asdict(each)) == stated and reference in each.references), None)


@cache
def _load_lit(path: Path, modified_ns: int, config: LitConfig, device: torch.device) -> Lit:
    """`modified_ns` is there to make the cache notice a file that was trained again."""
    return _loaded(lambda: Lit(config), path, device)


def _loaded(build: Callable[[], Network], path: Path, device: torch.device) -> Network:
    try:
        with building():
            network = build()
            network.load_state_dict(load_file(path))
    except (OSError, SafetensorError, RuntimeError) as error:
        raise WeightsError(f"{path} is damaged or incomplete; replace it") from error
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise WeightsError(f"{path} holds values that are not numbers; replace it")
    with working_on(device):
        return network.requires_grad_(False).to(device)
