"""Mends each kept token once. A dropped one inherits the correction of what it was predicted from:

    correction[step] = move(correction[references]) + LIT's output at the tokens that it mends
    mended[step] = held[step] + correction[step]

Pictures are in the loop's 14-bit samples.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from adatok_cli.lit.carry import move, sampling_grids
from adatok_cli.lit.cells import (
    HALOS,
    Images,
    from_cells,
    joined,
    to_cells,
    token_views,
    windows_of,
    with_halos,
)
from adatok_cli.lit.config import CARRIED_GAIN, CELL_VALUES
from adatok_cli.lit.guard import erases
from adatok_cli.lit.network import Network
from adatok_cli.lit.places import Places, rows_at
from adatok_cli.lit.transformer import Past
from adatok_cli.lite.clues import FACT_ONE
from adatok_cli.lite.picture import SAMPLE_MAX


class Listed(NamedTuple):
    """A Plan's facts on each entry of a list of tokens."""

    facts: Tensor
    residuals: Tensor
    units: Tensor
    limits: Tensor


class Drifts(NamedTuple):
    """A Drift for each step."""

    vectors: Tensor
    shares: Tensor
    contrasts: Tensor
    sources: Tensor


class Mended(NamedTuple):
    """What steps hand on to those that refer to them."""

    held: Images
    correction: Images
    states: Tensor  # [steps, rows * columns, width]: the transformer's last word on what each token holds


def mend_steps(
    network: Network, held: Images, references: Sequence[Mended], drifts: Drifts, places: Places, listed: Listed
) -> Mended:
    """Steps that do not depend on each other, all in torch. Restarts have no `references`, and all others have two."""
    if references:
        grids = sampling_grids(drifts.vectors, held)
        correction = move([side.correction for side in references], grids, drifts.shares)
        contrast = move([side.held for side in references], grids, drifts.contrasts)
    else:
        correction = contrast = [torch.zeros_like(image) for image in held]
    lineage = _Lineage(network, [side.states for side in references], drifts.sources)
    if not len(places):
        return Mended(held, correction, lineage.states())
    read = partial(_read_cells, held, correction, contrast, places, listed.residuals)
    change, tokens = _mend_tokens(network, read, lineage, places, listed)
    changes = joined([places.spread(block) for block in from_cells(change)])
    return Mended(held, [a + b for a, b in zip(correction, changes, strict=True)], lineage.states(places, tokens))


class _Lineage:
    """Each token's forebears in its step's two references, which is what it attends to in time."""

    def __init__(self, network: Network, sides: Sequence[Tensor], sources: Tensor) -> None:
        steps, _, rows, columns = sources.shape
        self.shape = steps, rows * columns, network.transformer.width
        none = sources.new_zeros(1, self.shape[2], dtype=sides[0].dtype if sides else network.dtype)
        self.known = torch.cat([*(side.flatten(0, 1) for side in sides), none])
        firsts = torch.arange(2 * steps, device=sources.device).view(2, steps).T * (rows * columns)
        index = torch.where(sources < 0, len(self.known) - 1, sources + firsts[..., None, None]) * bool(sides)
        self.index = index.permute(0, 2, 3, 1)  # [steps, rows, columns, 2] into `known`
        self.nearest = torch.where(sources[:, 0] < 0, index[:, 1], index[:, 0]).flatten()

    def past(self, places: Places, blocks: int) -> Past:
        forebears = rows_at(self.known, places.take(self.index).flatten())
        return Past([forebears] * blocks, torch.arange(len(forebears), device=forebears.device).view(-1, 2))

    def states(self, places: Places | None = None, tokens: Tensor | None = None) -> Tensor:
        """A token that was not mended takes a forebear's."""
        if places is None or tokens is None:
            return rows_at(self.known, self.nearest).view(self.shape)
        entries = places.entries.flatten()
        index = torch.where(entries < 0, self.nearest, entries + len(self.known))
        return rows_at(torch.cat([self.known, tokens.to(self.known.dtype)]), index).view(self.shape)


def _read_cells(
    held: Images, carried: Images, contrast: Images, places: Places, residuals: Tensor, part: slice
) -> tuple[Tensor, Tensor]:
    """Some entries' windows on the picture as it is so far, and their other signals, in samples."""

    def take(images: Images, halos: Sequence[int] = (0, 0)) -> list[Tensor]:
        return [places.take(view, part) for view in token_views(images, halos)]

    patches = take(with_halos([a + b for a, b in zip(held, carried, strict=True)]), HALOS)
    luma, chroma = residuals[part].float().split([256, 128], 1)
    others = take(carried), [luma.view(-1, 1, 16, 16), chroma.view(-1, 2, 8, 8)], take(contrast)
    return windows_of(patches), torch.cat([to_cells(blocks) for blocks in others], -1)


def _mend_tokens(
    network: Network, read: Callable[[slice], Sequence[Tensor]], lineage: _Lineage, places: Places, listed: Listed
) -> tuple[Tensor, Tensor]:
    """What to add to each listed token's carried correction, as cells, and its new state. `read` is `_read_cells`."""
    assert network.mend
    units = listed.units[:, None, None]
    gains = torch.where(torch.arange(3 * CELL_VALUES, device=units.device) < CELL_VALUES, CARRIED_GAIN, 1)
    carried: list[Tensor] = []
    states: list[Tensor] = []

    def read_in_units(part: slice) -> tuple[Tensor, Tensor, Tensor]:
        (windows, others), scales = read(part), 1 / units[part]
        carried.append(others[..., :CELL_VALUES].clone())
        return windows * scales, others * (scales * gains), listed.facts[part].to(network.dtype) / FACT_ONE

    def attend(tokens: Tensor) -> Tensor:
        states.append(network.transformer(tokens, places, lineage.past(places, len(network.transformer.temporal)))[0])
        return states[0]

    # Where float16 overflowed, the token stays. The limits keep sums of corrections within 16 bits.
    change = (network.mend(read_in_units, places, attend).nan_to_num(0, 0, 0) * units).clamp(-SAMPLE_MAX, SAMPLE_MAX)
    so_far = torch.cat(carried)
    spared = erases(so_far + change, listed.limits)
    return torch.where(spared[:, None, None], -so_far, change), states[0].nan_to_num(0, 0, 0)
