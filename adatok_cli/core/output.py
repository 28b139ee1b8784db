"""Output that appears under its name only when it is complete and on the disk."""

import errno
import os
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from adatok_cli.core.access import Audience, File, identity_of, status_of, with_contents
from adatok_cli.core.errors import AdatokError

_MOST_NAME_CHARACTERS = 60  # of up to 4 bytes each, in a name of 255


class OutputError(AdatokError):
    """An output cannot be written, or would replace something."""


def check_target(
    target: Path,
    *,
    force: bool = False,
    inputs: Iterable[File] = (),
    also_read: Iterable[File] = (),
    folder: bool = False,
) -> None:
    """Refuse a target that would replace an input or a file that is `also_read`, or anything else without `force`."""
    with _reported(target):
        if not target.exists():
            return
        if _overlap([target], [*inputs, *also_read]):
            raise OutputError(f"{target} is an input, which is never replaced; choose another name")
        if target.is_dir() != folder:
            wanted = "a folder for frames, or a name with a suffix" if folder else "a file's name"
            raise OutputError(f"{target} is {'not ' if folder else ''}a folder; give {wanted}")
        if folder and not all(map(_is_frame, target.iterdir())):
            raise OutputError(f"{target} holds more than numbered frames, so it is never replaced; give a new folder")
        if not force and (any(target.iterdir()) if folder else target.is_file()):
            raise _exists(target)


def claim_stream(target: BinaryIO, *, inputs: Iterable[File], also_read: Iterable[File] = ()) -> None:
    """A stream may be a file that the shell opened. Refuse it if it is an input, and make it as private as they are."""
    inputs = tuple(inputs)
    if _overlap([target], [*inputs, *also_read]):
        raise OutputError("the output goes to an input, which is never changed; send it elsewhere")
    if (status := status_of(target)) and stat.S_ISREG(status.st_mode):
        Audience(with_contents(inputs)).admit(target, status.st_mode)


@contextmanager
def atomic_output(
    target: Path,
    *,
    force: bool = False,
    inputs: Iterable[File] = (),
    also_read: Iterable[File] = (),
    folder: bool = False,
    keep_unfinished: bool = False,
) -> Iterator[Path]:
    """Give a new, empty file or folder beside the target, and move it into place if the block succeeds.

    It is private until then, and afterwards no more readable than the `inputs`, or than what it replaces.
    With `keep_unfinished` it has a visible name, and a failure leaves whatever was written.
    """
    inputs = tuple(inputs)
    check = partial(check_target, target, force=force, inputs=inputs, also_read=tuple(also_read), folder=folder)
    check()
    with ExitStack() as stack, _reported(target):
        if target.exists() and not (target.is_file() or folder):
            yield target  # a device or a named pipe, which a rename would destroy
            return
        final = Path(os.path.realpath(target))  # keep a symbolic link, and replace what it points to
        final.parent.mkdir(parents=True, exist_ok=True)
        audience = Audience(with_contents([*inputs, final]))
        usual_mode = _usual_mode(final, audience)
        temporary = _unfinished_name(final) if keep_unfinished else _temporary_name(final)
        stack.enter_context(_kept_on_failure(temporary) if keep_unfinished else _removed(temporary))
        temporary.mkdir(0o700) if folder else temporary.touch(0o600, exist_ok=False)
        yield temporary
        for path in temporary.iterdir() if folder else [temporary]:
            _flush(path, os.O_RDWR)
            audience.admit(path, usual_mode)
        check()  # it may have appeared meanwhile
        if folder:
            audience.admit(temporary, usual_mode)
            _move_folder(temporary, final)
        elif force:
            temporary.replace(final)
        else:
            _move_if_absent(temporary, final)
        with suppress(OSError):  # not every system can flush a folder
            _flush(final.parent, os.O_RDONLY)


def make_folder(folder: Path, *, inputs: Iterable[File]) -> None:
    """Make a folder that is no more readable than the inputs, unless it is there already."""
    with _reported(folder), suppress(FileExistsError):
        folder.mkdir(0o700, parents=True)
        audience = Audience(with_contents(inputs))
        audience.admit(folder, _usual_mode(folder, audience))


@contextmanager
def _removed(temporary: Path) -> Iterator[None]:
    try:
        yield
    finally:
        with suppress(OSError):
            shutil.rmtree(temporary) if temporary.is_dir() else temporary.unlink()


@contextmanager
def _kept_on_failure(unfinished: Path) -> Iterator[None]:
    try:
        yield
    except BaseException as failure:
        if (status := status_of(unfinished)) and status.st_size:
            failure.add_note(f"decode --salvage reads what was recorded from {unfinished}")
            raise
        with _removed(unfinished):
            raise
    unfinished.unlink(missing_ok=True)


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


def _overlap(outputs: Iterable[File], inputs: Iterable[File]) -> bool:
    written = set(map(identity_of, with_contents(outputs))) - {None}
    return bool(written) and not written.isdisjoint(map(identity_of, with_contents(inputs)))


def _is_frame(path: Path) -> bool:
    return path.is_file() and path.suffix == ".png" and path.stem.isdigit()


def _temporary_name(final: Path) -> Path:
    """Hidden and with no telling suffix, because SIGKILL leaves it behind. The target's own name may be too long."""
    return final.with_name(f".adatok-{secrets.token_hex(8)}.part")


def _unfinished_name(final: Path) -> Path:
    """A name of its own each time, so that a recorder which is started again spares what the last one left."""
    return final.with_name(f"{final.name[:_MOST_NAME_CHARACTERS].lstrip('.')}.{secrets.token_hex(4)}.part")


def _usual_mode(final: Path, audience: Audience) -> int:
    """What a new file gets there. Asking for the umask would change it under other threads, and miss a default ACL."""
    with _removed(probe := _temporary_name(final)):
        probe.touch(audience.mode(), exist_ok=False)
        return probe.stat().st_mode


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
