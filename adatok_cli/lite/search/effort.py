"""How hard the encoder searches, and what it weighs. None of this is part of the format."""

from dataclasses import astuple, dataclass, fields
from functools import cache
from typing import Any

import numpy as np

Efforts = Any  # an Effort as one numpy record, which is how kernels take it


@dataclass(frozen=True)
class Effort:
    """The defaults are the medium preset's, fitted on the training clips.

    "Steps" are those of the quantiser, and "bits" include errors at what they are worth. Tuples go by a step's level
    in its group, or by a motion block's depth.
    """

    # Groups and the look-ahead
    group_frames: int = 32
    lookahead_frames: int = 32  # past the group that is being planned
    fineness_leap: int = 4
    level_scales: tuple[float, ...] = (0.85, 1.0, 1.0, 1.0, 1.0, 1.05)  # on tau and the step
    inheritance_power: float = 0.33  # the step goes with all that inherits a token to minus this power; 0.5 in theory
    news_steps: float = 0.4  # a token that differs from its reference by this much inherits half of it
    # Denoising
    denoise_reach_frames: tuple[float, ...] = (8, 8, 0, 0, 0, 0)
    half_weight_steps: float = 0.2  # a neighbour's token that differs by this much counts half
    noise_limit_steps: float = 0.5
    # Motion
    camera_least_tokens: tuple[float, ...] = (0, 20, 20, 20, 30, 40)  # a camera that explains fewer is not sent
    knee_steps: float = 0.3  # a larger error is expected to be coded
    motion_error_weights: tuple[float, ...] = (
        2.5,
        2.5,
        2.5,
        2.5,
        2.5,
        2.5,
    )  # half the bits that a coefficient costs for each further step of error
    good_enough_bits: tuple[float, ...] = (0, 0, 0, 0)  # no further candidate is tried for a block that costs less
    worth_searching_bits: tuple[float, ...] = (50, 30, 25, 30)  # one that costs less keeps its best candidate
    worth_splitting_bits: tuple[float, ...] = (50, 40, 50, 0)
    split_penalty_bits: tuple[float, ...] = (1, 1, 3, 0)
    descent_rounds: int = 2
    # Tokens
    error_per_bit: tuple[float, ...] = (0.075, 0.105, 0.14, 0.155, 0.17, 0.18)  # in squared steps
    live_cost_share: float = 0.01  # of a context's costs that each symbol coded so far decides
    always_kept_taus: float = 6.0  # a token this far from its reference is kept whatever it costs
    tau_share: float = 1.0
    mask_bits: float = 4  # what keeping a token adds in the mask and its area's step
    large_mask_bits: tuple[float, ...] = (7, 14)
    worth_keeping_bits: float = 20  # an error worth less cannot pay for any block
    worth_large_bits: tuple[float, ...] = (30, 60)
    whole_up_to_levels: tuple[float, ...] = (-1, -1)  # a block of 32 or 64 with so few is not tried in parts
    split_16_past_levels: tuple[float, ...] = (0, 2)  # from the reference, then spatial
    split_8_past_levels: tuple[float, ...] = (5, 3)
    kinds_past_levels: int = 0
    worth_spatial_bits: float = 20
    failed_share: float = 0.05  # of a unit's variance, left unexplained by its reference before it is tried as spatial
    mode_error_steps: float = 0.5  # turns a mode's absolute error into squared error
    smallest_last_steps: float = 0.6  # a smaller coefficient is never worth extending a block for
    # Small details; see details.py. Their steps are tau's own, so a higher tau tolerates more.
    stroke_steps: float = 0.3
    stroke_share: float = 0.25  # of the contrast near it
    stroke_spread: float = 8.0  # an error stands alone if few samples pass its level over this
    speck_steps: float = 0.15
    speck_share: float = 0.45
    speck_spread: float = 4.0
    speck_noises: float = 6.0  # times the mean size of the noise in 2x2 samples
    ground_steps: float = 1.2  # a plain ground has less contrast
    few_share: float = 0.35  # of a token's samples
    detail_chroma_factor: float = 2.5  # on those steps
    guarded_strictness: float = 1.2  # a mended detail clears its limit by this factor, so that its copies do too
    guarded_error_per_bit: float = 0.1


EFFORT = np.dtype(
    [
        (each.name, np.int64 if each.type is int else np.float64, np.shape(getattr(Effort, each.name)))
        for each in fields(Effort)
    ],
    align=True,
)


@cache
def as_record(effort: Effort) -> np.ndarray:
    return np.array([astuple(effort)], EFFORT)


def with_effort(kind: np.dtype, effort: Effort) -> np.ndarray:
    """A kernel's working state: one record, which has an `effort` field and is otherwise unset."""
    state = np.empty(1, kind)
    state["effort"] = as_record(effort)
    return state
