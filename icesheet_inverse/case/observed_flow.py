"""The observed velocity as a field on the map, for what must be known before the mesh is."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from geobayes.arrays import Array
from geobayes.io import intake
from geobayes.io.geo.crs import Frame
from geobayes.io.tables.table import Table
from icesheet_inverse.case.outline import Outline
from icesheet_inverse.case.schema import IceObservations
from icesheet_inverse.case.survey import read_table
from icesheet_inverse.case.velocity_maps import VelocityRasters, on_map_axes

MAX_PIXELS = 250_000
NEIGHBOURS = 12
# A reading speaks for places within this many of its own spacings, but within these shares of the
# ice's width.
SPACINGS, REACH = 3, np.array([0.04, 0.1])


@dataclass(frozen=True)
class Scattered:
    """Rows of `values`, in m/a, at rows of x and y on the ice."""

    places: Array
    values: Array
    reaches: Array  # the least and the greatest, in m

    @classmethod
    def of(cls, places: Array, values: Array, outline: Outline) -> Scattered:
        kept = np.isfinite(places).all(axis=1) & np.isfinite(values).all(axis=1)
        kept[kept] = outline.holds(places[kept])
        places, same = np.unique(places[kept], axis=0, return_inverse=True)
        means = [np.bincount(same, column) / np.bincount(same) for column in values[kept].T]
        width = np.ptp(np.reshape(outline.drawn.bounds, (2, 2)), axis=0).max()
        return cls(places, np.column_stack(means), REACH * width)

    def at(self, points: Array, reach: Array | float) -> Array:
        """From a plane through the nearest. NaN where none is within `reach`, or their spacing."""
        if len(self.places) == 0:
            return np.full((len(points), self.values.shape[1]), np.nan)
        ranks = list(range(1, min(NEIGHBOURS, len(self.places)) + 1))
        distances, nearest = self._tree.query(points, ranks)
        spacing = self._tree.query(self.places[nearest[:, 0]], ranks[:5])[0][:, -1]
        scale = np.maximum(np.maximum(spacing, distances[:, 0]), 1e-3)[:, None]
        weights = (distances / scale + 0.1) ** -4
        weights /= weights.sum(axis=1, keepdims=True)
        centre, mean = (
            (weights[..., None] * a[nearest]).sum(1) for a in (self.places, self.values)
        )
        offsets = (self.places[nearest] - centre[:, None]) / scale[..., None]
        weighted = (weights[..., None] * offsets).mT
        # Readings along one line leave the slope across it open, and the small term makes it 0.
        slopes = np.linalg.solve(
            weighted @ offsets + 1e-3 * np.eye(2), weighted @ (self.values[nearest] - mean[:, None])
        )
        values = mean + np.einsum("px,pxv->pv", (points - centre) / scale, slopes)
        is_near = distances[:, 0] <= np.maximum(reach, (SPACINGS * spacing).clip(*self.reaches))
        return np.where(is_near[:, None], values, np.nan)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.places)


@dataclass(frozen=True)
class ObservedFlow:
    velocity: Scattered
    speed: Scattered

    @classmethod
    def of(cls, keys: IceObservations | None, outline: Outline, frame: Frame) -> ObservedFlow:
        places, (vx, vy, speed) = np.empty((0, 2)), np.empty((3, 0))
        if keys is not None:
            # The survey reads the same files, and makes the remarks on them.
            with intake.recording():
                table = read_table(keys, frame) if keys.file else _some_pixels(keys, outline, frame)
                table = on_map_axes(table, frame)
                places = np.column_stack([table.coordinates("x"), table.coordinates("y")])
                vx, vy, speed = map(table.numbers, ("vx", "vy", "speed"))
        speed = np.where(np.isnan(speed), np.hypot(vx, vy), speed)
        return cls(
            *(Scattered.of(places, np.column_stack(c), outline) for c in ([vx, vy], [speed]))
        )


def _some_pixels(keys: IceObservations, outline: Outline, frame: Frame) -> Table:
    rasters, bounds = VelocityRasters(keys, frame), np.reshape(outline.given.bounds, (2, 2))
    points = rasters.grid.centres(bounds, frame, most=MAX_PIXELS).reshape(-1, 2)
    points = points[outline.holds(points)]
    layers = rasters.read(rasters.grid.pixels(points, frame).round())
    return rasters.table({"x": points[:, 0], "y": points[:, 1]} | layers)
