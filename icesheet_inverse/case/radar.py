"""Measured thicknesses, which join a survey's velocities as further rows of its table."""

import dataclasses
import itertools

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.case.field_tables import table_keys
from geobayes.case.readings import Readings
from geobayes.errors import InputError
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import open_raster
from geobayes.io.geo.rasters import WINDOW
from geobayes.io.tables.table import Table
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.schema import Radar
from icesheet_inverse.case.survey import Survey, onto_outline
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.sensors import THICKNESS, Sensors

SIGMA = f"sigma_{THICKNESS}"
MAX_THICKNESS = 5000.0  # m; no ice on Earth is thicker
MAX_PIXELS = 1_000_000
_LAYERS = ["thickness", "thkobs"]


def with_radar(
    survey: Survey, keys: Radar, ice: IceBody, outline: Outline | None, frame: Frame
) -> Survey:
    """The rows of the radar follow those of the velocities. Readings off the ice are dropped."""
    table = _pixels(keys, ice, frame) if is_raster(keys.file) else _rows(keys, ice, frame)
    table, places = _placed(table, ice, outline)
    table = _with_sigma(table, keys.sigma)
    is_off, values = np.isnan(places[:, 0]), table.numbers(THICKNESS)
    _check_values(table, is_off)
    off_the_ice = int(np.isfinite(values[is_off]).sum())
    note = f"{table.path}: {np.isfinite(values[~is_off]).sum()} readings of thickness are used."
    if off_the_ice:
        note += f" {off_the_ice} lie outside the ice, and are dropped."

    first, places = survey.readings, np.vstack([survey.places, places])
    # Notes and errors that speak of the whole table are about the velocities.
    both = dataclasses.replace(
        Table.join([first.table, table]),
        path=first.table.path,
        header=[*first.table.header, *table.header],
        unused=first.table.unused,
    )
    zeros, quantities = np.zeros(len(both)), [*first.quantities, THICKNESS]
    readings = Readings.of(both, quantities, places, zeros, zeros, np.isnan(places[:, 0]))
    readings = dataclasses.replace(readings, dropped=first.dropped, apart=(THICKNESS,))
    sensors = Sensors.at(places[readings.rows], readings.quantity)
    notes = [*survey.notes, note]
    return Survey(readings, sensors, places, notes, survey.off_the_ice + off_the_ice)


def _rows(keys: Radar, ice: IceBody, frame: Frame) -> Table:
    axes = ice.footprint.names
    units = dict.fromkeys([*("xy" if ice.track else axes), THICKNESS, "sigma", SIGMA], "m")
    return Table.read(table_keys(keys, [THICKNESS]), units, [*axes, THICKNESS], frame=frame)


def _pixels(keys: Radar, ice: IceBody, frame: Frame) -> Table:
    """A row for each that has a value, in the window over the ice."""
    if ice.footprint.dimension == 1 and ice.track is None:
        raise InputError(
            f"{keys.file}: is a map, but the flowline has no place on one. Give it map "
            "coordinates, or give the radar as a table in x."
        )
    on_map = ice.track.at(ice.footprint.points[:, 0]) if ice.track else ice.footprint.points
    found = [np.empty((0, 3))]
    with open_raster(keys, _LAYERS) as raster:
        corners = raster.pixels(on_map, frame)
        low = np.maximum(np.floor(corners.min(axis=0)) - 1, 0).astype(int)
        high = np.minimum(np.ceil(corners.max(axis=0)) + 2, raster.size).astype(int)
        for start in itertools.product(*map(range, low, high, (WINDOW, WINDOW))):
            pixels = start + np.argwhere(np.ones(np.minimum(high - start, WINDOW), bool))
            values = raster.sample(pixels.astype(float))
            found.append(np.column_stack([pixels, values])[~np.isnan(values)])
            if sum(map(len, found)) > MAX_PIXELS:
                raise InputError(
                    f"{keys.file}: has values at over {MAX_PIXELS} pixels. Keep only the measured "
                    "ones; a finished map belongs in geometry.thickness."
                )
        rows = np.vstack(found)
        if len(rows) == 0:
            raise InputError(f"{keys.file}: has no value on the ice. Check it, and crs.")
        x, y = raster.places(rows[:, :2], frame).T
        thickness = raster.converted(rows[:, 2], "m")
    return Table.of(str(keys.file), f"{keys.file}, pixel", x=x, y=y, thickness=thickness)


def _placed(table: Table, ice: IceBody, outline: Outline | None) -> tuple[Table, Array]:
    """The table in the model's coordinates; and each row's place, or NaN if that has no ice."""
    axes = ("x", "y") if "y" in table else ("x",)
    has_value = ~np.isnan(table.numbers(THICKNESS))
    for axis in axes:
        is_given = np.abs(table.coordinates(axis)) < 1e29
        table.require(is_given | ~has_value, axis, "is missing. Fill it in, or remove the row")
    places = np.column_stack([table.coordinates(axis) for axis in axes])
    on_ice = (np.abs(places) < 1e29).all(axis=1)
    if ice.track and "y" in table:
        x, distance = np.full((2, len(table)), np.nan)
        x[on_ice], distance[on_ice] = ice.track.locate(places[on_ice])
        # Thickness changes across a valley, so only what is read near the line speaks for it.
        on_ice &= distance <= ice.thickness.max() / 2
        table = table.with_columns(x=x, y=None, easting=places[:, 0], northing=places[:, 1])
        places = x[:, None].copy()
    if outline:
        on_ice[on_ice] = outline.holds(places[on_ice])
        places[on_ice] = onto_outline(places[on_ice], ice)
    on_ice[on_ice] = ice.has_ice(places[on_ice])
    places[~on_ice] = np.nan
    return table, places


def _with_sigma(table: Table, sigma: float | None) -> Table:
    """Under a name of its own, since `sigma` is that of the velocities."""
    name = SIGMA if SIGMA in table else "sigma"
    if sigma is None and name not in table:
        raise InputError(
            f"{table.path}: thickness has no uncertainty. Beside the file's name, set sigma in m; "
            "or give a table a column named sigma."
        )
    sds = np.full(len(table), sigma) if sigma else table.numbers(name)
    is_unread = np.isnan(table.numbers(THICKNESS))
    table.require((sds > 0) | is_unread, name, "is not an sd above zero. Give one")
    return table.with_columns(sigma=None, **{SIGMA: sds})


def _check_values(table: Table, is_off: Mask) -> None:
    values = np.where(is_off, np.nan, table.numbers(THICKNESS))
    if np.isnan(values).all():
        raise InputError(
            f"{table.path}: has no thickness on the ice. Check crs, and x and y; or remove "
            "observations.thickness."
        )
    remedy = "Correct it, or list it in fill_values"
    table.require(~(values < 0), THICKNESS, f"is negative. {remedy}")
    table.require(
        ~(values > MAX_THICKNESS), THICKNESS, f"is over {MAX_THICKNESS:g} m. Check its unit"
    )
    if np.nanmedian(values) == 0:
        raise InputError(
            f"{table.path}: most of its thicknesses are 0. If that means no value, set "
            "fill_values = [0] beside the file's name."
        )
