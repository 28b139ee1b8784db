"""A pretrained autoencoder as a backbone: any length and size, through a network that takes neither."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from threading import Lock

import numpy as np
import torch
from torch import Tensor, nn

from adatok_cli.backbones.tiles import Tiles, blend_tiles, scaled
from adatok_cli.backbones.windows import Windows, slide
from adatok_cli.core.coding import BackboneSpec
from adatok_cli.core.errors import AdatokError, WeightsError
from adatok_cli.core.media import FrameShape, Planes
from adatok_cli.core.torch_guards import GuardedOperations, working_on


@dataclass(frozen=True)
class Autoencoder:
    """A loaded network, and the pieces of video that it can take at once."""

    spec: BackboneSpec
    module: nn.Module
    encode: Callable[[Tensor], Tensor]  # RGB [B, 3, frames, height, width] in -1 to 1 to [B, C, steps, rows, columns]
    decode: Callable[[Tensor], Tensor]  # and back
    encoder_windows: Windows
    decoder_windows: Windows
    tiles: Tiles


def hash_weights(module: nn.Module) -> str:
    """Name a float32 network on the CPU by its values, whatever file they came from."""
    return hash_tensors(dict(module.named_parameters()))


def hash_tensors(tensors: Mapping[str, Tensor], preamble: str = "") -> str:
    digest = hashlib.sha256(preamble.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().contiguous().numpy().data)
    return digest.hexdigest()[:16]


def frame_by_frame(half: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """An image model's encoder or decoder on [B, channels, time, height, width]: time goes into the batch."""
    return lambda clips: half(clips.transpose(1, 2).flatten(0, 1)).unflatten(0, (len(clips), -1)).transpose(1, 2)


class Pretrained:
    def __init__(self, network: Autoencoder, device: torch.device) -> None:
        with working_on(device):
            network.module.eval().requires_grad_(False).to(device)
        self.spec = network.spec
        self.network = network
        self._device = device
        self._lock = Lock()  # one backbone serves a whole process, and Wan keeps state on itself during a call

    def encode(self, frames: Iterable[Planes], shape: FrameShape) -> Iterator[np.ndarray]:
        def run(window: list[list[Planes]]) -> list[np.ndarray]:
            # A window's first step covers one frame: the one next to the second step.
            clip = window[0][-1:] + [planes for step in window[1:] for planes in step]
            return list(self._encode_window(clip, shape)[:, None])

        for latents in slide(self._group_by_step(frames), run, self.network.encoder_windows):
            yield np.ascontiguousarray(latents[0].transpose(1, 2, 0))

    def decode(self, steps: Iterable[np.ndarray], shape: FrameShape) -> Iterator[Planes]:
        def run(window: list[np.ndarray]) -> list[np.ndarray]:
            frames = self._decode_window(np.stack(window).transpose(0, 3, 1, 2))
            return np.split(frames, range(1, len(frames), self.spec.frame_stride))

        for frames in slide(steps, run, self.network.decoder_windows):
            for pixels in frames:
                levels = (pixels[:, : shape.height, : shape.width].clip(-1, 1) + 1) * (_white(shape) / 2) + 0.5
                red, green, blue = levels.astype(np.uint8 if shape.bit_depth == 8 else np.uint16, order="C")
                yield red, green, blue

    def render(self, latents: Tensor) -> Tensor:
        """[B, steps, rows, columns, C] latents to RGB [B, 3, frames, height, width] in -1 to 1, as one tile."""
        _, steps, rows, columns, _ = latents.shape
        side = self.network.tiles.square_side(rows, columns)
        sizes = (self.network.decoder_windows.padded(steps), side or rows, side or columns)
        padded = latents.to(self._device).permute(0, 4, 1, 2, 3)
        for axis, size in enumerate(sizes, 2):
            padded = padded.index_select(axis, torch.arange(size, device=self._device).clamp(max=padded.size(axis) - 1))
        stride = self.spec.pixel_stride
        with GuardedOperations():
            pixels = self.network.decode(padded)
        return pixels[:, :, : self.spec.frames_for(steps), : rows * stride, : columns * stride]

    def _group_by_step(self, frames: Iterable[Planes]) -> Iterator[list[Planes]]:
        source = iter(frames)
        step = list(islice(source, 1))
        while step:
            yield step
            step = list(islice(source, self.spec.frame_stride))

    def _encode_window(self, clip: Sequence[Planes], shape: FrameShape) -> np.ndarray:
        """Give [steps, C, rows, columns]."""
        steps = self.spec.steps_for(len(clip))
        whole_steps = self.network.encoder_windows.padded(steps)

        def run(down: slice, across: slice) -> np.ndarray:
            region = scaled(down, self.spec.pixel_stride), scaled(across, self.spec.pixel_stride)
            levels = np.array([[plane[region] for plane in planes] for planes in clip], np.float32)
            pixels = _repeat_edges(levels * (2 / _white(shape)) - 1, self.spec.frames_for(whole_steps), *region)
            expected = (whole_steps, self.spec.channels, _length(down), _length(across))
            return self._call(self.network.encode, pixels, expected)[:steps]

        return blend_tiles(run, *self.spec.grid(shape), self.network.tiles)

    def _decode_window(self, latents: np.ndarray) -> np.ndarray:
        """[steps, C, rows, columns] to [frames, 3, height, width]."""
        steps, _, rows, columns = latents.shape
        whole_steps, stride = self.network.decoder_windows.padded(steps), self.spec.pixel_stride

        def run(down: slice, across: slice) -> np.ndarray:
            tile = _repeat_edges(latents[..., down, across], whole_steps, down, across)
            expected = (self.spec.frames_for(whole_steps), 3, _length(down) * stride, _length(across) * stride)
            return self._call(self.network.decode, tile, expected)[: self.spec.frames_for(steps)]

        return blend_tiles(run, rows, columns, self.network.tiles)

    def _call(self, half: Callable[[Tensor], Tensor], clip: np.ndarray, expected: tuple[int, ...]) -> np.ndarray:
        """Run the encoder or the decoder on [time, channels, height, width], and give the same axes back."""
        try:
            with self._lock, working_on(self._device), torch.inference_mode(), GuardedOperations():
                given = torch.from_numpy(clip).to(self._device).transpose(0, 1)[None]
                result = half(given)[0].transpose(0, 1).cpu().numpy()
        except torch.OutOfMemoryError as error:
            raise AdatokError(
                f"the backbone ran out of {self._device} memory; free some, or use --device cpu"
            ) from error
        # These networks answer a length that does not suit them with another length, not with an error.
        if result.shape != expected:
            raise WeightsError(
                f"the backbone gave shape {result.shape} where its channels and strides imply {expected}; "
                "correct them in its config.json or its Adapter, or use another backbone"
            )
        if not np.isfinite(result).all():
            raise WeightsError("the backbone gave values that are not finite; its weights or the tokens are damaged")
        return result


def _white(shape: FrameShape) -> int:
    return (1 << shape.bit_depth) - 1


def _length(span: slice) -> int:
    return span.stop - span.start


def _repeat_edges(clip: np.ndarray, time: int, down: slice, across: slice) -> np.ndarray:
    """Grow [time, channels, height, width] to a full tile by repeating its last frame, row and column."""
    sizes = (time, clip.shape[1], _length(down), _length(across))
    return np.pad(clip, [(0, size - have) for size, have in zip(sizes, clip.shape, strict=True)], "edge")
