"""Setting up a process that is about to code video."""

import os
from functools import cache

from adatok_cli.cli.console import say
from adatok_cli.device import check_device
from adatok_cli.pipeline import thread_count


@cache
def prepare_run(threads: int | None, device: str = "auto", *, quiet: bool) -> None:
    os.environ.setdefault("OMP_NUM_THREADS", str(thread_count(threads)))  # torch reads it when it is imported
    check_device(device)
    if not quiet:
        from adatok_cli.tokens.kernel import on_first_compile

        on_first_compile(lambda: say("adatok: compiling the codec for this machine, which later runs need not do"))
