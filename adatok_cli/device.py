"""Where networks run."""

from typing import TYPE_CHECKING

from adatok_cli.errors import UsageError

if TYPE_CHECKING:
    import torch

DEVICES = ("auto", "cpu", "cuda", "mps")


def check_device(name: str) -> None:
    """Refuse a device that is not there. `auto` and `cpu` always are, so they cost no import of torch."""
    if name not in ("auto", "cpu"):
        resolve_device(name)


def resolve_device(name: str) -> "torch.device":
    """Turn one of DEVICES, or `cuda:N`, into a device. `auto` prefers CUDA, then MPS, then the CPU."""
    import torch

    present = {f"cuda:{index}" for index in range(torch.cuda.device_count())} | {"cpu"}
    if torch.cuda.is_available():
        present.add("cuda")
    if torch.backends.mps.is_available():
        present |= {"mps", "mps:0"}
    if name == "auto":
        return torch.device(next(kind for kind in ("cuda", "mps", "cpu") if kind in present))
    if name.partition(":")[0] not in DEVICES:
        raise UsageError(f"there is no device called {name!r}; use one of {', '.join(DEVICES)}")
    if name not in present:
        raise UsageError(f"torch finds no {name} device on this machine; use --device cpu")
    return torch.device(name)
