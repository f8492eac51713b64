import resource

import dolfinx
import numpy as np
import pytest
import ufl
from mpi4py import MPI

import geobayes as gb
from geobayes import fem
from geobayes.fem.solver import SolverPool
from support import TWO_RANKS_AT_MOST, assert_close, petsc_options, rectangle

POINTS = np.random.default_rng(0).uniform(0.1, 0.9, (9, 2))


def diffusion(comm, nonlinear=False, cells=6, outlet=True):
    """-div(exp(m) (1 + u^2) grad u) + du/dx = exp(s), or its linear, symmetric part."""
    nodes = rectangle(cells, cells)
    mesh = nodes.to_dolfinx(comm)
    space, linear = (dolfinx.fem.functionspace(mesh, ("Lagrange", degree)) for degree in (2, 1))
    u, v = dolfinx.fem.Function(space), ufl.TestFunction(space)
    m, s = dolfinx.fem.Function(linear), dolfinx.fem.Function(linear)
    flux = ufl.exp(m) * (1 + u**2 if nonlinear else 1) * ufl.grad(u)
    residual = (
        ufl.dot(flux, ufl.grad(v)) + ((u.dx(0) if nonlinear else 0) - ufl.exp(s)) * v
    ) * ufl.dx
    left = np.flatnonzero(np.isclose(fem.dof_coordinates(space)[:, 0], 0) & outlet)
    kind = "general" if nonlinear else "positive"
    problem = fem.SteadyProblem(residual, u, fem.Constraints(space).fix(left, 0.5), kind)
    parameters = [fem.Parameter.nodal("m", m), fem.Parameter.single("s", s)]
    prior = gb.Independent(
        fem.matern(nodes, "m", mean=0, sd=0.7, range=0.5, comm=comm),
        gb.Diagonal(0.5, 0.3, name="s", comm=comm),
    )
    return fem.ResidualModel(problem, parameters, fem.observe_points(space, POINTS)), prior


@pytest.mark.parametrize("nonlinear", [False, True])
def test_conformance_and_the_same_values_on_any_rank_count(comm, nonlinear):
    (model, prior) = diffusion(comm, nonlinear)
    (serial, serial_prior) = diffusion(MPI.COMM_SELF, nonlinear)
    gb.check_model(model, prior)
    draws, serial_draws = (p.draw(gb.Stream(0), range(2)) for p in (prior, serial_prior))
    assert_close(model(draws), serial(serial_draws), 1e-9)


def test_a_closed_form():
    model, prior = diffusion(MPI.COMM_SELF)
    x = POINTS[:, 0]
    assert_close(model.predict(prior.mean), 0.5 + np.exp(0.5) * (x - x**2 / 2), 1e-12)


def test_doubly_periodic_corners(comm):
    mesh = dolfinx.mesh.create_unit_square(comm, 16, 16)
    space = dolfinx.fem.functionspace(mesh, ("Lagrange", 2))
    u, v, (x, y) = dolfinx.fem.Function(space), ufl.TestFunction(space), ufl.SpatialCoordinate(mesh)
    source = (1 + 8 * np.pi**2) * ufl.sin(2 * np.pi * (x + y) + 1)
    residual = (ufl.dot(ufl.grad(u), ufl.grad(v)) + (u - source) * v) * ufl.dx
    problem = fem.SteadyProblem(
        residual, u, fem.Constraints(space).periodic(0).periodic(1), "positive"
    )
    problem.solve()
    assert problem.prolongation.size == 32**2
    assert_close(u.x.array, np.sin(2 * np.pi * fem.dof_coordinates(space).sum(axis=1) + 1), 2e-3)
    with pytest.raises(gb.InputError, match="not periodic"):
        fem.Constraints(space).periodic(0, shift=(1, 0.01))


def test_a_problem_with_no_outlet_is_an_error(comm):
    model, prior = diffusion(comm, outlet=False)
    with pytest.raises(gb.SolveError, match="singular"):
        model.predict(prior.mean)


@pytest.mark.parametrize(("nonlinear", "extreme"), [(False, 1e4), (True, 1e4), (False, -1e4)])
def test_a_failed_solve_does_not_spoil_the_next(comm, nonlinear, extreme):
    model, prior = diffusion(comm, nonlinear)
    before = model.predict(prior.mean)
    with pytest.raises(gb.SolveError):
        model.predict(model.layout.local(np.r_[np.full(49, extreme), 0.0]))
    assert_close(model.predict(prior.mean), before, 1e-10)


def test_a_krylov_solve_cut_short_is_an_error(comm):
    model, prior = diffusion(comm)
    with (
        petsc_options(ksp_type="cg", pc_type="none", ksp_max_it=1),
        pytest.raises(gb.SolveError, match="DIVERGED"),
    ):
        model.predict(prior.mean)


@TWO_RANKS_AT_MOST
def test_3000_solves_keep_memory_flat(comm):
    model, prior = diffusion(comm, cells=3)

    def resident_after(solves):
        for count in range(solves):
            model.linearize(prior.mean).vjp(np.ones((1, 9)))
            if count % 10 == 0:
                own = np.array([comm.rank])
                SolverPool(own, own, 1, comm, "symmetric").factor(np.ones(1))
        # The second figure of statm: the high-water mark could hide growth under an earlier peak.
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * resource.getpagesize()

    before = resident_after(200)
    assert resident_after(3000) - before < 5e6
