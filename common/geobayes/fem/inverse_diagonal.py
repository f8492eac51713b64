"""The exact diagonal of the inverse of a sparse matrix, at about the cost of factoring it.

Nodes are eliminated up a tree of nested dissection (George 1973), and the recurrence of Takahashi,
Fagan and Chen (1973) comes back down it. Each rank has a subtree. Above those, ranks join in
pairs: r + 1 hands its work to r, then r + 2 to r, then r + 4, and so on.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from mpi4py import MPI
from numpy.typing import NDArray
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.mesh.nodes import NodeMesh

_LEAF_SIZE = 64


def own_region(mesh: NodeMesh, comm: MPI.Intracomm) -> Indices:
    """This rank's cells, as rows of vertices. Ranks that join early have regions side by side."""
    cells = mesh.cells
    for stride in reversed(_strides(comm)):
        ranks = min(2 * stride, comm.size - comm.rank + comm.rank % (2 * stride))
        if ranks <= stride or len(cells) == 0:
            continue
        options = []  # a cut across each axis, with the number of vertices on it
        for coordinate in mesh.points.T:
            lowest = np.minimum.reduce([coordinate[corner] for corner in cells.T])
            is_first = lowest < np.quantile(lowest, stride / ranks)
            touched = np.zeros((2, len(mesh.points)), bool)
            touched[0, cells[is_first]] = touched[1, cells[~is_first]] = True
            options.append((touched.all(axis=0).sum() if is_first.any() else np.inf, is_first))
        _, is_first = min(options, key=lambda option: option[0])
        cells = cells[~is_first if comm.rank & stride else is_first]
    return cells


def inverse_diagonal(
    matrix: sparse.csr_array, points: Array, comm: MPI.Intracomm = MPI.COMM_SELF
) -> NDArray:
    """The whole diagonal, on every rank, of the inverse of the sum of the ranks' `matrix`.

    Each is symmetric, and real or complex. `points` locates the rows, and pivots are sought only
    among the rows at one place. Rows at NaN, and those that several ranks fill, are treated as
    dense, so they must be few: see `own_region`.
    """
    private = comm.Dup()  # no other message of the job can be mistaken for ours
    tree = _Dissection(matrix, points, private)
    diagonal = tree.invert(*tree.climb())
    private.Free()
    comm.Allreduce(MPI.IN_PLACE, diagonal)
    return diagonal


def sites_of(points: Array) -> tuple[Array, Indices]:
    """The distinct points, in a unit box, and which each one is. All at NaN are one more."""
    is_placed = ~np.isnan(points[:, 0])
    placed = points[is_placed] - points[is_placed][:1]
    size = np.ptp(placed, axis=0).max(initial=0.0) if len(placed) > 1 else 1.0
    scaled = np.full(points.shape, 2.0)
    scaled[is_placed] = (placed / (size or 1.0)).round(10)
    return np.unique(scaled, axis=0, return_inverse=True)


def _strides(comm: MPI.Intracomm) -> list[int]:
    """How far apart the ranks are that join, at each level: 1, 2, 4, ..."""
    return [2**level for level in range((comm.size - 1).bit_length())]


@dataclass
class _Front:
    """Nodes that are eliminated together."""

    own: Indices
    own_inverse: NDArray  # of a leaf, the diagonal alone
    coupling: NDArray  # own_inverse times the block of own rows and later columns
    # Each with the places of its later nodes among our own and later ones.
    children: list[tuple[_Front | int, Indices]]


@dataclass
class _Subtree:
    """What the elimination of some nodes leaves for the later nodes that they are coupled to."""

    front: _Front | int  # its top, or the rank that holds that
    later: Indices
    complement: NDArray  # the Schur complement


class _Dissection:
    """This rank's part of the tree."""

    def __init__(self, matrix: sparse.csr_array, points: Array, comm: MPI.Intracomm) -> None:
        self._matrix, self._comm = matrix, comm
        self._is_placed = ~np.isnan(points[:, 0])
        sites, self._site = sites_of(points)  # rows at one place are eliminated together
        self._points = sites[self._site]
        self._marked = np.zeros(len(points), bool)
        self._eliminated = np.zeros(len(points), bool)
        self._place = np.empty(len(points), np.int32)

    def climb(self) -> tuple[_Front | int, NDArray]:
        """Eliminates all nodes. Returns our top front, and the inverse on its later nodes."""
        comm, matrix = self._comm, self._matrix
        is_ours = np.diff(matrix.indptr) > 0
        # The first and the last of the ranks that fill each row.
        first = np.where(is_ours, np.int32(comm.rank), comm.size)
        last = np.where(is_ours, np.int32(comm.rank), -1)
        comm.Allreduce(MPI.IN_PLACE, first, op=MPI.MIN)
        comm.Allreduce(MPI.IN_PLACE, last, op=MPI.MAX)

        top = self._eliminate(np.flatnonzero(is_ours & (first == last) & self._is_placed))
        dense = np.flatnonzero(is_ours & (first == last) & ~self._is_placed)
        shared = np.flatnonzero(is_ours & (first < last))
        rest = np.concatenate([dense, shared])
        top = self._join(dense, shared, [top], matrix[rest][:, rest].toarray())
        for stride in _strides(comm):
            if comm.rank & stride:
                comm.send((top.later, top.complement), comm.rank - stride)
                return top.front, comm.recv(source=comm.rank - stride)
            if comm.rank + stride < comm.size:
                below = [top, _Subtree(comm.rank + stride, *comm.recv(source=comm.rank + stride))]
                nodes = np.union1d(below[0].later, below[1].later)
                is_within = (first[nodes] >= comm.rank) & (last[nodes] < comm.rank + 2 * stride)
                zeros = np.zeros((len(nodes), len(nodes)), matrix.dtype)
                top = self._join(nodes[is_within], nodes[~is_within], below, zeros)
        return top.front, np.empty((0, 0))

    def invert(self, top: _Front | int, top_inverse: NDArray) -> NDArray:
        """The diagonal on this rank's fronts, and zero elsewhere. It uses the tree up."""
        diagonal = np.zeros(len(self._points), self._matrix.dtype)
        waiting = [(top, top_inverse)]  # fronts, each with the inverse on its later nodes
        while waiting:
            front, later_inverse = waiting.pop()
            if isinstance(front, int):
                self._comm.send(later_inverse, front)
                continue
            cross = -front.coupling @ later_inverse
            if not front.children:
                diagonal[front.own] = front.own_inverse - (cross * front.coupling).sum(axis=1)
                continue
            own_inverse = front.own_inverse - cross @ front.coupling.T
            diagonal[front.own] = np.diag(own_inverse)
            inverse = np.block([[own_inverse, cross], [cross.T, later_inverse]])
            # Another rank's child comes last, so it is served first.
            waiting += [(child, inverse[np.ix_(at, at)]) for child, at in front.children]
            front.children.clear()
        return diagonal

    def _eliminate(self, nodes: Indices) -> _Subtree:
        """Eliminates nodes whose rows this rank has whole."""
        own, halves = self._bisect(nodes)
        below = [self._eliminate(half) for half in halves]
        row, stored = self._entries(own)
        live = ~self._eliminated[self._matrix.indices[stored]]
        row, stored = row[live], stored[live]
        column = self._matrix.indices[stored]
        self._eliminated[own] = True
        coupled = np.unique(np.concatenate([column, *(child.later for child in below)]))
        later = coupled[~self._eliminated[coupled]]
        dense = np.zeros((len(own) + len(later),) * 2, self._matrix.dtype)
        dense[row, self._places(own, later)[column]] = self._matrix.data[stored]
        return self._join(own, later, below, dense)

    def _join(
        self, own: Indices, later: Indices, below: list[_Subtree], dense: NDArray
    ) -> _Subtree:
        """Adds the complements to `dense`, a matrix on `own` and `later`, and eliminates `own`."""
        place, count = self._places(own, later), len(own)
        for child in below:
            dense[np.ix_(place[child.later], place[child.later])] += child.complement
        own_inverse = np.linalg.inv(dense[:count, :count])
        coupling = own_inverse @ dense[:count, count:]
        complement = dense[count:, count:] - dense[:count, count:].T @ coupling
        children = [(child.front, place[child.later]) for child in below]
        kept = own_inverse if children else own_inverse.diagonal().copy()
        return _Subtree(_Front(own, kept, coupling, children), later, complement)

    def _places(self, own: Indices, later: Indices) -> Indices:
        """By node, the place of each of these in their front. The next call overwrites it."""
        self._place[np.concatenate([own, later])] = np.arange(len(own) + len(later))
        return self._place

    def _entries(self, nodes: Indices) -> tuple[Indices, Indices]:
        """For each stored entry in these rows: which of them it is in, and where it is stored."""
        starts = self._matrix.indptr[nodes]
        lengths = self._matrix.indptr[nodes + 1] - starts
        row = np.repeat(np.arange(len(nodes)), lengths)
        return row, np.arange(len(row)) + (starts - np.cumsum(lengths) + lengths)[row]

    def _bisect(self, nodes: Indices) -> tuple[Indices, list[Indices]]:
        """The smallest of the separators across each axis, and the halves that it keeps apart."""
        if len(nodes) <= _LEAF_SIZE or np.ptp(self._site[nodes]) == 0:
            return nodes, []
        options = []
        for coordinate in self._points[nodes].T:
            ordered = nodes[np.lexsort([self._site[nodes], coordinate])]
            site = np.cumsum(np.diff(self._site[ordered], prepend=-1) != 0) - 1
            count = np.searchsorted(site, (site[-1] + 1) // 2)
            first, second = ordered[:count], ordered[count:]
            row, stored = self._entries(first)
            self._marked[second] = True
            crosses = self._marked[self._matrix.indices[stored]]
            self._marked[second] = False
            touching = np.bincount(site[row[crosses]], minlength=site[-1])[site[:count]] > 0
            options.append((first[touching], [first[~touching], second]))
        return min(options, key=lambda option: len(option[0]))
