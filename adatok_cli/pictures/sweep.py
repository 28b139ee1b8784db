"""The picture of a calibration: quality and size against keep rate."""

from pathlib import Path

from adatok_cli.calibration import Calibration
from adatok_cli.pictures.figure import ACCENT_COLOUR, MAIN_COLOUR, saved_figure


def plot_sweep(calibration: Calibration, title: str, target: Path, *, force: bool) -> None:
    """`calibration` is one made with `sweep`, so that its points have quality and size."""
    points = [point for point in calibration.points if point.psnr_db is not None and point.bits_per_second is not None]
    chosen = calibration.chosen
    with saved_figure(target, title, (10, 4.2), force=force) as figure:
        quality, size = figure.subplots(1, 2, sharex=True)
        for axes, field, unit in ((quality, "psnr_db", 1), (size, "bits_per_second", 1e3)):
            places = [(100 * point.keep_rate, getattr(point, field) / unit) for point in points]
            axes.plot(*zip(*places, strict=True), "o-", color=MAIN_COLOUR, markersize=4)
            axes.axvline(100 * chosen.keep_rate, color=ACCENT_COLOUR, linestyle="--", label=f"τ = {chosen.tau:.4g}")
            axes.set_xlabel("tokens kept (%)")
            axes.margins(0.1)
            last_labelled = 0.0
            for point, place in zip(points, places, strict=True):
                if point.tau >= 1.5 * last_labelled:  # the search's last points lie almost on top of each other
                    last_labelled = point.tau
                    axes.annotate(f"τ {point.tau:.2g}", place, (6, -9), textcoords="offset points", fontsize=8)
        quality.set_ylabel("PSNR (dB)")
        quality.legend(loc="upper left")
        size.set(ylabel="picture bit rate (kbit/s)", yscale="log")
        size.yaxis.set_major_formatter("{x:,.12g}")
        size.yaxis.set_minor_formatter("")
