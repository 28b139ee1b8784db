"""The errors that adatok raises. Each message is one line that gives the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class AdatokError(Exception):
    """A failure that the user can act on, as opposed to a bug."""


class UsageError(AdatokError):
    """The settings are wrong whatever the input is."""


class VideoError(AdatokError):
    """A video cannot be read or written."""


class FormatError(AdatokError):
    """A file is not an .adatok file that this release can open."""


class DamagedFileError(FormatError):
    """An .adatok file is truncated or corrupt."""


class WeightsError(AdatokError):
    """Weights are missing, unreadable, or not the ones that a file was made with."""


class TooLargeError(AdatokError):
    """Some work cannot fit in the memory at hand."""


class OverLimitError(AdatokError):
    """A file would have more bytes than it may."""

    def __init__(self, least_bytes: int) -> None:
        super().__init__(f"its file would have {least_bytes:,} bytes or more")
        self.least_bytes = least_bytes


class CutShortError(AdatokError):
    """A pipe did not arrive whole. The output is a valid file of what did."""

    def __init__(self, message: str, notices: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.notices = notices


@contextmanager
def blaming(name: object | None) -> Iterator[None]:
    """Put a file's name in front of errors, where the caller could not tell which of several failed."""
    try:
        yield
    except AdatokError as error:
        if name is not None:
            error.args = (f"{name}: {error}",)
        raise
