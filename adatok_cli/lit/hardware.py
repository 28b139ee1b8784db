"""Running a network on whichever device there is: precision, batches and copies."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor

from adatok_cli.errors import AdatokError

Item = TypeVar("Item")
Result = TypeVar("Result")

GPU_BATCH_TOKENS = 1 << 17  # 16 frames of 1080p with lite
MAX_BATCH_STEPS = 16


def fast_precision(device: torch.device) -> AbstractContextManager[object]:
    """float16 on a GPU, bfloat16 on a CPU that has instructions for it, else float32."""
    if device.type in ("cuda", "mps"):
        return torch.autocast(device.type, torch.float16)
    if device.type == "cpu" and torch.cpu._is_avx512_bf16_supported():
        return torch.autocast("cpu", torch.bfloat16)
    return nullcontext()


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
        except torch.OutOfMemoryError as error:
            if size == 1:
                raise AdatokError("one frame does not fit in the GPU's memory; use --device cpu") from error
            size //= 2
            continue
        del waiting[:size]
        yield from results
