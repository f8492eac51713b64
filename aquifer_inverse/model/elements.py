"""Linear or quadratic elements for the head, numbered without regard to any partition."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import basix
import numpy as np
from mpi4py import MPI
from scipy import sparse
from scipy.spatial import KDTree

from aquifer_inverse.model.spaces import Spaces
from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError
from geobayes.fem.observation import locate
from geobayes.mesh.domain import SIDES, edge_ends, edge_keys, submesh
from geobayes.mesh.nodes import NodeMesh


@dataclass(frozen=True)
class HeadElements:
    """The finite elements of the head, with the numbers by which a Site gives values at dofs.

    A dof lies midway between two vertices, which are one and the same for a vertex's dof.

    Attributes:
        mesh: Triangles, in m.
        degree: 1 for linear elements, or 2 for quadratic ones.
    """

    mesh: NodeMesh
    degree: int

    edge_keys = staticmethod(edge_keys)

    def __post_init__(self) -> None:
        if self.degree not in (1, 2):
            raise InputError(f"degree: is {self.degree!r}. Give 1 or 2.")

    @cached_property
    def _numbering(self) -> tuple[Indices, Indices]:
        """The dofs' keys, and each cell's dofs."""
        pairs = [[0, 0], [1, 1], [2, 2], *(SIDES if self.degree == 2 else [])]
        return np.unique(edge_keys(self.mesh.cells[:, pairs]), return_inverse=True)

    @property
    def size(self) -> int:
        return len(self._numbering[0])

    @property
    def cell_dofs(self) -> Indices:
        return self._numbering[1]

    @cached_property
    def vertex_dofs(self) -> Indices:
        return self._between(np.arange(len(self.mesh.points))[:, None].repeat(2, axis=1))

    def edge_dofs(self, edges: Indices) -> Indices:
        """Of each pair of vertices: its two ends, and then its middle."""
        return self._between(edges[:, [[0, 0], [1, 1], [0, 1]][: self.degree + 1]])

    def spaces(self, comm: MPI.Intracomm) -> Spaces:
        """On DOLFINx. An inversion has several models on one mesh, and they share it."""
        for known, spaces in self._spaces:
            if known == comm:
                return spaces
        self._spaces.append((comm, Spaces(self.mesh, self.degree, comm)))
        return self._spaces[-1][1]

    @cached_property
    def _spaces(self) -> list[tuple[MPI.Intracomm, Spaces]]:
        return []

    def sides(self, edges: Indices) -> Indices:
        """For each pair of vertices, the first cell that has it as a side, and which; or -1."""
        (near,) = np.nonzero(np.isin(self.mesh.cells, edges).any(axis=1))
        keys, first = np.unique(edge_keys(self.mesh.cells[near][:, SIDES]), return_index=True)
        found = np.vstack([np.column_stack([near[first // 3], first % 3]), [-1, -1]])
        wanted = edge_keys(edges)
        return found[np.where(np.isin(wanted, keys), np.searchsorted(keys, wanted), -1)]

    def _between(self, pairs: Indices) -> Indices:
        return np.searchsorted(self._numbering[0], edge_keys(pairs))

    def dofs_on(self, edges: Indices) -> Indices:
        return np.unique(self.edge_dofs(edges))

    def from_vertices(self, dofs: Indices) -> sparse.csr_array:
        """Interpolates a piecewise-linear field to these dofs."""
        ends, rows = edge_ends(self._numbering[0][dofs]), np.arange(len(dofs)).repeat(2)
        return sparse.csr_array(
            (np.full(ends.size, 0.5), (rows, ends.ravel())), (len(dofs), len(self.mesh.points))
        )

    @cached_property
    def points(self) -> Array:
        """Of each dof, in m."""
        return self.mesh.points[edge_ends(self._numbering[0])].mean(axis=1)

    def at_points(self, points: Array) -> tuple[sparse.csr_array, Mask]:
        """A row of weights for each point; and which points lie outside, with empty rows."""
        found, cells, reference, outside = self._locate(points)
        element = basix.create_element(basix.ElementFamily.P, basix.CellType.triangle, self.degree)
        weights, dofs = element.tabulate(0, reference)[0, :, :, 0], self.cell_dofs[cells]
        entries = (weights.ravel(), (found.repeat(dofs.shape[1]), dofs.ravel()))
        return sparse.csr_array(entries, (len(points), self.size)), outside

    def cells_at(self, points: Array) -> Indices:
        """The cell that holds each point, or -1."""
        (found, cells, _, _), result = self._locate(points), np.full(len(points), -1)
        result[found] = cells
        return result

    def cell_sizes(self, cells: Indices) -> Array:
        """In m."""
        return np.sqrt(2 * self.mesh.measures(self.mesh.cells[cells]))

    def _locate(self, points: Array) -> tuple[Indices, Indices, Array, Mask]:
        """As `locate`, with our numbers of cells."""
        near = self._cells_near(points)
        if len(near) == 0:
            return near, near, np.empty((0, 2)), np.ones(len(points), bool)
        mesh = submesh(self.mesh, near).to_dolfinx(MPI.COMM_SELF)
        found, cells, reference, outside = locate(mesh, points)
        return found, near[mesh.topology.original_cell_index[cells]], reference, outside

    def _cells_near(self, points: Array) -> Indices:
        """Those that may hold a point. Searching these alone spares a DOLFINx mesh of them all."""
        first, second, third = (self.mesh.points[corner] for corner in self.mesh.cells.T)
        reach = 1.001 * np.maximum(np.hypot(*(second - first).T), np.hypot(*(third - first).T))
        distance, _ = KDTree(points).query(first, distance_upper_bound=reach.max())
        return np.flatnonzero(distance <= reach)
