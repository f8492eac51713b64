"""An equation in time, F(u, du/dt, t; m) = 0, as an Evolution of the core."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes.arrays import Array
from geobayes.errors import InputError
from geobayes.evolution import Evolution
from geobayes.fem import time_steps
from geobayes.fem.constraints import Constraints
from geobayes.fem.dofs import PortableDofs
from geobayes.fem.integral import Integral
from geobayes.fem.parameter import Parameter
from geobayes.fem.schedule import Schedule
from geobayes.fem.solver import MatrixKind
from geobayes.fem.stepper import ORDER, StageSlopes, Step, Stepper
from geobayes.model import Linearization, SparseJacobian
from geobayes.parallel.layout import Layout, sum_over

TOLERANCE = 1e-4
SCALED_TOLERANCE = 1e-8  # on Newton's last step, as a share of a `scale` that is given
# A linearisation keeps its steps if they fit in this many bytes a rank. Otherwise it solves them
# again, and holds at most MAX_KEPT states at each level of a tree (Griewank 1992).
MAX_TAPE_BYTES, MAX_KEPT = 1e8, 32
# It also keeps as many stages' matrices as fit in this, at about so many bytes for each dof.
MAX_SLOPE_BYTES, SLOPE_BYTES = 2e8, 900


class TransientProblem(Evolution):
    """From parameters to the readings B u(t), where F(u, du/dt, t; m) = 0.

    The residual may be nonlinear in all of these. Its Jacobian comes from the exact tangent and
    adjoint of the steps. Times are in the unit of the residual's rates.

    Args:
        residual: F, a linear form in its test function.
        state: The Function u in it.
        rate: The Function du/dt in it, on the same space.
        parameters: The Functions that are unknown. One of them may be `initial`.
        observation: B, with a row for each datum, as `observe_points` makes it.
        times: When each datum is read. They never fall. A reading at the time of a jump in a
            schedule comes just before it.
        constraints: Fixed values, periodicity and slip.
        kind: Of the Jacobian: as for a `SteadyProblem`.
        initial: u at `start`: a number, an array for this rank's dofs, or a Function other than
            `state`, which may be a parameter.
        balanced: Whether u starts in balance with the forcing from before `start` instead. That
            balance is sought from `initial`.
        start: The first time.
        time: The Constant t in the residual, if it has one.
        schedules: Coefficients, point sources and fixed values that jump at given times.
        tolerance: On the error that the steps add from one reading to the next, as a share of
            the largest change of the state, and of the readings.
        typical: The parameters at which the steps are chosen. By default, zeros.
        steps: The times of the steps, in place of that choice. Readings and jumps are added.
        scale: A size of u, such as an aquifer's thickness. Newton's steps are measured by it,
            which they must be if u may be zero everywhere.
        content: A linear form M(u), which makes the equation F + dM/dt = 0. Steps conserve it,
            even where it is far from linear in u.
        integrals: Further readings: each is a form of u with no test function, and its weight in
            each datum. It must not depend on the parameters.
    """

    def __init__(
        self,
        residual: ufl.Form,
        state: dolfinx.fem.Function,
        rate: dolfinx.fem.Function,
        parameters: Sequence[Parameter],
        observation: sparse.csr_array,
        times: ArrayLike,
        constraints: Constraints | None = None,
        kind: MatrixKind = "general",
        *,
        initial: dolfinx.fem.Function | Array | float,
        balanced: bool = False,
        start: float = 0.0,
        time: dolfinx.fem.Constant | None = None,
        schedules: Sequence[Schedule] = (),
        tolerance: float = TOLERANCE,
        typical: Array | None = None,
        steps: ArrayLike | None = None,
        scale: float | None = None,
        content: ufl.Form | None = None,
        integrals: Sequence[tuple[ufl.Form, Array]] = (),
    ) -> None:
        self.times, self.start = np.asarray(times, float), start
        self.data_size = observation.shape[0]
        in_order = (np.diff(self.times.ravel(), prepend=start) >= 0).all()
        if self.times.shape != (self.data_size,) or not (in_order and self.times.sum() < np.inf):
            raise InputError(
                f"times: give one for each of the {self.data_size} rows of the observation, in "
                f"order, and none before the start, {start:g}."
            )
        constraints = constraints or Constraints(state.function_space)
        if initial is state:
            raise InputError("initial: each solve overwrites the state. Give it state.copy().")
        self._is_balanced = balanced
        if isinstance(initial, dolfinx.fem.Function):
            self._first = initial.x.array  # a view, so that it follows a parameter
        else:
            self._first = np.full(len(state.x.array), initial, float)
        self._stepper = Stepper(
            residual,
            state,
            rate,
            constraints,
            kind,
            parameters,
            observation,
            time,
            schedules,
            content,
        )
        self.layout = self._stepper.model.layout
        if scale:
            self._stepper.problem.scale, self._stepper.problem.tolerance = scale, SCALED_TOLERANCE
        is_steady = balanced and bool((self.times == start).all())
        self.is_sparse = is_steady and self._stepper.model.is_sparse and not integrals
        self._initial_parameters = [p for p in parameters if p.function is initial]
        self._observation = observation
        self._integrals = [(Integral(form, state), weights) for form, weights in integrals]
        self._free, self._prolongation = constraints.free_dofs, self._stepper.problem.prolongation
        self._dofs = PortableDofs(state.function_space)
        self.state_layout = Layout([self._dofs.part("state")], self.layout.comm)
        self._tolerance = tolerance
        self._typical = np.zeros(self.layout.local_size) if typical is None else typical
        self._given_steps = steps
        self._later_steps = functools.lru_cache(maxsize=4)(self._steps_until)

    @functools.cached_property
    def steps(self) -> Array:
        """The times at which steps begin and end, from `start` to the last reading."""
        return self._steps_until(self.times.max(initial=self.start))

    def initial_state(self, parameters: Array) -> Array:
        rows = [self._state_of(self._begin(row).values[-1], self.start) for row in parameters]
        return np.reshape(rows, (len(parameters), self.state_layout.local_size))

    def advance(self, states: Array, parameters: Array, t0: float, t1: float) -> Array:
        return self.forecast_until(states, parameters, t0, t1, slice(0, 0))[0]

    def observe(self, states: Array, parameters: Array, data: slice) -> Array:
        time = float(self.times[data.start])
        return self.forecast_until(states, parameters, time, time, data)[1]

    def forecast(
        self, states: Array, parameters: Array, t0: float, data: slice
    ) -> tuple[Array, Array]:
        return self.forecast_until(states, parameters, t0, float(self.times[data.stop - 1]), data)

    def stages(self, parameters: Array, end: float) -> Iterator[float]:
        """For integrals in time from `start` to `end`, such as a budget's.

        Sets the residual's Functions to those of each stage in turn, and yields its weight.
        """
        return self.stages_of(parameters, itertools.islice(self.solve(parameters, end), 1, None))

    def solve(self, parameters: Array, end: float) -> Iterator[Step]:
        """The steps up to the time `end`. The first has no length, and ends at the start."""
        yield (beginning := self._begin(parameters))
        yield from self._stepper.march(beginning.values[-1], self._times_between(self.start, end))

    def stages_of(self, parameters: Array, steps: Iterable[Step]) -> Iterator[float]:
        """As `stages`, for `steps` that `solve` gave for these `parameters`."""
        self._stepper.assign(parameters, self.start)
        for step in steps:
            yield from self._stepper.stages(step)

    def ends_of(self, parameters: Array, steps: Iterable[Step]) -> Iterator[None]:
        """Likewise, sets the Functions to those at the end of each step, with a rate of zero."""
        self._stepper.assign(parameters, self.start)
        for step in steps:
            self._stepper.show(step.values[-1], step.end)
            yield

    def linearize(self, parameters: Array) -> Linearization:
        parameters, stepper, planned = parameters.copy(), self._stepper, self.steps.tolist()
        beginning = self._begin(parameters)
        first, value = beginning.values[-1], np.zeros(self.data_size)
        most_dofs = self.layout.comm.allreduce(len(first), op=MPI.MAX)
        is_taped = 3 * 8 * most_dofs * len(planned) <= MAX_TAPE_BYTES
        times, tape = [self.start], []
        self._read(first, self.start, value)
        for step in stepper.march(first, planned):
            self._read(step.values[-1], step.end, value)
            times.append(step.end)
            tape += [step] * is_taped

        # Assembling and factoring a small problem's stages takes far longer than solving with them.
        kept: dict[tuple[float, float, int], StageSlopes] = {}
        room = MAX_SLOPE_BYTES // (SLOPE_BYTES * most_dofs) if most_dofs else 0
        room *= is_taped and stepper.problem.has_light_factors
        read = functools.cache(lambda number: self._slopes(*ends[number]))
        ends = [(first, self.start), *((step.values[-1], step.end) for step in tape)]

        def slopes(step: Step, *, backward: bool = False) -> Iterator[StageSlopes]:
            for number in range(len(step.values) - 1)[:: -1 if backward else 1]:
                key = step.start, step.end, number
                if key not in kept and len(kept) < room:
                    kept[key] = stepper.slopes(step, number, lasting=True)
                yield kept.get(key) or stepper.slopes(step, number)

        def jvp(block: Array) -> Array:
            stepper.assign(parameters, self.start)
            pushed = stepper.pushed(block)
            changes = stepper.tangent(slopes(beginning), self._first_changes(block), pushed)
            data = np.zeros((len(block), self.data_size))
            data[:, self._rows_at(self.start)] = (read(0) @ changes.T).T
            for number, step in enumerate(tape or stepper.march(first, times), 1):
                changes = stepper.tangent(slopes(step), changes, pushed)
                sensors = read(number) if tape else self._slopes(step.values[-1], step.end)
                data[:, self._rows_at(step.end)] = (sensors @ changes.T).T
            return sum_over(self.layout.comm, data)

        def vjp(block: Array) -> Array:
            stepper.assign(parameters, self.start)
            # Nothing after the last datum with a weight matters.
            last = self.times[block.any(axis=0)].max(initial=self.start)
            count = int(np.searchsorted(times, last))
            steps = reversed(tape[:count]) if tape else self._backward(first, times[: count + 1])
            weights = np.zeros((len(block), len(first)))
            gradients = [
                0 * each for each in stepper.pushed(np.zeros((len(block), len(parameters))))
            ]
            for number, step in enumerate(itertools.chain(steps, [beginning])):
                sensors = read(count - number) if tape else self._slopes(step.values[-1], step.end)
                weights += (sensors.T @ block[:, self._rows_at(step.end)].T).T
                stages = slopes(step, backward=True)
                weights = stepper.adjoint(stages, len(step.values) - 1, weights, gradients)
            return stepper.pulled(gradients, len(block)) + self._first_gradient(weights)

        def matrices() -> SparseJacobian:
            stepper.assign(parameters, self.start)
            return stepper.matrices(beginning)

        value = sum_over(self.layout.comm, value)
        return Linearization(value, jvp, vjp, matrices=matrices if self.is_sparse else None)

    def _backward(self, values: Array, times: list[float]) -> Iterator[Step]:
        """The steps between these times, last first."""
        if len(times) <= MAX_KEPT + 1:
            yield from reversed(list(self._stepper.march(values, times)))
            return
        stride = -(-(len(times) - 1) // MAX_KEPT)
        spans = [times[first : first + stride + 1] for first in range(0, len(times) - 1, stride)]
        starts = list(itertools.accumulate(spans[:-1], self._run, initial=values))
        for span in reversed(spans):
            yield from self._backward(starts.pop(), span)

    def _begin(self, parameters: Array) -> Step:
        """Starts a run. The last of the result's values is u at the start."""
        self._stepper.assign(parameters, self.start)
        values = self._constrained(self._first)
        if self._is_balanced:
            return self._stepper.settle(values, self.start)
        return Step(self.start, self.start, [values])

    def _first_changes(self, block: Array) -> Array:
        changes = np.zeros((len(block), len(self._first)))
        for parameter in self._initial_parameters:
            changes += parameter.spread.apply(self.layout.split(block)[parameter.part.name])
        return self._prolongation.apply(changes[:, self._free])

    def _first_gradient(self, weights: Array) -> Array:
        """The transpose of `_first_changes`."""
        gradient = np.zeros((len(weights), self.layout.local_size))
        on_dofs = np.zeros_like(weights)
        on_dofs[:, self._free] = self._prolongation.transpose(weights)
        for parameter in self._initial_parameters:
            columns = self.layout.columns[parameter.part.name]
            gradient[:, columns] += parameter.spread.transpose(on_dofs)
        return gradient

    def forecast_until(
        self, states: Array, parameters: Array, t0: float, t1: float, data: slice
    ) -> tuple[Array, Array]:
        """The `states` at t1, from those at t0; and the `data` that are read on the way."""
        times = self._times_between(t0, t1)
        ends, readings = np.empty_like(states), np.zeros((len(states), self.data_size))
        for row, dofs in enumerate(self._dofs.to_local(states)):
            self._stepper.assign(parameters[row], t0)
            values = self._constrained(dofs - self._stepper.timetable.fixed)
            self._read(values, t0, readings[row])
            for step in self._stepper.march(values, times):
                values = step.values[-1]
                self._read(values, step.end, readings[row])
            ends[row] = self._state_of(values, t1)
        return ends, sum_over(self.layout.comm, readings[:, data])

    def _steps_until(self, end: float) -> Array:
        readings, jumps = np.append(self.times, end), self._stepper.timetable.changes
        if self._given_steps is not None:
            times = np.concatenate([[self.start], np.ravel(self._given_steps), readings, jumps])
            return np.unique(times[(times >= self.start) & (times <= end)])
        first = self._begin(self._typical).values[-1]
        at_start, peaks = self._stepper.whole(first, self.start), np.zeros(2)
        rough = time_steps.growing_steps(self.start, readings, jumps).tolist()
        for step in self._stepper.march(first, rough):
            change = self._stepper.whole(step.values[-1], step.end) - at_start
            peaks = np.maximum(peaks, self._sizes(change))
        # Round-off must not count as an error, where nothing changes.
        peaks += 1e-9 / self._tolerance * (self._sizes(first).max() + peaks[0]) + 1e-300

        def size(difference: Array) -> float:
            return float((self._sizes(difference) / peaks).max())

        allowed = (2**ORDER - 1) * self._tolerance  # the finer run's error is this much smaller
        return time_steps.fitted(self.start, readings, jumps, first, self._run, size, allowed)

    def _times_between(self, t0: float, t1: float) -> list[float]:
        times = self.steps if t1 <= self.steps[-1] else self._later_steps(t1)
        return np.unique([t0, *times[(times > t0) & (times < t1)], t1]).tolist()

    def _run(self, values: Array, times: Sequence[float] | Array) -> Array:
        for step in self._stepper.march(values, list(times)):
            values = step.values[-1]
        return values

    def _constrained(self, dofs: Array) -> Array:
        """The values that share these dofs' unknowns, and meet the constraints."""
        offset = self._stepper.problem.offset
        return offset + self._prolongation.apply((dofs - offset)[self._free])

    def _state_of(self, values: Array, time: float) -> Array:
        return self._dofs.from_local(self._stepper.whole(values, time))

    def _rows_at(self, time: float) -> slice:
        return slice(np.searchsorted(self.times, time), np.searchsorted(self.times, time, "right"))

    def _read(self, values: Array, time: float, data: Array) -> None:
        """Fills in this rank's share of the data of this time."""
        if (rows := self._rows_at(time)).stop > rows.start:
            data[rows] = self._observation[rows] @ self._stepper.whole(values, time)
            for integral, weights in self._felt_integrals(values, time):
                data[rows] += weights * integral.value()

    def _slopes(self, values: Array, time: float) -> sparse.csr_array:
        """The derivatives by the dofs of this rank's share of the data of this time."""
        rows = self._rows_at(time)
        slopes = self._observation[rows]
        for integral, weights in self._felt_integrals(values, time):
            slopes = slopes + sparse.csr_array(weights[:, None]) @ integral.slope()
        return slopes

    def _felt_integrals(self, values: Array, time: float) -> list[tuple[Integral, Array]]:
        """Those that are read at this time, with their weights in its data. It makes them ready."""
        rows = self._rows_at(time)
        felt = [(each, weights[rows]) for each, weights in self._integrals if weights[rows].any()]
        if felt:
            self._stepper.show(values, time)
        return felt

    def _sizes(self, values: Array) -> Array:
        """The largest magnitude among these dofs, and among the sensors' readings of them."""
        readings = sum_over(self.layout.comm, self._observation @ values)
        return np.array([self.layout.largest(values), np.abs(readings).max(initial=0.0)])
