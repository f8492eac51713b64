"""Hydrographs, and which other charts of the readings go with them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import Well
from aquifer_inverse.report.diagnostic import diagnostic_charts
from aquifer_inverse.report.panels import label_time, panel_grid
from aquifer_inverse.report.records import Curve, Record, is_crowded_early, model_curves, records_of
from aquifer_inverse.report.residuals import chart_by_sensor, residual_chart
from geobayes.arrays import Array, Mask
from geobayes.report.output import Chart
from geobayes.report.plots import BLUE, GREY, on_clock, readings

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


MAX_HYDROGRAPHS = 16


def reading_charts(
    survey: Survey,
    table: Mapping[str, Any],
    model_at: Callable[[Sensors], Array],
    start: datetime | None,
    wells: Sequence[Well],
) -> list[Chart]:
    """All ranks of a group call this together.

    Args:
        survey: The readings, and the rows that are only predicted.
        table: The columns of predicted.csv.
        model_at: Solves the fitted model at other sensors. It is called once at most.
        start: The date of time 0, if it has one.
        wells: Their schedules say which readings are of a pumping test.
    """
    records = records_of(survey, table)
    read = [record for record in records if np.isfinite(record.observed).any()]
    if np.ptp(survey.rows.time) == 0:
        return [chart_by_sensor(read or records), *([residual_chart(read, start)] if read else [])]
    shown = _some_of(read or records)
    curves = model_curves(survey.rows, shown, model_at, wells)
    departs = any(map(_departs, shown, curves))
    charts = [_hydrographs(shown, curves, start, len(read or records), departs)]
    charts += diagnostic_charts(shown, curves, wells)
    alone = list(map(_model_alone, shown, curves)) if departs else []
    return charts + ([residual_chart(read, start, alone)] if read else [])


def _some_of(records: list[Record]) -> list[Record]:
    """From all along the list. Flows are few, and come last."""
    flows = [record for record in records if record.quantity == "flow"][: MAX_HYDROGRAPHS // 4]
    levels = [record for record in records if record.quantity != "flow"]
    count = min(len(levels), MAX_HYDROGRAPHS - len(flows))
    return [levels[round(i)] for i in np.linspace(0, len(levels) - 1, count)] + flows


def _hydrographs(
    records: Sequence[Record],
    curves: Sequence[Curve],
    start: datetime | None,
    total: int,
    departs: bool,
) -> Chart:
    count = len(records)
    columns = min(count, 4 if count > 9 else 3 if count != 4 else 2)
    lines, is_mixed = -(-count // columns), len({record.quantity for record in records}) > 1

    def draw(figure: Figure) -> None:
        for place, axes in enumerate(panel_grid(figure, count, columns)):
            record, curve = records[place], curves[place]
            is_log = start is None and curve.time[0] > 0 and is_crowded_early(record.time)
            _hydrograph(axes, record, curve, start, is_log, departs)
            label_time(axes, start, is_log, 3 + 6 // columns)
            axes.locator_params(axis="y", nbins=4)
            axes.set_title(record.title, fontsize=9, parse_math=False, y=1)
            axes.tick_params(labelsize=8)
            if place < count - columns:
                axes.set_xlabel("")
            if is_mixed or place % columns == 0:
                axes.set_ylabel(record.label)

    caption = "Dots are readings, and crosses outliers. " * bool(
        np.isfinite(records[0].observed).any()
    )
    if departs:
        caption += (
            "Grey lines are the model alone. Blue ones add what the data say of its errors, where "
            "there are readings."
        )
    else:
        caption += "Lines are the model."
    caption += " Bands are ±2 sd, without noise." * bool(np.isfinite(records[0].sd).any())
    caption += f" {count} of {total} are shown." * (count < total)
    return Chart("Hydrographs", caption, draw, 0.6 + (1.7 if lines > 1 else 2.4) * lines)


def _model_alone(record: Record, curve: Curve) -> Record:
    """With the model's own values as the fitted ones; NaN at times that the curve does not have."""
    values = np.interp(record.time, curve.time, curve.values)
    is_known = np.isin(record.time, curve.time)
    return dataclasses.replace(record, fitted=np.where(is_known, values, np.nan))


def _departs(record: Record, curve: Curve) -> bool:
    """Whether the best estimate is visibly not the model alone."""
    offsets = np.nan_to_num(record.fitted - _model_alone(record, curve).fitted)
    return bool(np.abs(offsets).max() > 0.005 * np.ptp(np.append(curve.values, record.fitted)))


def _hydrograph(
    axes: Axes, record: Record, curve: Curve, start: datetime | None, is_log: bool, departs: bool
) -> None:
    time, first = np.unique(np.append(record.time, curve.time), return_index=True)
    best = np.append(record.fitted, curve.values)[first]
    is_near = _is_near_readings(time, record.time, is_log)
    if departs:
        axes.plot(on_clock(curve.time, start), curve.values, color=GREY, linewidth=1)
        offsets = record.fitted - _model_alone(record, curve).fitted
        if np.isfinite(offsets).all():  # few readings; between them, follow the model's shape
            best = np.interp(time, curve.time, curve.values) + np.interp(time, record.time, offsets)
        else:
            best = np.interp(time, record.time, record.fitted)
        best[~is_near] = np.nan
    x, reach = on_clock(time, start), 2 * np.interp(time, record.time, record.sd)
    if np.isfinite(reach).any():
        reach[~is_near] = np.nan
        axes.fill_between(x, best - reach, best + reach, color=BLUE, alpha=0.22, linewidth=0)
    # Above the dots, which would hide it where a logger reads often.
    axes.plot(x, best, color=BLUE, linewidth=1.1, zorder=3)
    readings(axes, on_clock(record.time, start), record.observed, record.is_outlier)


def _is_near_readings(time: Array, read: Array, is_log: bool) -> Mask:
    """Elsewhere, as in a gap, neither the model's error nor its sd is known."""
    steps = np.diff(np.log(read) if is_log else read)
    usual = np.median(steps) if len(steps) else 0.0
    is_short = steps <= max(5 * usual, 0.03 * steps.sum())
    return np.pad(is_short, 1)[np.searchsorted(read, time)] | np.isin(time, read)
