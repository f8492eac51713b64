"""Each sensor's readings, and the model's curve through them, as the charts take them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aquifer_inverse.case.survey import Survey
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import Well, changes
from geobayes.arrays import Array, Indices, Mask
from geobayes.io.text import shorten
from geobayes.model_error.points import labels

# The model's curves take so many times: evenly spread, after changes of rate, and of readings.
EVEN_TIMES, LOG_TIMES, READ_TIMES = 120, 100, 100
MAX_RATE_CHANGES = 20  # a well with more is in production, and not under test
UNITS = {"head": "m", "drawdown": "m", "flow": "m³/d"}


@dataclasses.dataclass(frozen=True)
class Record:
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
        return f"{self.quantity}, {UNITS[self.quantity]}"


@dataclasses.dataclass(frozen=True)
class Curve:
    """The model alone, at the sensor of a record."""

    time: Array  # d
    values: Array
    drawdown: Array  # m; 0 for a flow


def records_of(survey: Survey, table: Mapping[str, Any]) -> list[Record]:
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
    observed = {name: source.numbers(name) for name in UNITS}
    is_outlier = np.zeros(len(source), bool)
    if any(f"predictive_sd_{name}" in table for name in UNITS):  # else the column is the user's
        is_outlier = np.array(table["outlier"]) == "1"

    records = []
    for own in np.split(np.argsort(sensor, kind="stable"), np.cumsum(np.bincount(sensor))[:-1]):
        (x, y), test, cells = rows.places[own[0]], str(rows.test[own[0]]), survey.placed[own]
        title = shorten(str(names[own[0]]) or f"({x:.8g}, {y:.8g})", 24)
        title += f", test {shorten(test, 12)}" if test else ""
        for name in ["flow"] if is_flow[own[0]] else levels:
            fitted, sd = table[f"predicted_{name}"], table.get(f"predicted_{name}_sd", unknown)
            figures = observed[name][cells], fitted[cells], sd[cells], is_outlier[cells]
            records.append(Record(name, title, test, own, rows.time[own], *figures))
    return records


def rate_changes(wells: Sequence[Well], test: str) -> tuple[Array, Array]:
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


def _curve_times(rows: Sensors, records: Sequence[Record], wells: Sequence[Well]) -> Array:
    """Evenly spread; and closer after each change of a test's rate, where heads move fastest."""
    read = np.unique(rows.time)
    begins = np.unique(
        np.concatenate([rate_changes(wells, test)[0] for test in {r.test for r in records}])
    )
    if is_crowded_early(read):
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


def model_curves(
    rows: Sensors,
    records: Sequence[Record],
    model_at: Callable[[Sensors], Array],
    wells: Sequence[Well],
) -> list[Curve]:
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
        curves.append(Curve(times[kept], values[kept], drawdown[kept]))
    return curves


def is_crowded_early(time: Array) -> bool:
    """Whether these rising times crowd toward the start, as in a test that is read by hand."""
    return bool(time[-1] > 50 * time[0] > 0 and np.median(time) < 0.3 * time[-1])
