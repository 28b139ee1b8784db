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
        from adatok_cli.batch.executors import exit_on_signal
        from adatok_cli.cli.app import run

        signal.signal(signal.SIGTERM, exit_on_signal)
        if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # nohup ignores it
            signal.signal(signal.SIGHUP, exit_on_signal)
        sys.exit(run(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        gc.freeze()  # spares the exit a search through all the objects of torch and numba
