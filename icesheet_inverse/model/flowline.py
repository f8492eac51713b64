"""The bed and surface along a flowline."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import FileFormat
from geobayes.io.tables.table import Table
from icesheet_inverse.model.track import Track

# Periodic ends may differ in thickness by this share, as rounded elevations do.
PERIODIC_MISMATCH = 1e-3
MAX_THICKNESS = 10_000.0  # m; twice the thickest ice on Earth


@dataclass(frozen=True)
class Flowline:
    """The bed and the surface along a line, straight between the points.

    Attributes:
        x: Of each point, in m. It rises from upstream to downstream.
        bed: Its elevation at each point, in m.
        surface: Likewise.
        periodic: Whether the two ends match, up to a vertical shift.
        width: Of the valley at each point, from wall to wall, in m. It adds the walls' drag.
        track: Its course on the map, along which x is the distance.
        measured_thickness: At each point, in m, if it was given. Floating ice keeps that.
    """

    x: Array
    bed: Array
    surface: Array
    periodic: bool = False
    width: Array | None = None
    track: Track | None = None
    measured_thickness: Array | None = None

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
    def read(
        cls, source: str | Path | FileFormat, *, periodic: bool = False, frame: Frame | None = None
    ) -> Flowline:
        """Reads a table. Bare ground at either end is cut off.

        Args:
            source: A table of x, surface, bed or thickness, and perhaps width: in m, unless a
                header says otherwise. With a y that varies, x and y are on the map.
            periodic: Whether the two ends match.
            frame: The map onto which longitudes and latitudes are projected.

        Returns:
            The flowline, with x rising.
        """
        units = dict.fromkeys(("x", "y", "bed", "surface", "thickness", "width"), "m")
        table = Table.read(source, units, ["x", "surface"], frame=frame)
        if "bed" not in table and "thickness" not in table:
            raise InputError(f"{table.path}: no column is named bed or thickness. Add one.")
        x, surface = table.complete("x"), table.complete("surface")
        bed = table.complete("bed") if "bed" in table else surface - table.complete("thickness")
        track = None
        if len(np.unique(table.numbers("y"))) > 1:
            points = np.column_stack([x, table.complete("y")])
            track, x = Track.of(points), Track.distances(points)
        rows = np.arange(len(x)) if x[0] <= x[-1] else np.arange(len(x))[::-1]
        line = cls.of_profile(
            x[rows], bed[rows], surface[rows], periodic, table.path, lambda i: table.where(rows[i])
        )
        is_used = (x >= line.x[0]) & (x <= line.x[-1])
        used, width, thickness = rows[is_used[rows]], None, None
        if "width" in table:
            width = table.numbers("width")
            table.require((width > 0) | ~is_used, "width", "is not above zero. Correct it")
            width = width[used]
        if "thickness" in table:
            given = table.numbers("thickness")[used]
            # Beside a bed it may have gaps, and a 0 where there is ice is one.
            if (is_known := (given > 0) | (line.thickness == 0)).any():
                known = np.fmax(given[is_known], 0.0)
                thickness = np.interp(line.x, line.x[is_known], known, left=np.nan, right=np.nan)
        return dataclasses.replace(line, width=width, track=track, measured_thickness=thickness)

    @classmethod
    def of_profile(
        cls,
        x: Array,
        bed: Array,
        surface: Array,
        periodic: bool,
        source: str,
        where: Callable[[int], str],
    ) -> Flowline:
        """Bare ground at either end is cut off. `where` names a point in errors."""
        (covered,) = np.nonzero(surface != bed)
        if len(x) < 2 or len(covered) == 0:
            raise InputError(
                f"{source}: holds no ice. Give two points or more, with surface above bed."
            )
        kept = np.arange(len(x))[max(covered[0] - 1, 0) : covered[-1] + 2]
        if fault := _first_fault(x[kept], (surface - bed)[kept], periodic):
            raise InputError(f"{where(kept[fault[0]])}: {fault[1]}")
        return cls(x[kept], bed[kept], surface[kept], periodic)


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
            "there is no ice here, which cuts the glacier in two. Keep to one glacier.",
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
