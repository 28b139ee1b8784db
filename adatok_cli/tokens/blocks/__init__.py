"""Kept tokens as quantised blocks of pixels, for backbones with an exact way between the two."""
