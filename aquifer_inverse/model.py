"""An aquifer with its sensors, as a Model and an Evolution of the core."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from aquifer_inverse.flow import Aquifer, Flow, Plan, stacked
from aquifer_inverse.properties import to_dofs
from aquifer_inverse.sensitivity import Sensitivity
from aquifer_inverse.sensors import Sensors
from aquifer_inverse.site import Site
from aquifer_inverse.site_response import Reading
from geobayes import Evolution, Gaussian, Layout, Linearization, Part, Stream
from geobayes.arrays import Array
from geobayes.parallel.layout import sum_over
from geobayes.parallel.prolongation import read_rows


@dataclass(frozen=True)
class _Reader:
    """data = direct @ (sites @ starts) + the sum over series of weights @ (sites @ vectors)."""

    plan: Plan
    direct: sparse.csr_array
    weights: list[sparse.csr_array]
    offsets: Array
    site_count: int

    @functools.cached_property
    def readings(self) -> list[list[Reading]]:
        """The weights, by series and source."""
        readings = []
        for (series, served), block in zip(
            self.plan.superposition.series, self.weights, strict=True
        ):
            columns = np.arange(block.shape[1]).reshape(-1, len(served), self.site_count)
            readings.append(
                [Reading(series, block[:, own.ravel()]) for own in columns.swapaxes(0, 1)]
            )
        return readings


class AquiferModel(Evolution):
    """From the parameters of `layout`, which is their prior's, to the sensors' readings.

    Its state is the head without pumping, and then the change that pumping makes in each test.
    """

    def __init__(self, site: Site, sensors: Sensors, layout: Layout) -> None:
        self.aquifer = aquifer = Aquifer(site, layout)
        self.layout, self.data_size = layout, len(sensors.time)
        self.times, self.data_places = sensors.time, sensors.places
        self.site_weights, self._site_of_datum = sensors.weights(site)
        self._sites = self.site_weights[:, aquifer.matrices.dofs]
        self._runs = sensors.runs(site)
        self._offsets = sensors.offsets(site)
        # A run that no datum depends on needs no solves.
        self._carried = np.flatnonzero(self._runs.any(axis=0))
        names = ["head", *(f"change in test {test}" for test in site.tests)]
        parts = [
            Part(names[run], site.elements.size, site.elements.points) for run in self._carried
        ]
        self.state_layout = Layout(parts, self.layout.comm)
        self._reader = functools.lru_cache(maxsize=4)(self._new_reader)

    def predict(self, parameters: Array) -> Array:
        reader = self._reader(None, 0, self.data_size, None)
        return self._read(reader, Flow(self.aquifer, reader.plan, parameters))[1]

    def linearize(self, parameters: Array) -> Linearization:
        reader = self._reader(None, 0, self.data_size, None)
        flow = Flow(self.aquifer, reader.plan, parameters)
        sensitivity = Sensitivity(flow, parameters, self._sites, reader.direct, reader.readings)
        return Linearization(sensitivity.value + reader.offsets, sensitivity.jvp, sensitivity.vjp)

    def initial_state(self, parameters: Array) -> Array:
        return self._run(None, parameters, self._reader(None, 0, 0, 0.0))[0]

    def advance(self, states: Array, parameters: Array, t0: float, t1: float) -> Array:
        return self._run(states, parameters, self._reader(t0, 0, 0, t1))[0]

    def observe(self, states: Array, parameters: Array, data: slice) -> Array:
        return self.forecast(states, parameters, self.times[data.start], data)[1]

    def forecast(
        self, states: Array, parameters: Array, t0: float, data: slice
    ) -> tuple[Array, Array]:
        return self._run(
            states, parameters, self._reader(t0, data.start, data.stop, self.times[data.stop - 1])
        )

    def state_noise(self, field: Gaussian) -> Callable[[Stream, Sequence[int]], Array]:
        """Process noise on the head in each test, from one value or a field on the vertices."""
        matrices, elements = self.aquifer.matrices, self.aquifer.site.elements
        spread = to_dofs(field.layout.parts[0], elements, self.layout.comm)

        def draw(stream: Stream, members: Sequence[int]) -> Array:
            runs = [
                spread.apply(field.deviations(stream.child(f"run {run}"), members)) * (run > 0)
                for run in self._carried
            ]
            return np.hstack([noise * matrices.is_free for noise in runs])

        return draw

    def _run(self, states: Array | None, parameters: Array, reader: _Reader) -> tuple[Array, Array]:
        ends = np.empty((len(parameters), self.state_layout.local_size))
        data = np.empty((len(parameters), reader.direct.shape[0]))
        for row, vector in enumerate(parameters):
            start = None
            if states is not None:
                start = np.zeros((self.aquifer.run_count, self._sites.shape[1]))
                start[self._carried] = states[row].reshape(len(self._carried), -1)
            flow = Flow(self.aquifer, reader.plan, vector, start)
            ends[row], data[row] = self._read(reader, flow, len(self._carried))
        return ends, data

    def _read(self, reader: _Reader, flow: Flow, states: int = 0) -> tuple[Array, Array]:
        """The plan's first probes are states, and the others serve the data."""
        direct, weights = reader.plan.weights
        ends = direct[:states] @ flow.starts
        data = reader.direct @ (flow.starts @ self._sites.T).ravel()
        for vectors, on_states, on_sites in zip(
            flow.expansions(), weights, reader.weights, strict=True
        ):
            ends += np.tensordot(on_states[:states], vectors)
            data += on_sites @ read_rows(self._sites, stacked(vectors)).ravel()
        return ends.ravel(), sum_over(self.layout.comm, data) + reader.offsets

    def _new_reader(
        self, origin: float | None, first: int, stop: int, end: float | None
    ) -> _Reader:
        """For these data, and for the states at the time `end` if there is one."""
        wanted = np.column_stack([self.times, self._runs])[first:stop]
        probes, probe_of_datum = np.unique(wanted, axis=0, return_inverse=True)
        if end is not None:
            states = np.column_stack(
                [np.full(len(self._carried), end), np.eye(self.aquifer.run_count)[self._carried]]
            )
            probes = np.vstack([states, probes])
            probe_of_datum = probe_of_datum + len(states)
        plan = self.aquifer.plan(probes[:, 0], probes[:, 1:], origin)
        site_count, site_of_datum = self._sites.shape[0], self._site_of_datum[first:stop]

        def on_sites(weights: Array) -> sparse.csr_array:
            entries = sparse.csr_array(weights.reshape(len(weights), -1))[probe_of_datum].tocoo()
            places = entries.row, entries.col.astype(int) * site_count + site_of_datum[entries.row]
            return sparse.csr_array(
                (entries.data, places), (stop - first, entries.shape[1] * site_count)
            )

        direct, weights = plan.weights
        return _Reader(
            plan,
            on_sites(direct),
            [on_sites(block) for block in weights],
            self._offsets[first:stop],
            site_count,
        )
