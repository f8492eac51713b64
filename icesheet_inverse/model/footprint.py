"""The ice seen from above: a line or a triangulation, with named sides."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import basix
import numpy as np
import shapely
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.mesh.domain import Domain
from geobayes.mesh.nodes import NodeMesh
from geobayes.parallel.prolongation import selection

# A grid's sides at the low and the high end of each axis, by its dimension.
SIDE_NAMES = {1: [("upstream", "downstream")], 2: [("west", "east"), ("south", "north")]}


@dataclass(frozen=True)
class Footprint(Domain):
    """Its vertices are the columns of the ice. On a line, they and the cells run in order of x.

    Attributes:
        seams: For each periodic axis, the names of its low side and of the high one.
    """

    seams: dict[int, tuple[str, str]] = field(default_factory=dict, kw_only=True)

    @property
    def dimension(self) -> int:
        return self.mesh.dimension

    @property
    def names(self) -> tuple[str, ...]:
        return ("x", "y")[: self.dimension]

    @property
    def points(self) -> Array:
        return self.mesh.points

    @property
    def bounds(self) -> Array:
        """The lowest corner, and the highest."""
        return np.array([self.points.min(axis=0), self.points.max(axis=0)])

    @cached_property
    def node_columns(self) -> Indices:
        """The first column of each node. Periodic sides repeat the others."""
        return np.unique(self.mesh.node_of_vertex, return_index=True)[1]

    @cached_property
    def steps(self) -> Indices:
        """Each pair of neighbouring columns, in both orders."""
        corners = list(itertools.permutations(range(self.dimension + 1), 2))
        return np.unique(self.mesh.cells[:, corners].reshape(-1, 2), axis=0)

    def side(self, *names: str) -> Indices:
        """The columns on these sides, in rising order."""
        return np.unique(np.concatenate([self.edges[name] for name in names]))

    def onto_normals(self, facets: Indices) -> Array:
        """For each of these facets of the sides, the matrix n n' of its unit normal n."""
        along = self.points[facets[:, -1]] - self.points[facets[:, 0]]
        along = along / np.maximum(np.linalg.norm(along, axis=1, keepdims=True), 1e-300)
        return np.eye(self.dimension) - along[:, :, None] * along[:, None, :]

    @cached_property
    def triangles(self) -> shapely.STRtree:
        return shapely.STRtree(shapely.polygons(self.points[self.mesh.cells]))

    def cells_at(self, places: Array) -> Indices:
        """The columns of the cell that holds each place, or else of the nearest cell."""
        if self.dimension == 1:
            return self.mesh.cells[np.searchsorted(self.points[1:-1, 0], places[:, 0], "right")]
        points, numbers = shapely.points(places), np.full(len(places), -1)
        inside, holders = self.triangles.query(points, "intersects")
        numbers[inside] = holders
        numbers[numbers < 0] = self.triangles.nearest(points[numbers < 0])
        return self.mesh.cells[numbers]

    def interpolation(self, places: Array) -> sparse.csr_array:
        """From a value at each column to one at each place. Those outside move to the edge."""
        cells = self.cells_at(places)
        first, others = self.points[cells[:, :1]], self.points[cells[:, 1:]]
        shares = np.linalg.solve((others - first).mT, (places[:, None] - first).mT)[..., 0]
        weights = np.maximum(np.column_stack([1 - shares.sum(axis=1), shares]), 0)
        weights /= weights.sum(axis=1, keepdims=True)
        starts = np.arange(len(places) + 1) * (self.dimension + 1)
        return sparse.csr_array(
            (weights.ravel(), cells.ravel(), starts), (len(places), len(self.points))
        )

    def within(self, cells: Indices, degree: int) -> tuple[sparse.csr_array, Array]:
        """Quadrature in these cells: the interpolation to its places, and the size of each."""
        shape = (basix.CellType.interval, basix.CellType.triangle)[self.dimension - 1]
        nodes, weights = map(np.asarray, basix.make_quadrature(shape, degree))
        shares = np.tile(np.column_stack([1 - nodes.sum(axis=1), nodes]), (len(cells), 1))
        starts = np.arange(len(shares) + 1) * (self.dimension + 1)
        entries = shares.ravel(), cells.repeat(len(nodes), axis=0).ravel(), starts
        sizes = np.outer(self.mesh.measures(cells), weights / weights.sum()).ravel()
        return sparse.csr_array(entries, (len(shares), len(self.points))), sizes

    def means_around(self, weights: sparse.csr_array) -> sparse.csr_array:
        """From values at places to a mean at each column, by `weights` of each place and column."""
        nodes = selection(self.mesh.node_of_vertex, self.mesh.size)
        sums = nodes @ (weights @ nodes).T
        return sparse.csr_array(sums / np.maximum(sums.sum(axis=1), 1e-300)[:, None])

    def conserving(self, cells: Indices) -> tuple[sparse.csr_array, sparse.csr_array]:
        """A way to put a field on the columns that keeps its integral over these cells.

        Each column takes its own value, plus the mean around it of what interpolation misses.

        Returns:
            The interpolation to the places at which the field is needed; and the matrix from its
            values there to those of the columns.
        """
        to_places, sizes = self.within(cells, 4)
        means = self.means_around(sparse.csr_array(sizes[:, None] * to_places))
        own = sparse.eye_array(len(self.points))
        used = np.unique(cells)
        return (
            sparse.vstack([own.tocsr()[used], to_places], "csr"),
            sparse.hstack([(own - means @ to_places).tocsr()[:, used], means], "csr"),
        )

    def gradients(self, values: Array, cells: Indices) -> Array:
        """Of a piecewise-linear field, within these cells."""
        edges = np.diff(self.points[cells], axis=1)
        return np.linalg.solve(edges, np.diff(values[cells])[..., None])[..., 0]

    def sum_around(self, pairs: Indices, simplices: Indices, values: Array) -> Array:
        """For each pair of columns, sums the rows of `values` of the simplices that hold both.

        A pair is an edge, or one column twice. The sum reaches across periodic seams.
        """
        nodes, (count, corners) = self.mesh.node_of_vertex, simplices.shape
        entries = nodes[simplices].ravel(), np.arange(count).repeat(corners)
        holders = sparse.csr_array((np.ones(simplices.size), entries), (self.mesh.size, count))
        return (holders[nodes[pairs[:, 0]]] * holders[nodes[pairs[:, 1]]]) @ values


@dataclass(frozen=True)
class Grid(Footprint):
    """Columns are numbered with the last axis fastest. A square of the grid is two triangles."""

    shape: tuple[int, ...] = field(kw_only=True)

    @classmethod
    def of(cls, axes: Sequence[Array], periodic: Sequence[bool]) -> Grid:
        shape = tuple(map(len, axes))
        points = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, len(axes))
        columns = np.arange(len(points)).reshape(shape)
        distinct = np.subtract(shape, periodic).tolist()
        nodes = np.ravel_multi_index(tuple(np.indices(shape)), distinct, mode="wrap").ravel()
        sides, seams = {}, {}
        for axis, (low, high) in enumerate(SIDE_NAMES[len(axes)]):
            sides[low] = _simplices(np.take(columns, 0, axis))
            sides[high] = _simplices(np.take(columns, -1, axis))
            if periodic[axis]:
                seams[axis] = low, high
        return cls(NodeMesh(points, _simplices(columns), nodes), sides, seams=seams, shape=shape)


def _simplices(numbers: Indices) -> Indices:
    """Each is a path from a square's lowest corner to its highest, one axis at a time."""
    corners = []
    for order in itertools.permutations(range(numbers.ndim)):
        for steps in range(numbers.ndim + 1):
            moved = [np.s_[1:] if a in order[:steps] else np.s_[:-1] for a in range(numbers.ndim)]
            corners.append(numbers[tuple(moved)].ravel())
    return np.column_stack(corners).reshape(-1, numbers.ndim + 1)
