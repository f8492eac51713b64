"""A table of heads or drawdowns."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from aquifer_inverse.case.locations import Locations
from aquifer_inverse.case.readings import (
    QUANTITIES,
    as_drawdown,
    read_candidates,
    read_series,
    repeated_rows,
    require_one_reference,
)
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.site import Well
from geobayes import InputError
from geobayes.arrays import Indices, Mask
from geobayes.case.readings import Readings
from geobayes.io.tables.table import Table


@dataclass(frozen=True)
class Survey:
    readings: Readings
    rows: Sensors  # those of `placed`, read as heads
    placed: Indices  # the table's rows that have a place and a time, in order of time
    notes: list[str]

    @classmethod
    def of_readings(cls, case: AquiferCase, sites: Locations, wells: Sequence[Well]) -> Survey:
        keys, table = case.observations, read_series(case, sites)
        names = np.strings.lower(table.text("site"))
        for name in keys.skip_sites:
            if name.lower() not in names:
                raise InputError(f"{table.path}: has no site {name!r}. Remove it from skip_sites.")
        reasons = {
            "at skip_sites": np.isin(names, [name.lower() for name in keys.skip_sites]),
            "from before start": table.dated & (table.numbers("time") < 0),
        }
        if keys.zero_at_start:
            reasons["from before start"] = table.numbers("time") <= 0
        if keys.skip_pumped_wells:
            everywhere = Sensors.of(
                table.coordinates("x"), table.coordinates("y"), test=table.text("test")
            )
            inside = [np.zeros(len(table), bool), *map(everywhere.inside, wells)]
            reasons["in pumped wells"] = np.any(inside, axis=0)
        used = ~np.any(list(reasons.values()), axis=0)
        as_read = table
        if keys.zero_at_start:
            table = as_drawdown(table, reasons["at skip_sites"])
        # A steady case has no times, so a site's readings there may well be from different visits.
        if not case.aquifer.steady:
            used &= table.numbers("time") >= 0
            reasons["that repeat another"] = repeated_rows(as_read, used)
        require_one_reference(as_read, used, bool(case.start and case.start.tzinfo))
        return cls._of(table, case.aquifer.steady, reasons)

    @classmethod
    def of_candidates(cls, case: AquiferCase, sites: Locations) -> Survey:
        return cls._of(read_candidates(case, sites), case.aquifer.steady, {})

    @classmethod
    def _of(cls, table: Table, steady: bool, reasons: dict[str, Mask]) -> Survey:
        """`reasons` marks the rows that are left out."""
        x, y, test = table.coordinates("x"), table.coordinates("y"), table.text("test")
        time = np.zeros(len(table)) if steady else table.numbers("time")
        radius = np.nan_to_num(table.numbers("patch_radius"))
        left_out = np.any([np.zeros(len(table), bool), *reasons.values()], axis=0)
        notes = [f"{rows.sum()} rows {why}" for why, rows in reasons.items() if rows.any()]
        if left_out.all():
            raise InputError(f"{table.path}: no row is left, without {' and '.join(notes)}.")
        readings = Readings.of(table, QUANTITIES, np.column_stack([x, y]), time, test, left_out)
        is_complete = ~np.isnan(time + table.numbers("x") + table.numbers("y"))
        is_placed = (is_complete & ~left_out) | readings.has_reading
        for name, values in (("x", x), ("y", y), ("time", time)):
            table.require(~(np.isnan(values) & is_placed), name, "is missing. Fill it in")
        table.require(
            ~(time < 0) | left_out, "time", "is before the start. Count days from the first reading"
        )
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
        return cls(readings, rows, placed, [f"{table.path}: {n} are left out." for n in notes])

    @property
    def reads_heads(self) -> bool:
        """A table with no values yet asks for heads, unless it names drawdown alone."""
        readings = self.readings
        if len(readings.values):
            return "head" in readings.quantity
        return "head" in readings.table or "drawdown" not in readings.table

    @property
    def sensors(self) -> Sensors:
        """One for each reading."""
        return self.at_cells(self.readings.rows, self.readings.quantity)

    def at_cells(self, rows: Indices, quantity: NDArray[np.str_]) -> Sensors:
        """For these rows of the table, which must be among `placed`."""
        position = np.empty(len(self.readings.table), int)
        position[self.placed] = np.arange(len(self.placed))
        return self.pick(position[rows], quantity == "drawdown")

    @property
    def both_at_every_row(self) -> Sensors:
        """The head and then the drawdown, for each of `placed`."""
        count = len(self.placed)
        return self.pick(np.arange(count).repeat(2), np.tile([False, True], count))

    def pick(self, chosen: Indices, is_drawdown: Mask) -> Sensors:
        rows = self.rows
        return Sensors(
            rows.places[chosen],
            rows.time[chosen],
            is_drawdown,
            rows.test[chosen],
            rows.patch_radius[chosen],
            rows.river[chosen],
            functools.partial(_describe, self.readings.table, self.placed[chosen]),
        )


def _describe(table: Table, rows: Indices, datum: int) -> str:
    return f"{table.where(rows[datum])}: the sensor {table.text('site')[rows[datum]]}".rstrip()
