"""Many schedules and long ones: their answers, and how their cost grows."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import special

import aquifer_inverse as aq
import geobayes as gb
from aquifer_inverse.case.stress_keys import MAX_SCHEDULE
from aquifer_inverse.model.balance import History
from aquifer_inverse.model.series.lags import Lags
from aquifer_inverse.model.series.step_response import cover
from geobayes.fem import matern
from geobayes.fem.solver import counts
from support import assert_close, rectangle, write_csv

T, S = 200.0, 0.01
AQUIFER = "aquifer = { thickness = 10, conductivity = 20, specific_storage = 1e-3 }\n"
MESH = rectangle(6, 5, 1000.0, 800.0)


def superposed_theis(r, times, steps, rates):
    lags = np.maximum(times[:, None] - steps, 1e-30)
    return special.exp1(r**2 * S / (4 * T * lags)) @ np.diff(rates, prepend=0) / (4 * np.pi * T)


def side(x):
    return MESH.boundary[np.isclose(MESH.points[MESH.boundary, 0], x).all(axis=1)]


def well_field(wells, comm=MPI.COMM_SELF, *, steps=4, idle_sites=0):
    """Each well has its own schedule. Two sites are read, and then any `idle_sites` once each."""
    random, days = np.random.default_rng(0), np.arange(steps) / 2
    pumps = [
        aq.Well(
            str(number),
            *random.uniform(50, 750, 2),
            np.column_stack([days, random.uniform(0, 300, steps)]),
            before_start=number == 0,
        )
        for number in range(wells)
    ]
    boundaries = [
        aq.Boundary("lake", side(0), "head", [[0, 1], [0.3, 2]]),
        aq.Boundary("river", side(1000), "river", [[0, 0], [0.7, 1]], 5.0),
    ]
    site = aq.Site(aq.HeadElements(MESH, 1), {"thickness": 7}, pumps, boundaries)
    prior = gb.Independent(
        matern(MESH, "log_conductivity", mean=3, sd=1, range=400, comm=comm),
        gb.Diagonal(-8, 0.5, name="log_specific_storage", comm=comm),
        gb.Diagonal(7, 0.5, name="log_leakage_resistance", comm=comm),
        gb.Diagonal(1e-3, 1e-3, name="recharge", comm=comm),
        gb.Diagonal(1, 0.5, name="initial_head", comm=comm),
    )
    times = np.array([0, 0.2, 0.5, 0.501, 1.2, steps / 2])[:, None]
    read = aq.Sensors.of([110, 700], [100, 610], times, drawdown=[False, True])
    idle = aq.Sensors.of(
        np.linspace(200, 900, idle_sites).repeat(6), 33, np.tile(times.T, idle_sites)
    )
    sensors = aq.Sensors.join([read, idle]) if idle_sites else read
    return aq.AquiferModel(site, sensors, prior.layout), prior


def solves_of(work):
    before = counts["solves"]
    work()
    return counts["solves"] - before


@given(
    st.lists(st.tuples(st.floats(-4, 3), st.floats(-1, 1)), min_size=1, max_size=30),
    st.lists(st.floats(0, 1.5), min_size=1, max_size=10),
)
def test_the_series_give_every_modes_response_to_any_schedule(schedule, shares):
    log_gaps, sizes = np.array(schedule).T
    steps = np.cumsum(10**log_gaps)
    times, rates = np.append(np.array(shares) * steps[-1], steps), np.geomspace(1e-9, 1e9, 40)
    lags, total = Lags(times, steps, sizes), np.zeros((len(times), len(rates)))
    for series in cover([lags]):
        vectors = series.expand(
            lambda f, s=series: f / (rates + s.shift), lambda v: v, np.ones((1, len(rates)))
        )
        total += series.coefficients(lags, np.zeros(len(times), bool)) @ vectors
    ages = times[:, None] - steps
    ages[ages <= 1e-12 * times[:, None]] = 0
    responses = -np.expm1(-ages[:, None] * rates[:, None]) / rates[:, None]
    bound = 3e-4 * (responses @ np.abs(sizes)) + 1e-300
    assert (np.abs(total - responses @ sizes) <= bound).all()


def test_wells_with_their_own_schedules_superpose_theis(solve):
    random, steps, times = np.random.default_rng(1), np.arange(10.0), np.linspace(0.4, 12, 15)
    places, rates = random.uniform(-150, 150, (8, 2)), random.uniform(0, 400, (8, 10))
    wells = "".join(
        f"[[well]]\nx = {x}\ny = {y}\nschedule = {np.column_stack([steps, own]).tolist()}\n"
        for (x, y), own in zip(places, rates, strict=True)
    )
    table, summary = solve(AQUIFER + wells, x=[[0], [200]], y=0, time=times)
    for x, found in zip((0, 200), table["predicted_drawdown"].reshape(2, -1), strict=True):
        distances = np.hypot(*(places - [x, 0]).T)
        each = [superposed_theis(r, times, steps, q) for r, q in zip(distances, rates, strict=True)]
        assert_close(found, np.sum(each, axis=0), 5e-3)
    assert abs(summary["water_budget"]["run"]["relative_error"]) < 1e-4


def test_thirty_years_of_daily_rates_superpose_theis_in_little_memory(solve):
    random, days = np.random.default_rng(2), np.arange(11_000.0)
    rates, times = random.uniform(0, 400, len(days)), np.sort(random.uniform(0, 11_000, 3000))
    write_csv("rates.csv", time=days, rate=rates)
    case = AQUIFER + 'well = [{ x = 0, y = 0, schedule = "rates.csv" }]'
    tracemalloc.start()
    table, summary = solve(case, x=40, y=0, time=times)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * len(days) * len(times) / 4  # a quarter of what the lags would take
    expected = superposed_theis(40.0, times[::100], days, rates)
    assert_close(table["predicted_drawdown"][::100], expected, 5e-3)
    assert abs(summary["water_budget"]["run"]["relative_error"]) < 1e-4


def test_the_longest_schedule_equals_its_steps_summed_one_by_one():
    random = np.random.default_rng(3)
    steps, times = np.arange(MAX_SCHEDULE) / 100, np.array([17.123, 9999.995])
    sizes, rates = np.diff(random.random(len(steps)), prepend=0), np.array([1e-7, 1e-2, 1e2])
    ages = times[:, None] - steps
    expected = [((ages > 1) * np.exp(-rate * np.abs(ages))) @ sizes for rate in rates]
    assert_close(Lags(times, steps, sizes).decayed(rates, 1.0, np.inf).T, expected, 1e-9)


def test_a_schedule_past_the_limit_is_refused(solve, monkeypatch):
    monkeypatch.setattr("aquifer_inverse.case.stress_keys.MAX_SCHEDULE", 2)
    well = "well = [{ x = 0, y = 0, schedule = [[0, 1], [1, 2], [2, 3]] }]"
    assert "over 2 steps" in solve(AQUIFER + well, refused=True, x=9, y=0, time=1)


def test_no_work_takes_more_solves_for_more_wells():
    def solves(wells):
        model, prior = well_field(wells)
        point, state = prior.mean[None], model.initial_state(prior.mean[None])
        linearization = model.linearize(prior.mean)
        return [
            solves_of(lambda: model.predict(prior.mean)),
            solves_of(lambda: linearization.jvp(point)),
            solves_of(lambda: linearization.vjp(np.ones((1, model.data_size)))),
            solves_of(lambda: model.forecast(state, point, 0.0, slice(0, 12))),
            solves_of(lambda: History.of(model, prior.mean, 2.0, pumping_only=False)),
        ]

    assert solves(15) == solves(45)


def test_pooled_wells_have_an_exact_jacobian(monkeypatch):
    monkeypatch.setattr("aquifer_inverse.model.series.sensitivity.MAX_TABLE_ROWS", 0)
    gb.check_model(*well_field(6))


def test_pooling_changes_no_value_or_derivative_on_any_rank_count(comm):
    def measure(model, prior):
        """Of the first twelve data, by solves and then by the table."""
        point, change = prior.draw(gb.Stream(0), range(2))
        weights = np.pad(np.arange(12.0), (0, model.data_size - 12))[None]
        linearization = model.linearize(point)
        yield from (model.predict(point)[:12], linearization.value[:12])
        for _ in range(2):
            yield linearization.jvp(change[None])[0, :12]
            yield prior.layout.gather(linearization.vjp(weights))
            linearization.vjp(np.ones((40, model.data_size)))
        assert solves_of(lambda: linearization.jvp(change[None])) == 0

    # With more sites than wells, each well has its own series.
    pooled, unpooled = measure(*well_field(5, comm)), measure(*well_field(5, idle_sites=6))
    for found, expected in zip(pooled, unpooled, strict=True):
        assert_close(found, expected, 1e-9)


def test_the_table_of_a_loggers_derivatives_equals_the_solves():
    model, prior = well_field(1)
    logger = aq.Sensors.of(110, 100, np.geomspace(0.01, 2, 200))
    linearization = aq.AquiferModel(model.aquifer.site, logger, prior.layout).linearize(prior.mean)
    change = prior.deviations(gb.Stream(0), [0])
    solved = linearization.jvp(change)
    assert_close(linearization.jvp(change.repeat(32, axis=0))[:1], solved, 1e-10)
    assert solves_of(lambda: linearization.jvp(change)) == 0


def test_pooled_states_carry_a_run_on_and_conserve_water(comm):
    model, prior = well_field(12, comm)
    draws = prior.draw(gb.Stream(0), range(2))
    _, stepped = gb.Evolution.forecast(model, model.initial_state(draws), draws, 0.0, slice(0, 12))
    assert_close(stepped, model(draws), 2e-5)
    inflows = History.of(model, draws[0], 2.0, pumping_only=False).budgets[""]
    assert sum(inflows.values()) == pytest.approx(0, abs=1e-4 * max(inflows.values()))
