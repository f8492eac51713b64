"""A flowline with a floating tongue: its grounding line, its rate factor and its chosen prior."""

import dataclasses

import numpy as np
import pytest
from glaciers import slab

import geobayes as gb
from geobayes.fem import matern
from icesheet_inverse import Flowline, Glacier, Section, Sensors
from icesheet_inverse.problem import IceProblem
from support import TWO_RANKS_AT_MOST, write_csv

CASE = """
geometry = { flowline = "flowline.csv", cells = [20, 2] }
ends = { upstream = { speed = 200 }, downstream = { water_level = 0 } }
ice = { glen_n = 3, rate_factor = 1e-17 }
sliding.beta = 5.5
model_error.mesh = false
observations = { file = "velocities.csv", sigma = 2 }
"""
FREEBOARD = 1 - 910 / 1028


def profile(grounding_line, slope=0.01):
    x = np.linspace(0, 2e4, 401)
    thickness = 500 - 0.01 * x
    surface = FREEBOARD * thickness + slope * np.maximum(grounding_line - x, 0)
    return {"x": x, "surface": surface, "thickness": thickness}


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text(CASE)
    write_csv("flowline.csv", **profile(10_300))
    write_csv("velocities.csv", x=np.linspace(250, 19_750, 40))
    return tmp_path / "case.toml"


@pytest.fixture
def solve(command, monkeypatch):
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)

    def solve(verb, *settings):
        status, _, errors = command(
            verb, "case.toml", "-o", "out", "--overwrite", settings=settings
        )
        assert status == 0, errors
        return gb.load_results("out")

    return solve


@pytest.fixture
def surveyed(solve):
    """Of ice that is twice as soft as the case says."""
    table = solve("forward", "ice.rate_factor=2e-17").predicted
    write_csv("velocities.csv", x=table["x"], vx=table["predicted_vx"])


@pytest.mark.parametrize("place", [10_000, 10_130, 10_800])
@pytest.mark.parametrize("slope", [0.01, 2e-4])
def test_the_grounding_line_lies_within_its_cell(case, place, slope):
    write_csv("flowline.csv", **profile(place, slope))
    ice = IceProblem(case, [], "forward").ice
    assert ice.grounding_line.item() == pytest.approx(place, abs=10)


@pytest.mark.parametrize("place", [10_130, 10_800])
def test_so_does_that_of_a_mask(case, place):
    ice = IceProblem(case, [f"geometry.floating='x > {place}'"], "forward").ice
    assert ice.grounding_line.item() == pytest.approx(place, abs=40)


@pytest.mark.parametrize("share", [0.27, 0.36, 0.48])
def test_drag_ends_at_the_grounding_line_and_not_at_a_column(share):
    """Rigid ice slides so fast that the grounded share of its bed bears all its weight."""
    ice = Section.of(slab(degrees=1), (4, 1))
    ice = dataclasses.replace(ice, grounding=share / 2 - abs(ice.x / 1e4 - 0.5))
    speed = Glacier(ice, glen_n=1, rate_factor=1e-11).velocity(ice.on_surface(0), beta=7)[0, 0]
    stress = 910 * 9.81 * 250 * np.sin(np.radians(1))
    assert stress / (np.exp(7) * speed) == pytest.approx(share, abs=0.02)  # a cell is 0.25


def test_the_rate_factor_is_inferred_with_beta_which_is_blank_afloat(surveyed, solve):
    found = solve(
        "invert",
        "prior={beta={mean=6, sd=0.7, range=8000}, rate_factor={sd=1, range=20000}}",
        "model_error.discrepancy=false",
    ).posterior
    afloat = found["afloat"] == 1
    assert (found["mean"].isna() == afloat).all() and afloat.sum() == 10
    error = np.log(found["rate_factor"] / 2e-17)
    assert (abs(error) < 2 * found["rate_factor_sd_log"]).all()
    assert found["rate_factor_sd_log"][afloat].median() < 0.1
    assert (abs(found["mean"] - 5.5) < 2 * found["sd"])[~afloat].all()

    fields = ["sliding.beta='out/posterior.csv'", "ice.rate_factor='out/posterior.csv'"]
    assert np.isfinite(IceProblem("case.toml", fields, "forward").drag_coefficient).all()


def test_one_rate_factor_is_reported_in_its_unit(surveyed, solve):
    prior = "prior={beta={mean=6, sd=1}, rate_factor={sd=1, median='5e-25 Pa^-3 s^-1'}}"
    entry = solve("invert", prior).summary["parameters"]["rate_factor"]
    assert entry["median"] == pytest.approx(2e-17, rel=0.01) and entry["unit"] == "Pa^-3/a"


@pytest.mark.parametrize("law", ["linear", "weertman", "budd", "coulomb"])
def test_the_chosen_prior_is_centred_on_a_slabs_beta(case, solve, law):
    case.write_text(CASE.replace("ends =", "# ends ="))
    write_csv("flowline.csv", x=[0, 2e4], surface=[1400, 1000], thickness=400)
    settings = ["geometry.periodic=true", f"sliding={{law='{law}', beta=6.5}}"]
    table = solve("forward", *settings).predicted
    write_csv("velocities.csv", x=table["x"], vx=table["predicted_vx"])
    problem = IceProblem(case, settings, "invert")
    np.testing.assert_allclose(problem.uncertainty.inferred[0].mean, 6.5, atol=0.02)
    assert any(note.startswith("prior.beta is chosen") for note in problem.notes)


def test_readings_with_no_noise_leave_a_case_fit_for_forward(surveyed, command):
    assert "ready for: forward, invert\n" in command("check", "case.toml")[1]
    no_sigma = ["observations={file='velocities.csv'}"]
    assert "ready for: forward\n" in command("check", "case.toml", settings=no_sigma)[1]


def test_validation_chooses_the_prior_without_what_it_leaves_out(surveyed, case):
    problem = IceProblem(case, [], "invert")
    left_out = problem.readings.places[:, 0] < 4000
    before = problem.blind_to(left_out).uncertainty.inferred[0].mean
    problem.readings.values[left_out] *= 5
    np.testing.assert_array_equal(problem.blind_to(left_out).uncertainty.inferred[0].mean, before)
    assert np.ptp(problem.remeshed(1.0).uncertainty.inferred[0].mean - before) > 0.1


def test_an_uncertain_width_widens_beta_and_is_reported(case, solve):
    case.write_text(CASE.replace("ends =", "# ends ="))
    write_csv("flowline.csv", x=[0, 2e4], surface=[1400, 1000], thickness=400, width=1500)
    settings = ["geometry.periodic=true", "ice={glen_n=1, rate_factor=2e-7}", "sliding.beta=7"]
    table = solve("forward", *settings).predicted
    write_csv("velocities.csv", x=table["x"], vx=table["predicted_vx"])
    settings += ["prior.beta={mean=7, sd=1}", "model_error.rate_factor=exact"]
    known = solve("invert", *settings).summary["parameters"]["beta"]["sd"]
    results = solve("invert", *settings, "model_error.width.sd=0.2", "model_error.samples=60")
    assert results.summary["parameters"]["beta"]["sd"] > 3 * known
    np.testing.assert_allclose(results.posterior["width"], 1500, rtol=0.1)


@TWO_RANKS_AT_MOST
def test_the_model_of_all_new_parts_and_readings_conforms(comm):
    line = slab(degrees=1, bump=20)
    ice = Section.of(Flowline(line.x, line.bed, line.surface, True, 2000 + 0 * line.x), (12, 2))
    prior = gb.Independent(
        matern(ice.bed, "beta", mean=7, sd=0.3, range=8000, comm=comm),
        matern(ice.bed, "log_rate_change", mean=0, sd=0.3, range=8000, comm=comm),
        matern(ice.bed, "log_width_change", mean=0, sd=0.1, range=8000, comm=comm),
    )
    quantities = np.array(["sliding_speed", "basal_drag", "sliding_speed", "volume", "basal_drag"])
    sensors = Sensors(np.r_[700.0, 0, 0, 0, 500], quantities, np.r_[700.0, 4e3, 9e3, 1e4, 900])
    model = Glacier(ice, glen_n=3, rate_factor=1e-16, comm=comm).model(sensors, prior)
    assert model.predict(prior.mean)[3] == pytest.approx(250 * 1e4, rel=1e-3)
    gb.check_model(model, prior)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["model_error.width.sd=0.2"], "has no width"),
        (["prior.rate_factor.sd=1", "model_error.rate_factor.sd=1"], "in both prior and"),
        (["prior.rate_factor={sd=1, median='3 m'}"], "prior.rate_factor.median"),
        (["prediction=[{name='a', quantity='flux', along=[[0,0],[1,1]]}]"], "gate is at one x"),
    ],
)
def test_what_cannot_be_is_refused(command, settings, words):
    status, _, errors = command("check", "case.toml", settings=settings)
    assert status == 2 and words in errors, errors
