"""Where the flow must be read, and with what weights, for each sensor and prediction."""

from __future__ import annotations

import itertools
from dataclasses import dataclass

import basix
import numpy as np
import shapely
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.footprint import Footprint
from icesheet_inverse.model.sensors import THICKNESS, Sensors

_NODES, _WEIGHTS = (values / 2 for values in np.polynomial.legendre.leggauss(3))


@dataclass(frozen=True)
class Quadrature:
    """output = weights @ (the velocity's component `axis` at each point) + of_thickness @ H.

    H is each column's thickness. The rows of both matrices go by sensor, and then again for the
    part along y of those that read a horizontal vector's length. Two kinds of point are read in
    another way first. Each kind lists all its places for one axis after another.

    Attributes:
        sliding_points: These are turned into speeds, in their first row.
        drag_points: These are turned into drags. They lie at the `drag_places`.
        gate_points: The weights of these are proportional to the thickness at their places.
    """

    points: Array
    axis: Indices
    weights: sparse.csr_array
    of_thickness: sparse.csr_array
    sliding_points: Indices
    drag_points: Indices
    gate_points: Indices

    @property
    def drag_places(self) -> Array:
        return self.points[self.drag_points[0], :-1]

    @classmethod
    def of(cls, ice: IceBody, sensors: Sensors) -> Quadrature:
        count, quantity, vertical = len(sensors.x), sensors.quantity, ice.footprint.dimension
        lows, highs = sensors.boxes(ice.footprint)
        pieces: list[tuple[Array, ...]] = []

        def add(points: Array, axis: int, rows: Indices | int, weights: Array | float) -> Indices:
            first = sum(len(piece[0]) for piece in pieces)
            pieces.append((points, *np.broadcast_arrays(axis, rows, weights, points[:, 0])[:3]))
            return first + np.arange(len(points))

        def rows_of(name: str) -> list[int]:
            return np.flatnonzero(quantity == name).tolist()

        for axis, name in enumerate(ice.velocity_names):
            (rows,) = np.nonzero(quantity == name)
            add(ice.on_surface(*lows[rows].T), axis, rows, 1.0)
        for axis in range(vertical):
            (rows,) = np.nonzero(quantity == "speed")
            add(ice.on_surface(*lows[rows].T), axis, rows + axis * count, 1.0)
        for row in rows_of("flux"):
            points, normals = _gate(ice, lows[row], highs[row], sensors.paths.get(row))
            for axis in np.flatnonzero(normals.any(axis=0)).tolist():
                add(points, axis, row, normals[:, axis])

        sliding_points, drag_points = np.empty((2, vertical + 1, 0), int)
        for row in rows_of("sliding_speed"):
            points, shares = _patch_of_base(ice, lows[row], highs[row])
            added = [add(points, axis, row, shares * (axis == 0)) for axis in range(vertical + 1)]
            sliding_points = np.hstack([sliding_points, added])
        for row in rows_of("basal_drag"):
            points, shares = _patch_of_base(ice, lows[row], highs[row])
            weights = shares * _grounded_stretch(ice, points[:, :-1]) / 1000  # kPa
            added = [add(points, axis, row + axis * count, weights) for axis in range(vertical)]
            added.append(add(points, vertical, row, 0.0))  # it counts only through the speed
            drag_points = np.hstack([drag_points, added])

        (rows,) = np.nonzero(quantity == THICKNESS)
        of_thickness = selection(rows, 2 * count).T @ ice.footprint.interpolation(lows[rows])
        for row in rows_of("volume"):
            places, areas = over_box(ice, lows[row], highs[row])
            to_row = selection(np.full(len(areas), row), 2 * count).T * areas
            of_thickness += to_row @ ice.footprint.interpolation(places)
        points, axes, rows, weights = map(np.concatenate, zip(*pieces, strict=True))
        matrix = sparse.csr_array((weights, (rows, np.arange(len(rows)))), (2 * count, len(rows)))
        gate_points = np.flatnonzero(np.isin(rows, rows_of("flux")))
        return cls(
            points, axes, matrix, of_thickness.tocsr(), sliding_points, drag_points, gate_points
        )


def over_box(ice: IceBody, low: Array, high: Array) -> tuple[Array, Array]:
    """Places on the ice and their weights, for an integral along the axes on which it has width."""
    (wide,) = np.nonzero(low < high)
    if len(wide) == 1:
        places, steps = along_path(ice, np.array([low, high]))
        return places, steps[:, wide[0]]
    places, weights = low[None], np.ones(1)
    if len(wide) == 2:
        places, weights = _over_rectangle(ice.footprint, low, high)
    kept = ice.has_ice(places)
    return places[kept], weights[kept]


def along_path(ice: IceBody, path: Array) -> tuple[Array, Array]:
    """Places on the ice for an integral along a line, and the step that each stands for."""
    places, steps = [path[:0]], [path[:0]]
    for start, end in itertools.pairwise(path):
        if np.abs(step := end - start).max() > 0:  # a row of NaN is a gap in the path
            cuts = (_crossings(ice, start, end) - start) @ step / (step @ step)
            shares, weights = _gauss(np.unique(cuts.clip(0, 1)))
            places.append(start + np.outer(shares, step))
            steps.append(np.outer(weights, step))
    kept = ice.has_ice(np.vstack(places))
    return np.vstack(places)[kept], np.vstack(steps)[kept]


def _gauss(cuts: Array) -> tuple[Array, Array]:
    widths = np.diff(cuts)[:, None]
    return (cuts[:-1, None] + widths * (0.5 + _NODES)).ravel(), (widths * _WEIGHTS).ravel()


def _crossings(ice: IceBody, start: Array, end: Array) -> Array:
    """Where this straight line passes from cell to cell, or a flowline's ice starts to float."""
    if ice.footprint.dimension == 1:
        return np.vstack([ice.footprint.points, ice.grounding_line])
    return shapely.get_coordinates(_pieces(ice.footprint, shapely.LineString([start, end])))


def _over_rectangle(footprint: Footprint, low: Array, high: Array) -> tuple[Array, Array]:
    """The part of a cell within it is convex, and so a fan of triangles from its first corner."""
    pieces = _pieces(footprint, shapely.box(*low, *high))
    corners, piece = shapely.get_coordinates(pieces, return_index=True)
    (rim,) = np.nonzero(piece[:-1] == piece[1:])
    apex = corners[np.searchsorted(piece, piece[rim])]
    spokes = np.stack([corners[rim] - apex, corners[rim + 1] - apex], axis=1)
    nodes, weights = basix.make_quadrature(basix.CellType.triangle, 4)
    places = (apex[:, None] + nodes @ spokes).reshape(-1, 2)
    areas = np.outer(np.abs(np.linalg.det(spokes)), weights).ravel()
    has_size = areas > 1e-12 * areas.max(initial=0.0)
    return places[has_size], areas[has_size]


def _pieces(footprint: Footprint, shape: shapely.Geometry) -> Array:
    cells = footprint.triangles
    return shapely.intersection(cells.geometries[cells.query(shape)], shape)


def _gate(ice: IceBody, low: Array, high: Array, path: Array | None) -> tuple[Array, Array]:
    """Points through the ice, and for each its area times the gate's horizontal normal."""
    if path is None:
        places, widths = over_box(ice, low, high)
        normals = np.outer(widths, low == high)
    else:
        places, steps = along_path(ice, path)
        normals = steps @ [[0, -1], [1, 0]]
    base, thickness = (ice.footprint.interpolation(places) @ np.c_[ice.base, ice.thickness]).T
    shares, weights = _gauss(np.linspace(0, 1, ice.layers + 1))
    z = base[:, None] + np.outer(thickness, shares)
    points = np.column_stack([places.repeat(len(shares), axis=0), z.ravel()])
    return points, normals.repeat(len(shares), axis=0) * np.outer(thickness, weights).reshape(-1, 1)


def _patch_of_base(ice: IceBody, low: Array, high: Array) -> tuple[Array, Array]:
    """Points on the base, and the weights of a mean over them."""
    places, areas = over_box(ice, low, high)
    base = ice.footprint.interpolation(places) @ ice.base
    return np.column_stack([places, base]), areas / areas.sum()


def _grounded_stretch(ice: IceBody, places: Array) -> Array:
    """The area of bed that the ice touches, over its area on the map."""
    slopes = ice.footprint.gradients(ice.base, ice.footprint.cells_at(places))
    is_grounded = ice.footprint.interpolation(places) @ ice.grounding > 0
    return is_grounded * np.sqrt(1 + (slopes**2).sum(axis=1))
