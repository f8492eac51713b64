"""Colours and small plots that reports and papers' figures share."""

from __future__ import annotations

from datetime import datetime
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from geobayes.arrays import Array, Mask
from geobayes.inference.tempering import Sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Told apart with any colour vision.
BLUE, RED, GREEN, GREY = "#0072b2", "#d55e00", "#009e73", "#777777"


def band(axes: Axes, x: Array, mean: Array, low: Array, high: Array, label: str) -> None:
    axes.fill_between(x, low, high, color=BLUE, alpha=0.22, linewidth=0, label="±2 sd")
    axes.plot(x, mean, color=BLUE, label=label)


def readings(axes: Axes, x: Array, values: Array, is_outlier: Mask | None = None) -> None:
    """As dots. Outliers are crosses, drawn at the plot's edge if they lie beyond it."""
    is_outlier = np.zeros(len(x), bool) if is_outlier is None else is_outlier
    axes.plot(x[~is_outlier], values[~is_outlier], ".", color="black", markersize=3, label="data")
    if is_outlier.any():
        limits = axes.get_ylim()
        shown = values[is_outlier].clip(*limits)
        axes.plot(x[is_outlier], shown, "x", color=RED, clip_on=False, label="outliers")
        axes.set_ylim(limits)


def on_clock(days: Array, start: datetime | None) -> NDArray:
    """Times as a plot takes them: as dates, if time 0 has one."""
    if start is None:
        return days
    milliseconds = np.round(86_400e3 * days).astype("timedelta64[ms]")
    return np.datetime64(start.replace(tzinfo=None), "ms") + milliseconds


def time_axis(axes: Axes, start: datetime | None, ticks: int = 7) -> None:
    """Labels the x axis of what was plotted `on_clock`, with about so many `ticks` at most."""
    from matplotlib import dates

    if start is None:
        axes.set_xlabel("time, d")
        axes.locator_params(axis="x", nbins=ticks)
        return
    locator = dates.AutoDateLocator(minticks=2, maxticks=max(ticks, 5))
    axes.xaxis.set_major_locator(locator)
    # The corner shows what the last tick leaves out. A month there would be read as that of all.
    corner = ["", "%Y", "%Y", *["%Y-%m-%d"] * 2, "%Y-%m-%d %H:%M"]
    ticked = ["%Y", "%b", "%d %b", "%H:%M", "%H:%M", "%S.%f"]
    formatter = dates.ConciseDateFormatter(locator, formats=ticked, offset_formats=corner)
    axes.xaxis.set_major_formatter(formatter)


def log_scale(axes: Axes, name: str, ticks: int) -> None:
    from matplotlib import ticker

    axes.set(**{f"{name}scale": "log"})
    axis = axes.xaxis if name == "x" else axes.yaxis
    axis.set_major_locator(ticker.LogLocator(numticks=ticks))
    axis.set_major_formatter("{x:g}")  # powers of ten are slow to typeset
    axis.set_minor_locator(ticker.NullLocator())


def legend(axes: Axes) -> None:
    """In a row above the plot, where it hides nothing."""
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=6, frameon=False, borderaxespad=0)


def plot_lcurve(axes: Axes, sweep: Sweep) -> None:
    points = np.column_stack([sweep.misfits, sweep.prior_norms])
    powers = np.log10(sweep.alphas)
    axes.loglog(*points.T, ".-", color=BLUE)
    for power, point in zip(powers, points, strict=True):
        if abs(power - round(power)) < 1e-9:
            axes.annotate(
                f"1e{round(power)}", point, xytext=(5, 3), textcoords="offset points", fontsize=8
            )
    if sweep.corner:
        axes.plot(*points[sweep.curvature.argmax()], "o", color=RED, label="corner")
    axes.axvline(
        np.sqrt(sweep.data_size), color=GREY, linestyle="--", linewidth=1, label="noise alone"
    )
    axes.set(xlabel="misfit", ylabel="prior norm")
    axes.tick_params(which="minor", labelsize=7)
    axes.legend(frameon=False)
