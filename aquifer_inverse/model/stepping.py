"""Heads, data and derivatives by steps in time. It serves any residual."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.forcing import FOR_EVER, Pattern
from aquifer_inverse.model.method import Method
from aquifer_inverse.model.observation import Observation
from aquifer_inverse.model.recording import Recording
from aquifer_inverse.model.step_plan import StepPlan, anchors, between_steps
from geobayes import InputError, Linearization, SolveError
from geobayes.arrays import Array
from geobayes.fem import Schedule, TransientProblem, time_steps
from geobayes.model import SparseJacobian, tabulated
from geobayes.parallel.prolongation import selection


class SteppingMethod(Method):
    """Responses need not add up, so the background and each test are problems of their own.

    All take the same steps, so that their errors cancel in a drawdown. If `is_planned`, those come
    from `step_plan`. Otherwise they are fitted to the `typical` parameters or, with none, to zeros
    and to diffusion at any diffusivity.
    """

    def __init__(
        self, aquifer: Aquifer, observation: Observation, typical: Array | None, is_planned: bool
    ) -> None:
        self.aquifer, self._observation, self._typical = aquifer, observation, typical
        self._is_planned = is_planned and not aquifer.site.steady
        self.carried = np.arange(aquifer.run_count)
        # A balanced start takes in the weather from before time 0.
        moments = np.concatenate([[0.0], *(p.times for p in aquifer.forcing.patterns)])
        self._start = float(moments[moments > FOR_EVER].min()) if aquifer.starts_balanced else 0.0

    def predict(self, parameters: Array) -> Array:
        problems, to_data = self._read
        *others, last = problems
        branch = min(self._test_begins(1), last.times[-1])
        if not (others and self.aquifer.run_count == 2 and 0 < branch <= others[0].times[-1]):
            return to_data @ sum(problem.predict(parameters) for problem in problems)
        # Until the first well starts, the two runs are one.
        block, early = parameters[None], slice(0, int(np.searchsorted(last.times, branch, "right")))
        state, first = last.forecast_until(
            last.initial_state(block), block, self._start, branch, early
        )
        late, end = slice(early.stop, None), last.times[-1]
        rest = sum(p.forecast_until(state, block, branch, end, late)[1] for p in problems)
        return to_data @ np.append(first, rest)

    def linearize(self, parameters: Array) -> Linearization:
        problems, to_data = self._read
        parts = [problem.linearize(parameters) for problem in problems]
        each = [part.matrices for part in parts if part.matrices]  # none, unless it is steady
        whole = Linearization(
            to_data @ sum(part.value for part in parts),
            jvp=lambda block: sum(part.jvp(block) for part in parts) @ to_data.T,
            vjp=lambda block: np.sum([part.vjp(block @ to_data) for part in parts], axis=0),
            matrices=(lambda: _summed([make() for make in each]).then(to_data)) if each else None,
        )
        is_swept = self.aquifer.layout.size and not self.aquifer.site.steady
        return tabulated(whole, self.aquifer.layout) if is_swept else whole

    def initial_state(self, parameters: Array) -> Array:
        block = parameters[None]
        states = [problem.initial_state(block) for problem in self._problems]
        if self._start < 0:
            each = zip(self._problems, states, strict=True)
            states = [problem.advance(state, block, self._start, 0.0) for problem, state in each]
        return _as_runs(np.vstack(states))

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
        return self.record(parameters, times).history(times)

    def record(self, parameters: Array, times: Array, exact: Array | None = None) -> Recording:
        """A run that is accurate at these `times`, and has steps that end at the `exact` ones."""
        aquifer, site = self.aquifer, self.aquifer.site
        times = np.unique(times * (not site.steady))
        if self._is_planned and exact is not None:
            times = np.union1d(anchors(aquifer.forcing.patterns, times, site.fineness), exact)
        unread = self._observation.take(np.zeros(len(times), int), times)
        problems = self._problems_of(unread, is_read=False)
        ends = [
            self._start if run == 0 and self._is_background_still else times[-1]
            for run in self.carried
        ]
        steps = [list(p.solve(parameters, end)) for p, end in zip(problems, ends, strict=True)]
        return Recording(aquifer, parameters, problems, steps)

    @cached_property
    def _problems(self) -> list[TransientProblem]:
        """For a filter, whose data are in order of time."""
        return self._problems_of(self._observation)

    @cached_property
    def _read(self) -> tuple[list[TransientProblem], sparse.csr_array]:
        """The problems that some datum depends on, and the matrix from their data to ours."""
        observation, site = self._observation, self.aquifer.site
        times, which = np.unique(observation.times * (not site.steady), return_inverse=True)
        to_data = selection(which, len(times))
        if self._is_planned:
            times = anchors(self.aquifer.forcing.patterns, times, site.fineness)
            to_data = between_steps(self.aquifer.forcing.patterns, times, observation.times)
        # The problems read each series once at each time that it needs, in order of time.
        kinds = np.column_stack([observation.site_of_datum, observation.runs])
        _, first, series = np.unique(kinds, axis=0, return_index=True, return_inverse=True)
        entries = to_data.tocoo()
        keys = entries.col.astype(int) * len(first) + series[entries.row]
        needed, column = np.unique(keys, return_inverse=True)
        read = observation.take(first[needed % len(first)], times[needed // len(first)])
        read = replace(read, runs=self._fewest_runs(read))
        runs = np.flatnonzero(read.on_whole_heads.any(axis=0)).tolist() or [0]
        to_data = sparse.csr_array((entries.data, (entries.row, column)))
        if not (0 in runs and self._is_background_still):
            return self._problems_of(read, runs), to_data
        at_start = self._problems_of(replace(read, times=0 * read.times), [0])
        return at_start + self._problems_of(read, runs[1:]), to_data

    def _test_begins(self, run: int) -> float:
        """When a test's first well starts."""
        patterns = (pattern for pattern in self.aquifer.forcing.patterns if run in pattern.runs)
        return min((float(p.times[p.sizes != 0][0]) for p in patterns), default=np.inf)

    def _fewest_runs(self, read: Observation) -> Array:
        """A test makes no change until its first well starts, so until then any run can serve."""
        runs = read.runs.copy()
        for run in self.carried[1:].tolist():
            is_early = read.times <= self._test_begins(run)
            is_needed = runs[~is_early, run].any() and self.aquifer.run_count == 2
            runs[is_early, run] = runs[is_early, 0] * is_needed
        return runs

    @cached_property
    def _is_background_still(self) -> bool:
        """Whether the heads without wells never change, so that they need no steps."""
        aquifer, site = self.aquifer, self.aquifer.site
        patterns = [pattern for pattern in aquifer.forcing.patterns if 0 in pattern.runs]
        if not self._is_planned or any(pattern.times[-1] > FOR_EVER for pattern in patterns):
            return False
        if aquifer.starts_balanced:
            return True
        layers = site.layer_values
        is_level = np.ptp(np.hstack([values.get("initial_head", np.nan) for values in layers])) == 0
        is_fed = any(known & {"recharge", "evaporation", "leakage_head"} for known in aquifer.known)
        is_driven = patterns or site.boundaries or is_fed
        return bool(is_level and not (is_driven or aquifer.given.is_uncertain("initial_head")))

    def _problems_of(
        self, observation: Observation, runs: Sequence[int] | None = None, *, is_read: bool = True
    ) -> list[TransientProblem]:
        aquifer, patterns = self.aquifer, self.aquifer.forcing.patterns
        times = observation.times * (not aquifer.site.steady)
        steps = [np.empty(0)] * aquifer.site.steady
        if self._is_planned:
            is_at_rest = aquifer.starts_balanced
            plan = StepPlan.of(patterns, self._start, times, aquifer.site.fineness, is_at_rest)
            patterns, steps = plan.patterns, [plan.steps]
        weights = observation.on_whole_heads * is_read
        problems = [
            self._problem(run, observation, weights[:, run], patterns, *steps)
            for run in (range(aquifer.run_count) if runs is None else runs)
        ]
        if steps:
            return problems
        if self._typical is not None or aquifer.layout.size == 0:
            steps = [problem.steps for problem in problems]
        else:
            jumps = np.concatenate([[], *(pattern.times for pattern in patterns)])
            steps = [time_steps.divided(time_steps.growing_steps(self._start, times, jumps), 4)]
            with contextlib.suppress(SolveError):  # zeros may be no aquifer that has a solution
                steps += [problem.steps for problem in problems]
        for problem in problems:
            problem.steps = np.unique(np.concatenate([[0.0], *steps]))
        return problems

    def _problem(
        self,
        run: int,
        observation: Observation,
        weights: Array,
        patterns: Sequence[Pattern],
        steps: Array | None = None,
    ) -> TransientProblem:
        """`weights` are those of this run's whole head in each datum."""
        aquifer = self.aquifer
        if aquifer.has_uncertain_far_field:
            raise InputError(
                "initial_head: can be uncertain in a steady and unbounded aquifer only if its "
                "equation is linear. Give the aquifer an outline, or the initial head a value."
            )
        aquifer.assign(np.zeros(aquifer.layout.local_size))
        sites = aquifer.spaces.own_share(observation.sites)[observation.site_of_datum]
        return TransientProblem(
            aquifer.residual,
            aquifer.head,
            aquifer.rate,
            aquifer.parameters,
            sparse.csr_array(sparse.diags_array(weights) @ sites),
            observation.times * (not aquifer.site.steady),
            # The far field keeps its initial head. Schedules give the other fixed heads.
            aquifer.constraints(aquifer.start.x.array),
            "general" if aquifer.site.terms else "diffusive",
            initial=self._first_guess() if aquifer.starts_balanced else aquifer.start,
            balanced=aquifer.starts_balanced,
            start=self._start,
            time=aquifer.time,
            schedules=list(self._schedules(run, patterns)),
            typical=self._typical,
            steps=steps,
            scale=float(np.nan_to_num(aquifer.site.strata.thickness, nan=1.0).max()),
            content=aquifer.content,
            integrals=[
                (aquifer.boundaries[name].inflow, weights * (observation.site_of_datum == number))
                for name, number in observation.integrals.items()
            ],
        )

    def _first_guess(self) -> Array:
        """Where the search for a balance begins. A low head may leave no water to flow."""
        site = self.aquifer.site
        if "initial_head" in site.values_of(0):
            return self.aquifer.start.x.array
        surface = np.nanmax(site.strata.surface[0]) if site.has_water_table else -np.inf
        level = max(site.highest_level, float(surface)) + 0.1 * (not site.is_linear)
        return np.where(self.aquifer.forcing.is_named[self.aquifer.spaces.dofs.numbers], 0.0, level)

    def _schedules(self, run: int, patterns: Sequence[Pattern]) -> Iterator[Schedule]:
        aquifer, spaces = self.aquifer, self.aquifer.spaces
        for pattern in patterns:
            if {0, run}.isdisjoint(pattern.runs):
                continue
            steps = pattern.times, np.cumsum(pattern.sizes)
            if pattern.is_drive:
                yield Schedule(aquifer.drives[pattern.label], *steps)
            elif pattern.lift.nnz:
                lift = pattern.lift[:, spaces.dofs.numbers]
                yield Schedule("jump", *steps, lift.indices, lift.data)
            else:
                load = spaces.own_share(pattern.load)
                yield Schedule("load", *steps, load.indices, load.data)
        for value in aquifer.drives.values():  # one that is always zero has no pattern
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
