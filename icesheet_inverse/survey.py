"""Surface velocities: where they are read, and what was measured."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes import InputError
from geobayes.app.crs import Frame
from geobayes.app.keys import FileFormat
from geobayes.app.readings import Readings
from geobayes.app.tables import Table
from geobayes.arrays import Array
from icesheet_inverse.body import IceBody
from icesheet_inverse.footprint import Footprint
from icesheet_inverse.velocity_maps import onto_ice

QUANTITIES = ("vx", "vy", "vz", "speed")
# A sensor may lie this far past an end, as a share of the length, as rounded positions do.
_END_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Sensors:
    """One output each. On a Volume they have a y too.

    At the surface: "vx", "vy", "vz", or the horizontal "speed". For predictions, which reach to
    `x_end` and `y_end`: the mean "basal_drag", and the "flux" along the axis on which a gate has no
    width.
    """

    x: Array
    quantity: NDArray[np.str_]
    x_end: Array | None = None
    y: Array | None = None
    y_end: Array | None = None

    def __post_init__(self) -> None:
        known = [*QUANTITIES, "flux", "basal_drag"]
        if self.y is None:
            known.remove("vy")
        if np.shape(self.x) != np.shape(self.quantity) or not np.isin(self.quantity, known).all():
            raise InputError(f"Each sensor needs an x, and a quantity among {known}.")

    @classmethod
    def at(cls, places: Array, quantity: NDArray[np.str_], ends: Array | None = None) -> Sensors:
        """From rows of x, or of x and y."""
        (x, *y), (x_end, *y_end) = places.T, (places if ends is None else ends).T
        return cls(x, quantity, x_end, *y, *y_end)

    @property
    def places(self) -> Array:
        return np.column_stack([self.x] if self.y is None else [self.x, self.y]).astype(float)

    def boxes(self, footprint: Footprint) -> tuple[Array, Array]:
        """The two corners of each. With no end, a mean drag or a gate reaches the far side."""
        lows = self.places
        if lows.shape[1] != footprint.dimension:
            raise InputError("Sensors on a Volume need x and y, and those on a Section x alone.")
        highs = lows.copy()
        for axis, end in enumerate((self.x_end, self.y_end)[: footprint.dimension]):
            if end is None:
                is_gate = (self.quantity == "flux") & (axis == 1)
                highs[(self.quantity == "basal_drag") | is_gate, axis] = footprint.bounds[1, axis]
            else:
                wide = ["basal_drag", "flux"] if footprint.dimension == 2 else ["basal_drag"]
                highs[:, axis] = np.where(np.isin(self.quantity, wide), end, lows[:, axis])
        return lows, highs

    def joined(self, other: Sensors, footprint: Footprint) -> Sensors:
        lows, highs = map(np.vstack, zip(*(s.boxes(footprint) for s in (self, other)), strict=True))
        return Sensors.at(lows, np.append(self.quantity, other.quantity), highs)


@dataclass(frozen=True)
class Survey:
    """A table of velocities. `sensors` has an entry for each of its readings."""

    readings: Readings
    sensors: Sensors
    places: Array  # of every row; NaN for one that has neither a place on the ice nor a reading
    notes: list[str]

    @classmethod
    def read(
        cls, source: str | Path | FileFormat, section: IceBody, frame: Frame | None = None
    ) -> Survey:
        """Beside a flowline that is on the map, a table with y has map coordinates."""
        frame, axes = frame or Frame(), section.footprint.names
        names = [*section.velocity_names, "speed", *["vy"] * bool(section.track)]
        units = dict.fromkeys("xy" if section.track else axes, "m") | {"sigma": "m/a"}
        units |= {prefix + name: "m/a" for name in names for prefix in ("", "sigma_")}
        return cls.of(Table.read(source, units, axes, frame=frame), section, frame)

    @classmethod
    def of(cls, table: Table, section: IceBody, frame: Frame) -> Survey:
        axes, quantities = section.footprint.names, [*section.velocity_names, "speed"]
        table, notes = onto_ice(table, section, frame)
        given = np.column_stack([table.coordinates(axis) for axis in axes])
        readings = Readings.of(table, quantities, given, np.zeros(len(given)), np.zeros(len(given)))
        if "speed" in table:
            table.require(~(table.numbers("speed") < 0), "speed", "is negative. Name the column vx")

        low, high = section.footprint.bounds
        places = np.clip(given, low, high)
        inside = np.abs(given - places) <= _END_TOLERANCE * (high - low)
        is_blank = np.isnan([table.numbers(axis) for axis in axes]).any(axis=0)
        for axis, first, last, within in zip(axes, low, high, inside.T, strict=True):
            table.require(
                within | (is_blank & ~readings.has_reading),
                axis,
                f"is not on the ice, which runs from {axis} = {first:.10g} to {last:.10g} m. "
                "Correct it, or remove the row",
            )
        on_ice = inside.all(axis=1)
        on_ice[on_ice] = section.has_ice(places[on_ice])
        table.require(
            on_ice | ~readings.has_reading, "x", "is on bare ground, at its y. Remove the row"
        )
        places[~on_ice] = np.nan
        return cls(readings, Sensors.at(places[readings.rows], readings.quantity), places, notes)

    def speed_at(self, x: float, reach: float) -> float | None:
        """Along a flowline: that of the readings nearest to x, if they are within reach."""
        is_along = np.isin(self.sensors.quantity, ["vx", "speed"])
        distance = np.where(is_along, np.abs(self.sensors.x - x), np.inf)
        if not distance.min(initial=np.inf) <= reach:
            return None
        return float(self.readings.values[distance == distance.min()].mean())
