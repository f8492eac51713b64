"""The bed and surface along a flowline."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geobayes.app.tables import Table
from geobayes.arrays import Array
from geobayes.errors import InputError

# Periodic ends may differ in thickness by this share, as rounded elevations do.
PERIODIC_MISMATCH = 1e-3
MAX_THICKNESS = 10_000.0  # m; twice the thickest ice on Earth


@dataclass(frozen=True)
class Flowline:
    """Elevations in metres, linear between the points. x rises from upstream to downstream."""

    x: Array
    bed: Array
    surface: Array
    periodic: bool = False

    def __post_init__(self) -> None:
        if not (len(self.x) == len(self.bed) == len(self.surface) >= 2):
            raise InputError("A flowline needs x, bed and surface at two points or more.")
        if not np.isfinite([self.x, self.bed, self.surface]).all():
            raise InputError("A flowline's x, bed and surface must all be finite.")
        if fault := _first_fault(self.x, self.thickness, self.periodic):
            raise InputError(f"The flowline at x = {self.x[fault[0]]:g}: {fault[1]}")

    @property
    def thickness(self) -> Array:
        return self.surface - self.bed

    @classmethod
    def read(cls, path: str | Path, *, periodic: bool = False) -> Flowline:
        """From a table with columns x, bed and surface. Bare ground at either end is cut off."""
        table = Table.read(path, {"x": "m", "bed": "m", "surface": "m"}, ["x", "bed", "surface"])
        x, bed, surface = (table.complete(name) for name in ("x", "bed", "surface"))
        rows = np.arange(len(x)) if x[0] <= x[-1] else np.arange(len(x))[::-1]
        (covered,) = np.nonzero((surface != bed)[rows])
        if len(x) < 2 or len(covered) == 0:
            raise InputError(
                f"{path}: holds no ice. Give two rows or more, with surface above bed."
            )
        rows = rows[max(covered[0] - 1, 0) : covered[-1] + 2]
        if fault := _first_fault(x[rows], (surface - bed)[rows], periodic):
            raise InputError(f"{table.where(rows[fault[0]])}: {fault[1]}")
        return cls(x[rows], bed[rows], surface[rows], periodic)


def _first_fault(x: Array, thickness: Array, periodic: bool) -> tuple[int, str] | None:
    """The index of a point that no glacier could have, and what to do about it."""
    index = np.arange(len(x))
    is_last = index == index[-1]
    mismatch = abs(thickness[-1] - thickness[0]) > PERIODIC_MISMATCH * thickness[0]
    for wrong, remedy in (
        (
            np.diff(x, prepend=-np.inf) <= 0,
            "x repeats or turns back. Sort the rows by x, each once.",
        ),
        (thickness < 0, "the surface is below the bed. Correct it; both are elevations, in m."),
        (thickness > MAX_THICKNESS, "the ice is over 10 km thick. Give elevations in metres."),
        (
            (thickness == 0) & (((index > 0) & ~is_last) | (thickness.max() == 0)),
            "there is no ice here, which cuts the glacier in two. Keep one glacier's rows.",
        ),
        (
            is_last & periodic & (mismatch or thickness[0] == 0),
            f"periodic ends need the same thickness, above zero, but these have {thickness[0]:g} "
            f"and {thickness[-1]:g} m. Make them match, or set periodic = false.",
        ),
    ):
        if wrong.any():
            return int(wrong.argmax()), remedy
    return None
