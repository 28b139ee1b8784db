"""The picture of a calibration: quality and size against keep rate."""

from collections.abc import Iterable
from pathlib import Path

from adatok_cli.calibration.estimate import Calibration, Point
from adatok_cli.plots.figure import ACCENT_COLOUR, MAIN_COLOUR, saved_figure


def plot_sweep(calibration: Calibration, title: str, target: Path, *, force: bool, inputs: Iterable[Path] = ()) -> None:
    """`calibration` is one made with `sweep`, so that every point has its PSNR."""
    from matplotlib.ticker import LogLocator

    points, chosen = calibration.points, calibration.chosen
    verdict = "chosen" if calibration.reached else "nearest to the target"
    with saved_figure(target, title, (10, 4.2), force=force, inputs=inputs) as figure:
        quality, size = figure.subplots(1, 2, sharex=True)
        for axes, place in ((quality, _quality_place), (size, _size_place)):
            axes.plot(*zip(*map(place, points), strict=True), "o-", color=MAIN_COLOUR, markersize=4)
            axes.plot(*place(chosen), "o", color=ACCENT_COLOUR, markersize=9, label=f"{verdict}: τ = {chosen.tau:.4g}")
            axes.set_xlabel("tokens kept (%)")
            axes.margins(0.1)
        last_labelled = 0.0
        for point in points:
            if point.tau >= 1.5 * last_labelled:  # the search's last points lie almost on top of each other
                last_labelled = point.tau
                quality.annotate(
                    f"τ {point.tau:.2g}", _quality_place(point), (7, -9), textcoords="offset points", size=8
                )
        quality.set_ylabel("PSNR (dB)")
        quality.legend(loc="upper left")
        size.set(ylabel="bit rate (kbit/s)", yscale="log")
        size.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        size.yaxis.set_major_formatter("{x:,.12g}")
        size.yaxis.set_minor_formatter("")


def _quality_place(point: Point) -> tuple[float, float]:
    return 100 * point.keep_rate, point.psnr_db or 0


def _size_place(point: Point) -> tuple[float, float]:
    return 100 * point.keep_rate, point.bits_per_second / 1e3
