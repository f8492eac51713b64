"""Heads, data and derivatives from the Chebyshev series."""

import functools
from collections.abc import Iterator

import numpy as np

from aquifer_inverse.model.method import Method
from aquifer_inverse.model.observation import Observation
from aquifer_inverse.model.series.flow import SOLVED_TOGETHER, Flow, Plan, stacked
from aquifer_inverse.model.series.matrices import Matrices
from aquifer_inverse.model.series.reader import Reader
from aquifer_inverse.model.series.sensitivity import Sensitivity
from geobayes import Linearization
from geobayes.arrays import Array
from geobayes.model import tabulated
from geobayes.parallel.layout import sum_over


class SeriesMethod(Method):
    def __init__(self, matrices: Matrices, observation: Observation) -> None:
        self.aquifer, self._matrices, self._observation = matrices.aquifer, matrices, observation
        # A run that no datum depends on needs no solves.
        self.carried = np.flatnonzero(observation.runs.any(axis=0))
        self._sites = self.aquifer.spaces.own_share(observation.sites)
        self._reader = functools.lru_cache(maxsize=4)(self._new_reader)
        self._last: tuple[Array, Linearization] | None = None

    def predict(self, parameters: Array) -> Array:
        return self._read(self._reader(None, 0, None, None), parameters)[1]

    def linearize(self, parameters: Array) -> Linearization:
        if self._last and np.array_equal(self._last[0], parameters):
            return self._last[1]
        reader = self._reader(None, 0, None, None)
        sensitivity = Sensitivity(Flow(self._matrices, reader.plan, parameters), parameters, reader)
        whole = Linearization(sensitivity.value, sensitivity.jvp, sensitivity.vjp)
        layout = self.aquifer.layout
        if not 0 < layout.size <= 2 * SOLVED_TOGETHER:
            return whole
        whole = tabulated(whole, layout)
        if self.aquifer.site.radial and layout.comm.size == 1:  # it is small, and often asked again
            self._last = parameters.copy(), whole
        return whole

    def initial_state(self, parameters: Array) -> Array:
        return self._read(self._reader(None, 0, 0, 0.0), parameters)[0]

    def advance(
        self, state: Array, parameters: Array, t0: float, t1: float, data: slice
    ) -> tuple[Array, Array]:
        heads = np.zeros((self.aquifer.run_count, self._matrices.size))
        heads[self.carried] = self.aquifer.spaces.dofs.to_local(state)
        return self._read(self._reader(t0, data.start, data.stop, t1), parameters, heads)

    def history(self, parameters: Array, times: Array) -> tuple[Array, list[Iterator[float]]]:
        aquifer, count = self.aquifer, self.aquifer.run_count
        # The start and the end come once more, for the integral of the head between them.
        times = np.append(times, [0.0, times[-1]])
        integrated = (np.arange(len(times)) >= len(times) - 2) & (not aquifer.site.steady)
        runs = np.tile(np.eye(count), (len(times), 1))
        plan = Plan.of(aquifer, times.repeat(count), runs, integrated=integrated.repeat(count))
        fields = Reader.of_fields(plan).read(Flow(self._matrices, plan, parameters))[0]
        self._matrices.release_solvers()  # a history is a run's last solve
        *heads, before, integrals = fields.reshape(len(times), count, -1)
        integrals = integrals - before * (not aquifer.site.steady)
        duration = 1.0 if aquifer.site.steady else float(times[-1])

        def mean_state(run: int) -> Iterator[float]:
            """The terms are linear, so one moment at the mean of everything stands for all."""
            if duration > 0:
                counted = sorted({0, run})
                rise = (heads[-1] - heads[0])[counted].sum(axis=0)
                numbers = aquifer.spaces.dofs.numbers
                for value in aquifer.drives.values():
                    value.value = 0.0
                for pattern in (p for p in aquifer.forcing.patterns if {*p.runs} & {*counted}):
                    if pattern.is_drive:
                        shares = 1 - np.clip(pattern.times / duration, 0, 1)
                        aquifer.drives[pattern.label].value += pattern.sizes @ shares
                    # A jump is no flow from storage.
                    jumped = pattern.sizes[(pattern.times >= 0) & (pattern.times < duration)].sum()
                    rise = rise - jumped * pattern.lift[:, numbers].toarray()[0]
                aquifer.head.x.array[:] = integrals[counted].sum(axis=0) / duration
                aquifer.rate.x.array[:] = rise / duration
                yield duration

        return aquifer.spaces.dofs.from_local(stacked(np.array(heads))), [
            *map(mean_state, range(count))
        ]

    def _read(
        self, reader: Reader, parameters: Array, heads: Array | None = None
    ) -> tuple[Array, Array]:
        fields, share = reader.read(Flow(self._matrices, reader.plan, parameters, heads))
        spaces = self.aquifer.spaces
        return spaces.dofs.from_local(fields), sum_over(spaces.mesh.comm, share)

    def _new_reader(
        self, origin: float | None, first: int, stop: int | None, end: float | None
    ) -> Reader:
        """For these data, and for the states at the time `end` if there is one."""
        observation = self._observation
        wanted = np.column_stack([observation.times, observation.runs])[first:stop]
        probes, probe_of_datum = np.unique(wanted, axis=0, return_inverse=True)
        state_count = 0 if end is None else len(self.carried)
        if end is not None:
            runs = np.eye(self.aquifer.run_count)[self.carried]
            probes = np.vstack([np.column_stack([np.full(state_count, end), runs]), probes])
        return Reader(
            Plan.of(self.aquifer, probes[:, 0], probes[:, 1:], origin),
            state_count,
            self._sites,
            observation.site_of_datum[first:stop],
            probe_of_datum + state_count,
        )
