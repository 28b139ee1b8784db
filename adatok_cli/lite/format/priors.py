"""The entropy models' starting weights and typical costs, fitted on training clips. A file names its set by hash."""

import hashlib
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from safetensors.numpy import load_file

from adatok_cli.core.errors import WeightsError
from adatok_cli.core.weights import shipped_path
from adatok_cli.kernels.range_coder import Model
from adatok_cli.lite.format import level_syntax, masks, motion_syntax

CONTEXTS = {"masks": masks.contexts, "motion": motion_syntax.contexts, "blocks": level_syntax.contexts}
SHIPPED = ("priors-2", "priors")  # new files take the first. None may change or go once a release has written with it


@dataclass(frozen=True)
class Priors:
    tables: dict[str, np.ndarray]  # each model's weights and bits; and the `rates` of Model, which version 1's lack

    @cached_property
    def digest(self) -> str:
        parts = [*(self.tables[f"{name}.weights"] for name in CONTEXTS), self.tables.get("rates", b"")]
        return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16]

    def model(self, name: str) -> Model:
        return Model(self._rows(name, "weights", 0), *self.tables.get("rates", ()))

    def bits(self, name: str) -> np.ndarray:
        """[contexts, 2] float32: what a 0 and a 1 cost in each first context. Only the encoder's choices use it."""
        return self._rows(name, "bits", 1)

    def _rows(self, name: str, part: str, missing: int) -> np.ndarray:
        table, contexts = self.tables[f"{name}.{part}"], CONTEXTS[name]
        if len(table) == contexts.count:
            return table
        rows = np.full((contexts.count, *table.shape[1:]), missing, table.dtype)
        rows[np.concatenate([np.arange(span.start, span.stop) for span in contexts.version_1])] = table
        return rows


@cache
def _shipped(name: str) -> Priors:
    return Priors(load_file(shipped_path(name)))


def newest_priors() -> Priors:
    return _shipped(SHIPPED[0])


def priors_named(digest: str) -> Priors:
    for priors in map(_shipped, SHIPPED):
        if priors.digest == digest:
            return priors
    raise WeightsError(f"was coded with the entropy priors {digest[:64]!a}, which this release lacks; upgrade adatok")
