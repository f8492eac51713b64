"""Heads, data and derivatives by steps in time. It serves any residual."""

import contextlib
import itertools
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.forcing import FOR_EVER
from aquifer_inverse.model.method import Method
from aquifer_inverse.model.sensors import Observation
from aquifer_inverse.model.site import changes
from geobayes import InputError, Linearization, SolveError
from geobayes.arrays import Array
from geobayes.fem import Constraints, Schedule, TransientProblem, time_steps
from geobayes.model import SparseJacobian


class SteppingMethod(Method):
    """Responses need not add up, so the background and each test are problems of their own.

    All take the same steps, so that their errors cancel in a drawdown. Those are fitted to the
    `typical` parameters or, with none, to zeros and to diffusion at any diffusivity.
    """

    def __init__(self, aquifer: Aquifer, observation: Observation, typical: Array | None) -> None:
        self.aquifer, self._typical = aquifer, typical
        self.carried = np.arange(aquifer.run_count)
        times = observation.times * (not aquifer.site.steady)
        self._order = np.argsort(times, kind="stable")
        sites = aquifer.spaces.own_share(observation.sites)[observation.site_of_datum[self._order]]
        # The change that a test makes is its whole head less the background's.
        weights = observation.runs[self._order]
        weights[:, 0] -= weights[:, 1:].sum(axis=1)
        observations = [sparse.diags_array(own) @ sites for own in weights.T]
        self._problems = self._problems_of(observations, times[self._order])
        self._read = [p for p, own in zip(self._problems, weights.T, strict=True) if own.any()]

    def predict(self, parameters: Array) -> Array:
        return self._unsorted(sum(problem.predict(parameters) for problem in self._read))

    def linearize(self, parameters: Array) -> Linearization:
        parts = [problem.linearize(parameters) for problem in self._read]
        each = [part.matrices for part in parts if part.matrices]  # none, unless it is steady
        return Linearization(
            self._unsorted(sum(part.value for part in parts)),
            jvp=lambda block: self._unsorted(sum(part.jvp(block) for part in parts)),
            vjp=lambda block: np.sum([part.vjp(block[:, self._order]) for part in parts], axis=0),
            matrices=(lambda: _summed([matrices() for matrices in each])) if each else None,
        )

    def initial_state(self, parameters: Array) -> Array:
        return _as_runs(np.vstack([p.initial_state(parameters[None]) for p in self._problems]))

    def advance(
        self, state: Array, parameters: Array, t0: float, t1: float, data: slice
    ) -> tuple[Array, Array]:
        heads = state + state[0] * (self.carried > 0)[:, None]
        ends, readings = zip(
            *(
                problem.forecast_until(head[None], parameters[None], t0, t1, data)
                for problem, head in zip(self._problems, heads, strict=True)
            ),
            strict=True,
        )
        return _as_runs(np.vstack(ends)), np.vstack(readings).sum(axis=0)

    def history(self, parameters: Array, times: Array) -> tuple[Array, list[Iterator[float]]]:
        aquifer, block = self.aquifer, parameters[None]
        times = times * (not aquifer.site.steady)
        nothing = sparse.csr_array((len(times), len(aquifer.head.x.array)))
        problems = self._problems_of([nothing] * aquifer.run_count, times)
        heads = [np.vstack([problem.initial_state(block) for problem in problems])]
        for t0, t1 in itertools.pairwise(times):
            each = zip(problems, heads[-1], strict=True)
            heads.append(np.vstack([p.advance(head[None], block, t0, t1) for p, head in each]))

        def steady_state(problem: TransientProblem) -> Iterator[float]:
            problem.initial_state(block)
            aquifer.rate.x.array[:] = 0.0
            yield 1.0

        moments = [
            steady_state(p) if aquifer.site.steady else p.stages(parameters, times[-1])
            for p in problems
        ]
        return np.vstack([*map(_as_runs, heads)]), moments

    def _unsorted(self, data: Array | float) -> Array:
        return np.asarray(data)[..., np.argsort(self._order)]

    def _problems_of(
        self, observations: list[sparse.csr_array], times: Array
    ) -> list[TransientProblem]:
        problems = [self._problem(run, rows, times) for run, rows in enumerate(observations)]
        if self._typical is not None or self.aquifer.layout.size == 0:
            steps = [problem.steps for problem in problems]
        else:
            jumps = np.concatenate([[], *(p.times for p in self.aquifer.forcing.patterns)])
            steps = [time_steps.divided(time_steps.growing_steps(0.0, times, jumps), 4)]
            with contextlib.suppress(SolveError):  # zeros may be no aquifer that has a solution
                steps += [problem.steps for problem in problems]
        for problem in problems:
            problem.steps = np.unique(np.concatenate(steps))
        return problems

    def _problem(self, run: int, observation: sparse.csr_array, times: Array) -> TransientProblem:
        aquifer = self.aquifer
        aquifer.assign(np.zeros(aquifer.layout.local_size))
        return TransientProblem(
            aquifer.residual,
            aquifer.head,
            aquifer.rate,
            aquifer.parameters,
            observation,
            times,
            self._constraints(),
            initial=self._level_head() if aquifer.starts_balanced else aquifer.initial_head,
            balanced=aquifer.starts_balanced,
            time=aquifer.time,
            schedules=list(self._schedules(run)),
            typical=self._typical,
            steps=[] if aquifer.site.steady else None,
        )

    def _constraints(self) -> Constraints:
        """The far field keeps its initial head. Schedules give the other fixed heads."""
        aquifer, numbers = self.aquifer, self.aquifer.spaces.dofs.numbers
        if aquifer.has_uncertain_far_field:
            raise InputError(
                "initial_head: can be uncertain in an unbounded aquifer only if its equation is "
                "linear. Give the aquifer an outline, or the initial head a value."
            )
        (dofs,) = np.nonzero(aquifer.forcing.is_fixed[numbers])
        heads = aquifer.initial_head.x.array * aquifer.takes_initial_head
        return Constraints(aquifer.spaces.heads).fix(dofs, heads[dofs])

    def _level_head(self) -> Array | float:
        """Where the search for a balance begins: a head of zero may leave no water to flow."""
        aquifer = self.aquifer
        levels = [
            changes(b.value)[1][0] * float(np.max(1.0 if b.profile is None else b.profile))
            for b in aquifer.site.boundaries
            if b.kind != "flux"
        ]
        if levels and "initial_head" not in aquifer.site.values:
            return max(levels)
        return aquifer.initial_head.x.array

    def _schedules(self, run: int) -> Iterator[Schedule]:
        aquifer, spaces = self.aquifer, self.aquifer.spaces
        for pattern in aquifer.forcing.patterns:
            if {0, run}.isdisjoint(pattern.runs):
                continue
            steps = pattern.times, np.cumsum(pattern.sizes)
            if pattern.label in aquifer.boundary_values:
                yield Schedule(aquifer.boundary_values[pattern.label], *steps)
            elif pattern.lift.nnz:
                lift = pattern.lift[:, spaces.dofs.numbers]
                yield Schedule("fixed", *steps, lift.indices, lift.data)
            else:
                load = spaces.own_share(pattern.load)
                yield Schedule("load", *steps, load.indices, load.data)
        for value in aquifer.boundary_values.values():  # one that is always zero has no pattern
            yield Schedule(value, [FOR_EVER], [0.0])


def _summed(runs: list[SparseJacobian]) -> SparseJacobian:
    """The sum of the runs' Jacobians. Its state holds the heads of each run in turn."""
    return SparseJacobian(
        sparse.block_diag([run.operator for run in runs], format="csr"),
        sparse.vstack([run.forcing for run in runs], format="csr"),
        sparse.hstack([run.readings for run in runs], format="csr"),
        runs[0].direct,  # zero in all, since only heads are read
        np.vstack([run.places for run in runs]),
        runs[0].factorise,
    )


def _as_runs(heads: Array) -> Array:
    """From the whole head in each test, to the background and each test's change."""
    return np.vstack([heads[:1], heads[1:] - heads[0]])
