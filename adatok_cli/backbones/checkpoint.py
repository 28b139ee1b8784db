"""Tensors out of PyTorch's zip files (checkpoints and TorchScript alike), running nothing that the file names.

`torch.load(weights_only=True)` refuses the settings objects in a Lightning checkpoint, and `torch.jit.load` compiles
and runs the archive's code. Here every class or function that a pickle asks for becomes an inert dictionary.
"""

import pickle
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor, nn

from adatok_cli.core.errors import WeightsError

STORAGE_TYPES = {"FloatStorage": torch.float32, "HalfStorage": torch.float16, "BFloat16Storage": torch.bfloat16}


class _Inert(dict):
    """Stands in for any object: keeps its items and attributes, and does nothing."""

    __hash__ = object.__hash__  # type: ignore[assignment]  # the object may have been a key

    def __init__(self, *arguments: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_Inert":
        return _Inert()

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, dict):
            self.update(state)

    def extend(self, items: Any) -> None:
        pass


class _Stored(NamedTuple):
    """A tensor that has not been read yet; most of a training checkpoint never is."""

    storage: tuple  # "storage", element type, file name, device, length
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Stored(*arguments[:4])
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        return STORAGE_TYPES.get(name, _Inert) if module == "torch" else _Inert

    def persistent_load(self, storage: Any) -> Any:
        return storage


class Checkpoint:
    def __init__(self, archive: ZipFile) -> None:
        self._archive = archive
        self._root = archive.namelist()[0].partition("/")[0]
        with archive.open(f"{self._root}/data.pkl") as file:
            self.values = dict(_flatten(_Unpickler(file).load(), ""))  # by dotted name

    def tensors(self, prefix: str | tuple[str, ...] = "") -> dict[str, Tensor]:
        """The floating-point tensors whose names start with a prefix, as float32."""
        return {
            name: self._read(value)
            for name, value in self.values.items()
            if name.startswith(prefix) and isinstance(value, _Stored) and value.storage[1] is not _Inert
        }

    def source(self) -> bytes:
        """The text of a TorchScript file's code."""
        return b"".join(self._archive.read(name) for name in self._archive.namelist() if name.endswith(".py"))

    def _read(self, stored: _Stored) -> Tensor:
        _, dtype, name, *_ = stored.storage
        flat = torch.frombuffer(bytearray(self._archive.read(f"{self._root}/data/{name}")), dtype=dtype)
        return flat.as_strided(stored.shape, stored.strides, stored.offset).float()


@contextmanager
def open_checkpoint(path: Path) -> Iterator[Checkpoint]:
    faults = (BadZipFile, zlib.error, pickle.UnpicklingError, EOFError, LookupError, TypeError, ValueError)
    try:
        with ZipFile(path) as archive:
            yield Checkpoint(archive)
    except OSError as error:
        raise WeightsError(f"cannot read {path}: {error.strerror}; check the file") from error
    except (*faults, AttributeError, RuntimeError) as error:
        raise WeightsError(
            f"{path} is not a whole PyTorch file; download it again (with Git LFS, if cloned)"
        ) from error


def rename(tensors: Mapping[str, Tensor], rules: Sequence[tuple[str, Any]]) -> dict[str, Tensor]:
    """Apply each (pattern, replacement) in turn to every name."""
    renamed = dict(tensors)
    for pattern, replacement in rules:
        renamed = {re.sub(pattern, replacement, name): tensor for name, tensor in renamed.items()}
    return renamed


def count_numbered(names: Iterable[str], prefix: str) -> int:
    """How many of `prefix.0`, `prefix.1`, ... there are, going by the highest."""
    numbers = (re.match(rf"{re.escape(prefix)}\.(\d+)\.", name) for name in names)
    return max((int(number[1]) + 1 for number in numbers if number), default=0)


def shape_of(path: Path, tensors: Mapping[str, Tensor], name: str) -> torch.Size:
    require_tensors(path, {name} - tensors.keys())
    return tensors[name].shape


def require_tensors(path: Path, missing: Iterable[str]) -> None:
    if names := sorted(missing):
        more = f" and {len(names) - 1} more" if names[1:] else ""
        raise WeightsError(f"{path} lacks the tensor {names[0]}{more}; check that it is the right model, and whole")


def fill(module: nn.Module, path: Path, tensors: Mapping[str, Tensor], unused: str) -> None:
    """Set every weight of a module. A tensor may be left over only if its name matches `unused`."""
    wanted = module.state_dict()
    require_tensors(path, wanted.keys() - tensors.keys())
    for name, tensor in tensors.items():
        if not (tensor.shape == wanted[name].shape if name in wanted else re.search(unused, name)):
            raise WeightsError(f"{path} is a variant that adatok cannot run ({name!r} does not fit); use the release")
    module.load_state_dict({name: tensors[name] for name in wanted})


def _flatten(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _flatten(item, f"{name}.{key}" if name else str(key))
    else:
        yield name, value
