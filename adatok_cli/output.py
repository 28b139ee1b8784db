"""Output that appears under its name only when it is complete and on the disk."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from adatok_cli.errors import AdatokError


class OutputError(AdatokError):
    """An output cannot be written, or would replace something."""


def check_target(target: Path, *, force: bool = False, inputs: Iterable[Path] = (), folder: bool = False) -> None:
    """Refuse a target that would replace an input, or anything else without `force`."""
    with _reported(target):
        if not target.exists():
            return
        if any(_holds(source, target) for source in inputs):
            raise OutputError(f"{target} is an input, which is never replaced; choose another name")
        if target.is_dir() != folder:
            wanted = "a folder for frames, or a name with a suffix" if folder else "a file's name"
            raise OutputError(f"{target} is {'not ' if folder else ''}a folder; give {wanted}")
        if folder and not all(map(_is_frame, target.iterdir())):
            raise OutputError(f"{target} holds more than numbered frames, so it is never replaced; give a new folder")
        if not force and (any(target.iterdir()) if folder else target.is_file()):
            raise _exists(target)


@contextmanager
def atomic_output(
    target: Path, *, force: bool = False, inputs: Iterable[Path] = (), folder: bool = False
) -> Iterator[Path]:
    """Give a new, empty file or folder beside the target, and move it into place if the block succeeds."""
    inputs = tuple(inputs)
    check_target(target, force=force, inputs=inputs, folder=folder)
    with _reported(target):
        if target.exists() and not (target.is_file() or folder):
            yield target  # a device or a named pipe, which a rename would destroy
            return
        final = Path(os.path.realpath(target))  # keep a symbolic link, and replace what it points to
        final.parent.mkdir(parents=True, exist_ok=True)
        temporary = _temporary_name(final)
        try:
            _create(temporary, final, folder)
            yield temporary
            for path in temporary.iterdir() if folder else [temporary]:
                _flush(path, os.O_RDWR)
            check_target(target, force=force, inputs=inputs, folder=folder)  # it may have appeared meanwhile
            if folder:
                _move_folder(temporary, final)
            elif force:
                temporary.replace(final)
            else:
                _move_if_absent(temporary, final)
            with suppress(OSError):  # not every system can flush a folder
                _flush(final.parent, os.O_RDONLY)
        finally:
            with suppress(OSError):
                shutil.rmtree(temporary) if folder else temporary.unlink()


@contextmanager
def _reported(target: Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        is_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some space or write elsewhere" if is_full else "check its folder and permissions"
        raise OutputError(f"cannot write {target} ({error.strerror or error}); {remedy}") from error


def _exists(target: Path) -> OutputError:
    return OutputError(f"{target} exists; pass --force to replace it")


def _holds(source: Path, target: Path) -> bool:
    """Whether the target is the source, or may be one of the images in a source folder."""
    if not source.exists():
        return False
    return source.samefile(target) or (target.suffix != ".adatok" and source.samefile(target.parent))


def _is_frame(path: Path) -> bool:
    return path.is_file() and path.suffix == ".png" and path.stem.isdigit()


def _temporary_name(final: Path) -> Path:
    """Hidden and with no telling suffix, because SIGKILL leaves it behind. The target's own name may be too long."""
    return final.with_name(f".adatok-{secrets.token_hex(8)}.part")


def _create(temporary: Path, final: Path, folder: bool) -> None:
    """What replaces a private file is private too."""
    mode = final.stat().st_mode & 0o777 if final.exists() else 0o777
    if folder:
        temporary.mkdir(mode | 0o700)
    else:
        temporary.touch(mode & 0o666 | 0o600, exist_ok=False)


def _flush(path: Path, access: int) -> None:
    descriptor = os.open(path, access)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _move_if_absent(temporary: Path, final: Path) -> None:
    """A link fails where another process has just taken the name; a rename would replace its file."""
    try:
        final.hardlink_to(temporary)
    except FileExistsError:
        raise _exists(final) from None
    except OSError:  # FAT and some network file systems have no links
        temporary.replace(final)


def _move_folder(temporary: Path, final: Path) -> None:
    """A rename cannot replace a folder that has files in it, so the older one steps aside first."""
    older = _temporary_name(final)
    try:
        if final.exists():
            final.rename(older)
        temporary.rename(final)
    finally:
        if older.exists():
            shutil.rmtree(older) if final.exists() else older.rename(final)
