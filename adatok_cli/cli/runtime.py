"""Setting up a process that is about to code video."""

import ctypes
import os
import platform
from functools import cache

from adatok_cli.cli.console import say
from adatok_cli.core.device import check_device
from adatok_cli.core.threads import thread_count

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -2, -3, -8  # from malloc.h


@cache
def prepare_run(threads: int | None, device: str = "auto", *, quiet: bool) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count(threads)))  # torch reads it when it is imported
    # Stages run side by side, so a pool that spins between operations takes a core from the others.
    os.environ.setdefault("OMP_WAIT_POLICY", "passive")
    _reuse_freed_memory()
    check_device(device)
    if not quiet:
        from adatok_cli.kernels.compiling import on_first_compile

        on_first_compile(lambda: say("adatok: compiling the codec for this machine, which later runs need not do"))


def _reuse_freed_memory() -> None:
    """glibc hands each freed frame back to the kernel, and faulting the next one in takes a fifth of the time."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        libc.mallopt(_M_TOP_PAD, 64 << 20)
        libc.mallopt(_M_ARENA_MAX, 1)  # or each thread hoards what it frees, and memory grows with a video's length
