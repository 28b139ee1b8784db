"""What an evaluation is asked for, and the rows that it gives. Quick to import, for the command line."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from adatok_cli.core.settings import DecodeSettings, EncodeSettings, Goal

CEILING = "none"  # the fill of the row in which nothing is dropped


class Filling(StrEnum):
    copy = "copy"
    linear = "linear"
    lit = "lit"


@dataclass(frozen=True)
class Sweep:
    encoding: EncodeSettings
    decoding: DecodeSettings
    points: tuple[float | Goal | None, ...]  # a tau, a keep rate to find one for, or None for the default tau
    fills: tuple[Filling, ...]
    lits: tuple[str | None, ...] = (None,)  # as `--lit` names them; None for the default
    every: int = 1  # one frame in so many is scored
    lpips: bool = False
    vgg: Path | None = None  # None for the hub's
    i3d: Path | None = None  # None for no FVD

    @property
    def variants(self) -> list[tuple[Filling, str | None]]:
        """The fill and the LIT of each row at one point."""
        return [(fill, lit) for fill in self.fills for lit in (self.lits if fill == Filling.lit else [None])]

    def scores_frame(self, number: int) -> bool:
        """The middle one of each `every`: the first frame is kept whole, so it would tell nothing of a fill."""
        return number % self.every == self.every // 2


@dataclass(frozen=True)
class Row:
    """One clip at one tau with one fill, or the mean of such rows. A score is None where it was not measured."""

    tau: float
    target_keep_rate: float | None
    fill: str
    lit: str | None
    keep_rate: float
    bits_per_pixel: float
    psnr_db: float
    ssim: float | None
    lpips: float | None
    allocation_seconds: float  # spent choosing tokens
    fvd: float | None = None  # of a set of clips, so only in a mean
    # [2, pieces, features]: what FVD needs of the source and of the decoded frames.
    features: np.ndarray | None = field(default=None, repr=False, compare=False)

    @property
    def label(self) -> str:
        return f"{self.fill} {self.lit}" if self.lit else self.fill

    def facts(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "features"}


def mean_row(rows: Sequence[Row]) -> Row:
    """Each clip counts once, however long. A score that one clip lacks has no mean."""
    means: dict[str, Any] = {}
    for name in ("tau", "keep_rate", "bits_per_pixel", "psnr_db", "ssim", "lpips", "allocation_seconds"):
        values = [getattr(row, name) for row in rows]
        means[name] = None if None in values else mean(values)
    if features := [row.features for row in rows if row.features is not None]:
        from adatok_cli.evaluation.fvd import frechet_distance

        means["fvd"] = frechet_distance(*np.concatenate(features, 1))
    return replace(rows[0], **means, features=None)
