"""Which files some work reads, and who may read what is made from them."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

TOKEN_SUFFIX = ".adatok"

File = str | os.PathLike[str] | bytes | IO | None  # a name or an open file; bytes and None stand for no file
Identity = tuple[int, int]  # device and inode

_GROUP, _OTHERS = 0o070, 0o007


def status_of(file: File) -> os.stat_result | None:
    """None where there is no such file, or the stream is held in memory."""
    if file is None or isinstance(file, bytes):
        return None
    try:
        return os.stat(_handle(file))
    except (OSError, ValueError, AttributeError):
        return None


def identity_of(file: File) -> Identity | None:
    """The same under every name. None for what stores nothing, as a terminal or a socket, which go both ways."""
    status = status_of(file)
    if status and status.st_ino and stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFBLK):
        return status.st_dev, status.st_ino
    return None


def is_pipe(source: Path | IO) -> bool:
    """Whether it can be read only once."""
    return source.is_fifo() if isinstance(source, Path) else not source.seekable()


def with_contents(files: Iterable[File]) -> Iterator[File]:
    """A folder stands for its files too, but for outputs and hidden files, which may lie beside its images."""
    for file in files:
        yield file
        if isinstance(file, str | os.PathLike) and os.path.isdir(file):
            with suppress(OSError):  # whatever reads the folder says so
                paths = Path(file).iterdir()
                yield from (path for path in paths if path.name[0] != "." and path.suffix != TOKEN_SUFFIX)


def model_files(*names: object) -> list[Path]:
    """What the values of --lit and --backbone may name on the disk."""
    paths = [Path(os.path.expanduser(name)) for name in names if name and isinstance(name, str | os.PathLike)]
    return [*paths, *(path / "vae" for path in paths)]


class Audience:
    """Those who may read every one of some files."""

    def __init__(self, files: Iterable[File]) -> None:
        self._limits: set[tuple[int, int]] = set()  # a group, and the permissions for it and for others
        for file in files:
            if (status := status_of(file)) and _has_permissions(status):
                self._limits.add((status.st_gid, 0 if _has_acl(file) else _reading_bits(status)))

    def mode(self, group: int | None = None) -> int:
        """The most that a file of this group may allow. With no group, the most that any may."""
        mode = 0o666
        for gid, bits in self._limits:
            if group not in (None, gid):  # its members may be of either class in the source
                bits = (bits >> 3 & bits & _OTHERS) * 0o011
            mode &= 0o600 | bits
        return mode

    def admit(self, file: str | os.PathLike[str] | IO, most: int) -> None:
        """Give a file or folder the permissions of `most` that this audience has."""
        handle = _handle(file)
        status = os.stat(handle)
        group = status.st_gid
        for gid, _ in self._limits:
            if most & self.mode(gid) > most & self.mode(group):
                with suppress(OSError):  # only a member may give a file to a group
                    os.chown(handle, -1, gid)
                    group = gid
        mode = most & self.mode(group)
        if _has_acl(file) and not self.mode(group) & stat.S_IROTH:
            mode &= ~_GROUP  # these bits would also admit whomever the list names
        if stat.S_ISDIR(status.st_mode):
            mode |= (mode & 0o444) >> 2 | status.st_mode & stat.S_ISGID
        if mode != stat.S_IMODE(status.st_mode):
            with suppress(OSError):  # FAT has no permissions
                os.chmod(handle, mode)


def _handle(file: str | os.PathLike[str] | IO) -> str | os.PathLike[str] | int:
    return file if isinstance(file, str | os.PathLike) else file.fileno()


def _reading_bits(status: os.stat_result) -> int:
    bits = status.st_mode & 0o066
    if stat.S_ISDIR(status.st_mode):  # its files are shut to those who cannot enter it
        for members in (_GROUP, _OTHERS):
            bits &= ~0 if status.st_mode & members & 0o011 else ~members
    return bits


def _has_permissions(status: os.stat_result) -> bool:
    """Those of a socket or a shell's pipe say nothing about what passes through it."""
    if stat.S_ISFIFO(status.st_mode):
        return status.st_dev != _device_of_pipes()
    return not stat.S_ISSOCK(status.st_mode)


@cache
def _device_of_pipes() -> int:
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb"):
        return os.fstat(reading).st_dev


def _has_acl(file: File) -> bool:
    """With an access control list, the mode no longer tells who may read."""
    assert file is not None and not isinstance(file, bytes)
    try:
        return "system.posix_acl_access" in os.listxattr(_handle(file))
    except (OSError, AttributeError):  # only Linux keeps it there
        return False
