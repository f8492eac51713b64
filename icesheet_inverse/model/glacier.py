"""Stokes flow through a section or a volume, as Models of the core."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import basix.ufl
import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from ufl.core.expr import Expr

from geobayes import FunctionModel, Gaussian, InputError, Layout, Linearization, Model, Part
from geobayes.arrays import Array, Indices
from geobayes.fem import CondensedModel, Parameter, ResidualModel, SteadyProblem, observe_points
from geobayes.fem.dofs import at_dofs, component_of_dofs
from geobayes.fem.parameter import input_vertex_of_dofs
from geobayes.fem.saddle import Stokes
from icesheet_inverse import physics
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.boundaries import BASE, FIRST_SIDE, VelocityConditions, facet_tags
from icesheet_inverse.model.ends import outside_load
from icesheet_inverse.model.moving_bed import BED_CHANGE, MovingBed
from icesheet_inverse.model.observation import BETA, Coefficient, reading
from icesheet_inverse.model.pointwise import Pointwise, compiled_sliding
from icesheet_inverse.model.quadrature import Quadrature
from icesheet_inverse.model.sensors import Sensors

# The parameters beside beta: departures from the glacier's own values.
LOG_RATE_CHANGE, GLEN_N_CHANGE = "log_rate_change", "glen_n_change"
LOG_WIDTH_CHANGE = "log_width_change"
# With more unknowns on the bed, a dense solve costs more than the sparse one that it replaces.
MAX_CONDENSED = 2000
MIN_ROWS_TO_CONDENSE = 10


@dataclass(frozen=True)
class Equations:
    state: dolfinx.fem.Function  # velocity and pressure
    residual: ufl.Form
    drag: ufl.Form  # the residual's only term with beta
    viscosity: Expr
    fields: dict[str, dolfinx.fem.Function]  # by parameter name


class Glacier:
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

    def __init__(
        self,
        ice: IceBody,
        *,
        glen_n: float,
        rate_factor: ArrayLike,
        sliding_law: physics.SlidingLaw = physics.linear_sliding,
        effective_pressure: ArrayLike | None = None,
        flow_law: physics.FlowLaw = physics.glen_flow,
        frozen: bool = False,
        comm: MPI.Intracomm = MPI.COMM_SELF,
    ) -> None:
        if not (glen_n > 0 and np.all(np.greater(rate_factor, 0))):
            raise InputError("glen_n and rate_factor must be above zero.")
        self.ice, self.glen_n, self.frozen = ice, glen_n, frozen
        self.log_rate_factor = np.broadcast_to(np.log(rate_factor), ice.body.size)
        self.sliding_law, self.flow_law = sliding_law, flow_law
        self._given_pressure = effective_pressure
        if effective_pressure is None:
            effective_pressure = ice.effective_pressure[ice.footprint.node_columns]
        self._pressure = np.broadcast_to(effective_pressure, ice.bed.size).astype(float)
        self._drag_over_speed = compiled_sliding(sliding_law)
        viscosity, typical = Pointwise(flow_law, 3), self.log_rate_factor.mean()
        self.mesh = ice.body.to_dolfinx(comm)
        cell, self.dimension = self.mesh.basix_cell(), ice.body.dimension
        velocity = basix.ufl.element("Lagrange", cell, 2, shape=(self.dimension,))
        linear = basix.ufl.element("Lagrange", cell, 1)
        self.space = dolfinx.fem.functionspace(
            self.mesh, basix.ufl.mixed_element([velocity, linear])
        )
        self._field_space = dolfinx.fem.functionspace(self.mesh, linear)
        self.conditions = VelocityConditions(
            ice, self.space, lambda rate: viscosity(rate, typical, glen_n)[0], frozen
        )
        self.ds = ufl.Measure("ds", self.mesh, subdomain_data=facet_tags(ice, self.mesh))
        column, level = ice.column_and_level.T
        self._bed_node_of_vertex = np.where(level == 0, ice.bed.node_of_vertex[column], -1)
        self._models: dict[tuple[Part, ...], tuple[ResidualModel, Equations]] = {}

    def drag_over_speed(self, places: Array | None = None) -> Coefficient:
        """The sliding law for arrays of speed and beta, at `places` on the bed or at each column.

        That function gives the drag over the speed in Pa a/m, and then its slopes in those two.
        """
        pressure = self._pressure[self.ice.bed.node_of_vertex]
        if places is not None:
            pressure = self.ice.footprint.interpolation(places) @ pressure
        return lambda speed, beta: self._drag_over_speed(speed, beta, pressure)[:3]

    def equations(
        self, drag_factor: ArrayLike = 1.0, base_beta: ArrayLike = 0.0, *, vary_n: bool = False
    ) -> Equations:
        """The weak form. The sliding law gets beta + ln(`drag_factor`), where ice is grounded."""
        ice, mesh = self.ice, self.mesh
        state = dolfinx.fem.Function(self.space)
        (u, p) = ufl.split(state)
        (v, q) = ufl.TestFunctions(self.space)
        normal = ufl.FacetNormal(mesh)
        z = ufl.SpatialCoordinate(mesh)[self.dimension - 1]

        body_nodes = ice.body.node_of_vertex
        beta = self._field(np.broadcast_to(base_beta, ice.bed.size), self._bed_node_of_vertex)
        n_change = dolfinx.fem.Function(self._field_space)
        log_rate_factor = self._field(self.log_rate_factor, body_nodes)
        fields = {BETA: beta, LOG_RATE_CHANGE: log_rate_factor, GLEN_N_CHANGE: n_change}
        # A constant, not a number, so that one compiled form serves every exponent.
        n = 1 if self.glen_n == 1 else dolfinx.fem.Constant(mesh, float(self.glen_n))
        if vary_n:
            log_rate_factor = physics.pivoted_log_rate_factor(log_rate_factor, n_change)
            n = n + n_change

        def viscosity(strain_rate: Expr) -> Expr:
            return self.flow_law(strain_rate, log_rate_factor, n)

        eta = viscosity(physics.effective_strain_rate(u))
        body = physics.internal_stress(u, p, v, eta) + physics.incompressibility(u, q)
        if ice.width is not None:
            fields[LOG_WIDTH_CHANGE] = dolfinx.fem.Function(self._field_space)
            width = self._field(ice.width, ice.column_and_level[:, 0])
            width *= ufl.exp(fields[LOG_WIDTH_CHANGE])
            body += physics.wall_drag(u, v, width, viscosity)
        residual = (
            body + physics.weight(v, dolfinx.fem.Constant(mesh, float(ice.density)))
        ) * ufl.dx(degree=4)
        residual += physics.sealed_base(u, p, v, q, normal) * self.ds(BASE, degree=7)

        grounded = ~ice.afloat[ice.footprint.node_columns]
        # The factor is linear between the grounded nodes, and may be zero.
        factor, weight = (
            self._field(np.multiply(values, grounded), self._bed_node_of_vertex)
            for values in (drag_factor, 1.0)
        )
        whole_beta = beta + ufl.ln((factor + 1e-30) / (weight + 1e-30))
        law = physics.at_pressure(
            self.sliding_law, self._field(self._pressure, self._bed_node_of_vertex)
        )
        traction = physics.basal_drag(u, v, normal, law, whole_beta)
        grounding = self._field(ice.grounding, ice.column_and_level[:, 0])
        # A flowline's grounding line is in one cell, and it takes many points to place it there.
        degree = 41 if ice.afloat.any() and self.dimension == 2 else 7
        drag = ufl.conditional(grounding > 0, 1, 0) * traction * self.ds(BASE, degree=degree)

        for tag, end in enumerate(ice.ends.values(), FIRST_SIDE):
            density, levels = outside_load(end, ice.surface, float(ice.density))
            level = self._field(levels, ice.column_and_level[:, 0])
            load = physics.hydrostatic_load(
                v, dolfinx.fem.Constant(mesh, density), level, z, normal
            )
            # Many points, because the water line falls inside a facet.
            residual += load * self.ds(tag, degree=21)
        return Equations(state, residual + drag, drag, eta, fields)

    def model(self, sensors: Sensors, prior: Gaussian) -> Model:
        """The model of what some sensors read.

        If both laws are linear in the velocity, it is condensed onto the bed, which is faster.

        Args:
            sensors: Where the ice is read, and what is read there.
            prior: Its parts name the parameters. "beta" lies on `ice.bed`, and is needed. The
                departures "log_rate_change" and "glen_n_change" lie on `ice.body`; or on `ice.bed`,
                to be the same at all depths. "log_width_change", and "bed_change" in m, lie on
                `ice.bed`. Each may also be a single value.

        Returns:
            A Model from those parameters to one value for each sensor.
        """
        if BED_CHANGE in prior.layout.columns:
            solve = functools.partial(self._on_other_bed, sensors)
            return MovingBed(self.ice, prior.layout, len(sensors.x), solve)
        return self._model(sensors, prior.layout, prior.mean)

    def plain_model(self, sensors: Sensors, layout: Layout) -> Model:
        """As `model`, but never condensed: for a few solves."""
        return self._model(sensors, layout, None)

    def _model(self, sensors: Sensors, layout: Layout, condense_at: Array | None) -> Model:
        quadrature = Quadrature.of(self.ice, sensors)
        observation = observe_points(self.space, quadrature.points, quadrature.axis)
        full, equations = self._full_model(layout, observation)
        model: Model = full
        axes = self.dimension - 1
        is_small = axes * 2**axes * self.ice.bed.size <= MAX_CONDENSED
        if condense_at is not None and full.problem.is_linear and is_small:
            condensed = CondensedModel(full, equations.drag, self.conditions.base_dofs, condense_at)
            model = _SharedRheology(condensed) if len(layout.parts) > 1 else condensed
        law = self.drag_over_speed(quadrature.drag_places)
        return reading(model, self.ice, sensors, quadrature, law)

    def _on_other_bed(
        self, sensors: Sensors, ice: IceBody, layout: Layout, parameters: Array
    ) -> Array:
        moved = Glacier(
            ice,
            glen_n=self.glen_n,
            rate_factor=np.exp(self.log_rate_factor),
            sliding_law=self.sliding_law,
            effective_pressure=self._given_pressure,
            flow_law=self.flow_law,
            comm=layout.comm,
        )
        return moved.plain_model(sensors, layout).predict(parameters)

    def velocity_model(self, points: Array, layout: Layout) -> ResidualModel:
        """From the parameters of `layout`, to u_x at each point, then the next component."""
        return self._full_model(layout, self._velocity_observation(points))[0]

    def velocity(
        self,
        points: Array,
        drag_coefficient: ArrayLike | None = None,
        *,
        beta: ArrayLike | None = None,
    ) -> Array:
        """Solves once. A bed that slides needs either `drag_coefficient` or `beta`.

        Args:
            points: Rows of (x, z) or (x, y, z) within the ice, in m.
            drag_coefficient: exp(beta), in Pa a/m. It may be zero.
            beta: The sliding law's parameter. Either is a number, or one for each node of
                `ice.bed`; whichever is given is linear between the nodes.

        Returns:
            A row of (vx, vz) or (vx, vy, vz) for each point, in m/a.
        """
        return self.velocity_solver(points, drag_coefficient, beta)()

    def velocity_solver(
        self, points: Array, drag_coefficient: ArrayLike | None, beta: ArrayLike | None
    ) -> Callable[[], Array]:
        """Compiles the problem of `velocity`, and returns its solve."""
        if (drag_coefficient is None) == (beta is None) and not self.frozen:
            raise InputError("A sliding bed needs either drag_coefficient or beta.")
        equations = self.equations(
            1.0 if drag_coefficient is None else drag_coefficient, 0.0 if beta is None else beta
        )
        model = ResidualModel(self._problem(equations), [], self._velocity_observation(points))
        return lambda: model.predict(np.empty(0)).reshape(self.dimension, -1).T

    def read(self, sensors: Sensors, quadrature: Quadrature, velocity: Array, beta: Array) -> Array:
        """What sensors read of a flow that is solved already.

        Args:
            sensors: Where the ice is read, and what is read there.
            quadrature: Theirs.
            velocity: A row for each of its points, in m/a.
            beta: At each of its `drag_places`.
        """
        values, layout = (
            velocity[np.arange(len(velocity)), quadrature.axis],
            Layout([Part(BETA, 1)]),
        )
        law = self.drag_over_speed(quadrature.drag_places)
        solved = FunctionModel(lambda _: values, layout, len(values))
        model = reading(solved, self.ice, sensors, quadrature, lambda speed, _: law(speed, beta))
        return model.predict(np.zeros(1))

    def _velocity_observation(self, points: Array) -> sparse.csr_array:
        axes = np.arange(self.dimension).repeat(len(points))
        return observe_points(self.space, np.tile(points, (self.dimension, 1)), axes)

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

    def _full_model(
        self, layout: Layout, observation: sparse.csr_array
    ) -> tuple[ResidualModel, Equations]:
        """Models of the same parameters share their matrices and solvers."""
        if layout.parts not in self._models:
            self._models[layout.parts] = self._new_model(layout, observation)
        model, equations = self._models[layout.parts]
        return model.observing(observation), equations

    def _new_model(
        self, layout: Layout, observation: sparse.csr_array
    ) -> tuple[ResidualModel, Equations]:
        names = {part.name for part in layout.parts}
        equations = self.equations(vary_n=GLEN_N_CHANGE in names)
        if not ({BETA} <= names <= equations.fields.keys()) or self.frozen:
            raise InputError(
                f"A glacier's model needs a sliding bed and a prior named {BETA!r}. It takes "
                f"{', '.join(map(repr, equations.fields))}, but this prior is on {layout}."
            )
        parameters = []
        for part in layout.parts:
            function, mesh = equations.fields[part.name], self.ice.bed
            nodes = mesh.node_of_vertex[self.ice.column_and_level[:, 0]]
            if part.name == BETA:
                nodes = self._bed_node_of_vertex
            elif self.ice.is_within(part):
                mesh, nodes = self.ice.body, self.ice.body.node_of_vertex
            if part.size == 1:
                parameters.append(Parameter.single(part.name, function))
            else:
                entries = nodes[input_vertex_of_dofs(self._field_space)]
                parameters.append(
                    Parameter.from_entries(Part(part.name, mesh.size), function, entries)
                )
        model = ResidualModel(self._problem(equations), parameters, observation)
        if not model.layout.matches(layout):
            raise InputError(
                f"The glacier takes {model.layout}, but the prior is on {layout}. Put beta "
                "on ice.bed and the others there or on ice.body, with the glacier's communicator."
            )
        return model, equations

    def _field(self, values: NDArray, node_of_vertex: Indices) -> dolfinx.fem.Function:
        function = dolfinx.fem.Function(self._field_space)
        nodes = node_of_vertex[input_vertex_of_dofs(self._field_space)]
        function.x.array[:] = np.where(nodes >= 0, values[nodes], 0.0)
        return function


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
