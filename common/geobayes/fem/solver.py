"""Sparse linear solves through PETSc, for blocks of right-hand sides."""

import collections
import functools
import weakref
from typing import Literal

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc

from geobayes.arrays import Array, Indices
from geobayes.errors import SolveError

type MatrixKind = Literal["positive", "symmetric", "general"]

# Work done by this process, for benchmarks.
counts: collections.Counter[str] = collections.Counter()

_REASONS = {
    number: name for name, number in vars(PETSc.KSP.ConvergedReason).items() if name.isupper()
}


class LinearSolver:
    """A matrix with a fixed pattern, and its factorisation. The ordering is computed only once.

    Each rank gives entries by global row and column, in any rows; repeated ones are summed.
    `PETSC_OPTIONS` overrides the choice of method.
    """

    def __init__(
        self,
        rows: Indices,
        columns: Indices,
        local_size: int,
        comm: MPI.Intracomm,
        kind: MatrixKind,
    ) -> None:
        PETSc.garbage_cleanup(comm)  # frees, on all ranks together, solvers that were dropped
        self._comm = comm
        self._sizes = (local_size, comm.allreduce(local_size))
        self._symmetric = kind != "general"
        self._matrix = PETSc.Mat().create(comm)
        self._matrix.setSizes((self._sizes, self._sizes))
        self._matrix.setType("aij")
        # PETSc sorts the index arrays in place, so it gets copies.
        self._matrix.setPreallocationCOO(rows.astype(PETSc.IntType), columns.astype(PETSc.IntType))
        if self._symmetric:
            self._matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
            self._matrix.setOption(PETSc.Mat.Option.SYMMETRY_ETERNAL, True)
        self._is_positive = kind == "positive"
        self._ksp: PETSc.KSP = None

    def factor(self, values: Array) -> None:
        if self._comm.allreduce(not np.isfinite(values).all(), op=MPI.LOR):
            raise SolveError("The coefficients of the equations overflow.")
        self._matrix.setValuesCOO(values, PETSc.InsertMode.INSERT_VALUES)
        self._ksp = self._ksp or self._new_ksp()
        self._ksp.getPC().setUp()  # KSP.setUp would put off all but the first factorisation
        counts["factorisations"] += 1
        if self._comm.allreduce(self._ksp.getPC().getFailedReason() != 0, op=MPI.LOR):
            self._ksp.destroy()  # MUMPS does not recover from a failure
            raise SolveError("The equations have no unique solution: their matrix is singular.")

    def _new_ksp(self) -> PETSc.KSP:
        ksp = PETSc.KSP().create(self._comm)
        ksp.setOperators(self._matrix)
        ksp.setType("preonly")
        factor = ksp.getPC()
        factor.setType("cholesky" if self._symmetric else "lu")
        if self._is_positive and self._comm.size == 1:
            factor.setFactorSolverType("petsc")  # its solves are three times as fast as MUMPS's
            factor.setFactorOrdering("nd")
        else:
            factor.setFactorSolverType("mumps")
        ksp.setFromOptions()
        if factor.getFactorSolverType() == "mumps":
            factor.setFactorSetUpSolverType()
            # Room for the pivots that a saddle-point matrix delays; the default runs out.
            factor.getFactorMatrix().setMumpsIcntl(14, 100)
        return ksp

    def solve(self, block: Array, *, transpose: bool = False) -> Array:
        """The solution for each row of `block`."""
        solution = np.zeros(block.shape)
        if len(block) == 0:
            return solution
        # A block of rows is, in memory, PETSc's matrix of columns.
        shape = (self._sizes, (None, len(block)))
        given = np.require(block, float, ["C", "W"])
        right = PETSc.Mat().createDense(shape, array=given.T, comm=self._comm)
        left = PETSc.Mat().createDense(shape, array=solution.T, comm=self._comm)
        if transpose and not self._symmetric:
            self._ksp.matSolveTranspose(right, left)
        else:
            self._ksp.matSolve(right, left)
        right.destroy()
        left.destroy()
        counts["solves"] += len(block)
        if (reason := self._ksp.getConvergedReason()) < 0:
            raise SolveError(f"A linear solve failed with PETSc's {_REASONS[reason]}.")
        return solution


class Factor:
    """A factorised matrix. Nothing changes it while this object lives."""

    def __init__(self, solver: LinearSolver) -> None:
        self.solve = solver.solve


class SolverPool:
    """Factors matrices of one pattern, reusing each solver once its Factor has been dropped."""

    def __init__(
        self,
        rows: Indices,
        columns: Indices,
        local_size: int,
        comm: MPI.Intracomm,
        kind: MatrixKind,
    ) -> None:
        self._comm = comm
        self._new_solver = functools.partial(LinearSolver, rows, columns, local_size, comm, kind)
        self._solvers: list[tuple[LinearSolver, weakref.ref[Factor]]] = []

    def factor(self, values: Array) -> Factor:
        idle = np.array([holder() is None for _, holder in self._solvers], bool)
        self._comm.Allreduce(
            MPI.IN_PLACE, idle, op=MPI.LAND
        )  # ranks collect garbage at their own pace
        solver = self._solvers.pop(int(idle.argmax()))[0] if idle.any() else self._new_solver()
        factor = Factor(solver)
        self._solvers.append((solver, weakref.ref(factor)))
        solver.factor(values)
        return factor
