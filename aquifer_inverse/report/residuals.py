"""The charts of all readings together: residuals, and observed against fitted."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from aquifer_inverse.report.panels import label_time, panel_grid
from aquifer_inverse.report.records import UNITS, Record, is_crowded_early
from geobayes.model_error.points import rms
from geobayes.report.output import Chart
from geobayes.report.plots import BLUE, GREY, band, legend, on_clock, readings

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def _by_quantity(records: Sequence[Record]) -> list[Record]:
    """All of each quantity, joined into one."""
    joined = []
    for name in UNITS:
        if own := [record for record in records if record.quantity == name]:
            arrays: dict[str, Any] = {
                key: np.concatenate([getattr(record, key) for record in own])
                for key, value in vars(own[0]).items()
                if isinstance(value, np.ndarray)
            }
            joined.append(dataclasses.replace(own[0], **arrays))
    return joined


def residual_chart(
    records: Sequence[Record], start: datetime | None, alone: Sequence[Record] = ()
) -> Chart:
    """`alone` has some of the `records` with the model's own values, if those differ."""
    joined = _by_quantity(records)
    in_time = any(np.ptp(whole.time) > 0 for whole in joined)

    def draw(figure: Figure) -> None:
        panels = panel_grid(figure, 2 * len(joined), 2)
        for left, right, whole in zip(panels[::2], panels[1::2], joined, strict=True):
            unit, residual = UNITS[whole.quantity], whole.observed - whole.fitted
            x = on_clock(whole.time, start) if in_time else whole.fitted
            for bare in (bare for bare in _by_quantity(alone) if bare.quantity == whole.quantity):
                seen = np.where(bare.is_outlier, np.nan, bare.observed)
                left.plot(on_clock(bare.time, start), seen - bare.fitted, "+", color=GREY, ms=4)
                right.plot(bare.fitted, seen, "+", color=GREY, ms=4)
            readings(left, x, residual, whole.is_outlier)
            left.axhline(0, color=BLUE, linewidth=1)
            left.set(xlabel=f"fitted {whole.label}" * (not in_time), ylabel=f"residual, {unit}")
            if in_time:
                is_log = start is None and is_crowded_early(np.sort(whole.time))
                label_time(left, start, is_log, 6)
            size = rms(residual[np.isfinite(residual) & ~whole.is_outlier])
            left.set_title(f"{whole.quantity}: RMS {size:.3g} {unit}", fontsize=9, y=1)
            ends = [np.nanmin(whole.fitted), np.nanmax(whole.fitted)]
            right.plot(ends, ends, color=BLUE, linewidth=1, zorder=3)
            readings(right, whole.fitted, whole.observed, whole.is_outlier)
            right.set(xlabel=f"fitted {whole.label}", ylabel=f"observed, {unit}")
            right.locator_params(nbins=5)
            left.locator_params(axis="y", nbins=5)

    caption = (
        "A residual is the reading less the fit, which includes any error that was learnt. They "
        "should scatter evenly about the line."
    )
    caption += " Grey marks are for the model alone, at some or all of the readings." * bool(alone)
    return Chart("Residuals", caption, draw, 0.3 + 2.5 * len(joined))


def chart_by_sensor(records: Sequence[Record]) -> Chart:
    """For readings that are all of one time."""
    joined = _by_quantity(records)

    def draw(figure: Figure) -> None:
        for place, whole in enumerate(joined, 1):
            axes, order = figure.add_subplot(1, len(joined), place), np.argsort(whole.fitted)
            x, fitted, reach = (
                np.arange(1, len(order) + 1).astype(float),
                whole.fitted[order],
                2 * whole.sd[order],
            )
            if np.isfinite(reach).any() and len(x) > 1:
                band(axes, x, fitted, fitted - reach, fitted + reach, "model")
            else:
                axes.plot(x, fitted, color=BLUE, label="model", marker="_" if len(x) == 1 else "")
            if np.isfinite(whole.observed).any():
                readings(axes, x, whole.observed[order], whole.is_outlier[order])
            axes.set(
                xlabel="sensors, from the lowest prediction to the highest", ylabel=whole.label
            )
            legend(axes)

    return Chart("Data and fit", "The band, if any, is the model's ±2 sd, without noise.", draw)
