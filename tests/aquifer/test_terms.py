"""Terms from outside the package, and the steps in time that serve any residual."""

import dataclasses

import numpy as np
import pytest
import ufl
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import integrate, special
from test_model import busy_site, side

import aquifer_inverse as aq
import geobayes as gb
from aquifer_inverse import physics
from aquifer_inverse.__main__ import APPLICATION
from aquifer_inverse.model.aquifer import Aquifer
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.series.matrices import Matrices
from aquifer_inverse.problem import AquiferProblem
from geobayes.cli.main import run
from geobayes.fem import matern
from geobayes.fem.forms import LocalMatrix
from support import TWO_RANKS_AT_MOST, assert_close, read_summary, rectangle

NOTHING, NO_PARAMETERS = np.empty(0), gb.Layout([])
STRIP = rectangle(20, 2, 400.0, 40.0)
CONFINED = {"conductivity": 20, "thickness": 10, "specific_storage": 1e-4, "initial_head": 0}


def evaporation(head, v, conductivity, extinction):
    """Linear in the head, and in no way linear in the properties."""
    return ufl.sqrt(conductivity) / extinction * head * v


def spring(head, v):
    return 0.01 * head**2 * v


def water_table(head, v, conductivity):
    """Dupuit's: the saturated thickness is the head."""
    return conductivity * head * ufl.dot(ufl.grad(head), ufl.grad(v))


def strip(values, boundaries=(), steady=False, **terms):
    return aq.Site(aq.HeadElements(STRIP, 2), values, [], boundaries, steady, terms=terms)


def lakes(head):
    return [aq.Boundary(f"lake {x}", side(0, x, STRIP), "head", head) for x in (0, 400)]


def test_a_linear_term_gives_hantushs_drawdown_on_the_fast_path():
    square = 5000.0 * np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]])
    domain = aq.mesh_outline([square], aq.Sizing(900, 0.35, np.array([[0, 0, 5.0]])))
    values, well = CONFINED | {"extinction": 900}, aq.Well("A", 0, 0, 500)
    site = aq.Site(aq.HeadElements(domain.mesh, 2), values, [well], terms={"loss": evaporation})
    times = np.array([0.01, 0.1, 3.0])
    model = aq.AquiferModel(site, aq.Sensors.of(60, 0, times, drawdown=True), NO_PARAMETERS)
    ratio = 60**2 * np.sqrt(20) / 900 / 200  # (r / B)^2

    def well_function(u):
        return integrate.quad(lambda y: np.exp(-y - ratio / (4 * y)) / y, u, np.inf)[0]

    exact = [500 / (800 * np.pi) * well_function(60**2 * 1e-3 / (800 * t)) for t in times]
    assert model.has_fast_path
    assert_close(model.predict(NOTHING), exact, 2e-3)
    assert exact[-1] < 0.5 * 500 / (800 * np.pi) * special.exp1(60**2 * 1e-3 / 2400)
    budget = History.of(model, NOTHING, 3.0, pumping_only=True).budgets[""]
    assert budget["loss"] == pytest.approx(1500 - 500 * 1e-3 * 900 / np.sqrt(20), rel=1e-3)


def test_a_nonlinear_term_gives_its_closed_form_and_its_line_in_the_budget():
    times = np.array([0.01, 0.05, 0.4])
    site = strip(CONFINED | {"initial_head": 3}, spring=spring)
    model = aq.AquiferModel(site, aq.Sensors.of(100, 10, times), NO_PARAMETERS)
    exact = 3 / (1 + 3 * 0.01 * times / 1e-3)  # of S du/dt = -0.01 u^2
    assert not model.has_fast_path
    assert_close(model.predict(NOTHING), exact, 2e-4)
    volume = 1e-3 * 400 * 40 * (3 - exact[-1])
    budget = History.of(model, NOTHING, 0.4, pumping_only=False).budgets[""]
    assert budget == pytest.approx({"storage": volume, "spring": -volume}, rel=2e-4)


@pytest.mark.parametrize("steady", [True, False])
def test_a_true_water_table_gives_dupuits_mound(steady):
    values = {"conductivity": 2, "recharge": 2e-3} | ({} if steady else {"specific_yield": 0.1})
    site, x = strip(values, lakes(5.0), steady, conduction=water_table), np.array([30, 120, 200])
    model = aq.AquiferModel(site, aq.Sensors.of(x, 10, 50.0 * (not steady)), NO_PARAMETERS)
    assert_close(model.predict(NOTHING), np.sqrt(25 + 2e-3 * x * (400 - x) / 2), 1e-4)
    budget = History.of(model, NOTHING, 50.0 * (not steady), pumping_only=False).budgets[""]
    assert budget["lake 0"] == pytest.approx(-16 * (1 if steady else 50), rel=1e-5)


@TWO_RANKS_AT_MOST
@pytest.mark.parametrize(
    "terms",
    [{"loss": evaporation}, {"spring": spring}, {"conduction": water_table}],
    ids=["linear", "sink", "dupuit"],
)
def test_conformance(terms, comm):
    mesh = rectangle(4, 3, 400.0, 300.0)
    values = {"thickness": 10, "specific_yield": 0.01}
    lake, well = aq.Boundary("lake", side(0, 0, mesh), "head", 8.0), aq.Well("A", 230, 140, 60)
    site = aq.Site(aq.HeadElements(mesh, 1), values, [well], [lake], terms=terms)
    prior = gb.Independent(
        matern(mesh, "log_conductivity", mean=2, sd=0.5, range=200, comm=comm),
        gb.Diagonal(8, 0.3, name="initial_head", comm=comm),
        *[gb.Diagonal(7, 0.5, name="log_extinction", comm=comm)] * ("loss" in terms),
    )
    sensors = aq.Sensors.of([100, 300], 100, 0.3, drawdown=[False, True])
    model = aq.AquiferModel(site, sensors, prior.layout)
    assert model.has_fast_path == ("loss" in terms)
    gb.check_model(model, prior)


@pytest.mark.parametrize(
    "term",
    [
        lambda head, v: 0.01 * head.dx(0) * v,  # not symmetric
        lambda head, v: -1e-4 * head * v,  # it grows
        lambda time, v: -1e-3 * ufl.sin(time) * v,
        lambda head, v: ufl.conditional(head < 6, -1e-2, 0) * v,  # it has no slope
        lambda head, rate, v: 1e-4 * head * rate * v,
    ],
)
def test_the_fast_path_is_taken_only_where_it_is_right(term):
    model = aq.AquiferModel(strip(CONFINED, own=term), aq.Sensors.of(9, 9, 0.1), NO_PARAMETERS)
    assert not model.has_fast_path


def test_a_term_that_changes_in_time_gives_its_closed_form():
    site = strip(CONFINED, seasons=lambda time, v: -1e-3 * ufl.cos(time) * v)
    times = np.array([1.0, 30.0])
    layout = gb.Layout([gb.Part("log_conductivity", 1)])
    heads = aq.AquiferModel(site, aq.Sensors.of(9, 9, times), layout).predict(np.ones(1))
    assert_close(heads, np.sin(times), 1e-3)


@settings(max_examples=5)
@given(st.floats(-4, 4), st.floats(-3, 3), st.floats(0.05, 0.95))
def test_unfitted_steps_agree_with_the_series_at_any_diffusivity(log_k, log_storage, share):
    lake = aq.Boundary("lake", side(0, 0, STRIP), "head", 0.0)
    well = aq.Well("A", 200, 20, [[0, 100], [share, 30]])
    site = aq.Site(aq.HeadElements(STRIP, 1), {"thickness": 10}, [well], [lake])
    layout = gb.Layout([gb.Part("log_conductivity", 1), gb.Part("log_specific_storage", 1)])
    sensors = aq.Sensors.of([200, 180], 21, [[0.03], [1.0]], drawdown=True)
    series, steps = (
        aq.AquiferModel(site, sensors, layout, fast_path=fast).predict(
            np.array([2 + log_k, log_storage - 8])
        )
        for fast in (True, False)
    )
    assert_close(steps, series, 1e-3)


@pytest.mark.parametrize("start", ["given", "balanced", "steady"])
def test_steps_agree_with_the_series_on_every_kind_of_forcing(start):
    series, prior = busy_site(MPI.COMM_SELF, 1, start)
    steps, _ = busy_site(MPI.COMM_SELF, 1, start, fast_path=False, typical=prior.mean)
    point, change = prior.draw(gb.Stream(0), range(2))
    ours, theirs = steps.linearize(point), series.linearize(point)
    assert_close(ours.value, theirs.value, 1e-3)
    assert_close(ours.jvp(change[None]), theirs.jvp(change[None]), 1e-3)
    histories = [History.of(model, point, 2.0, pumping_only=False) for model in (steps, series)]
    assert_close(histories[0].heads, histories[1].heads, 1e-3)
    for test, expected in histories[1].budgets.items():
        assert histories[0].budgets[test].keys() == expected.keys()
        assert_close([*histories[0].budgets[test].values()], [*expected.values()], 1e-3)
    if start != "steady":
        block = point[None]
        states, early = steps.forecast(steps.initial_state(block), block, 0.0, slice(0, 12))
        late = steps.forecast(states, block, 0.3, slice(12, 24))[1]
        assert_close(np.hstack([early, late])[0], ours.value, 1e-8)


def test_a_nonlinear_aquifer_agrees_on_any_rank_count(comm):
    def data(comm):
        river = aq.Boundary("river", side(0, 400, STRIP), "river", [[0, 5.0], [1, 6.0]], 0.5)
        site = strip({"conductivity": 9, "specific_yield": 0.1}, [river], conduction=water_table)
        site = dataclasses.replace(site, wells=[aq.Well("A", 200, 20, 10)])
        sensors = aq.Sensors.of(190, 20, 2.0, river=[-1, 0])
        layout = gb.Layout([gb.Part("log_conductivity_change", 1)], comm)
        return aq.AquiferModel(site, sensors, layout).predict(layout.local(np.ones(1)))

    assert_close(data(comm), data(MPI.COMM_SELF), 1e-8)


@pytest.mark.parametrize(
    "example", [pytest.param("well-field", marks=pytest.mark.slow), "pumping-test", "valley"]
)
def test_steps_agree_with_the_series_on_the_examples(tmp_path, example):
    APPLICATION.examples[example](tmp_path)
    problem = AquiferProblem(tmp_path / "case.toml", purpose="forward")
    series, steps = (
        aq.AquiferModel(problem.site, problem.survey.sensors, NO_PARAMETERS, fast_path=fast)
        for fast in (True, False)
    )
    expected, found = series.predict(NOTHING), steps.predict(NOTHING)
    peak = np.ptp(expected)
    print(f"{example}: {np.abs(found - expected).max() / peak:.1e} of the peak")
    assert np.abs(found - expected).max() < 1e-3 * peak


def test_a_term_in_physics_reaches_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setattr(physics, "TERMS", [*physics.TERMS, ("spring", spring)])
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text("""
        domain = { outline = [[0, 0], [90, 0], [90, 90], [0, 90]], cell_size = 45 }
        aquifer = { thickness = 10, conductivity = 5, initial_head = 3 }
        observations = { file = "heads.csv", sigma = 0.001 }
        prior.specific_storage = { median = 3e-4, sd = 1 }
    """)
    rows = [f"40,40,{time},{3 / (1 + 30 * time)}" for time in (0.02, 0.1)]
    (tmp_path / "heads.csv").write_text("\n".join(["x,y,time,head", *rows]))
    # The spring makes the heads drift, which fails a check.
    assert run(APPLICATION, ["invert", "case.toml", "-o", "out", "--quiet"]) == 3
    summary = read_summary(tmp_path / "out")
    assert summary["parameters"]["specific_storage"]["median"] == pytest.approx(1e-4, rel=2e-3)
    assert summary["water_budget"]["run"]["inflows"]["spring"] < 0


def test_a_term_that_asks_for_what_is_not_there_is_refused():
    with pytest.raises(gb.InputError, match=r"terms\['loss'\]: needs extinction"):
        aq.AquiferModel(strip(CONFINED, loss=evaporation), aq.Sensors.of(9, 9), NO_PARAMETERS)


def test_terms_in_physics_add_up_and_may_ask_for_a_new_quantity(monkeypatch):
    watering = ("recharge", lambda v, irrigation: -irrigation * v)
    monkeypatch.setattr(physics, "TERMS", [*physics.TERMS, watering])
    values, sensors = CONFINED | {"recharge": 1e-3}, aq.Sensors.of(9, 9, 1.0)
    with pytest.raises(gb.InputError, match="needs irrigation"):
        aq.AquiferModel(strip(values), sensors, NO_PARAMETERS)
    model = aq.AquiferModel(strip(values | {"irrigation": 2e-3}), sensors, NO_PARAMETERS)
    assert model.predict(NOTHING) == pytest.approx(3, rel=1e-4)


def test_a_river_that_loses_touch_is_stepped_and_its_flow_follows_its_law(monkeypatch):
    def perched(head, v, stage, conductance):
        return conductance * (ufl.max_value(head, stage - 60) - stage) * v

    monkeypatch.setattr(physics, "river", perched)
    site = strip(CONFINED, [aq.Boundary("river", side(0, 0, STRIP), "river", 1.0, 0.5)])
    assert not aq.AquiferModel(site, aq.Sensors.of(9, 9), NO_PARAMETERS).has_fast_path
    leaky = CONFINED | {"leakage_resistance": 1e-3, "leakage_head": -100}
    site = dataclasses.replace(site, values=leaky, steady=True)
    flow = aq.AquiferModel(site, aq.Sensors.of(9, 9, river=0), NO_PARAMETERS).predict(NOTHING)
    assert flow == pytest.approx(0.5 * 60 * 40)


def test_a_budget_of_pumping_alone_is_not_swamped_by_a_background_that_moves():
    values = CONFINED | {"initial_head": 100, "leakage_head": 0, "leakage_resistance": 500}
    site = dataclasses.replace(strip(values), wells=[aq.Well("A", 200, 20, [[0, 1], [0.3, 2]])])
    series, steps = (
        History.of(model, NOTHING, 2.0, pumping_only=True).budgets[""]
        for fast in (True, False)
        for model in [aq.AquiferModel(site, aq.Sensors.of(9, 9), NO_PARAMETERS, fast_path=fast)]
    )
    assert steps == pytest.approx(series, rel=2e-3)


def test_a_source_within_the_term_of_conduction_stays_in_the_budget():
    site = strip(CONFINED, conduction=lambda head, v: physics.conduction(head, v, 20, 10) - v / 1e3)
    model = aq.AquiferModel(site, aq.Sensors.of(9, 9), NO_PARAMETERS)
    budget = History.of(model, NOTHING, 1.0, pumping_only=False).budgets[""]
    assert budget == pytest.approx({"conduction": 16, "storage": -16}, rel=1e-4)


@pytest.mark.parametrize(
    ("shape", "is_scaled"),
    [
        (lambda k, b: k * b, True),
        (lambda k, b: k * (1 + b), False),
        (lambda k, b: k**2 * b, False),
        (lambda k, b: b / k, False),
        (lambda k, b: ufl.min_value(k, 2) * b, False),
        (lambda k, b: ufl.conditional(k < 2, 1, 3) * k * b, False),
    ],
)
def test_cells_are_scaled_only_where_that_gives_the_assembled_matrix(comm, shape, is_scaled):
    def conduction(head, v, conductivity, thickness):
        return shape(conductivity, thickness) * ufl.dot(ufl.grad(head), ufl.grad(v))

    mesh = rectangle(4, 3, 400.0, 300.0)
    lake = aq.Boundary("lake", side(0, 0, mesh), "head", 8.0)
    terms = {"conduction": conduction}
    site = aq.Site(aq.HeadElements(mesh, 2), {}, [], [lake], steady=True, terms=terms)
    names = "log_conductivity", "log_thickness"
    prior = gb.Independent(*(matern(mesh, n, mean=1, sd=1, range=200, comm=comm) for n in names))
    aquifer = Aquifer(site, prior.layout)
    matrices = Matrices.of(aquifer)
    stiffness = matrices.assemble(prior.draw(gb.Stream(1), range(1))[0])[0]
    assert bool(matrices._scaled) == is_scaled
    assembled = LocalMatrix(ufl.derivative(aquifer.residual, aquifer.head)).values()
    assert_close(stiffness, assembled, 1e-12)
