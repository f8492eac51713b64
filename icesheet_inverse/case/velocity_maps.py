"""Velocities on a map: their rasters, and their components along the model's axes."""

from __future__ import annotations

import dataclasses

import numpy as np

from geobayes import InputError
from geobayes.arrays import Array
from geobayes.errors import blaming
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.sources import FieldTable
from geobayes.io.tables.table import Table
from icesheet_inverse.case.schema import IceObservations
from icesheet_inverse.model.body import IceBody

type Layers = dict[str, Array]

MAX_SPEED = 100_000  # m/a
# Between the flow and the flowline, in degrees: worth a word, and past which it is no flowline.
NOTICEABLE_ANGLE, MAX_ANGLE = 20, 60
# What the usual products call their layers.
_LAYERS = {
    "vx": ["vx", "land_ice_surface_easting_velocity"],
    "vy": ["vy", "land_ice_surface_northing_velocity"],
    "speed": ["speed", "v", "vv"],
    "sigma": ["sigma", "v_error", "v_err"],
    "sigma_vx": ["sigma_vx", "vx_error", "vx_err", "errx"],
    "sigma_vy": ["sigma_vy", "vy_error", "vy_err", "erry"],
}


def raster_axes(field: object, name: str, points: Array, frame: Frame) -> Array:
    """Those of `Frame.axes`; or the frame's own, for a field that is no raster."""
    if not (isinstance(field, FieldTable) and is_raster(field.file)):
        return frame.axes(points, None, name)
    with open_raster(field, _LAYERS[name]) as raster:
        return frame.axes(points, raster.crs, field.file)


class VelocityRasters:
    """The rasters that [observations] names: of the velocity, and of its errors.

    Attributes:
        grid: The first. Its file is closed, so it only says where its pixels lie.
    """

    def __init__(self, keys: IceObservations, frame: Frame) -> None:
        self._keys, self._frame = keys, frame
        self._maps = {
            n: field for n in _LAYERS if isinstance(field := getattr(keys, n), FieldTable)
        }
        self._empty = dict(self._maps)  # those in which no value has been found yet
        first, source = next(iter(self._maps.items()))
        with blaming(f"observations.{first}"), open_raster(source, _LAYERS[first]) as raster:
            self.grid = raster

    def read(self, pixels: Array) -> Layers:
        """Each layer at these whole pixels of `grid`, in m/a. All are NaN where an error is."""
        layers = {}
        for name, field in self._maps.items():
            with blaming(f"observations.{name}"), open_raster(field, _LAYERS[name]) as raster:
                values = raster.at_pixels_of(self.grid, pixels, self._frame)
                layers[name] = values = raster.converted(values, "m/a", self.grid.unit)
                if np.isnan(values).all():
                    continue
                self._empty.pop(name, None)
                if (fastest := np.nanmax(np.abs(values))) > MAX_SPEED:
                    raise InputError(
                        f"{field.file}: holds {fastest:.3g} m/a, which no ice reaches. Check its "
                        "unit, and list any mark for no value in fill_values."
                    )
        for name in ("sigma_vx", "sigma_vy"):
            if isinstance(sigma := getattr(self._keys, name), float):
                layers[name] = np.full(len(pixels), sigma)
        # A velocity is of no use without its error.
        has_error = np.all([c > 0 for n, c in layers.items() if n.startswith("sigma")], axis=0)
        return {name: np.where(has_error, values, np.nan) for name, values in layers.items()}

    def table(self, columns: Layers) -> Table:
        """As a user might have made it, once all that lies on the ice has been read."""
        for name, field in self._empty.items():
            raise InputError(
                f"observations.{name}: {field.file}: has no value on the ice. Check it, and crs."
            )
        file = self.grid.source.file
        table = Table.of(str(file), f"{file}, place", **columns)
        return dataclasses.replace(table, crs=self.grid.crs)


def on_map_axes(table: Table, frame: Frame) -> Table:
    """Of 3-D ice: with its components along the case's axes."""
    if table.crs is None or not ("vx" in table or "vy" in table):
        return table
    turn = _axes(table, ("x", "y"), frame)
    if np.allclose(np.nan_to_num(turn - np.eye(2)), 0):
        return table
    return table.with_columns(**_turned(table, turn))


def along_flowline(table: Table, ice: IceBody, frame: Frame) -> tuple[Table, list[str]]:
    """With its places and components along the line; and any notes on that."""
    if ice.track and "y" in table:
        table = _located(table, ice)
    if not (ice.track and "easting" in table and ("vx" in table or "vy" in table)):
        if ice.track and "vy" in table:
            raise InputError(f"{table.path}: has vy, but no y. Give map coordinates, or remove vy.")
        return table, []
    along = ice.track.heading(table.coordinates("x"), np.diff(ice.bed.points[:, 0])[0] / 2)
    turn = np.stack([along, along @ [[0, 1], [-1, 0]]], axis=1)
    columns = _turned(table, turn @ _axes(table, ("easting", "northing"), frame))
    notes = _check_direction(table.path, columns["vx"], columns["vy"])
    changes = {"vy": None, "sigma_vy": None, "across": columns["vy"]}
    return table.with_columns(**(columns | changes)), notes


def _axes(table: Table, names: tuple[str, str], frame: Frame) -> Array:
    """For each row, the matrix from the file's axes to the map's."""
    points = np.column_stack([table.coordinates(name) for name in names])
    return frame.axes(points, table.crs, table.path)


def _turned(table: Table, turn: Array) -> dict[str, Array]:
    """The components and their sds, times each row's matrix."""
    if "vx" not in table or "vy" not in table:
        raise InputError(f"{table.path}: on the map, a velocity needs both vx and vy. Add one.")
    given = np.column_stack([table.numbers("vx"), table.numbers("vy")])
    vx, vy = np.einsum("pij,pj->ip", turn, given)
    columns = {"vx": vx, "vy": vy}
    if "sigma_vx" in table or "sigma_vy" in table:
        sds = [table.numbers(n if n in table else "sigma") for n in ("sigma_vx", "sigma_vy")]
        for name, sd in zip(("sigma_vx", "sigma_vy"), sds, strict=True):
            table.require((sd > 0) | np.isnan(vx), name, "is not an sd above zero. Give one")
        turned = np.sqrt(np.einsum("pij,jp->ip", turn**2, np.square(sds)))
        columns["sigma_vx"], columns["sigma_vy"] = turned
    return columns


def _located(table: Table, ice: IceBody) -> Table:
    """With x along the flowline, and the map's coordinates as easting and northing."""
    assert ice.track is not None
    points = np.column_stack([table.complete("x"), table.complete("y")])
    x, distance = ice.track.locate(points)
    reach = ice.thickness.max() if ice.width is None else ice.width.max() / 4
    table.require(
        distance <= reach,
        "x",
        f"lies over {reach:.0f} m from the flowline, at its y. Remove the row, or check crs",
    )
    return table.with_columns(x=x, y=None, easting=points[:, 0], northing=points[:, 1])


def _check_direction(path: str, along: Array, across: Array) -> list[str]:
    # Sums of squares, so that slow ice, whose direction is noise, counts for little.
    angle = np.degrees(np.arctan2(*np.sqrt(np.nansum(np.square([across, along]), axis=1))))
    if angle > MAX_ANGLE:
        raise InputError(
            f"{path}: the ice crosses the flowline at {angle:.0f} degrees. Draw the line along the "
            "flow, and check which of vx and vy is which, and that vy is positive toward rising y."
        )
    if angle > NOTICEABLE_ANGLE:
        return [
            f"{path}: the ice crosses the flowline at about {angle:.0f} degrees, and only the part "
            "along it is fitted. Draw the line along the flow, and check the sign of vy."
        ]
    return []
