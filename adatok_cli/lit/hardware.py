"""Running LIT on whichever device there is: precision, threads, batches and copies."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import islice
from threading import Lock

import numpy as np
import torch
from torch import Tensor

from adatok_cli.core.errors import AdatokError
from adatok_cli.core.threads import Workers

ALIGNMENT_BYTES = 16

_SETTING_THREADS = Lock()


def fast_dtype(device: torch.device, *, training: bool) -> torch.dtype:
    """bfloat16 on a CPU that has instructions for it, and float16 on a GPU, but not for training: it underflows."""
    if device.type == "cpu":
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if not training:
        return torch.float16
    return torch.bfloat16 if device.type == "cuda" and torch.cuda.is_bf16_supported(False) else torch.float32


def one_core_workers(threads: int) -> Workers:
    """Threads in which torch keeps to one core. Small operations lose much of their time when split between cores."""
    return Workers(threads, initializer=_keep_to_one_core)


def _keep_to_one_core() -> None:
    """Torch's setting is for the calling thread and all later ones, so another thread puts it back for those."""
    with _SETTING_THREADS, Workers(1, beside=True) as other:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        other.submit(torch.set_num_threads, usual).result()


class Copier:
    """Copies to and from a CUDA device through pinned memory, on streams that run beside its work."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._is_cuda = device, device.type == "cuda"
        self._up, self._down = (torch.cuda.Stream(device) if self._is_cuda else None for _ in range(2))
        self._work = torch.cuda.current_stream(device) if self._is_cuda else None

    def up(self, arrays: Sequence[np.ndarray]) -> list[Tensor]:
        """As one copy, which only the calling thread waits for."""
        starts = np.cumsum([0, *(-(-array.nbytes // ALIGNMENT_BYTES) * ALIGNMENT_BYTES for array in arrays)]).tolist()
        staged = torch.empty(starts[-1], dtype=torch.uint8, pin_memory=self._is_cuda)
        for array, start in zip(arrays, starts, strict=False):
            staged.numpy()[start : start + array.nbytes] = array.reshape(-1).view(np.uint8)
        with torch.cuda.stream(self._up) if self._up else nullcontext():
            copied = staged.to(self._device)
        if self._work:
            copied.record_stream(self._work)
        return [
            copied[start : start + array.nbytes].view(torch.from_numpy(array).dtype).view(array.shape)
            for array, start in zip(arrays, starts, strict=False)
        ]

    def down(self, rows: Tensor) -> list[Callable[[], np.ndarray]]:
        """Start copying, and give for each row a call that waits for it."""
        if not (self._down and self._work):
            return [row.cpu().numpy for row in rows]
        self._down.wait_stream(self._work)
        rows.record_stream(self._down)
        with torch.cuda.stream(self._down):
            return [partial(_arrived, row.to("cpu", non_blocking=True), self._down.record_event()) for row in rows]


def _arrived(copy: Tensor, event: "torch.cuda.Event") -> np.ndarray:
    event.synchronize()
    return copy.numpy()


def in_batches[Item, Result](
    items: Iterable[Item], size_for: Callable[[Item], int], run: Callable[[list[Item]], list[Result]]
) -> Iterator[Result]:
    """Map `run` over batches, halving them while the device runs out of memory. A failed `run` must change nothing."""
    failures: list[AdatokError] = []
    remaining = _until_failure(items, failures)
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
    if failures:
        raise failures[0]


def _until_failure[Item](items: Iterable[Item], failures: list[AdatokError]) -> Iterator[Item]:
    """The steps before damage are still good, so the error waits its turn."""
    try:
        yield from items
    except AdatokError as error:
        failures.append(error)
