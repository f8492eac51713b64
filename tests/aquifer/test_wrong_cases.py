"""With default settings, on cases that are wrong in ways that they do not state."""

from pathlib import Path

import numpy as np
import pytest
from scipy import special

from aquifer_inverse.__main__ import APPLICATION
from aquifer_inverse.case.readings import QUANTITIES
from geobayes.cli.main import run

CASE = """
aquifer.thickness = 8
well = [{ x = 0, y = 0, rate = 500 }]
prior.conductivity = { median = 10, sd = 2 }
prior.specific_storage = { median = 1e-4, sd = 2 }
"""
X, TIME = np.array([[20.0], [70.0]]), np.geomspace(2e-3, 1, 14)
NOISE = 0.01 * np.random.default_rng(0).normal(size=(2, 14))
SIGMA = "observations.sigma=0.01"


def theis(x=X, time=TIME):
    """K = 30 m/d and Ss = 5e-5 /m."""
    return 500 / (4 * np.pi * 240) * special.exp1(x**2 * 4e-4 / (4 * 240 * time))


def holds(summary, name="conductivity", truth=30):
    low, high = summary["parameters"][name]["interval_95"]
    return low < truth < high


def test_an_outlier_is_named_and_an_empty_row_is_predicted(solve):
    drawdown = theis() + NOISE
    drawdown[0, 3] *= 10
    drawdown[1, 6] = np.nan
    table, summary = solve(CASE, "invert", SIGMA, x=X, y=0, time=TIME, drawdown=drawdown)
    assert summary["passed"] and holds(summary) and holds(summary, "specific_storage", 5e-5)
    assert np.flatnonzero(table["outlier"]).tolist() == [3]
    assert "heads.csv, line 5." in " ".join(summary["verdict"])
    assert summary["discrepancy"] == 0 and summary["mesh_error"] < 0.1
    np.testing.assert_allclose(table["predicted_drawdown"], theis().ravel(), atol=0.012)
    assert (
        (table["predictive_sd_drawdown"] > 0.01) & (table["predictive_sd_drawdown"] < 0.013)
    ).all()

    table, summary = solve(CASE, "invert", SIGMA, "model_error=none")
    assert not (summary["passed"] or table["outlier"].any() or holds(summary))
    assert summary["discrepancy"] is None and summary["mesh_error"] is None


@pytest.mark.parametrize("method", ["laplace", "{method='smoother', members=24}"])
def test_a_drifting_sensor_widens_the_interval_and_the_curve_follows_it(solve, method):
    drawdown = theis() + NOISE + np.outer([0.04, 0.0], np.log(TIME / TIME[0]))
    inference = f"inference={method}" if "{" in method else f"inference.method={method}"
    table, summary = solve(CASE, "invert", SIGMA, inference, x=X, y=0, time=TIME, drawdown=drawdown)
    found = summary["parameters"][
        "conductivity"
    ]  # taken as exact, the readings give an sd of 0.004
    assert abs(np.log(found["median"] / 30)) < 3 * found["sd_log"] < 0.4
    assert summary["passed"] and summary["discrepancy"] > 3
    assert np.std(table["predicted_drawdown"] - table["drawdown"]) < 0.012
    assert "a drifting sensor" in " ".join(summary["verdict"])


@pytest.mark.parametrize("read", ["head", "drawdown"])
def test_heads_and_drawdowns_share_the_learnt_error(solve, read):
    drawdown = theis() + NOISE + np.outer([0.04, 0.0], np.log(TIME / TIME[0]))
    asked = [f"{{name='{name}', quantity='{name}', x=20, y=0, time=1}}" for name in QUANTITIES]
    both = f"prediction=[{', '.join(asked)}]"
    values = {"head": 50 - drawdown, "drawdown": drawdown}[read]
    table, summary = solve(
        CASE,
        "invert",
        SIGMA,
        both,
        "aquifer.initial_head=50",
        x=X,
        y=0,
        time=TIME,
        **{read: values},
    )
    head, fall = (summary["predictions"][name] for name in QUANTITIES)
    assert summary["discrepancy"] > 3 and head["p50"] == pytest.approx(
        50 - drawdown[0, -1], abs=0.03
    )
    # Among heads, what is learnt of the error at time 0 counts as a wrong datum.
    assert fall["p50"] == pytest.approx(drawdown[0, -1], abs={"head": 0.08, "drawdown": 0.03}[read])
    np.testing.assert_allclose(table["predicted_head"], 50 - drawdown.ravel(), atol=0.03)


def test_a_wild_reading_spoils_neither_an_estimated_sigma_nor_a_validation(solve):
    drawdown = theis() + NOISE
    drawdown[0, 3] = 1e6
    columns = {"x": X, "y": 0, "time": TIME, "drawdown": drawdown}
    _, summary = solve(CASE, "invert", "observations.sigma=estimate", **columns)
    assert summary["sigma"] == pytest.approx(0.01, rel=0.3) and holds(summary)
    table, summary = solve(CASE, "validate", SIGMA)
    assert (
        np.flatnonzero(table["outlier"]).tolist() == [3] and summary["held_out"]["rms_error"] < 0.03
    )


def test_a_rate_of_the_wrong_sign_is_named(solve):
    columns = {"x": 20, "y": 0, "time": TIME, "drawdown": theis()[0]}
    _, summary = solve(CASE, "invert", SIGMA, "well.0.rate=-500", **columns)
    assert "the sign of the wells' rate" in summary["failed_checks"][0]


def test_advice_names_only_keys_that_the_case_accepts(solve):
    case = """
    domain.outline = [[0, 0], [100, 0], [100, 100], [0, 100]]
    aquifer = { steady = true, thickness = 8, recharge = 0.01 }
    boundary = [{ edges = [3], head = 0 }]
    prior.conductivity = { median = 10, sd = 2 }
    """
    x = np.linspace(5, 95, 40)
    head = 0.01 * x * (200 - x) / (2 * 80) + 0.1 * np.sin(x / 8)
    _, summary = solve(case, "invert", SIGMA, "model_error=none", x=x, y=50, head=head)
    advice = " ".join(summary["failed_checks"])
    assert "correlation_length" in advice and "correlation_time" not in advice
    _, summary = solve(
        case,
        "invert",
        "observations.sigma=estimate",
        "model_error=none",
        "observations.correlation_length=estimate",
    )
    assert summary["hyperparameters"]["observations"]["correlation_length"] > 10
    assert holds(summary, truth=10)


def test_a_forecast_far_from_the_readings_keeps_its_sign_and_is_printed(solve, capsys):
    case = (
        CASE + "prediction = [{ name = 'far', quantity = 'drawdown', x = 900, y = 0, time = 0.1 }]"
    )
    columns = {"x": 20, "y": 0, "time": TIME[-4:], "drawdown": (theis() + NOISE)[0, -4:]}
    _, summary = solve(case, "invert", "observations.sigma=0.1", **columns)
    low, middle, high = (summary["predictions"]["far"][name] for name in ("p5", "p50", "p95"))
    assert -1e-4 < low < theis(900, 0.1) < high and high - middle > 2 * (middle - low)
    settings = ["--set", "observations.sigma=0.1", "--resume"]
    assert run(APPLICATION, ["invert", "case.toml", "-o", "out", *settings]) == 0
    printed = capsys.readouterr().out
    assert f"{high:.4g}] m" in printed and "conductivity" in printed


def test_two_conductivities_that_give_one_drawdown_fail_a_check(solve):
    case = """
    aquifer = { thickness = 8, specific_storage = 5e-5 }
    well = [{ x = 0, y = 0, rate = 500 }]
    prior.conductivity = { median = 15, sd = 1 }
    """
    columns = {"x": 100, "y": 0, "time": 0.025, "drawdown": theis(100, 0.025)}
    _, summary = solve(case, "invert", "observations.sigma=0.002", **columns)
    assert not summary["checks"]["several_minima"]["passed"]


def test_validation_never_sees_what_it_leaves_out(solve, capsys):
    drawdown = theis() + NOISE
    table, summary = solve(CASE, "validate", SIGMA, x=X, y=0, time=TIME, drawdown=drawdown)
    scores, error = summary["held_out"], table["drawdown"] - table["predicted_drawdown"]
    assert (scores["by"], scores["runs"]) == ("site", 2) and scores["coverage_95"] > 0.85
    assert scores["rms_error"] == pytest.approx(np.sqrt(np.mean(error**2)))
    draws = table["predictive_sd_drawdown"] * np.random.default_rng(0).normal(size=(2, 4000, 28))
    crps = np.mean(abs(draws[0] - error) - abs(draws[0] - draws[1]) / 2)
    assert scores["crps"] == pytest.approx(crps, rel=0.02)

    drawdown[1] += 1.0
    other, summary = solve(CASE, "validate", SIGMA, x=X, y=0, time=TIME, drawdown=drawdown)
    for name in ("predicted_drawdown", "predictive_sd_drawdown"):
        np.testing.assert_allclose(other[name][14:], table[name][14:], atol=1e-6)
    assert not summary["passed"]
    assert (
        run(APPLICATION, ["validate", "case.toml", "-o", "other", "--set", SIGMA, "--by", "test"])
        == 2
    )
    assert "Use --by site or time" in capsys.readouterr().err and not Path("other").exists()


def test_a_default_mesh_is_refined_until_its_error_is_small_beside_the_noise(solve):
    case = """
    domain.outline = [[0, 0], [1000, 0], [1000, 1000], [0, 1000]]
    aquifer = { steady = true, thickness = 8, conductivity = 10 }
    boundary = [{ edges = [3], head = "sin(pi*y/60)" }]
    """
    columns = {"x": np.linspace(5, 40, 12), "y": np.linspace(400, 600, 12)}
    exact = np.exp(-np.pi * columns["x"] / 60) * np.sin(np.pi * columns["y"] / 60)
    table, summary = solve(case, "forward", **columns)
    assert summary["mesh_refinements"] > 0 and summary["mesh_error"] < 1
    np.testing.assert_allclose(table["predicted_head"], exact, atol=0.015)
    table, summary = solve(case, "forward", "domain.cell_size=50", "observations.sigma=0.01")
    error = np.sqrt(np.mean((table["predicted_head"] - exact) ** 2)) / 0.01
    assert summary["mesh_refinements"] == 0 and 0.5 < summary["mesh_error"] / error < 2


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("model_error=off", 'a table of keys or "none"'),
        ("model_error.samples=50", "names nothing uncertain"),
        ("prior.conductivity.sd=estimate", "one value cannot tell its own sd"),
        ("model_error.thickness={sd=0.1, range='estimate'}", "only a prior's sd and range"),
        ("model_error.rate_factor=exact", "unknown key"),
    ],
)
def test_keys_that_cannot_be_met_are_refused(solve, setting, words):
    assert words in solve(
        CASE, "invert", SIGMA, setting, refused=True, x=X, y=0, time=TIME, drawdown=theis()
    )


@pytest.mark.parametrize(
    ("files", "unit", "keys", "published"),
    [
        ({"sioux100": 30.48, "sioux200": 60.96, "sioux400": 121.92}, "d", (15.24, 6605.754), 282.8),
        ({"piezometer_h30": 30, "piezometer_h90": 90}, "min", (7, 788), 66.09),
    ],
)
def test_published_tests_pass_with_intervals_that_hold_their_fits(
    solve, reference, files, unit, keys, published
):
    tables = [np.loadtxt(reference / "pumping_tests" / f"{name}.txt") for name in files]
    time, change = np.vstack(tables).T
    x = np.repeat(list(files.values()), [len(table) for table in tables])
    settings = [
        f"aquifer.thickness={keys[0]}",
        f"well.0.rate={keys[1]}",
        "observations.sigma=estimate",
    ]
    _, summary = solve(
        CASE,
        "invert",
        *settings,
        x=x,
        y=0,
        time=time / {"d": 1, "min": 1440}[unit],
        drawdown=-change,
    )
    assert summary["passed"] and holds(summary, truth=published)
