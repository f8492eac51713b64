"""The sliding laws, the density and floating ice of case files, against closed forms."""

from pathlib import Path

import numpy as np
import pytest
from glaciers import slab

import geobayes as gb
from geobayes.fem import matern
from icesheet_inverse import Flowline, Glacier, Section, Sensors, physics
from icesheet_inverse.problem import IceProblem
from support import TWO_RANKS_AT_MOST, write_csv

ANGLE = np.radians(1)
DEPTH = 250 * np.cos(ANGLE)
STRESS = 917 * 9.81 * DEPTH * np.sin(ANGLE)
SHELF = """
geometry = { flowline = "flowline.csv", cells = [20, 2] }
ends = { upstream = { speed = 100 }, downstream = { water_level = 0 } }
ice = { glen_n = 3, temperature = -10, density = 917 }
sliding.beta = 7
observations = { file = "velocities.csv", sigma = 1 }
"""


@pytest.fixture
def forward(command, monkeypatch):
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)

    def forward(*settings):
        status, _, errors = command(
            "forward", "case.toml", "-o", "out", "--overwrite", settings=settings
        )
        assert status == 0, errors
        return gb.load_results("out")

    return forward


def tilt(elevation=0.0):
    surface = elevation - np.array([0, 1e4]) * np.tan(ANGLE)
    write_csv("flowline.csv", x=[0, 1e4], surface=surface, thickness=250)


@pytest.mark.parametrize(
    ("keys", "weertman"),
    [
        ("law='weertman'", STRESS),
        ("law='budd', effective_pressure='0.4 MPa'", STRESS / 0.4),
        ("law='budd'", STRESS / (917 * 9.81 * 250e-6)),
        ("law='coulomb', effective_pressure=1e5", STRESS / (1 - (STRESS / 5e4) ** 3) ** (1 / 3)),
        (
            "law='coulomb', effective_pressure=7.9e4",
            STRESS / (1 - (STRESS / 3.95e4) ** 3) ** (1 / 3),
        ),
    ],
)
def test_a_slab_slides_as_its_law_says(forward, keys, weertman):
    tilt(1000)
    results = forward(f"sliding={{beta=6, {keys}}}", "ice.density=917", "model_error=none")
    bed, sliding = results.fields["bed"], 100 * (weertman / 100 / np.exp(6)) ** 3
    np.testing.assert_allclose(bed["sliding_speed"], sliding, rtol=0.005)
    np.testing.assert_allclose(bed["basal_drag"], STRESS / 1000, rtol=1e-4)


@TWO_RANKS_AT_MOST
@pytest.mark.parametrize("law", [physics.budd_sliding, physics.coulomb_sliding])
def test_a_law_of_the_effective_pressure_has_exact_derivatives(comm, law):
    ice = Section.of(slab(degrees=1, bump=20), (12, 2))
    pressure = 3e5 + 1e5 * np.sin(ice.bed.node_points[:, 0] * np.pi / 5000)
    glacier = Glacier(
        ice, glen_n=1, rate_factor=2e-7, sliding_law=law, effective_pressure=pressure, comm=comm
    )
    prior = matern(ice.bed, "beta", mean=7, sd=0.3, range=8000, comm=comm)
    model = glacier.model(Sensors(np.array([700.0, 0]), np.array(["vx", "basal_drag"])), prior)
    assert model.predict(prior.mean)[1] == pytest.approx(STRESS * 0.910 / 917, rel=0.02)
    gb.check_model(model, prior)


def test_beta_is_inferred_under_coulombs_law(forward, command):
    tilt(1000)
    law = [
        "sliding={law='coulomb', effective_pressure=2e5, beta='6 + 0.3*sin(x*pi/5000)'}",
        "geometry.cells=[20, 2]",
    ]
    table = forward(*law).predicted
    write_csv("velocities.csv", x=table["x"], vx=table["predicted_vx"], sigma=1)
    assert (
        command("invert", "case.toml", "-o", "beta", settings=[*law, "prior.beta.mean=6.5"])[0] == 0
    )
    found = gb.load_results("beta").posterior
    assert (
        abs(found["mean"] - 6 - 0.3 * np.sin(found["x"] * np.pi / 5000)) < 2 * found["sd"]
    ).all()


@pytest.mark.parametrize(
    ("columns", "settings"),
    [
        ({"surface": 35.0, "thickness": 400}, []),
        ({"surface": 35.0, "thickness": 400, "bed": -900}, []),
        ({"surface": 55.0, "thickness": 400, "bed": -900}, []),
        ({"surface": 55.0, "thickness": 400}, ["geometry.floating=1"]),
        ({"surface": 400 * (1 - 917 / 1028), "bed": -900}, []),
    ],
)
def test_a_shelf_keeps_its_thickness_and_stretches_by_its_closed_form(forward, columns, settings):
    Path("case.toml").write_text(SHELF)
    write_csv("flowline.csv", x=[0, 2e4], **columns)
    write_csv("velocities.csv", x=[5000, 15000])
    results = forward(*settings)
    rate = 3.5e-25 * 365.25 * 86400 * (917 * 9.81 * 400 * (1 - 917 / 1028) / 4) ** 3
    assert np.diff(results.predicted["predicted_vx"])[0] / 1e4 == pytest.approx(rate, rel=0.01)
    np.testing.assert_allclose(results.fields["bed"]["thickness"], 400)
    shift = abs(400 * (1 - 917 / 1028) - columns["surface"])
    assert (f"up to {shift:.3g} m" in " ".join(results.summary["verdict"])) == (shift > 0)


@pytest.mark.parametrize("density", [900, 917])
def test_the_grounding_line_is_where_the_ice_would_float(case, density):
    case.write_text(SHELF)
    x = np.linspace(0, 2e4, 21)
    write_csv("flowline.csv", x=x, surface=200 - 0.009 * x, thickness=600)
    ice = IceProblem(case, [f"ice.density={density}", "geometry.cells=[400, 1]"], "forward").ice
    freeboard = 600 * (1 - density / 1028)
    assert ice.grounding_line.item() == pytest.approx((200 - freeboard) / 0.009, abs=2)


def test_the_rate_factor_of_temperate_and_of_cold_ice():
    per_second = physics.rate_factor_at(np.array([0.0, -20.0])) / physics.SECONDS_A_YEAR
    np.testing.assert_allclose(per_second, [2.4e-24, 1.2e-25], rtol=0.02)


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("sliding={law='coulomb', beta=6, effective_pressure=5e4}", "holds at most 25 kPa"),
        ("sliding={law='budd', beta=6, effective_pressure=1}", "Give it in Pa"),
        ("sliding.m=3", 'law = "linear" has no m'),
        ("sliding={law='weertman', beta=6, friction_limit=0.3}", "has no friction_limit"),
        ("ice.temperature=-5", "exactly one of rate_factor, temperature"),
        ("ice={glen_n=1, temperature=-5}", "for glen_n = 3"),
        ("ice={glen_n=3, temperature=268}", "must be at most 0"),
        ("geometry.floating=1", "is not above water_level"),
    ],
)
def test_what_cannot_be_is_refused(command, setting, words):
    tilt()
    status, _, errors = command("check", "case.toml", settings=[setting])
    assert status == 2 and words in errors, errors


def test_ice_that_runs_away_over_a_bumpy_bed_is_refused(command):
    x = np.linspace(0, 1e4, 21)
    surface = 1000 - x * np.tan(np.radians(1))
    write_csv("flowline.csv", x=x, surface=surface, bed=surface - 250 + np.sin(x * np.pi / 5000))
    law = ["sliding={law='coulomb', beta=6, effective_pressure=5e4}", "ice.glen_n=3"]
    status, _, errors = command(
        "forward", "case.toml", "-o", "out", settings=[*law, "ice.rate_factor=1e-16"]
    )
    assert status == 2 and "cannot hold the ice" in errors, errors


def test_periodic_ice_near_sea_level_bears_its_whole_weight():
    x = np.array([0.0, 1e4])
    ice = Section.of(Flowline(x, -50 - 0.0175 * x, 200 - 0.0175 * x, periodic=True), (4, 1))
    np.testing.assert_allclose(ice.effective_pressure, 910 * 9.81 * 250)


def test_a_gap_in_a_shelfs_thickness_is_bridged(case):
    case.write_text(SHELF)
    Path("flowline.csv").write_text(
        "x,surface,bed,thickness\n0,35,-900,420\n10000,35,-900,\n20000,35,-900,380\n"
    )
    ice = IceProblem(case, [], "forward").ice
    np.testing.assert_allclose(ice.thickness, 420 - ice.x / 500)


@pytest.mark.parametrize(
    ("mask", "words"), [("2", "would move by"), ("{file='mask.csv'}", "does not reach")]
)
def test_a_mask_that_cannot_be_right_is_refused(case, command, mask, words):
    case.write_text(SHELF)
    write_csv("flowline.csv", x=[0, 2e4], surface=[600, 43], thickness=400)
    write_csv("mask.csv", x=[0, 20], floating=1)
    status, _, errors = command("check", "case.toml", settings=[f"geometry.floating={mask}"])
    assert status == 2 and words in errors, errors
