"""The log-log chart of a pumping test's drawdown, with its derivative."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from aquifer_inverse.model.stresses import Well
from aquifer_inverse.report.panels import panel_grid
from aquifer_inverse.report.records import Curve, Record, rate_changes
from geobayes.arrays import Array
from geobayes.report.output import Chart
from geobayes.report.plots import BLUE, GREEN, log_scale

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_DIAGNOSTICS = 3
MAX_DOTS = 500  # of one series in the log-log chart
SMOOTHING = 0.3  # Bourdet's window to either side, in ln t


def bourdet_derivative(time: Array, drawdown: Array) -> Array:
    """ds / d ln t, in m, at each of these rising times (Bourdet, Ayoub and Pirard 1989).

    It weighs the slopes to the nearest points that lie `SMOOTHING` to either side. It is NaN where
    one side has none.
    """
    x = np.log(time)
    left = np.searchsorted(x, x - SMOOTHING, side="right") - 1
    right = np.searchsorted(x, x + SMOOTHING)
    (inner,) = np.nonzero((left >= 0) & (right < len(x)))
    before, after = x[inner] - x[left[inner]], x[right[inner]] - x[inner]
    rise_before = drawdown[inner] - drawdown[left[inner]]
    rise_after = drawdown[right[inner]] - drawdown[inner]
    slopes = np.full(len(x), np.nan)
    slopes[inner] = (rise_before * after / before + rise_after * before / after) / (before + after)
    return slopes


@dataclasses.dataclass(frozen=True)
class _Drawdown:
    """In m, against the time in d since pumping began. An injection's rise counts as one."""

    time: Array
    values: Array
    constant_until: float  # after the rate has changed, the derivative says nothing

    def draw(self, axes: Axes, style: str, colours: Sequence[str], **options: Any) -> None:
        early = self.time <= self.constant_until
        slopes = bourdet_derivative(self.time[early], self.values[early])
        for y, colour in zip((self.values, slopes), colours, strict=True):
            axes.plot(
                self.time[: len(y)], np.where(y > 0, y, np.nan), style, color=colour, **options
            )


def _pumping_test(
    record: Record, curve: Curve, wells: Sequence[Well]
) -> tuple[_Drawdown, _Drawdown] | None:
    """That of the readings and that of the model, if the record is of one."""
    times, sizes = rate_changes(wells, record.test)
    if not (len(times) and curve.drawdown.any()):
        return None
    began, sign = times[0], np.sign(sizes[0])
    observed = np.where(record.is_outlier, np.nan, record.observed)
    if record.quantity == "head":
        at_rest = curve.values + curve.drawdown
        if np.ptp(at_rest) > 0.05 * np.abs(curve.drawdown).max():  # rain or a river moves it too
            return None
        observed = np.interp(record.time, curve.time, at_rest) - observed
        if (is_before := (record.time <= began) & np.isfinite(observed)).any():
            observed -= observed[is_before].mean()  # the level that was read, not the model's
    constant = times[times > began].min(initial=np.inf) - began
    if np.sum((record.time > began) & (record.time - began <= constant)) < 4:
        return None

    def since(time: Array, values: Array) -> _Drawdown:
        kept = (time > began) & np.isfinite(values)
        time, values = time[kept] - began, sign * values[kept]
        if len(time) > MAX_DOTS:  # a logger's noise is averaged, 30 times a decade
            bins = np.unique(np.floor(30 * np.log10(time)), return_inverse=True)[1]
            time, values = (np.bincount(bins, a) / np.bincount(bins) for a in (time, values))
        return _Drawdown(time, values, constant)

    return since(record.time, observed), since(curve.time, curve.drawdown)


def diagnostic_charts(
    records: Sequence[Record], curves: Sequence[Curve], wells: Sequence[Well]
) -> list[Chart]:
    """The log-log chart, if there is a pumping test."""
    tests = [
        (record.title, *pair)
        for record, curve in zip(records, curves, strict=True)
        if (pair := _pumping_test(record, curve, wells)) and pair[1].values.max() > 0
    ]
    shown = sorted(tests, key=lambda test: -test[2].values.max())[:MAX_DIAGNOSTICS]

    def draw(figure: Figure) -> None:
        panels = panel_grid(figure, len(shown), len(shown))
        for axes, (title, read, model) in zip(panels, shown, strict=True):
            model.draw(axes, "-", (BLUE, GREEN), linewidth=1.1, zorder=3)
            read.draw(axes, ".", ("black", GREEN), markersize=4)
            log_scale(axes, "x", 6)
            log_scale(axes, "y", 6)
            peak = read.values.max(initial=model.values.max())
            axes.set_ylim(np.clip(axes.get_ylim()[0], peak / 1000, peak / 20), 2 * peak)
            axes.set_title(title, fontsize=9, parse_math=False, y=1)
            axes.set_xlabel("time since pumping began, d")
        panels[0].set_ylabel("drawdown and ds / d ln t, m")

    caption = (
        "Dots are readings, and lines the model alone. Green is Bourdet's derivative, until the "
        "rate first changes. It is level in radial flow, at Q / (4 π T). It falls with leakage or "
        "a river, dips with delayed yield, and doubles at a barrier."
    )
    caption += " These sensors have the most drawdown." * (len(tests) > len(shown))
    return [Chart("Drawdown and its derivative", caption, draw, 3.0)] if shown else []
