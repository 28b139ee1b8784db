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
    chroma_step_16ths=10,
)
_MEDIUM = Effort()
PRESETS: dict[Preset, Recipe] = {
    "fast": Recipe(_TOOLS, replace(_MEDIUM)),
    "medium": Recipe(_TOOLS, _MEDIUM),
    "slow": Recipe(
        _TOOLS,
        replace(
            _MEDIUM,
            lookahead_frames=64,
            denoise_reach_frames=(16, 16, 4, 1, 0, 0),
            hope=3,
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
            split_16_past_levels=(0, 0),
            split_8_past_levels=(1, 1),
        ),
    ),
}
