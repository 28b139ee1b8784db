"""Fuzzes the file's parsers and the entropy decoder with atheris (`pip install atheris`).

    python tests/fuzz/fuzz.py FOLDER -max_total_time=1200

FOLDER keeps the inputs, anything that failed, and the kernels compiled with bounds checks. Further arguments go to
libFuzzer. To try one input again, give its file after the folder.
"""

import os
import sys
from pathlib import Path

import atheris


def main():
    folder, arguments = Path(sys.argv[1]), sys.argv[2:]
    # Numba's cache does not record whether bounds were checked, so these kernels need their own.
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"))
    sys.path.insert(0, str(Path(__file__).parents[1]))
    # Numba cannot compile instrumented functions, so the modules with kernels give no coverage, only errors.
    with atheris.instrument_imports(include=["adatok_cli"], exclude=["adatok_cli.tokens", "adatok_cli.backbones"]):
        import fuzz_targets

    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(fuzz_targets.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
        fuzz_targets.run(seed)  # compiles, which would otherwise count as a hang
    inputs = [] if any(not argument.startswith("-") for argument in arguments) else [str(corpus)]
    limits = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=20000", f"-artifact_prefix={folder}/"]
    atheris.Setup([sys.argv[0], *limits, *arguments, *inputs], fuzz_targets.run)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
