"""From velocities at points to what sensors and predictions read."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from geobayes import Linearization, Model
from geobayes.arrays import Array, Indices
from geobayes.parallel.layout import own_slice, sum_over
from icesheet_inverse.section import Section
from icesheet_inverse.survey import Sensors

_NODES, _WEIGHTS = (values / 2 for values in np.polynomial.legendre.leggauss(3))


@dataclass(frozen=True)
class Quadrature:
    """output = weights @ (the velocity component at each point * exp(at_bed @ beta))."""

    points: Array
    axis: Indices
    weights: sparse.csr_array
    at_bed: sparse.csr_array  # empty rows, but for the points of a mean basal drag

    @classmethod
    def of(cls, section: Section, sensors: Sensors) -> "Quadrature":
        (plain,) = np.nonzero(~np.isin(sensors.quantity, ("flux", "basal_drag")))
        pieces = [
            (
                section.on_surface(sensors.x[plain]),
                plain,
                np.ones(len(plain)),
                np.zeros(len(plain), bool),
            )
        ]
        for row in np.flatnonzero(sensors.quantity == "flux"):
            base, surface = (
                np.interp(sensors.x[row], section.x, z) for z in (section.base, section.surface)
            )
            z, weights = _gauss(np.linspace(base, surface, section.layers + 1))
            pieces.append(
                (
                    np.column_stack([np.full(len(z), sensors.x[row]), z]),
                    np.full(len(z), row),
                    weights,
                    np.zeros(len(z), bool),
                )
            )
        for row in np.flatnonzero(sensors.quantity == "basal_drag"):
            first = sensors.x[row]
            last = section.x[-1] if sensors.x_end is None else sensors.x_end[row]
            x, weights = _gauss(np.unique(np.clip(section.x, first, last)))
            stretch = np.hypot(1, section.base_slope[2 * np.searchsorted(section.x, x) - 1])
            weights *= (
                np.interp(x, section.x, ~section.afloat) * stretch / (last - first) / 1000
            )  # kPa
            pieces.append(
                (
                    np.column_stack([x, np.interp(x, section.x, section.base)]),
                    np.full(len(x), row),
                    weights,
                    np.ones(len(x), bool),
                )
            )
        points, rows, weights, on_bed = map(np.concatenate, zip(*pieces, strict=True))

        (index,) = np.nonzero(on_bed)
        facet, share = np.divmod(
            np.interp(points[index, 0], section.x, np.arange(len(section.x))), 1
        )
        nodes = section.bed.node_of_vertex[facet.astype(int)[:, None] + np.arange(2)]
        entries = np.column_stack([1 - share, share]).ravel(), (index.repeat(2), nodes.ravel())
        return cls(
            points,
            (sensors.quantity[rows] == "vz").astype(int),
            sparse.csr_array((weights, (rows, np.arange(len(rows)))), (len(sensors.x), len(rows))),
            sparse.csr_array(entries, (len(rows), section.bed.size)),
        )


def _gauss(cuts: Array) -> tuple[Array, Array]:
    widths = np.diff(cuts)[:, None]
    return (cuts[:-1, None] + widths * (0.5 + _NODES)).ravel(), (widths * _WEIGHTS).ravel()


class Readout(Model):
    """Applies a quadrature to a model of its velocities. A speed is read without its sign."""

    def __init__(self, velocities: Model, quadrature: Quadrature, sensors: Sensors) -> None:
        self.layout = velocities.layout
        self.data_size = len(sensors.x)
        self.data_places = np.asarray(sensors.x, float)[:, None]
        self._velocities = velocities
        self._weights = quadrature.weights
        self._is_speed = sensors.quantity == "speed"
        beta = next(part for part in self.layout.parts if part.name == "beta")
        at_bed = (
            quadrature.at_bed
            if beta.size > 1
            else sparse.csr_array(quadrature.at_bed.sum(axis=1)[:, None])
        )
        self._at_bed = at_bed[:, own_slice(beta.size, self.layout.comm)]

    def __call__(self, block: Array) -> Array:
        values = (self._velocities(block) * np.exp(self._beta_at_points(block))) @ self._weights.T
        return np.where(self._is_speed, np.abs(values), values)

    def predict(self, parameters: Array) -> Array:
        return self(parameters[None])[0]

    def linearize(self, parameters: Array) -> Linearization:
        inner = self._velocities.linearize(parameters)
        factor = np.exp(self._beta_at_points(parameters))
        signs = np.where(self._is_speed & (self._weights @ inner.value < 0), -1.0, 1.0)
        weights = sparse.csr_array(signs[:, None] * self._weights * factor)

        def jvp(block: Array) -> Array:
            return (inner.jvp(block) + inner.value * self._beta_at_points(block)) @ weights.T

        def vjp(block: Array) -> Array:
            at_points = block @ weights
            pulled = inner.vjp(at_points)
            pulled[:, self.layout.columns["beta"]] += (at_points * inner.value) @ self._at_bed
            return pulled

        return Linearization(weights @ inner.value, jvp, vjp)

    def _beta_at_points(self, block: Array) -> Array:
        return sum_over(self.layout.comm, (self._at_bed @ self.layout.split(block)["beta"].T).T)
