"""Factoring a symmetric, indefinite matrix that every rank of a group holds whole."""

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse

from geobayes.arrays import Array
from geobayes.fem.inverse_diagonal import inverse_diagonal
from geobayes.fem.solver import Mumps, counts
from geobayes.parallel.layout import Layout, Part, own_slice


class IndefiniteFactor:
    """A `SymmetricFactor` by MUMPS. The ranks of `comm` share its work and its memory.

    `places` has a row of coordinates for each unknown, or NaN for one that is coupled to many.
    """

    def __init__(self, comm: MPI.Intracomm, matrix: sparse.csr_array, places: Array) -> None:
        self._matrix, self._places = matrix, places
        self._layout = Layout([Part("unknowns", len(places))], comm)
        own = matrix[own_slice(len(places), comm)].sorted_indices()
        entries = own.indptr.astype(PETSc.IntType), own.indices.astype(PETSc.IntType), own.data
        PETSc.garbage_cleanup(comm)  # frees earlier factors, on all ranks together
        sizes = [(own.shape[0], len(places))] * 2
        self._solver = _WithDeterminant(
            PETSc.Mat().createAIJ(sizes, csr=entries, comm=comm), "symmetric"
        )
        counts["factorisations"] += 1
        self._solver.set_up()

    def solve(self, block: Array) -> Array:
        counts["solves"] += len(block)
        if len(block) == 0:
            return block
        return self._layout.gather(self._solver.solve(self._layout.local(block), False, 0.0))

    def log_determinant(self) -> float:
        factor = self._solver.ksp.getPC().getFactorMatrix()
        mantissa, exponent = factor.getMumpsRinfog(12), factor.getMumpsInfog(34)
        return float(np.log(abs(mantissa)) + exponent * np.log(2))

    def inverse_diagonal(self) -> Array:
        return inverse_diagonal(self._matrix, self._places)


class _WithDeterminant(Mumps):
    prefix = "optimality_"

    def complete(self) -> None:
        super().complete()
        factor = self.ksp.getPC().getFactorMatrix()
        factor.setMumpsIcntl(33, 1)
