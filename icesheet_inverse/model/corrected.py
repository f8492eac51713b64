"""Stokes flow at a fraction of its cost: depth-integrated flow, plus their difference.

    u = depth-integrated(ice) + [Stokes - depth-integrated](the same ice on a coarser mesh)

The coarse mesh misses the same detail in both its terms, so their difference is far more accurate
than either.
"""

import copy
from collections.abc import Callable, Mapping, Sequence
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


class Corrected(DepthIntegrated):
    """Depth-integrated flow on quadratic elements, plus Stokes's difference from that.

    Args:
        ice: A Section or a Volume.
        coarse: The same ice, on the mesh where Stokes's equations are solved.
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
        self._pair: Sequence[IceFlow] = (
            Glacier(coarse, **shared),
            DepthIntegrated(coarse, degree=2, **shared),
        )

    def _of_body(self) -> sparse.csr_array:
        return averaging(self.ice.body, self.coarse.body)

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | {"coarse": self.coarse}

    def _point_model(
        self, layout: Layout, points: Array, axes: Indices, condense_at: Array | None = None
    ) -> Model:
        first = super()._point_model(layout, points, axes)
        if not self._pair:
            return first
        matrices = {part.name: self._to_coarse(part) for part in layout.parts}
        coarse = Layout([Part(name, m.shape[0]) for name, m in matrices.items()], layout.comm)
        moved, kept = self._onto_coarse(points)
        stokes, shallow = (flow._point_model(coarse, moved, axes[kept]) for flow in self._pair)
        return _Sum(first, stokes, shallow, matrices, kept)

    def first_term(self) -> DepthIntegrated:
        """For models without Stokes's difference, which share this flow's solvers."""
        other = copy.copy(self)
        other._pair = ()
        return other

    def velocity_solver(
        self, points: Array, drag_coefficient: ArrayLike | None, beta: ArrayLike | None
    ) -> Callable[[], Array]:
        first = super().velocity_solver(points, drag_coefficient, beta)
        moved, kept = self._onto_coarse(points)
        averaged = [
            None if field is None else self._of_bed @ np.broadcast_to(field, self.ice.bed.size)
            for field in (drag_coefficient, beta)
        ]
        stokes, shallow = (flow.velocity_solver(moved, *averaged) for flow in self._pair)

        def solve() -> Array:
            velocity = first()
            velocity[kept] += stokes() - shallow()
            return velocity

        return solve

    def _to_coarse(self, part: Part) -> sparse.csr_array:
        if part.size == 1:
            return sparse.eye_array(1, format="csr")
        return self._of_body() if self.ice.is_within(part) else self._of_bed

    def _onto_coarse(self, points: Array) -> tuple[Array, Mask]:
        """Those that it has near them, moved there. A coarse outline may lack a narrow branch."""
        moved, bed = self.ice.onto(self.coarse, points), self.coarse.bed
        reach = bed.measures(bed.cells).max() ** (1 / bed.dimension)
        kept = np.linalg.norm((moved - points)[:, :-1], axis=1) < reach
        if self.coarse.thickness.min() == 0:
            kept &= self.coarse.has_ice(moved[:, :-1])
        return moved[kept], kept


class _Sum(Model):
    """`first`, plus `stokes` less `shallow` at its `kept` outputs.

    `matrices` take each part of the parameters to the mesh of those two.
    """

    def __init__(
        self,
        first: Model,
        stokes: Model,
        shallow: Model,
        matrices: Mapping[str, sparse.csr_array],
        kept: Mask,
    ) -> None:
        self._first, self._pair, self._kept = first, (stokes, shallow), kept
        self.layout, self.data_size, comm = first.layout, first.data_size, first.layout.comm
        self._coarse = stokes.layout
        self._averages = {
            name: Prolongation(
                matrix[own_slice(matrix.shape[0], comm)],
                slice_bounds(matrix.shape[1], comm.size),
                comm,
            )
            for name, matrix in matrices.items()
        }

    def predict(self, parameters: Array) -> Array:
        stokes, shallow = (model.predict(self._averaged(parameters)) for model in self._pair)
        return self._added(self._first.predict(parameters), stokes - shallow)

    def linearize(self, parameters: Array) -> Linearization:
        first = self._first.linearize(parameters)
        stokes, shallow = (model.linearize(self._averaged(parameters)) for model in self._pair)

        def jvp(block: Array) -> Array:
            changes = self._averaged(block)
            return self._added(first.jvp(block), stokes.jvp(changes) - shallow.jvp(changes))

        def vjp(block: Array) -> Array:
            weights = block[:, self._kept]
            parts = self._coarse.split(stokes.vjp(weights) - shallow.vjp(weights))
            pulled = {name: self._averages[name].transpose(rows) for name, rows in parts.items()}
            return first.vjp(block) + self.layout.join(pulled)

        return Linearization(self._added(first.value, stokes.value - shallow.value), jvp, vjp)

    def _averaged(self, block: Array) -> Array:
        parts = self.layout.split(block)
        return self._coarse.join({n: m.apply(parts[n]) for n, m in self._averages.items()})

    def _added(self, values: Array, difference: Array) -> Array:
        values = values.copy()
        values[..., self._kept] += difference
        return values
