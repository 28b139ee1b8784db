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
    camera=True,
    trellis=True,
)
_MEDIUM = Effort()
PRESETS: dict[Preset, Recipe] = {
    "fast": Recipe(_TOOLS, replace(_MEDIUM)),
    "medium": Recipe(_TOOLS, _MEDIUM),
    "slow": Recipe(_TOOLS, replace(_MEDIUM)),
}
