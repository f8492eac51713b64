"""Surface velocities: where they are read, and what was measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.case.readings import Readings
from geobayes.errors import InputError
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FileFormat
from geobayes.io.tables.table import Table
from icesheet_inverse.case.velocity_maps import along_flowline, on_map_axes
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.footprint import Grid
from icesheet_inverse.model.sensors import HORIZONTAL, QUANTITIES, Sensors

# A sensor may lie this far past an end, as a share of the length, as rounded positions do.
_END_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Survey:
    """A table of surface velocities. `Survey.read` makes one.

    Attributes:
        readings: Their `values` in m/a, and their noise, as `white_noise()`.
        sensors: An entry for each reading.
        places: x, or x and y, of every row, in m; NaN for one that is off the ice and unread.
        notes: What the user should know of how the table was taken.
        off_the_ice: How many readings were dropped for lying there.
    """

    readings: Readings
    sensors: Sensors
    places: Array
    notes: list[str]
    off_the_ice: int = 0

    @classmethod
    def read(
        cls, source: str | Path | FileFormat, ice: IceBody, frame: Frame | None = None
    ) -> Survey:
        """Reads a table, and checks that its readings lie on the ice.

        Args:
            source: A table of x, and in 3-D y, in m; of any of vx, vy, vz and speed, in m/a; and
                of sigma. Beside a flowline that is on the map, one with y has map coordinates.
            ice: A Section or a Volume.
            frame: The map onto which longitudes and latitudes are projected.

        Returns:
            The survey, with one reading for each value in the table.
        """
        frame = frame or Frame()
        return cls.of(read_table(source, frame, ice), ice, frame)

    @classmethod
    def of(
        cls, table: Table, ice: IceBody, frame: Frame, holds: Callable[[Array], Mask] | None = None
    ) -> Survey:
        """With `holds`, which says whether places have ice, readings elsewhere are dropped."""
        axes, quantities = ice.footprint.names, [*ice.velocity_names, "speed"]
        table, notes = (
            along_flowline(table, ice, frame) if len(axes) == 1 else (on_map_axes(table, frame), [])
        )
        given = np.column_stack([table.coordinates(axis) for axis in axes])
        is_blank = np.isnan([table.numbers(axis) for axis in axes]).any(axis=0)
        is_off, zeros = np.zeros(len(given), bool), np.zeros(len(given))
        if holds:
            is_placed = ~is_blank & np.isfinite(given).all(axis=1)
            is_off[is_placed] = ~holds(given[is_placed])
            given[is_placed & ~is_off] = onto_outline(given[is_placed & ~is_off], ice)
        readings = Readings.of(table, quantities, given, zeros, zeros, is_off)
        if "speed" in table:
            table.require(~(table.numbers("speed") < 0), "speed", "is negative. Name the column vx")
        dropped = sum(int(np.isfinite(table.numbers(name)[is_off]).sum()) for name in quantities)
        if is_off.any() and (is_off | is_blank).all():
            raise InputError(f"{table.path}: has no place on the ice. Check crs, and x and y.")
        if dropped:
            notes.append(f"{table.path}: {dropped} readings lie outside the ice, and are dropped.")

        low, high = ice.footprint.bounds
        places = np.clip(given, low, high)
        inside = np.abs(given - places) <= _END_TOLERANCE * (high - low)
        for axis, first, last, within in zip(axes, low, high, inside.T, strict=True):
            is_missing = np.isnan(table.coordinates(axis)) & readings.has_reading
            table.require(~is_missing, axis, "is missing. Fill it in, or remove the row")
            table.require(
                within | is_off | (is_blank & ~readings.has_reading),
                axis,
                f"is not on the ice, which runs from {axis} = {first:.10g} to {last:.10g} m. "
                "Correct it, or remove the row",
            )
        on_ice = inside.all(axis=1) & ~is_off
        on_ice[on_ice] = ice.has_ice(places[on_ice])
        table.require(
            on_ice | ~readings.has_reading, "x", "is on bare ground, at its y. Remove the row"
        )
        places[~on_ice] = np.nan
        sensors = Sensors.at(places[readings.rows], readings.quantity)
        return cls(readings, sensors, places, notes, dropped)

    def speeds(self, values: Array, used: Mask | bool = True) -> tuple[Array, Array]:
        """From a value for each reading: the places that have horizontal ones, and their speeds."""
        quantity = self.readings.quantity
        chosen = used & np.isin(quantity, HORIZONTAL)
        rows, row = np.unique(self.readings.rows[chosen], return_inverse=True)
        is_speed, squares = quantity[chosen] == "speed", values[chosen] ** 2
        of_speed, of_parts = (np.bincount(row, squares * kind) for kind in (is_speed, ~is_speed))
        return self.places[rows], np.sqrt(np.where(of_speed > 0, of_speed, of_parts))

    def speed_at(self, x: float, reach: float) -> float | None:
        """Along a flowline: that of the readings nearest to x, if they are within reach."""
        is_along = np.isin(self.sensors.quantity, ["vx", "speed"])
        distance = np.where(is_along, np.abs(self.sensors.x - x), np.inf)
        if not distance.min(initial=np.inf) <= reach:
            return None
        return float(self.readings.values[distance == distance.min()].mean())


def read_table(source: str | Path | FileFormat, frame: Frame, ice: IceBody | None = None) -> Table:
    """With the columns that a survey of this ice may have; by default, one of 3-D ice."""
    axes = ice.footprint.names if ice else ("x", "y")
    is_map = ice is None or ice.track is not None or len(axes) == 2
    names = [name for name in QUANTITIES if is_map or name != "vy"]
    units = dict.fromkeys("xy" if is_map else axes, "m") | {"sigma": "m/a"}
    units |= {prefix + name: "m/a" for name in names for prefix in ("", "sigma_")}
    return Table.read(source, units, axes, frame=frame)


def onto_outline(places: Array, ice: IceBody) -> Array:
    """Cells follow an outline only closely, so a place on the ice may lie just off them."""
    if isinstance(ice.footprint, Grid):
        return places
    nearest = ice.footprint.interpolation(places) @ ice.footprint.points
    return np.where(ice.has_ice(places)[:, None], places, nearest)
