"""Sparse linear solves for blocks of right-hand sides: direct, or by Krylov methods, by size."""

import collections
import itertools
import warnings
import weakref
from collections.abc import Callable
from typing import Literal

import numpy as np
from mpi4py import MPI
from petsc4py import PETSc
from scipy import sparse
from sksparse import cholmod

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import InputError, SolveError
from geobayes.parallel.groups import limit_threads

# A "diffusive" matrix is not symmetric, but near enough to a positive one to need no pivoting.
type MatrixKind = Literal["positive", "symmetric", "diffusive", "general"]
SYMMETRIC = ("positive", "symmetric")

# The most unknowns that are factored, by the dimension of the mesh. A factor pays off sooner if
# it serves many right-hand sides, so there is a limit for one, and a limit for many.
DIRECT_LIMITS = {1: (np.inf, np.inf), 2: (2e6, 2e6), 3: (1.2e4, 3e5)}
# A 3-D mesh of up to so many layers fills in little, so its factor pays off even for one solve.
FEW_LAYERS = 3
MAX_PLAIN_LU = 8000  # unknowns, past which MUMPS is the faster
TOLERANCE = 1e-10  # of a Krylov method, on the residual
MAX_KRYLOV_STEPS = 1000
ALGEBRAIC_MULTIGRID = "hypre" if PETSc.Sys.hasExternalPackage("hypre") else "gamg"

# Work done by this process, for benchmarks.
counts: collections.Counter[str] = collections.Counter()

# PETSc would answer SIGTERM, or a closed pipe, with a page of advice on debugging.
PETSc.Sys.popSignalHandler()

_REASONS = {
    number: name for name, number in vars(PETSc.KSP.ConvergedReason).items() if name.isupper()
}
_SINGULAR = "The equations have no unique solution: their matrix is singular."
# Values of INFOG(1), from the chapter "Error and warning diagnostics" of MUMPS's manual.
_MUMPS_SINGULAR = (-6, -10, -40)
_MUMPS_WORKSPACE = (-8, -9, -11, -12, -14, -15, -17, -20)
_MUMPS_MEMORY = (-5, -7, -13, -19)
MAX_SPARE_ROOM = 1600


class _WorkspaceTooSmall(MemoryError):
    """MUMPS ran out of the room that it had estimated. It may succeed with more."""


def is_direct(size: int, dimension: int, *, many: bool) -> bool:
    """By size, unless PETSC_OPTIONS holds `-geobayes_solver direct` or `krylov`."""
    choice = PETSc.Options().getString("geobayes_solver", "auto")
    if choice not in ("auto", "direct", "krylov"):
        raise InputError(f"PETSC_OPTIONS: -geobayes_solver is direct or krylov, not {choice!r}.")
    return size <= DIRECT_LIMITS[dimension][many] if choice == "auto" else choice == "direct"


def pattern_matrix(
    rows: Indices, columns: Indices, local_size: int, comm: MPI.Intracomm
) -> PETSc.Mat:
    """A square matrix that `fill` fills.

    Each rank gives entries by global row and column, in any rows. Repeated ones are summed, and
    those with a negative index are dropped.
    """
    PETSc.garbage_cleanup(comm)  # frees, on all ranks together, objects that were dropped
    matrix = PETSc.Mat().create(comm)
    matrix.setSizes([(local_size, comm.allreduce(local_size))] * 2)
    matrix.setType("aij")
    # PETSc sorts the index arrays in place, so it gets copies.
    matrix.setPreallocationCOO(rows.astype(PETSc.IntType), columns.astype(PETSc.IntType))
    return matrix


def fill(matrix: PETSc.Mat, values: Array) -> None:
    matrix.setValuesCOO(values, PETSc.InsertMode.INSERT_VALUES)


class PetscSolver:
    """A KSP that subclasses configure. `PETSC_OPTIONS` overrides it, with or without `prefix`."""

    prefix: str

    def __init__(self, matrix: PETSc.Mat, kind: MatrixKind) -> None:
        self.matrix, self.kind = matrix, kind
        self.comm = matrix.getComm().tompi4py()
        self.ksp: PETSc.KSP = None
        if kind in SYMMETRIC:
            matrix.setOption(PETSc.Mat.Option.SYMMETRIC, True)
            matrix.setOption(PETSc.Mat.Option.SYMMETRY_ETERNAL, True)

    def configure(self) -> None:
        raise NotImplementedError

    def complete(self) -> None:
        """Settings that depend on what the options chose."""

    def factor(self, values: Array) -> None:
        fill(self.matrix, values)
        self.set_up()

    def set_up(self) -> None:
        if not self.ksp:
            self.ksp = PETSc.KSP().create(self.comm)
            self.ksp.setOperators(self.matrix)
            self.ksp.setTolerances(rtol=TOLERANCE, atol=0.0, max_it=MAX_KRYLOV_STEPS)
            self.configure()
            self.ksp.setFromOptions()
            # Only if it is used, because MUMPS then reads its own options by the prefix alone.
            if any(name.startswith(self.prefix) for name in PETSc.Options().getAll()):
                self.ksp.setOptionsPrefix(self.prefix)
                self.ksp.setFromOptions()
            self._tolerance = self.ksp.getTolerances()[0]
            self.complete()
        self.ksp.getPC().setUp()  # KSP.setUp would put off all but the first factorisation
        if self.comm.allreduce(self.ksp.getPC().getFailedReason() != 0, op=MPI.LOR):
            error = self.failure(_SINGULAR)
            self.ksp.destroy()  # MUMPS does not recover from a failure
            raise error

    def failure(self, message: str) -> Exception:
        """Why the last call failed. Only a SolveError may count against the parameters."""
        is_short = self.ksp.getPC().getFailedReason() == PETSc.PC.FailedReason.FACTOR_OUTMEMORY
        if self.comm.allreduce(is_short, op=MPI.LOR):
            return MemoryError("PETSc has no room for a factor")
        return SolveError(message)

    def solve(self, block: Array, transpose: bool, tolerance: float) -> Array:
        solution, given = np.zeros(block.shape), np.require(block, float, ["C", "W"])
        transpose = transpose and self.kind not in SYMMETRIC
        self.ksp.setTolerances(rtol=max(tolerance, self._tolerance))
        # A Krylov method tells of its last right-hand side alone, so it gets one at a time.
        width = len(block) if self.ksp.getType() == "preonly" else 1
        shape = (self.matrix.getSizes()[0], (None, width))
        for first in range(0, len(block), width):
            # A block of rows is, in memory, PETSc's matrix of columns.
            right, left = (
                PETSc.Mat().createDense(shape, array=rows[first : first + width].T, comm=self.comm)
                for rows in (given, solution)
            )
            (self.ksp.matSolveTranspose if transpose else self.ksp.matSolve)(right, left)
            right.destroy()
            left.destroy()
            if (reason := self.ksp.getConvergedReason()) < 0:
                raise self.failure(f"A linear solve failed with PETSc's {_REASONS[reason]}.")
            if self.ksp.getType() != "preonly":
                counts["krylov steps"] += self.ksp.getIterationNumber()
        return solution


class Mumps(PetscSolver):
    """A factorisation, on any number of ranks. The ordering is computed only once."""

    prefix = "direct_"
    # Spare room for the pivots that a saddle-point matrix delays, in percent. The default runs out.
    _spare_room = 100

    def set_up(self) -> None:
        try:
            super().set_up()
        except _WorkspaceTooSmall:
            if self._spare_room >= MAX_SPARE_ROOM:
                raise
            self._spare_room *= 4
            self.set_up()

    def failure(self, message: str) -> Exception:
        factor = self.ksp.getPC()
        if factor.getFactorSolverType() != "mumps":
            return super().failure(message)
        code = factor.getFactorMatrix().getMumpsInfog(1)
        if code in _MUMPS_WORKSPACE:
            return _WorkspaceTooSmall(f"MUMPS has too little workspace: error {code}")
        if code in _MUMPS_MEMORY:
            return MemoryError(f"MUMPS has no room for a factor: error {code}")
        if code < 0 and code not in _MUMPS_SINGULAR:
            return OSError(f"MUMPS failed with its error {code}. Its manual gives the cause.")
        return SolveError(message)

    def configure(self) -> None:
        self.ksp.setType("preonly")
        self.ksp.getPC().setType("lu" if self.kind not in SYMMETRIC else "cholesky")
        self.ksp.getPC().setFactorSolverType("mumps")

    def complete(self) -> None:
        factor = self.ksp.getPC()
        if factor.getFactorSolverType() == "mumps":
            factor.setFactorSetUpSolverType()
            factor.getFactorMatrix().setMumpsIcntl(14, self._spare_room)
            # Threads over its tree would tie a factor to the number of threads that made it.
            factor.getFactorMatrix().setMumpsIcntl(48, 0)
            factor.getFactorMatrix().setMumpsIcntl(12, 1)  # the plain ordering is as good, sooner
            if self.matrix.getInfo()["nz_used"] > 50 * self.matrix.getSize()[0]:
                factor.getFactorMatrix().setMumpsIcntl(7, 5)  # in 3-D, METIS pays at any size

    def solve(self, block: Array, transpose: bool, tolerance: float) -> Array:
        """Loads on the bed or at sensors touch few unknowns. Telling MUMPS so halves the time."""
        factor = self.ksp.getPC()
        is_plain = self.ksp.getType() == "preonly" and factor.getFactorSolverType() == "mumps"
        if len(block) < 8 or self.comm.size > 1 or not is_plain or self.kind not in SYMMETRIC:
            return super().solve(block, transpose, tolerance)
        (touched,) = np.nonzero(block.any(axis=0))
        if not 0 < len(touched) < block.shape[1] / 8:
            return super().solve(block, transpose, tolerance)
        loads, solution = sparse.csr_array(block[:, touched]), np.empty(block.shape)
        columns = touched[loads.indices].astype(PETSc.IntType)
        csr = loads.indptr.astype(PETSc.IntType), columns, loads.data
        rows = PETSc.Mat().createAIJ(block.shape, csr=csr, comm=self.comm)
        left = PETSc.Mat().createDense(solution.T.shape, array=solution.T, comm=self.comm)
        factor.getFactorMatrix().setMumpsIcntl(27, len(block))  # all in one pass
        factor.getFactorMatrix().matSolve(PETSc.Mat().createTranspose(rows), left)
        return solution


class PlainLU(PetscSolver):
    """PETSc's own factorisation, on one rank. On a small matrix it is far faster than MUMPS."""

    prefix = "direct_"

    def configure(self) -> None:
        self.ksp.setType("preonly")
        self.ksp.getPC().setType("lu")
        self.ksp.getPC().setFactorSolverType("petsc")
        self.ksp.getPC().setFactorOrdering("amd")
        self.ksp.getPC().setFactorPivot(zeropivot=0.0)  # its default does not scale with the matrix
        self._right, self._left = self.matrix.createVecs()

    def solve(self, block: Array, transpose: bool, tolerance: float) -> Array:
        factor, solution = self.ksp.getPC(), np.zeros(block.shape)
        apply = factor.applyTranspose if transpose else factor.apply
        for row in np.flatnonzero(block.any(axis=1)):
            self._right.array_w[:] = block[row]
            apply(self._right, self._left)
            solution[row] = self._left.array_r
        return solution


class Multigrid(PetscSolver):
    """Conjugate gradients with algebraic multigrid, for a positive matrix."""

    prefix = "multigrid_"

    def configure(self) -> None:
        self.ksp.setType("cg")
        self.ksp.getPC().setType(ALGEBRAIC_MULTIGRID)


class Cholmod:
    """A positive matrix on one rank. It solves blocks twice as fast as PETSc's own Cholesky."""

    def __init__(self, matrix: PETSc.Mat, kind: MatrixKind) -> None:
        self.matrix = matrix
        self._analysis: cholmod.CholeskyFactor = None
        self._factor: cholmod.CholeskyFactor = None

    def factor(self, values: Array) -> None:
        fill(self.matrix, values)
        matrix = sparse.csc_array(self.matrix.getValuesCSR()[::-1], self.matrix.getSize())
        try:
            if self._analysis is None:
                order = "metis" if matrix.shape[0] > 5e4 else "amd"  # slower, but it fills in less
                self._analysis = cholmod.CholeskyFactor(
                    matrix, supernodal_mode="supernodal", order=order, lower=False
                )
            # Factoring leaves the simplicial form, which would be slow to factor again.
            self._factor = self._analysis.copy()
            self._factor.factorize(matrix)
        except cholmod.CholmodNotPositiveDefiniteError:
            raise SolveError(_SINGULAR) from None

    def solve(self, block: Array, transpose: bool, tolerance: float) -> Array:
        # It takes rows of different scales for a near singularity. Callers check the residual.
        with warnings.catch_warnings(action="ignore", category=cholmod.CholmodWarning):
            return self._factor.solve(block.T).T


type Solver = PetscSolver | Cholmod


class Factor:
    """A matrix that is ready for solves. Nothing changes it while this object lives."""

    def __init__(self, solver: Solver) -> None:
        self._solver = solver
        self.is_direct = isinstance(solver, Cholmod | Mumps | PlainLU)

    def solve(self, block: Array, *, transpose: bool = False, tolerance: float = 0.0) -> Array:
        """The solution for each row. A Krylov method may stop at a looser `tolerance`."""
        counts["solves"] += len(block)
        return self._solver.solve(block, transpose, tolerance) if len(block) else block.copy()


class SolverPool:
    """Factors matrices of one pattern, reusing each solver once its Factor has been dropped.

    `rows` and `columns` are as for `pattern_matrix`. A matrix that is not positive is always
    factored, unless `krylov` makes a solver for it.
    """

    def __init__(
        self,
        rows: Indices,
        columns: Indices,
        local_size: int,
        comm: MPI.Intracomm,
        kind: MatrixKind,
        *,
        dimension: int = 2,
        krylov: Callable[[PETSc.Mat, MatrixKind], Solver] | None = None,
    ) -> None:
        limit_threads()
        self._comm, self._kind, self._dimension = comm, kind, dimension
        self._pattern = pattern_matrix(rows, columns, local_size, comm)
        self._krylov = krylov or (Multigrid if kind == "positive" else None)
        self._solvers: list[tuple[object, Solver, weakref.ref[Factor]]] = []

    def factor(self, values: Array, *, many: bool = True) -> Factor:
        """`many` says whether it will serve many right-hand sides."""
        if self._comm.allreduce(not np.isfinite(values).all(), op=MPI.LOR):
            raise SolveError("The coefficients of the equations overflow.")
        make = self._choose(many)

        idle = self._idle() & np.array([maker is make for maker, _, _ in self._solvers], bool)
        if idle.any():
            solver = self._solvers.pop(int(idle.argmax()))[1]
        else:
            solver = make(self._pattern.duplicate() if self._solvers else self._pattern, self._kind)
        factor = Factor(solver)
        self._solvers.append((make, solver, weakref.ref(factor)))
        counts["factorisations" if factor.is_direct else "preconditioners"] += 1
        solver.factor(values)
        return factor

    def factor_apart(self, values: Array) -> Factor:
        """With a solver that the pool does not keep."""
        solver = self._choose(many=True)(self._pattern.duplicate(), self._kind)
        counts["factorisations"] += 1
        solver.factor(values)
        return Factor(solver)

    @property
    def is_light(self) -> bool:
        """Whether its factors are small, and hold no communicator."""
        return self._choose(many=True) is PlainLU

    def release(self) -> None:
        self._solvers = list(itertools.compress(self._solvers, ~self._idle()))

    def _idle(self) -> Mask:
        idle = np.array([holder() is None for _, _, holder in self._solvers], bool)
        self._comm.Allreduce(MPI.IN_PLACE, idle, op=MPI.LAND)  # ranks drop things at their own pace
        return idle

    def _choose(self, many: bool) -> Callable[[PETSc.Mat, MatrixKind], Solver]:
        if self._krylov and not is_direct(self._pattern.getSize()[0], self._dimension, many=many):
            return self._krylov
        is_overridden = any(name in PETSc.Options() for name in ("pc_type", "direct_pc_type"))
        if self._comm.size > 1 or is_overridden:
            return Mumps
        if self._kind == "diffusive" and self._pattern.getSize()[0] <= MAX_PLAIN_LU:
            return PlainLU
        return Cholmod if self._kind == "positive" else Mumps
