"""One step in time of F(u, du/dt, t) = 0, with its tangent and its adjoint.

The method is Alexander's (1977) diagonally implicit Runge-Kutta method of order 3. It is L-stable
and needs no rate at a step's start, so it suits stiff equations whose forcing jumps. With a step h,
stage i solves

    F(U_i, (U_i - Z_i) / (gamma h), t + c_i h) = 0,    Z_i = u + sum_j W_ij (U_j - u)

and the last stage is the new u. Each stage is a SteadyProblem. A `content` M(u) that is to be
conserved adds (M(U_i) - the same sum of M(u) and the M(U_j)) / (gamma h).
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import dolfinx
import numpy as np
import ufl
from scipy import sparse

from geobayes.arrays import Array
from geobayes.errors import SolveError
from geobayes.fem.constraints import Constraints
from geobayes.fem.forms import LocalMatrix
from geobayes.fem.parameter import Parameter
from geobayes.fem.residual_model import ResidualModel
from geobayes.fem.schedule import Schedule, Timetable
from geobayes.fem.solver import Factor, MatrixKind
from geobayes.fem.steady import SteadyProblem
from geobayes.model import SparseJacobian

ORDER = 3
GAMMA = 0.4358665215084590  # the root of 6 x^3 - 18 x^2 + 9 x - 1 that makes it A-stable
BUTCHER = np.array(
    [
        [GAMMA, 0, 0],
        [(1 - GAMMA) / 2, GAMMA, 0],
        [(-6 * GAMMA**2 + 16 * GAMMA - 1) / 4, (6 * GAMMA**2 - 20 * GAMMA + 5) / 4, GAMMA],
    ]
)
_W = np.tril(-GAMMA * np.linalg.inv(BUTCHER), -1)
# Row i gives Z_i from u and the stages.
_BASE_WEIGHTS = np.column_stack([1 - _W.sum(axis=1), _W])
ALIKE = 1.15  # steps whose lengths are within this factor share a Jacobian
MAX_HALVINGS = 12  # of a step on which Newton's method fails


@dataclass(frozen=True)
class Step:
    """`values` holds u at the start and then each stage, without the scheduled fixed values.

    With no length in time, it has one stage: the steady state.
    """

    start: float
    end: float
    values: list[Array]  # on this rank's dofs, ghosts included


@dataclass(frozen=True)
class StageSlopes:
    """The derivatives of one stage's equation, over this rank's cells."""

    factor: Factor  # by the stage's own unknowns
    by_parameters: list[sparse.csr_array]  # by each of their Functions
    by_base: sparse.csr_array | None  # minus that by Z
    by_earlier: list[sparse.csr_array]  # minus those by u and the earlier stages, through a content


class Stepper:
    """See `TransientProblem` for the arguments."""

    def __init__(
        self,
        residual: ufl.Form,
        state: dolfinx.fem.Function,
        rate: dolfinx.fem.Function,
        constraints: Constraints,
        kind: MatrixKind,
        parameters: Sequence[Parameter],
        observation: sparse.csr_array,
        time: dolfinx.fem.Constant | None,
        schedules: Sequence[Schedule],
        content: ufl.Form | None = None,
    ) -> None:
        space = state.function_space
        self._state, self._rate, self._time = state, rate, time
        self._base = dolfinx.fem.Function(space)  # Z
        self._per_step = dolfinx.fem.Constant(space.mesh, 0.0)  # 1 / (gamma h)
        stage = ufl.replace(residual, {rate: self._per_step * (state - self._base)})
        # u and the stages before the last, each with its weight in Z. Only a content needs them.
        self._earlier = [
            (dolfinx.fem.Function(space), dolfinx.fem.Constant(space.mesh, 0.0))
            for _ in range(len(BUTCHER) if content else 0)
        ]
        if content:
            before = [weight * ufl.replace(content, {state: u}) for u, weight in self._earlier]
            stage += self._per_step * (content - sum(before[1:], before[0]))
        self.problem = SteadyProblem(stage, state, constraints, kind)
        self.model = ResidualModel(self.problem, parameters, observation)
        by_base = ufl.algorithms.expand_derivatives(-ufl.derivative(stage, self._base))
        self._by_base = None if by_base.empty() else LocalMatrix(by_base)
        self._by_earlier = [LocalMatrix(-ufl.derivative(stage, u)) for u, _ in self._earlier]
        self.timetable = Timetable(schedules, residual, self.problem.prolongation)
        self.problem.load = self.timetable.load

        jacobian = self.problem.jacobian
        varying = {id(given) for given in (state, self._base, time, *(s.target for s in schedules))}
        self._is_jacobian_constant = varying.isdisjoint(
            map(id, (*jacobian.coefficients(), *jacobian.constants()))
        )
        self._factor: Factor | None = None
        self._factored_length = 0.0  # of the steps that Newton's method has a Jacobian for

    def assign(self, parameters: Array, time: float) -> None:
        """Begins a run, with these parameters."""
        self.model.assign(parameters)
        self.timetable.set_until(time, force=True)
        self._factor, self._factored_length = None, 0.0

    def whole(self, values: Array, time: float) -> Array:
        """With the scheduled fixed values added."""
        self.timetable.set_until(time)
        return values + self.timetable.fixed

    def show(self, values: Array, time: float) -> None:
        """Sets the state and the schedules' targets to this time's, with a rate of zero."""
        self._state.x.array[:], self._rate.x.array[:] = self.whole(values, time), 0.0

    def settle(self, guess: Array, time: float) -> Step:
        """The steady state under the forcing from just before this time."""
        step = Step(time, time, [guess])
        step.values.append(self._solve_stage(step, 0))
        return step

    def matrices(self, settled: Step) -> SparseJacobian:
        """The Jacobian of the readings of a steady state, which `settle` gave."""
        self._enter(settled, 0, settled.values[-1])
        return self.model.matrices_at_state()

    def march(self, values: Array, times: Sequence[float]) -> Iterator[Step]:
        """A step from each time to the next; or several, where Newton's method needs them."""
        for start, end in itertools.pairwise(times):
            for step in self._steps(values, start, end, MAX_HALVINGS):
                yield step
                values = step.values[-1]

    def stages(self, step: Step) -> Iterator[float]:
        """Sets the state and its rate to each stage's, and gives its weight in a time integral."""
        for number, weight in enumerate(BUTCHER[-1]):
            self._enter(step, number, step.values[number + 1])
            change = self._state.x.array - self._base.x.array
            self._rate.x.array[:] = self._per_step.value * change
            yield weight * (step.end - step.start)

    def slopes(self, step: Step, number: int, *, lasting: bool = False) -> StageSlopes:
        """Of one stage. A `lasting` factor is not in the way of later ones."""
        self._enter(step, number, step.values[number + 1])
        on_values = [matrix.assemble() for matrix in self._by_earlier[: number + 1]]
        return StageSlopes(
            self.problem.factor_apart() if lasting else self._jacobian(),
            [matrix.assemble() for _, matrix in self.model.derivatives],
            self._by_base and self._by_base.assemble(),
            on_values,
        )

    def pushed(self, block: Array) -> list[Array]:
        """The changes of the parameters' Functions, by entry and row, from a block of theirs."""
        parts = self.model.layout.split(block)
        return [p.spread.apply(parts[p.part.name]).T.copy() for p, _ in self.model.derivatives]

    def pulled(self, gradients: Sequence[Array], rows: int) -> Array:
        """The transpose of `pushed`."""
        layout, result = self.model.layout, np.zeros((rows, self.model.layout.local_size))
        for (p, _), gradient in zip(self.model.derivatives, gradients, strict=True):
            result[:, layout.columns[p.part.name]] += p.spread.transpose(gradient.T)
        return result

    def tangent(
        self, stages: Iterable[StageSlopes], changes: Array, pushed: Sequence[Array]
    ) -> Array:
        """The changes of u at a step's end, from those at its start. Both go by row."""
        prolongation, known = self.problem.prolongation, [changes]
        for number, stage in enumerate(stages):
            loads = np.zeros(changes.shape[::-1])
            for matrix, change in zip(stage.by_parameters, pushed, strict=True):
                loads -= matrix @ change
            if stage.by_base is not None:
                loads += stage.by_base @ _base(known, number).T
            for matrix, change in zip(stage.by_earlier, known, strict=False):
                loads += matrix @ change.T
            known.append(prolongation.apply(stage.factor.solve(prolongation.transpose(loads.T))))
            del stage  # so that its solver can serve again
        return known[-1]

    def adjoint(
        self, stages: Iterable[StageSlopes], count: int, weights: Array, gradients: Sequence[Array]
    ) -> Array:
        """The transpose of `tangent`, with `count` stages, last first. It adds to `gradients`."""
        prolongation = self.problem.prolongation
        on_values = [*(np.zeros(weights.shape) for _ in range(count)), weights]
        for stage in stages:
            count -= 1
            loads = prolongation.transpose(on_values[count + 1])
            adjoints = prolongation.apply(stage.factor.solve(loads, transpose=True)).T.copy()
            for matrix, gradient in zip(stage.by_parameters, gradients, strict=True):
                gradient -= matrix.T @ adjoints
            for earlier, matrix in enumerate(stage.by_earlier):
                on_values[earlier] += (matrix.T @ adjoints).T
            if stage.by_base is not None:
                on_base = (stage.by_base.T @ adjoints).T
                for earlier in range(count + 1):
                    on_values[earlier] += _BASE_WEIGHTS[count, earlier] * on_base
            del stage
        return on_values[0]

    def _steps(self, values: Array, start: float, end: float, halvings: int) -> Iterator[Step]:
        step = Step(start, end, [values])
        try:
            for number in range(len(BUTCHER)):
                step.values.append(self._solve_stage(step, number))
        except SolveError as error:
            if halvings == 0 or self.problem.is_linear:
                raise SolveError(f"At time {start:.6g}: {error}") from None
        else:
            yield step
            return
        middle = (start + end) / 2
        for half in ((start, middle), (middle, end)):
            for step in self._steps(values, *half, halvings - 1):
                yield step
                values = step.values[-1]

    def _solve_stage(self, step: Step, number: int) -> Array:
        self._enter(step, number, step.values[number])
        if self.problem.is_linear:
            self.problem.correct(self._jacobian())
        else:
            if number:  # the stages' times are evenly spaced, after the first
                trend = step.values[number] - step.values[number - 1]
                self._state.x.array[:] += trend * (0.5 if number == 1 else 1.0)
            length = step.end - step.start
            is_alike = 0 < length / ALIKE < self._factored_length < length * ALIKE
            if not is_alike:
                self._factored_length = length
            self.problem.solve_from_here(keep_jacobian=is_alike)
        return self._state.x.array - self.timetable.fixed

    def _enter(self, step: Step, number: int, values: Array) -> None:
        """Sets all that this stage's equation depends on, and the state to `values`."""
        length = step.end - step.start
        per_step = 1 / (GAMMA * length) if length else 0.0
        # Steps that are equal but for round-off share a factor.
        if abs(per_step - self._per_step.value) > 1e-10 * per_step:
            self._per_step.value, self._factor = per_step, None
        if self._time is not None:
            self._time.value = step.start + BUTCHER[number].sum() * length
        self._state.x.array[:] = self.whole(values, step.end)
        self._base.x.array[:] = self.whole(_base(step.values, number), step.end)
        for earlier, (function, weight) in enumerate(self._earlier):
            function.x.array[:] = self.whole(step.values[min(earlier, number)], step.end)
            weight.value = _BASE_WEIGHTS[number, earlier] * (earlier <= number)

    def _jacobian(self) -> Factor:
        if self._factor is None or not self._is_jacobian_constant:
            self._factor = None  # so that its solver can serve again
            self._factor = self.problem.factor(many=True)
        return self._factor


def _base(values: Sequence[Array], number: int) -> Array:
    terms = [_BASE_WEIGHTS[number, earlier] * values[earlier] for earlier in range(number + 1)]
    return sum(terms[1:], terms[0])
