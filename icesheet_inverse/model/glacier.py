"""Stokes flow through a section or a volume, as Models of the core."""

import functools

import basix.ufl
import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike
from scipy import sparse

from geobayes import Layout, Linearization, Model, Part
from geobayes.arrays import Array, Indices
from geobayes.fem import CondensedModel, Parameter, SteadyProblem, observe_points
from geobayes.fem.dofs import at_dofs, component_of_dofs
from geobayes.fem.parameter import input_vertex_of_dofs
from geobayes.fem.saddle import Stokes
from icesheet_inverse import physics
from icesheet_inverse.model.boundaries import BASE, FIRST_SIDE, VelocityConditions, facet_tags
from icesheet_inverse.model.ends import outside_load
from icesheet_inverse.model.flow import GLEN_N_CHANGE, LOG_RATE_CHANGE, Equations, Fields, IceFlow
from icesheet_inverse.model.observation import BETA
from icesheet_inverse.model.pointwise import Pointwise
from icesheet_inverse.model.stokes_shape import AboutItsShape, Rebuilt
from icesheet_inverse.model.thickness import LOG_THICKNESS_CHANGE

# With more unknowns on the bed, a dense solve costs more than the sparse one that it replaces.
MAX_CONDENSED = 2000
MIN_ROWS_TO_CONDENSE = 10


class Glacier(IceFlow):
    """Stokes flow of a body of ice, on Taylor-Hood elements.

    Args:
        ice: A Section or a Volume.
        glen_n: The flow law's exponent n.
        rate_factor: Its A, in Pa^-n / a: a number, or one for each node of `ice.body`.
        sliding_law: The drag in Pa, as a UFL function of the sliding speed and beta. See
            `physics.linear_sliding`. It may also take an `effective_pressure`.
        effective_pressure: In Pa: a number, or one for each node of `ice.bed`. By default, the
            weight of the ice less the sea's pressure.
        flow_law: The viscosity in Pa a, as a UFL function of the strain rate, ln A and n. See
            `physics.glen_flow`.
        frozen: Whether grounded ice sticks to its bed.
        comm: The ranks that share the mesh.
    """

    _reshaped: "tuple[Array, Glacier] | None" = None

    def _discretise(self, comm: MPI.Intracomm) -> None:
        ice = self.ice
        viscosity, typical = Pointwise(self.flow_law, 3), self.log_rate_factor.mean()
        self.mesh = ice.body.to_dolfinx(comm)
        cell = self.mesh.basix_cell()
        velocity = basix.ufl.element("Lagrange", cell, self.degree, shape=(self.dimension,))
        linear = basix.ufl.element("Lagrange", cell, 1)
        self.space = dolfinx.fem.functionspace(
            self.mesh, basix.ufl.mixed_element([velocity, linear])
        )
        self._field_space = dolfinx.fem.functionspace(self.mesh, linear)
        self.conditions = VelocityConditions(
            ice, self.space, lambda rate: viscosity(rate, typical, self.glen_n)[0], self.frozen
        )
        self.ds = ufl.Measure("ds", self.mesh, subdomain_data=facet_tags(ice, self.mesh))
        column, level = ice.column_and_level.T
        self._bed_node_of_vertex = np.where(level == 0, ice.bed.node_of_vertex[column], -1)
        self._column_of_vertex = column

    def equations(
        self, drag_factor: ArrayLike = 1.0, base_beta: ArrayLike = 0.0, *, vary_n: bool = False
    ) -> Equations:
        ice, mesh = self.ice, self.mesh
        state = dolfinx.fem.Function(self.space)
        (u, p) = ufl.split(state)
        (v, q) = ufl.TestFunctions(self.space)
        normal = ufl.FacetNormal(mesh)
        z = ufl.SpatialCoordinate(mesh)[self.dimension - 1]

        n_change = dolfinx.fem.Function(self._field_space)
        log_rate_factor = self._field(self.log_rate_factor, ice.body.node_of_vertex)
        fields: Fields = {}
        beta = self._whole_beta(fields, drag_factor, base_beta)
        fields |= {LOG_RATE_CHANGE: log_rate_factor, GLEN_N_CHANGE: n_change}
        viscosity = self._viscosity(log_rate_factor, n_change if vary_n else None)
        eta = viscosity(physics.effective_strain_rate(u))
        body = physics.internal_stress(u, p, v, eta) + physics.incompressibility(u, q)
        if (width := self._width(fields)) is not None:
            body += physics.wall_drag(u, v, width, viscosity)
        residual = (
            body + physics.weight(v, dolfinx.fem.Constant(mesh, float(ice.density)))
        ) * ufl.dx(degree=4)
        residual += physics.sealed_base(u, p, v, q, normal) * self.ds(BASE, degree=7)

        law = physics.at_pressure(
            self.sliding_law, self._field(self._pressure, self._bed_node_of_vertex)
        )
        is_grounded, degree = self._where_grounded()
        drag = is_grounded * physics.basal_drag(u, v, normal, law, beta)
        drag *= self.ds(BASE, degree=degree)

        for tag, end in enumerate(ice.ends.values(), FIRST_SIDE):
            density, levels = outside_load(end, ice.surface, float(ice.density))
            level = self._field(levels, ice.column_and_level[:, 0])
            load = physics.hydrostatic_load(
                v, dolfinx.fem.Constant(mesh, density), level, z, normal
            )
            # Many points, because the water line falls inside a facet.
            residual += load * self.ds(tag, degree=21)
        return Equations(state, residual + drag, drag, eta, fields)

    def _observation(self, points: Array, axes: Indices) -> sparse.csr_array:
        return observe_points(self.space, points, axes)

    def _point_model(
        self, layout: Layout, points: Array, axes: Indices, condense_at: Array | None = None
    ) -> Model:
        if LOG_THICKNESS_CHANGE in layout.columns:
            return Rebuilt(
                layout, len(points), functools.partial(self._shaped, layout, points, axes)
            )
        full, equations = self._full_model(layout, self._observation(points, axes))
        across = self.dimension - 1
        is_small = across * 2**across * self.ice.bed.size <= MAX_CONDENSED
        if condense_at is None or not (full.problem.is_linear and is_small):
            return full
        condensed = CondensedModel(full, equations.drag, self.conditions.base_dofs, condense_at)
        return _SharedRheology(condensed) if len(layout.parts) > 1 else condensed

    def _shaped(self, layout: Layout, points: Array, axes: Indices, log_factors: Array) -> Model:
        """On the ice of this thickness. The last such ice is kept, with its solution."""
        if self._reshaped is None or not np.array_equal(self._reshaped[0], log_factors):
            self._reshaped = None  # frees its factors
            self._reshaped = log_factors.copy(), self.with_thickness(log_factors)
        other = self._reshaped[1]
        rest = Layout([p for p in layout.parts if p.name != LOG_THICKNESS_CHANGE], layout.comm)
        model = other._full_model(rest, other._observation(self.ice.onto(other.ice, points), axes))
        return AboutItsShape(model[0], layout, other.ice, other.conditions)

    def _problem(self, equations: Equations) -> SteadyProblem:
        ice, conditions = self.ice, self.conditions
        # Starting from the weight of the ice leaves a Krylov method only the flow to find.
        column, level = ice.column_and_level[self.mesh.geometry.input_global_indices].T
        depth = at_dofs(self.space, (ice.thickness[column] * (1 - level / ice.layers))[:, None])
        is_pressure = component_of_dofs(self.space) == self.dimension
        return SteadyProblem(
            equations.residual,
            equations.state,
            conditions.constraints,
            "symmetric",
            start=ice.density * physics.GRAVITY * depth[:, 0] * is_pressure,
            stokes=Stokes(equations.viscosity, conditions.line_of_dofs, 2 * ice.layers + 1),
        )

    def _parameter(self, part: Part, function: dolfinx.fem.Function) -> Parameter:
        if part.name == BETA or part.size == 1 or not self.ice.is_within(part):
            return super()._parameter(part, function)
        entries = self.ice.body.node_of_vertex[input_vertex_of_dofs(self._field_space)]
        return Parameter.from_entries(Part(part.name, self.ice.body.size), function, entries)


class _SharedRheology(Model):
    """A linear model that condenses itself for a long run of solves in which only beta differs."""

    def __init__(self, condensed: CondensedModel) -> None:
        self.layout = condensed.layout
        self.data_size = condensed.data_size
        self._condensed = condensed
        self._rheology: Array | float = np.inf  # that of the last solves
        self._run = 0  # how many those were

    def __call__(self, block: Array) -> Array:
        others = np.delete(block, self.layout.columns[BETA], axis=1)
        if len(block) == 0 or self.layout.largest(others - others[0]) > 0:
            return self._condensed.full(block)
        if self.layout.largest(others[0] - self._rheology) > 0:
            self._rheology, self._run = others[0], 0
            self._condensed.move_reference(block[0])
        self._run += len(block)
        return (self._condensed if self._run >= MIN_ROWS_TO_CONDENSE else self._condensed.full)(
            block
        )

    def predict(self, parameters: Array) -> Array:
        return self(parameters[None])[0]

    def linearize(self, parameters: Array) -> Linearization:
        return self._condensed.full.linearize(parameters)
