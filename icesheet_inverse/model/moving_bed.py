"""A glacier whose bed elevation is uncertain."""

from collections.abc import Callable

import numpy as np

from geobayes import Layout, Linearization, Model
from geobayes.arrays import Array
from geobayes.model import by_differences
from icesheet_inverse.model.body import IceBody

BED_CHANGE = "bed_change"  # the name of the parameter: how far the bed lies above the flowline's
THINNEST = 0.1  # the share of its thickness that a column keeps, however high the bed


class MovingBed(Model):
    """Makes a new mesh for each bed, so it has no adjoint. It serves approximation error.

    `solve` gets the moved ice, and the layout and the values of the other parameters.
    """

    has_adjoint = False

    def __init__(
        self,
        ice: IceBody,
        layout: Layout,
        data_size: int,
        solve: Callable[[IceBody, Layout, Array], Array],
    ) -> None:
        self.layout, self.data_size, self._ice, self._solve = layout, data_size, ice, solve
        self._bed, self._others = (
            Layout(
                [part for part in layout.parts if (part.name == BED_CHANGE) == is_bed], layout.comm
            )
            for is_bed in (True, False)
        )

    def predict(self, parameters: Array) -> Array:
        ice, parts = self._ice, self.layout.split(parameters)
        at_nodes = np.broadcast_to(self._bed.gather(parts[BED_CHANGE]), ice.bed.size)
        rise = at_nodes[ice.bed.node_of_vertex]
        rise = np.minimum(rise, (1 - THINNEST) * ice.thickness) * (ice.thickness > 0)  # a tip stays
        return self._solve(ice.thinned(rise), self._others, self._others.join(parts))

    def linearize(self, parameters: Array) -> Linearization:
        return by_differences(self, parameters)
