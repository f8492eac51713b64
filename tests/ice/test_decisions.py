"""Predictions, candidates, chains, real errors and calibration, from a case file."""

from pathlib import Path

import numpy as np
import pytest
from glaciers import slab

import geobayes as gb
from geobayes.fem import matern
from icesheet_inverse import Glacier, Section, Sensors
from support import assert_close, read_csv, read_summary, run, write_csv

PREDICTIONS = (
    "prediction=[{name='q', quantity='flux', x=2500}, {name='tau', quantity='basal_drag'}]"
)
STRESS = 910 * 9.81 * 250 * np.radians(0.1)


def run_verb(command, verb, *settings, options=()):
    status, _, errors = command(
        verb, "case.toml", "-o", "out", "--overwrite", "--quiet", *options, settings=settings
    )
    summary = read_summary(Path("out"))
    assert (status, errors.splitlines()) == (3 * (not summary["passed"]), summary["failed_checks"])
    return summary


@pytest.mark.parametrize("single", [False, True])
def test_flux_and_drag_have_exact_derivatives_and_closed_forms(comm, single):
    section = Section.of(slab(), (8, 2))
    prior = matern(section.bed, "beta", mean=7, sd=0.5, range=5000, comm=comm)
    prior = gb.Diagonal(7, 0.5, name="beta", comm=comm) if single else prior
    sensors = Sensors(
        np.array([100, 3333, 1000.0]), np.array(["speed", "flux", "basal_drag"]), np.full(3, 6100.0)
    )
    model = Glacier(section, glen_n=1, rate_factor=2e-7, comm=comm).model(sensors, prior)
    gb.check_model(model, prior)
    flux = 250 * STRESS * (np.exp(-7) + 2 / 3 * 2e-7 * 250)
    np.testing.assert_allclose(model.predict(prior.mean)[1:], [flux, STRESS / 1000], rtol=1e-4)


def test_a_block_that_shares_its_rheology_equals_a_loop(comm):
    section = Section.of(slab(), (8, 2))
    sensors = Sensors(np.array([100, 3333.0]), np.array(["vz", "flux"]))
    joint = gb.Independent(
        matern(section.bed, "beta", mean=7, sd=1, range=5000, comm=comm),
        matern(section.body, "log_rate_change", mean=0, sd=1, range=900, comm=comm),
    )
    model = Glacier(section, glen_n=1, rate_factor=2e-7, comm=comm).model(sensors, joint)
    for first in (0, 12):
        block = joint.draw(gb.Stream(0), range(first, first + 12))
        columns = joint.layout.columns["log_rate_change"]
        block[:, columns] = block[0, columns]
        assert_close(model(block), np.array([model.predict(row) for row in block]), 1e-9)


def test_a_raised_bed_is_a_thinner_slab():
    joint = gb.Independent(gb.Diagonal(7, 0.3, name="beta"), gb.Diagonal(0, 20, name="bed_change"))
    model = Glacier(Section.of(slab(), (4, 1)), glen_n=1, rate_factor=2e-7).model(
        Sensors(np.ones(1), np.array(["vx"])), joint
    )
    assert model.predict(np.array([7, 50.0])) == pytest.approx(
        0.8 * STRESS * (np.exp(-7) + 2e-7 * 200), rel=1e-4
    )
    gb.check_model(model, joint)


def test_the_best_candidate_narrows_the_prediction_as_promised(command):
    write_csv("velocities.csv", x=[500, 1500], vx=3.76, sigma=0.05)
    write_csv("spots.csv", x=np.arange(1000, 10_000, 1000))
    settings = (
        "prediction=[{name='q', quantity='flux', x=6000, threshold='0.1 m2/d'}]",
        "prior.beta.sd=0.2",
    )
    before = run_verb(command, "invert", *settings, "candidates={file='spots.csv', sigma=0.05}")[
        "predictions"
    ]["q"]
    ranked = read_csv("out/candidates.csv")
    assert ranked["x"][0] == 6000 and (np.diff(ranked["narrowing_q"]) <= 0).all()
    write_csv("velocities.csv", x=[500, 1500, 6000], vx=[3.76, 3.76, 3.9], sigma=0.05)
    after = run_verb(command, "invert", *settings)["predictions"]["q"]
    print(f"sd {before['sd']:.3g}; promised {ranked['sd_q'][0]:.3g}; got {after['sd']:.3g}")
    assert (
        after["sd"] == pytest.approx(ranked["sd_q"][0], rel=0.1) and after["sd"] < before["sd"] / 2
    )
    assert after["p5"] < after["p50"] < after["p95"]
    assert after["threshold"] == pytest.approx(36.525) and after["probability_above"] == 1


def test_chains_agree_with_laplace_and_open_in_arviz(command):
    import arviz

    run_verb(command, "invert", "observations.sigma=0.2")
    expected = read_csv("out/posterior.csv")
    summary = run_verb(
        command,
        "invert",
        "observations.sigma=0.2",
        "inference={method='mcmc', chain_length=500}",
        PREDICTIONS,
    )
    found, chains = read_csv("out/posterior.csv"), arviz.from_netcdf("out/chains.nc")
    assert_close(found["sd"], expected["sd"], 0.25)
    assert_close(chains.posterior["beta"].mean(("chain", "draw")), found["mean"][:-1], 1e-12)
    assert float(arviz.rhat(chains)["beta"].max()) == pytest.approx(summary["mcmc"]["rhat"])
    assert summary["predictions"]["tau"]["p50"] == pytest.approx(STRESS / 1000, rel=1e-3)


def test_sigma_is_estimated(command):
    x = np.linspace(0, 9900, 200)
    write_csv(
        "velocities.csv",
        x=x,
        vx=4 - np.sin(2 * np.pi * x / 1e4) + 0.07 * np.random.default_rng(0).normal(size=200),
    )
    summary = run_verb(command, "invert", "observations.sigma=estimate")
    assert summary["sigma"] == pytest.approx(0.07, rel=0.12) and summary["passed"]


def test_correlated_noise_is_flagged_unless_it_is_learnt_or_stated(command):
    x = np.linspace(0, 9990, 400)
    noise = np.linalg.cholesky(np.exp(-np.abs(x[:, None] - x) / 200)) @ np.random.default_rng(
        0
    ).normal(size=400)
    write_csv("velocities.csv", x=x, vx=4 - np.sin(2 * np.pi * x / 1e4) + 0.05 * noise, sigma=0.05)
    assert run_verb(command, "invert")["discrepancy"] > 0.5
    summary = run_verb(command, "invert", "model_error=none")
    assert (
        not summary["checks"]["residual_correlation"]["passed"]
        and "Do not trust" in summary["verdict"][0]
    )
    assert run_verb(command, "invert", "observations.correlation_length=200", "model_error=none")[
        "passed"
    ]


@pytest.mark.slow
def test_calibrate_reports_coverage_for_the_field_and_the_predictions(command):
    error = "model_error={samples=150, rate_factor={sd=0.7, range=2000}}"
    summary = run_verb(
        command, "calibrate", error, PREDICTIONS, "prior.beta.sd=0.5", options=["--trials", "40"]
    )
    assert 0.9 < summary["coverage_95"] < 0.995 and summary["rms_error"] == pytest.approx(
        summary["mean_sd"], rel=0.3
    )
    assert (
        summary["predictions"]["q"]["coverage_90"] > 0.75 and summary["share_passing_checks"] >= 0.9
    )
    assert len(read_csv("out/calibration.csv")["trial"]) == summary["trials"] == 40


@pytest.mark.parametrize(
    "settings",
    [
        [
            "model_error={samples=70, rate_factor={sd=0.3, range=2000}}",
            "observations.sigma=estimate",
        ],
        [
            "model_error={samples=8, bed={sd=9, range=3000}}",
            "inference={method='smoother', members=20}",
        ],
    ],
)
@pytest.mark.slow
def test_predictions_and_candidates_agree_on_a_shared_mesh(command, settings):
    write_csv("spots.csv", x=[1000, 6000], sigma=0.05)
    x = np.linspace(0, 9900, 30)
    write_csv(
        "velocities.csv", x=x, vx=4 - np.sin(2 * np.pi * x / 1e4) + 0.1 * np.sin(x), sigma=0.07
    )
    settings = [
        *settings,
        PREDICTIONS,
        "candidates.file=spots.csv",
        "observations.correlation_length=50",
    ]
    serial = run_verb(command, "invert", *settings)["predictions"]["q"]
    options = [
        "--ranks-per-solve",
        2,
        *(word for setting in settings for word in ("--set", setting)),
    ]
    done = run("-m", "icesheet_inverse", "invert", "case.toml", "-o", "spread", *options, ranks=2)
    assert done.returncode == 0, done.stderr
    assert read_summary(Path("spread"))["predictions"]["q"] == pytest.approx(serial, rel=1e-6)
    assert_close(*(read_csv(f"{name}/candidates.csv")["sd_q"] for name in ("spread", "out")), 1e-6)


def test_the_verdict_flags_cem_on_example_1a(command):
    assert command("init", ".", "--overwrite")[0] == 0
    summary = run_verb(command, "invert", "model_error=none")
    assert not summary["passed"] and not summary["checks"]["residual_size"]["passed"]


def test_beta_under_floating_ice_keeps_its_prior(command):
    x = np.linspace(0, 1e4, 21)
    write_csv("flowline.csv", x=x, bed=-200 - 0.03 * x, surface=np.maximum(120 - 0.016 * x, 40))
    ends = [
        "geometry.periodic=false",
        "ends={upstream.speed=100, downstream.water_level=0}",
        "geometry.cells=[20, 2]",
    ]
    run_verb(command, "forward", *ends)
    table = read_csv("out/predicted.csv")
    write_csv("velocities.csv", x=table["x"], vx=table["predicted_vx"], sigma=1.0)
    assert run_verb(command, "invert", *ends, "prior.beta.range=1500")["passed"]
    posterior = read_csv("out/posterior.csv")
    sd = gb.load_results("out").fields["bed"]["beta_sd"]
    assert sd[-1] == pytest.approx(1, abs=1e-3) and sd.min() < 0.6 and np.isnan(posterior["sd"][-1])
    assert posterior["basal_drag_kpa"][-1] == 0


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("prediction=[{name='q', quantity='flux'}]", "prediction[0].x: flux needs one x"),
        ("prediction=[{name='q', quantity='flux', x=-5}]", "must lie on the ice"),
        ("prediction=[{name='q', quantity='mass'}]", "'flux', 'basal_drag'"),
        (
            "prediction=[{name='q', quantity='basal_drag'}, {name='q', quantity='basal_drag'}]",
            "its own name",
        ),
        ("candidates.file=velocities.csv", "Add a [[prediction]]"),
        ("observations.correlation_time=3", "unknown key"),
        ("model_error.bed.sd=200", "model_error.bed.sd: is 200, but must be at most 125"),
    ],
)
def test_bad_keys_are_refused(command, setting, message):
    status, _, errors = command("check", "case.toml", settings=[setting])
    assert status == 2 and message in errors
