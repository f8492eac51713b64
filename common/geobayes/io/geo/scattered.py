"""Linear interpolation between the rows of a table: along a line, or within triangles."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError

# Points on the map that stray from a straight line by less than this share of its length are on it.
STRAIGHT = 0.05


@dataclass(frozen=True)
class Interpolation:
    """From the rows to the places that are wanted. Outside the rows, the nearest holds."""

    blend: Callable[[Array], Array]  # from a value for each row to one for each place
    beyond: Mask  # the places that lie too far outside
    cells: Indices  # the rows of each interval, triangle or tetrahedron
    outermost: Indices  # the rows on the hull

    @classmethod
    def of(cls, points: Array, wanted: Array, on_map: bool) -> Interpolation:
        """`points` are distinct, with a column for each axis. Those `on_map` are x and y."""
        if points.shape[1] == 1:
            # Rounded coordinates may fall a little short.
            return cls._along(points[:, 0], wanted[:, 0], 1e-6 * np.ptp(points))
        if on_map:
            centre = points.mean(axis=0)
            axes = np.linalg.eigh((points - centre).T @ (points - centre))[1]
            (across, along), (aside, ahead) = (((p - centre) @ axes).T for p in (points, wanted))
            order, length = np.argsort(along), np.ptp(along)
            # A narrow strip of points is no line if some of them lie abreast.
            in_file = (np.abs(np.diff(across[order])) <= np.diff(along[order])).all()
            if in_file and np.ptp(across) <= STRAIGHT * length:
                margin = _margin(len(points), 1) * length
                return cls._along(along, ahead, margin, np.abs(aside) > 2 * STRAIGHT * length)
        return cls._within(points, wanted)

    @classmethod
    def _along(
        cls, x: Array, wanted: Array, margin: float, aside: Mask | bool = False
    ) -> Interpolation:
        order = np.argsort(x)
        return cls(
            lambda values: np.interp(wanted, x[order], values[order]),
            (np.abs(wanted - wanted.clip(x.min(), x.max())) > margin) | aside,
            np.column_stack([order[:-1], order[1:]]),
            order[[0, -1]],
        )

    @classmethod
    def _within(cls, points: Array, wanted: Array) -> Interpolation:
        from scipy import interpolate

        origin, size = points.min(axis=0), np.maximum(np.ptp(points, axis=0), 1e-300)
        points, wanted = (points - origin) / size, (wanted - origin) / size
        mesh, sides, tree = _triangulated(points.tobytes(), points.shape[1])
        _, nearest = tree.query(wanted)

        def blend(values: Array) -> Array:
            result = interpolate.LinearNDInterpolator(mesh, values)(wanted)
            return np.where(np.isnan(result), values[nearest], result)

        beyond = mesh.find_simplex(wanted) < 0
        outside_by = (wanted[beyond] @ sides[:, :-1].T + sides[:, -1]).max(axis=1)
        beyond[beyond.copy()] = outside_by > _margin(*points.shape)
        return cls(blend, beyond, mesh.simplices, np.unique(mesh.convex_hull))

    def draws_on(self, rows: Mask) -> Mask:
        """The places at which any of these rows has weight."""
        return self.blend(rows.astype(float)) > 1e-6

    def enclosed(self, empty: Mask) -> Mask:
        """Those of the empty rows from which no path of empty neighbours leads to the hull."""
        from scipy import sparse

        corners = np.transpose(np.triu_indices(self.cells.shape[1], 1))
        pairs = self.cells[:, corners].reshape(-1, 2)
        pairs = pairs[empty[pairs].all(axis=1)]
        links = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (len(empty),) * 2)
        _, patch = sparse.csgraph.connected_components(links, directed=False)
        return empty & ~np.isin(patch, patch[self.outermost])


@functools.lru_cache(maxsize=2)
def _triangulated(coordinates: bytes, dimension: int) -> tuple[Any, Array, Any]:
    """The points' triangles, hull and tree. Meshing asks for the same ones many times."""
    from scipy import spatial

    points = np.frombuffer(coordinates).reshape(-1, dimension)
    try:
        return (
            spatial.Delaunay(points),
            spatial.ConvexHull(points).equations,
            spatial.KDTree(points),
        )
    except spatial.QhullError:
        raise InputError("the table's rows lie on one line or plane. Spread them out.") from None


def _margin(rows: int, dimension: int) -> float:
    """How far the outermost rows reach, as a share of their extent: about one spacing."""
    return float(np.clip(rows ** (-1 / dimension), 0.02, 0.1))
