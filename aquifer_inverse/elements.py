"""Linear or quadratic elements for the head, numbered without regard to any partition."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import basix
import numpy as np
from mpi4py import MPI
from scipy import sparse

from geobayes.arrays import Array, Indices, Mask
from geobayes.fem.nodes import NodeMesh, sum_blocks
from geobayes.fem.observation import locate

_OPPOSITE = [[1, 2], [0, 2], [0, 1]]  # Basix numbers a triangle's edges by the vertex they face


@dataclass(frozen=True)
class HeadElements:
    """A dof lies midway between two vertices, which are one and the same for a vertex's dof."""

    mesh: NodeMesh
    degree: int

    def edge_keys(self, pairs: Indices) -> Indices:
        return pairs.min(axis=-1).astype(np.int64) * len(self.mesh.points) + pairs.max(axis=-1)

    @cached_property
    def _cell_keys(self) -> Indices:
        pairs = [[0, 0], [1, 1], [2, 2], *(_OPPOSITE if self.degree == 2 else [])]
        return self.edge_keys(self.mesh.cells[:, pairs])

    @cached_property
    def _dof_keys(self) -> Indices:
        return np.unique(self._cell_keys)

    @property
    def size(self) -> int:
        return len(self._dof_keys)

    @cached_property
    def cell_dofs(self) -> Indices:
        return np.searchsorted(self._dof_keys, self._cell_keys)

    @cached_property
    def vertex_dofs(self) -> Indices:
        return np.searchsorted(
            self._dof_keys, np.arange(len(self.mesh.points)) * (len(self.mesh.points) + 1)
        )

    def edge_dofs(self, edges: Indices) -> Indices:
        """Of each pair of vertices: its two ends, and then its middle."""
        return np.searchsorted(
            self._dof_keys, self.edge_keys(edges[:, [[0, 0], [1, 1], [0, 1]][: self.degree + 1]])
        )

    def dofs_on(self, edges: Indices) -> Indices:
        return np.unique(self.edge_dofs(edges))

    @cached_property
    def from_vertices(self) -> sparse.csr_array:
        """Interpolates a piecewise-linear field to the dofs."""
        ends = np.column_stack(np.divmod(self._dof_keys, len(self.mesh.points)))
        rows = np.arange(self.size).repeat(2)
        return sparse.csr_array(
            (np.full(ends.size, 0.5), (rows, ends.ravel())), (self.size, len(self.mesh.points))
        )

    @cached_property
    def points(self) -> Array:
        return self.from_vertices @ self.mesh.points

    def edge_mass(self, edges: Indices) -> sparse.csr_array:
        """The integrals of u v along these edges, which may also lie within the domain."""
        points, weights = basix.make_quadrature(basix.CellType.interval, 2 * self.degree)
        shapes = self._element(basix.CellType.interval).tabulate(0, points)[0, :, :, 0]
        blocks = self.mesh.measures(edges)[:, None, None] * (shapes.T * weights @ shapes)
        return sum_blocks(self.edge_dofs(edges), blocks, self.size)

    def at_points(self, points: Array) -> tuple[sparse.csr_array, Mask]:
        """A row of weights for each point; and which points lie outside, with empty rows."""
        mesh = self.mesh.to_dolfinx(MPI.COMM_SELF)
        found, cells, reference, outside = locate(mesh, points)
        weights = self._element(basix.CellType.triangle).tabulate(0, reference)[0, :, :, 0]
        dofs = self.cell_dofs[mesh.topology.original_cell_index[cells]]
        entries = (weights.ravel(), (found.repeat(dofs.shape[1]), dofs.ravel()))
        return sparse.csr_array(entries, (len(points), self.size)), outside

    def _element(self, cell: basix.CellType) -> basix.finite_element.FiniteElement:
        return basix.create_element(basix.ElementFamily.P, cell, self.degree)
