"""The charts of readings against the model: hydrographs, the log-log plot, and residuals."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any

import numpy as np

from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import Well, changes
from geobayes.arrays import Array, Indices, Mask
from geobayes.io.text import shorten
from geobayes.model_error.points import labels, rms
from geobayes.report.output import Chart
from geobayes.report.plots import (
    BLUE,
    GREEN,
    GREY,
    band,
    legend,
    log_scale,
    on_clock,
    readings,
    time_axis,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_HYDROGRAPHS, MAX_DIAGNOSTICS = 16, 3
# The model's curves take so many times: evenly spread, after changes of rate, and of readings.
EVEN_TIMES, LOG_TIMES, READ_TIMES = 120, 100, 100
MAX_DOTS = 500  # of one series in the log-log chart
MAX_RATE_CHANGES = 20  # a well with more is in production, and not under test
SMOOTHING = 0.3  # Bourdet's window to either side, in ln t
_UNITS = {"head": "m", "drawdown": "m", "flow": "m³/d"}


@dataclasses.dataclass(frozen=True)
class _Record:
    """One quantity at one sensor in one test. Arrays go by its rows, in order of time."""

    quantity: str
    title: str
    test: str
    sensors: Indices  # among the survey's `rows`
    time: Array  # d
    observed: Array  # NaN where nothing is read
    fitted: Array  # the best estimate, with what the data say of the model's errors
    sd: Array  # of that; NaN in a forward run
    is_outlier: Mask

    @property
    def label(self) -> str:
        return f"{self.quantity}, {_UNITS[self.quantity]}"


@dataclasses.dataclass(frozen=True)
class _Curve:
    """The model alone, at the sensor of a record."""

    time: Array  # d
    values: Array
    drawdown: Array  # m; 0 for a flow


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
    records = _records(survey, table)
    read = [record for record in records if np.isfinite(record.observed).any()]
    if np.ptp(survey.rows.time) == 0:
        return [_by_sensor(read or records), *([_residuals(read, start)] if read else [])]
    shown = _some_of(read or records)
    curves = _solve(survey.rows, shown, model_at, wells)
    departs = any(map(_departs, shown, curves))
    charts = [_hydrographs(shown, curves, start, len(read or records), departs)]
    charts += _diagnostics(shown, curves, wells)
    alone = list(map(_model_alone, shown, curves)) if departs else []
    return charts + ([_residuals(read, start, alone)] if read else [])


def _records(survey: Survey, table: Mapping[str, Any]) -> list[_Record]:
    source, rows = survey.readings.table, survey.rows
    is_flow, unknown = rows.river >= 0, np.full(len(source), np.nan)
    names = np.where(is_flow, *(source.text(key)[survey.placed] for key in ("boundary", "site")))
    levels = (
        [name for name in ("head", "drawdown") if name in survey.readings.quantity]
        or [name for name in ("head", "drawdown") if name in source]
        or ["drawdown" if np.nan_to_num(table["predicted_drawdown"]).any() else "head"]
    )
    # Rows are of one sensor if they differ in nothing but their time.
    columns = [rows.test, names]
    for key, values in vars(rows).items():
        if key != "time" and isinstance(values, np.ndarray):
            columns += list(values.reshape(len(names), -1).T)
    sensor = labels(*(np.unique(column, return_inverse=True)[1] for column in columns))
    observed = {name: source.numbers(name) for name in _UNITS}
    is_outlier = np.zeros(len(source), bool)
    if any(f"predictive_sd_{name}" in table for name in _UNITS):  # else the column is the user's
        is_outlier = np.array(table["outlier"]) == "1"

    records = []
    for own in np.split(np.argsort(sensor, kind="stable"), np.cumsum(np.bincount(sensor))[:-1]):
        (x, y), test, cells = rows.places[own[0]], str(rows.test[own[0]]), survey.placed[own]
        title = shorten(str(names[own[0]]) or f"({x:.8g}, {y:.8g})", 24)
        title += f", test {shorten(test, 12)}" if test else ""
        for name in ["flow"] if is_flow[own[0]] else levels:
            fitted, sd = table[f"predicted_{name}"], table.get(f"predicted_{name}_sd", unknown)
            figures = observed[name][cells], fitted[cells], sd[cells], is_outlier[cells]
            records.append(_Record(name, title, test, own, rows.time[own], *figures))
    return records


def _some_of(records: list[_Record]) -> list[_Record]:
    """From all along the list. Flows are few, and come last."""
    flows = [record for record in records if record.quantity == "flow"][: MAX_HYDROGRAPHS // 4]
    levels = [record for record in records if record.quantity != "flow"]
    count = min(len(levels), MAX_HYDROGRAPHS - len(flows))
    return [levels[round(i)] for i in np.linspace(0, len(levels) - 1, count)] + flows


def _rate_changes(wells: Sequence[Well], test: str) -> tuple[Array, Array]:
    """The times in d at which pumping changes in a test, in order; and by how much, in m³/d."""
    steps = [
        (time, size)
        for well in wells
        if well.test in (None, test) or not test
        for time, size in list(zip(*changes(well.rate), strict=True))[well.before_start :]
        if size
    ]
    times, sizes = np.reshape(sorted(steps), (-1, 2)).T
    return (times, sizes) if len(times) <= MAX_RATE_CHANGES else (times[:0], sizes[:0])


def _curve_times(rows: Sensors, records: Sequence[_Record], wells: Sequence[Well]) -> Array:
    """Evenly spread; and closer after each change of a test's rate, where heads move fastest."""
    read = np.unique(rows.time)
    begins = np.unique(
        np.concatenate([_rate_changes(wells, test)[0] for test in {r.test for r in records}])
    )
    if _is_logarithmic(read):
        begins = np.union1d(begins, [0.0])
    begins = begins[begins < read[-1]]
    times = [np.linspace(read[0], read[-1], EVEN_TIMES), begins]
    for begin, end in zip(begins, [*begins[1:], read[-1]], strict=False):
        # No sooner than a reading, since the mesh and the time steps were chosen for those.
        soonest = min(read[read > begin][0], end) - begin
        times.append(begin + np.geomspace(soonest, end - begin, LOG_TIMES // len(begins) + 1))
    # At the readings' own times, the best estimate can be compared with the model alone.
    times += [_thinned(read, READ_TIMES), *(_thinned(record.time, 5) for record in records)]
    return np.unique(np.concatenate(times).clip(read[0], read[-1]))


def _thinned(values: Array, count: int) -> Array:
    return values[np.linspace(0, len(values) - 1, count).round().astype(int)]


def _solve(
    rows: Sensors,
    records: Sequence[_Record],
    model_at: Callable[[Sensors], Array],
    wells: Sequence[Well],
) -> list[_Curve]:
    """Each record's, for as long as its test is read."""
    times = _curve_times(rows, records, wells)
    heads = [record for record in records if record.quantity == "head"]  # their drawdown too
    first = [record.sensors[0] for record in (*records, *heads)]
    is_drawdown = [record.quantity == "drawdown" for record in records] + [True] * len(heads)
    sensors = dataclasses.replace(
        rows.take(np.tile(first, len(times))),
        time=times.repeat(len(first)),
        is_drawdown=np.tile(is_drawdown, len(times)),
    )
    solved = model_at(sensors).reshape(len(times), -1).T
    curves, of_heads = [], iter(solved[len(records) :])
    for record, values in zip(records, solved, strict=False):
        is_drawn_down = record.quantity == "drawdown"
        drawdown = next(of_heads) if record.quantity == "head" else values * is_drawn_down
        span = rows.time[rows.test == record.test]
        kept = (times >= span.min()) & (times <= span.max())
        curves.append(_Curve(times[kept], values[kept], drawdown[kept]))
    return curves


def _is_logarithmic(time: Array) -> bool:
    """Whether these rising times crowd toward the start, as in a test that is read by hand."""
    return bool(time[-1] > 50 * time[0] > 0 and np.median(time) < 0.3 * time[-1])


def _grid(figure: Figure, count: int, columns: int) -> list[Axes]:
    """With fixed margins: a layout engine would take as long as the drawing."""
    lines, height = -(-count // columns), figure.get_figheight()
    figure.set_layout_engine(None)
    figure.subplots_adjust(0.1, 0.5 / height, 0.97, 1 - 0.3 / height, 0.1 * columns + 0.1, 0.55)
    return [figure.add_subplot(lines, columns, place + 1) for place in range(count)]


def _time_axis(axes: Axes, start: datetime | None, is_logarithmic: bool, ticks: int) -> None:
    time_axis(axes, start, ticks)
    if is_logarithmic:
        log_scale(axes, "x", ticks)


def _hydrographs(
    records: Sequence[_Record],
    curves: Sequence[_Curve],
    start: datetime | None,
    total: int,
    departs: bool,
) -> Chart:
    count = len(records)
    columns = min(count, 4 if count > 9 else 3 if count != 4 else 2)
    lines, is_mixed = -(-count // columns), len({record.quantity for record in records}) > 1

    def draw(figure: Figure) -> None:
        for place, axes in enumerate(_grid(figure, count, columns)):
            record, curve = records[place], curves[place]
            is_log = start is None and curve.time[0] > 0 and _is_logarithmic(record.time)
            _hydrograph(axes, record, curve, start, is_log, departs)
            _time_axis(axes, start, is_log, 3 + 6 // columns)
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


def _model_alone(record: _Record, curve: _Curve) -> _Record:
    """With the model's own values as the fitted ones; NaN at times that the curve does not have."""
    values = np.interp(record.time, curve.time, curve.values)
    is_known = np.isin(record.time, curve.time)
    return dataclasses.replace(record, fitted=np.where(is_known, values, np.nan))


def _departs(record: _Record, curve: _Curve) -> bool:
    """Whether the best estimate is visibly not the model alone."""
    offsets = np.nan_to_num(record.fitted - _model_alone(record, curve).fitted)
    return bool(np.abs(offsets).max() > 0.005 * np.ptp(np.append(curve.values, record.fitted)))


def _hydrograph(
    axes: Axes, record: _Record, curve: _Curve, start: datetime | None, is_log: bool, departs: bool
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
    record: _Record, curve: _Curve, wells: Sequence[Well]
) -> tuple[_Drawdown, _Drawdown] | None:
    """That of the readings and that of the model, if the record is of one."""
    times, sizes = _rate_changes(wells, record.test)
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


def _diagnostics(
    records: Sequence[_Record], curves: Sequence[_Curve], wells: Sequence[Well]
) -> list[Chart]:
    """The log-log chart, if there is a pumping test."""
    tests = [
        (record.title, *pair)
        for record, curve in zip(records, curves, strict=True)
        if (pair := _pumping_test(record, curve, wells)) and pair[1].values.max() > 0
    ]
    shown = sorted(tests, key=lambda test: -test[2].values.max())[:MAX_DIAGNOSTICS]

    def draw(figure: Figure) -> None:
        panels = _grid(figure, len(shown), len(shown))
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


def _by_quantity(records: Sequence[_Record]) -> list[_Record]:
    """All of each quantity, joined into one."""
    joined = []
    for name in _UNITS:
        if own := [record for record in records if record.quantity == name]:
            arrays: dict[str, Any] = {
                key: np.concatenate([getattr(record, key) for record in own])
                for key, value in vars(own[0]).items()
                if isinstance(value, np.ndarray)
            }
            joined.append(dataclasses.replace(own[0], **arrays))
    return joined


def _residuals(
    records: Sequence[_Record], start: datetime | None, alone: Sequence[_Record] = ()
) -> Chart:
    """`alone` has some of the `records` with the model's own values, if those differ."""
    joined = _by_quantity(records)
    in_time = any(np.ptp(whole.time) > 0 for whole in joined)

    def draw(figure: Figure) -> None:
        panels = _grid(figure, 2 * len(joined), 2)
        for left, right, whole in zip(panels[::2], panels[1::2], joined, strict=True):
            unit, residual = _UNITS[whole.quantity], whole.observed - whole.fitted
            x = on_clock(whole.time, start) if in_time else whole.fitted
            for bare in (bare for bare in _by_quantity(alone) if bare.quantity == whole.quantity):
                seen = np.where(bare.is_outlier, np.nan, bare.observed)
                left.plot(on_clock(bare.time, start), seen - bare.fitted, "+", color=GREY, ms=4)
                right.plot(bare.fitted, seen, "+", color=GREY, ms=4)
            readings(left, x, residual, whole.is_outlier)
            left.axhline(0, color=BLUE, linewidth=1)
            left.set(xlabel=f"fitted {whole.label}" * (not in_time), ylabel=f"residual, {unit}")
            if in_time:
                is_log = start is None and _is_logarithmic(np.sort(whole.time))
                _time_axis(left, start, is_log, 6)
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


def _by_sensor(records: Sequence[_Record]) -> Chart:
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
