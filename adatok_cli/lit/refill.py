"""What the decoder calls: one run of held steps through LIT."""

from collections.abc import Generator, Iterable

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.coding import Coding, Fill, HeldStep
from adatok_cli.core.device import is_cuda
from adatok_cli.lit.config import LEAST_TAU
from adatok_cli.lit.files import path_for
from adatok_cli.lit.host.network import for_host
from adatok_cli.lit.host.run import mend_on_host


def refill_run(
    steps: Iterable[HeldStep],
    backbone: Backbone,
    coding: Coding,
    *,
    fill: Fill,
    lit: str | None,
    device: str,
    threads: int,
) -> Generator[HeldStep, None, None]:
    """Blocks are mended, and under last-kept the dropped tokens are then refilled from both sides in time.

    The steps go from one restart to the next. `lit` is small, paper, a file, or None for the default.
    """
    if fill == "lit" and coding.tau >= LEAST_TAU:
        has_blocks = coding.storage == "blocks"
        path, mends_in_torch = path_for(lit, backbone.spec, blocks=has_blocks), has_blocks and is_cuda(device)
        if has_blocks and not mends_in_torch:
            steps = mend_on_host(steps, for_host(path), coding, threads)
        if mends_in_torch or coding.reference == "last-kept":
            from adatok_cli.lit.torch_run import run_in_torch  # importing torch takes longer than a short clip does

            steps = run_in_torch(steps, path, backbone, coding, device, threads, mend=mends_in_torch)
    yield from steps
