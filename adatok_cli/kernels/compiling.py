"""How adatok's numba kernels are compiled and cached.

With simd.py and shared.py, this reaches into numba's internals, which is why numba's version is capped.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core import caching, compiler, event, types
from numba.core.registry import CPUDispatcher

Kernel = Callable[..., Any]

unsigned: Any = np.uint64  # an index of this type is not checked for counting from the end, which hot loops feel

KERNEL_PACKAGES = ("kernels", "lit/host", "lite", "tokens")  # all that hold kernels

# Kernels never allocate, so they go without reference counting, which would cost more than the small ones do.
_OPTIONS: dict[str, Any] = {"nogil": True, "_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


def _source_digest() -> str:
    root = Path(__file__).parents[1]
    sources = [path for package in KERNEL_PACKAGES for path in sorted((root / package).rglob("*.py"))]
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_SOURCE_DIGEST = _source_digest()


class _OwnFolder:
    """One folder for each state of the source, since numba notices edits to a kernel but not to those it calls."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return f"adatok-{_SOURCE_DIGEST}"


class _InChosenFolder(_OwnFolder, caching.UserProvidedCacheLocator):
    """Under NUMBA_CACHE_DIR, where that is set."""


class _InUserFolder(_OwnFolder, caching.UserWideCacheLocator):
    """Never beside the source: files there outlive an uninstall, and their folder then shadows the next install."""


class _Store(caching.CompileResultCacheImpl):
    _locator_classes = [_InChosenFolder, _InUserFolder]  # noqa: RUF012 (numba's own attribute)

    def reduce(self, result: Any) -> Any:
        module = result.library._get_module_for_linking()
        symbols = {value.name for value in (*module.functions, *module.global_variables) if not value.is_declaration}
        return symbols, *super().reduce(result)

    def rebuild(self, context: Any, stored: Any) -> Any:
        """Running needs only the machine code. The bitcode is slow to parse, and waits for a kernel that links it."""
        symbols, (name, kind, (machine_code, bitcode)), *parts = stored
        context.codegen()._engine._defined_symbols |= symbols
        nothing = llvm.parse_assembly("").as_bitcode()
        result = super().rebuild(context, ((name, kind, (machine_code, nothing)), *parts))
        result.library._get_module_for_linking = cache(lambda: llvm.parse_bitcode(bitcode))
        return result


class _QuickCache(caching.FunctionCache):
    """Loads a kernel without first importing all that numba can compile, which would add 0.3 s to every command."""

    _impl_class = _Store

    def load_overload(self, signature: Any, context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def kernel(function: Kernel) -> Kernel:
    """Compile a function that Python calls, and keep it in the user's cache folder."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # no folder is writable, so each run compiles
        dispatcher._cache = _QuickCache(function)
    return dispatcher


class _LinkOnly(compiler.Compiler):
    """Leaves optimising and machine code to the outermost kernel. Numba would redo both at every depth of calls."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        library = self.state.library = self.state.targetctx.codegen().create_library("inner")
        library._optimize_final_module = lambda: None
        library._finalize_final_module = lambda: setattr(library, "_finalized", True)
        self.state.flags.no_compile = True


class _InnerFunction(CPUDispatcher):
    """Takes every integer as int64. Numba would compile the function again for each constant passed to it."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        plain = (types.int64 if isinstance(arg, types.Integer) else types.unliteral(arg) for arg in args)
        return super().get_call_template(tuple(plain), kws)

    def add_overload(self, result: Any) -> None:
        key = object()  # callers find a function by its entry point, and this one has none
        self.overloads[tuple(result.signature.args)] = result._replace(entry_point=key)
        self.targetctx.insert_user_function(key, result.fndesc, [result.library])


def inner(function: Kernel, *, forceinline: bool = False) -> Kernel:
    """Compile a function that only other kernels call."""
    options = {"nopython": True, "no_cpython_wrapper": True, "forceinline": forceinline, **_OPTIONS}
    return _InnerFunction(function, targetoptions=options, pipeline_class=_LinkOnly)


def hot(function: Kernel) -> Kernel:
    """An inner function so small and frequent that passing its arrays would cost as much as its work."""
    return inner(function, forceinline=True)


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
