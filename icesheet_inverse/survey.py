"""Surface velocities: where they are read, and what was measured."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes import InputError
from geobayes.app.readings import Readings
from geobayes.app.tables import Table
from geobayes.arrays import Array
from icesheet_inverse.section import Section

QUANTITIES = ("vx", "vz", "speed")
_UNITS = {"x": "m", "sigma": "m/a"} | {p + q: "m/a" for q in QUANTITIES for p in ("", "sigma_")}
# A sensor may lie this far past an end, as a share of the length, as rounded positions do.
_END_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Sensors:
    """One output each. At the surface: "vx", "vz", or "speed", which is |vx|.

    For predictions: "flux" through the section at x, and "basal_drag", the mean from x to `x_end`.
    """

    x: Array
    quantity: NDArray[np.str_]
    x_end: Array | None = None

    def __post_init__(self) -> None:
        known = (*QUANTITIES, "flux", "basal_drag")
        if np.shape(self.x) != np.shape(self.quantity) or not np.isin(self.quantity, known).all():
            raise InputError(f"Each sensor needs an x, and a quantity among {known}.")

    def __add__(self, other: Sensors) -> Sensors:
        ends = [s.x if s.x_end is None else s.x_end for s in (self, other)]
        return Sensors(
            np.append(self.x, other.x),
            np.append(self.quantity, other.quantity),
            np.concatenate(ends),
        )


@dataclass(frozen=True)
class Survey:
    """A table of velocities. `sensors` has an entry for each of its readings."""

    readings: Readings
    sensors: Sensors
    x: Array  # of every row; NaN for one that has neither a place on the ice nor a reading

    @classmethod
    def read(cls, path: str | Path, section: Section) -> Survey:
        table = Table.read(path, _UNITS, ["x"])
        x, (first, last) = table.coordinates("x"), section.x[[0, -1]]
        readings = Readings.of(table, QUANTITIES, x[:, None], np.zeros(len(x)), np.zeros(len(x)))
        if "speed" in table:
            table.require(~(table.numbers("speed") < 0), "speed", "is negative. Name the column vx")
        inside = np.abs(x - np.clip(x, first, last)) <= _END_TOLERANCE * (last - first)
        table.require(
            inside | (np.isnan(table.numbers("x")) & ~readings.has_reading),
            "x",
            f"is not on the ice, which runs from x = {first:.10g} to {last:.10g} m. "
            "Correct it, or remove the row",
        )
        x = np.where(inside, np.clip(x, first, last), np.nan)
        return cls(readings, Sensors(x[readings.rows], readings.quantity), x)
