"""How hard the encoder searches, and what it weighs. None of this is part of the format."""

from dataclasses import astuple, dataclass, fields
from functools import cache
from typing import Any

import numpy as np

_CACHE_LINE_BYTES = 64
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
    cut_misfit: float = 0.6  # a cut leaves at least this much error after motion, as a share of the picture's detail,
    cut_jump: float = 2.0  # and this many times what the frame before it left, unlike noise and fast action
    cut_detail_floor: float = 4  # per sample of a pyramid, so that faint noise on a flat picture is no cut
    fineness_leap: int = 4  # in quarter octaves
    lone_scale: float = 1  # on tau and the step, for a token that nothing inherits
    inheritance_power: float = 0.43  # the step goes with all that inherits a token to minus this power; 0.5 in theory
    news_steps: float = 0.48  # a token that differs from its reference by this much inherits half of it
    # Denoising
    denoise_reach_frames: tuple[float, ...] = (8, 8, 1, 0, 0, 0)
    half_weight_steps: float = 0.17  # a neighbour's token that differs by this much counts half
    noise_limit_steps: float = 0.4
    # Motion
    coarse_reaches: tuple[float, ...] = (0, 16, 10, 6, 3, 2)  # samples searched in full at the coarsest level
    lost_error: int = 2500  # over a block of the pyramid: past it, a token may have scrolled out of that reach
    scroll_voters: int = 32
    scroll_votes: int = 3
    knee_steps: float = 0.15  # a larger error is expected to be coded
    # half the bits that a coefficient costs for each further step of error
    motion_error_weights: tuple[float, ...] = (0, 1.8, 2.2, 2.6, 2.7, 2.7)
    mean_shares: tuple[float, ...] = (0, 0.25, 0.25, 0.35, 0.5, 0.7)
    hope: float = 0.8  # over the tokens tried plus 1: the share of the others' error that a trial might still remove
    good_enough_bits: tuple[float, ...] = (40, 16, 8, 8)  # no further candidate is tried for a block with less error
    worth_looking_bits: tuple[float, ...] = (70, 48, 35, 35)  # one with less keeps its best candidate, and stays whole
    far_pixels: float = 0.4  # a token whose rough motion is further off than this speaks for a trial or a split
    worth_seed_bits: tuple[float, ...] = (90, 80, 60, 80)  # of error in such tokens, before their motion is tried
    stray_share: float = 0.4  # and of the block's error
    worth_searching_bits: tuple[float, ...] = (8, 8, 9, 13)  # that slopes must promise
    unexplained_share: float = 0.08  # of the error, added to that promise
    worse_side_ratio: float = 2.5  # of the errors, past which two sides are not tried together
    better_side_ratio: float = 1.6  # and past which the better is tried alone
    descent_rounds: int = 3
    polish_rounds: int = 0
    mixes_sides: int = 0
    worth_splitting_bits: tuple[float, ...] = (50, 50, 38, 0)  # that the parts' slopes must promise
    unexplained_by_parts: tuple[float, ...] = (0.15, 0.15, 0.1, 0)
    stray_promise: float = 0.3
    split_penalty_bits: tuple[float, ...] = (1, 1, 3, 0)
    # Tokens
    error_per_bit: tuple[float, ...] = (0.08, 0.095, 0.11, 0.11, 0.11, 0.095)  # in squared steps
    live_cost_share: float = 0.01  # of a context's costs that each symbol coded so far decides
    exact_levels: int = 1  # earlier levels quantise each trial; later ones estimate it
    tau_share: float = 0.5
    mask_bits: float = 4  # what keeping a token adds in the mask and its area's step
    large_mask_bits: tuple[float, ...] = (9, 22)
    worth_keeping_bits: float = 45  # an error worth less cannot pay for any block
    worth_large_bits: tuple[float, ...] = (45, 120)
    even_scales: float = 1.3  # a root is one unit only if its areas' steps are within this factor
    whole_up_to_levels: tuple[float, ...] = (16, 32)  # a block of 32 or 64 with so few is not tried in parts
    split_16_past_levels: tuple[float, ...] = (12, 14)  # from the reference, then spatial
    split_8_past_levels: tuple[float, ...] = (16, 10)
    split_within: tuple[float, ...] = (1.0, 1.3)
    trial_kinds_past_levels: tuple[float, ...] = (0, 20, 9999, 9999, 9999, 9999)
    final_kinds: tuple[float, ...] = (1, 1, 0, 0, 0, 0)
    worth_spatial_bits: tuple[float, ...] = (0, 15, 25, 30, 30, 30)
    spatial_within: tuple[float, ...] = (0, 2, 1.7, 1.4, 1.3, 1.3)
    mode_error_steps: float = 0.6  # turns a mode's absolute error into squared error
    unlikely_mode_bits: float = 4.5
    smallest_last_steps: float = 0.68  # a smaller coefficient is never worth extending a block for
    filtered_levels: int = 3  # later levels go without the loop filter,
    telling_strength: int = 3  # unless a reference needed so much of it on luma, as blurred footage does
    # Copies within the picture. Levels are 8-bit ones, between neighbouring samples.
    drawn_share: float = 0.004  # of a step's tokens must be new and look drawn, or it is not searched
    sharp_levels: int = 48
    sharp_share: float = 0.06
    flat_levels: int = 1
    uneven_share: float = 0.6
    pattern_levels: int = 24  # a place with less contrast is not worth finding again
    copy_trials: int = 128  # places with a block's pattern
    worth_copying_bits: float = 20
    worth_copying_token_bits: float = 50
    copy_error_bits: float = 1.6  # for each sample, and each step of their root mean square error
    drawn_kinds_past_levels: float = 4  # stands in for trial_kinds_past_levels near drawn tokens
    least_offset_bits: float = 8
    least_stroke_levels: float = 12  # of contrast in 4x4 samples
    faint_stroke_steps: float = 2.5
    swapped_share: float = 0.55  # of that contrast, as an error
    # Estimates of a block's cost
    lone_level_bits: float = 3.0
    lone_level_bits_an_octave: float = 0.8  # of its place in the scan
    level_bits: float = 2.8
    coded_error: float = 0.07  # in squared steps
    place_bits: float = 0.85  # for each level, and each halving of their density
    octave_bits: float = 2.2  # for each doubling of a level
    # Small details; see details.py. Their steps are its tolerance.
    default_step_levels: float = 22.4  # the default tau's
    stroke_steps: float = 0.3
    stroke_share: float = 0.25  # of the contrast near it
    stroke_spread: float = 8.0  # an error stands alone if few samples pass its level over this
    speck_steps: float = 0.15
    speck_share: float = 0.45
    speck_spread: float = 4.0
    speck_noises: float = 6.0  # times the mean size of the noise in 2x2 samples
    ground_levels: float = 27  # a plain ground has less contrast, in 8-bit levels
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


def cache_aligned(members: list[tuple]) -> np.dtype:
    """A record whose leading blocks of samples each begin a cache line, once `with_effort` has made it."""
    return np.dtype(members, align=True)


def with_effort(kind: np.dtype, effort: Effort) -> np.ndarray:
    """A kernel's working state: one record, which has an `effort` field and is otherwise unset."""
    memory = np.empty(kind.itemsize + _CACHE_LINE_BYTES, np.uint8)
    state = memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][: kind.itemsize].view(kind)
    state["effort"] = as_record(effort)
    return state
