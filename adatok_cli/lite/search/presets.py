"""Each preset's coding tools and search effort."""

from dataclasses import replace
from typing import NamedTuple

from adatok_cli.core.coding import Preset, Tools
from adatok_cli.lite.search.effort import Effort


class Recipe(NamedTuple):
    tools: Tools
    effort: Effort


_TOOLS = Tools(
    guards=True,
    separate_steps=True,
    large_blocks=True,
    transform_kinds=True,
    chroma_from_luma=True,
    fine_vectors=True,
    trellis=True,
    copies=True,
    chroma_step_16ths=10,
)
_FAST = Effort(
    denoise_reach_frames=(4, 2, 1, 0, 0, 0),
    coarse_reaches=(0, 10, 6, 4, 2, 1),
    far_pixels=2,
    inheritance_power=0.39,
    error_per_bit=(0.1, 0.12, 0.14, 0.15, 0.16, 0.14),
    filtered_levels=2,
    telling_strength=9999,
    copy_trials=32,
    hope=0.5,
    good_enough_bits=(150, 70, 40, 40),
    worth_looking_bits=(180, 110, 85, 85),
    worth_seed_bits=(160, 140, 100, 160),
    worth_searching_bits=(28, 22, 22, 30),
    descent_rounds=1,
    worth_splitting_bits=(170, 170, 400, 0),
    exact_levels=0,
    worth_keeping_bits=70,
    worth_large_bits=(90, 280),
    whole_up_to_levels=(40, 70),
    split_16_past_levels=(12, 12),
    split_8_past_levels=(30, 20),
    spatial_within=(0, 1.5, 1.2, 1, 1, 1),
    worth_spatial_bits=(0, 30, 50, 80, 120, 120),
    trial_kinds_past_levels=(9999,) * 6,
    final_kinds=(1, 0, 0, 0, 0, 0),
)
_SLOW = Effort(
    denoise_reach_frames=(16, 16, 2, 1, 0, 0),
    coarse_reaches=(0, 24, 16, 10, 6, 4),
    far_pixels=0.1,
    polish_rounds=4,
    mixes_sides=1,
    filtered_levels=6,
    copy_trials=512,
    drawn_kinds_past_levels=0,
    worth_large_bits=(30, 60),
    motion_error_weights=(0, 1.4, 1.7, 1.9, 2.1, 2.1),
    hope=6,
    good_enough_bits=(2, 1, 1, 1),
    worth_looking_bits=(8, 6, 5, 5),
    worth_seed_bits=(8, 8, 8, 8),
    stray_share=0.1,
    worth_searching_bits=(1, 1, 1, 2),
    worse_side_ratio=50,
    better_side_ratio=1,
    descent_rounds=4,
    worth_splitting_bits=(4, 4, 6, 0),
    exact_levels=6,
    worth_keeping_bits=12,
    trial_kinds_past_levels=(0, 0, 0, 0, 0, 0),
    final_kinds=(1, 1, 1, 1, 1, 1),
    whole_up_to_levels=(-1, -1),
    large_mask_bits=(7, 14),
    spatial_within=(0, 2, 2, 2, 2, 2),
    worth_spatial_bits=(0, 10, 10, 10, 10, 10),
    smallest_last_steps=0.6,
    unexplained_share=0.2,
    mask_bits=3,
    live_cost_share=0.02,
    split_16_past_levels=(0, 0),
    split_8_past_levels=(1, 1),
)
PRESETS: dict[Preset, Recipe] = {
    "fast": Recipe(replace(_TOOLS, trellis=False), _FAST),
    "medium": Recipe(_TOOLS, Effort()),
    "slow": Recipe(_TOOLS, _SLOW),
}
