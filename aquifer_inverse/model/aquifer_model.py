"""An aquifer with its sensors, as a Model and an Evolution of the core."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.method import Method
from aquifer_inverse.model.parameters import spread_of
from aquifer_inverse.model.sensors import Observation, Sensors
from aquifer_inverse.model.series.matrices import Matrices
from aquifer_inverse.model.series.method import SeriesMethod
from aquifer_inverse.model.site import Site
from aquifer_inverse.model.stepping import SteppingMethod
from geobayes import Evolution, Gaussian, Layout, Linearization, Part, Stream
from geobayes.arrays import Array
from geobayes.model import SparseJacobian
from geobayes.parallel.layout import own_slice


class AquiferModel(Evolution):
    """From an aquifer's parameters to its sensors' readings, in m or, for a river, in m^3/d.

    Its state is the head without pumping, and then the change that pumping makes in each test.
    A residual that is linear and constant in time is solved by Chebyshev series, and any other by
    a `fem.TransientProblem`.

    Args:
        site: The aquifer, with its mesh, wells and boundaries.
        sensors: Where and when it is read.
        layout: The prior's. A part is "log_" and a property's name, or "recharge", "initial_head"
            or "leakage_head". With "_change" after it, it is a departure from the site's value.
        fast_path: False takes steps in time, even where the series would do.
        typical: Parameters to fit those steps to, such as the prior's mean. With none, they are
            fitted to zeros, and to diffusion at any diffusivity.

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
        self.layout, self.aquifer, self._typical = layout, Aquifer(site, layout), typical
        self._matrices = Matrices.of(self.aquifer) if fast_path else None
        self.has_fast_path = self._matrices is not None
        self.is_sparse = site.steady and not self.aquifer.has_uncertain_far_field
        self._observe(sensors)

    def observing(self, sensors: Sensors) -> AquiferModel:
        """The same aquifer, read by these other `sensors`. The two share matrices and solvers."""
        if sensors is self._sensors:
            return self
        other = copy.copy(self)
        other._observe(sensors)
        return other

    def predict(self, parameters: Array) -> Array:
        return self.method.predict(parameters) + self.observation.offsets

    def linearize(self, parameters: Array) -> Linearization:
        inner, parameters = self.method.linearize(parameters), parameters.copy()

        def matrices() -> SparseJacobian:
            # The series hold no such matrices, so they come from the general path.
            of_residual = inner.matrices or self._stepping().linearize(parameters).matrices
            assert of_residual is not None
            return of_residual()

        value = inner.value + self.observation.offsets
        return replace(inner, value=value, matrices=matrices if self.is_sparse else None)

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

    def state_noise(self, field: Gaussian) -> Callable[[Stream, Sequence[int]], Array]:
        """Process noise on the head in each test, for `FilterSettings`.

        `field` is the law of what the head gains in a day, in m: one value, or one a vertex.
        """
        site, comm = self.aquifer.site, self.layout.comm
        dofs = np.arange(site.elements.size)[own_slice(site.elements.size, comm)]
        part = replace(field.layout.parts[0], name="initial_head")
        spread = spread_of(part, site, np.empty(0, int), dofs, comm)
        is_free = ~self.aquifer.forcing.is_fixed[dofs]

        def draw(stream: Stream, members: Sequence[int]) -> Array:
            runs = [
                spread.apply(field.deviations(stream.child(f"run {run}"), members)) * (run > 0)
                for run in self.method.carried
            ]
            return np.hstack([noise * is_free for noise in runs])

        return draw

    def _observe(self, sensors: Sensors) -> None:
        aquifer, site = self.aquifer, self.aquifer.site
        self._sensors, self.observation = sensors, Observation.of(sensors, aquifer)
        self.times, self.data_places, self.data_size = (
            sensors.time,
            sensors.places,
            len(sensors.time),
        )
        self._stepping = functools.cache(
            functools.partial(SteppingMethod, aquifer, self.observation, self._typical)
        )
        self.method: Method = (
            SeriesMethod(self._matrices, self.observation) if self._matrices else self._stepping()
        )
        names = ["head", *(f"change in test {test}" for test in site.tests)]
        size, points = site.elements.size, site.elements.points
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
        return ends, readings + offsets
