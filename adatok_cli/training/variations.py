"""Many different short clips from few excerpts: cropped, reversed, sped up, frozen, cut, zoomed or generated."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.lit.cells import Images
from adatok_cli.lite.picture import TOKEN_PIXELS
from adatok_cli.training.screens import screen_clip
from adatok_cli.training.specks import with_specks

STILL_SHARE, CUT_SHARE, SCREEN_SHARE, NOISY_SHARE, SPECKS_SHARE = 0.03, 0.04, 0.08, 0.08, 0.05
SHRUNK_SHARE, ENLARGED_SHARE, SLIDING_SHARE = 0.35, 0.12, 0.1


def varied_latents(excerpts: Sequence[np.ndarray], steps: int, side: int, random: np.random.Generator) -> np.ndarray:
    """[steps, up to side, up to side, channels] float32, as large as the smallest excerpt allows."""
    sides = [min(side, *(each.shape[axis] for each in excerpts)) for axis in (1, 2)]

    def piece() -> np.ndarray:
        clip = excerpts[int(random.integers(len(excerpts)))]
        return clip[:, *random_box(clip.shape[1:], sides, random)][_times(len(clip), steps, random)].astype(np.float32)

    clip = piece()
    if random.random() < CUT_SHARE:
        cut = random.integers(steps)
        clip[cut:] = piece()[cut:]
    return clip


def varied_pixels(excerpts: Sequence[np.ndarray], frames: int, side: int, random: np.random.Generator) -> Images:
    """A square clip as luma and 4:2:0 chroma in 0 to 255, from excerpts whose frames are `as_phases`."""
    if random.random() < SCREEN_SHARE:
        return screen_images(frames, side, random)
    luma, chroma = _piece(excerpts, frames, side, random)
    if random.random() < CUT_SHARE:
        cut = random.integers(frames)
        luma[cut:], chroma[cut:] = (image[cut:] for image in _piece(excerpts, frames, side, random))
    if random.random() < 0.3:
        gain = random.uniform(0.5, 1.2)
        luma, chroma = (luma - 110) * gain + 110, (chroma - 128) * (gain * random.uniform(0.6, 1.4)) + 128
    if has_specks := random.random() < SPECKS_SHARE:
        luma, chroma = with_specks(luma, chroma, random)
    if random.random() < (0.7 if has_specks else NOISY_SHARE):
        luma += torch.from_numpy(random.standard_normal(luma.shape, np.float32)) * random.uniform(0.3, 2.5)
    if random.random() < 0.15:
        chroma = chroma.flip(1) if random.random() < 0.5 else 256 - chroma
    if random.random() < 0.3:
        luma, chroma = luma.mT, chroma.mT
    flips = [axis for axis, share in ((2, 0.2), (3, 0.5)) if random.random() < share]
    return [luma.flip(flips), chroma.flip(flips)]


def screen_images(frames: int, side: int, random: np.random.Generator) -> Images:
    clip = torch.from_numpy(screen_clip(frames, side, random))
    return [clip[:, :1], functional.avg_pool2d(clip[:, 1:], 2)]


def as_phases(planes: Planes, bit_depth: int) -> np.ndarray:
    """A YUV 4:2:0 frame as one 8-bit array: the four luma samples of each 2x2, then U and V."""
    luma, u, v = planes
    luma = np.pad(luma, [(0, side % 2) for side in luma.shape], "edge")
    phases = np.stack([luma[::2, ::2], luma[::2, 1::2], luma[1::2, ::2], luma[1::2, 1::2], u, v])
    return (phases >> (bit_depth - 8)).astype(np.uint8)


def as_frames(clip: Images) -> tuple[list[Planes], FrameShape]:
    luma, chroma = (image.round().clamp_(0, 255).byte().contiguous().numpy() for image in clip)
    return [(y, u, v) for (y,), (u, v) in zip(luma, chroma, strict=True)], FrameShape(luma.shape[3], luma.shape[2])


def random_latents(clip: Images, random: np.random.Generator) -> np.ndarray:
    """Latents of `varied_pixels` from a new, random convolutional encoder: [steps, rows, columns, channels].

    A LIT that has met thousands of these cannot rely on what any channel means.
    """
    hidden = torch.cat([clip[0] - 128, 2 * functional.interpolate(clip[1] - 128, scale_factor=2)], 1) / 64
    if random.random() < SLIDING_SHARE:
        hidden = _slid(hidden, random)
    detail, bend = random.uniform(0.3, 1), random.uniform(0, 1)
    for channels in (8, 16, int(random.choice([4, 4, 4, 8, 16, 16, 48, 128]))):
        weights = torch.from_numpy(random.standard_normal((channels, hidden.shape[1], 4, 4), np.float32))
        weights -= detail * weights.mean((2, 3), keepdim=True)
        hidden = functional.conv2d(functional.pad(hidden, (1, 1, 1, 1), mode="replicate"), weights, stride=2)
        hidden = torch.asinh(2 * hidden / (hidden.std() + 1e-6))
        hidden = hidden + bend * hidden.abs()
    if random.random() < 0.2:  # as a video tokeniser, whose step covers several frames
        hidden = hidden.unflatten(0, (-1, 2)).mean(1)
    return hidden.permute(0, 2, 3, 1).contiguous().numpy()


def random_box(shape: Sequence[int], sides: Sequence[int], random: np.random.Generator) -> tuple[slice, ...]:
    """Slices for the leading axes of `shape`, each as long as its side or the whole axis."""
    starts = (int(random.integers(max(0, length - side) + 1)) for length, side in zip(shape, sides, strict=False))
    return tuple(slice(start, start + side) for start, side in zip(starts, sides, strict=True))


def _times(length: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Frame numbers that go on in either direction, and turn back only if they must."""
    pace = 2 if length >= 2 * count and random.random() < 0.2 else 1
    times = random.integers(max(length - pace * (count - 1), 1)) + pace * np.arange(count)
    if random.random() < STILL_SHARE:
        times = np.minimum(times, random.choice(times))
    turned = length - 1 - np.abs(times % max(2 * length - 2, 1) - (length - 1))
    return turned if random.random() < 0.7 else length - 1 - turned


def _piece(excerpts: Sequence[np.ndarray], frames: int, side: int, random: np.random.Generator) -> Images:
    clip, chance = excerpts[int(random.integers(len(excerpts)))], random.random()
    zoom = (
        random.uniform(1.1, 2.5)
        if chance < SHRUNK_SHARE
        else random.uniform(0.5, 0.9)
        if chance > 1 - ENLARGED_SHARE
        else 1
    )
    half = min(round(side * zoom / 2), *clip.shape[2:])
    # Often the source's own codec had its blocks on the token grid. A zoom moves them off it.
    grid = TOKEN_PIXELS // 2 if random.random() < 0.6 else 1
    top, left = (random.integers(length - half + 1) // grid * grid for length in clip.shape[2:])
    phases = torch.from_numpy(clip[_times(len(clip), frames, random), :, top : top + half, left : left + half])
    images = functional.pixel_shuffle(phases[:, :4], 2), phases[:, 4:]
    if 2 * half == side:
        return [image.float() for image in images]
    return [
        functional.interpolate(image, (size, size), mode="bicubic", antialias=True).float()
        for image, size in zip(images, (side, side // 2), strict=True)
    ]


def _slid(clip: Tensor, random: np.random.Generator) -> Tensor:
    """The first frame, blurred, drifting at a steady pace: latents that are smooth, as some backbones' are."""
    smooth = functional.avg_pool2d(clip[:1], int(random.choice([4, 8, 16, 20])))
    shifts = torch.arange(len(clip))[:, None] * torch.from_numpy(random.normal(0, 0.02, 2)).float()
    maps = torch.cat([torch.eye(2).expand(len(clip), 2, 2) * 0.8, (shifts - shifts.mean(0))[..., None]], 2)
    grid = functional.affine_grid(maps, list(clip.shape), align_corners=False)
    return functional.grid_sample(smooth.expand(len(clip), -1, -1, -1), grid, "bicubic", "reflection", False)
