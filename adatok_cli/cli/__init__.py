"""The command line: a file for each command. Only this package prints or exits."""

import gc
import io
import os
import signal
import sys


def main() -> None:
    # The codec spreads its own work over --threads. A pool for each matrix product would only slow the start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing torch and numba makes many lasting objects, and coding leaves no cycles, so searching often is waste.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as on stderr: a narrow locale is no reason to fail
    try:
        from adatok_cli.batch.executors import exit_on_signals
        from adatok_cli.cli.app import run

        exit_on_signals()
        sys.exit(run())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        if "triton" not in sys.modules:  # it would report what is frozen as leaked
            gc.freeze()  # spares the exit a search through all the objects of torch and numba
