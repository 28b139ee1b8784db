"""A step's motion: square blocks of 8 to 64 pixels, each with a motion that starts from one of a few candidates."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adatok_cli.core.coding import Tools
from adatok_cli.kernels.compiling import hot, inner
from adatok_cli.lite.format.flags import FINE_VECTORS, flags_of
from adatok_cli.lite.format.vectors import (
    STILL,
    components,
    motion_of,
    scaled,
    side_vector,
    vector_towards,
)
from adatok_cli.lite.picture import Layout
from adatok_cli.tokens.protocol import Slot

ROOT_CELLS = 8  # the side of the largest block, in cells of 8x8 pixels
DEPTHS, FIRST_SMALL_DEPTH = 4, 2
CANDIDATES = 6
# How a block's motion differs from its candidate: not at all, or by an offset to the first vector alone, the second
# alone, each of the two, or the first with the second following at the same speed.
SAME, FIRST, SECOND, BOTH, MIRRORED = range(5)
KINDS = 5


class Field(NamedTuple):
    """`motions`, `depths`, `choices` and `guide` are [2 rows, 2 columns], one entry for each cell."""

    motions: np.ndarray  # int64; 0 until chosen
    depths: np.ndarray  # uint8: how many times the root was split to make the cell's block
    choices: np.ndarray  # uint8: candidate * KINDS + kind
    level: int
    distances: tuple[int, int]  # steps to each reference, negative into the past
    guide: np.ndarray  # the motions of the reference that was coded last
    guide_distances: tuple[int, int]
    flags: int  # the header's


def new_field(layout: Layout, slot: Slot, references: Sequence[Field | None], tools: Tools) -> Field:
    shape = (2 * layout.rows, 2 * layout.columns)
    distances = (slot.references[0] - slot.index, slot.references[1] - slot.index)
    # Of two steps on either side, the one coded last is the one that was predicted from the other.
    first, second = references
    guide = second if second and distances[1] > 0 and second.distances[0] == distances[0] - distances[1] else first
    motions, depths, choices = np.zeros(shape, np.int64), np.zeros(shape, np.uint8), np.zeros(shape, np.uint8)
    guided, apart = (guide.motions, guide.distances) if guide else (np.zeros_like(motions), distances)
    return Field(motions, depths, choices, slot.level, distances, guided, apart, flags_of(tools))


@hot
def offset_unit(flags: int, depth: int) -> int:
    """Small blocks keep to quarter pixels, since a finer vector would not pay for its bits."""
    return 2 if flags & FINE_VECTORS and depth >= FIRST_SMALL_DEPTH else 1


@hot
def displacement(field: Field, motion: int, side: int) -> tuple[int, int]:
    """Where a motion takes a block on one side, in eighths of a pixel."""
    right, down = components(side_vector(motion, side))
    return (right, down) if field.flags & FINE_VECTORS else (2 * right, 2 * down)


@hot
def _add(candidates: np.ndarray, count: int, motion: int) -> int:
    for index in range(count):
        if candidates[index] == motion:
            return count
    if motion == 0 or count == CANDIDATES:
        return count
    candidates[count] = motion
    return count + 1


@hot
def _guided(field: Field, y: int, x: int) -> int:
    """The guide's motion at a cell, continued at the same speed to this step's references."""
    motion = field.guide[y, x]
    if motion == 0:
        return 0
    side = int(field.guide_distances[1] == field.distances[1] - field.distances[0])  # the one that crosses this step
    packed, had = vector_towards(motion, side, field.guide_distances), field.guide_distances[side]
    return motion_of(scaled(packed, field.distances[0], had), scaled(packed, field.distances[1], had))


@inner
def list_candidates(field: Field, known: np.ndarray, y: int, x: int, side: int, candidates: np.ndarray) -> int:
    """Fill in the motions that a block may start from, and count those that differ. `known` holds earlier blocks'."""
    height, width = known.shape
    bottom, right = min(y + side, height), min(x + side, width)
    count = 0
    for near_y, near_x in (
        (bottom - 1, x - 1),
        (y - 1, right - 1),
        (-2, 0),
        (y - 1, right),
        (bottom, x - 1),
        (y - 1, x - 1),
    ):
        if near_y == -2:
            count = _add(candidates, count, _guided(field, (y + bottom) // 2, (x + right) // 2))
        elif 0 <= near_y < height and 0 <= near_x < width:
            count = _add(candidates, count, known[near_y, near_x])
    count = _add(candidates, count, motion_of(STILL, STILL))
    lead = candidates[0]
    first, second = vector_towards(lead, 0, field.distances), vector_towards(lead, 1, field.distances)
    for motion in (motion_of(first, second), motion_of(first, 0), motion_of(0, second)):
        count = _add(candidates, count, motion)
    for index in range(count, CANDIDATES):
        candidates[index] = lead
    return count


@hot
def set_block(field: Field, known: np.ndarray, y: int, x: int, depth: int, choice: int, motion: int) -> None:
    side = ROOT_CELLS >> depth
    for cell_y in range(y, min(y + side, known.shape[0])):
        for cell_x in range(x, min(x + side, known.shape[1])):
            known[cell_y, cell_x], field.depths[cell_y, cell_x], field.choices[cell_y, cell_x] = motion, depth, choice
