"""Pumping rates and river stages, from tables of time series."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime

import numpy as np

from aquifer_inverse.schema import MAX_SCHEDULE
from geobayes import InputError
from geobayes.app.case import blaming
from geobayes.app.crs import Frame
from geobayes.app.fields import FieldTable, read_values
from geobayes.app.keys import DataFile
from geobayes.app.rasters import is_raster
from geobayes.app.tables import TEXT, Table
from geobayes.app.text import find_name


@dataclass(frozen=True)
class RateTable:
    """The rates of one well; or of several, by a column of their names."""

    table: Table

    @classmethod
    def read(cls, source: DataFile, start: datetime | None) -> RateTable:
        units = {"site": TEXT, "time": "d", "rate": "m3/d"}
        return cls(Table.read(source, units, ["time", "rate"], start=start))

    def of(self, well: str) -> list[list[float]]:
        table = self.table
        if "site" in table:
            with blaming(table.path):
                name = find_name(well, np.unique(table.text("site")).tolist(), "well")
            table = table.subset(table.text("site") == name)
        table.require(
            (table.complete("time") >= 0) | (table.complete("rate") == 0),
            "rate",
            "is from before the start. Move start back to when pumping began",
        )
        return _steps(table, "rate")


def level_series(
    field: FieldTable, kind: str, start: datetime | None, frame: Frame
) -> list[list[float]] | None:
    """A boundary's table as a schedule, if it goes by time and not by place."""
    if field.file is None or is_raster(field.file):
        return None
    names = [kind, "stage"] if kind == "river" else [kind]
    table, column = read_values(field, names, {"time": "d", "x": "m", "y": "m"}, [], frame, start)
    return _steps(table, column) if "time" in table and "x" not in table else None


def _steps(table: Table, column: str) -> list[list[float]]:
    """Each value holds until the next. The last one from before the start holds at time 0."""
    table = table.subset(np.argsort(table.complete("time"), kind="stable"))
    times, values = table.complete("time"), table.complete(column)
    is_change = np.diff(values, prepend=np.nan) != 0
    table.require(
        (np.diff(times, prepend=-np.inf) > 0) | ~is_change,
        column,
        "contradicts a row of the same time. Keep the value that holds from then on",
    )
    first = max(int(np.searchsorted(times, 0, side="right")) - 1, 0)
    is_change[: first + 1] = np.arange(first + 1) == first
    if is_change.sum() > MAX_SCHEDULE:
        raise InputError(
            f"{table.path}: {column} changes over {MAX_SCHEDULE} times. Average it in time."
        )
    return np.column_stack([np.maximum(times, 0), values])[is_change].tolist()
