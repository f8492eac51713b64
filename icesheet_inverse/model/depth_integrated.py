"""Depth-integrated flow of a section or a volume, as Models of the core."""

import math
from typing import Any

import basix.ufl
import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes import InputError, Layout, Model, Part
from geobayes.arrays import Array, Indices
from geobayes.fem import NodeMesh, Parameter, SteadyProblem
from geobayes.fem.dofs import components
from geobayes.fem.forms import dof_count
from geobayes.parallel.layout import slice_bounds
from geobayes.parallel.prolongation import Prolongation, selection
from icesheet_inverse import physics
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.boundaries import FIRST_SIDE, column_constraints, facet_tags
from icesheet_inverse.model.column_velocity import VelocityTerms
from icesheet_inverse.model.ends import WaterLevel, outside_load
from icesheet_inverse.model.flow import GLEN_N_CHANGE, LOG_RATE_CHANGE, Equations, Fields, IceFlow
from icesheet_inverse.model.thickness import (
    LOG_THICKNESS_CHANGE,
    LinearInThickness,
    OfLogThickness,
    ScaledByThickness,
    thickening,
)

AFLOAT, PARTLY_GROUNDED, GROUNDED = range(3)  # the tags of cells


class DepthIntegrated(IceFlow):
    """Blatter-Pattyn flow with a fixed profile of shear, solved on the plane of the bed.

    It has the methods of a `Glacier`, and costs far less. Its models are sparse, and may also take
    "log_thickness_change" on `ice.bed`: the logarithm of a factor on the thickness.

    Args:
        ice: A Section or a Volume. Its layers matter only to fields that vary with depth.
        degree: Of the velocity's elements: 1 or 2.
        **keywords: Those of a `Glacier`.
    """

    is_sparse = True

    def __init__(self, ice: IceBody, *, degree: int = 1, **keywords: Any) -> None:
        if degree not in (1, 2):
            raise InputError(f"degree is 1 or 2, not {degree!r}.")
        self.degree = degree
        super().__init__(ice, **keywords)

    @staticmethod
    def unknowns(ice: IceBody) -> int:
        """Of linear elements on this ice, before its conditions."""
        return 2 * ice.footprint.dimension * int(ice.covered.sum())

    def _discretise(self, comm: MPI.Intracomm) -> None:
        ice = self.ice
        self._column_of_vertex = columns = np.flatnonzero(ice.covered)
        self._bed_node_of_vertex = ice.bed.node_of_vertex[columns]
        cells = np.searchsorted(columns, ice.covered_cells)
        self.mesh = mesh = NodeMesh.plain(ice.footprint.points[columns], cells).to_dolfinx(comm)
        self.space = self._space_of(2 * ice.footprint.dimension, self.degree)
        self._field_space = dolfinx.fem.functionspace(mesh, ("Lagrange", 1))
        self._constraints = column_constraints(ice, self.space, columns, self.frozen)
        self.ds = ufl.Measure(
            "ds", mesh, subdomain_data=facet_tags(ice, mesh, ice.vertex_at[columns, 0])
        )
        corners = columns[mesh.geometry.input_global_indices[mesh.geometry.dofmaps[0]]]
        grounded = ice.grounding[corners] > 0
        kinds = grounded.any(axis=1).astype(np.int32) + grounded.all(axis=1)
        tags = dolfinx.mesh.meshtags(mesh, mesh.topology.dim, np.arange(len(kinds)), kinds)
        self.dx = ufl.Measure("dx", mesh, subdomain_data=tags)
        # Gauss's rule through the thickness is exact for a slab, whose integrand is zeta^(n+1).
        nodes, weights = np.polynomial.legendre.leggauss(max(math.ceil(self.glen_n / 2 + 1), 3))
        self._depths, self._weights = ((1 + nodes) / 2).tolist(), (weights / 2).tolist()

    def equations(
        self, drag_factor: ArrayLike = 1.0, base_beta: ArrayLike = 0.0, *, vary_n: bool = False
    ) -> Equations:
        ice, mesh = self.ice, self.mesh
        state = dolfinx.fem.Function(self.space)
        at_columns = ice.surface, ice.thickness, self._pressure[ice.bed.node_of_vertex]
        fields: Fields = {LOG_THICKNESS_CHANGE: self._vector_field(np.column_stack(at_columns))}
        surface, thickness, pressure = fields[LOG_THICKNESS_CHANGE]

        def column(both: ufl.core.expr.Expr) -> physics.Column:
            parts, half = list(both), ice.footprint.dimension
            sliding, shear = ufl.as_vector(parts[:half]), ufl.as_vector(parts[half:])
            return physics.Column(sliding, shear, surface, thickness, self._exponent)

        u, v = column(state), column(ufl.TestFunction(self.space))
        beta = self._whole_beta(fields, drag_factor, base_beta)
        # These two have a component for each depth.
        at_depths = (self._from_body() @ self.log_rate_factor).reshape(len(ice.base), -1)
        fields[LOG_RATE_CHANGE] = log_rate_factor = self._vector_field(at_depths)
        fields[GLEN_N_CHANGE] = n_change = self._vector_field(np.zeros_like(at_depths))
        width, density = self._width(fields), dolfinx.fem.Constant(mesh, float(ice.density))

        mean = 0
        for i, (zeta, weight) in enumerate(zip(self._depths, self._weights, strict=True)):
            viscosity = self._viscosity(log_rate_factor[i], n_change[i] if vary_n else None)
            layer = physics.layer_stress(u, v, zeta, viscosity)
            layer += physics.driving_force(v, zeta, density)
            if width is not None:
                layer += physics.wall_drag(u.at(zeta), v.at(zeta), width, viscosity)
            mean += weight * layer
        # The lowest degree that leaves no mode of the velocity without resistance.
        residual = thickness * mean * self.dx(degree=2 * self.degree)

        traction = physics.column_drag(u, v, physics.at_pressure(self.sliding_law, pressure), beta)
        drag = traction * self.dx(GROUNDED, degree=2 * self.degree)
        if ice.afloat.any():
            is_grounded, degree = self._where_grounded()
            drag += is_grounded * traction * self.dx(PARTLY_GROUNDED, degree=degree)
        residual = sum(self._fronts(v, density), residual + drag)
        return Equations(state, residual, drag, None, fields)

    def _fronts(self, v: physics.Column, ice_density: dolfinx.fem.Constant) -> list[ufl.Form]:
        """The load of water or air, less that of ice at rest, which the driving force includes."""
        ice, normal, loads = self.ice, ufl.FacetNormal(self.mesh), []
        for tag, end in enumerate(ice.ends.values(), FIRST_SIDE):
            if isinstance(end, WaterLevel) or end == "free":
                outside, levels = outside_load(end, ice.surface, float(ice.density))
                density = dolfinx.fem.Constant(self.mesh, float(outside))
                level = self._field(levels, self._column_of_vertex)
                load = 0
                for share, weight in zip(self._depths, self._weights, strict=True):
                    load += weight * physics.face_load(v, share, density, level, normal)
                    load -= weight * physics.face_load(v, share, ice_density, v.surface, normal)
                loads.append(load * self.ds(tag, degree=5))
        return loads

    def _problem(self, equations: Equations) -> SteadyProblem:
        return SteadyProblem(equations.residual, equations.state, self._constraints, "positive")

    def _observation(self, points: Array, axes: Indices) -> sparse.csr_array:
        return VelocityTerms.of(self.ice, self.space, self.glen_n, points, axes).matrix

    def _point_model(
        self, layout: Layout, points: Array, axes: Indices, condense_at: Array | None = None
    ) -> Model:
        if LOG_THICKNESS_CHANGE not in layout.columns:
            return super()._point_model(layout, points, axes)
        # A point keeps its share of the depth. The vertical velocity there follows the slopes.
        ice, terms = self.ice, VelocityTerms.of(self.ice, self.space, self.glen_n, points, axes)
        by_thickness = terms.by_thickness + terms.by_surface * (1 - ice.base_share)
        return ScaledByThickness(
            OfLogThickness(self._full_model(layout, terms.of_state)[0]),
            LinearInThickness(ice, layout, terms.factors, by_thickness),
            terms.sums,
        )

    def _parameter(self, part: Part, function: dolfinx.fem.Function) -> Parameter:
        if part.name == LOG_THICKNESS_CHANGE:
            # It moves the surface by a share, the thickness wholly, and the pressure not at all.
            shares = np.outer(1 - self.ice.base_share, [1, 0, 0]) + np.array([0, 1, 0])
            changes = thickening(self.ice, 1 if part.size == 1 else self.ice.bed.size)
            rows = changes[np.arange(len(shares)).repeat(3)]
            return self._vector_parameter(
                part.name, function, sparse.diags_array(shares.ravel()) @ rows
            )
        if part.name not in (LOG_RATE_CHANGE, GLEN_N_CHANGE) or part.size == 1:
            return super()._parameter(part, function)
        if self.ice.is_within(part):
            return self._vector_parameter(part.name, function, self._from_body())
        nodes = self.ice.bed.node_of_vertex.repeat(len(self._depths))
        return self._vector_parameter(part.name, function, selection(nodes, self.ice.bed.size))

    def _from_body(self) -> sparse.csr_array:
        """From a field at the body's nodes to each column's value at each depth in turn."""
        ice = self.ice
        below, share = np.divmod((1 - np.array(self._depths)) * ice.layers, 1)
        nodes = ice.body.node_of_vertex[ice.vertex_at]
        lower, upper = (
            selection(nodes[:, below.astype(int) + step].ravel(), ice.body.size) for step in (0, 1)
        )
        return lower + sparse.diags_array(np.tile(share, len(nodes))) @ (upper - lower)

    def _space_of(self, count: int, degree: int) -> dolfinx.fem.FunctionSpace:
        """Mixed, since DOLFINx assembles no matrix between vector spaces of different lengths."""
        scalar = basix.ufl.element("Lagrange", self.mesh.basix_cell(), degree)
        return dolfinx.fem.functionspace(self.mesh, basix.ufl.mixed_element([scalar] * count))

    def _vector_field(self, rows: Array) -> dolfinx.fem.Function:
        """Piecewise linear, from a row of components for each column."""
        space = self._space_of(rows.shape[1], 1)
        function = dolfinx.fem.Function(space)
        function.x.array[:] = rows.ravel()[self._entries(space)]
        return function

    def _vector_parameter(
        self, name: str, function: dolfinx.fem.Function, matrix: sparse.csr_array
    ) -> Parameter:
        """`matrix` takes its values to the components of each column in turn."""
        size, comm = matrix.shape[1], self.mesh.comm
        rows = matrix[self._entries(function.function_space)]
        spread = Prolongation(rows, slice_bounds(size, comm.size), comm)
        return Parameter(Part(name, size), function, spread, function.x.array.copy())

    def _entries(self, space: dolfinx.fem.FunctionSpace) -> Indices:
        """Where each dof of a vector field is, among the components of each column in turn."""
        geometry, scalars = self.mesh.geometry, components(space)
        columns = self._column_of_vertex[geometry.input_global_indices[geometry.dofmaps[0]]]
        entries = np.empty(dof_count(space), int)
        for number, scalar in enumerate(scalars):
            entries[scalar.dofmap.list] = len(scalars) * columns + number
        return entries

    def _keywords(self) -> dict[str, Any]:
        return super()._keywords() | {"degree": self.degree}
