"""A table of heads, drawdowns and flows."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from aquifer_inverse.case.boundaries import find_boundary
from aquifer_inverse.case.locations import Locations, screens
from aquifer_inverse.case.readings import (
    QUANTITIES,
    READ,
    as_drawdown,
    is_flow,
    read_candidates,
    read_series,
    repeated_rows,
    require_one_reference,
)
from aquifer_inverse.case.schema import AquiferCase
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.stresses import Well
from geobayes import InputError
from geobayes.arrays import Array, Indices, Mask
from geobayes.case.readings import Readings
from geobayes.errors import blaming
from geobayes.io.tables.table import Table


@dataclass(frozen=True)
class Survey:
    readings: Readings
    rows: Sensors  # those of `placed`, read as heads or as flows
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
            reasons["from before start"] |= (table.numbers("time") <= 0) & ~is_flow(table)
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
        return cls._of(table, case, reasons)

    @classmethod
    def of_candidates(cls, case: AquiferCase, sites: Locations) -> Survey:
        return cls._of(read_candidates(case, sites), case, {})

    @classmethod
    def _of(cls, table: Table, case: AquiferCase, reasons: dict[str, Mask]) -> Survey:
        """`reasons` marks the rows that are left out."""
        rivers, table = _rivers(table, case), _with_names(table)
        x, y, test = table.coordinates("x"), table.coordinates("y"), table.text("test")
        # A flow has no place, so it borrows a head's.
        has_place = ~np.isnan(x + y) & (rivers < 0)
        x, y = (
            np.where(rivers < 0, v, v[has_place].min() if has_place.any() else 0.0) for v in (x, y)
        )
        time = np.zeros(len(table)) if case.aquifer.steady else table.numbers("time")
        radius = np.nan_to_num(table.numbers("patch_radius"))
        left_out = np.any([np.zeros(len(table), bool), *reasons.values()], axis=0)
        notes = [f"{rows.sum()} rows {why}" for why, rows in reasons.items() if rows.any()]
        if left_out.all():
            raise InputError(f"{table.path}: no row is left, without {' and '.join(notes)}.")
        readings = _readings(table, np.column_stack([x, y]), time, rivers >= 0, left_out)
        is_complete = ~np.isnan(
            time + np.where(rivers < 0, table.numbers("x") + table.numbers("y"), 0)
        )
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
        top, bottom = screens(table).T
        rows = Sensors.of(
            x,
            y,
            time,
            test=test,
            patch_radius=radius,
            river=rivers,
            layer=table.text("layer"),
            screen_top=top,
            screen_bottom=bottom,
        ).take(placed)
        rows = replace(rows, describe=functools.partial(_describe, table, placed))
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
        """The head and then the drawdown, or the flow and the depletion, for each of `placed`."""
        count = len(self.placed)
        return self.pick(np.arange(count).repeat(2), np.tile([False, True], count))

    def pick(self, chosen: Indices, is_drawdown: Mask) -> Sensors:
        return replace(self.rows.take(chosen), is_drawdown=is_drawdown)


def _rivers(table: Table, case: AquiferCase) -> Indices:
    """The number of each row's boundary; or -1, if it is no flow."""
    rivers, flows, names = np.full(len(table), -1), is_flow(table), table.text("boundary")
    for quantity in QUANTITIES:
        complaint = "shares its row with a boundary's flow. Give each a row of its own"
        table.require(~flows | np.isnan(table.numbers(quantity)), quantity, complaint)
    for name in np.unique(names[flows]).tolist():
        rows = flows & (names == name)
        with blaming(f"{table.where(int(rows.argmax()))}: boundary"):
            rivers[rows] = find_boundary(case, name)
    return rivers


def _with_names(table: Table) -> Table:
    """Readings at one place are told apart by their sites, so those that need one get a name."""
    tops, bottoms = (
        (np.strings.mod("%g", depths) for depths in screens(table).T)
        if "screen_top" in table
        else ("", "")
    )
    depths = np.where(np.isnan(table.numbers("screen_top")), "", tops + " to " + bottoms + " m")
    labels = np.strings.strip(table.text("boundary") + table.text("layer") + " " + depths)
    sites = np.where(table.text("site") == "", labels, table.text("site"))
    return table.with_columns(site=sites) if len(np.unique(labels)) > 1 else table


def _readings(table: Table, places: Array, times: Array, flows: Mask, left_out: Mask) -> Readings:
    readings = Readings.of(table, READ, places, times, table.text("test"), left_out)
    # Each row is a flow's or a head's, so the other's cell is not missing.
    cells = np.where(flows, "flow" in table, sum(name in table for name in QUANTITIES))
    readings = replace(readings, dropped=int(cells[~left_out].sum()) - len(readings.values))
    is_read = readings.quantity == "flow"
    if is_read.any() and "sigma_flow" not in table:
        raise InputError(f"{table.path}: flow has no uncertainty. Add a column named sigma_flow.")
    return replace(readings, apart=("flow",)) if is_read.any() and not is_read.all() else readings


def _describe(table: Table, rows: Indices, datum: int) -> str:
    return f"{table.where(rows[datum])}: the sensor {table.text('site')[rows[datum]]}".rstrip()
