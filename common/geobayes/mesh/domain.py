"""A triangulated domain, with its named edges and zones."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.nodes import NodeMesh

SIDES = [[1, 2], [0, 2], [0, 1]]  # Basix numbers a triangle's edges by the vertex they face


@dataclass(frozen=True)
class Domain:
    """A mesh of triangles, with names for some of its parts.

    Attributes:
        mesh: The triangles.
        edges: Pieces of the edge, and lines within the domain, by name. Each has a row of two
            vertices for each side of a cell that it follows, in no set order or direction.
        zones: Whether each cell is in the zone, by name.
    """

    mesh: NodeMesh
    edges: dict[str, Indices]
    zones: dict[str, Mask] = field(default_factory=dict)

    @classmethod
    def ordered(
        cls, points: Array, cells: Indices, edges: Mapping[str, Indices], zones: Mapping[str, Mask]
    ) -> Domain:
        """Drops unused points, and renumbers so that any run of cells is a compact region."""
        used = np.unique(cells)
        order = csgraph.reverse_cuthill_mckee(
            adjacency(cells, len(points))[used][:, used], symmetric_mode=True
        )
        number = np.full(len(points), -1)
        number[used[order]] = np.arange(len(used))
        corners = np.sort(number[cells], axis=1)
        by_corner = np.lexsort(corners.T[::-1])
        return cls(
            NodeMesh.plain(points[used[order]], corners[by_corner]),
            {name: number[pairs] for name, pairs in edges.items()},
            {name: members[by_corner] for name, members in zones.items()},
        )


def edge_keys(pairs: Indices) -> Indices:
    """One number for each pair of vertices, whichever comes first. Keys sort as their pairs do."""
    first, second = pairs[..., 0].astype(np.int64), pairs[..., 1].astype(np.int64)
    return np.minimum(first, second) << 32 | np.maximum(first, second)


def edge_ends(keys: Indices) -> Indices:
    return np.stack([keys >> 32, keys & 0xFFFFFFFF], axis=-1)


def longest_sides(corners: Array) -> Array:
    """Of each triangle, from the points of its corners."""
    return np.linalg.norm(corners - np.roll(corners, 1, axis=1), axis=2).max(axis=1)


def submesh(mesh: NodeMesh, cells: Indices | slice) -> NodeMesh:
    """These cells alone, in their order."""
    vertices, corners = np.unique(mesh.cells[cells], return_inverse=True)
    return NodeMesh.plain(mesh.points[vertices], corners)


def adjacency(cells: Indices, vertices: int) -> sparse.csr_array:
    """Nonzero for each pair of vertices that an edge joins."""
    rows = cells.repeat(2, axis=1).ravel()
    columns = cells[:, [1, 2, 0, 2, 0, 1]].ravel()
    return sparse.csr_array(
        (np.ones(len(rows)), (rows.astype(np.int32), columns.astype(np.int32))),
        (vertices, vertices),
    )
