"""Outlines, lines and points, from the features of a GIS's file."""

from __future__ import annotations

import csv
import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.io import intake
from geobayes.io.geo.crs import LONGITUDE_LATITUDE, Frame, could_be_degrees
from geobayes.io.geo.vector_files import FORMATS, MAX_FEATURES, read_layer
from geobayes.io.sources import DataFile
from geobayes.io.text import plain

SUFFIXES = tuple(FORMATS)


@dataclass(frozen=True)
class Features:
    source: DataFile
    shapes: Any  # an array of Shapely's, none of them multiple
    owners: Indices  # the feature of each shape, counted from 0
    placeless: Indices  # the features that have no shape
    properties: dict[str, list[str]]  # of each feature
    stated_crs: str | None

    @classmethod
    def read(cls, source: DataFile) -> Features:
        import shapely

        shapes, properties, crs = read_layer(source)
        features = owners = np.arange(len(shapes))
        while (shapely.get_type_id(shapes) >= shapely.GeometryType.MULTIPOINT).any():
            shapes, whole = shapely.get_parts(shapes, return_index=True)
            owners = owners[whole]
        is_placed = shapely.get_num_coordinates(shapes) > 0
        shapes, owners = shapes[is_placed], owners[is_placed]
        placeless = np.setdiff1d(features, owners)
        return cls(source, shapes, owners, placeless, properties, source.crs or crs)

    def crs(self, frame: Frame) -> str | None:
        """GeoJSON prescribes degrees, but many files hold metres and do not say so."""
        import shapely

        points = shapely.get_coordinates(self.shapes)
        if self.stated_crs or not len(points) or not could_be_degrees(points):
            return self.stated_crs
        is_degrees = frame.is_on_earth or (frame.crs is None and np.ptp(points, axis=0).max() < 10)
        return LONGITUDE_LATITUDE if is_degrees else None

    def rings(self, frame: Frame) -> list[Array]:
        """Of the file's one polygon: its outline, then its holes."""
        return self._only(self.polygons(frame))

    def polygons(self, frame: Frame) -> list[list[Array]]:
        """The rings of each."""
        crs = self.crs(frame)
        return [
            [
                frame.project(np.array(ring.coords), crs, self.source.file)
                for ring in (polygon.exterior, *polygon.interiors)
            ]
            for polygon in self._of_kind("Polygon")[0]
        ]

    def line(self, frame: Frame) -> Array:
        """The vertices of the file's one line, which may be drawn in pieces that meet."""
        import shapely

        lines = list(self._of_kind("LineString")[0])
        merged = shapely.line_merge(shapely.MultiLineString(lines), directed=True)
        line = self._only(list(shapely.get_parts(merged)), "lines")
        return frame.project(np.array(line.coords), self.crs(frame), self.source.file)

    def as_table(self) -> list[str]:
        """A header and a line for each point, with tabs between its properties, x and y."""
        path = self.source.file
        if len(self.placeless):
            raise InputError(
                f"{path}, point {self.placeless[0] + 1}: has no place: its geometry is empty or "
                f"not valid. Place or remove each of the {len(self.placeless)} such point(s)."
            )
        points, owners = self._of_kind("Point")
        if not 0 < len(points) <= MAX_FEATURES:
            raise InputError(f"{path}: holds {len(points)} points. Export 1 to {MAX_FEATURES}.")
        kept = {name: c for name, c in self.properties.items() if plain(name) not in ("x", "y")}
        text = io.StringIO()
        writer = csv.writer(text, delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_ALL)
        writer.writerow([*(" ".join(name.split()) for name in kept), "x", "y"])
        for point, owner in zip(points, owners, strict=True):
            writer.writerow([*(column[owner] for column in kept.values()), point.x, point.y])
        return text.getvalue().split("\n")

    def _of_kind(self, kind: str) -> tuple[Any, Indices]:
        """Those shapes, and the feature of each."""
        chosen = np.array([shape.geom_type == kind for shape in self.shapes], bool)
        if others := (~chosen).sum() + len(self.placeless):
            intake.remark(
                self.source.file, f"{others} shape(s) are no {kind}, and are passed over."
            )
        return self.shapes[chosen], self.owners[chosen]

    def _only(self, shapes: list[Any], kind: str = "polygons") -> Any:
        if len(shapes) != 1:
            raise InputError(
                f"{self.source.file}: holds {len(shapes)} {kind}. Export the one that is meant."
            )
        return shapes[0]
