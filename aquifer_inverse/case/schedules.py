"""Pumping rates, river stages and weather, from tables of time series."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np

from aquifer_inverse.case import months
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.case.stress_keys import MAX_SCHEDULE
from geobayes import InputError
from geobayes.arrays import Indices
from geobayes.case.field_tables import read_values
from geobayes.errors import blaming
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.sources import DataFile, FieldTable
from geobayes.io.tables.headers import TEXT
from geobayes.io.tables.table import Table
from geobayes.io.text import find_name, plain

RECORD = 300  # rows, from which a table of weather is a record and not a scenario
MAX_WARM_UP = 3650.0  # d of weather from before the start
_OTHER_NAMES = {
    "recharge": ["precipitation", "rainfall", "rain"],
    "evaporation": ["evapotranspiration", "evap", "pet", "et"],
}


@dataclass(frozen=True)
class RateTable:
    """The rates of one well; or of several, by a column of their names."""

    table: Table
    start: datetime | None

    @classmethod
    def read(cls, source: DataFile, start: datetime | None) -> RateTable:
        columns = {"site": TEXT, "time": "d", "rate": "m3/d"}
        return cls(Table.read(source, columns, ["time", "rate"], start=start), start)

    @cached_property
    def _rows(self) -> dict[str, Indices]:
        """Of each well."""
        names, which = np.unique(self.table.text("site"), return_inverse=True)
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
        return dict(zip(names.tolist(), groups, strict=True))

    def of(self, well: str) -> list[list[float]]:
        """Pairs of a time in days, and the rate from then on in m3/d."""
        table = self.table
        if "site" in table:
            with blaming(table.path):
                table = table.subset(self._rows[find_name(well, self._rows, "well")])
        table.require(
            (table.complete("time") >= 0) | (table.complete("rate") == 0),
            "rate",
            "is from before the start. Move start back to when pumping began",
        )
        return _steps(table, "rate", self.start)


def level_series(
    field: FieldTable, names: list[str], start: datetime | None, frame: Frame
) -> list[list[float]] | None:
    """A boundary's table as a schedule, if it goes by time and not by place."""
    found = _time_series(field, names, start, frame)
    return _steps(*found, start) if found else None


def weather_series(
    field: FieldTable, name: str, case: AquiferCase, frame: Frame, end: float
) -> list[list[float]] | None:
    """Likewise of recharge or evaporation, up to the time `end`, with its rows from before time 0.

    One day's weather says nothing of the days that a long record lacks, so there its mean holds.
    """
    if not (found := _time_series(field, [*_OTHER_NAMES[name], name], case.start, frame)):
        return None
    table, column = found
    if (is_blank := np.isnan(table.numbers(column))).sum() < len(table) - RECORD:
        table = table.subset(~is_blank)
    if column in _OTHER_NAMES["recharge"] or plain(field.column or "") in _OTHER_NAMES["recharge"]:
        table.require(
            ~(table.numbers(column) < 0), column, "is negative rain. List it in fill_values"
        )
    interval = np.median(np.diff(np.unique(table.complete("time")))) if len(table) > 1 else 0.0
    if case.aquifer.weather_dates == "end":
        times, which = np.unique(table.complete("time"), return_inverse=True)
        starts = np.append(times[0] - interval, times[:-1])
        if len(times) >= RECORD:  # the row after a gap is for its own interval alone
            starts = np.where(times - starts > 1.5 * interval, times - interval, starts)
        table = table.with_columns(time=starts[which])
    times, steps = (
        np.unique(table.complete("time")),
        _steps(table, column, case.start, -MAX_WARM_UP),
    )
    if len(times) < RECORD:
        return steps

    begins, values = np.transpose(steps)
    times = times[times >= begins[0]] if times[-1] >= begins[0] else begins[:1]
    values = values[np.searchsorted(begins, times, "right") - 1]
    gaps = np.diff(times, append=np.inf) - interval
    mean, is_lacking = values.mean(), gaps > interval / 2
    fills = np.append(times[0] - interval, times[is_lacking] + interval)
    missed = np.minimum(gaps, end - times - interval)[is_lacking].clip(0).sum() + max(times[0], 0)
    intake.remark(
        table.path,
        f"{name} is taken at its mean of {mean:.3g} m/d before its first row"
        + f", and for {missed:.0f} d of the run that have no row" * bool(missed >= 1)
        + ".",
    )
    whole = np.column_stack([np.append(times, fills), np.append(values, np.full(len(fills), mean))])
    return whole[np.argsort(whole[:, 0])].tolist()


def _time_series(
    field: FieldTable, names: list[str], start: datetime | None, frame: Frame
) -> tuple[Table, str] | None:
    if field.file is None or is_raster(field.file):
        return None
    table, column = read_values(field, names, {"time": "d", "x": "m", "y": "m"}, [], frame, start)
    return (table, column) if "time" in table and "x" not in table else None


def _steps(
    table: Table, column: str, start: datetime | None, earliest: float = 0.0
) -> list[list[float]]:
    """Each value holds until the next. The last one from before the `earliest` time holds then."""
    table = table.subset(np.argsort(table.complete("time"), kind="stable"))
    times, values = table.complete("time"), table.complete(column)
    is_later = np.diff(times, prepend=-np.inf) > 0
    if (is_at_odds := ~is_later & (np.diff(values, prepend=np.nan) != 0)).any():
        row = int(is_at_odds.argmax())
        raise InputError(
            f"{table.where(row)}: {column} = {table.quote(column, row)} contradicts a row of the "
            f"same time, {table.where(row - 1)}. Keep the value that holds from then on."
        )
    times, values = times[is_later], values[is_later]
    if months.is_per_month(table.units.get(column)):
        if table.dated and start:
            times, values = months.by_calendar(times, values, start)
            intake.remark(table.path, f"{column} is for the month that starts on each row's date.")
        else:
            days = months.MEAN_MONTH
            intake.remark(table.path, f"has no dates, so a month is taken as {days:g} days.")
    is_change = np.diff(values, prepend=np.nan) != 0
    first = max(int(np.searchsorted(times, earliest, side="right")) - 1, 0)
    is_change[: first + 1] = np.arange(first + 1) == first
    if is_change.sum() > MAX_SCHEDULE:
        raise InputError(
            f"{table.path}: {column} changes over {MAX_SCHEDULE} times. Average it in time."
        )
    return np.column_stack([np.maximum(times, earliest), values])[is_change].tolist()
