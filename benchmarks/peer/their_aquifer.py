"""The aquifers in hIPPYlib. As in geobayes, a cell's ln K is the mean of its vertices'."""

from collections.abc import Callable

import dolfin as dl
import hippylib as hp
import numpy as np
import ufl
from harness import Record
from hippylib import ADJOINT, PARAMETER, STATE
from scipy import sparse
from their_parts import Mapped, Setting, Variational, new_mesh, new_solver

# Fourth-order backward differences: the weights of the present head and of four earlier ones.
BDF4 = (25 / 12, -4, 3, -4 / 3, 1 / 4)
# These factors on the first three steps' load keep that order though the well starts at once.
START = (55 / 24, -1 / 6, 11 / 8)

type Heads = hp.TimeDependentVector


def aquifer(problem: Record) -> Setting:
    mesh = new_mesh(problem["points"], problem["cells"])
    heads = dl.FunctionSpace(mesh, "P", problem["degree"])
    nodal, cellwise = dl.FunctionSpace(mesh, "P", 1), dl.FunctionSpace(mesh, "DG", 0)
    order, cells = dl.vertex_to_dof_map(nodal), mesh.cells()
    rows = np.repeat(cellwise.dofmap().entity_dofs(mesh, 2), 3)
    means = sparse.csr_array((np.full(cells.size, 1 / 3), (rows, order[cells].ravel())))
    reading = hp.assemblePointwiseObservation(heads, problem["sensors"])

    def misfit_of(values: np.ndarray) -> hp.Misfit:
        misfit = hp.DiscreteStateObservation(reading, noise_variance=problem["sigma"] ** 2)
        misfit.d.set_local(values)
        return misfit

    if problem["degree"] == 1:  # FFC fails where it would integrate such terms in advance
        dl.parameters["form_compiler"].add("enable_preintegration", False)

    def flow(u: dl.Function, m: dl.Function, v: dl.Function) -> ufl.Form:
        conduction = ufl.exp(m) * ufl.dot(ufl.grad(u), ufl.grad(v))
        return dl.Constant(problem.get("thickness", 1.0)) * conduction * ufl.dx(degree=2)

    if problem["name"] == "steady":
        foot, top = dl.AutoSubDomain(lambda x: x[1] == 0), dl.AutoSubDomain(lambda x: x[1] == 1)
        fixed, zero = (
            [dl.DirichletBC(heads, 0.0, foot), dl.DirichletBC(heads, head, top)]
            for head in (1.0, 0.0)
        )
        pde = Variational(
            problem["solver"],
            [heads, cellwise, heads],
            lambda u, m, v: flow(u, m, v) - dl.Constant(0) * v * ufl.dx,
            fixed,
            zero,
            is_fwd_linear=True,
        )
        misfit = misfit_of(problem["data"])
    else:
        pde, times = Pumping(problem, heads, cellwise, flow), problem["times"]
        misfit = hp.MisfitTD([*map(misfit_of, problem["data"].reshape(len(times), -1))], times)
    return Setting(Mapped(pde, nodal, means), misfit, nodal, order)


class Pumping(hp.PDEProblem):
    """Drawdown in equal steps, with one factorisation for all steps and one solve for each.

    hIPPYlib's TimeDependentPDEVariationalProblem would assemble and factor in every step.
    """

    def __init__(
        self, problem: Record, heads: dl.FunctionSpace, cellwise: dl.FunctionSpace, flow: Callable
    ) -> None:
        self.heads, self.cellwise, self.flow = heads, cellwise, flow
        steps, end = problem["time_steps"], problem["times"][-1]
        self.times = np.arange(1, steps + 1) * end / steps
        self.edge = dl.DirichletBC(heads, 0.0, dl.DomainBoundary())
        self.free = dl.interpolate(dl.Constant(1), heads).vector()
        self.edge.apply(self.free)
        self.trial, self.test = dl.TrialFunction(heads), dl.TestFunction(heads)
        storage = dl.Constant(problem["specific_storage"] * problem["thickness"] * steps / end)
        self.storing = storage * self.trial * self.test * ufl.dx
        self.mass = dl.assemble(self.storing)
        self.solver = new_solver(problem["solver"])
        self.loads = self.generate_state()
        for step, load in enumerate(self.loads.data):
            rate = problem["rate"] * (START[step] if step < len(START) else 1)
            dl.PointSource(heads, dl.Point(*problem["well"]), rate).apply(load)

    def generate_state(self) -> Heads:
        state = hp.TimeDependentVector(self.times)
        state.initialize(self.heads)
        return state

    def generate_parameter(self) -> dl.Vector:
        return dl.Function(self.cellwise).vector()

    def solveFwd(self, state: Heads, x: list) -> None:
        m = hp.vector2Function(x[PARAMETER], self.cellwise)
        form = dl.Constant(BDF4[0]) * self.storing + self.flow(self.trial, m, self.test)
        nothing = dl.Constant(0) * self.test * ufl.dx
        self.solver.set_operator(dl.assemble_system(form, nothing, self.edge)[0])
        self.solveIncremental(state, self.loads, False)

    def solveAdj(self, adjoint: Heads, x: list, loads: Heads) -> None:
        """Newton-CG calls this at the point of its last forward solve, so that factor serves."""
        self.solveIncremental(adjoint, loads, True)

    def solveIncremental(self, out: Heads, loads: Heads, is_adjoint: bool) -> None:
        """The matrices are symmetric, so the adjoint is the same march from the end."""
        way = -1 if is_adjoint else 1
        states, history, right = out.data[::way], self.free.copy(), self.free.copy()
        for step, load in enumerate(loads.data[::way]):
            history.zero()
            for weight, earlier in zip(BDF4[1:], states[:step][::-1], strict=False):
                history.axpy(-weight, earlier)
            self.mass.mult(history, right)
            right.axpy(1.0, load)
            right *= self.free
            self.solver.solve(states[step], right)

    def setLinearizationPoint(self, x: list, gauss_newton_approx: bool) -> None:
        m, u = hp.vector2Function(x[PARAMETER], self.cellwise), dl.Function(self.heads)
        mixed = dl.Form(dl.derivative(self.flow(u, m, self.test), m))

        def at(vector: dl.Vector) -> dl.Matrix:
            u.vector()[:] = vector
            return dl.assemble(mixed)

        self.blocks = {ADJOINT: [*map(at, x[STATE].data)]}
        self.gradient = self.generate_parameter()
        self.apply_ij(PARAMETER, ADJOINT, x[ADJOINT], self.gradient)
        if not gauss_newton_approx:
            self.blocks[STATE] = [*map(at, x[ADJOINT].data)]

    def evalGradientParameter(self, x: list, out: dl.Vector) -> None:
        """Newton-CG has just set this point."""
        out[:] = self.gradient

    def apply_ij(self, i: int, j: int, direction: dl.Vector | Heads, out: dl.Vector) -> None:
        out.zero()
        if i == j == PARAMETER:  # exp is its own derivative, cell by cell
            out.axpy(1.0, self.gradient * direction)
        elif j == PARAMETER:
            for block, image in zip(self.blocks[i], out.data, strict=True):
                block.mult(direction, image)
        elif i == PARAMETER:
            image = out.copy()
            for block, vector in zip(self.blocks[j], direction.data, strict=True):
                block.transpmult(vector, image)
                out.axpy(1.0, image)
