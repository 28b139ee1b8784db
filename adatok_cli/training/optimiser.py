"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenvectors of each weight's gradient statistics."""

from collections import defaultdict
from collections.abc import Iterable
from math import log

import torch
from torch import Tensor, nn

MOMENTUM, SQUARE_MOMENTUM, COVARIANCE_MOMENTUM = 0.9, 0.98, 0.98
MAX_ROTATED_SIDE = 400  # rotating longer sides costs more than it saves


class Soap:
    """It gets further in each step than Adam does. A step waits for no value, so a CUDA graph can hold it."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        by_shape = defaultdict(list)
        for parameter in parameters:
            by_shape[(parameter.flatten(2) if parameter.ndim > 2 else parameter).shape].append(parameter)
        self.groups = list(by_shape.items())  # weights of one shape move as one tensor
        like = self.groups[0][1][0].detach()
        self.state = {"steps": like.new_zeros(())}  # flat, so that a checkpoint is one safetensors file
        self.axes: list[list[int]] = []
        for index, (shape, group) in enumerate(self.groups):
            self.state |= {f"{index}.{name}": like.new_zeros(len(group), *shape) for name in ("mean", "square")}
            self.axes.append(
                [axis for axis, side in enumerate(shape, 1) if len(shape) > 1 and side <= MAX_ROTATED_SIDE]
            )
            for axis in self.axes[-1]:
                basis = torch.eye(shape[axis - 1]).to(like).repeat(len(group), 1, 1)
                self.state |= {f"{index}.basis{axis}": basis, f"{index}.covariance{axis}": torch.zeros_like(basis)}

    @torch.no_grad()
    def step(self, rate: Tensor | float) -> None:
        """Move the parameters, and clear their gradients."""
        steps = self.state["steps"].add_(1)
        correction = (1 - (steps * log(SQUARE_MOMENTUM)).exp()).sqrt() / (1 - (steps * log(MOMENTUM)).exp())
        for index, (shape, group) in enumerate(self.groups):
            gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in group]
            rotated = gradient = torch.stack(gradients).reshape(len(group), *shape).nan_to_num_(0, 0, 0)
            for axis in self.axes[index]:
                rows = gradient.movedim(axis, 1).flatten(2)
                self.state[f"{index}.covariance{axis}"].lerp_(rows @ rows.mT, 1 - COVARIANCE_MOMENTUM)
                rotated = _along(rotated, axis, self.state[f"{index}.basis{axis}"].mT)
            mean = self.state[f"{index}.mean"].lerp_(rotated, 1 - MOMENTUM)
            square = self.state[f"{index}.square"].lerp_(rotated.square(), 1 - SQUARE_MOMENTUM)
            # Just after a change of basis the squares can be far too small for some directions.
            direction = (mean * correction / (square.sqrt() + 1e-10)).clamp_(-2, 2) * rate
            for axis in self.axes[index]:
                direction = _along(direction, axis, self.state[f"{index}.basis{axis}"])
            torch._foreach_sub_([*group], list(direction.contiguous().view(len(group), *group[0].shape)))
            for parameter in group:
                parameter.grad = None

    def covariances(self) -> list[Tensor]:
        """Copies on the CPU, for `eigenvectors`."""
        return [self.state[f"{index}.covariance{axis}"].to("cpu", copy=True) for index, axis in self._rotated()]

    def turn_to(self, bases: list[Tensor]) -> None:
        for (index, axis), basis in zip(self._rotated(), bases, strict=True):
            old, mean, square = (self.state[f"{index}.{name}"] for name in (f"basis{axis}", "mean", "square"))
            fresh = basis.to(old)
            turn = fresh.mT @ old
            mean.copy_(_along(mean, axis, turn))
            square.copy_(_along(square, axis, turn.square()))
            old.copy_(fresh)

    def _rotated(self) -> list[tuple[int, int]]:
        return [(index, axis) for index, axes in enumerate(self.axes) for axis in axes]


def eigenvectors(covariances: list[Tensor]) -> list[Tensor]:
    return [torch.linalg.eigh(each.double()).eigenvectors.float() for each in covariances]


def _along(tensors: Tensor, axis: int, matrices: Tensor) -> Tensor:
    moved = tensors.movedim(axis, 1)
    return (matrices @ moved.flatten(2)).view(moved.shape).movedim(1, axis)
