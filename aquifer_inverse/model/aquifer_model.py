"""An aquifer with its sensors, as a Model and an Evolution of the core."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.method import Method
from aquifer_inverse.model.observation import Observation, conductance_rows
from aquifer_inverse.model.parameters import rows_of
from aquifer_inverse.model.recording import Recording
from aquifer_inverse.model.sensors import Sensors
from aquifer_inverse.model.series.matrices import Matrices
from aquifer_inverse.model.series.method import SeriesMethod
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stepping import SteppingMethod
from aquifer_inverse.model.sublayers import fitted_to
from geobayes import Evolution, Gaussian, Layout, Linearization, Part, Stream
from geobayes.arrays import Array
from geobayes.model import SparseJacobian
from geobayes.parallel.layout import own_slice, slice_bounds, sum_over
from geobayes.parallel.prolongation import Prolongation


class AquiferModel(Evolution):
    """From an aquifer's parameters to its sensors' readings, in m or, for a river, in m^3/d.

    Its state is the head without pumping, and then the change that pumping makes in each test.
    A residual that is linear and constant in time is solved by Chebyshev series, and any other by
    a `fem.TransientProblem`.

    Args:
        site: The aquifer, with its mesh, wells and boundaries.
        sensors: Where and when it is read.
        layout: The prior's. A part is "log_" and a property's name, or "recharge", "evaporation",
            "initial_head" or "leakage_head". With "[NAME]" after it, it is one layer's. With
            "_change" after that, it is a departure from the site's value. "skin" and
            "log_casing_radius" have a value for each well with a radius, and "log_conductance" for
            each river and drain.
        fast_path: False takes steps in time, even where the series would do.
        typical: Parameters to fit those steps to, such as the prior's mean. With none, they are
            fitted to zeros, and to diffusion at any diffusivity. A true water table or a drain
            needs none: its steps follow from the schedules and the readings.

    Attributes:
        has_fast_path: Whether the series are used.
    """

    def __init__(
        self,
        site: Site,
        sensors: Sensors,
        layout: Layout,
        *,
        fast_path: bool = True,
        typical: Array | None = None,
    ) -> None:
        sensors.check_values(site)
        site = fitted_to(site, sensors, layout.columns)
        self.layout, self.aquifer, self._typical = layout, Aquifer(site, layout), typical
        self._is_planned = fast_path and not (site.is_linear or site.terms)
        self._matrices = Matrices.of(self.aquifer) if fast_path else None
        self.has_fast_path = self._matrices is not None
        self._recording: Recording | None = None
        self._observe(sensors)

    def observing(self, sensors: Sensors) -> AquiferModel:
        """The same aquifer, read by these other `sensors`. The two share matrices and solvers."""
        if sensors is self.sensors:
            return self
        other = copy.copy(self)
        other._observe(sensors)
        return other

    def recorded(self, parameters: Array, times: Array, end: float) -> AquiferModel:
        """A model that has solved these `parameters` once, up to the last of these `times`.

        It gives their data and their history from that, at any sensors. Between its own steps it
        interpolates, but one ends at the time `end`. The series need no such help.
        """
        other = copy.copy(self)
        if isinstance(self.method, SteppingMethod):
            times = np.append(times[times > 0], self.times)
            other._recording = self.method.record(parameters, times, np.array([end]))
        return other

    def predict(self, parameters: Array) -> Array:
        kept = self._kept(parameters)
        data = kept.read(self.observation) if kept else self.method.predict(parameters)
        return self._factors(parameters) * (data + self.observation.offsets)

    def linearize(self, parameters: Array) -> Linearization:
        inner, parameters = self.method.linearize(parameters), parameters.copy()

        def matrices() -> SparseJacobian:
            # The series hold no such matrices, so they come from the general path.
            of_residual = inner.matrices or self._stepping().linearize(parameters).matrices
            assert of_residual is not None
            return of_residual()

        value = inner.value + self.observation.offsets
        if (rows := self._conductances) is None:
            return replace(inner, value=value, matrices=matrices if self.is_sparse else None)
        factors, comm = self._factors(parameters), self.layout.comm
        return Linearization(
            factors * value,
            jvp=lambda block: factors * (inner.jvp(block) + value * sum_over(comm, block @ rows.T)),
            vjp=lambda block: inner.vjp(factors * block) + (factors * value * block) @ rows,
        )

    def initial_state(self, parameters: Array) -> Array:
        states = [self.method.initial_state(vector) for vector in parameters]
        return np.reshape(states, (len(parameters), self.state_layout.local_size))

    def advance(self, states: Array, parameters: Array, t0: float, t1: float) -> Array:
        return self._advance(states, parameters, t0, t1, slice(0, 0))[0]

    def observe(self, states: Array, parameters: Array, data: slice) -> Array:
        return self.forecast(states, parameters, self.times[data.start], data)[1]

    def forecast(
        self, states: Array, parameters: Array, t0: float, data: slice
    ) -> tuple[Array, Array]:
        return self._advance(states, parameters, t0, self.times[data.stop - 1], data)

    def history(self, parameters: Array, times: Array) -> tuple[Array, list[Iterator[float]]]:
        """As `Method.history`, for `times` in d, but with whole states by time, run and dof."""
        kept, size = self._kept(parameters), self.aquifer.stack.size
        rows, moments = kept.history(times) if kept else self.method.history(parameters, times)
        whole = Layout([Part("head", size)], self.layout.comm).gather(rows)
        return whole.reshape(-1, self.aquifer.run_count, size), moments

    def state_noise(self, field: Gaussian) -> Callable[[Stream, Sequence[int]], Array]:
        """Process noise on the head in each test, for `FilterSettings`.

        `field` is the law of what the head gains in a day, in m: one value, or one a vertex.
        """
        stack, comm = self.aquifer.stack, self.layout.comm
        site, part = stack.site, replace(field.layout.parts[0], name="initial_head")
        first, *rest = map(stack.from_layer, range(len(site.layer_names)))
        free = stack.ties @ sparse.diags_array(1.0 * ~self.aquifer.forcing.is_fixed)
        rows = sparse.csr_array(free)[own_slice(stack.size, comm)] @ sum(rest, first)
        rows = rows @ rows_of(part, site, np.arange(site.elements.size))
        spread = Prolongation(rows, slice_bounds(part.size, comm.size), comm)

        def draw(stream: Stream, members: Sequence[int]) -> Array:
            runs = [
                spread.apply(field.deviations(stream.child(f"run {run}"), members)) * (run > 0)
                for run in self.method.carried
            ]
            return np.hstack(runs)

        return draw

    def _observe(self, sensors: Sensors) -> None:
        aquifer, site = self.aquifer, self.aquifer.site
        self.sensors, self.observation = sensors, Observation.of(sensors, aquifer)
        self.times = self.observation.times
        self.data_places = np.where(sensors.river[:, None] < 0, sensors.places, np.nan)
        self.data_size, self._conductances = len(self.times), conductance_rows(sensors, aquifer)
        is_local = self._conductances is None and not (self.observation.integrals or site.radial)
        self.is_sparse = site.steady and is_local and not aquifer.has_uncertain_far_field
        self._stepping = functools.cache(
            functools.partial(
                SteppingMethod, aquifer, self.observation, self._typical, self._is_planned
            )
        )
        self.method: Method = (
            SeriesMethod(self._matrices, self.observation) if self._matrices else self._stepping()
        )
        names = ["head", *(f"change in test {test}" for test in site.tests)]
        size, points = aquifer.stack.size, aquifer.stack.points
        parts = [Part(names[run], size, points) for run in self.method.carried]
        self.state_layout = Layout(parts, self.layout.comm)

    def _advance(
        self, states: Array, parameters: Array, t0: float, t1: float, data: slice
    ) -> tuple[Array, Array]:
        ends, offsets = np.empty_like(states), self.observation.offsets[data]
        readings = np.empty((len(states), len(offsets)))
        for row, vector in enumerate(parameters):
            state = states[row].reshape(len(self.method.carried), -1)
            end, readings[row] = self.method.advance(state, vector, t0, t1, data)
            ends[row] = end.ravel()
            readings[row] = (readings[row] + offsets) * self._factors(vector)[data]
        return ends, readings

    def _kept(self, parameters: Array) -> Recording | None:
        kept = self._recording
        return kept if kept and kept.parameters is parameters else None

    def _factors(self, parameters: Array) -> Array:
        """By which uncertain conductances multiply the data."""
        if self._conductances is None:
            return np.ones(self.data_size)
        return np.exp(sum_over(self.layout.comm, self._conductances @ parameters))
