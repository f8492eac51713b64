"""A table of heads or drawdowns."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from aquifer_inverse.sensors import Sensors
from geobayes.app.readings import Readings
from geobayes.app.tables import TEXT, Table
from geobayes.arrays import Indices, Mask

QUANTITIES = ("head", "drawdown")
_LENGTHS = ("x", "y", "patch_radius", *QUANTITIES, "sigma", "sigma_head", "sigma_drawdown")
_UNITS = {"site": TEXT, "test": TEXT, "time": "d"} | dict.fromkeys(_LENGTHS, "m")


@dataclass(frozen=True)
class Survey:
    readings: Readings
    rows: Sensors  # those of `placed`, read as heads
    placed: Indices  # the table's rows that have a place and a time, in order of time

    @classmethod
    def read(cls, path: str | Path, *, steady: bool = False) -> Survey:
        table = Table.read(path, _UNITS, ["x", "y"] if steady else ["x", "y", "time"])
        x = table.coordinates("x")
        y = table.coordinates("y")
        test = table.text("test")
        time = np.zeros(len(table)) if steady else table.numbers("time")
        radius = (
            np.nan_to_num(table.numbers("patch_radius"))
            if "patch_radius" in table
            else np.zeros(len(table))
        )
        readings = Readings.of(table, QUANTITIES, np.column_stack([x, y]), time, test)
        is_placed = ~np.isnan(time + table.numbers("x") + table.numbers("y")) | readings.has_reading
        for name, values in (("x", x), ("y", y), ("time", time)):
            table.require(~(np.isnan(values) & is_placed), name, "is missing. Fill it in")
        table.require(~(time < 0), "time", "is before the start. Count days from the first reading")
        table.require(radius >= 0, "patch_radius", "is negative. Correct it")
        table.require(
            np.broadcast_to(is_placed.any(), len(table)),
            "x",
            "belongs to no complete row. Give x, y and time",
        )
        placed = np.flatnonzero(is_placed)[np.argsort(time[is_placed], kind="stable")]
        rows = Sensors.of(
            x[placed], y[placed], time[placed], test=test[placed], patch_radius=radius[placed]
        )
        return cls(readings, rows, placed)

    @property
    def sensors(self) -> Sensors:
        """One for each reading."""
        position = np.empty(len(self.readings.table), int)
        position[self.placed] = np.arange(len(self.placed))
        return self.pick(position[self.readings.rows], self.readings.quantity == "drawdown")

    @property
    def both_at_every_row(self) -> Sensors:
        """The head and then the drawdown, for each of `placed`."""
        count = len(self.placed)
        return self.pick(np.arange(count).repeat(2), np.tile([False, True], count))

    def pick(self, chosen: Indices, is_drawdown: Mask) -> Sensors:
        rows = self.rows
        table = self.readings.table
        sites = self.readings.table.text("site")

        def describe(datum: int) -> str:
            row = self.placed[chosen[datum]]
            return f"{table.where(row)}: the sensor {sites[row]}".rstrip()

        return Sensors(
            rows.places[chosen],
            rows.time[chosen],
            is_drawdown,
            rows.test[chosen],
            rows.patch_radius[chosen],
            rows.river[chosen],
            describe,
        )
