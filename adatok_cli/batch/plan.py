"""Pairing each input with its output, and refusing a batch whose outputs would clash."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from adatok_cli.batch.inputs import PIPE, VIDEO_SUFFIXES
from adatok_cli.core.access import TOKEN_SUFFIX, File, identity_of
from adatok_cli.core.errors import AdatokError, UsageError


@dataclass(frozen=True)
class Job:
    """Both names are as the user would write them; either may be PIPE."""

    input: str
    output: str
    folder: str = ""  # what relative names start from, for a worker with another working directory
    may_repeat: bool = False  # an earlier try of this same job may have finished the output

    def source(self) -> Path | BinaryIO:
        return sys.stdin.buffer if self.input == PIPE else Path(self.folder, self.input)

    def target(self) -> Path | BinaryIO:
        return sys.stdout.buffer if self.output == PIPE else Path(self.folder, self.output)

    def is_done(self, is_current: Callable[[Path, Path], bool], *, skip_existing: bool, force: bool) -> bool:
        """Whether to skip this job. `is_current` tells whether an output came from an input with today's settings."""
        source, target = self.source(), self.target()
        if not ((skip_existing or self.may_repeat) and isinstance(source, Path) and isinstance(target, Path)):
            return False
        if not target.exists():
            return False
        if is_current(source, target):
            return True
        if not force:
            raise AdatokError(
                f"{self.output} exists, but not as a complete output of this source with these settings; "
                "pass --force to replace such files"
            )
        return False


def encoded_name(name: str) -> str:
    return name + TOKEN_SUFFIX


def decoded_name(name: str) -> str:
    stem, suffix = os.path.splitext(name.removesuffix(TOKEN_SUFFIX))
    return stem + ("" if suffix.lower() in VIDEO_SUFFIXES else suffix) + ".decoded.mp4"


def plan_jobs(
    inputs: Sequence[str],
    output: str | None,
    output_dir: Path | None,
    rename: Callable[[str], str] | None,
    also_read: Iterable[File] = (),
) -> list[Job]:
    """`rename` gives the output's file name from the input's, or is None for work that writes no file.

    An input that is named twice is done once.
    """
    first_spellings: dict[str, str] = {}
    for name in inputs:
        first_spellings.setdefault(os.path.join(os.getcwd(), Path(name)), name)
    names = list(first_spellings.values())
    if "" in (*inputs, output):  # pathlib would take it for the working directory
        raise UsageError("a file's name is empty; check the variable that should hold it")
    if rename is None:
        return [Job(name, "") for name in names]
    if output is not None and output_dir is not None:
        raise UsageError("give -o or --output-dir, not both")
    if output is not None and len(names) > 1:
        raise UsageError(f"-o names one output, but there are {len(names)} inputs; use --output-dir")
    if output is None and PIPE in names:
        raise UsageError("stdin has no name to give the output; pass -o")
    jobs = [Job(name, output or _output_for(name, output_dir, rename)) for name in names]
    _refuse_clashes(jobs, also_read)
    return jobs


def take_shard(jobs: Sequence[Job], number: int, total: int) -> list[Job]:
    """Sorted first, so that the shards agree however each machine lists a folder."""
    return sorted(jobs, key=lambda job: job.input)[number::total]


def _output_for(name: str, output_dir: Path | None, rename: Callable[[str], str]) -> str:
    path = Path(name)
    if path.name in ("", ".."):  # a folder of images, given as . or ..
        path = Path(os.path.abspath(name))
    folder = path.parent if output_dir is None else output_dir / _mirrored(path.parent)
    return str(folder / rename(path.name))


def _mirrored(folder: Path) -> Path:
    """A folder's place under --output-dir.

    It depends on no other input, so a retry, a shard and each call from xargs put a file in the same place.
    """
    if (absolute := Path(os.path.abspath(folder))).is_relative_to(Path.cwd()):
        return absolute.relative_to(Path.cwd())
    return Path(*(part for part in Path(os.path.normpath(folder)).parts if part not in (folder.anchor, "..")))


def _refuse_clashes(jobs: Sequence[Job], also_read: Iterable[File]) -> None:
    inputs = {os.path.realpath(job.input) for job in jobs if job.input != PIPE}
    identities = set(map(identity_of, also_read)) - {None}
    writers: dict[str, Job] = {}
    clashes = []
    for job in jobs:
        if job.output == PIPE:
            continue
        target = os.path.realpath(job.output)
        if target in inputs or identity_of(target) in identities:
            clashes.append(f"{job.output} is an input, and would be replaced by the output of {job.input}")
        elif (first := writers.setdefault(target, job)) is not job:
            clashes.append(f"{first.input} and {job.input} would both be written to {job.output}")
    if clashes:
        more = f" (and {len(clashes) - 1} more like it)" if len(clashes) > 1 else ""
        raise UsageError(f"{clashes[0]}{more}; choose another output with -o or --output-dir")
