"""What hIPPYlib's statements of the ice and the aquifer share."""

from dataclasses import dataclass

import dolfin as dl
import hippylib as hp
import numpy as np
from hippylib import PARAMETER
from scipy import sparse


@dataclass
class Setting:
    pde: hp.PDEProblem
    misfit: hp.Misfit
    space: dl.FunctionSpace  # of the parameter
    dof_of_node: np.ndarray  # for each node, in geobayes's order


def new_mesh(points: np.ndarray, cells: np.ndarray) -> dl.Mesh:
    mesh, editor = dl.Mesh(), dl.MeshEditor()
    editor.open(mesh, "triangle", 2, 2)
    editor.init_vertices(len(points))
    editor.init_cells(len(cells))
    for number, point in enumerate(points):
        editor.add_vertex(number, point)
    for number, cell in enumerate(cells):
        editor.add_cell(number, cell)
    editor.close()
    return mesh


def new_solver(name: str) -> dl.PETScLUSolver:
    """A name is a package, with "-cholesky" after it for a symmetric factorisation."""
    package, _, kind = name.partition("-")
    solver = hp.PETScLUSolver(dl.MPI.comm_world, package)
    if kind:
        solver.ksp().getPC().setType(kind)
        solver.ksp().getPC().setFactorSolverType(package)
    if package == "petsc":
        solver.ksp().getPC().setFactorOrdering("nd")
    return solver


def new_prior(
    space: dl.FunctionSpace, solver: str, mean: float, gamma: float, delta: float, **keys: object
) -> object:
    centre = dl.interpolate(dl.Constant(mean), space).vector()
    prior = hp.BiLaplacianPrior(space, gamma, delta, mean=centre, solver_type="lu", **keys)
    # The solvers that it made are unused so far. It has no key for the symmetric ones.
    for matrix, users in (("A", [prior, prior.Rsolver]), ("M", [prior, prior.R])):
        factor = new_solver(solver)
        factor.set_operator(getattr(prior, matrix))
        for user in users:
            setattr(user, f"{matrix}solver", factor)
    return prior


class Variational(hp.PDEVariationalProblem):
    def __init__(self, solver: str, *arguments: object, is_fwd_linear: bool) -> None:
        super().__init__(*arguments, is_fwd_linear=is_fwd_linear)
        self._createLUSolver = lambda: new_solver(solver)

    def solveAdj(self, adjoint: dl.Vector, x: list, load: dl.Vector) -> None:
        """A sensor beside a fixed value loads that too, which would spoil the gradient."""
        for condition in self.bc0:
            condition.apply(load)
        super().solveAdj(adjoint, x, load)


class Mapped(hp.PDEProblem):
    """A problem whose coefficient is `spread` times the parameter, which lies in `space`."""

    def __init__(self, pde: hp.PDEProblem, space: dl.FunctionSpace, spread: sparse.sparray) -> None:
        self.pde, self.spread = pde, spread
        self._parameter, self._coefficient = dl.Function(space).vector(), pde.generate_parameter()
        self.generate_state, self.solveIncremental = pde.generate_state, pde.solveIncremental

    def generate_parameter(self) -> dl.Vector:
        return self._parameter.copy()

    def init_parameter(self, vector: dl.Vector) -> None:
        vector.init(self._parameter.size())

    def solveFwd(self, state: dl.Vector, x: list) -> None:
        self.pde.solveFwd(state, self._point(x))

    def solveAdj(self, adjoint: dl.Vector, x: list, load: dl.Vector) -> None:
        self.pde.solveAdj(adjoint, self._point(x), load)

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool) -> None:
        self.pde.setLinearizationPoint(self._point(x), gauss_newton_approx)

    def evalGradientParameter(self, x: list, out: dl.Vector) -> None:
        gradient = self._coefficient.copy()
        self.pde.evalGradientParameter(self._point(x), gradient)
        out.set_local(gradient.get_local() @ self.spread)

    def apply_ij(self, i: int, j: int, direction: dl.Vector, out: dl.Vector) -> None:
        image = self._coefficient.copy() if i == PARAMETER else out
        self.pde.apply_ij(i, j, self._spread(direction) if j == PARAMETER else direction, image)
        if i == PARAMETER:
            out.set_local(image.get_local() @ self.spread)

    def _spread(self, parameter: dl.Vector) -> dl.Vector:
        coefficient = self._coefficient.copy()
        coefficient.set_local(self.spread @ parameter.get_local())
        return coefficient

    def _point(self, x: list) -> list:
        return [x[0], self._spread(x[1]), x[2]]
