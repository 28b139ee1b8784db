"""Weights on disk: safetensors in float16, with the network's configuration as metadata."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors import safe_open as open_tensors
from safetensors.numpy import load_file, save

from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.errors import UsageError, WeightsError
from adatok_cli.core.weights import shipped_path
from adatok_cli.lit.config import SIZES, Config

# By the backbone that each is for; its default is the first.
SHIPPED = {"lite": ("small", "paper"), "sd-vae": ("paper",), "agnostic": ("small",)}
CONFIG_KEY = "adatok.lit.2"  # the number changes when layers or features do
MOST_CHANNELS = 4096  # a file's configuration decides what is allocated
RETRAIN = "make it again with: adatok train VIDEO... --backbone NAME -o FILE"


def config_for(spec: BackboneSpec | None, size: str) -> Config:
    """With no backbone, a LIT for any."""
    return Config(size, spec.weights_hash, spec.channels) if spec else Config(size, "", 0)


def suits(config: Config, spec: BackboneSpec, *, blocks: bool) -> bool:
    return config == config_for(spec, config.size) or (config == config_for(None, config.size) and not blocks)


def shipped_lit(name: str, size: str | None) -> Path:
    """A backbone's own, or the agnostic one where it has none of that size."""
    for owner in (name, "agnostic"):
        for each in SHIPPED.get(owner, ()):
            if size in (None, each):
                return shipped_path(f"{owner}-lit-{each}")
    raise UsageError(f"no {size} LIT ships for this backbone; leave out --lit, or make one with adatok train")


def path_for(choice: str | None, spec: BackboneSpec, *, blocks: bool) -> Path:
    """`choice` is a size among the shipped weights, a file from `adatok train`, or None for the default."""
    if choice is None or choice in SIZES:
        path = shipped_lit(spec.name, choice)
        return path if suits(read_config(path), spec, blocks=blocks) else shipped_lit("agnostic", choice)
    if not suits(read_config(Path(choice)), spec, blocks=blocks):
        raise WeightsError(f"{choice} is a LIT for another backbone or storage; leave out --lit, or train one")
    return Path(choice)


def serialise(config: Config, arrays: Mapping[str, np.ndarray]) -> bytes:
    tensors = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return save(tensors, {CONFIG_KEY: json.dumps(asdict(config))})


def read_config(path: Path) -> Config:
    try:
        with open_tensors(path, "np") as file:
            metadata = file.metadata() or {}
    except FileNotFoundError as error:
        raise WeightsError(f"{path} does not exist; --lit takes small, paper or a file from adatok train") from error
    except (OSError, SafetensorError) as error:
        raise WeightsError(f"{path} is not a readable safetensors file; pass one from adatok train") from error
    if CONFIG_KEY not in metadata:
        if any(key.startswith("adatok.lit.") for key in metadata):
            raise WeightsError(f"{path} is a LIT from another release; {RETRAIN}")
        raise WeightsError(f"{path} holds no LIT; pass a file from adatok train")
    try:
        config = Config(**json.loads(metadata[CONFIG_KEY]))
        if config.size in SIZES and type(config.backbone_hash) is str and config.channels in range(MOST_CHANNELS + 1):
            return Config(config.size, config.backbone_hash, int(config.channels))
    except (ValueError, TypeError, RecursionError):
        pass
    raise damaged(path)


def read_tensors(path: Path) -> dict[str, np.ndarray]:
    """As float32."""
    try:
        stored = load_file(path)
    except (OSError, SafetensorError, TypeError, KeyError) as error:  # the last two for a type that numpy lacks
        raise damaged(path) from error
    if any(array.dtype != np.float16 for array in stored.values()):
        raise damaged(path)
    tensors = {name: array.astype(np.float32) for name, array in stored.items()}
    if not all(np.isfinite(array).all() for array in tensors.values()):
        raise WeightsError(f"{path} holds values that are not numbers; replace it")
    return tensors


def damaged(path: Path) -> WeightsError:
    return WeightsError(f"{path} is damaged or incomplete; replace it")
