"""Running a network on whichever device there is: precision, batches and copies."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from itertools import islice
from threading import Lock
from typing import TypeVar

import torch
from torch import Tensor, nn

from adatok_cli.core.errors import AdatokError
from adatok_cli.core.threads import Workers

Item = TypeVar("Item")
Result = TypeVar("Result")

GPU_BATCH_TOKENS = 1 << 17  # 16 frames of 1080p with lite
MAX_BATCH_STEPS = 16

_SETTING_THREADS = Lock()


def fast_dtype(device: torch.device, *, training: bool) -> torch.dtype:
    """bfloat16 on a CPU that has instructions for it, and float16 on a GPU, but not for training: it underflows."""
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.bfloat16
    return torch.float16 if device.type in ("cuda", "mps") and not training else torch.float32


@contextmanager
def fast_precision(network: nn.Module) -> Iterator[torch.dtype]:
    """Run a network in the fastest precision that suits its device."""
    weights = next(network.parameters())
    dtype = fast_dtype(weights.device, training=weights.requires_grad)
    with nullcontext() if dtype == torch.float32 else torch.autocast(weights.device.type, dtype):
        yield dtype


def side_by_side(run: Callable[[Item], Result], items: Iterable[Item], threads: int) -> Iterator[Result]:
    """Map in order, an item to a core. Small operations lose much of their time when split between cores."""
    with Workers(threads, beside=True, initializer=_keep_to_one_core) as workers:
        yield from workers.map(run, items, threads)


def _keep_to_one_core() -> None:
    """Torch's setting is for the calling thread and all later ones, so another thread puts it back for those."""
    with _SETTING_THREADS, Workers(1, beside=True) as other:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        other.submit(torch.set_num_threads, usual).result()


def batch_steps(device: torch.device, tokens_per_step: int, cpu_batch_tokens: int) -> int:
    budget = cpu_batch_tokens if device.type == "cpu" else GPU_BATCH_TOKENS
    return max(1, min(MAX_BATCH_STEPS, budget // tokens_per_step))


def upload(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory a copy to CUDA runs while the CPU prepares the next one."""
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def in_batches(
    items: Iterable[Item], size_for: Callable[[Item], int], run: Callable[[list[Item]], list[Result]]
) -> Iterator[Result]:
    """Map `run` over batches, halving them while the device runs out of memory. A failed `run` must change nothing."""
    remaining = iter(items)
    waiting = list(islice(remaining, 1))
    size = size_for(waiting[0]) if waiting else 1
    while waiting := waiting + list(islice(remaining, max(0, size - len(waiting)))):
        try:
            results = run(waiting[:size])
        except RuntimeError as error:
            if not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):  # MPS only says so
                raise
            if size == 1:
                raise AdatokError("one frame does not fit in the GPU's memory; use --device cpu") from error
            size //= 2
            continue
        del waiting[:size]
        yield from results
