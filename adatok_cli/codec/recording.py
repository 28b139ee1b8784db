"""Input from a pipe, which cannot be read twice: whatever stops it ends the stream, so that the file is finished."""

import io
import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from queue import Empty, SimpleQueue
from types import FrameType
from typing import Any, BinaryIO, Self, cast

from adatok_cli.core.errors import VideoError

STOP_SIGNALS = tuple(getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name))

_GRACE_SECONDS = 1  # Ctrl-C reaches the producer too, which then sends its last frames
_POLL_SECONDS = 0.1
_READ_BYTES = 1 << 20  # the most that a pipe holds, so that one read empties it


class Recording:
    """A context manager. Inside it a signal ends `stream`, and what its handler raised is raised on leaving."""

    def __init__(self, source: Path | BinaryIO) -> None:
        self._source = source
        self.cause: str | None = None  # of an early end
        self._stop: BaseException | None = None
        self._is_hurried = False
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            source = self._source
            if isinstance(source, Path):
                try:
                    source = stack.enter_context(source.open("rb", buffering=0))  # waits for a producer
                except OSError as error:
                    raise VideoError(f"cannot be read: {error.strerror}; check its permissions") from error
            self._feed = stack.enter_context(_Feed(source))
            self.stream = cast(BinaryIO, self._feed)
            stack.callback(self._restore_handlers)
            for number in STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ():
                if (handler := signal.getsignal(number)) not in (signal.SIG_IGN, None):
                    self._handlers[number] = handler
                    signal.signal(number, self._on_signal)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, _kind: object, failure: BaseException | None, _traceback: object) -> None:
        self._stack.close()
        if self._stop:
            raise self._stop from failure

    def until_stopped[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """A failure to read more costs nothing that was read before it."""
        try:
            for item in items:
                yield item
                if self._is_hurried:
                    return
        except VideoError as error:
            self.cause = self.cause or f"an error ({error})"

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if self._stop:  # a hang-up, or a wrapper that passes signals on, sends two at once
            self._is_hurried |= number == signal.SIGINT and time.monotonic() > self._feed.deadline
            return
        try:
            if not callable(handler := self._handlers[number]):
                raise SystemExit(128 + number)
            handler(number, frame)  # one that returns, as a host program's may, does not ask for a stop
        except BaseException as stop:
            self._stop, self.cause = stop, signal.Signals(number).name
            self._feed.deadline = time.monotonic() + _GRACE_SECONDS

    def _restore_handlers(self) -> None:
        for number, handler in self._handlers.items():
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, handler)


class _Feed(io.RawIOBase):
    """A pipe that ends at a deadline. A thread does the reading, since Windows has no other way to give up a wait."""

    def __init__(self, pipe: BinaryIO) -> None:
        self.deadline = float("inf")
        self._is_spent = False
        self._unread = io.BytesIO()
        self._requests: SimpleQueue[bool] = SimpleQueue()  # False ends the thread
        self._answers: SimpleQueue[bytes | Exception] = SimpleQueue()
        # A buffer's lock, held by a thread that waits for ever, would abort Python as it exits.
        threading.Thread(target=self._serve, args=(getattr(pipe, "raw", pipe),), daemon=True).start()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if count := self._unread.readinto(buffer):
            return count
        self._unread = io.BytesIO(b"" if self._is_spent else self._receive())
        return self._unread.readinto(buffer)

    def close(self) -> None:
        self._requests.put(False)
        super().close()

    def _receive(self) -> bytes:
        is_last = is_late = time.monotonic() > self.deadline  # one more read takes what is left in the pipe
        self._requests.put(True)
        answer = None
        while answer is None:
            try:
                answer = self._answers.get(timeout=_POLL_SECONDS)
            except Empty:
                answer, is_late = b"" if is_late else None, time.monotonic() > self.deadline
        if isinstance(answer, Exception):
            raise answer
        self._is_spent = is_last or not answer
        return answer

    def _serve(self, pipe: BinaryIO) -> None:
        while self._requests.get():
            try:
                while (data := pipe.read(_READ_BYTES)) is None:  # another program made it non-blocking
                    time.sleep(_POLL_SECONDS / 10)
                self._answers.put(data)
            except Exception as error:
                self._answers.put(error)
