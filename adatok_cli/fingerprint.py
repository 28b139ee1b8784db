"""Tells one source from another, so that a resumed batch skips only what was made from the same one."""

import hashlib
import os
from pathlib import Path

from adatok_cli.errors import VideoError

_HASH_BYTES = 8
_PIECE_BYTES = 1 << 20
_PIECES = 64


def fingerprint(source: Path) -> tuple[int, bytes]:
    """The size and a hash of a file or a folder of images, wherever it lies. A pipe has neither."""
    try:
        if source.is_dir():
            # Outputs and hidden files, temporary ones among them, may appear beside the images.
            files = [path for path in source.iterdir() if path.suffix != ".adatok" and not path.name.startswith(".")]
            parts = [(os.fsencode(path.name), *_of_file(path)) for path in sorted(files) if path.is_file()]
            digest = hashlib.sha256(b"".join(name + b"\0" + part for name, _, part in parts))
            return sum(size for _, size, _ in parts), digest.digest()[:_HASH_BYTES]
        return _of_file(source) if source.is_file() else (0, b"")
    except OSError as error:
        raise VideoError(f"cannot be read ({error.strerror}); check the name and its permissions") from error


def _of_file(path: Path) -> tuple[int, bytes]:
    status = path.stat()
    with path.open("rb") as file:
        if status.st_size <= _PIECES * _PIECE_BYTES:
            digest = hashlib.file_digest(file, "sha256")
        else:
            # Reading terabytes again would make resuming slow. The time shows an edit between the pieces.
            digest = hashlib.sha256(f"{status.st_size} {status.st_mtime_ns // 10**9}".encode())
            for piece in range(_PIECES):
                file.seek(piece * (status.st_size - _PIECE_BYTES) // (_PIECES - 1))
                digest.update(file.read(_PIECE_BYTES))
    return status.st_size, digest.digest()[:_HASH_BYTES]
