"""From velocities at points to what sensors and predictions read."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from geobayes import Model
from geobayes.arrays import Array, Indices
from geobayes.parallel.prolongation import selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.quadrature import Quadrature
from icesheet_inverse.model.reading import Parts, Reading, Slopes
from icesheet_inverse.model.sensors import Sensors
from icesheet_inverse.model.thickness import (
    LOG_THICKNESS_CHANGE,
    LinearInThickness,
    ScaledByThickness,
)

BETA = "beta"  # the name of the sliding law's parameter

# From arrays of speed and beta to the drag over the speed, and then its slopes in those two.
type Coefficient = Callable[[Array, Array], Array]


def reading(
    velocities: Model, ice: IceBody, sensors: Sensors, quadrature: Quadrature, law: Coefficient
) -> Model:
    """The model of the sensors, from that of the velocities at the points of their quadrature."""
    if quadrature.drag_points.size:
        velocities = _BasalDrag(velocities, ice, quadrature, law)
    if quadrature.sliding_points.size:
        velocities = _Speeds(velocities, quadrature.sliding_points)
    if quadrature.gate_points.size and LOG_THICKNESS_CHANGE in velocities.layout.columns:
        velocities = _through_gates(velocities, ice, quadrature)
    return _Observation(velocities, ice, quadrature, sensors)


def _through_gates(velocities: Model, ice: IceBody, quadrature: Quadrature) -> Model:
    """A gate's weights are those of the given thickness, so its velocities carry the change."""
    gates, count = quadrature.gate_points, velocities.data_size
    to_gates = ice.footprint.interpolation(quadrature.points[gates, :-1])
    relative = sparse.diags_array(1 / np.maximum(to_gates @ ice.thickness, 1e-9)) @ to_gates
    matrix = selection(gates, count).T @ relative
    factors = LinearInThickness(ice, velocities.layout, np.ones(count), matrix)
    return ScaledByThickness(velocities, factors, sparse.eye_array(count, format="csr"))


class _BasalDrag(Reading):
    """Turns the velocities at a quadrature's `drag_points` into drags, in Pa: c(|u|, beta) u."""

    def __init__(
        self, inner: Model, ice: IceBody, quadrature: Quadrature, coefficient: Coefficient
    ) -> None:
        super().__init__(inner, inner.data_size, uses_parameters=True)
        self._coefficient, self._outputs = coefficient, quadrature.drag_points
        size = next(part.size for part in self.layout.parts if part.name == BETA)
        entries = ice.bed.node_of_vertex % size  # a single value serves every column
        self._of_beta = ice.footprint.interpolation(quadrature.drag_places) @ selection(
            entries, size
        )

    def _apply(self, values: Array, parts: Parts) -> Array:
        speed = np.linalg.norm(values[:, self._outputs], axis=1)
        c = self._coefficient(speed, parts[BETA] @ self._of_beta.T)[0]
        values[:, self._outputs] *= c[:, None]
        return values

    def _slopes(self, values: Array, parts: Parts) -> Slopes:
        outputs, u = self._outputs, values[self._outputs]
        speed, of_speed = _lengths(values, outputs)
        c, by_speed, by_beta = self._coefficient(speed, self._of_beta @ parts[BETA])
        scale = np.ones(len(values))
        scale[outputs] = c
        matrix = (
            sparse.diags_array(scale) + _vectors(by_speed * u, outputs, len(values)).T @ of_speed
        )
        return matrix, {BETA: _vectors(by_beta * u, outputs, len(values)).T @ self._of_beta}


class _Speeds(Reading):
    """The first row of `outputs` gets the lengths of the vectors in its columns."""

    def __init__(self, inner: Model, outputs: Indices) -> None:
        super().__init__(inner, inner.data_size)
        self._outputs = outputs

    def _apply(self, values: Array, parts: Parts) -> Array:
        values[:, self._outputs[0]] = np.linalg.norm(values[:, self._outputs], axis=1)
        return values

    def _slopes(self, values: Array, parts: Parts) -> Slopes:
        kept = np.ones(len(values))
        kept[self._outputs[0]] = 0.0
        of_speed = selection(self._outputs[0], len(values)).T @ _lengths(values, self._outputs)[1]
        return sparse.diags_array(kept) + of_speed, {}


class _Observation(Reading):
    """Applies the weights of a Quadrature to a model of its points. A speed is a length."""

    def __init__(
        self, inner: Model, ice: IceBody, quadrature: Quadrature, sensors: Sensors
    ) -> None:
        varies = LOG_THICKNESS_CHANGE in inner.layout.columns
        super().__init__(inner, len(sensors.x), uses_parameters=varies)
        self.data_places = sensors.places
        self._weights = quadrature.weights
        self._given = given = quadrature.of_thickness @ ice.thickness
        self._of_thickness = (
            LinearInThickness(ice, self.layout, given, quadrature.of_thickness) if varies else None
        )
        lengths = ["speed"] if sensors.y is None else ["speed", "basal_drag"]
        self._is_length = np.isin(sensors.quantity, lengths)
        self._is_length[list(sensors.paths)] = True

    def _apply(self, values: Array, parts: Parts) -> Array:
        along, across = self._sums(values, parts)
        along[:, self._is_length] = np.hypot(along[:, self._is_length], across[:, self._is_length])
        return along

    def _slopes(self, values: Array, parts: Parts) -> Slopes:
        along, across = self._sums(values, parts)
        angle, rows = np.arctan2(across, along) * self._is_length, np.arange(2 * self.data_size)
        heading = np.array([np.cos(angle), np.sin(angle)])
        by_sums = _vectors(heading, rows.reshape(2, -1), len(rows))
        if self._of_thickness is None:
            return by_sums @ self._weights, {}
        by_thickness = by_sums @ self._of_thickness.slope(parts)
        return by_sums @ self._weights, {LOG_THICKNESS_CHANGE: by_thickness}

    def _sums(self, at_points: Array, parts: Parts) -> list[Array]:
        of_ice = self._of_thickness(parts) if self._of_thickness else self._given
        return np.split((self._weights @ at_points.T).T + of_ice, 2, axis=-1)


def _vectors(components: Array, outputs: Indices, size: int) -> sparse.csr_array:
    """A row for each column of `components`, with those at that column of `outputs`."""
    rows = np.tile(np.arange(outputs.shape[1]), len(outputs))
    return sparse.csr_array((components.ravel(), (rows, outputs.ravel())), (outputs.shape[1], size))


def _lengths(values: Array, outputs: Indices) -> tuple[Array, sparse.csr_array]:
    """Of the vectors in the columns of `outputs`; and their derivative by the values."""
    lengths = np.linalg.norm(values[outputs], axis=0)
    return lengths, _vectors(values[outputs] / np.maximum(lengths, 1e-300), outputs, len(values))
