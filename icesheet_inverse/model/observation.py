"""From velocities at points to what sensors and predictions read."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from geobayes import Linearization, Model
from geobayes.arrays import Array
from geobayes.parallel.layout import own_slice, sum_over
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.sensors import Sensors

BETA = "beta"  # the name of the sliding law's parameter


class _Reading(Model):
    """A function of another model's outputs. Subclasses give it, and its chain rule."""

    def __init__(self, inner: Model, data_size: int) -> None:
        self._inner, self.layout, self.data_size = inner, inner.layout, data_size

    def predict(self, parameters: Array) -> Array:
        return self(parameters[None])[0]

    def linearize(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize(parameters), parameters)

    def linearize_roughly(self, parameters: Array) -> Linearization:
        return self._chain(self._inner.linearize_roughly(parameters), parameters)

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        raise NotImplementedError


class BasalDrag(_Reading):
    """Turns a model's last outputs from velocities into drags, in Pa: c(|u|, beta) u.

    Those outputs are at the bed below `places`, one axis after another. `coefficient` is c.
    """

    def __init__(
        self,
        inner: Model,
        ice: IceBody,
        places: Array,
        coefficient: Callable[[Array, Array], Array],
    ) -> None:
        super().__init__(inner, inner.data_size)
        self._coefficient = coefficient
        self._outputs = np.arange(-ice.body.dimension * len(places), 0).reshape(-1, len(places))
        size = next(part.size for part in self.layout.parts if part.name == BETA)
        entries = ice.bed.node_of_vertex % size  # a single value serves every column
        at_places = ice.footprint.interpolation(places) @ selection(entries, size)
        self._at_places = at_places[:, own_slice(size, self.layout.comm)]

    def __call__(self, block: Array) -> Array:
        values = self._inner(block)
        speed = np.linalg.norm(values[:, self._outputs], axis=1, keepdims=True)
        values[:, self._outputs] *= self._coefficient(speed, self._beta(block))[0]
        return values

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        outputs, u = self._outputs, inner.value[self._outputs]
        speed = np.linalg.norm(u, axis=0)
        c, by_speed, by_beta = self._coefficient(speed, self._beta(parameters[None])[0])
        by_u = by_speed * u / np.maximum(speed, 1e-300)

        def jvp(block: Array) -> Array:
            changes = inner.jvp(block)
            du = changes[:, outputs]
            dc = (by_u * du).sum(axis=1, keepdims=True) + by_beta * self._beta(block)
            changes[:, outputs] = c * du + dc * u
            return changes

        def vjp(block: Array) -> Array:
            on_c, on_inner = (u * block[:, outputs]).sum(axis=1), block.copy()
            on_inner[:, outputs] = c * block[:, outputs] + on_c[:, None] * by_u
            pulled = inner.vjp(on_inner)
            pulled[:, self.layout.columns[BETA]] += (on_c * by_beta) @ self._at_places
            return pulled

        value = inner.value.copy()
        value[outputs] *= c
        return Linearization(value, jvp, vjp, inner.is_rough)

    def _beta(self, block: Array) -> Array:
        own = self._at_places @ self.layout.split(block)[BETA].T
        return sum_over(self.layout.comm, own.T)[:, None]


class Observation(_Reading):
    """Applies the weights of a Quadrature to a model of its points. A speed is a length."""

    def __init__(self, inner: Model, weights: sparse.csr_array, sensors: Sensors) -> None:
        super().__init__(inner, len(sensors.x))
        self.data_places = sensors.places
        self._weights, self._transpose = weights, weights.T
        lengths = ["speed"] if sensors.y is None else ["speed", "basal_drag"]
        self._is_length = np.isin(sensors.quantity, lengths)

    def __call__(self, block: Array) -> Array:
        along, across = self._sums(self._inner(block))
        along[:, self._is_length] = np.hypot(along[:, self._is_length], across[:, self._is_length])
        return along

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        along, across = self._sums(inner.value)
        angle = np.arctan2(across, along) * self._is_length
        cos, sin = np.cos(angle), np.sin(angle)

        def jvp(block: Array) -> Array:
            along, across = self._sums(inner.jvp(block))
            return cos * along + sin * across

        def vjp(block: Array) -> Array:
            return inner.vjp((self._transpose @ np.hstack([cos * block, sin * block]).T).T)

        return Linearization(cos * along + sin * across, jvp, vjp, inner.is_rough)

    def _sums(self, at_points: Array) -> list[Array]:
        return np.split((self._weights @ at_points.T).T, 2, axis=-1)
