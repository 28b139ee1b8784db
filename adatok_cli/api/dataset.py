"""Many clips' tokens, for a DataLoader."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from adatok_cli.api.files import FilePath, naming
from adatok_cli.api.tokens import Context, Tokens, read_random_window, read_tokens, window_generator
from adatok_cli.codec.runs import range_end
from adatok_cli.core.access import TOKEN_SUFFIX
from adatok_cli.core.errors import UsageError


class TokenDataset(Dataset[Tokens]):
    """One item for each file: the same range of frames, or a random window. It holds no clip open, and pickles.

    `files` is a list of .adatok files, one such file, a folder to search, or the log of `adatok encode --json`.
    With a `seed`, a random window depends only on it, the epoch and the item's index. Without, it follows torch's.
    """

    def __init__(
        self,
        files: FilePath | Iterable[FilePath],
        start: int = 0,
        frames: int | None = None,
        *,
        random_window: bool = False,
        seed: int | None = None,
    ) -> None:
        range_end(start, frames)
        if random_window and (start or frames is None):
            raise UsageError("a random window has a length and no start; give frames, and leave out start")
        if seed is not None:
            if not random_window:
                raise UsageError("a seed is for random windows; pass random_window=True too")
            window_generator(seed)
        self.start, self.frames, self.random_window, self.seed = start, frames, random_window, seed
        self._epoch = torch.zeros((), dtype=torch.int64, device="cpu")
        self._share_epoch()
        paths = _find_files(Path(files)) if isinstance(files, str | os.PathLike) else map(Path, files)
        # One array, because every worker would come to own a copy of a list by touching its reference counts.
        self._paths = np.array([os.fsencode(path.absolute()) for path in paths], np.bytes_)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> Tokens:
        if not (self.random_window and self.frames):
            return read_tokens(self.path(index), self.start, self.frames)
        seed = None if self.seed is None else (self.seed, int(self._epoch), range(len(self))[index])
        return read_random_window(self.path(index), self.frames, seed)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._share_epoch()

    def set_epoch(self, epoch: int) -> None:
        """Give a seeded dataset another epoch's windows. Call it before going through a loader."""
        window_generator(epoch)
        self._epoch.fill_(epoch)

    def path(self, index: int) -> Path:
        return Path(os.fsdecode(self._paths[index]))

    def _share_epoch(self) -> None:
        """Persistent workers keep their copy of the dataset, and would never see a later epoch."""
        if self.seed is not None:
            self._epoch.share_memory_()


@dataclass(frozen=True, eq=False)
class TokenBatch:
    """B clips end to end, with no padding. Indexing or iterating gives the clips back."""

    tokens: Tensor  # [N, C]
    positions: Tensor  # [N, 3]: (t, y, x) within each token's own clip
    offsets: Tensor  # [B + 1] int32: clip b has the tokens from offsets[b] up to offsets[b + 1]
    masks: tuple[Tensor, ...]  # each [T, H, W]; clips may differ in all three
    contexts: tuple[Context, ...] = field(repr=False)

    @property
    def clip_index(self) -> Tensor:
        """[N] int64: the clip that each token belongs to."""
        return torch.repeat_interleave(self.offsets.diff().long(), output_size=len(self.tokens))

    def __len__(self) -> int:
        return len(self.masks)

    def __getitem__(self, index: int) -> Tokens:
        index = range(len(self))[index]
        own = slice(*self.offsets[index : index + 2].tolist())
        return Tokens(self.tokens[own], self.positions[own], self.masks[index], self.contexts[index])

    def __iter__(self) -> Iterator[Tokens]:
        return (self[index] for index in range(len(self)))

    def to(self, device: str | torch.device, non_blocking: bool = False) -> Self:
        return self._map(lambda tensor: tensor.to(device, non_blocking=non_blocking))

    def pin_memory(self) -> Self:
        return self._map(Tensor.pin_memory)

    def _map(self, move: Callable[[Tensor], Tensor]) -> Self:
        tokens, positions, offsets = map(move, (self.tokens, self.positions, self.offsets))
        return replace(self, tokens=tokens, positions=positions, offsets=offsets, masks=tuple(map(move, self.masks)))


def pack(clips: Sequence[Tokens]) -> TokenBatch:
    """The `collate_fn` for a TokenDataset."""
    if len({clip.backbone.weights_hash for clip in clips}) != 1:
        raise UsageError("a batch needs one clip or more, all of one backbone; encode them with the same --backbone")
    return TokenBatch(
        torch.cat([clip.tokens for clip in clips]),
        torch.cat([clip.positions for clip in clips]),
        torch.tensor([0, *(len(clip.tokens) for clip in clips)], device=clips[0].tokens.device).cumsum(0).int(),
        tuple(clip.mask for clip in clips),
        tuple(clip.context for clip in clips),
    )


def _find_files(path: Path) -> list[Path]:
    with naming(path):
        if path.is_dir():
            # Hidden ones are the resource forks that macOS leaves on other file systems.
            found = sorted(file for file in path.rglob(f"[!.]*{TOKEN_SUFFIX}") if file.is_file())
        else:
            found = [path] if path.suffix == TOKEN_SUFFIX else _logged_outputs(path)
        if not found:
            raise UsageError("has no .adatok file in it; give what adatok encode wrote to, or its --json log")
    return found


def _logged_outputs(log: Path) -> list[Path]:
    """Each finished output once: a resumed run appends the same files again, and a retried one those that failed."""
    outputs: dict[Path, None] = {}
    try:
        lines = log.read_bytes().splitlines()
    except OSError as error:
        raise UsageError(f"cannot be read ({error.strerror}); give a folder, or a log of adatok encode") from error
    for number, line in enumerate(lines, 1):
        try:
            if line.strip() and (record := json.loads(line))["status"] not in ("error", "declined"):
                outputs[Path(record["output"])] = None
        except (ValueError, KeyError, TypeError) as error:
            raise UsageError(f"line {number} is not from adatok encode --json; remove it, or give a folder") from error
    return list(outputs)
