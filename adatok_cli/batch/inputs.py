"""Finding a batch's inputs: names, lists of names, and folders."""

import os
import sys
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.errors import AdatokError, UsageError
from adatok_cli.core.text import counted

PIPE = "-"
# Only for picking files out of folders. A file that is named is judged by its content.
VIDEO_SUFFIXES = frozenset(
    f".{name}"
    for name in (
        *("mp4", "m4v", "mov", "qt", "3gp", "3g2", "mkv", "webm", "avi", "divx", "asf", "wmv", "flv", "f4v", "ogv"),
        *("ts", "mts", "m2ts", "m2t", "mpg", "mpeg", "m2v", "vob", "mxf", "dv", "nut", "rm", "rmvb", "gif"),
        *("y4m", "ivf", "h264", "264", "h265", "265", "hevc", "mjpeg"),
    )
)


@dataclass(frozen=True)
class Inputs:
    names: list[str]  # as the user wrote them
    notices: list[str]


def find_inputs(names: Sequence[str], filelist: Path | None, *, recursive: bool, suffixes: Collection[str]) -> Inputs:
    """With `recursive`, a folder stands for the files in and below it that have one of `suffixes`."""
    if not names and filelist is None:
        raise UsageError("no input was given; name a file, or see --help")
    found, notices = [], []
    for name in [*names, *(read_filelist(filelist) if filelist else ())]:
        is_folder = name != PIPE and os.path.isdir(name)
        files = list(_walk(name)) if is_folder else []
        matches = [file for file in files if _suffix(file) in suffixes]
        if not (recursive and is_folder):
            if matches:  # a poster beside them would pass for a clip of one image
                raise UsageError(f"{name} is a folder that holds {matches[0]}; pass --recursive to take such files")
            found.append(name)
            continue
        found += matches
        # Whoever deletes the originals afterwards has to know what was left out.
        if others := [file for file in files if _suffix(file) not in {*suffixes, TOKEN_SUFFIX, *VIDEO_SUFFIXES}]:
            notices.append(f"{name}: left out {counted(len(others), 'file')} with other suffixes, such as {others[0]}")
    if PIPE in found and (len(found) > 1 or str(filelist) == PIPE):
        raise UsageError("- reads one input from stdin, so it cannot be part of a batch")
    if not found and names:
        raise AdatokError(f"{names[0]}: holds no files with the suffixes this command looks for; name the files")
    if not found:  # such as the list of failures to try again, when there were none
        notices.append(f"{filelist}: lists no files, so there is nothing to do")
    return Inputs(found, notices)


def read_filelist(filelist: Path) -> list[str]:
    try:
        data = sys.stdin.buffer.read() if str(filelist) == PIPE else filelist.read_bytes()
    except OSError as error:
        raise UsageError(f"{filelist}: {error.strerror}; check the path given to --filelist") from error
    if b"\0" in data:
        raise UsageError(f"{filelist}: is not a list of names in UTF-8; save it as UTF-8, one name a line")
    lines = (os.fsdecode(line.removeprefix(BOM_UTF8)) for line in data.splitlines())
    return [_listed_name(line) for line in lines if line.strip()]


def _listed_name(line: str) -> str:
    """The line as it stands if there is such a file; else without padding, Explorer's quotes and backslashes."""
    return line if os.path.lexists(line) else line.strip().strip('"').replace("\\", "/")


def _walk(folder: str) -> Iterator[str]:
    """Hidden names are passed over: among them are unfinished outputs and macOS's ._ files."""

    def refuse(error: OSError) -> None:
        raise error

    visited = set()
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        yield from (os.path.join(parent, name) for name in sorted(files) if not name.startswith("."))


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()
