"""Velocities on a map: readings from rasters, and their components along the model's axes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

import numpy as np

from geobayes import InputError
from geobayes.arrays import Array, Mask
from geobayes.errors import blaming
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.geo.rasters import Raster
from geobayes.io.sources import FieldTable
from geobayes.io.tables.table import Table
from icesheet_inverse.case.schema import IceObservations
from icesheet_inverse.model.body import IceBody

DEFAULT_PLACES, MAX_PLACES = 1000, 1_000_000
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


def sample_velocity(
    keys: IceObservations, ice: IceBody, frame: Frame, holds: Callable[[Array], Mask]
) -> tuple[Table, str]:
    """A table as a user might have made it from the rasters, and a note on how it was made.

    `holds` says whether each of some places on the map has 3-D ice.
    """
    spacing = 0.0

    def places(raster: Raster) -> dict[str, Array]:
        nonlocal spacing
        x, points, spacing = _places(ice, raster, frame, keys.spacing)
        if x is None:
            return dict(zip("xy", points[holds(points)].T, strict=True))
        return {"x": x, "easting": points[:, 0], "northing": points[:, 1]}

    table = read_maps(keys, frame, places)
    note = f"Velocities are read at {len(table)} places, about {spacing:.4g} m apart"
    note += "." if ice.track else f", on {len(table) * spacing**2 / 1e6:.4g} km²."
    if not keys.correlation_length:
        note += (
            " Their errors count as independent, which neighbouring pixels' seldom are: set "
            "observations.correlation_length to the width of the tracking window."
        )
    return table, note


def read_maps(
    keys: IceObservations, frame: Frame, places: Callable[[Raster], dict[str, Array]]
) -> Table:
    """`places` gives the table's first columns, from the first raster. They end with a map's."""
    maps = {name: field for name in _LAYERS if isinstance(field := getattr(keys, name), FieldTable)}
    first, source = next(iter(maps.items()))
    with blaming(f"observations.{first}"), open_raster(source, _LAYERS[first]) as raster:
        place, unit, crs = places(raster), raster.unit, raster.crs
    points = np.column_stack(list(place.values())[-2:])

    columns = {}
    for name, field in maps.items():
        with blaming(f"observations.{name}"), open_raster(field, _LAYERS[name]) as raster:
            pixels = raster.pixels(points, frame)
            covered, values = raster.covers(pixels), np.full(len(points), np.nan)
            values[covered] = raster.sample(pixels[covered])
            columns[name] = raster.converted(values, "m/a", unit)
            if np.isnan(columns[name]).all():
                raise InputError(f"{field.file}: has no value on the ice. Check it, and crs.")
            if (fastest := np.nanmax(np.abs(columns[name]))) > MAX_SPEED:
                raise InputError(
                    f"{field.file}: holds {fastest:.3g} m/a, which no ice reaches. Check its unit, "
                    "and list any mark for no value in fill_values."
                )
    for name in ("sigma_vx", "sigma_vy"):
        if isinstance(sigma := getattr(keys, name), float):
            columns[name] = np.full(len(points), sigma)
    # A velocity is of no use without its error.
    has_error = np.all([c > 0 for name, c in columns.items() if name.startswith("sigma")], axis=0)
    columns = {name: np.where(has_error, column, np.nan) for name, column in columns.items()}
    table = Table.of(str(source.file), f"{source.file}, place", **place, **columns)
    return dataclasses.replace(table, crs=crs)


def _places(
    ice: IceBody, raster: Raster, frame: Frame, spacing: float | None
) -> tuple[Array | None, Array, float]:
    """The x along a flowline, if it is one; the places on the map; and their spacing.

    By default they are pixels' centres: a blend of pixels would share its error with the next.
    """
    low, high = ice.footprint.bounds
    if len(low) == 1 and ice.track is None:
        raise InputError(
            "is a map, but the flowline has no place on one. Give it map coordinates, or give the "
            "velocities as a table in x."
        )
    pixel = raster.pixel_size(ice.track.vertices[0] if ice.track else (low + high) / 2, frame)
    size = ice.bed.measures(ice.bed.cells).sum() * ice.covered.mean()
    stride = np.ceil((size / DEFAULT_PLACES) ** (1 / len(low)) / pixel - 1e-6)
    is_chosen, spacing = spacing is not None, spacing or pixel * stride
    if np.prod((high - low) / spacing) > MAX_PLACES:
        raise InputError(f"would give over {MAX_PLACES} readings. Raise observations.spacing.")
    if ice.track:
        steps = np.arange(np.ceil(low[0] / spacing - 1e-6), high[0] / spacing + 1e-6)
        x = np.clip(spacing * steps, low[0], high[0])
        points = ice.track.at(x)
        if not is_chosen:
            nearest = raster.pixels(points, frame).round()
            pixels, rows = np.unique(nearest, axis=0, return_index=True)
            centres = raster.places(pixels, frame)
            shift = ((centres - points[rows]) * ice.track.heading(x[rows], pixel)).sum(axis=1)
            x = (x[rows] + shift).round(6)
            kept = [row for row in np.argsort(x) if low[0] <= x[row] <= high[0]]
            x, points = x[kept], centres[kept]
        return x, points, spacing

    stride = max(round(spacing / pixel), 1)
    rim = raster.pixels(ice.footprint.points[np.unique(ice.bed.boundary)], frame)
    first = np.maximum(np.ceil(rim.min(axis=0) - 1e-6), 0)
    last = np.minimum(rim.max(axis=0) + 1e-6, np.array(raster.size) - 1 + 1e-6)
    axes = [
        np.arange(a + (b - a) % stride // 2, b, stride) for a, b in zip(first, last, strict=True)
    ]
    pixels = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
    points = raster.places(pixels, frame) if len(pixels) else pixels
    return None, points, stride * pixel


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
