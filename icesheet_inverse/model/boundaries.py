"""The conditions on velocity at the base and the sides, and the tags of their facets."""

from collections.abc import Callable

import basix
import dolfinx
import numpy as np
from mpi4py import MPI

from geobayes.arrays import Array, Indices, Mask
from geobayes.fem.constraints import Constraints
from geobayes.fem.dofs import components
from geobayes.fem.forms import dof_count
from geobayes.mesh.domain import edge_keys
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.ends import Speed, Velocity
from icesheet_inverse.model.pointwise import shearing
from icesheet_inverse.physics import GRAVITY

BASE, SURFACE, FIRST_SIDE = 1, 2, 3  # the sides follow in the order of IceBody.ends
# Where divides meet at over this angle, they form a corner, in which the ice cannot move.
CORNER = np.radians(30)
MIN_STRESS = 1e3  # Pa; a level cut takes the profile of ice under this driving stress


def facet_tags(
    ice: IceBody, mesh: dolfinx.mesh.Mesh, body_vertices: Indices | None = None
) -> dolfinx.mesh.MeshTags:
    """For a mesh of the body; or for another, with the body's vertex at each of its own."""
    dimension = mesh.topology.dim - 1
    mesh.topology.create_connectivity(dimension, dimension + 1)
    facets = dolfinx.mesh.exterior_facet_indices(mesh.topology)
    corners = dolfinx.mesh.entities_to_geometry(mesh, dimension, facets)
    vertices = mesh.geometry.input_global_indices[corners]
    if body_vertices is not None:
        vertices = body_vertices[vertices]
    tags = np.where(ice.on_base(vertices), BASE, SURFACE)
    for tag, name in enumerate(ice.ends, FIRST_SIDE):
        tags[ice.on_side(name, vertices)] = tag
    return dolfinx.mesh.meshtags(mesh, dimension, facets, tags.astype(np.int32))


def nodes_of(scalars: list[dolfinx.fem.FunctionSpace]) -> tuple[Indices, Indices]:
    """For each of this rank's nodes: its dof in each of these spaces, and a pair of vertices.

    A node of a linear or a quadratic element lies midway between two, or on one taken twice.
    """
    mesh, count = scalars[0].mesh, scalars[0].dofmap.list.shape[1]
    dofs = np.column_stack([scalar.dofmap.list.ravel() for scalar in scalars])
    first = np.unique(dofs[:, 0], return_index=True)[1]
    corners, edges = basix.topology(mesh.basix_cell())[:2]
    cells = mesh.geometry.input_global_indices[mesh.geometry.dofmaps[0]]
    pairs = ([corner * 2 for corner in corners] + edges)[:count]
    return dofs[first], cells[:, pairs].reshape(-1, 2)[first]


def hold_divides(constraints: Constraints, ice: IceBody, columns: Indices, dofs: Indices) -> None:
    """u . n = 0, for the mean normal n of the facets that meet at a node.

    Each node has a row of the two `columns` that it lies between, and of its horizontal `dofs`.
    """
    if len(ice.divides) == 0:
        return
    footprint, facets = ice.footprint, ice.divides
    matrices = footprint.onto_normals(facets)
    sums = footprint.sum_around(columns, facets, matrices.reshape(len(facets), -1))
    dofs, sums = dofs[sums.any(axis=1)], sums[sums.any(axis=1)]
    sizes, directions = np.linalg.eigh(sums.reshape(-1, *matrices.shape[1:]))
    is_held = sizes[:, 0] > np.tan(CORNER / 2) ** 2 * sizes[:, -1]  # as is a flowline's end
    constraints.fix(dofs[is_held].ravel())

    # Elsewhere the component that is most nearly normal follows the other one.
    normals = directions[~is_held, :, -1]
    order = np.argsort(np.abs(normals), axis=1)
    dofs, normals = (np.take_along_axis(a, order, axis=1) for a in (dofs[~is_held], normals))
    masters = constraints.numbers[dofs[:, 0]]
    constraints.tie(dofs[:, -1], masters, -normals[:, 0] / normals[:, -1])


class VelocityConditions:
    """Builds `constraints`. Each array has a row for each of this rank's velocity nodes.

    `viscosity` gives that of the ice at an array of strain rates.
    """

    def __init__(
        self,
        ice: IceBody,
        space: dolfinx.fem.FunctionSpace,
        viscosity: Callable[[Array], Array],
        frozen: bool,
    ) -> None:
        self._ice, self._viscosity, mesh = ice, viscosity, space.mesh
        dofs, self._vertices = nodes_of(components(space)[:-1])
        self._horizontal, self._vertical = dofs[:, :-1], dofs[:, -1]
        self._columns = ice.column_and_level[self._vertices, 0]
        self._on_base = ice.on_base(self._vertices)
        self.base_dofs = np.sort(dofs[self._on_base].ravel())
        self.base_nodes = self._columns[self._on_base], dofs[self._on_base]

        lines = edge_keys(ice.bed.node_of_vertex[self._columns])
        all_lines = np.unique(np.concatenate(mesh.comm.allgather(np.unique(lines))))
        self.line_of_dofs = np.full(dof_count(space), -1)
        self.line_of_dofs[dofs] = np.searchsorted(all_lines, lines)[:, None]

        # The first condition on a dof holds, which settles the edges where two sides meet.
        self.constraints = Constraints(space)
        for axis, names in ice.footprint.seams.items():
            low, high = (ice.base_points[ice.footprint.side(name)[0]] for name in names)
            self.constraints.periodic(axis, high - low)
        self._hold_base(frozen)
        for name, end in ice.ends.items():
            if end == "wall":
                self.constraints.fix(dofs[ice.on_side(name, self._vertices)].ravel())
        hold_divides(self.constraints, ice, self._columns, self._horizontal)
        for name, end in ice.ends.items():
            if isinstance(end, Speed | Velocity):
                self._impose_velocity(end, name)

    def _follow(self, nodes: Mask, slopes: Array) -> None:
        """u_z = slope . (u_x, u_y), so that no ice crosses a sheet with these slopes."""
        masters = self.constraints.numbers[self._horizontal[nodes]]
        self.constraints.tie(self._vertical[nodes], masters, slopes)

    def _hold_base(self, frozen: bool) -> None:
        """No ice passes through the base. Grounded ice that is frozen does not slide either."""
        ice, on_base = self._ice, self._on_base
        grounded = ~ice.afloat[self._columns].any(axis=1)
        self.constraints.fix(self._horizontal[on_base & grounded & frozen].ravel())
        self._follow(on_base, ice.slopes(ice.base, self._columns[on_base]))

    def _impose_velocity(self, end: Speed | Velocity, name: str) -> None:
        """u = u_surface + (u_b - u_surface) f(depth), along the layers.

        f is the profile of shallow ice. The sliding velocity u_b stays unknown, so the side
        follows whatever drag the bed has.
        """
        ice, comm = self._ice, self.constraints.space.mesh.comm
        on_side = ice.on_side(name, self._vertices)
        foot, above = on_side & self._on_base, on_side & ~self._on_base
        columns = self._columns[above]
        thickness = ice.thickness[columns].mean(axis=1)
        z = ice.body.points[self._vertices[above], -1]
        share = np.minimum((z - ice.base[columns]).mean(axis=1) / thickness, 1.0)
        base, thickening = (ice.slopes(values, columns) for values in (ice.base, ice.thickness))
        driving = ice.density * GRAVITY * thickness * np.linalg.norm(base + thickening, axis=1)
        stresses = np.maximum(driving, MIN_STRESS) * [1 - share, np.ones(len(share))]
        sliding_share = np.divide(*shearing(self._viscosity, stresses))

        # The foot of a node's line may be on another rank.
        side, lines = ice.footprint.side(name), edge_keys(self._columns)
        all_lines = np.unique(np.concatenate(comm.allgather(lines[foot])))
        line = np.searchsorted(all_lines, lines)
        for axis, given in enumerate(end.components):
            sliding = np.full(len(all_lines), -1)
            sliding[line[foot]] = self.constraints.numbers[self._horizontal[foot, axis]]
            comm.Allreduce(MPI.IN_PLACE, sliding, op=MPI.MAX)
            at_surface = np.broadcast_to(given, len(side))[np.searchsorted(side, columns)]
            self.constraints.tie(
                self._horizontal[above, axis],
                sliding[line[above]],
                sliding_share,
                (1 - sliding_share) * at_surface.mean(axis=1),
            )
        self._follow(above, base + share[:, None] * thickening)


def column_constraints(
    ice: IceBody, space: dolfinx.fem.FunctionSpace, column_of_vertex: Indices, frozen: bool
) -> Constraints:
    """The same conditions for depth-integrated flow, whose components are u_b and then u_s."""
    dofs, pairs = nodes_of(components(space))
    (sliding, shear), columns = np.hsplit(dofs, 2), column_of_vertex[pairs]
    feet, footprint = ice.vertex_at[columns, 0], ice.footprint
    constraints = Constraints(space)
    for axis, names in footprint.seams.items():
        low, high = (footprint.points[footprint.side(name)[0]] for name in names)
        constraints.periodic(axis, high - low)
    constraints.fix(sliding[~ice.afloat[columns].any(axis=1) & frozen].ravel())
    constraints.fix(shear[(ice.thickness[columns] == 0).all(axis=1)].ravel())
    for name, end in ice.ends.items():
        if end == "wall":
            constraints.fix(dofs[ice.on_side(name, feet)].ravel())
    for horizontal in (sliding, shear):
        hold_divides(constraints, ice, columns, horizontal)
    for name, end in ice.ends.items():
        if isinstance(end, Speed | Velocity):
            side, on_side = footprint.side(name), ice.on_side(name, feet)
            for axis, given in enumerate(end.components):
                at_ends = np.broadcast_to(given, len(side))[np.searchsorted(side, columns[on_side])]
                masters = constraints.numbers[sliding[on_side, axis]]
                constraints.tie(shear[on_side, axis], masters, -1.0, at_ends.mean(axis=1))
    return constraints
