"""LIT's sizes and constants. They need no torch, since the CPU's kernels share them."""

from dataclasses import dataclass

CELLS_ACROSS = 4  # a token's pixels are 4x4 cells, each of 4x4 luma and 2x2 of each chroma plane
CELLS = CELLS_ACROSS**2
PLANE_SIDES = (4, 2, 2)
CELL_VALUES = sum(side * side for side in PLANE_SIDES)
PLANE_FREQUENCIES = (44, 10, 10)
FREQUENCIES = sum(PLANE_FREQUENCIES)
MENDING_SIGNALS = 3  # the carried correction, the residual, and the disagreement between the two sides

BANK_PACE = 0.2  # the filters start near their best, so they learn more slowly than the rest
INPUT_GAIN, OUTPUT_GAIN = 4.0, 0.12  # errors are about a tenth of a unit
CARRIED_GAIN = 3  # a correction is several times smaller than a residual
DIRECT_GAIN = 0.25  # on what a cell adds without gating any signal
LARGEST_INPUT = 256.0  # a fine step makes larger ones, which would overflow float16
LARGEST_OTHER = 6.0  # a candidate from another scene then does little harm, even where its gate is wrong
# LIT measures in units of tau. Under this it has nothing to add, and its inputs would overflow float32.
LEAST_TAU = 1e-6
# A guarded token is left as it is held. Details come in crowds, and one that survived coding has no guard of its own.
# So beside a guarded token, a change of more than this share of a token's contrast is taken to remove one.
ERASING_SHARE = 0.25

HEAD_WIDTH = 32
RADIUS_TOKENS = 2
MOST_EARLIER = 3  # tokens that one attends to in time, besides itself
ABSENT = -1
ROPE_FASTEST = 1.5  # radians a token
ROPE_BASE = 16.0  # small, because no token is further than a few positions from one it attends to


@dataclass(frozen=True)
class Size:
    transformer: tuple[int, int, int]  # width, blocks, and the width inside each block's MLP
    pixel_transformer: tuple[int, int, int]  # between pixel heads, which do much of the work
    mend: tuple[int, int]  # a pixel head's width and layers, a third of which come before the transformer
    refill: tuple[int, int]


SIZES = {
    "small": Size((64, 4, 128), (64, 2, 128), (64, 6), (32, 3)),
    "paper": Size((192, 6, 768), (192, 6, 768), (96, 9), (64, 6)),
}


@dataclass(frozen=True)
class Config:
    size: str  # a key of SIZES
    backbone_hash: str  # empty for a LIT that suits any backbone
    channels: int  # the backbone's; 0 for a LIT that suits any
