"""Tells one source from another, so that a resumed batch skips only what was made from the same one."""

import hashlib
import os
from pathlib import Path

from adatok_cli.core.errors import VideoError

_HASH_BYTES = 8
_PIECE_BYTES = 1 << 20
_PIECES = 64


def fingerprint(source: Path) -> tuple[int, bytes]:
    """The size and a hash of a file or a folder of images, wherever it lies. A pipe has neither."""
    try:
        if source.is_dir():
            digest = hashlib.sha256()
            for path in _files_of(source):
                digest.update(os.fsencode(path.name) + b"\0" + _hash_of(path))
            return source_size(source), digest.digest()[:_HASH_BYTES]
        return source_size(source), _hash_of(source) if source.is_file() else b""
    except OSError as error:
        raise VideoError(f"cannot be read ({error.strerror}); check the name and its permissions") from error


def is_known_by_time(source: Path) -> bool:
    """Whether it is too large to be hashed whole, so that its modification time counts."""
    return source.is_file() and source.stat().st_size > _PIECES * _PIECE_BYTES


def source_size(source: Path) -> int:
    return sum(path.stat().st_size for path in _files_of(source))


def _files_of(source: Path) -> list[Path]:
    if not source.is_dir():
        return [source] if source.is_file() else []
    # Outputs and hidden files, temporary ones among them, may appear beside the images.
    return sorted(
        path for path in source.iterdir() if path.is_file() and path.name[0] != "." and path.suffix != ".adatok"
    )


def _hash_of(path: Path) -> bytes:
    status = path.stat()
    with path.open("rb") as file:
        if not is_known_by_time(path):
            digest = hashlib.file_digest(file, "sha256")
        else:
            # Reading terabytes again would make resuming slow. The time shows an edit between the pieces.
            digest = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns // 10**9}".encode())
            for piece in range(_PIECES):
                file.seek(piece * (status.st_size - _PIECE_BYTES) // (_PIECES - 1))
                digest.update(file.read(_PIECE_BYTES))
    return digest.digest()[:_HASH_BYTES]
