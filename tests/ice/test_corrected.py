"""Depth-integrated flow that Stokes flow corrects; and the grounding line of a surveyed shelf."""

import runpy

import hypothesis
import numpy as np
import pytest
from glaciers import all_sensors, polygon, valley
from hypothesis import strategies
from test_thickness import GLEN, NAME, prior_of

import geobayes as gb
from geobayes.cli import main as cli
from geobayes.mesh.transfer import averaging
from icesheet_inverse import DepthIntegrated, Glacier
from icesheet_inverse.__main__ import APPLICATION
from icesheet_inverse.case.grounding_line import contour
from icesheet_inverse.model.corrected import Corrected
from icesheet_inverse.model.flotation import margin_of_survey
from icesheet_inverse.model.quadrature import along_path
from icesheet_inverse.problem import IceProblem
from support import ROOT, assert_close, read_csv, read_summary, rectangle

TWINS = runpy.run_path(ROOT / "benchmarks" / "corrected.py")
SLOW = pytest.mark.slow


def test_stokes_flow_has_the_gradient_of_its_thickness(comm):
    ice = valley()
    flow, prior = Glacier(ice, **GLEN, comm=comm), prior_of(ice, comm)
    sensors = all_sensors(ice)
    sensors = sensors.subset(np.isin(sensors.quantity, ["vx", "vz", "volume"]), ice.footprint)
    model = flow.model(sensors, prior)
    point, change = prior.draw(gb.Stream(1), [0])[0], prior.deviations(gb.Stream(2), [0])
    change[:, prior.layout.columns["beta"]] = 0
    linearization = model.linearize(point)
    above, below = (model.predict(point + step * change[0]) for step in (1e-3, -1e-3))
    np.testing.assert_allclose(linearization.jvp(change)[0], (above - below) / 2e-3, rtol=1e-4)
    pulled = linearization.vjp(np.ones((1, 3)))[0]
    assert prior.layout.dot(pulled, change[0]) == pytest.approx(linearization.jvp(change).sum())
    assert NAME in model.layout.columns


def test_a_coarse_mesh_gives_most_of_stokess_difference():
    ice, coarse = valley((60, 3)), valley((20, 3))
    points = ice.on_surface(np.linspace(300, 2700, 30))
    stokes, corrected, shallow = (
        flow.velocity(points, beta=8.0)
        for flow in (
            Glacier(ice, **GLEN),
            Corrected(ice, coarse, **GLEN),
            DepthIntegrated(ice, **GLEN),
        )
    )
    assert np.abs(corrected - stokes).max() < np.abs(shallow - stokes).max() / 3


@SLOW
def test_the_sum_of_two_meshes_conforms(comm):
    ice = valley((24, 3))
    prior = gb.fem.matern(ice.bed, "beta", mean=8.0, sd=0.5, range=1500.0, comm=comm)
    flow = Corrected(ice, valley((10, 3)), **GLEN, comm=comm)
    gb.check_model(flow.model(all_sensors(ice), prior), prior)


def test_the_correction_finds_stokess_map_where_the_cheap_one_is_far_off(tmp_path):
    case, found = TWINS["write_flowline_twin"](tmp_path, "thick-line", seed=1), {}
    for flow in ("stokes", "corrected", "depth-integrated"):
        command = ["invert", str(case), "-o", str(tmp_path / flow), "--set", f"ice.flow={flow}"]
        assert cli.run(APPLICATION, command) == 0 or flow == "depth-integrated"
        found[flow] = read_csv(tmp_path / flow / "posterior.csv")
    stokes, corrected, shallow = found.values()
    assert np.abs((corrected["mean"] - stokes["mean"]) / stokes["sd"]).max() < 0.5
    assert np.abs((shallow["mean"] - stokes["mean"]) / stokes["sd"]).max() > 5
    assert_close(corrected["sd"], stokes["sd"], 0.1)
    entry = read_summary(tmp_path / "corrected")["correction"]
    assert entry["solves"] <= 6 and entry["moved_in_posterior_sds"] > 2


@SLOW
def test_on_two_meshes_the_mesh_error_is_that_of_linear_elements(tmp_path):
    case = TWINS["write_twin"](tmp_path, TWINS["VALLEY"] + "cell_size = 130", 300)
    settings = ["ice.flow=corrected", "model_error={rate_factor='exact'}"]
    result, _ = TWINS["run"]("invert", case, "corrected", "--set", settings[1])
    problem, beta = IceProblem(case, settings, "invert"), read_csv(result / "posterior.csv")["mean"]
    points = problem.ice.on_surface(*problem.survey.places.T)
    linear, quadratic = (
        DepthIntegrated(problem.ice, degree=degree, **GLEN).velocity(points, beta=beta)[:, :2]
        for degree in (1, 2)
    )
    sigma = read_csv(tmp_path / "velocities.csv")["sigma"][0]
    expected = np.sqrt(np.mean((quadratic - linear) ** 2)) / sigma
    assert problem.flows.coarse
    assert read_summary(result)["mesh_error"] == pytest.approx(expected, rel=0.02)


@SLOW
def test_an_uncertain_bed_leaves_stokess_difference_out_of_the_rate_factor(tmp_path):
    case, found = TWINS["write_flowline_twin"](tmp_path, "valley-line"), []
    errors = "model_error={samples=40, bed={sd=2, range=1500}, rate_factor={sd=0.3}}"
    for flow in ("stokes", "corrected"):
        result, _ = TWINS["run"]("invert", case, flow, "--set", errors)
        found.append(read_summary(result)["implied"]["rate_factor"]["median"])
    assert found[1] == pytest.approx(found[0], rel=0.03)


@SLOW
@pytest.mark.parametrize("name", ["stream", "valley"])
def test_twins_in_3d_have_stokess_posterior(tmp_path, name):
    figures = TWINS["compare"](TWINS["write_twin"](tmp_path, *TWINS["TWINS"][name]))["corrected"]
    print(name, figures)
    assert figures["distance"] < 0.5 and abs(figures["sd ratio"] - 1) < 0.15


@SLOW
@pytest.mark.parametrize("name", TWINS["FLOWLINES"])
def test_the_intervals_hold_truths_that_follow_stokes(tmp_path, name):
    assert 0.92 <= TWINS["coverage"](TWINS["write_flowline_twin"](tmp_path, name)) <= 0.98


@hypothesis.settings(max_examples=10)
@hypothesis.given(strategies.integers(1, 9), strategies.integers(1, 9))
def test_averages_keep_a_constant_and_stay_within_the_values(source, target):
    matrix = averaging(rectangle(source, 3), rectangle(target, 2)).toarray()
    assert matrix.min() > -1e-9
    assert_close(matrix.sum(axis=1), np.ones(len(matrix)), 1e-12)


@hypothesis.settings(max_examples=15)
@hypothesis.given(strategies.floats(1500, 3500), strategies.floats(6000, 12_000))
def test_a_closed_contour_has_the_area_within_it_on_its_left(radius, x):
    ice = polygon(600)
    heights = radius - np.hypot(*(ice.footprint.points - [x, 6200]).T)
    places, steps = along_path(ice, contour(ice, heights))
    assert places[:, 0] @ steps[:, 1] == pytest.approx(np.pi * radius**2, rel=0.05)


def test_only_fields_that_disagree_get_a_margin():
    grounded = np.linspace(2, 500, 100)
    assert margin_of_survey(np.r_[np.zeros(50), grounded]) == 1
    assert margin_of_survey(np.r_[np.full(50, -10.0), grounded]) == 1
    assert margin_of_survey(np.r_[np.full(50, 12.0), grounded]) == pytest.approx(13)
    assert margin_of_survey(grounded + 30) == 1


SHELF = """
ice = {{ glen_n = 3, rate_factor = 1e-17, flow = "depth-integrated" }}
observations = {{ file = "velocities.csv", sigma = 5 }}
prediction = [{{ name = "discharge", quantity = "grounding_line_flux" }}]
[geometry]
outline = [[0, 0], [30000, 0], [30000, 10000], [0, 10000]]
thickness = "900 - 0.015*x"
surface = "(1 - 910/1028)*(900 - 0.015*x) + 0.005*(abs(12000 - x) + 12000 - x) + {lift}"
cell_size = 1000
"""


@pytest.mark.parametrize("lift", [0, 12])
def test_a_shelf_that_firn_lifts_still_floats_and_its_flux_is_in_doubt(tmp_path, lift):
    (tmp_path / "case.toml").write_text(SHELF.format(lift=lift))
    x, y = np.mgrid[0:30001:1000, 0:10001:1000].reshape(2, -1)
    rows = "".join(f"{a},{b},500,0\n" for a, b in zip(x, y, strict=True))
    (tmp_path / "velocities.csv").write_text("x,y,vx,vy\n" + rows)
    problem = IceProblem(tmp_path / "case.toml", [], "invert")
    assert np.abs(problem.ice.grounding_line[:, 0] - 12_000).max() < 1000
    places, steps = along_path(problem.ice, problem.further.paths[0])
    assert abs(steps[:, 1].sum()) == pytest.approx(10_000)
    assert (problem.predictions.doubts["discharge"] > 0) == (lift > 0)
    assert np.abs(places[:, 0] - 12_000).max() < 1000
