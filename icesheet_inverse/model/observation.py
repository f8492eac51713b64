"""From velocities at points to what sensors and predictions read."""

from collections.abc import Callable

import numpy as np

from geobayes import Linearization, Model
from geobayes.arrays import Array, Indices
from geobayes.parallel.layout import own_slice, sum_over
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.quadrature import Quadrature
from icesheet_inverse.model.sensors import Sensors

BETA = "beta"  # the name of the sliding law's parameter

# From arrays of speed and beta to the drag over the speed, and then its slopes in those two.
type Coefficient = Callable[[Array, Array], Array]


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


def reading(
    velocities: Model, ice: IceBody, sensors: Sensors, quadrature: Quadrature, law: Coefficient
) -> Model:
    """The model of the sensors, from that of the velocities at the points of their quadrature."""
    if quadrature.drag_points.size:
        velocities = _BasalDrag(velocities, ice, quadrature, law)
    if quadrature.sliding_points.size:
        velocities = _Speeds(velocities, quadrature.sliding_points)
    return _Observation(velocities, quadrature, sensors)


class _BasalDrag(_Reading):
    """Turns the velocities at a quadrature's `drag_points` into drags, in Pa: c(|u|, beta) u."""

    def __init__(
        self, inner: Model, ice: IceBody, quadrature: Quadrature, coefficient: Coefficient
    ) -> None:
        super().__init__(inner, inner.data_size)
        self._coefficient, self._outputs = coefficient, quadrature.drag_points
        size = next(part.size for part in self.layout.parts if part.name == BETA)
        entries = ice.bed.node_of_vertex % size  # a single value serves every column
        at_places = ice.footprint.interpolation(quadrature.drag_places) @ selection(entries, size)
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


class _Speeds(_Reading):
    """The first row of `outputs` gets the lengths of the vectors in its columns."""

    def __init__(self, inner: Model, outputs: Indices) -> None:
        super().__init__(inner, inner.data_size)
        self._outputs = outputs

    def __call__(self, block: Array) -> Array:
        values = self._inner(block)
        values[:, self._outputs[0]] = np.linalg.norm(values[:, self._outputs], axis=1)
        return values

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        outputs, value = self._outputs, inner.value.copy()
        value[outputs[0]] = np.linalg.norm(inner.value[outputs], axis=0)
        heading = inner.value[outputs] / np.maximum(value[outputs[0]], 1e-300)

        def jvp(block: Array) -> Array:
            changes = inner.jvp(block)
            changes[:, outputs[0]] = (heading * changes[:, outputs]).sum(axis=1)
            return changes

        def vjp(block: Array) -> Array:
            on_inner = block.copy()
            on_inner[:, outputs[0]] = 0.0
            on_inner[:, outputs] += heading * block[:, outputs[:1]]
            return inner.vjp(on_inner)

        return Linearization(value, jvp, vjp, inner.is_rough)


class _Observation(_Reading):
    """Applies the weights of a Quadrature to a model of its points. A speed is a length."""

    def __init__(self, inner: Model, quadrature: Quadrature, sensors: Sensors) -> None:
        super().__init__(inner, len(sensors.x))
        self.data_places = sensors.places
        self._weights, self._transpose = quadrature.weights, quadrature.weights.T
        self._constants = quadrature.constants
        lengths = ["speed"] if sensors.y is None else ["speed", "basal_drag"]
        self._is_length = np.isin(sensors.quantity, lengths)
        self._is_length[list(sensors.paths)] = True

    def __call__(self, block: Array) -> Array:
        along, across = self._sums(self._inner(block), self._constants)
        along[:, self._is_length] = np.hypot(along[:, self._is_length], across[:, self._is_length])
        return along

    def _chain(self, inner: Linearization, parameters: Array) -> Linearization:
        along, across = self._sums(inner.value, self._constants)
        angle = np.arctan2(across, along) * self._is_length
        cos, sin = np.cos(angle), np.sin(angle)

        def jvp(block: Array) -> Array:
            along, across = self._sums(inner.jvp(block))
            return cos * along + sin * across

        def vjp(block: Array) -> Array:
            return inner.vjp((self._transpose @ np.hstack([cos * block, sin * block]).T).T)

        return Linearization(cos * along + sin * across, jvp, vjp, inner.is_rough)

    def _sums(self, at_points: Array, constants: Array | float = 0.0) -> list[Array]:
        return np.split((self._weights @ at_points.T).T + constants, 2, axis=-1)
