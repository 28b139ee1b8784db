"""The entropy models' starting weights and typical costs, fitted on training clips."""

import hashlib
from functools import cache

import numpy as np
from safetensors.numpy import load_file

from adatok_cli.core.weights import shipped_path
from adatok_cli.kernels.range_coder import Model

MODELS = ("masks", "motion", "blocks")


@cache
def tables() -> dict[str, np.ndarray]:
    return load_file(shipped_path("priors"))


def prior_model(name: str, contexts: int = 0) -> Model:
    """Contexts that the priors do not reach start at even odds."""
    weights = tables()[f"{name}.weights"]
    return Model(np.pad(weights, (0, max(contexts - len(weights), 0))))


def typical_bits(name: str) -> np.ndarray:
    """[contexts, 2] float32: what a 0 and a 1 cost in each first context. Only the encoder's choices use it."""
    return tables()[f"{name}.bits"]


@cache
def digest() -> str:
    return hashlib.sha256(b"".join(tables()[f"{name}.weights"].tobytes() for name in MODELS)).hexdigest()[:16]
