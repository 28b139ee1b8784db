"""Hears FFmpeg's errors, since some demuxers skip damage and say so only in their log.

PyAV's log settings belong to the whole process, so they are borrowed for each call and then given back. PyAV crashes
if another thread is logging just as its level goes back to None, so they are borrowed only where they are needed, and
our decoders are muted.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import av

Message = tuple[int, str, str]  # level, the name of what logged it, text

MUTED = {"log_level_offset": "128"}  # a decoder's options: its messages are past every level, and never reach Python
_OUR_LEVEL = av.logging.ERROR + 1  # hears what ERROR does, and shows whether the host has set a level meanwhile


class _Loan:
    """Lasts for as long as any thread listens."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._listeners = 0
        self._host_level: int | None = None
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if (level := av.logging.get_level()) != _OUR_LEVEL:
                self._host_level = level
            is_deaf = self._host_level is None or self._host_level < av.logging.ERROR
            if not self._listeners:
                self._undo.callback(av.logging.set_skip_repeated, av.logging.get_skip_repeated())
                if is_deaf:  # so the errors of the host's other threads must not start to show
                    self._undo.enter_context(av.logging.Capture(local=False))  # type: ignore[arg-type]
            self._listeners += 1
            av.logging.set_skip_repeated(False)
            av.logging.set_level(_OUR_LEVEL if is_deaf else self._host_level)

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._listeners -= 1
            if not self._listeners:
                if av.logging.get_level() == _OUR_LEVEL:
                    av.logging.set_level(self._host_level)
                self._undo.close()


_loan = _Loan()


@contextmanager
def logged_errors() -> Iterator[list[Message]]:
    """Give a list that, once the block is left, holds the errors that FFmpeg logged in this thread."""
    with _loan, av.logging.Capture() as messages:
        try:
            yield messages
        finally:
            messages[:] = [message for message in messages if message[0] <= av.logging.ERROR]
