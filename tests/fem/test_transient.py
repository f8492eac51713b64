"""TransientProblem, on manufactured and closed-form solutions."""

import tracemalloc

import dolfinx
import numpy as np
import pytest
import ufl
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import special

import geobayes as gb
from geobayes import fem
from geobayes.fem import time_steps, transient
from geobayes.fem.dofs import PortableDofs
from support import TWO_RANKS_AT_MOST, assert_close, line, rectangle

POINTS = np.random.default_rng(0).uniform(0.05, 0.95, (40, 2))
NOTHING = np.empty(0)


def functions(nodes, degree, comm=MPI.COMM_SELF):
    space = dolfinx.fem.functionspace(nodes.to_dolfinx(comm), ("Lagrange", degree))
    return space, dolfinx.fem.Function(space), dolfinx.fem.Function(space), ufl.TestFunction(space)


def on_edge(space):
    return np.flatnonzero(np.isclose(np.abs(fem.dof_coordinates(space) - 0.5), 0.5).any(axis=1))


def manufactured_error(cells, degree, shape, **options):
    """(1 + u^2) du/dt - div((0.02 + 0.02 u^2) grad u) = f, with u = shape(x, y) sin(3 t + 1)."""
    space, u, rate, v = functions(rectangle(cells, cells), degree)
    time = dolfinx.fem.Constant(space.mesh, 0.0)
    profile = shape(*ufl.SpatialCoordinate(space.mesh), ufl)

    def terms(u, rate):
        flux = 0.02 * (1 + u**2) * ufl.grad(u)
        return ((1 + u**2) * rate * v + ufl.dot(flux, ufl.grad(v))) * ufl.dx(degree=6)

    exact, exact_rate = profile * ufl.sin(3 * time + 1), 3 * profile * ufl.cos(3 * time + 1)
    options["initial"] = shape(*fem.dof_coordinates(space).T, np) * np.sin(1)
    residual, sensors = terms(u, rate) - terms(exact, exact_rate), fem.observe_points(space, POINTS)
    problem = fem.TransientProblem(residual, u, rate, [], sensors, [1.0] * 40, time=time, **options)
    error = problem.predict(NOTHING) - shape(*POINTS.T, np) * np.sin(4)
    return np.sqrt(np.mean(error**2))


def plane(x, y, module):
    return 0.5 + x - 0.7 * y  # which the elements hold exactly


def wave(x, y, module):
    return module.cos(3 * x) * module.sin(2 * y + 0.3)


def order_of(errors):
    order = -np.polyfit(np.arange(len(errors)), np.log2(errors), 1)[0]
    print(f"errors {np.array(errors)}, order {order:.2f}")
    return order


def test_the_steps_converge_at_order_three():
    errors = [manufactured_error(4, 1, plane, steps=np.arange(n) / n) for n in (32, 64, 128)]
    assert order_of(errors) == pytest.approx(3, abs=0.15)


@pytest.mark.parametrize("degree", [1, 2])
def test_the_elements_converge_at_their_order(degree):
    steps = np.arange(120) / 120
    errors = [manufactured_error(cells, degree, wave, steps=steps) for cells in (6, 12, 24)]
    assert order_of(errors) == pytest.approx(degree + 1, abs=0.25)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-6])
def test_automatic_steps_meet_the_tolerance(tolerance):
    peak = 1.5 * (1 - np.sin(4))
    assert tolerance / 300 < manufactured_error(4, 1, plane, tolerance=tolerance) / peak < tolerance


@pytest.mark.parametrize("log_diffusivity", [-4.0, 0.0, 4.0])
def test_steps_from_one_diffusivity_serve_others_through_jumps_of_a_fixed_value(log_diffusivity):
    space, u, rate, v = functions(line(600, 60.0), 2)
    log = dolfinx.fem.Function(dolfinx.fem.functionspace(space.mesh, ("DG", 0)))
    residual = (rate * v + ufl.exp(log) * ufl.dot(ufl.grad(u), ufl.grad(v))) * ufl.dx
    end = np.flatnonzero(fem.dof_coordinates(space)[:, 0] < 1e-9)
    times, reach = np.array([0.3, 1.0, 1.25, 2.0]), np.exp(log_diffusivity / 2)
    problem = fem.TransientProblem(
        residual, u, rate, [fem.Parameter.single("log", log)],
        fem.observe_points(space, [reach] * 4), times, fem.Constraints(space).fix(end), "positive",
        initial=0.0, schedules=[fem.Schedule("fixed", [0, 1], [2.0, 0.5])],
    )  # fmt: skip

    def response(lag):
        return special.erfc(1 / np.sqrt(4 * np.maximum(lag, 1e-12)))

    exact = 2 * response(times) - 1.5 * response(times - 1)
    assert_close(problem.predict(np.array([log_diffusivity])), exact, 1e-2 if reach < 1 else 1e-3)


def nonlinear_problem(comm, initial="given", **options):
    """With an uncertain field and initial state, a point source, and three kinds of schedule."""
    nodes = rectangle(5, 4)
    space, u, rate, v = functions(nodes, 1, comm)
    log, first = dolfinx.fem.Function(space), dolfinx.fem.Function(space)
    time, decay = (dolfinx.fem.Constant(space.mesh, 0.0) for _ in range(2))
    flux = 0.1 * ufl.exp(log) * (1 + u**2) * ufl.grad(u)
    source = ufl.cos(2 * time) - decay * u**3 - 0.3 * u.dx(0)
    residual = ((ufl.exp(u / 3) * rate - source) * v + ufl.dot(flux, ufl.grad(v))) * ufl.dx(
        degree=4
    )
    edge = on_edge(space)
    schedules = [
        fem.Schedule.point_source(space, [0.4, 0.5], [-np.inf, 0.2], [0.1, -0.2]),
        fem.Schedule("fixed", [-np.inf, 0.45], [0.3, 0.6], edge),
        fem.Schedule(decay, [0.3], [2.0]),
    ]
    prior = gb.Independent(
        fem.matern(nodes, "log", mean=0, sd=0.5, range=0.7, comm=comm),
        gb.Diagonal(0.4, 0.2, name="first", comm=comm),
    )
    parameters = [fem.Parameter.nodal("log", log), fem.Parameter.single("first", first)]
    problem = fem.TransientProblem(
        residual, u, rate, parameters, fem.observe_points(space, POINTS[:8]),
        [0, 0.2, 0.2, 0.5, 0.5, 0.5, 0.7, 0.7], fem.Constraints(space).fix(edge, 0.1),
        initial=first, balanced=initial == "steady", time=time, schedules=schedules,
        **options,
    )  # fmt: skip
    return problem, prior


@TWO_RANKS_AT_MOST
@pytest.mark.parametrize("initial", ["given", "steady"])
def test_conformance(comm, initial):
    gb.check_model(*nonlinear_problem(comm, initial, steps=[0.1]))


def test_any_ranks_give_the_same_steps_data_states_and_gradient(comm):
    def outcome(comm):
        problem, prior = nonlinear_problem(comm, tolerance=1e-3)
        point = prior.draw(gb.Stream(0), [0])
        linearization = problem.linearize(point[0])
        state = problem.advance(problem.initial_state(point), point, 0.0, 0.2)
        gradient = prior.layout.gather(linearization.vjp(np.ones((1, 8))))
        return problem.steps, linearization.value, problem.state_layout.gather(state), gradient

    for spread, serial in zip(outcome(comm), outcome(MPI.COMM_SELF), strict=True):
        assert_close(spread, serial, 1e-8)


def test_going_on_from_a_state_gives_the_same_data():
    problem, prior = nonlinear_problem(MPI.COMM_SELF, tolerance=1e-3)
    block = prior.draw(gb.Stream(0), range(2))
    states, early = problem.forecast(problem.initial_state(block), block, 0.0, slice(0, 6))
    assert_close(problem.observe(states, block, slice(3, 6)), early[:, 3:], 1e-12)
    late = problem.forecast(states, block, 0.5, slice(6, 8))[1]
    assert_close(np.hstack([early, late]), problem(block), 1e-9)


def test_the_filter_and_laplace_agree_on_it():
    problem, prior = nonlinear_problem(MPI.COMM_SELF, steps=[])
    data = problem.predict(prior.draw(gb.Stream(3), [0])[0])
    posterior = gb.Posterior(problem, prior, gb.Diagonal(np.zeros(8), 0.05), data)
    fit = gb.laplace(posterior).law
    law = gb.gmkf(posterior, None, gb.FilterSettings(60, windows=2), stream=gb.Stream(0)).law
    assert abs(law.mean[-1] - fit.mean[-1]) < 0.5 * fit.sd()[-1] < 0.25 * prior.sd()[-1]


def test_memory_is_bounded_and_the_derivatives_are_the_same(monkeypatch):
    def derivatives(count):
        space, u, rate, v = functions(line(3000), 1)
        log = dolfinx.fem.Function(space)
        residual = ((rate - 1) * v + ufl.exp(log) * u * v) * ufl.dx(degree=2)
        problem = fem.TransientProblem(
            residual, u, rate, [fem.Parameter.single("log", log)], fem.observe_points(space, [0.3]),
            [1.0], kind="positive", initial=0.0, steps=np.arange(count) / count,
        )  # fmt: skip
        tracemalloc.start()
        linearization = problem.linearize(np.zeros(1))
        slopes = [
            action(np.ones((1, 1))).item() for action in (linearization.jvp, linearization.vjp)
        ]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert slopes == pytest.approx([2 / np.e - 1] * 2, rel=1e-3)
        return peak

    taped = derivatives(100)
    monkeypatch.setattr(transient, "MAX_TAPE_BYTES", 0)
    monkeypatch.setattr(transient, "MAX_KEPT", 4)
    assert derivatives(100) < min(taped / 4, 1.5 * derivatives(16))


def test_a_step_is_halved_where_newtons_method_fails_and_a_blow_up_says_when():
    def solve(end):
        space, u, rate, v = functions(line(2), 1)
        # du/dt = u^2, so u = 1 / (1 - t)
        sensor, residual = fem.observe_points(space, [0.5]), (rate - u**2) * v * ufl.dx
        problem = fem.TransientProblem(residual, u, rate, [], sensor, [end], initial=1.0, steps=[])
        return problem.predict(NOTHING)

    assert solve(0.7) == pytest.approx(1 / 0.3, rel=0.2)
    with pytest.raises(gb.SolveError, match=r"At time (0\.[89]|1\.[01])"):
        solve(1.5)


@pytest.mark.parametrize("times", [[1.0], [2.0, 1.0], [-1.0, 1.0], [1.0, np.nan]])
def test_bad_times_are_refused(times):
    space, u, rate, v = functions(line(2), 1)
    sensors = fem.observe_points(space, [0.2, 0.5])
    with pytest.raises(gb.InputError, match="times"):
        fem.TransientProblem((rate + u) * v * ufl.dx, u, rate, [], sensors, times, initial=0.0)


def test_what_would_be_ignored_or_misread_is_refused():
    space, u, rate, v = functions(line(2), 1)
    given = (rate + u) * v * ufl.dx, u, rate, [], fem.observe_points(space, [0.2]), [1.0]
    for target in ("loads", "fixed", dolfinx.fem.Constant(space.mesh, 0.0)):
        schedule = fem.Schedule(target, [0], [1], np.array([0]))
        with pytest.raises(gb.InputError, match="schedule"):
            fem.TransientProblem(*given, initial=0.0, schedules=[schedule])
    with pytest.raises(gb.InputError, match="overwrites the state"):
        fem.TransientProblem(*given, initial=u)


@pytest.mark.parametrize("periods", [1, pytest.param(30, marks=pytest.mark.slow)])
def test_an_oscillation_is_not_damped_unseen(periods):
    space = dolfinx.fem.functionspace(line(1).to_dolfinx(MPI.COMM_SELF), ("Lagrange", 1, (2,)))
    u, rate, v = dolfinx.fem.Function(space), dolfinx.fem.Function(space), ufl.TestFunction(space)
    residual = ufl.dot(rate - 2 * np.pi * ufl.perp(u), v) * ufl.dx
    sensor, first = fem.observe_points(space, [0.5]), np.array([1.0, 0, 1, 0])
    problem = fem.TransientProblem(
        residual, u, rate, [], sensor, [periods], initial=first, tolerance=2e-3
    )
    assert problem.predict(NOTHING) == pytest.approx(1, abs=0.01)


def level_problem(outflow, end, initial):
    """du/dt + outflow(u, t) = 0, alike everywhere."""
    space, u, rate, v = functions(line(1), 1)
    time, sensor = dolfinx.fem.Constant(space.mesh, 0.0), fem.observe_points(space, [0.5])
    residual = (rate + outflow(u, time)) * v * ufl.dx
    return fem.TransientProblem(residual, u, rate, [], sensor, [end], initial=initial, time=time)


def test_nor_is_a_growth():
    logistic = level_problem(lambda u, t: -u * (1 - u), 400.0, 0.01)
    assert logistic.predict(NOTHING) == pytest.approx(1, abs=1e-3)


def test_steps_are_fitted_past_the_last_reading_too():
    problem, block = level_problem(lambda u, t: -ufl.cos(t), 1.0, 0.0), np.empty((1, 0))
    state = problem.advance(problem.initial_state(block), block, 0.0, 40.0)
    assert state == pytest.approx(np.sin(40), abs=2e-3)


def test_loads_and_fixed_values_by_dof_are_the_same_on_any_ranks(comm):
    space, u, rate, v = functions(line(6), 1, comm)
    x = fem.dof_coordinates(space)[:, 0]
    (ends,) = np.nonzero(np.isclose(np.abs(x - 0.5), 0.5))
    schedules = [
        fem.Schedule("load", [-np.inf], [1.0], np.arange(len(x))),
        fem.Schedule("fixed", [-np.inf], [2.0], weights=x[ends]),
    ]
    problem = fem.TransientProblem(
        ufl.dot(ufl.grad(u), ufl.grad(v)) * ufl.dx, u, rate, [], fem.observe_points(space, [0.5]),
        [0.0], fem.Constraints(space).fix(ends), initial=0.0, balanced=True, schedules=schedules,
    )  # fmt: skip
    assert problem.predict(NOTHING) == pytest.approx(6 / 8 + 1)


MOMENTS = st.lists(st.floats(0, 1e4).map(lambda time: round(time, 4)), max_size=8)


@given(MOMENTS, MOMENTS)
def test_steps_land_on_every_reading_and_jump_and_grow_gently(readings, jumps):
    readings, jumps = np.array([*readings, 1.0]), np.array(jumps)
    times = time_steps.growing_steps(0.0, readings, jumps)
    assert (np.diff(times) > 0).all() and times[-1] == readings.max()
    assert np.isin(np.append(readings, jumps[jumps < times[-1]]), times).all()
    assert len(times) <= 32 * (len(readings) + len(jumps))


@pytest.mark.parametrize("element", [("Lagrange", 3), ("DG", 1), ("Lagrange", 2, (2,))])
def test_portable_dofs_are_the_same_on_any_ranks(comm, element):
    def places(comm):
        space = dolfinx.fem.functionspace(rectangle(4, 3).to_dolfinx(comm), element)
        dofs = PortableDofs(space)
        part = dofs.part("u")
        assert_close(part.coordinates[dofs.numbers], fem.dof_coordinates(space), 1e-14)
        return part.coordinates

    assert_close(places(comm), places(MPI.COMM_SELF), 1e-14)
