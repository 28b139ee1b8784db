"""One gradient step at a time. On CUDA a step is thousands of small kernels, so it is recorded once and replayed."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from adatok_cli.core.threads import Workers
from adatok_cli.lit import hardware
from adatok_cli.lit.network import Network
from adatok_cli.training.optimiser import Soap, eigenvectors
from adatok_cli.training.pool import Batch, Pools

STEPS_BEFORE_RECORDING = 3
EARLY_STEPS, EARLY_TURN_STEPS, TURN_STEPS = 200, 10, 40  # how often the optimiser's bases follow its statistics


@dataclass(frozen=True)
class Objective:
    """What is learnt from one kind of example."""

    loss: Callable[[Network, Batch], Tensor]  # about 1 where the network changes nothing
    batch_size: int
    weight: float = 1
    can_be_recorded: bool = True


class Trainer:
    def __init__(self, network: Network, objectives: Mapping[str, Objective], pools: Pools, helper: Workers) -> None:
        """`helper` finds the optimiser's next bases meanwhile."""
        self.network, self.optimiser, self.steps = network, Soap(network.parameters()), 0
        self._objectives, self._pools, self._helper, device = objectives, pools, helper, network.device
        self._rate, self._counts = torch.zeros((), device=device), torch.zeros(len(objectives), device=device)
        self._loss_sums, self._summed_steps = torch.zeros(len(objectives), device=device), 0
        self._bases: Future[list[Tensor]] | None = None
        self._graph: torch.cuda.CUDAGraph | None = None
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None
        self._records = bool(self._stream) and all(each.can_be_recorded for each in objectives.values())

    def step(self, rate: float) -> None:
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            if self._stream and not self.steps:
                torch.cuda.synchronize(self._stream.device)  # the weights and the examples came on another stream
            self._rate.fill_(rate)
            for count, kind in zip(self._counts, self._objectives, strict=True):
                count.fill_(len(self._pools[kind]))
            if self._records and self.steps == STEPS_BEFORE_RECORDING:
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._descend()
            self._graph.replay() if self._graph else self._descend()
            self.steps, self._summed_steps = self.steps + 1, self._summed_steps + 1
            if self.steps % (EARLY_TURN_STEPS if self.steps < EARLY_STEPS else TURN_STEPS) == 0:
                if self._bases:
                    self.optimiser.turn_to(self._bases.result())
                self._bases = self._helper.submit(eigenvectors, self.optimiser.covariances())

    def recent_losses(self) -> dict[str, float]:
        """The means since the last call. It waits for the device, so the weights can be read after it."""
        with torch.cuda.stream(self._stream) if self._stream else nullcontext():
            means = (self._loss_sums / max(self._summed_steps, 1)).tolist()
            self._loss_sums.zero_()
        self._summed_steps = 0
        return dict(zip(self._objectives, means, strict=True))

    def _descend(self) -> None:
        device = self.network.device
        dtype = hardware.fast_dtype(device, training=True)
        for index, (kind, objective) in enumerate(self._objectives.items()):
            batch = self._pools[kind].draw(objective.batch_size, self._counts[index])
            with nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype):
                loss = objective.loss(self.network, batch)
            (loss * objective.weight).backward()
            self._loss_sums[index] += loss.detach()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.optimiser.step(self._rate)
