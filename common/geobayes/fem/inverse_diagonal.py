"""The exact diagonal of the inverse of a sparse matrix, at about the cost of factoring it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from geobayes.arrays import Array, Indices

_LEAF_SIZE = 64


@dataclass
class _Front:
    """Nodes that are eliminated together, and the later nodes that they are coupled to."""

    own: Indices
    later: Indices
    own_inverse: NDArray  # of a leaf, the diagonal alone
    coupling: NDArray  # own_inverse times the block (own, later)
    children: list[tuple["_Front", Indices]]  # each with the places of its later nodes in ours


def inverse_diagonal(matrix: sparse.csr_array, points: Array) -> NDArray:
    """Nested dissection, then Takahashi's recurrence back down the tree.

    `matrix` is symmetric, real or complex, and needs no pivoting. `points` locates its rows.
    """
    size = len(points)
    marked = np.zeros(size, bool)
    eliminated = np.zeros(size, bool)
    place = np.empty(size, int)

    def entries(nodes: Indices) -> tuple[Indices, Indices]:
        """For each stored entry in these rows: which of them it is in, and where it is stored."""
        starts, lengths = matrix.indptr[nodes], matrix.indptr[nodes + 1] - matrix.indptr[nodes]
        row = np.repeat(np.arange(len(nodes)), lengths)
        return row, np.arange(len(row)) + (starts - np.cumsum(lengths) + lengths)[row]

    def bisect(nodes: Indices) -> tuple[Indices, list[Indices]]:
        """The smallest of the separators across each axis, and the halves that it keeps apart."""
        if len(nodes) <= _LEAF_SIZE:
            return nodes, []
        options = []
        for coordinate in points[nodes].T:
            first, second = np.array_split(nodes[np.argsort(coordinate, kind="stable")], 2)
            row, stored = entries(first)
            marked[second] = True
            touching = np.bincount(row[marked[matrix.indices[stored]]], minlength=len(first)) > 0
            marked[second] = False
            options.append((first[touching], [first[~touching], second]))
        return min(options, key=lambda option: len(option[0]))

    def eliminate(nodes: Indices) -> tuple[_Front, NDArray]:
        """The front of these nodes, and the Schur complement that it leaves."""
        own, halves = bisect(nodes)
        below = [eliminate(half) for half in halves]
        row, stored = entries(own)
        live = ~eliminated[matrix.indices[stored]]
        row, column, value = row[live], matrix.indices[stored[live]], matrix.data[stored[live]]
        eliminated[own] = True
        coupled = np.unique(np.concatenate([column, *(child.later for child, _ in below)]))
        later, count = coupled[~eliminated[coupled]], len(own)
        place[np.concatenate([own, later])] = np.arange(count + len(later))
        dense = np.zeros((count + len(later),) * 2, matrix.dtype)
        dense[row, place[column]] = value
        for child, complement in below:
            dense[np.ix_(place[child.later], place[child.later])] += complement
        own_inverse = np.linalg.inv(dense[:count, :count])
        coupling = own_inverse @ dense[:count, count:]
        children = [(child, place[child.later]) for child, _ in below]
        complement = dense[count:, count:] - dense[:count, count:].T @ coupling
        kept = own_inverse if children else own_inverse.diagonal().copy()
        return _Front(own, later, kept, coupling, children), complement

    diagonal = np.empty(size, matrix.dtype)

    def invert(front: _Front, later_inverse: NDArray) -> None:
        cross = -front.coupling @ later_inverse
        if not front.children:
            diagonal[front.own] = front.own_inverse - (cross * front.coupling).sum(axis=1)
            return
        own_inverse = front.own_inverse - cross @ front.coupling.T
        diagonal[front.own] = np.diag(own_inverse)
        inverse = np.block([[own_inverse, cross], [cross.T, later_inverse]])
        for child, places in front.children:
            invert(child, inverse[np.ix_(places, places)])

    invert(eliminate(np.arange(size))[0], np.empty((0, 0)))
    return diagonal
