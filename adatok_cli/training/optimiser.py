"""SOAP (Vyas et al., arXiv 2409.11321): Adam in the eigenvectors of each weight matrix's gradient statistics."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

MOMENTUM, SQUARE_MOMENTUM = 0.9, 0.98
REFRESH_STEPS = 20
MAX_ROTATED_SIDE = 512  # rotating longer sides costs a CPU more than it saves


class Soap:
    """Minutes of CPU training allow few steps, and this gets further in each than Adam does."""

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        self.parameters = list(parameters)
        self.state: dict[str, Tensor] = {}  # flat, so that a checkpoint is one safetensors file
        for index, parameter in enumerate(self.parameters):
            matrix = parameter.detach().reshape(len(parameter), -1)
            self.state |= {f"{index}.{name}": torch.zeros_like(matrix) for name in ("mean", "square")}
            self.state[f"{index}.steps"] = torch.zeros(())
            for axis, side in enumerate(matrix.shape):
                if parameter.dim() > 1 and side <= MAX_ROTATED_SIDE:
                    self.state[f"{index}.covariance{axis}"] = matrix.new_zeros(side, side)
                    self.state[f"{index}.basis{axis}"] = torch.eye(side, device=matrix.device)

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move the parameters that have gradients, and clear those."""
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                direction = self._direction(index, parameter.grad.reshape(len(parameter), -1))
                parameter.sub_(direction.view(parameter.shape), alpha=rate)
                parameter.grad = None

    def _direction(self, index: int, gradient: Tensor) -> Tensor:
        steps = int(self.state[f"{index}.steps"].add_(1))
        left, right = (self.state.get(f"{index}.basis{axis}") for axis in range(2))
        rotated = _between(None if left is None else left.T, gradient, right)
        mean = self.state[f"{index}.mean"].lerp_(rotated, 1 - MOMENTUM)
        square = self.state[f"{index}.square"].lerp_(rotated.square(), 1 - SQUARE_MOMENTUM)
        scaled = mean / (1 - MOMENTUM**steps) / ((square / (1 - SQUARE_MOMENTUM**steps)).sqrt() + 1e-9)
        # Just after a change of basis the squares can be far too small for some directions.
        direction = _between(left, scaled.clamp_(-2, 2), None if right is None else right.T)
        for axis, (basis, rows) in enumerate(((left, gradient), (right, gradient.T))):
            if basis is not None:
                covariance = self.state[f"{index}.covariance{axis}"].lerp_(rows @ rows.T, 1 - SQUARE_MOMENTUM)
                if steps % REFRESH_STEPS == 3:
                    fresh = torch.linalg.eigh(covariance.cpu().double()).eigenvectors.to(basis)
                    turn = fresh.T @ basis
                    for moment, mixing in ((mean, turn), (square, turn.square())):
                        moment.copy_(moment @ mixing.T if axis else mixing @ moment)
                    basis.copy_(fresh)
        return direction


def _between(left: Tensor | None, matrix: Tensor, right: Tensor | None) -> Tensor:
    matrix = matrix if left is None else left @ matrix
    return matrix if right is None else matrix @ right
