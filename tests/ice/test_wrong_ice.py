"""With default settings, on glaciers that are wrong in ways that their cases do not state."""

import numpy as np
import pytest

import geobayes as gb
from support import read_csv, write_csv

X = np.linspace(100, 9900, 40)
BETA = "7 + sin(2*pi*x/10000)"
MESH = "geometry.cells=[24, 3]"


@pytest.fixture
def twin(command, monkeypatch):
    """Simulates readings with some settings, and gives a function that inverts them."""
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)

    def invert(*settings, verb="invert", status=0):
        found, _, errors = command(
            verb, "case.toml", "-o", "out", "--overwrite", settings=[MESH, *settings]
        )
        assert found == status, errors
        return gb.load_results("out")

    def twin(*settings, sigma=0.02):
        write_csv("velocities.csv", x=X)
        exact = invert(
            f"sliding.beta={BETA}",
            "geometry.cells=[400, 6]",
            "model_error=none",
            *settings,
            verb="forward",
        ).predicted
        noise = sigma * np.random.default_rng(0).normal(size=(2, len(X)))
        vx, vz = exact[["predicted_vx", "predicted_vz"]].to_numpy().T + noise
        write_csv("velocities.csv", x=X, vx=vx, vz=vz, sigma=sigma)
        return invert

    return twin


def share_held(results):
    found = results.posterior
    return np.mean(abs(found["mean"] - 7 - np.sin(2 * np.pi * found["x"] / 1e4)) < 2 * found["sd"])


@pytest.mark.slow
def test_a_rate_factor_that_is_off_is_allowed_for_by_every_method(twin):
    invert = twin("ice.rate_factor=2.140373e-7*exp(0.6*cos(2*pi*x/10000) - 0.5)", sigma=0.01)
    assert (
        share_held(invert("model_error.rate_factor=exact", "model_error.discrepancy=false")) < 0.6
    )
    laplace = invert()
    found = laplace.posterior
    assert share_held(laplace) > 0.9 and laplace.summary["model_error"] is None
    truth = np.log(2.140373e-7) + 0.6 * np.cos(2 * np.pi * found["x"] / 1e4) - 0.5
    assert (abs(np.log(found["rate_factor"]) - truth) < 2 * found["rate_factor_sd_log"]).all()
    assert found["rate_factor_sd_log"].mean() < 0.5
    for method in ("{method='smoother'}", "{method='mcmc', chain_length=3000}"):
        other = invert(f"inference={method}").posterior
        assert np.mean(abs(other["mean"] - found["mean"]) / found["sd"]) < 0.7
        for name in ("sd", "rate_factor_sd_log", "basal_drag_sd_kpa"):
            assert other[name].mean() == pytest.approx(found[name].mean(), rel=0.3)


@pytest.mark.parametrize("samples", [12, 80])
def test_with_stated_errors_the_flow_and_the_curves_fit_the_readings(twin, samples):
    invert = twin("ice.rate_factor=6e-7")
    prior = f"prior.beta={{mean='{BETA}', sd=0.15, range=5000}}"
    results = invert(f"model_error={{samples={samples}, rate_factor={{sd=0.7}}}}", prior)
    table, ice = results.predicted, results.fields["ice"]
    assert np.std(table["predicted_vx"] - table["vx"]) < 0.025
    top = ice["points"][:, 1] > -ice["points"][:, 0] * 17.4533e-4 - 1
    flow = np.interp(X, ice["points"][top, 0], ice["vx"][top])
    assert np.sqrt(np.mean((flow - table["vx"]) ** 2)) < 0.04
    low, high = results.summary["implied"]["rate_factor"]["interval_95"]
    assert low < 6e-7 / 2.140373e-7 < high and high / low < 8


def test_a_rate_factor_that_is_far_off_is_named(twin):
    invert = twin()
    results = invert(
        "ice.rate_factor=3e-5", f"prior.beta={{mean='{BETA}', sd=0.1, range=5000}}", status=3
    )
    assert "Check ice.rate_factor" in results.summary["failed_checks"][0]
    few = invert("model_error={samples=10, glen_n={sd=0.05}}")
    assert (few.posterior["rate_factor_sd_log"] < 0.701).all() and (
        few.posterior["glen_n_sd"] < 0.0501
    ).all()


def test_a_speed_takes_the_learnt_error_of_its_component(twin):
    invert = twin()
    table = read_csv("velocities.csv")
    vx = table["vx"] + 0.3 * np.sin(X / 150)
    write_csv("velocities.csv", x=X, vx=vx, sigma=0.02)
    both = [f"{{name='{name}', quantity='{name}', x={X[4]}}}" for name in ("vx", "speed")]
    summary = invert(f"prediction=[{', '.join(both)}]").summary
    assert summary["discrepancy"] > 3
    assert summary["predictions"]["speed"] == pytest.approx(summary["predictions"]["vx"], rel=0.01)


def test_the_bed_that_the_readings_imply_is_reported(twin):
    line = read_csv("flowline.csv")
    write_csv("deeper.csv", **line | {"bed": line["bed"] - 60})
    invert = twin("geometry.flowline=deeper.csv")
    errors = "model_error={samples=30, method='prior', rate_factor='exact', bed={sd=40}}"
    results = invert(
        errors,
        "prior.beta={mean=7, sd=0.05, range=5000}",
        f"prior.beta.mean={BETA}",
        "geometry.cells=[16, 2]",
    )
    found = results.posterior
    error = found["bed"] - np.interp(found["x"], line["x"], line["bed"] - 60)
    assert (abs(error) < 2.5 * found["bed_sd"]).all() and (found["bed_sd"] < 20).all()


def test_a_users_coarse_mesh_is_measured_and_allowed_for(twin):
    x = np.linspace(0, 1e4, 401)
    surface = -x * 17.4533e-4
    write_csv(
        "flowline.csv", x=x, surface=surface, bed=surface - 250 + 25 * np.sin(x * np.pi / 500)
    )
    invert, exact = twin(), "model_error.rate_factor=exact"
    coarse = [exact, "geometry.cells=[50, 2]", "model_error.discrepancy=false"]
    counted = invert(*coarse)
    assert counted.summary["mesh_error"] > 2 and counted.summary["mesh_refinements"] == 0
    assert "raise geometry.cells from [50, 2]" in " ".join(counted.summary["verdict"])
    uncounted = invert(*coarse, "model_error.mesh=false", status=3)
    errors = [
        np.std(each.predicted["predicted_vx"] - each.predicted["vx"])
        for each in (counted, uncounted)
    ]
    assert share_held(counted) > 0.9 and errors[0] < errors[1] / 2


def test_the_sd_and_the_range_of_a_prior_are_estimated_and_a_field_beats_one_value(twin):
    invert = twin()
    settings = ["prior.beta.sd=estimate", "prior.beta.range=estimate"]
    results = invert(*settings)
    found = results.summary["hyperparameters"]["beta"]
    assert 0.5 < found["sd"] < 2.5 and found["range"] > 4000 and share_held(results) > 0.9
    scores = invert(verb="validate").summary["held_out"]
    assert (scores["by"], scores["runs"], scores["readings"]) == ("block", 5, 80)
    assert scores["coverage_95"] > 0.85 and scores["crps"] < scores["uniform"]["crps"]
