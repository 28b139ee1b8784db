"""Where networks run."""

import os
import sys
from threading import Lock
from typing import TYPE_CHECKING

from adatok_cli.core.errors import UsageError

if TYPE_CHECKING:
    import torch

DEVICES = ("auto", "cpu", "cuda", "mps")

_LINUX_GPU_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # of NVIDIA's driver, AMD's and WSL's
_TRYING = Lock()
# Why each GPU that was tried does not work, or None. By process, since a GPU that works is lost to a forked child.
_faults: dict[tuple[int, str], str | None] = {}
_notices: dict[int, tuple[str, ...]] = {}


def check_device(name: str) -> None:
    """Refuse a device that is not there, without starting it. `auto` and `cpu` cost no import of torch."""
    if name in ("auto", "cpu"):
        return
    if name.partition(":")[0] not in DEVICES:
        raise UsageError(f"there is no device called {name!r}; use one of {', '.join(DEVICES)}")
    if name not in _listed_gpus():
        raise UsageError(f"torch finds no {name} device on this machine; use --device cpu")


def resolve_device(name: str) -> "torch.device":
    """Turn one of DEVICES, or `cuda:N`, into a device that works. `auto` prefers CUDA, then MPS, then the CPU."""
    import torch

    check_device(name)
    if name == "auto":
        gpus = [kind for kind in ("cuda", "mps") if kind in _listed_gpus()]
        name = next((kind for kind in gpus if not _fault(kind)), "cpu")
        if gpus and name == "cpu":
            remedy = "install a build of torch that suits it, or pass --device cpu"
            _notices[os.getpid()] = (f"networks run on the CPU, because {_fault(gpus[0])}; {remedy}",)
    elif name != "cpu" and (fault := _fault(name)):
        raise UsageError(f"{fault}; install a build of torch that suits it, or use --device cpu")
    return torch.device(name)


def is_cuda(name: str) -> bool:
    """Whether `resolve_device` gives a CUDA device. Where there can be none, it costs no import of torch."""
    return name != "cpu" and (name != "auto" or _may_have_cuda()) and resolve_device(name).type == "cuda"


def _may_have_cuda() -> bool:
    return any(map(os.path.exists, _LINUX_GPU_FILES)) if sys.platform == "linux" else sys.platform != "darwin"


def device_notices() -> tuple[str, ...]:
    """Says so once `auto` has had to pass over a GPU in this process."""
    return _notices.get(os.getpid(), ())


def _listed_gpus() -> set[str]:
    import torch

    listed = {f"cuda:{index}" for index in range(torch.cuda.device_count())}
    if torch.cuda.is_available():
        listed.add("cuda")
    if torch.backends.mps.is_available():
        listed |= {"mps", "mps:0"}
    return listed


def _fault(name: str) -> str | None:
    key = os.getpid(), name
    with _TRYING:
        if key not in _faults:
            try:
                _try_out(name)
                _faults[key] = None
            except Exception as error:  # torch raises several kinds here, AssertionError among them
                cause = str(error).strip().partition("\n")[0] or type(error).__name__
                _faults[key] = f"the {name} device does not work ({cause})"
        return _faults[key]


def _try_out(name: str) -> None:
    """Torch lists a GPU that it has no kernels for. Its own, the matrix and the convolution kernels ship apart."""
    import torch

    from adatok_cli.core.torch_guards import working_on

    with working_on(torch.device(name)):
        ones = torch.ones(1, 8, 8, 8, dtype=torch.float16, device=name)
        total = torch.nn.functional.conv2d(ones @ ones, ones).item()  # reading it waits for the kernels' errors
    if total != 8**4:
        raise RuntimeError(f"a sum of {8**4} came out as {total}")
