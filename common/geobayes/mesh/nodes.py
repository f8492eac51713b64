"""Meshes as plain arrays. Their vertex order is the order of parameter vectors."""

from __future__ import annotations

import gc
import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import basix.ufl
import dolfinx
import numpy as np
from mpi4py import MPI
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.parallel.layout import own_slice

_SIMPLICES = {2: "interval", 3: "triangle", 4: "tetrahedron"}
# Work on a whole mesh goes by pieces of this size, so that its temporary arrays stay small.
_PIECE = 50_000
# MPICH has 2048 communicators. Each mesh and its spaces hold some, and Python may be slow to
# collect a dropped model, since it counts only its own objects.
_MESHES_BETWEEN_COLLECTIONS = 25
_meshes_made = itertools.count(1)


@dataclass(frozen=True)
class NodeMesh:
    """Intervals, triangles or tetrahedra. A piecewise-linear field has one value a node.

    A node is a vertex, or the set of vertices that periodicity makes one. Every rank holds these
    arrays whole; what is made from them is cut over the ranks.

    Attributes:
        points: A row of coordinates for each vertex, in m.
        cells: A row of vertices for each cell.
        node_of_vertex: The node of each vertex. Nodes are numbered from 0, with no gaps.
    """

    points: Array
    cells: Indices
    node_of_vertex: Indices

    @classmethod
    def plain(cls, points: Array, cells: Indices) -> NodeMesh:
        """A mesh that is not periodic: each vertex is a node."""
        return cls(points, cells, np.arange(len(points)))

    @classmethod
    def from_dolfinx(cls, mesh: dolfinx.mesh.Mesh) -> NodeMesh:
        """The mesh as it was before it was partitioned, on every rank."""
        geometry, topology = mesh.geometry, mesh.topology
        if geometry.dofmaps[0].shape[1] != topology.dim + 1:
            raise InputError("A Matérn prior needs straight intervals, triangles or tetrahedra.")
        owned = topology.index_map(topology.dim).size_local
        vertices = geometry.input_global_indices
        points = np.empty((geometry.index_map().size_global, geometry.dim))
        cells = np.empty((topology.index_map(topology.dim).size_global, topology.dim + 1), int)
        for whole, numbers, rows in (
            (points, vertices, geometry.x[:, : geometry.dim]),
            (cells, topology.original_cell_index[:owned], vertices[geometry.dofmaps[0][:owned]]),
        ):
            for their_numbers, their_rows in mesh.comm.allgather((numbers, rows)):
                whole[their_numbers] = their_rows
        return cls.plain(points, np.sort(cells, axis=1))

    def to_dolfinx(self, comm: MPI.Intracomm) -> dolfinx.mesh.Mesh:
        """The mesh, partitioned over `comm`.

        Its `input_global_indices` are our numbers of vertices, and its `original_cell_index`
        those of cells.
        """
        if len(self.cells) < 2 * comm.size > 2:
            raise InputError(
                f"{len(self.cells)} cells are too few for {comm.size} ranks. "
                "Lower --ranks-per-solve."
            )
        if next(_meshes_made) % _MESHES_BETWEEN_COLLECTIONS == 0:
            gc.collect()
        shape = _SIMPLICES[self.cells.shape[1]]
        element = basix.ufl.element("Lagrange", shape, 1, shape=(self.points.shape[1],))
        # DOLFINx numbers what it is given rank after rank, so slices keep our numbers.
        cells = self.cells[own_slice(len(self.cells), comm)]
        points = self.points[own_slice(len(self.points), comm)]
        return dolfinx.mesh.create_mesh(comm, cells, element, points)

    @property
    def dimension(self) -> int:
        return self.cells.shape[1] - 1

    @cached_property
    def node_points(self) -> Array:
        """Where each node is: at the first of its vertices."""
        if np.array_equal(self.node_of_vertex, np.arange(len(self.points))):
            return self.points
        return self.points[np.unique(self.node_of_vertex, return_index=True)[1]]

    @property
    def size(self) -> int:
        return len(self.node_points)

    @cached_property
    def boundary(self) -> Indices:
        """The vertices of each facet on the edge. A periodic seam is no edge."""
        sides = list(itertools.combinations(range(self.dimension + 1), self.dimension))
        found = []
        piece_of_vertex = self.node_of_vertex // _PIECE
        for piece in range(piece_of_vertex.max() + 1):
            # The facets whose highest node is in this piece, and which only one cell has.
            cells = self.cells[(piece_of_vertex == piece)[self.cells].any(axis=1)]
            facets = cells[:, sides].reshape(-1, self.dimension)
            nodes = np.sort(self.node_of_vertex[facets], axis=1)
            order = np.lexsort(nodes.T)
            differs = (np.diff(nodes[order], axis=0, prepend=-1, append=-1) != 0).any(axis=1)
            single = order[differs[:-1] & differs[1:]]
            found.append(facets[single[nodes[single, -1] // _PIECE == piece]])
        return np.vstack(found)

    def measures(self, simplices: Indices) -> Array:
        """The length, area or volume of cells or facets; 1 for a point."""
        squares = []
        for piece in np.array_split(simplices, 1 + len(simplices) // _PIECE):
            edges = self.points[piece[:, 1:]] - self.points[piece[:, :1]]
            squares.append(np.linalg.det(edges @ edges.mT))
        return np.sqrt(np.concatenate(squares)) / math.factorial(simplices.shape[1] - 1)


def sum_blocks(numbers: Indices, blocks: Array, size: int) -> sparse.csr_array:
    """The square matrix in which blocks[i] is added at the rows and columns numbers[i]."""
    rows, columns = np.broadcast_arrays(numbers[:, :, None], numbers[:, None, :])
    return sparse.csr_array((blocks.ravel(), (rows.ravel(), columns.ravel())), (size, size))
