"""Fields in case files: a number, a formula, a table, a raster, or a value for each zone."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Self

import numpy as np
import pydantic
from pydantic import Field, Tag

from geobayes.app.case import blaming
from geobayes.app.crs import Frame
from geobayes.app.formulas import formula
from geobayes.app.keys import WANTED_UNIT, FileFormat, InputFile, key, one_of
from geobayes.app.rasters import is_raster, open_raster
from geobayes.app.tables import Table
from geobayes.app.text import find_name
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError


class FieldTable(FileFormat):
    file: InputFile | None = key("A table, or a raster: `.tif`, `.asc` or `.nc`", None)
    column: str | None = key(
        "Of a table. By default, the one named after the key, or `value`", None
    )
    variable: str | None = key(
        "A NetCDF variable, or a band's description. By default, the only one, or that named after "
        "the key",
        None,
    )
    band: int | None = key("A band, or a layer of a NetCDF variable, counted from 1", None, ge=1)
    unit: str | None = key("Of the values, in place of any that the file states", None)
    zones: dict[str, float] | None = key(
        "In place of a file: a value for each zone of a mesh", None
    )
    wanted_unit: str | None = Field(None, exclude=True)

    @pydantic.model_validator(mode="after")
    def _one_source(self) -> Self:
        given = self.model_fields_set - {WANTED_UNIT}
        if (self.file is None) == (self.zones is None) or (self.zones and len(given) > 1):
            raise ValueError("give either a file, with its column if you wish, or zones")
        for_tables = {"columns", "units", "decimal", "date_format", "sheet", "encoding"}
        if idle := given & (for_tables if is_raster(self.file) else {"variable", "band"}):
            raise ValueError(f"{min(idle)} does not apply to this kind of file. Remove it")
        return self


@dataclass(frozen=True)
class Places:
    """Where a field is wanted: coordinates by name, and the places in each zone of a mesh."""

    coordinates: Mapping[str, Array]
    zones: Mapping[str, Mask] = dataclasses.field(default_factory=dict)
    unbounded: bool = False  # then a file's edge values hold beyond it
    frame: Frame = dataclasses.field(default_factory=Frame)
    along_line: Array | None = None  # where each place on a flowline is on the map
    rim: Array | None = None  # the two ends of each edge of an outline

    def subset(self, chosen: Indices) -> Places:
        return dataclasses.replace(
            self,
            coordinates={axis: values[chosen] for axis, values in self.coordinates.items()},
            zones={name: members[chosen] for name, members in self.zones.items()},
            along_line=None if self.along_line is None else self.along_line[chosen],
        )

    @property
    def on_map(self) -> Array | None:
        if "y" in self.coordinates:
            return np.column_stack([self.coordinates["x"], self.coordinates["y"]])
        return self.along_line


FieldValue = Annotated[
    Annotated[float, Tag("<number>")]
    | Annotated[str, Tag("<formula>")]
    | Annotated[FieldTable, Tag("<table>")],
    one_of(
        'a number, a formula in quotes, or { file = "..." }',
        number=(int, float),
        formula=str,
        table=(dict, FieldTable),
    ),
]


def evaluate(
    field: float | str | FieldTable,
    key: str,
    places: Places,
    *,
    low: float = -np.inf,
    high: float = np.inf,
    positive: bool = False,
    hole: float | None = None,
) -> Array:
    """The field at each position. `key` names it in errors, and its last word names its column.

    A raster's holes are refused, unless `hole` is the value that they stand for.
    """
    positions = places.coordinates
    with blaming(key):
        if isinstance(field, FieldTable) and field.zones is not None:
            values = _by_zone(field.zones, places)
        elif isinstance(field, FieldTable) and is_raster(field.file):
            values = _sample(field, key.split(".")[1:], places, hole)
        elif isinstance(field, FieldTable):
            values = _interpolate(field, key.split(".")[1:], places)
        else:
            values = formula(field, positions) if isinstance(field, str) else np.array(field)
        values = np.broadcast_to(values, positions["x"].shape).astype(float)
        for holds, rule in (
            (np.isfinite(values), "a finite number"),
            ((values > 0) | (not positive), "above zero"),
            (values >= low, f"at least {low:g}"),
            (values <= high, f"at most {high:g}"),
        ):
            if not holds.all():
                where = (
                    ""
                    if np.isscalar(field) and not isinstance(field, str)
                    else _at(positions, holds.argmin())
                )
                raise InputError(f"is {values[holds.argmin()]:g}{where}, but must be {rule}.")
    return values


def _at(positions: Mapping[str, Array], index: np.integer) -> str:
    return " at " + ", ".join(f"{name} = {axis[index]:.8g}" for name, axis in positions.items())


def _by_zone(given: Mapping[str, float], places: Places) -> Array:
    values = np.full(places.coordinates["x"].shape, np.nan)
    listed = ", ".join(places.zones) or "none"
    for name, value in given.items():
        members = places.zones[find_name(name, places.zones, "zone")]
        if (clash := members & ~np.isnan(values) & (values != value)).any():
            raise InputError(
                f"zone {name} overlaps another{_at(places.coordinates, clash.argmax())}. Give "
                f"values to zones that do not overlap; the mesh has {listed}."
            )
        values[members] = value
    if np.isnan(values).any():
        raise InputError(
            f"has no value{_at(places.coordinates, np.isnan(values).argmax())}. Give one to each "
            f"zone; the mesh has {listed}."
        )
    return values


def _sample(field: FieldTable, names: list[str], places: Places, hole: float | None) -> Array:
    if (points := places.on_map) is None:
        raise InputError(
            f"{field.file}: is a map, but the flowline has no place on one. Give a table in x, "
            "or the flowline's map coordinates."
        )
    with open_raster(field, names[::-1]) as raster:
        pixels = raster.pixels(points, places.frame)
        values = raster.sample(pixels, np.nan if hole is None else hole)
        covered = raster.covers(pixels)
        # A raster that was clipped to the outline stops up to a pixel short of it.
        if places.rim is not None and len(short := np.flatnonzero(np.isnan(values) | ~covered)):
            import shapely

            reach = 1.5 * raster.pixel_size(points[0], places.frame)
            edges = shapely.STRtree(shapely.linestrings(places.rim))
            short = short[
                np.unique(edges.query(shapely.points(points[short]), "dwithin", reach)[0])
            ]
            values[short] = raster.nearest(pixels[short])
            covered[short] = raster.covers(pixels[short], margin=1)
        values *= raster.factor(field.wanted_unit)
    on_map = {"x": points[:, 0], "y": points[:, 1]}
    if not (covered.any() if places.unbounded else covered.all()):
        raise InputError(
            f"{field.file}: does not reach the point{_at(on_map, covered.argmin())}. Give a "
            "raster of the whole domain, and check crs."
        )
    if (holes := np.isnan(values)).any():
        raise InputError(
            f"{field.file}: has no value{_at(on_map, holes.argmax())}, nor at {holes.sum() - 1} "
            "more of the points needed. Fill its holes."
        )
    return values


def read_values(
    field: FieldTable,
    names: list[str],
    axes: Mapping[str, str],
    required: list[str],
    frame: Frame,
    start: datetime | None = None,
) -> tuple[Table, str]:
    """The field's table, and the name of its column: `value`, or one of `names`."""
    columns = ["value"] if field.column else [*reversed(names), "value"]
    units = {**axes, **dict.fromkeys(columns, field.wanted_unit or "")}
    table = Table.read(_table_keys(field, columns), units, required, frame=frame, start=start)
    column = next((name for name in columns if name in table), None)
    if column is None:
        raise InputError(
            f"{field.file}: no column is named {' or '.join(columns)}. Rename one, or name it "
            'with { file = "...", column = "..." }.'
        )
    return table, column


def _interpolate(field: FieldTable, names: list[str], places: Places) -> Array:
    """Linear between the rows of a table, in x and whichever other coordinates it has."""
    positions = places.coordinates
    table, column = read_values(field, names, dict.fromkeys(positions, "m"), ["x"], places.frame)
    axes = ["x", "y"] if "y" in positions and "y" in table else ["x"]
    # A field on the bed or the surface has no vertical axis, whatever columns its table has.
    flat = np.column_stack([positions[name] for name in ("x", "y") if name in positions])
    vertical = [name for name in ("z", "height") if name in positions and name in table]
    if vertical and len(np.unique(flat, axis=0)) < len(flat):
        axes += vertical[-1:]
    points = np.column_stack([table.complete(name) for name in axes])
    values = table.complete(column)
    _, first, same = np.unique(points, axis=0, return_index=True, return_inverse=True)
    table.require(
        values == values[first[same]], column, "contradicts a row at the same place. Keep one"
    )

    wanted = np.column_stack([positions[name] for name in axes])
    result, covered = (_along_line if len(axes) == 1 else _scattered)(
        points[first], values[first], wanted
    )
    if not (covered.all() or places.unbounded):
        raise InputError(
            f"{field.file}: does not reach the point{_at(positions, covered.argmin())}. "
            "Extend the table over the whole domain."
        )
    return result


def _table_keys(field: FieldTable, columns: list[str]) -> FieldTable:
    """With its `column` and `unit` put as the table reader takes them."""
    changes: dict[str, Any] = {}
    if field.column and isinstance(field.columns, list):
        changes["columns"] = ["value" if name == field.column else name for name in field.columns]
    elif field.column:
        changes["columns"] = {**(field.columns or {}), "value": field.column}  # type: ignore[dict-item]
    if field.unit:
        changes["units"] = (field.units or {}) | dict.fromkeys(columns, field.unit)
    return field.model_copy(update=changes)


def _along_line(points: Array, values: Array, wanted: Array) -> tuple[Array, Mask]:
    x, margin = points[:, 0], 1e-6 * np.ptp(points)  # rounded coordinates may fall a little short
    return np.interp(wanted[:, 0], x, values), np.abs(wanted - wanted.clip(x[0], x[-1]))[
        :, 0
    ] <= margin


def _scattered(points: Array, values: Array, wanted: Array) -> tuple[Array, Mask]:
    """Outside the rows' hull the nearest row holds, and covers about one spacing of rows."""
    from scipy import interpolate, spatial

    origin = points.min(axis=0)
    size = np.maximum(np.ptp(points, axis=0), 1e-300)
    points, wanted = (points - origin) / size, (wanted - origin) / size
    try:
        result = interpolate.LinearNDInterpolator(points, values)(wanted)
        sides = spatial.ConvexHull(points).equations
    except spatial.QhullError:
        raise InputError("the table's rows lie on one line or plane. Spread them out.") from None
    outside = np.isnan(result)
    result[outside] = values[spatial.KDTree(points).query(wanted[outside])[1]]
    margin = np.clip(len(points) ** (-1 / points.shape[1]), 0.02, 0.1)
    outside[outside] = (wanted[outside] @ sides[:, :-1].T + sides[:, -1]).max(axis=1) > margin
    return result, ~outside
