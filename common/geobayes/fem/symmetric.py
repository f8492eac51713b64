"""Factoring a symmetric, indefinite matrix that every rank of a group holds whole."""

from functools import cached_property

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.fem.inverse_diagonal import inverse_diagonal, sites_of
from geobayes.fem.solver import Mumps, counts
from geobayes.parallel.layout import slice_bounds
from geobayes.parallel.prolongation import selection


class IndefiniteFactor:
    """A `SymmetricFactor` by MUMPS. The ranks of `comm` share its work and its memory.

    `places` has a row of coordinates for each unknown, or NaN for one that is coupled to many.
    """

    def __init__(self, comm: MPI.Intracomm, matrix: sparse.csr_array, places: Array) -> None:
        self._comm, self._matrix, self._places = comm, matrix, places
        self._rows, self._width, self._size = _in_blocks(places)
        bounds = self._width * slice_bounds(self._size // self._width, comm.size)
        self._own = slice(*bounds[comm.rank : comm.rank + 2])

    @cached_property
    def _solver(self) -> Mumps:
        """It is made when first needed, since `inverse_diagonal` does without it."""
        comm, matrix = self._comm, self._matrix
        spread, diagonal = selection(self._rows, self._size), np.ones(self._size)
        # On several ranks, PETSc hands MUMPS a wrong row if its diagonal entry is not stored.
        diagonal[self._rows] = np.finfo(float).tiny
        own = sparse.csr_array(spread.T @ matrix @ spread + sparse.diags_array(diagonal))[self._own]
        own.sort_indices()
        entries = own.indptr.astype(PETSc.IntType), own.indices.astype(PETSc.IntType), own.data
        PETSc.garbage_cleanup(comm)  # frees earlier factors, on all ranks together
        padded = PETSc.Mat().createAIJ([(own.shape[0], self._size)] * 2, csr=entries, comm=comm)
        padded.setBlockSize(self._width)
        solver = _InBlocks(padded, "symmetric")
        counts["factorisations"] += 1
        solver.set_up()
        return solver

    def solve(self, block: Array) -> Array:
        counts["solves"] += len(block)
        if len(block) == 0:
            return block
        loads = np.zeros((len(block), self._size))
        loads[:, self._rows] = block
        own = self._solver.solve(loads[:, self._own], False, 0.0)
        whole = own if self._comm.size == 1 else np.hstack(self._comm.allgather(own))
        return whole[:, self._rows]

    def log_determinant(self) -> float:
        factor = self._solver.ksp.getPC().getFactorMatrix()
        mantissa, exponent = factor.getMumpsRinfog(12), factor.getMumpsInfog(34)
        return float(np.log(abs(mantissa)) + exponent * np.log(2))

    def inverse_diagonal(self) -> Array:
        return inverse_diagonal(self._matrix, self._places)


def _in_blocks(places: Array) -> tuple[Indices, int, int]:
    """Each unknown's row, if those at one place fill even blocks; their width; and all rows.

    MUMPS then orders a far smaller graph, and finds its pivots within a block. That is three times
    as fast, and leaves five more digits.
    """
    site = sites_of(places)[1]
    sizes = np.bincount(site)
    width = int(np.bincount(sizes).argmax())
    spare = -sizes % width
    rows = np.empty(len(site), int)
    rows[np.argsort(site, kind="stable")] = np.arange(len(site))
    return rows + (np.cumsum(spare) - spare)[site], width, int(len(site) + spare.sum())


class _InBlocks(Mumps):
    prefix = "optimality_"

    def complete(self) -> None:
        super().complete()
        factor = self.ksp.getPC().getFactorMatrix()
        factor.setMumpsIcntl(7, 5)  # METIS
        factor.setMumpsIcntl(15, -self.matrix.getBlockSize())
        factor.setMumpsIcntl(33, 1)  # keeps the determinant
