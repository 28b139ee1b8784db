"""What the decoder calls: one run of held steps through LIT and the restorer."""

from collections.abc import Generator, Iterable
from contextlib import ExitStack

from adatok_cli.backbones.protocol import Backbone
from adatok_cli.core.coding import Coding, Fill, HeldStep
from adatok_cli.core.device import resolve_device
from adatok_cli.core.threads import prefetch
from adatok_cli.core.torch_guards import with_plain_settings
from adatok_cli.lit.candidates import guess_run
from adatok_cli.lit.canvas import canvas_for
from adatok_cli.lit.files import load_lit, load_restorer
from adatok_cli.lit.guard import Guard
from adatok_cli.lit.inpaint import Inpainter
from adatok_cli.lit.restore import restore_run
from adatok_cli.lit.restorer import Restorable

# The networks measure in units of tau. Under this they have nothing to add, and their inputs would overflow float32.
LEAST_TAU = 1e-6


@with_plain_settings
def inpaint_run(
    steps: Iterable[HeldStep],
    backbone: Backbone,
    coding: Coding,
    *,
    fill: Fill,
    lit: str | None,
    device: str,
    threads: int,
) -> Generator[HeldStep, None, None]:
    """Refill the steps from one restart to the next. `lit` is small, paper, a file, or None for the default."""
    if fill == "copy" or coding.tau < LEAST_TAU:
        yield from steps
        return
    inpainter = Inpainter(load_lit(lit, backbone, coding.reference, resolve_device(device)), backbone, coding)
    guard = Guard()
    guessed = guess_run(guard.before(steps), canvas_for(backbone), backbone.spec, coding)
    with prefetch(guessed, int(threads > 1)) as guesses:
        yield from guard.after(inpainter.run(guesses))


@with_plain_settings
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
    """`inpaint_run`, then the backbone's restorer if it has one. Exact storage has no quantiser to restore from."""
    refilled = inpaint_run(steps, backbone, coding, fill=fill, lit=lit, device=device, threads=threads)
    with ExitStack() as stack:
        if isinstance(backbone, Restorable) and coding.storage == "blocks" and coding.tau >= LEAST_TAU:
            restorer = load_restorer(backbone.restorer, resolve_device(device))
            refilled = stack.enter_context(prefetch(refilled, int(threads > 1)))
            guard = Guard()
            refilled = guard.after(restore_run(guard.before(refilled), restorer, backbone.spec, coding, threads))
        yield from refilled
