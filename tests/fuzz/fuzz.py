"""Fuzzes the file's parsers and the entropy decoder with atheris (`pip install atheris`).

    python tests/fuzz/fuzz.py framing|container|tokens FOLDER -max_total_time=400

FOLDER keeps the inputs, anything that failed, and the kernels compiled with bounds checks. Further arguments go to
libFuzzer. To try one input again, give its file after the folder.
"""

import os
import pkgutil
import random
import sys
from importlib import import_module
from pathlib import Path

import atheris


def main():
    target, folder, arguments = sys.argv[1], Path(sys.argv[2]), sys.argv[3:]
    # Numba's cache does not record whether bounds were checked, so these kernels need their own.
    os.environ.update(NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(folder / "kernels"))
    sys.path.insert(0, str(Path(__file__).parents[1]))
    # Numba cannot compile instrumented functions, so the kernels are imported first. They give errors but no coverage.
    for package in "adatok_cli.kernels", "adatok_cli.lite", "adatok_cli.tokens":
        for module in pkgutil.walk_packages(import_module(package).__path__, f"{package}."):
            import_module(module.name)
    with atheris.instrument_imports(include=["adatok_cli"]):
        import fuzz_targets

    (corpus := folder / target).mkdir(parents=True, exist_ok=True)
    seeds = [seed for name, seed in fuzz_targets.seeds() if name == target]
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
        fuzz_targets.TARGETS[target](seed)  # compiles, which would otherwise count as a hang

    def mutate(data, most_bytes, seed):
        """Change some of the parts. With no coverage to guide it, libFuzzer would drop the seeds of `tokens`."""
        chance = random.Random(seed)
        parts = (chance.choice(seeds) if target == "tokens" else data).split(fuzz_targets.SEPARATOR)
        for at in chance.choices(range(len(parts)), k=chance.randint(1, 3)):
            size = len(parts[at]) + 64
            extreme = bytes([chance.choice([0, 255])]) * size  # these drive a range decoder to its largest values
            tail = chance.choice([extreme, chance.randbytes(size)])
            cut = parts[at][: chance.randint(0, len(parts[at]))] + tail
            parts[at] = cut if chance.random() < 0.2 else atheris.Mutate(parts[at], size)
        return fuzz_targets.SEPARATOR.join(parts)[:most_bytes]

    inputs = [] if any(not argument.startswith("-") for argument in arguments) else [str(corpus)]
    limits = ["-timeout=10", "-rss_limit_mb=2048", "-max_len=100000", "-len_control=0", f"-artifact_prefix={folder}/"]
    atheris.Setup(
        [sys.argv[0], *limits, *arguments, *inputs],
        lambda data: fuzz_targets.is_refused(target, data),
        custom_mutator=mutate,
    )
    atheris.Fuzz()


if __name__ == "__main__":
    main()
