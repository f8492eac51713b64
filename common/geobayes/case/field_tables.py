"""A field from the rows of a table."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import numpy as np

from geobayes.arrays import Array, Mask
from geobayes.case.places import Places, Sample
from geobayes.errors import InputError
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.io.geo.scattered import Interpolation
from geobayes.io.sources import FieldTable
from geobayes.io.tables.table import Table
from geobayes.io.text import plain

# The fields that the column `mean` of a run's posterior.csv gives: as it is, or as a logarithm.
_INFERRED = {"beta", "drag_coefficient", "conductivity"}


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
    if not field.column and field.columns == ["x", "y", "z"]:
        columns.append("z")
    if not field.column and _is_own_posterior(field, names):
        columns.append("mean")
    columns = list(dict.fromkeys(columns))
    units = {**axes, **dict.fromkeys(columns, field.wanted_unit or "")}
    table = Table.read(table_keys(field, columns), units, required, frame=frame, start=start)
    column = next((name for name in columns if name in table), None)
    if column is None:
        raise InputError(
            f"{field.file}: no column is named {' or '.join(columns)}. Rename one, or name it "
            'with { file = "...", column = "..." }.'
        )
    return table, column


def _is_own_posterior(field: FieldTable, names: list[str]) -> bool:
    is_inferred = "sd" not in names and not _INFERRED.isdisjoint(names)
    return is_inferred and field.file is not None and field.file.name == "posterior.csv"


def sample_table(
    field: FieldTable, names: list[str], places: Places, empty: float | None
) -> Sample:
    """Linear between the rows, in x and whichever other coordinates the table has."""
    axes = dict.fromkeys([*places.coordinates, *(["y"] if places.on_map is not None else [])], "m")
    table, column = read_values(field, names, axes, ["x"], places.frame)
    positions = _positions(table, column, places)
    points = np.column_stack([table.complete(name) for name in positions])
    wanted, values = np.column_stack(list(positions.values())), table.numbers(column)
    is_mean = (field.column or column) == "mean" and _is_own_posterior(field, names)
    points, first, same = np.unique(points, axis=0, return_index=True, return_inverse=True)
    table.require(
        np.isclose(values, values[first[same]], rtol=0, atol=0, equal_nan=True),
        column,
        "contradicts a row at the same place. Keep one",
    )
    between = Interpolation.of(points, wanted, on_map=list(positions) == ["x", "y"])
    sample = _between_rows(table.subset(first), column, between, points, wanted, empty)
    if is_mean and field.wanted_unit and not field.unit:
        intake.remark(field.file, "mean holds logarithms, so their exponentials are taken.")
        np.exp(sample.values, out=sample.values)
    return sample


def _positions(table: Table, column: str, places: Places) -> dict[str, Array]:
    """The places, in those of their coordinates that the table goes by."""
    given = places.coordinates
    flat = {name: given[name] for name in ("x", "y") if name in given}
    positions = {name: axis for name, axis in flat.items() if name in table}
    # On a flowline x is the distance, unless the table's x and y are a map of where the line runs.
    if places.along_line is not None and "y" in table and "easting" not in map(plain, table.unused):
        rows = np.column_stack([table.coordinates("x"), table.coordinates("y")])
        (low, high), line = (rows.min(axis=0), rows.max(axis=0)), places.along_line
        if high[1] > low[1] and ((line.max(axis=0) >= low) & (line.min(axis=0) <= high)).all():
            positions = dict(zip("xy", line.T, strict=True))
    # A field on the bed or the surface has no vertical axis, whatever columns its table has.
    vertical = [
        name for name in ("z", "height") if name in given and name in table and name != column
    ]
    if vertical and len(np.unique(np.column_stack([*flat.values()]), axis=0)) < len(given["x"]):
        positions[vertical[-1]] = given[vertical[-1]]
    return positions


def _between_rows(
    table: Table,
    column: str,
    between: Interpolation,
    points: Array,
    wanted: Array,
    empty: float | None,
) -> Sample:
    """Rows with no value say where the field ends, as a raster's empty pixels do."""
    values, nowhere = table.numbers(column), np.zeros(len(wanted), bool)
    if not (is_empty := np.isnan(values)).any():
        return Sample(
            table.path, between.blend(values), nowhere, nowhere, between.beyond, nowhere, 0
        )
    from scipy.spatial import KDTree

    complaint = "is missing. Fill it in, or remove the row"
    table.require(~is_empty | ~is_empty.all(), column, complaint)
    is_enclosed, gaps = between.enclosed(is_empty), between.draws_on(is_empty)
    hole = between.draws_on(is_enclosed)
    ended, result = gaps & ~hole, between.blend(np.where(is_empty, empty or 0.0, values))
    rows = KDTree(points)
    spacing = float(np.median(rows.query(points, 2)[0][:, 1]))
    distance, nearest = KDTree(points[~is_empty]).query(wanted)
    if empty is None:
        # The field runs halfway to the first row that has no value.
        ended &= is_empty[rows.query(wanted)[1]]
        result[gaps] = values[~is_empty][nearest[gaps]]

    def refuse(lacking: Mask) -> None:
        at_fault = np.flatnonzero(is_empty)[KDTree(points[is_empty]).query(wanted[lacking])[1]]
        table.require(~np.isin(np.arange(len(table)), at_fault), column, complaint)

    close = (distance <= 2 * spacing) & ~between.beyond
    return Sample(table.path, result, hole, ended, between.beyond, close, spacing, refuse)


def table_keys(field: FieldTable, columns: list[str]) -> FieldTable:
    """With its `column`, as the first of `columns`, and its `unit` put for the table reader."""
    changes: dict[str, Any] = {}
    if field.column and isinstance(field.columns, list):
        changes["columns"] = [
            columns[0] if name == field.column else name for name in field.columns
        ]
    elif field.column:
        changes["columns"] = {**(field.columns or {}), columns[0]: field.column}  # type: ignore[dict-item]
    if field.unit:
        changes["units"] = (field.units or {}) | dict.fromkeys(columns, field.unit)
    return field.model_copy(update=changes)
