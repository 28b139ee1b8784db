"""Keeps LIT off small details, such as a digit's stroke or a speck, which it could take for noise."""

from torch import Tensor

from adatok_cli.lit.cells import LUMA_VALUES


def erases(change: Tensor, limits: Tensor) -> Tensor:
    """[N] bool, from a change [N, CELLS, CELL_VALUES] and the most that each token's luma may change."""
    return change[..., :LUMA_VALUES].abs().amax((1, 2)) > limits
