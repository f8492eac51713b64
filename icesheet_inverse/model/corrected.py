"""Stokes flow at a fraction of its cost: depth-integrated flow, plus their difference.

    u = depth-integrated(ice) + [Stokes - depth-integrated](the same ice on a coarser mesh)

The coarse mesh misses the same detail in both its terms, so their difference is far more accurate
than either. Where the thickness is a parameter, the coarse ice is rebuilt for each value of it. The
difference then has no derivative by the thickness, and the first term's stands for the whole.
"""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes import Layout, Linearization, Model, Part
from geobayes.arrays import Array, Indices, Mask
from geobayes.mesh.transfer import averaging
from geobayes.parallel.layout import own_slice, slice_bounds
from geobayes.parallel.prolongation import Prolongation
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.depth_integrated import DepthIntegrated
from icesheet_inverse.model.flow import IceFlow
from icesheet_inverse.model.glacier import Glacier
from icesheet_inverse.model.thickness import LOG_THICKNESS_CHANGE

_SIGNS = (1.0, -1.0)  # of Stokes flow, and of depth-integrated flow


class Corrected(DepthIntegrated):
    """Depth-integrated flow on quadratic elements, plus Stokes's difference from that.

    Args:
        ice: A Section or a Volume.
        coarse: The same ice, on the mesh where Stokes's equations are solved. It may be `ice`.
        **keywords: Those of a `Glacier`. Fields are given on `ice`.
    """

    def __init__(self, ice: IceBody, coarse: IceBody, **keywords: Any) -> None:
        super().__init__(ice, **keywords | {"degree": 2})
        self.coarse, self._of_bed = coarse, averaging(ice.bed, coarse.bed)
        shared = IceFlow._keywords(self) | {"frozen": self.frozen, "comm": self.mesh.comm}
        varies = np.ptp(self.log_rate_factor) > 0
        logs = self._of_body() @ self.log_rate_factor if varies else self.log_rate_factor[0]
        shared["rate_factor"] = np.exp(logs)
        if self._given_pressure is not None:
            shared["effective_pressure"] = self._of_bed @ self._pressure
        self._given: Sequence[IceFlow] = (
            Glacier(coarse, **shared),
            DepthIntegrated(coarse, degree=2, **shared),
        )
        self._thickness = np.empty(0)
        self._pair: Sequence[IceFlow] = self._given

    def _of_body(self) -> sparse.csr_array:
        return averaging(self.ice.body, self.coarse.body)

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | {"coarse": self.coarse}

    def _point_model(
        self, layout: Layout, points: Array, axes: Indices, condense_at: Array | None = None
    ) -> Model:
        first = super()._point_model(layout, points, axes)
        return _Sum(first, self, points, axes) if self._given else first

    def first_term(self) -> DepthIntegrated:
        """For models without Stokes's difference, which share this flow's solvers."""
        other = copy.copy(self)
        other._given = other._pair = ()
        return other

    def velocity_solver(
        self, points: Array, drag_coefficient: ArrayLike | None, beta: ArrayLike | None
    ) -> Callable[[], Array]:
        first = super().velocity_solver(points, drag_coefficient, beta)
        moved, kept = _onto(self.coarse, self.ice, points)
        averaged = [
            None if field is None else self._of_bed @ np.broadcast_to(field, self.ice.bed.size)
            for field in (drag_coefficient, beta)
        ]
        stokes, shallow = (flow.velocity_solver(moved, *averaged) for flow in self._given)

        def solve() -> Array:
            velocity = first()
            velocity[kept] += stokes() - shallow()
            return velocity

        return solve

    def to_coarse(self, part: Part) -> sparse.csr_array:
        """From a part of the parameters, to the same on the coarse ice."""
        if part.size == 1:
            return sparse.eye_array(1, format="csr")
        return self._of_body() if self.ice.is_within(part) else self._of_bed

    def coarse_flows(self, log_thickness: Array | None) -> Sequence[IceFlow]:
        """Stokes's and the depth-integrated one, with this parameter at the nodes of the bed."""
        if log_thickness is None:
            return self._given
        if not np.array_equal(log_thickness, self._thickness):
            factors = self._of_bed @ np.exp(np.broadcast_to(log_thickness, self.ice.bed.size))
            self._pair = ()  # frees their factors
            self._pair = [flow.with_thickness(np.log(factors)) for flow in self._given]
            self._thickness = log_thickness.copy()
        return self._pair


class _Sum(Model):
    """The `first` term at some points, plus the coarse difference there."""

    def __init__(self, first: Model, flow: Corrected, points: Array, axes: Indices) -> None:
        self._first, self._flow, self._points, self._axes = first, flow, points, axes
        self.layout, self.data_size, comm = first.layout, first.data_size, first.layout.comm
        self._averages: dict[str, Prolongation] = {}
        parts = []
        for part in self.layout.parts:
            if part.name != LOG_THICKNESS_CHANGE:
                matrix = flow.to_coarse(part)
                rows = matrix[own_slice(matrix.shape[0], comm)]
                bounds = slice_bounds(part.size, comm.size)
                self._averages[part.name] = Prolongation(rows, bounds, comm)
                parts.append(Part(part.name, matrix.shape[0]))
        self._coarse = Layout(parts, comm)
        self._made: tuple[Sequence[IceFlow], list[Model], Mask] | None = None

    def predict(self, parameters: Array) -> Array:
        values, (models, kept) = self._first.predict(parameters), self._terms(parameters)
        for sign, model in zip(_SIGNS, models, strict=True):
            values[kept] += sign * model.predict(self._averaged(parameters))
        return values

    def linearize(self, parameters: Array) -> Linearization:
        first, (models, kept) = self._first.linearize(parameters), self._terms(parameters)
        stokes, shallow = (model.linearize(self._averaged(parameters)) for model in models)

        def added(values: Array, difference: Array) -> Array:
            values = values.copy()
            values[..., kept] += difference
            return values

        def jvp(block: Array) -> Array:
            changes = self._averaged(block)
            return added(first.jvp(block), stokes.jvp(changes) - shallow.jvp(changes))

        def vjp(block: Array) -> Array:
            pulled, weights = first.vjp(block), block[:, kept]
            for name, rows in self._coarse.split(
                stokes.vjp(weights) - shallow.vjp(weights)
            ).items():
                pulled[:, self.layout.columns[name]] += self._averages[name].transpose(rows)
            return pulled

        return Linearization(added(first.value, stokes.value - shallow.value), jvp, vjp)

    def _averaged(self, block: Array) -> Array:
        parts = self.layout.split(block)
        return self._coarse.join({n: m.apply(parts[n]) for n, m in self._averages.items()})

    def _terms(self, parameters: Array) -> tuple[list[Model], Mask]:
        """The two coarse models, and the points that they have."""
        thickness = self.layout.whole_parts(parameters).get(LOG_THICKNESS_CHANGE)
        flows = self._flow.coarse_flows(thickness)
        if self._made is None or self._made[0] is not flows:
            points, kept = _onto(flows[0].ice, self._flow.ice, self._points)
            models = [flow._point_model(self._coarse, points, self._axes[kept]) for flow in flows]
            self._made = flows, models, kept
        return self._made[1:]


def _onto(target: IceBody, source: IceBody, points: Array) -> tuple[Array, Mask]:
    """The nearest points of `target` at the same share of the depth; and which have one."""
    places, place = np.unique(points[:, :-1], axis=0, return_inverse=True)
    base, thickness = (
        source.footprint.interpolation(places) @ np.c_[source.base, source.thickness]
    ).T
    height = ((points[:, -1] - base[place]) / np.maximum(thickness[place], 1e-300)).clip(0, 1)
    to_places = target.footprint.interpolation(places)
    nearest = to_places @ target.footprint.points
    base, thickness = (to_places @ np.c_[target.base, target.thickness]).T
    # A coarse outline may lack a narrow branch, which then gets no correction.
    reach = target.bed.measures(target.bed.cells).max() ** (1 / target.bed.dimension)
    kept = ((np.linalg.norm(nearest - places, axis=1) < reach) & (thickness > 1e-6))[place]
    moved = np.column_stack([nearest[place], base[place] + height * thickness[place]])
    return moved[kept], kept
