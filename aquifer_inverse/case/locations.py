"""The named places of a case: its piezometers and wells."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from aquifer_inverse.model.stresses import Well
from geobayes import InputError
from geobayes.arrays import Array
from geobayes.io.geo.crs import Frame
from geobayes.io.sources import DataFile
from geobayes.io.tables.headers import TEXT
from geobayes.io.tables.table import Table
from geobayes.io.text import find_name

MAX_SITES = 100_000
SCREEN = {"screen_top": "m", "screen_bottom": "m"}
UNITS = {"site": TEXT, "x": "m", "y": "m", "radius": "m", "layer": TEXT} | SCREEN
NO_OPENING = ("", np.nan, np.nan)

type Opening = tuple[str, float, float]  # a layer or "", and two depths in m or NaN


@dataclass(frozen=True)
class Locations:
    frame: Frame
    places: dict[str, tuple[float, float, float]]  # x, y and the radius or NaN, by name
    openings: dict[str, Opening] = field(default_factory=dict)
    has_layers: bool = False  # otherwise a column named layer is a mere label

    @classmethod
    def read(cls, source: DataFile | None, frame: Frame, has_layers: bool = False) -> Locations:
        if source is None:
            return cls(frame, {}, {}, has_layers)
        table = Table.read(source, UNITS, ["site", "x", "y"], frame=frame)
        if len(table) > MAX_SITES:
            raise InputError(f"{table.path}: has over {MAX_SITES} sites. Keep those in use.")
        names = table.text("site")
        rows = np.column_stack([table.complete("x"), table.complete("y"), radii(table)])
        _, first, same = np.unique(names, return_index=True, return_inverse=True)
        table.require(names != "", "site", "is missing. Name it")
        table.require(
            (rows == rows[first[same]])[:, :2].all(axis=1),
            "site",
            "stands at another place above. Give each site its own name",
        )
        depths, layers = np.nan_to_num(screens(table)), layers_of(table, has_layers)
        is_alike = (depths == depths[first[same]]).all(axis=1) & (layers == layers[first[same]])
        table.require(is_alike, "site", "has another layer or screen above. Give each its own name")
        places = dict(zip(names.tolist(), map(tuple, rows.tolist()), strict=True))
        given = zip(names.tolist(), openings(table, has_layers), strict=True)
        return cls(
            frame, places, {n: o for n, o in given if o[0] or not np.isnan(o[1])}, has_layers
        )

    def with_wells(self, wells: Sequence[Well]) -> Locations:
        own = {well.name: (well.x, well.y, well.radius or np.nan) for well in wells}
        return Locations(self.frame, own | self.places, self.openings, self.has_layers)

    def find(self, name: str) -> tuple[float, float, float]:
        return self.places[find_name(name, self.places, "site")]

    def opening(self, name: str) -> Opening:
        return self._openings.get(name.casefold(), NO_OPENING)

    @cached_property
    def _openings(self) -> dict[str, Opening]:
        return {name.casefold(): opening for name, opening in self.openings.items()}

    def with_openings(self, table: Table) -> Table:
        """With the sites' layers and screens, in the rows that state neither."""
        layers, screen = layers_of(table, self.has_layers), screens(table)
        (rows,) = np.nonzero((layers == "") & np.isnan(screen[:, 0]))
        if not (self.openings and len(rows)):
            return table
        names, which = np.unique(table.text("site")[rows], return_inverse=True)
        found = np.array([*map(self.opening, names.tolist())], object)[which]
        layers, screen[rows] = layers.astype(object), found[:, 1:]
        layers[rows] = found[:, 0]
        if self.has_layers:
            table = table.with_columns(layer=layers.astype(str))
        return (
            table
            if np.isnan(screen).all()
            else table.with_columns(**dict(zip(SCREEN, screen.T, strict=True)))
        )

    def place(self, table: Table, unneeded: Sequence[str] = ()) -> Table:
        """With x and y for the rows that name a site, and have neither."""
        x, y, names = (
            table.coordinates("x").copy(),
            table.coordinates("y").copy(),
            table.text("site"),
        )
        (rows,) = np.nonzero(np.isnan(x) & np.isnan(y) & (names != ""))
        if "x" in table and not self.places:
            return table
        distinct, first, which = np.unique(names[rows], return_index=True, return_inverse=True)
        found = np.full((len(distinct), 2), np.nan)
        for number, name in enumerate(distinct.tolist()):
            try:
                found[number] = self.find(name)[:2]
            except InputError as error:
                if "x" not in table and name.lower() not in map(str.lower, unneeded):
                    raise InputError(
                        f"{table.where(rows[first[number]])}: {error} Or give its x and y, in "
                        'columns here or in a table that the case names with sites = "...".'
                    ) from None
        x[rows], y[rows] = found[which].T
        return table.with_columns(x=x, y=y)


def layers_of(table: Table, has_layers: bool) -> NDArray[np.str_]:
    return table.text("layer") if has_layers else np.full(len(table), "")


def screens(table: Table) -> Array:
    """A row of two depths for each, or of NaN."""
    top, bottom = (table.numbers(name) for name in SCREEN)
    table.require(
        np.isnan(top) == np.isnan(bottom),
        "screen_top",
        "needs a screen_bottom, and the other way round. Give both",
    )
    table.require(
        ~(top > bottom), "screen_top", "is below screen_bottom. Give depths, not elevations"
    )
    return np.column_stack([top, bottom])


def openings(table: Table, has_layers: bool) -> list[Opening]:
    return list(zip(layers_of(table, has_layers).tolist(), *screens(table).T.tolist(), strict=True))


def radii(table: Table) -> np.ndarray:
    radius = table.numbers("radius")
    table.require(
        ~(radius < 1e-3), "radius", "is under a millimetre. Correct it, or leave it empty"
    )
    return radius
