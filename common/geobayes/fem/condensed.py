"""A linear model whose parameters touch few unknowns, condensed onto those."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import ufl
from scipy import sparse
from scipy.linalg import lapack

from geobayes.arrays import Array, Indices
from geobayes.errors import SolveError
from geobayes.fem.forms import LocalMatrix, Projection
from geobayes.fem.residual_model import ResidualModel
from geobayes.fem.solver import SYMMETRIC
from geobayes.model import Linearization, Model
from geobayes.parallel.layout import sum_over
from geobayes.parallel.prolongation import read_rows, selection

# A compliance with a smaller reciprocal condition number is singular but for round-off.
_SINGULAR = 1e-14


@dataclass(frozen=True)
class _Condensation:
    """(stiffness + D(m)) k = load - d(m) for the kept unknowns k. D and d vary with m."""

    stiffness: Array
    load: Array
    response: Array  # of the dofs that this rank's sensors read, to each kept unknown
    data_at_rest: Array  # the data when k = 0


class CondensedModel(Model):
    """The same answers as `full`, from one sparse factorisation and then small dense solves.

    If the equations tie the `dofs` to each other, as div u = 0 can in a corner, `full` answers.

    Args:
        full: A model whose problem is linear and symmetric.
        term: The only part of the residual that the parameters enter.
        dofs: Those of the state, on this rank, that the term touches.
        reference: Parameters at which the problem has a solution.
    """

    def __init__(
        self, full: ResidualModel, term: ufl.Form, dofs: Indices, reference: Array
    ) -> None:
        if not full.problem.is_linear or full.problem.kind not in SYMMETRIC:
            raise ValueError("Only a linear, symmetric problem can be condensed.")
        self.full, self.layout, self.data_size = full, full.layout, full.data_size
        self._reference = reference
        prolongation, comm = full.problem.prolongation, self.layout.comm
        touched = prolongation.columns[prolongation.matrix[dofs].indices]
        self._kept = np.unique(np.concatenate(comm.allgather(touched)))
        # From the kept unknowns to this rank's dofs.
        self._spread = prolongation.matrix @ _matching(prolongation.columns, self._kept)
        self._term = LocalMatrix(ufl.derivative(term, full.problem.state))
        self._projection = Projection(self._term, self._spread)
        size = len(self._kept)
        rows, columns = self._projection.pattern(np.arange(size))
        (self._entries,) = np.nonzero((rows >= 0) & (columns >= 0))
        self._places = (rows * size + columns)[self._entries]
        self._has_offset = full.problem.offset[dofs].any()
        self._read = np.unique(full.observation.indices)
        self._sensors = full.observation[:, self._read]

    def move_reference(self, reference: Array) -> None:
        """Condenses anew. Parameters that act outside `term` are then held at these values."""
        self._reference = reference
        vars(self).pop("_condensation", None)

    def predict(self, parameters: Array) -> Array:
        if (condensation := self._condensation) is None:
            return self.full.predict(parameters)
        kept = self._solve(condensation, parameters)[1]
        return condensation.data_at_rest + self._observe(condensation, kept)

    def linearize(self, parameters: Array) -> Linearization:
        if (condensation := self._condensation) is None:
            return self.full.linearize(parameters)
        solve, kept = self._solve(condensation, parameters)
        problem, comm = self.full.problem, self.layout.comm
        problem.state.x.array[:] = problem.offset + self._spread @ kept  # right where it matters
        force, force_transpose = self.full.forcing(self._spread)

        def jvp(block: Array) -> Array:
            return self._observe(condensation, solve(sum_over(comm, force(block)).T)).T

        def vjp(block: Array) -> Array:
            loads = sum_over(comm, block @ self._sensors @ condensation.response)
            return force_transpose(solve(loads.T).T)

        value = condensation.data_at_rest + self._observe(condensation, kept)
        return Linearization(value, jvp, vjp)

    def _observe(self, condensation: _Condensation, kept: Array) -> Array:
        return sum_over(self.layout.comm, self._sensors @ (condensation.response @ kept))

    def _solve(
        self, condensation: _Condensation, parameters: Array
    ) -> tuple[Callable[[Array], Array], Array]:
        """A function that solves for columns of loads, and the kept unknowns."""
        matrix, load = self._varying(parameters)
        matrix += condensation.stiffness
        # LAPACK's own routines, on the transpose: SciPy's wrappers would copy it at each call.
        root, failed = lapack.dpotrf(matrix.T, lower=True, clean=False, overwrite_a=True)
        if failed or not np.isfinite(root.diagonal()).all():
            raise SolveError("The equations are singular, or their coefficients overflow.")

        def solve(loads: Array) -> Array:
            return lapack.dpotrs(root, loads, lower=True)[0]

        return solve, solve(condensation.load - load)

    def _varying(self, parameters: Array) -> tuple[Array, Array]:
        self.full.assign(parameters)
        values, size, comm = self._term.values(), len(self._kept), self.layout.comm
        matrix, load = np.zeros(size**2), np.zeros(size)
        np.add.at(matrix, self._places, self._projection(values)[self._entries])
        if self._has_offset:
            load = (self._term.with_values(values) @ self.full.problem.offset) @ self._spread
        return sum_over(comm, matrix.reshape(size, size)), sum_over(comm, load)

    @cached_property
    def _condensation(self) -> _Condensation | None:
        """Pushes on each kept unknown in turn. Their response is the inverse Schur complement."""
        problem, comm = self.full.problem, self.layout.comm
        prolongation = problem.prolongation
        matrix, load = self._varying(self._reference)
        factor, unknowns = problem.solve_linear()
        owned = prolongation.start + np.arange(prolongation.local_size)
        unit_loads = _matching(self._kept, owned)
        to_read = prolongation.matrix[self._read]
        compliance, displacement = [], []
        for first in range(0, len(self._kept), 50):
            responses = factor.solve(unit_loads[first : first + 50].toarray())
            compliance.append(sum_over(comm, read_rows(unit_loads, responses)))
            displacement.append(read_rows(to_read, prolongation.fetch(responses)))
            del responses
        del factor
        problem.release_solvers()
        if (schur := _inverse(np.vstack(compliance))) is None:
            return None
        response = np.vstack(displacement).T @ schur

        state = problem.state.x.array
        kept = sum_over(comm, unit_loads @ unknowns)
        at_rest = sum_over(comm, self._sensors @ (state[self._read] - response @ kept))
        return _Condensation(schur - matrix, schur @ kept + load, response, at_rest)


def _inverse(matrix: Array) -> Array | None:
    """Made symmetric; or None, if the matrix is singular."""
    factors, pivots, _ = lapack.dgetrf(matrix)
    if not lapack.dgecon(factors, np.linalg.norm(matrix, 1))[0] > _SINGULAR:
        return None
    inverse = lapack.dgetrs(factors, pivots, np.eye(len(matrix)))[0]
    return (inverse + inverse.T) / 2


def _matching(left: Indices, right: Indices) -> sparse.csr_array:
    """The matrix with a 1 wherever left[i] equals right[j]. `right` is sorted."""
    return selection(np.where(np.isin(left, right), np.searchsorted(right, left), -1), len(right))
