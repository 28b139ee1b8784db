"""Training examples, kept on the device that trains on them."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

Example = dict[str, np.ndarray]  # those of one kind have the same names and shapes
Batch = dict[str, Tensor]


class Pool:
    """Examples of one kind. Once it is full, a new one replaces the oldest."""

    def __init__(self, first: Example, room_bytes: float, device: torch.device) -> None:
        self.capacity, self.added = max(1, int(room_bytes // sum(array.nbytes for array in first.values()))), 0
        self._tensors = {
            name: torch.empty(self.capacity, *array.shape, dtype=torch.from_numpy(array).dtype, device=device)
            for name, array in first.items()
        }

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, example: Example) -> None:
        for name, tensor in self._tensors.items():
            tensor[self.added % self.capacity].copy_(torch.from_numpy(example[name]))
        self.added += 1

    def draw(self, size: int, count: Tensor) -> Batch:
        """At random from the first `count`. That is a tensor, so that a CUDA graph can follow it."""
        index = (torch.rand(size, device=count.device) * count).long().clamp(max=count.long() - 1)
        return {name: tensor.index_select(0, index) for name, tensor in self._tensors.items()}


class Pools(dict[str, Pool]):
    def __init__(self, room_bytes: Mapping[str, float], device: torch.device) -> None:
        super().__init__()
        self.room_bytes, self._device = room_bytes, device

    def add(self, kind: str, example: Example) -> None:
        if kind not in self:
            self[kind] = Pool(example, self.room_bytes[kind], self._device)
        self[kind].add(example)

    def fullness(self, kind: str) -> float:
        return self[kind].added / self[kind].capacity if kind in self else 0
