"""How adatok's numba kernels are compiled and cached."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event, types
from numba.core.registry import CPUDispatcher

Kernel = Callable[..., Any]

# Kernels never allocate, so they go without reference counting, which would cost more than the small ones do.
_OPTIONS = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _source_digest() -> str:
    tokens = Path(__file__).parent
    sources = [*sorted(tokens.rglob("*.py")), tokens.parent / "picture.py", tokens.parent / "dct.py"]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_SOURCE_DIGEST = _source_digest()


def kernel(function: Kernel) -> Kernel:
    """Compile a function that Python calls, and cache it on disk."""
    # Numba names its cache after the function and notices edits to that one file, not to the kernels it calls.
    function.__qualname__ += f"_{_SOURCE_DIGEST}"
    return numba.njit(cache=True, **_OPTIONS)(function)


class _OneIntegerType(CPUDispatcher):
    """Takes every integer as int64. Numba would compile the function again for each constant passed to it."""

    def get_call_template(self, args: tuple, kws: dict) -> Any:
        plain = (types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args)
        return super().get_call_template(tuple(plain), kws)


def inner(function: Kernel) -> Kernel:
    """Compile a function that only other kernels call."""
    return _OneIntegerType(function, targetoptions={"nopython": True, "no_cpython_wrapper": True, **_OPTIONS})


def inlined(function: Kernel) -> Kernel:
    """Paste a function into each kernel that calls it, so that it can take a vector width as an argument."""
    return numba.njit(inline="always", **_OPTIONS)(function)


class _FirstCompile(event.Listener):
    def __init__(self, callback: Callable[[], None]) -> None:
        self._pending = [callback]

    def on_start(self, _: event.Event) -> None:
        if self._pending:
            self._pending.pop()()

    def on_end(self, _: event.Event) -> None:
        pass


def on_first_compile(callback: Callable[[], None]) -> None:
    """Call back once, when a kernel turns out not to be cached."""
    event.register("numba:compile", _FirstCompile(callback))
