"""Motion of dropped tokens, inferred from the kept ones around them.

The encoder's block search cannot do this job: a dropped token is a copy of its past, so it matches best unmoved.
"""

import torch
from torch import Tensor
from torch.nn import functional

COARSEST_SIDE = 6
MAX_LEVELS = 4
DAMPING = 1e-4


def estimate_flow(target: Tensor, source: Tensor, weights: Tensor, *, cell: int, wider_weight: float) -> Tensor:
    """Coarse-to-fine Lucas-Kanade, in which each token of `target` counts by its weight.

    Images are [B, channels, height, width] and `weights` is [B, 1, rows, columns]. `wider_weight` is what the evidence
    of a wider area counts for against that of the next narrower one. The result is [B, 2, h, w], a vector to each
    square of `cell` samples: where it lies in `source`, as an (x, y) offset in half image sides.
    """
    levels = [(target, source, functional.interpolate(weights, target.shape[-2:]))]
    while len(levels) < MAX_LEVELS and min(levels[-1][0].shape[-2:]) >= 2 * COARSEST_SIDE:
        target, source, weight = (halve(image) for image in levels[-1])
        levels.append((target, source, weight))
    flow = target.new_zeros(len(target), 2, 1, 1)
    for level in (*reversed(levels), levels[0]):  # the finest twice
        flow = _refine(flow, *level, cell, wider_weight)
    return flow.nan_to_num(0, 0, 0)


def warp(image: Tensor, flow: Tensor, mode: str = "bicubic") -> Tensor:
    """Sample a [B, channels, height, width] image along a flow of any resolution."""
    height, width = image.shape[-2:]
    grid = _resize(flow, image)  # a new tensor, even at the same size
    grid[:, 0] += (torch.arange(width, dtype=grid.dtype, device=grid.device) * 2 + 1) / width - 1
    grid[:, 1] += (torch.arange(height, dtype=grid.dtype, device=grid.device)[:, None] * 2 + 1) / height - 1
    return functional.grid_sample(image, grid.permute(0, 2, 3, 1), mode, "border", align_corners=False)


def halve(image: Tensor) -> Tensor:
    return _pool(image, 2)


def blur(image: Tensor) -> Tensor:
    """The 3x3 binomial filter."""
    padded = functional.pad(image, (1, 1, 1, 1), mode="replicate")
    across = (padded[..., :-2] + padded[..., 2:]).add_(padded[..., 1:-1], alpha=2)
    return (across[..., :-2, :] + across[..., 2:, :]).add_(across[..., 1:-1, :], alpha=2).div_(16)


def _refine(flow: Tensor, target: Tensor, source: Tensor, weight: Tensor, cell: int, wider_weight: float) -> Tensor:
    height, width = target.shape[-2:]
    half_sides = flow.new_tensor([width / 2, height / 2]).view(1, 2, 1, 1)
    moved = warp(source, flow, "bilinear")
    padded = functional.pad(moved + target, (1, 1, 1, 1), mode="replicate") / 4
    dx, dy = padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2], padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]
    error = target - moved
    products = torch.stack([dx * dx, dx * dy, dy * dy, dx * error, dy * error, error * error], 1).sum(2)
    sums = _pool(products * weight, cell)
    # Cells that no motion explains, such as uncovered background, must not drag their neighbours along.
    misfit = sums[:, 5:]
    sums = sums / (misfit + misfit.mean((2, 3), keepdim=True) + 1e-12)
    old = _resize(flow, sums) * half_sides
    xx, xy, yy, ex, ey = sums[:, :5].unbind(1)
    old_x, old_y = old.unbind(1)
    # Solving for the whole motion rather than its update lets cells without evidence take their neighbours' motion.
    system = torch.stack([xx, xy, yy, ex + xx * old_x + xy * old_y, ey + xy * old_x + yy * old_y], 1)
    xx, xy, yy, ex, ey = _spread(system, wider_weight).unbind(1)
    damping = DAMPING * (xx + yy) + 1e-6
    xx, yy, ex, ey = xx + damping, yy + damping, ex + damping * old_x, ey + damping * old_y
    solved = torch.stack([yy * ex - xy * ey, xx * ey - xy * ex], 1) / (xx * yy - xy * xy)[:, None]
    return (old + (solved - old).clamp(-2, 2)) / half_sides


def _spread(sums: Tensor, wider_weight: float) -> Tensor:
    """Add to each cell's sums those of ever wider areas."""
    if max(sums.shape[-2:]) == 1:
        return sums
    return blur(sums).add_(_resize(_spread(_pool(sums, 3), wider_weight), sums), alpha=wider_weight)


def _pool(image: Tensor, factor: int) -> Tensor:
    height, width = image.shape[-2:]
    if height % factor or width % factor:
        return functional.adaptive_avg_pool2d(image, (-(-height // factor), -(-width // factor)))
    return functional.avg_pool2d(image, factor)


def _resize(image: Tensor, like: Tensor) -> Tensor:
    return functional.interpolate(image, like.shape[-2:], mode="bilinear")
