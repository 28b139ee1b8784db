"""Keeps networks clear of a host program's torch settings, and of faults that torch is known to have on GPUs.

Every network runs inside `working_on`, pads with `pad` and attends with `attention`.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from functools import wraps
from threading import RLock
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

# Work on MPS from two threads at once kills the process (pytorch/pytorch#197805).
DEVICE_LOCKS = {"mps": RLock()}
MOST_ATTENTION_BATCH = (1 << 16) - 1  # CUDA's fused kernels cannot be launched for more (pytorch/pytorch#146704)

_CPU = torch.device("cpu")
_BUILDING = RLock()
_END: Any = object()


@contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Torch with no autocast, gradients or other default device, and sole use of a device that needs it.

    Wait for no other thread inside. The default dtype is the whole process's, so code must name its dtypes.
    """
    with ExitStack() as stack:
        if lock := DEVICE_LOCKS.get(device.type):
            stack.enter_context(lock)
        stack.enter_context(_plain_settings())
        yield


def with_plain_settings[**Arguments, Item](
    stage: Callable[Arguments, Generator[Item, None, None]],
) -> Callable[Arguments, Iterator[Item]]:
    """For a generator that also works on CPU tensors. Between its items, the caller has its own settings."""

    @wraps(stage)
    def run(*arguments: Arguments.args, **options: Arguments.kwargs) -> Iterator[Item]:
        with closing(stage(*arguments, **options)) as items:
            while True:
                with _plain_settings():
                    item = next(items, _END)
                if item is _END:
                    return
                yield item

    return run


@contextmanager
def building() -> Iterator[None]:
    """Make a network in float32 on the CPU, leaving the host's random numbers where they were.

    Constructors take the default dtype, so another one is set aside meanwhile, as diffusers does when it loads.
    """
    with _BUILDING, _plain_settings(), torch.random.fork_rng(devices=[]):
        hosts_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float32)
        try:
            yield
        finally:
            torch.set_default_dtype(hosts_dtype)


def without_autocast(device: torch.device) -> AbstractContextManager[object]:
    """For the parts of a network that need float32, whatever the rest runs in."""
    is_on = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if is_on else nullcontext()


@contextmanager
def _plain_settings() -> Iterator[None]:
    """These belong to the calling thread, so the host's other threads see no change."""
    with ExitStack() as stack:
        for kind in ("cpu", "cuda", "mps"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        if torch.empty(0).device != _CPU:  # a default device slows every operation, so none is set without need
            stack.enter_context(_CPU)
        stack.enter_context(torch.inference_mode(False))  # what is cached must serve outside that mode too
        stack.enter_context(torch.no_grad())
        yield


def pad(tensor: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None) -> Tensor:
    """`functional.pad`, which on MPS corrupts a large tensor of five axes or more (pytorch/pytorch#194922)."""
    if tensor.ndim < 5:
        return functional.pad(tensor, pad, mode, value)
    for back, (before, after) in enumerate(zip(pad[::2], pad[1::2], strict=True), 1):
        if before or after:
            tensor = _pad_axis(tensor, tensor.ndim - back, before, after, mode, value or 0)
    return tensor


def _pad_axis(tensor: Tensor, axis: int, before: int, after: int, mode: str, value: float) -> Tensor:
    length, shape = tensor.size(axis), tensor.shape
    sides = max(before, 0), max(after, 0)
    if mode == "constant":
        first, last = (tensor.new_full((*shape[:axis], side, *shape[axis + 1 :]), value) for side in sides)
    else:
        places = functional.pad(torch.arange(length, device=_CPU)[None], sides, mode)[0].to(tensor.device)
        first, last = (tensor.index_select(axis, part) for part in (places[: sides[0]], places[sides[0] + length :]))
    return torch.cat([first, tensor, last], axis).narrow(axis, max(-before, 0), before + length + after)


def attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, *more: Any, **options: Any
) -> Tensor:
    """`scaled_dot_product_attention` for a batch of any size."""

    def rows(tensor: Tensor, start: int) -> Tensor:
        is_shared = tensor.ndim < query.ndim or len(tensor) == 1
        return tensor if is_shared else tensor[start : start + MOST_ATTENTION_BATCH]

    if query.ndim < 3 or len(query) <= MOST_ATTENTION_BATCH:
        return functional.scaled_dot_product_attention(query, key, value, attn_mask, *more, **options)
    parts = []
    for start in range(0, len(query), MOST_ATTENTION_BATCH):
        mask = None if attn_mask is None else rows(attn_mask, start)
        parts.append(attention(rows(query, start), rows(key, start), rows(value, start), mask, *more, **options))
    return torch.cat(parts)


class GuardedOperations(TorchFunctionMode):
    """Gives `pad` and `attention` to a network whose code is not ours."""

    def __torch_function__(self, func: Callable, types: Any, args: Sequence = (), kwargs: dict | None = None) -> Any:
        guarded: dict[Callable, Callable] = {functional.pad: pad, functional.scaled_dot_product_attention: attention}
        return guarded.get(func, func)(*args, **(kwargs or {}))
