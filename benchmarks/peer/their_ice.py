"""A periodic slab of ice in hIPPYlib. The axes are turned to lie along the bed and across it."""

import dolfin as dl
import hippylib as hp
import numpy as np
import ufl
from harness import Record
from scipy import sparse
from their_parts import Mapped, Setting, Variational, new_mesh

WEIGHT, STRAIN_RATE_FLOOR = 910 * 9.81, 1e-12


class Seam(dl.SubDomain):
    """Makes the line x + lean z = length a copy of the line x + lean z = 0."""

    def __init__(self, length: float, lean: float) -> None:
        super().__init__(1e-6)
        self.length, self.lean = length, lean

    def inside(self, x: np.ndarray, on_boundary: bool) -> bool:
        return bool(abs(x[0] + self.lean * x[-1]) < 1e-6)

    def map(self, x: np.ndarray, y: np.ndarray) -> None:
        y[:] = x
        y[0] -= self.length


class Glen(Variational):
    """Plain Newton steps, which hIPPYlib takes, diverge on Glen's law. These seek least energy."""

    def solveFwd(self, state: dl.Vector, x: list) -> None:
        self.solver = self.solver or self._createLUSolver()
        u, m = (hp.vector2Function(x[i], self.Vh[i]) for i in range(2))
        form = self.varf_handler(u, m, dl.TestFunction(self.Vh[0]))
        assembler = dl.SystemAssembler(dl.derivative(form, u), form, self.bc0)
        matrix, residual, step = dl.PETScMatrix(), state.copy(), state.copy()
        for count in range(100):
            assembler.assemble(matrix, residual)
            self.solver.set_operator(matrix)
            self.solver.solve(step, residual)
            is_at_rest, slope, length = u.vector().norm("linf") == 0, step.inner(residual), 1.0
            u.vector().axpy(-1.0, step)
            # The next step would be about the square of this one.
            if count and np.abs(step[self.along]).max() < 1e-6 * u.vector()[self.along].max():
                state[:] = u.vector()
                return
            while not is_at_rest:
                assembler.assemble(residual)
                if (overshoot := -step.inner(residual)) <= 0.25 * abs(slope) or length < 1e-6:
                    break
                shorter = length * max(slope / (slope + overshoot), 0.1)
                u.vector().axpy(length - shorter, step)
                length = shorter
        raise hp.ModelConvergenceError("Newton's method did not converge.")


class Slab:
    def __init__(self, problem: Record) -> None:
        self.problem = problem
        cos, sin = np.cos(problem["slope"]), np.sin(problem["slope"])
        turn = np.array([[cos, sin], [-sin, cos]])
        foot = np.array([0, -problem["thickness"]])
        mesh = new_mesh((problem["points"] - foot) @ turn, problem["cells"])
        seam = Seam(problem["length"] / cos, sin / cos)
        linear = ufl.FiniteElement("P", ufl.triangle, 1)
        mixed = ufl.VectorElement("P", ufl.triangle, 2) * linear
        states = dl.FunctionSpace(mesh, mixed, constrained_domain=seam)
        self.fields = dl.FunctionSpace(mesh, linear, constrained_domain=seam)
        self.log_rate_change = dl.Function(self.fields)
        self.gravity = dl.Constant(np.array([0, -WEIGHT]) @ turn)

        tags = dl.MeshFunction("size_t", mesh, 1, 0)
        dl.AutoSubDomain(lambda x, on_boundary: abs(x[1]) < 1e-6).mark(tags, 1)
        self.ds = ufl.Measure("ds", mesh, subdomain_data=tags)
        tight = dl.DirichletBC(states.sub(0).sub(1), 0.0, tags, 1)
        is_linear = problem["glen_n"] == 1
        pde = (Variational if is_linear else Glen)(
            problem["solver"],
            [states, self.fields, states],
            self.residual,
            [tight],
            [tight],
            is_fwd_linear=is_linear,
        )
        pde.along = np.array(states.sub(0).sub(0).dofmap().dofs())

        # Beta and its prior live on a mesh of the bed alone.
        along, across = self.fields.tabulate_dof_coordinates().T
        (on_bed,) = np.nonzero(abs(across) < 1e-6)
        line = dl.IntervalMesh(len(on_bed), 0, problem["length"])
        bed = dl.FunctionSpace(line, "P", 1, constrained_domain=Seam(problem["length"], 0.0))
        order = _from_upstream(bed.tabulate_dof_coordinates()[:, 0] / problem["length"])
        entries = np.ones(len(order)), (on_bed[_from_upstream(along[on_bed] / seam.length)], order)
        spread = sparse.csr_array(entries, (self.fields.dim(), bed.dim()))

        # A hair below the surface, so that round-off leaves no sensor outside.
        x = problem["x"]
        sensors = (np.column_stack([x, -x * sin / cos - 1e-7]) - foot) @ turn
        reading = hp.assemblePointwiseObservation(states, sensors, np.array([0, 1], np.int32))
        misfit = hp.DiscreteStateObservation(reading, noise_variance=problem["sigma"] ** 2)
        misfit.d.set_local((problem["data"].reshape(2, -1).T @ turn).ravel())
        self.setting = Setting(Mapped(pde, bed, spread), misfit, bed, order)

    def residual(self, state: dl.Function, beta: dl.Function, test: dl.Function) -> ufl.Form:
        (u, p), (v, q), n = ufl.split(state), ufl.split(test), self.problem["glen_n"]
        rate = ufl.sym(ufl.grad(u))
        stiffness = self.problem["rate_factor"] ** (-1 / n) * ufl.exp(-self.log_rate_change / n)
        if n != 1:
            stiffness *= (ufl.inner(rate, rate) / 2 + STRAIN_RATE_FLOOR) ** ((1 - n) / (2 * n))
        body = stiffness * ufl.inner(rate, ufl.grad(v)) - p * ufl.div(v) - q * ufl.div(u)
        drag = ufl.exp(beta) * u[0] * v[0]
        return (body - ufl.dot(self.gravity, v)) * ufl.dx(degree=4) + drag * self.ds(1, degree=7)


def _from_upstream(shares: np.ndarray) -> np.ndarray:
    """The order of dofs at these shares of the length. The seam's may stand at either end."""
    return np.argsort(shares.round(9) % 1)
