"""A Model made from a UFL residual."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence

import numpy as np
import ufl
from scipy import sparse

from geobayes.arrays import Array
from geobayes.fem.forms import LocalMatrix
from geobayes.fem.parameter import Parameter, assign
from geobayes.fem.steady import SteadyProblem
from geobayes.fem.symmetric import IndefiniteFactor
from geobayes.model import Linearization, Model, SparseJacobian
from geobayes.parallel.layout import Layout, sum_over
from geobayes.parallel.prolongation import read_rows, selection

type _Blocks = list[tuple[Parameter, sparse.csr_array]]


class ResidualModel(Model):
    """The Model data = B u, where the state u solves R(u; m) = 0 for the parameters m.

    Its Jacobian, -B (dR/du)^-1 dR/dm, is derived from the residual R, so the adjoint is exact.

    Args:
        problem: The equation R = 0, with its constraints.
        parameters: The Functions in R that are unknown, in the order of the prior's parts. One
            part may set several.
        observation: B, with a row for each datum, as `observe_points` makes it.
    """

    def __init__(
        self, problem: SteadyProblem, parameters: Sequence[Parameter], observation: sparse.csr_array
    ) -> None:
        self.problem = problem
        self.parameters = parameters
        self.observation = observation
        self.layout = Layout(dict.fromkeys(each.part for each in parameters), problem.comm)
        self.data_size = observation.shape[0]
        self.is_sparse = problem.state.function_space.mesh.topology.dim < 3
        by_parameter = (ufl.derivative(problem.residual, p.function) for p in parameters)
        forms = map(ufl.algorithms.expand_derivatives, by_parameter)
        # One that sets only a transient problem's initial state has no derivative here.
        self.derivatives = [
            (parameter, LocalMatrix(form))
            for parameter, form in zip(parameters, forms, strict=True)
            if not form.empty()
        ]

    def observing(self, observation: sparse.csr_array) -> ResidualModel:
        """Returns a model of the same equations, with another matrix `observation` as B."""
        other = copy.copy(self)
        other.observation, other.data_size = observation, observation.shape[0]
        return other

    def assign(self, parameters: Array) -> None:
        """Sets the residual's Functions from a vector of `parameters`, without solving."""
        assign(self.parameters, self.layout.split(parameters))

    def predict(self, parameters: Array) -> Array:
        self.assign(parameters)
        self.problem.solve()
        return self.observe_state()

    def linearize(self, parameters: Array) -> Linearization:
        return self._linearize(parameters, rough=False)

    def linearize_roughly(self, parameters: Array) -> Linearization:
        if self.problem.is_linear:
            return self.linearize(parameters)
        return self._linearize(parameters, rough=True)

    def _linearize(self, parameters: Array, *, rough: bool) -> Linearization:
        self.assign(parameters)
        factor = self.problem.solve_and_factor(rough=rough)
        prolongation = self.problem.prolongation
        sensors = self.observation @ prolongation.matrix
        blocks, assembled = self.forcing_blocks(prolongation.matrix), self.problem.assembled
        force, force_transpose = self._actions(blocks, prolongation.matrix.shape[1])
        assembled = assembled.copy() if self.is_sparse else assembled  # the next solve refills it

        def jvp(block: Array) -> Array:
            changes = factor.solve(prolongation.accumulate(force(block)))
            return sum_over(self.layout.comm, read_rows(sensors, prolongation.fetch(changes)))

        def vjp(block: Array) -> Array:
            adjoints = factor.solve(prolongation.accumulate(block @ sensors), transpose=True)
            return force_transpose(prolongation.fetch(adjoints))

        matrices = functools.partial(self._matrices, assembled, blocks, sensors)
        return Linearization(
            self.observe_state(), jvp, vjp, rough, matrices if self.is_sparse else None
        )

    def matrices_at_state(self) -> SparseJacobian:
        """Returns J, with the state and the parameters as they stand. Nothing is solved."""
        prolongation = self.problem.prolongation.matrix
        blocks, sensors = self.forcing_blocks(prolongation), self.observation @ prolongation
        return self._matrices(self.problem.assemble_jacobian(), blocks, sensors)

    def _matrices(
        self, assembled: sparse.csr_array, blocks: _Blocks, sensors: sparse.csr_array
    ) -> SparseJacobian:
        """Sums the terms of all ranks' cells."""
        comm, prolongation = self.layout.comm, self.problem.prolongation
        own = selection(prolongation.columns, prolongation.size)
        to_dofs = prolongation.matrix @ own
        columns = {
            part.name: sparse.csr_array((prolongation.size, part.size))
            for part in self.layout.parts
        }
        for p, matrix in blocks:
            columns[p.part.name] += own.T @ matrix @ selection(p.spread.columns, p.part.size)
        terms = to_dofs.T @ assembled @ to_dofs, sparse.hstack([*columns.values()]), sensors @ own
        operator, forcing, readings = (sparse.csr_array(comm.allreduce(term)) for term in terms)
        direct = sparse.csr_array((self.data_size, self.layout.size))
        factorise = functools.partial(IndefiniteFactor, comm)
        return SparseJacobian(operator, forcing, readings, direct, self.problem.places, factorise)

    def forcing(
        self, prolongation: sparse.csr_array
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        """Returns the action of -P' dR/dm at the present state, and its transpose.

        P is `prolongation`, the matrix of the constraints. Both act on this rank's cells alone.
        """
        return self._actions(self.forcing_blocks(prolongation), prolongation.shape[1])

    def forcing_blocks(self, prolongation: sparse.csr_array) -> _Blocks:
        """Returns each parameter, with its columns of -P' dR/dm. P is `prolongation`."""
        return [
            (parameter, -(prolongation.T @ (derivative.assemble() @ parameter.spread.matrix)))
            for parameter, derivative in self.derivatives
        ]

    def _actions(
        self, pairs: _Blocks, unknowns: int
    ) -> tuple[Callable[[Array], Array], Callable[[Array], Array]]:
        def force(block: Array) -> Array:
            changes = self.layout.split(block)
            terms = [matrix @ p.spread.fetch(changes[p.part.name]).T for p, matrix in pairs]
            return sum(terms, np.zeros((unknowns, len(block)))).T

        def transpose(block: Array) -> Array:
            pulled = np.zeros((len(block), self.layout.local_size))
            for p, matrix in pairs:
                pulled[:, self.layout.columns[p.part.name]] += p.spread.accumulate(block @ matrix)
            return pulled

        return force, transpose

    def observe_state(self) -> Array:
        """Returns the data of the last solve."""
        return sum_over(self.layout.comm, self.observation @ self.problem.state.x.array)
