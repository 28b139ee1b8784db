"""What every plot shares: its look, and how it is saved."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from adatok_cli.core.errors import UsageError
from adatok_cli.core.output import atomic_output, check_target
from adatok_cli.core.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SUFFIXES = (".png", ".svg", ".pdf")
MAIN_COLOUR, ACCENT_COLOUR, PALE_COLOUR = "#1f5fa8", "#d9662b", "#e6e9ee"
_STYLE = {
    "text.parse_math": False,  # file names are text, whatever dollar signs they hold
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": PALE_COLOUR,
    "legend.frameon": False,
}


def check_plot_target(target: Path, *, force: bool, inputs: Iterable[Path]) -> None:
    if target.suffix.lower() not in SUFFIXES:
        raise UsageError(f"{target} does not name a picture; end it in one of {', '.join(SUFFIXES)}")
    check_target(target, force=force, inputs=inputs)


@contextmanager
def saved_figure(
    target: Path, title: str, size_inches: tuple[float, float], *, force: bool, inputs: Iterable[Path]
) -> Iterator["Figure"]:
    """Give a figure to draw on, and then write it."""
    from matplotlib import style
    from matplotlib.figure import Figure

    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size_inches, dpi=120, layout="constrained")
        figure.suptitle(printable(title))
        yield figure
        with atomic_output(target, force=force, inputs=inputs) as temporary:
            figure.savefig(temporary, format=target.suffix[1:].lower())
