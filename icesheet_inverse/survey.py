"""Surface velocities: where they are read, and what was measured."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from geobayes import Diagonal, Gaussian, InputError
from geobayes.app.tables import Table
from geobayes.arrays import Array, Indices, Mask
from icesheet_inverse.section import Section

QUANTITIES = ("vx", "vz", "speed")
_UNITS = {"x": "m", "sigma": "m/a"} | {p + q: "m/a" for q in QUANTITIES for p in ("", "sigma_")}
# A sensor may lie this far past an end, as a share of the length, as rounded positions do.
_END_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Sensors:
    """One reading each, at the surface: "vx", "vz", or "speed", which is |vx|."""

    x: Array
    quantity: NDArray[np.str_]

    def __post_init__(self) -> None:
        if (
            np.shape(self.x) != np.shape(self.quantity)
            or not np.isin(self.quantity, QUANTITIES).all()
        ):
            raise InputError(f"Each sensor needs an x, and a quantity among {QUANTITIES}.")

    @property
    def axis(self) -> Indices:
        return (np.asarray(self.quantity) == "vz").astype(int)

    @property
    def is_speed(self) -> Mask:
        return np.asarray(self.quantity) == "speed"


@dataclass(frozen=True)
class Survey:
    """A table of velocities. `rows`, `sensors` and `values` list its usable readings."""

    table: Table
    x: Array  # of every row; NaN for one that has neither a place on the ice nor a reading
    rows: Indices
    sensors: Sensors
    values: Array
    dropped: int

    @classmethod
    def read(cls, path: str | Path, section: Section) -> Survey:
        table = Table.read(path, _UNITS, ["x"])
        present = [quantity for quantity in QUANTITIES if quantity in table]
        readings = np.array([table.numbers(quantity) for quantity in present])
        readings = readings.reshape(len(present), len(table))
        usable = ~np.isnan(readings)
        which, rows = np.nonzero(usable)
        if "speed" in table:
            table.require(~(table.numbers("speed") < 0), "speed", "is negative. Name the column vx")

        x, (first, last) = table.coordinates("x"), section.x[[0, -1]]
        inside = np.abs(x - np.clip(x, first, last)) <= _END_TOLERANCE * (last - first)
        is_blank = np.isnan(table.numbers("x")) & ~usable.any(axis=0)
        table.require(
            inside | is_blank,
            "x",
            f"is not on the ice, which runs from x = {first:.10g} to {last:.10g} m. "
            "Correct it, or remove the row",
        )
        x = np.where(inside, np.clip(x, first, last), np.nan)
        sensors = Sensors(x[rows], np.array(present, str)[which])
        return cls(table, x, rows, sensors, readings[usable], int((~usable).sum()))

    def sigma_column(self, quantity: str) -> str | None:
        return next((name for name in (f"sigma_{quantity}", "sigma") if name in self.table), None)

    def noise(self, sigma: float | None = None) -> Gaussian:
        """Independent errors, with the sds in the table or with one `sigma` for all."""
        if len(self.values) == 0:
            raise InputError(
                f"{self.table.path}: holds no readings. Give values in a column named vx, vz or "
                f"speed; the columns are {', '.join(self.table.header)}."
            )
        if sigma is not None:
            return Diagonal(np.zeros(len(self.values)), sigma)
        sds = np.empty(len(self.values))
        for quantity in np.unique(self.sensors.quantity):
            name = self.sigma_column(quantity)
            if name is None:
                raise InputError(
                    f"{self.table.path}: {quantity} has no uncertainty. Add a column named sigma "
                    f"or sigma_{quantity}, or set observations.sigma in the case file."
                )
            chosen, column = self.sensors.quantity == quantity, self.table.numbers(name)
            needed = np.isin(np.arange(len(column)), self.rows[chosen])
            self.table.require(
                (column > 0) | ~needed, name, "is not an sd above zero. Give one, in m/a"
            )
            sds[chosen] = column[self.rows[chosen]]
        return Diagonal(0.0, sds)
