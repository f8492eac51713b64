"""The conditions on velocity at the base and the ends, and the tags of their facets."""

import dolfinx
import numpy as np
from mpi4py import MPI

from geobayes.fem.constraints import Constraints
from geobayes.fem.dofs import at_dofs, component_of_dofs, components
from icesheet_inverse.ends import Speed
from icesheet_inverse.section import Section

BASE, UPSTREAM, DOWNSTREAM, SURFACE = 1, 2, 3, 4


def facet_tags(section: Section, mesh: dolfinx.mesh.Mesh) -> dolfinx.mesh.MeshTags:
    mesh.topology.create_connectivity(1, 2)
    facets = dolfinx.mesh.exterior_facet_indices(mesh.topology)
    vertices = mesh.geometry.input_global_indices[
        dolfinx.mesh.entities_to_geometry(mesh, 1, facets)
    ]
    column, level = section.column_and_level[vertices].max(axis=1).T
    is_vertical = np.ptp(section.column_and_level[vertices, 0], axis=1) == 0
    tags = np.select([level == 0, ~is_vertical, column == 0], [BASE, SURFACE, UPSTREAM], DOWNSTREAM)
    return dolfinx.mesh.meshtags(mesh, 1, facets, tags.astype(np.int32))


class VelocityConditions:
    """Builds `constraints`. Each array has an entry for each of this rank's dofs of u_x."""

    def __init__(
        self, section: Section, space: dolfinx.fem.FunctionSpace, glen_n: float, frozen: bool
    ) -> None:
        self._section, self._comm = section, space.mesh.comm
        horizontal, vertical = (scalar.dofmap.list for scalar in components(space)[:2])
        self._ux, first = np.unique(horizontal, return_index=True)
        self._uz = vertical.ravel()[first]
        # Counted in half cells, because quadratic elements have dofs between the vertices.
        grid = section.column_and_level[space.mesh.geometry.input_global_indices]
        halves = np.rint(2 * at_dofs(space, grid.astype(float))).astype(int)
        self._column, self._level = halves[self._ux].T
        self.base_dofs = np.flatnonzero((halves[:, 1] == 0) & (component_of_dofs(space) < 2))

        self.constraints = Constraints(space)
        if section.periodic:
            shift = (section.x[-1] - section.x[0], section.base[-1] - section.base[0])
            self.constraints.periodic(0, shift)
        self._hold_base(frozen)
        for end, side in zip(section.ends, (0, -1), strict=True):
            column = -side * 2 * (len(section.x) - 1)
            if end == "divide":
                self.constraints.fix(self._ux[self._column == column])
            elif isinstance(end, Speed):
                self._impose_speed(end.speed, column, side, glen_n)

    def _hold_base(self, frozen: bool) -> None:
        """No ice passes through the base. Grounded ice that is frozen does not slide either."""
        section, on_base = self._section, self._level == 0
        afloat = section.afloat[self._column // 2] | section.afloat[(self._column + 1) // 2]
        self.constraints.fix(self._ux[on_base & ~afloat & frozen])
        masters = self.constraints.numbers[self._ux[on_base]]
        self.constraints.tie(self._uz[on_base], masters, section.base_slope[self._column[on_base]])

    def _impose_speed(self, speed: float, column: int, side: int, glen_n: float) -> None:
        """u_x = u_b + (speed - u_b) (1 - (depth / thickness)^(n + 1)), along the layers.

        That is the profile of shallow ice. The sliding speed u_b stays unknown, so the end follows
        whatever drag the bed has.
        """
        section, numbers = self._section, self.constraints.numbers
        on_end = self._column == column
        corner = numbers[self._ux[on_end & (self._level == 0)]]
        sliding = self._comm.allreduce(corner.max(initial=-1), op=MPI.MAX)
        above = on_end & (self._level > 0)
        height = self._level[above] / (2 * section.layers)
        sliding_share = (1 - height) ** (glen_n + 1)
        self.constraints.tie(self._ux[above], sliding, sliding_share, (1 - sliding_share) * speed)
        thickening = (np.diff(section.thickness) / np.diff(section.x))[side]
        layer_slope = section.base_slope[side] + height * thickening
        self.constraints.tie(self._uz[above], numbers[self._ux[above]], layer_slope)
