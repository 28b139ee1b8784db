"""The picture of an evaluation: each score against keep rate, with a line for each fill."""

from collections.abc import Iterable, Sequence
from itertools import cycle
from pathlib import Path

from adatok_cli.core.text import printable
from adatok_cli.evaluation.rows import CEILING, Filling, Row
from adatok_cli.plots.figure import ACCENT_COLOUR, MAIN_COLOUR, saved_figure

SCORES = {"psnr_db": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS (lower is better)", "fvd": "FVD (lower is better)"}
LOOKS = {"copy": (ACCENT_COLOUR, "s"), "linear": ("#6b7280", "^"), "lit": (MAIN_COLOUR, "o")}
LIT_STYLES = ("-", "--", "-.", ":")  # of the lines, where several LITs are compared


def plot_ablation(rows: Sequence[Row], title: str, target: Path, *, force: bool, inputs: Iterable[Path]) -> None:
    scores = [name for name in SCORES if getattr(rows[0], name) is not None]
    with saved_figure(target, title, (1 + 4 * len(scores), 4.2), force=force, inputs=inputs) as figure:
        panels = figure.subplots(1, len(scores), squeeze=False)[0]
        for axes, name in zip(panels, scores, strict=True):
            lit_styles = cycle(LIT_STYLES)
            for label, fill in {row.label: row.fill for row in rows}.items():
                points = sorted((100 * row.keep_rate, getattr(row, name)) for row in rows if row.label == label)
                if fill == CEILING:
                    axes.axhline(points[0][1], color="black", linestyle=":", label="nothing dropped")
                else:
                    colour, marker = LOOKS[fill]
                    look = marker + (next(lit_styles) if fill == Filling.lit else "-")
                    axes.plot(*zip(*points, strict=True), look, color=colour, markersize=5, label=printable(label))
            axes.set(xlabel="tokens kept (%)", ylabel=SCORES[name])
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(LOOKS) + 1)
