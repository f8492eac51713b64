"""Stokes flow with the thickness as a parameter: the mesh is rebuilt, and its shape has an adjoint.

The equations are P' R(P w) = 0, where P makes the velocity at the base follow the bed. A change of
thickness moves the mesh, which changes R, and tilts the bed, which changes P. Left out is that it
also changes the velocity's profile in a cut, and the water's level beside a front.
"""

from collections.abc import Callable

import basix.ufl
import dolfinx
import numpy as np
import ufl
from scipy import sparse

from geobayes import Layout, Linearization, Model, Part
from geobayes.arrays import Array
from geobayes.fem import Parameter, ResidualModel
from geobayes.fem.dofs import components
from geobayes.fem.forms import LocalMatrix, LocalVector, dof_count
from geobayes.parallel.layout import slice_bounds
from geobayes.parallel.prolongation import Prolongation, selection
from icesheet_inverse.model.body import IceBody
from icesheet_inverse.model.boundaries import VelocityConditions, nodes_of
from icesheet_inverse.model.thickness import LOG_THICKNESS_CHANGE, thickening


class Rebuilt(Model):
    """`build` takes the parameter's whole values, and gives the model `AboutItsShape` there."""

    def __init__(self, layout: Layout, data_size: int, build: Callable[[Array], Model]) -> None:
        self.layout, self.data_size, self._build = layout, data_size, build

    def predict(self, parameters: Array) -> Array:
        return self._at(parameters).predict(parameters)

    def linearize(self, parameters: Array) -> Linearization:
        return self._at(parameters).linearize(parameters)

    def _at(self, parameters: Array) -> Model:
        return self._build(self.layout.whole_parts(parameters)[LOG_THICKNESS_CHANGE])


class AboutItsShape(ResidualModel):
    """A `model` of Stokes flow that has a derivative by the thickness, but ignores its value."""

    def __init__(
        self, model: ResidualModel, layout: Layout, ice: IceBody, conditions: VelocityConditions
    ) -> None:
        vars(self).update(vars(model))
        self.layout, self.is_sparse = layout, False
        self._ice, self._conditions = ice, conditions

    def forcing_blocks(
        self, prolongation: sparse.csr_array
    ) -> list[tuple[Parameter, sparse.csr_array]]:
        comm, size = self.layout.comm, self._part.size
        whole = Prolongation(sparse.eye_array(size), slice_bounds(size, comm.size), comm)
        parameter = Parameter(self._part, self.problem.state, whole, np.empty(0))
        forces = self._of_mesh() + self._of_slopes()
        block = -(prolongation.T @ forces @ thickening(self._ice, size))
        return [*super().forcing_blocks(prolongation), (parameter, sparse.csr_array(block))]

    @property
    def _part(self) -> Part:
        return next(part for part in self.layout.parts if part.name == LOG_THICKNESS_CHANGE)

    def _of_mesh(self) -> sparse.csr_array:
        """The derivative of R by each column's thickness."""
        ice, residual = self._ice, self.problem.residual
        mesh = self.problem.state.function_space.mesh
        linear = basix.ufl.element("Lagrange", mesh.basix_cell(), 1)
        moves = dolfinx.fem.functionspace(
            mesh, basix.ufl.mixed_element([linear] * ice.body.dimension)
        )
        by_moves = ufl.derivative(residual, ufl.SpatialCoordinate(mesh), ufl.TrialFunction(moves))
        upward, vertices = nodes_of(components(moves)[-1:])
        column, level = ice.column_and_level[vertices[:, 0]].T
        rises = level / ice.layers - ice.base_share[column]
        shape = dof_count(moves), len(ice.base)
        return LocalMatrix(by_moves).assemble() @ sparse.csr_array(
            (rises, (upward[:, 0], column)), shape
        )

    def _of_slopes(self) -> sparse.csr_array:
        """The forces that the change of P amounts to, for each column's thickness."""
        ice, problem = self._ice, self.problem
        columns, dofs = self._conditions.base_nodes
        state, reactions = problem.state.x.array, LocalVector(problem.residual).assemble()

        def put(axis: int, factors: Array) -> sparse.csr_array:
            return selection(dofs[:, axis], len(state)).T @ sparse.diags_array(factors)

        forces = 0
        for axis, slopes in enumerate(ice.slope_matrices_at(columns)):
            # The ice rises with the steeper bed, whose reaction then pushes it back.
            rising, pushing = put(-1, state[dofs[:, axis]]), put(axis, reactions[dofs[:, -1]])
            forces += (problem.assembled @ rising + pushing) @ (slopes * -ice.base_share)
        return sparse.csr_array(forces)
