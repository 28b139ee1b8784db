"""Many different short clips from few excerpts: cropped, reversed, sped up, frozen, cut, zoomed or generated."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.lite.picture import TOKEN_PIXELS
from adatok_cli.training.screens import screen_clip

STILL_SHARE, CUT_SHARE, SCREEN_SHARE, NOISY_SHARE = 0.04, 0.06, 0.2, 0.15
SIDE_PIXELS = 12 * TOKEN_PIXELS
SIDE_TOKENS = 16
PIXEL_DEPTH = 10  # zooming gives values between the 8-bit levels, as deep sources have


def varied_latents(excerpts: Sequence[np.ndarray], steps: int, side: int, random: np.random.Generator) -> np.ndarray:
    """Up to [steps, side, side, channels] float32."""
    clip = _piece(excerpts, steps, side, random)
    chance = random.random()
    if chance < STILL_SHARE:
        clip[random.integers(len(clip)) // 2 :] = clip[-1]
    elif chance < STILL_SHARE + CUT_SHARE:
        other = _piece(excerpts, steps, side, random)
        length, rows, columns, _ = np.minimum(clip.shape, other.shape)
        cut = random.integers(length)
        clip = np.concatenate([clip[:cut, :rows, :columns], other[cut:length, :rows, :columns]])
    return clip


def varied_pixels(
    excerpts: Sequence[np.ndarray], backbone: Backbone, frames: int, random: np.random.Generator
) -> Tensor:
    """[frames, 3, height, width] YUV 4:4:4 in 0 to 255, from a backbone that gives its pixels back."""
    if random.random() < SCREEN_SHARE:
        return torch.from_numpy(screen_clip(frames, SIDE_PIXELS, random))
    # Zooming also moves the source codec's own block borders off the token grid.
    side = int(random.choice([8, 10, 11, 13, 13, 14, 15, 16, 16]))
    latents = varied_latents(excerpts, frames, side, random)
    rows, columns = latents.shape[1:3]
    shape = FrameShape(columns * TOKEN_PIXELS, rows * TOKEN_PIXELS, PIXEL_DEPTH)
    size = [
        min(SIDE_PIXELS, max(1, each * SIDE_PIXELS // side // TOKEN_PIXELS) * TOKEN_PIXELS) for each in (rows, columns)
    ]
    planes = (np.array(each, np.float32)[:, None] for each in zip(*backbone.decode(latents, shape), strict=True))
    clip = torch.cat([functional.interpolate(torch.from_numpy(each), size, mode="bicubic") for each in planes], 1)
    clip /= 1 << (PIXEL_DEPTH - 8)
    if random.random() < NOISY_SHARE:
        clip[:, 0] += torch.from_numpy(random.standard_normal(clip[:, 0].shape, np.float32)) * random.uniform(0.3, 2.5)
    if random.random() < 0.3:
        clip = clip.transpose(2, 3)
    return clip.flip(3) if random.random() < 0.5 else clip


def as_frames(clip: Tensor) -> tuple[list[Planes], FrameShape]:
    """`varied_pixels` as 8-bit YUV 4:2:0 frames."""
    luma, chroma = (
        each.round().clamp(0, 255).byte().contiguous().numpy()
        for each in (clip[:, 0], functional.avg_pool2d(clip[:, 1:], 2))
    )
    return [(y, u, v) for y, (u, v) in zip(luma, chroma, strict=True)], FrameShape(clip.shape[3], clip.shape[2])


def random_latents(clip: Tensor, random: np.random.Generator) -> np.ndarray:
    """Latents of `varied_pixels` from a new, random convolutional encoder: [steps, rows, columns, channels].

    A LIT that has met thousands of these cannot rely on what any channel means.
    """
    hidden = (clip - 128) / 64
    hidden[:, 1:] *= 2
    detail, bend = random.uniform(0.3, 1), random.uniform(0, 1)
    for channels in (8, 16, int(random.choice([4, 4, 4, 8, 16, 16, 48, 128]))):
        weights = torch.from_numpy(random.standard_normal((channels, hidden.shape[1], 4, 4), np.float32))
        weights -= detail * weights.mean((2, 3), keepdim=True)
        hidden = functional.conv2d(functional.pad(hidden, (1, 1, 1, 1), mode="replicate"), weights, stride=2)
        hidden = torch.asinh(2 * hidden / (hidden.std() + 1e-6))
        hidden = hidden + bend * hidden.abs()
    if random.random() < 0.2:  # as a video tokeniser, whose step covers several frames
        hidden = hidden[: max(2, len(hidden) // 2 * 2)].unflatten(0, (-1, min(2, len(hidden)))).mean(1)
    return hidden.permute(0, 2, 3, 1).contiguous().numpy()


def _piece(excerpts: Sequence[np.ndarray], steps: int, side: int, random: np.random.Generator) -> np.ndarray:
    clip = excerpts[int(random.integers(len(excerpts)))][:: random.choice([1, -1])]
    if len(clip) >= 2 * steps and random.random() < 0.2:
        clip = clip[::2]
    return np.array(clip[random_box(clip.shape, (steps, side, side), random)], np.float32)


def random_box(shape: Sequence[int], sides: Sequence[int], random: np.random.Generator) -> tuple[slice, ...]:
    """Slices for the leading axes of `shape`, each as long as its side or the whole axis."""
    starts = (int(random.integers(max(0, length - side) + 1)) for length, side in zip(shape, sides, strict=False))
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))
