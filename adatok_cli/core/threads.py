"""The one thread pool, and the ways to run a stream's stages side by side with a bound on what waits between them."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from adatok_cli.core.errors import UsageError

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


class Workers:
    """Threads that last for a `with` block. Leaving it waits for the jobs in hand, and drops the rest."""

    def __init__(self, threads: int, *, beside: bool = False, initializer: Callable[[], None] | None = None) -> None:
        """One thread is the caller's own, unless it is to run `beside` the caller."""
        self.threads, self.threaded = threads, threads > 1 or beside
        self._pool = ThreadPoolExecutor(threads, initializer=initializer) if self.threaded else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

    def submit(self, function: Callable[..., Any], *args: Any) -> Future:
        return self._pool.submit(function, *args) if self._pool else self.after((), lambda _: function(*args))

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], ahead: int
    ) -> Iterator[Result]:
        """Results in order, with up to `ahead` more under way."""
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(self.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()

    def share[Item](self, function: Callable[[Item], None], items: Sequence[Item]) -> None:
        """Call `function` on each item, with help from any threads that are idle. A job of this pool may call it."""
        offers: list[Future] = []
        try:
            offers += (self._pool.submit(function, item) if self._pool else Future() for item in items[1:])
            function(items[0])
            for item, offer in zip(items[:0:-1], offers[::-1], strict=True):
                if offer.cancel():
                    function(item)
                else:
                    offer.result()
        finally:  # the caller may reuse what the function writes to
            wait([offer for offer in offers if not offer.cancel()])

    def after(self, needs: Sequence[Future], function: Callable[..., Any], *args: Any) -> Future:
        """Call `function(*args, results of needs)`. No thread sits waiting for the needs, and their errors pass on."""
        future: Future = Future()

        def run() -> None:
            try:
                future.set_result(function(*args, [need.result() for need in needs]))
            except Exception as error:
                future.set_exception(error)

        self._start(needs, run, future)
        return future

    def _start(self, needs: Sequence[Future], run: Callable[[], None], future: Future) -> None:
        if waiting := next((need for need in needs if not need.done()), None):
            # A future never lets go of its callbacks, so one that kept the job would keep every picture of the run.
            job = [(needs, run, future)]
            waiting.add_done_callback(lambda _: self._start(*job.pop()))
        elif self._pool:
            try:
                self._pool.submit(run)
            except RuntimeError as error:  # the pool was shut down, or no thread can start
                future.set_exception(error)
        else:
            run()


@contextmanager
def prefetch[Item](items: Iterable[Item], depth: int) -> Iterator[Iterator[Item]]:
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
        worker = stack.enter_context(Workers(1, beside=True))
        pending = deque(worker.submit(next, iterator, _END) for _ in range(depth))

        def results() -> Iterator[Item]:
            while (item := pending.popleft().result()) is not _END:
                pending.append(worker.submit(next, iterator, _END))
                yield item

        yield results()


@contextmanager
def write_behind(write: Callable[..., None], *, threaded: bool) -> Iterator[Callable[..., None]]:
    """Give a `write` that returns at once, having waited for the call before it and raised its error."""
    if not threaded:
        yield write
        return
    pending: list[Future] = []

    def finish() -> None:
        if pending:
            pending.pop().result()

    def submit(*arguments: object) -> None:
        finish()
        pending.append(worker.submit(write, *arguments))

    with Workers(1, beside=True) as worker:
        try:
            yield submit
        finally:
            wait(pending)  # whatever went wrong since, a write that was asked for is made
        finish()
