"""Depth-integrated ice in hIPPYlib: the weak form of docs/ice-flow.md, with the same quadrature."""

import dolfin as dl
import hippylib as hp
import numpy as np
import ufl
from harness import Record
from scipy import sparse
from their_ice import STRAIN_RATE_FLOOR, WEIGHT, Glen
from their_parts import Setting, new_mesh

SEA_WEIGHT, REFERENCE_SPEED, SPEED_FLOOR = 1028 * 9.81, 100.0, 1e-12
NODES, WEIGHTS = np.polynomial.legendre.leggauss(3)
DEPTHS = [
    (float(1 + node) / 2, float(weight) / 2) for node, weight in zip(NODES, WEIGHTS, strict=True)
]


def basin(problem: Record) -> Setting:
    """The state has the sliding velocity, and then the shear, by which the surface is faster."""
    mesh, n = new_mesh(problem["points"], problem["cells"]), problem["glen_n"]
    states, fields = dl.VectorFunctionSpace(mesh, "P", 1, dim=4), dl.FunctionSpace(mesh, "P", 1)
    order = dl.vertex_to_dof_map(fields)
    surface, thickness = dl.Function(fields), dl.Function(fields)
    surface.vector()[order] = problem["surface"]
    thickness.vector()[order] = problem["surface"] - problem["bed"]

    side, tags = problem["points"].max(), dl.MeshFunction("size_t", mesh, 1, 0)
    dl.DomainBoundary().mark(tags, 1)
    dl.AutoSubDomain(lambda x: x[0] == side).mark(tags, 2)
    walls = [dl.DirichletBC(states, dl.Constant([0] * 4), tags, 1)]
    front, normal = ufl.Measure("ds", mesh, subdomain_data=tags)(2, degree=5), dl.FacetNormal(mesh)

    def parts(state: dl.Function) -> list:
        return [ufl.as_vector([state[first], state[first + 1]]) for first in (0, 2)]

    def at(state: dl.Function, zeta: float) -> ufl.core.expr.Expr:
        sliding, shear = parts(state)
        return sliding + (1 - zeta ** (n + 1)) * shear

    def rates(state: dl.Function, zeta: float) -> tuple:
        """The horizontal strain rate, and the velocity's slope in z."""
        by_z = (n + 1) * zeta**n * parts(state)[1] / thickness
        layer = ufl.grad(surface - zeta * thickness)
        return ufl.sym(ufl.grad(at(state, zeta)) - ufl.outer(by_z, layer)), by_z

    def product(a: tuple, b: tuple) -> ufl.core.expr.Expr:
        return ufl.inner(a[0], b[0]) + ufl.tr(a[0]) * ufl.tr(b[0]) + ufl.dot(a[1], b[1]) / 2

    def residual(u: dl.Function, beta: dl.Function, v: dl.Function) -> ufl.Form:
        body, load, wet = 0, 0, thickness - surface
        for zeta, weight in DEPTHS:
            rate = rates(u, zeta)
            square = product(rate, rate) / 2 + STRAIN_RATE_FLOOR
            stiffness = problem["rate_factor"] ** (-1 / n) * square ** ((1 - n) / (2 * n))
            driving = WEIGHT * ufl.dot(ufl.grad(surface), at(v, zeta))
            body += weight * thickness * (stiffness * product(rate, rates(v, zeta)) + driving)
            sea = SEA_WEIGHT * wet**2 * at(v, (surface + zeta * wet) / thickness)
            load += weight * zeta * ufl.dot(sea - WEIGHT * thickness**2 * at(v, zeta), normal)

        slope = ufl.grad(surface - thickness)
        base, test = (ufl.as_vector([*b, ufl.dot(b, slope)]) for b in (at(u, 1), at(v, 1)))
        square = (ufl.dot(base, base) + SPEED_FLOOR) / REFERENCE_SPEED**2
        drag = ufl.exp(beta) * square ** ((1 / problem["m"] - 1) / 2) * ufl.dot(base, test)
        return (body + drag * ufl.sqrt(1 + ufl.dot(slope, slope))) * ufl.dx(degree=2) + load * front

    spaces = [states, fields, states]
    pde = Glen(problem["solver"], spaces, residual, walls, walls, is_fwd_linear=False)
    pde.along = np.array(states.sub(0).dofmap().dofs())

    # The surface moves at the sum of the two parts.
    every = dl.as_backend_type(hp.assemblePointwiseObservation(states, problem["sensors"])).mat()
    count = len(problem["sensors"])
    sums = sparse.kron(sparse.eye_array(count), np.tile(np.eye(2), 2), "csr")
    sums.eliminate_zeros()
    reading = type(every)().createAIJ(sums.shape, csr=(sums.indptr, sums.indices, sums.data))
    reading = dl.Matrix(dl.PETScMatrix(reading.matMult(every)))
    misfit = hp.DiscreteStateObservation(reading, noise_variance=problem["sigma"] ** 2)
    misfit.d.set_local(problem["data"])
    return Setting(pde, misfit, fields, order)
