"""What all equations of flow share: their laws, their parameters and their Models."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import dolfinx
import numpy as np
import ufl
from mpi4py import MPI
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from ufl.core.expr import Expr

from geobayes import FunctionModel, Gaussian, InputError, Layout, Model, Part
from geobayes.arrays import Array, Indices
from geobayes.fem import Parameter, ResidualModel, SteadyProblem
from geobayes.fem.parameter import input_vertex_of_dofs
from icesheet_inverse import physics
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.moving_bed import BED_CHANGE, MovingBed
from icesheet_inverse.model.observation import BETA, Coefficient, reading
from icesheet_inverse.model.pointwise import compiled_sliding
from icesheet_inverse.model.quadrature import Quadrature
from icesheet_inverse.model.sensors import Sensors
from icesheet_inverse.model.thickness import thickened

# The parameters beside beta: departures from the glacier's own values.
LOG_RATE_CHANGE, GLEN_N_CHANGE = "log_rate_change", "glen_n_change"
LOG_WIDTH_CHANGE = "log_width_change"

type Fields = dict[str, dolfinx.fem.Function]  # by parameter name


@dataclass(frozen=True)
class Equations:
    state: dolfinx.fem.Function  # the velocity, and any pressure
    residual: ufl.Form
    drag: ufl.Form  # the residual's only term with beta
    viscosity: Expr | None  # for a solver that needs it
    fields: Fields


class IceFlow(ABC):
    """The flow of a body of ice. `Glacier` has the arguments.

    A subclass makes the mesh, states the equations on it, and reads velocities from their state.
    """

    degree = 2  # of the velocity's elements
    is_sparse = False  # as for a Model
    mesh: dolfinx.mesh.Mesh
    _field_space: dolfinx.fem.FunctionSpace  # piecewise linear
    _column_of_vertex: Indices
    _bed_node_of_vertex: Indices  # -1 above the base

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
        self.dimension = ice.body.dimension
        self._models: dict[tuple[Part, ...], tuple[ResidualModel, Equations]] = {}
        self._discretise(comm)

    @abstractmethod
    def _discretise(self, comm: MPI.Intracomm) -> None:
        """Makes the mesh, its spaces and the conditions on them."""

    @abstractmethod
    def equations(
        self, drag_factor: ArrayLike = 1.0, base_beta: ArrayLike = 0.0, *, vary_n: bool = False
    ) -> Equations:
        """The weak form. The sliding law gets beta + ln(`drag_factor`), where ice is grounded."""

    @abstractmethod
    def _problem(self, equations: Equations) -> SteadyProblem:
        """With the conditions, and a solver to suit."""

    @abstractmethod
    def _observation(self, points: Array, axes: Indices) -> sparse.csr_array:
        """From this rank's dofs to the velocity's component along each point's axis."""

    def drag_over_speed(self, places: Array | None = None) -> Coefficient:
        """The sliding law for arrays of speed and beta, at `places` on the bed or at each column.

        That function gives the drag over the speed in Pa a/m, and then its slopes in those two.
        """
        pressure = self._pressure[self.ice.bed.node_of_vertex]
        if places is not None:
            pressure = self.ice.footprint.interpolation(places) @ pressure
        return lambda speed, beta: self._drag_over_speed(speed, beta, pressure)[:3]

    def model(self, sensors: Sensors, prior: Gaussian) -> Model:
        """The model of what some sensors read.

        Stokes flow under two linear laws is condensed onto the bed, which is faster.

        Args:
            sensors: Where the ice is read, and what is read there.
            prior: Its parts name the parameters. "beta" lies on `ice.bed`, and is needed. The
                departures "log_rate_change" and "glen_n_change" lie on `ice.body`; or on `ice.bed`,
                to be the same at all depths. "log_width_change", and "bed_change" in m, lie on
                `ice.bed`. Each may also be a single value.

        Returns:
            A Model from those parameters to one value for each sensor.
        """
        return self._model(sensors, prior.layout, prior.mean)

    def plain_model(self, sensors: Sensors, layout: Layout) -> Model:
        """As `model`, but never condensed: for a few solves."""
        return self._model(sensors, layout, None)

    def _model(self, sensors: Sensors, layout: Layout, condense_at: Array | None) -> Model:
        if BED_CHANGE in layout.columns:
            solve = functools.partial(self._on_other_bed, sensors)
            return MovingBed(self.ice, layout, len(sensors.x), solve)
        quadrature = Quadrature.of(self.ice, sensors)
        model = self._point_model(layout, quadrature.points, quadrature.axis, condense_at)
        law = self.drag_over_speed(quadrature.drag_places)
        return reading(model, self.ice, sensors, quadrature, law)

    def _point_model(
        self, layout: Layout, points: Array, axes: Indices, condense_at: Array | None = None
    ) -> Model:
        """Of the velocity's component along each point's axis."""
        return self._full_model(layout, self._observation(points, axes))[0]

    def _on_other_bed(
        self, sensors: Sensors, ice: IceBody, layout: Layout, parameters: Array
    ) -> Array:
        moved = type(self)(ice, **self._keywords(), comm=layout.comm)
        return moved.plain_model(sensors, layout).predict(parameters)

    def with_thickness(self, log_factors: ArrayLike) -> Self:
        """The same flow, on the ice that a value of "log_thickness_change" implies.

        Args:
            log_factors: The logarithm of the factor on the thickness: a number, or one for each
                node of `ice.bed`.
        """
        keywords = self._keywords()
        keywords.update(effective_pressure=self._pressure, frozen=self.frozen)
        return type(self)(thickened(self.ice, log_factors), **keywords, comm=self.mesh.comm)

    def _keywords(self) -> dict[str, Any]:
        """Those that make the same flow of other ice."""
        return {
            "glen_n": self.glen_n,
            "rate_factor": np.exp(self.log_rate_factor),
            "sliding_law": self.sliding_law,
            "effective_pressure": self._given_pressure,
            "flow_law": self.flow_law,
        }

    def velocity_model(self, points: Array, layout: Layout) -> Model:
        """From the parameters of `layout`, to u_x at each point, then the next component."""
        return self._point_model(layout, *self._each_axis(points))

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
        observation = self._observation(*self._each_axis(points))
        model = ResidualModel(self._problem(equations), [], observation)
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

    def _each_axis(self, points: Array) -> tuple[Array, Indices]:
        return np.tile(points, (self.dimension, 1)), np.arange(self.dimension).repeat(len(points))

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
        parameters = [self._parameter(part, equations.fields[part.name]) for part in layout.parts]
        model = ResidualModel(self._problem(equations), parameters, observation)
        model.is_sparse = self.is_sparse
        if not model.layout.matches(layout):
            raise InputError(
                f"The glacier takes {model.layout}, but the prior is on {layout}. Put beta "
                "on ice.bed and the others there or on ice.body, with the glacier's communicator."
            )
        return model, equations

    def _parameter(self, part: Part, function: dolfinx.fem.Function) -> Parameter:
        """Lets a single value, or a field on the bed, set a piecewise-linear function."""
        if part.size == 1:
            return Parameter.single(part.name, function)
        nodes = self.ice.bed.node_of_vertex[self._column_of_vertex]
        if part.name == BETA:
            nodes = self._bed_node_of_vertex
        entries = nodes[input_vertex_of_dofs(self._field_space)]
        return Parameter.from_entries(Part(part.name, self.ice.bed.size), function, entries)

    @functools.cached_property
    def _exponent(self) -> Expr | int:
        # A constant, not a number, so that one compiled form serves every exponent.
        return 1 if self.glen_n == 1 else dolfinx.fem.Constant(self.mesh, float(self.glen_n))

    def _viscosity(self, log_rate_factor: Expr, n_change: Expr | None) -> Callable[[Expr], Expr]:
        """The flow law as a function of the strain rate alone."""
        n = self._exponent
        if n_change is not None:
            log_rate_factor = physics.pivoted_log_rate_factor(log_rate_factor, n_change)
            n = n + n_change
        return lambda strain_rate: self.flow_law(strain_rate, log_rate_factor, n)

    def _width(self, fields: Fields) -> Expr | None:
        """Of the valley, if its walls hold the ice back. Its parameter joins `fields`."""
        if self.ice.width is None:
            return None
        fields[LOG_WIDTH_CHANGE] = change = dolfinx.fem.Function(self._field_space)
        return self._field(self.ice.width, self._column_of_vertex) * ufl.exp(change)

    def _whole_beta(self, fields: Fields, drag_factor: ArrayLike, base_beta: ArrayLike) -> Expr:
        """What the sliding law gets. The parameter beta joins `fields`."""
        ice, nodes = self.ice, self._bed_node_of_vertex
        fields[BETA] = beta = self._field(np.broadcast_to(base_beta, ice.bed.size), nodes)
        grounded = ~ice.afloat[ice.footprint.node_columns]
        # The factor is linear between the grounded nodes, and may be zero.
        factor, weight = (
            self._field(np.multiply(values, grounded), nodes) for values in (drag_factor, 1.0)
        )
        return beta + ufl.ln((factor + 1e-30) / (weight + 1e-30))

    def _where_grounded(self) -> tuple[Expr, int]:
        """1 there, and 0 elsewhere; and the degree of quadrature that finds the step in a cell."""
        grounding = self._field(self.ice.grounding, self._column_of_vertex)
        # A flowline's grounding line is in one cell, and it takes many points to place it there.
        degree = 41 if self.ice.afloat.any() and self.dimension == 2 else 7
        return ufl.conditional(grounding > 0, 1, 0), degree

    def _field(self, values: NDArray, node_of_vertex: Indices) -> dolfinx.fem.Function:
        function = dolfinx.fem.Function(self._field_space)
        nodes = node_of_vertex[input_vertex_of_dofs(self._field_space)]
        function.x.array[:] = np.where(nodes >= 0, values[nodes], 0.0)
        return function
