"""The picture of a file: its mask at several steps, and its keep rate and bytes over time."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from adatok_cli.codec.runs import step_masks
from adatok_cli.container.reader import ContainerReader
from adatok_cli.container.summary import Summary
from adatok_cli.core.text import format_bytes
from adatok_cli.plots.figure import ACCENT_COLOUR, MAIN_COLOUR, PALE_COLOUR, check_plot_target, saved_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MASKS = 5
MOST_POINTS = 1000  # about one for each column of pixels


def plot_timeline(source: Path, summary: Summary, target: Path, *, force: bool) -> None:
    check_plot_target(target, force=force, inputs=[source])
    masks = _sample_masks(source, summary)
    # Spans have exact times; the steps within one are spread evenly.
    span_edges = np.append(summary.span_seconds - summary.span_seconds[0], summary.duration_seconds)
    step_edges = np.interp(np.arange(summary.steps + 1), np.append(0, summary.span_steps.cumsum()), span_edges)
    kept = f"{summary.keep_rate:.1%} of tokens kept at τ = {summary.header.coding.tau:.4g}"
    title = f"{source.name}: {kept}, {format_bytes(summary.bytes)}"
    with saved_figure(target, title, (10, 6.4), force=force, inputs=[source]) as figure:
        top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=(1, 2.6))[:, 0]
        rates, sizes = bottom.subplots(2, 1, sharex=True, height_ratios=(3, 2))
        for axes, (step, mask) in zip(top.subplots(1, len(masks), squeeze=False)[0], masks.items(), strict=True):
            _draw_mask(axes, mask, f"{step_edges[step]:.2f} s: {mask.mean():.0%} kept")
            rates.axvline(step_edges[step : step + 2].mean(), color=ACCENT_COLOUR, linestyle=":", linewidth=1)
        top.supxlabel("kept tokens are orange; dotted lines mark these steps", fontsize=9)
        _draw_rate(rates, step_edges, 100 * summary.keep_rate_per_step * np.diff(step_edges))
        rates.set(ylabel="tokens kept (%)", ylim=(0, 100))
        _draw_rate(sizes, span_edges, summary.span_bytes / 1024)
        sizes.set(ylabel="KiB a second", xlabel="seconds", xlim=(0, summary.duration_seconds))


def _sample_masks(source: Path, summary: Summary) -> dict[int, np.ndarray]:
    """By step: one from each of MASKS stretches of the file."""
    stretches = np.array_split(np.arange(summary.steps), min(MASKS, summary.steps))
    chosen = [steps[_typical(summary.keep_rate_per_step[steps])] for steps in stretches]
    with ContainerReader(source) as reader:
        placed = [next(step_masks(reader, int((step + 0.5) * summary.frames / summary.steps), 1)) for step in chosen]
    return {mask.step: mask.value for mask in placed}


def _typical(rates: np.ndarray) -> int:
    """The step that holds the median kept token, restarts aside. With motion, the median step often keeps none."""
    weights = np.where(rates < 1, rates, 0)
    order = np.argsort(weights, kind="stable")
    return int(order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)])


def _draw_mask(axes: "Axes", mask: np.ndarray, title: str) -> None:
    from matplotlib.colors import ListedColormap

    axes.imshow(mask, cmap=ListedColormap([PALE_COLOUR, ACCENT_COLOUR]), vmin=0, vmax=1, interpolation="nearest")
    axes.set_title(title, fontsize=10)
    axes.set_axis_off()


def _draw_rate(axes: "Axes", edges: np.ndarray, amounts: np.ndarray) -> None:
    """Draw each amount over the time between its edges, merging neighbours where there are too many to see."""
    starts = np.arange(0, len(amounts), -(-len(amounts) // MOST_POINTS))
    merged_edges = np.append(edges[starts], edges[-1])
    axes.stairs(np.add.reduceat(amounts, starts) / np.diff(merged_edges), merged_edges, fill=True, color=MAIN_COLOUR)
