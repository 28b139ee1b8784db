"""Runs the stages of a stream side by side, with a bound on what waits between them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from adatok_cli.core.errors import UsageError

Item = TypeVar("Item")
Progress = Callable[[int, int | None], None]  # frames done, frames expected

_CPU_QUOTA = Path("/sys/fs/cgroup/cpu.max")
_END: Any = object()


def thread_count(threads: int | None) -> int:
    """None is every core that this process may use."""
    if threads is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        with suppress(OSError, ValueError):  # a container sees all its host's cores; "max" is no quota
            quota, period = map(int, _CPU_QUOTA.read_text().split())
            cores = min(cores, -(-quota // period))
        return cores
    if threads < 1:
        raise UsageError(f"--threads must be 1 or more, not {threads}")
    return threads


@contextmanager
def prefetch(items: Iterable[Item], depth: int) -> Iterator[Iterator[Item]]:
    """Compute up to `depth` items ahead in a thread; errors arrive in order. At depth 0 there is no thread.

    Leaving waits for the item in hand, so use depth 0 where that could be for ever, as on a pipe.
    """
    iterator = iter(items)
    with ExitStack() as stack:
        if isinstance(iterator, Generator):
            stack.callback(iterator.close)
        if not depth:
            yield iterator
            return
        pool = ThreadPoolExecutor(1)
        stack.callback(pool.shutdown, cancel_futures=True)
        pending = deque(pool.submit(next, iterator, _END) for _ in range(depth))

        def results() -> Iterator[Item]:
            while (item := pending.popleft().result()) is not _END:
                pending.append(pool.submit(next, iterator, _END))
                yield item

        yield results()


@contextmanager
def write_behind(write: Callable[..., None], *, threaded: bool) -> Iterator[Callable[..., None]]:
    """Give a `write` that returns at once, having waited for the call before it and raised its error."""
    if not threaded:
        yield write
        return
    pending: list[Future] = []

    def wait() -> None:
        if pending:
            pending.pop().result()

    def submit(*arguments: object) -> None:
        wait()
        pending.append(pool.submit(write, *arguments))

    with ThreadPoolExecutor(1) as pool:
        yield submit
        wait()
