"""Default settings against analytic solutions."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special

from aquifer_inverse.model.series.lags import Lags
from aquifer_inverse.model.series.step_response import TOLERANCE, cover
from support import assert_close

T, S, Q = 420.0, 1.75e-4, 788.0
AQUIFER = "aquifer = { thickness = 7, conductivity = 60, specific_storage = 2.5e-5 }\n"
WELL = 'well = [{ name = "PW", x = 0, y = 0, rate = 788, radius = 0.1 }]\n'
TIMES = np.geomspace(1e-5, 1, 31)


def theis(r, t):
    return Q / (4 * np.pi * T) * special.exp1(r**2 * S / (4 * T * np.maximum(t, 1e-30)))


def assert_within_1_percent(result, expected, label):
    """Of each sensor's own peak."""
    table, summary = result
    errors = np.abs(table["predicted_drawdown"].reshape(expected.shape) - expected).max(axis=-1)
    error = (errors / np.abs(expected).max(axis=-1)).max()
    print(f"{label}: {100 * error:.3f} % of the peak")
    assert error < 0.01
    assert all(abs(budget["relative_error"]) < 1e-4 for budget in summary["water_budget"].values())


@given(st.lists(st.floats(-7, 4), min_size=1, max_size=6), st.booleans())
def test_a_series_gives_the_step_response_of_every_mode(log_lags, integrated):
    lags, rates = 10.0 ** np.array(log_lags), np.geomspace(1e-9, 1e12, 200)
    total, one_step = 0.0, Lags(lags, np.zeros(1), np.ones(1))
    for series in cover([one_step]):
        vectors = series.expand(
            lambda f, s=series: f / (rates + s.shift), lambda v: v, np.ones((1, 200))
        )
        total += series.coefficients(one_step, np.full(len(lags), integrated)) @ vectors
    z = np.outer(lags, rates)
    exact = -np.expm1(-z) / rates
    if integrated:
        exact = lags[:, None] ** 2 * np.where(z < 1e-4, 0.5 - z / 6, (z + np.expm1(-z)) / z**2)
    np.testing.assert_allclose(total, exact, rtol=30 * TOLERANCE)


@pytest.mark.parametrize("degree", [1, 2])
def test_theis_over_five_decades_and_in_the_well(solve, degree):
    r = np.array([0, 3, 30, 400.0])[:, None]
    result = solve(
        AQUIFER + WELL, "forward", f"domain.degree={degree}", x=0.6 * r, y=0.8 * r, time=TIMES
    )
    assert_within_1_percent(result, theis(np.maximum(r, 0.1), TIMES), f"Theis, degree {degree}")
    assert result[1]["water_budget"]["run"]["inflows"]["storage"] == pytest.approx(Q, rel=1e-4)


def test_theis_when_the_cone_has_barely_arrived(solve):
    times = np.linspace(1e-4, 1e-3, 5)  # u falls to 1
    assert_within_1_percent(
        solve(AQUIFER + WELL, x=100, y=0, time=times), theis(100.0, times), "early Theis"
    )


def test_recovery(solve):
    r, times = np.array([[10.0], [90]]), np.r_[TIMES / 2, 0.5 + TIMES]
    result = solve(
        AQUIFER + "well = [{ x = 0, y = 0, schedule = [[0, 788], [0.5, 0]] }]", x=r, y=0, time=times
    )
    assert_within_1_percent(result, theis(r, times) - theis(r, times - 0.5), "recovery")


def test_hantush_and_its_steady_state(solve):
    r, leakage = np.array([[10.0], [90], [500]]), np.sqrt(T * 330)

    @np.vectorize
    def well_function(r, t):
        u = r**2 * S / (4 * T * t)
        return integrate.quad(
            lambda s: np.exp(-np.exp(s) - (r / leakage) ** 2 / 4 / np.exp(s)), np.log(u), 9
        )[0]

    leaky = "aquifer.leakage_resistance=330"
    result = solve(AQUIFER + WELL, "forward", leaky, x=r, y=0, time=TIMES)
    assert_within_1_percent(result, Q / (4 * np.pi * T) * well_function(r, TIMES), "Hantush")
    result = solve(AQUIFER + WELL, "forward", leaky, "aquifer.steady=true", x=r, y=0)
    assert_within_1_percent(result, Q / (2 * np.pi * T) * special.k0(r / leakage), "de Glee")


@pytest.mark.parametrize(
    ("edge", "sign"), [("boundary = [{ edges = [3], head = 0 }]", -1), ("", 1)]
)
def test_an_image_well(solve, edge, sign):
    domain = "domain.outline = [[-150, -2e4], [2e4, -2e4], [2e4, 2e4], [-150, 2e4]]\n"
    x = np.array([[-120.0], [-30], [60]])
    result = solve(domain + AQUIFER + WELL + edge, x=x, y=20, time=TIMES)
    expected = theis(np.hypot(x, 20), TIMES) + sign * theis(np.hypot(x + 300, 20), TIMES)
    assert_within_1_percent(result, expected, "image well")
    assert any("unnamed edge" in line for line in result[1]["verdict"]) == (sign > 0)


def test_each_test_has_its_own_wells_and_clock(solve):
    wells = 'well = [{x=0, y=0, rate=788, test="A"}, {x=40, y=0, rate=394, test="B"}]'
    result = solve(AQUIFER + wells, test=[["A"], ["B"]], x=[[40], [0]], y=0, time=TIMES)
    assert_within_1_percent(result, theis(40.0, TIMES) * [[1], [0.5]], "two tests")


def test_a_patch_is_the_mean_over_its_disc(solve):
    table, _ = solve(AQUIFER + WELL, x=0, y=0, time=1.0, patch_radius=50)
    mean = integrate.quad(lambda r: 2 * r * theis(r, 1.0), 0, 50)[0] / 50**2
    assert table["predicted_drawdown"] == pytest.approx(mean, rel=0.01)


STRIP = "domain.outline = [[0, 0], [1000, 0], [1000, 200], [0, 200]]\n" + AQUIFER
X = np.array([[0.0], [100], [450], [1000]])


def test_recharge_and_a_flux_drain_to_a_river_and_do_not_drift(solve):
    edges = "boundary = [{edges=[3], river={stage=5, conductance=2}}, {edges=[1], flux=0.3}]"
    table, summary = solve(
        STRIP + edges, "forward", "aquifer.recharge=1e-3", x=X, y=70, time=[0, 0.3, 1, 17.25]
    )
    expected = 5 + 1.3 / 2 + (1.3 * X - 1e-3 * X**2 / 2) / T
    assert_close(table["predicted_head"], expected.repeat(4), 1e-9)
    assert summary["drift"] < 1e-9
    inflows = np.array(list(summary["water_budget"]["run"]["inflows"].values()))
    assert_close(np.sort(inflows), 17.25 * np.array([-260, 0, 60, 200]), 1e-8)


def test_a_step_of_a_fixed_head_spreads_as_erfc(solve):
    times = 1 + np.geomspace(1e-3, 1e-2, 5)
    table, summary = solve(
        STRIP + "boundary = [{ edges = [3], head = [[0, 2], [1, 3]] }]", x=X[:3], y=70, time=times
    )
    assert_close(
        table["predicted_head"] - 2,
        special.erfc(X[:3] / np.sqrt(4 * T / S * (times - 1))).ravel(),
        2e-3,
    )
    assert abs(summary["water_budget"]["run"]["relative_error"]) < 1e-3


def test_an_initial_head_out_of_balance_drifts_and_is_reported(solve):
    edges = 'boundary = [{ edges = [1, 3], head = "x / 1000" }]'
    initial = "aquifer.initial_head=x/1000 + sin(pi*x/1000)"
    table, summary = solve(STRIP + edges, "forward", initial, x=500, y=70, time=[0, 0.02, 0.05])
    decay = np.exp(-T / S * (np.pi / 1000) ** 2 * table["time"])
    assert_close(table["predicted_head"], 0.5 + decay, 1e-4)
    assert (
        summary["drift"] == pytest.approx(1 - decay[-1], rel=1e-3)
        and "drift" in summary["verdict"][1]
    )


def test_a_well_that_pumped_before_the_start_recovers_when_it_stops(solve):
    case = STRIP + "boundary = [{ edges = [3], head = 0 }]\n"
    well = "well = [{ x = 200, y = 100, before_start = true, schedule = [[0, 42], [1, 0]] }]"
    table, _ = solve(case + well, x=900, y=100, time=[0, 1, 50])
    assert_close(table["predicted_head"], [-0.1, -0.1, 0], 1e-3)
    assert_close(table["predicted_drawdown"], [0, 0, -0.1], 1e-3)


def test_a_water_table_stores_its_specific_yield_and_warns_of_deep_drawdown(solve):
    case = (
        "aquifer = { thickness = 7, conductivity = 60, specific_yield = 0.175, "
        "water_table = 'linear' }\n" + WELL
    )
    result = solve(case, x=5, y=0, time=1e3 * TIMES)
    assert_within_1_percent(result, theis(5.0, TIMES), "water table")
    assert "linearised water table" in result[1]["verdict"][1]
    assert not result[1]["passed"] and solve(case, x=50, y=0, time=1.0)[1]["passed"]


def test_map_coordinates_change_nothing(solve):
    def drawdown(x, y):
        outline = np.add([[0, 0], [900, 0], [700, 800], [0, 600]], [x, y]).tolist()
        case = (
            f"domain.outline = {outline}\nwell = [{{ x = {x + 400}, y = {y + 300}, rate = 500 }}]\n"
            + AQUIFER
        )
        # The last two sensors are on an edge and on a vertex.
        return solve(
            case, x=x + np.array([430, 800, 700]), y=y + np.array([310, 400, 800]), time=0.1
        )[0]["predicted_drawdown"]

    assert_close(drawdown(-1.6e6, -3e5), drawdown(0, 0), 1e-6)
