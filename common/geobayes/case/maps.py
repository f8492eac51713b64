"""What a case's files say of the map: its coordinate system, and lines on it."""

from __future__ import annotations

import numpy as np

from geobayes.arrays import Array
from geobayes.case.quantities import files_within
from geobayes.case.schema import Case
from geobayes.errors import InputError
from geobayes.io.geo import vectors
from geobayes.io.geo.crs import Frame, is_in_metres
from geobayes.io.geo.formats import is_raster
from geobayes.io.geo.raster_files import stated_crs
from geobayes.io.sources import DataFile, FieldTable, FileFormat, Keys
from geobayes.io.tables.table import Table


def frame_of(case: Case, geometry: Keys) -> Frame:
    """The case's `crs`; or else the first projection in metres, looking in `geometry` first."""
    if case.crs:
        return Frame.named(case.crs)
    for source in files_within([geometry, *(keys for name, keys in case if name != "output")]):
        if (crs := _stated_crs(source)) and is_in_metres(crs, DataFile.of(source).file):
            return Frame(crs)
    return Frame()


def _stated_crs(source: FileFormat) -> str | None:
    if source.crs:
        return source.crs
    if isinstance(source, FieldTable) and is_raster(source.file):
        return stated_crs(source)
    return vectors.Features.read(DataFile.of(source)).stated_crs if is_vector(source) else None


def is_vector(source: FileFormat) -> bool:
    return DataFile.of(source).file.suffix.lower() in vectors.SUFFIXES


def line_of(given: DataFile | list[list[float]], frame: Frame) -> Array:
    """The vertices of a line: from a list, a GIS's file, or a table of x and y."""
    if isinstance(given, list):
        return np.reshape(given, (-1, 2))
    if is_vector(given):
        return vectors.Features.read(given).line(frame)
    table = Table.read(given, {"x": "m", "y": "m"}, ["x", "y"], frame=frame)
    return np.column_stack([table.complete("x"), table.complete("y")])


def rings_of(given: DataFile | list[list[float]], frame: Frame) -> list[Array]:
    """Likewise of a polygon: its outline, then any holes."""
    if isinstance(given, DataFile) and is_vector(given):
        return vectors.Features.read(given).rings(frame)
    return [line_of(given, frame)]


def polygons_of(given: DataFile | list[list[float]], frame: Frame) -> list[list[Array]]:
    """Likewise of one polygon or more."""
    if not (isinstance(given, DataFile) and is_vector(given)):
        return [[line_of(given, frame)]]
    if not (polygons := vectors.Features.read(given).polygons(frame)):
        raise InputError(f"{given.file}: holds no polygon. Export the outline as one.")
    return polygons
