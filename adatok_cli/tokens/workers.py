"""Runs steps on threads, each as soon as the steps it depends on are done."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Self


class Workers:
    def __init__(self, threads: int) -> None:
        self.threaded = threads > 1
        self._pool = ThreadPoolExecutor(threads) if self.threaded else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)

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
