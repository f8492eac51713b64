"""Inferring the thickness, from velocities and radar."""

import numpy as np
import pytest
import xarray
from glaciers import all_sensors, polygon, tongue, valley
from mpi4py import MPI

import geobayes as gb
from geobayes.fem import matern
from icesheet_inverse import DepthIntegrated, Glacier
from icesheet_inverse.model.thickness import thickened
from icesheet_inverse.problem import IceProblem
from support import (
    assert_close,
    assert_matrices_give_jvp,
    read_csv,
    read_summary,
    write_csv,
)

GLEN = {"glen_n": 3, "rate_factor": 1e-16}
NAME = "log_thickness_change"
SLOW = pytest.mark.slow


def prior_of(ice, comm, *, is_single=False):
    reach = np.ptp(ice.footprint.points) / 2
    field = matern(ice.bed, NAME, mean=0.1, sd=0.1, range=reach, comm=comm)
    return gb.Independent(
        matern(ice.bed, "beta", mean=7.0, sd=0.5, range=reach, comm=comm),
        gb.Diagonal(0.1, 0.1, name=NAME, comm=comm) if is_single else field,
    )


@pytest.mark.parametrize(
    ("body", "is_single"),
    [
        (valley, False),
        pytest.param(valley, True, marks=SLOW),
        pytest.param(tongue, False, marks=SLOW),
        pytest.param(lambda: polygon(5000), False, marks=SLOW),
    ],
)
def test_the_parameter_gives_the_flow_of_that_ice_and_its_gradient(body, is_single):
    ice, comm = body(), MPI.COMM_SELF
    flow, prior = DepthIntegrated(ice, **GLEN, comm=comm), prior_of(ice, comm, is_single=is_single)
    model = flow.model(sensors := all_sensors(ice), prior)
    gb.check_model(model, prior)
    assert_matrices_give_jvp(model, prior)

    (point,) = prior.draw(gb.Stream(1), [0])
    parts, beta = prior.layout.whole_parts(point), gb.Layout(prior.layout.parts[:1], comm)
    other = flow.with_thickness(parts[NAME]).plain_model(sensors, beta)
    found, expected = model.predict(point), other.predict(beta.local(parts["beta"]))
    is_drag = sensors.quantity == "basal_drag"  # its mean is over the area of the given bed
    np.testing.assert_allclose(found[~is_drag], expected[~is_drag], rtol=1e-6)
    np.testing.assert_allclose(found[is_drag], expected[is_drag], rtol=0.01)


def test_grounded_ice_keeps_its_surface_and_floating_ice_stays_afloat():
    ice = tongue()
    thicker, afloat = thickened(ice, np.log(1.2)), ice.afloat
    assert_close(thicker.thickness, 1.2 * ice.thickness, 1e-12)
    assert_close(thicker.surface[~afloat], ice.surface[~afloat], 1e-12)
    assert_close(thicker.base[afloat], -910 / 1028 * thicker.thickness[afloat], 1e-12)
    stokes = Glacier(ice, **GLEN).with_thickness(np.log(1.2))
    assert isinstance(stokes, Glacier) and (stokes.ice.base == thicker.base).all()


CASE = """
[geometry]
flowline = "flowline.csv"
cells = [30, 2]

[ice]
glen_n = 3
rate_factor = 1e-16
flow = "depth-integrated"

[prior.beta]
mean = 8.0
sd = 0.3
range = 2000.0

[prior.thickness]
sd = 0.3
range = 1500.0

[observations]
file = "velocities.csv"
sigma = "estimate"
thickness = { file = "radar.csv", sigma = 2.0 }

[model_error]
rate_factor = "exact"
mesh = false

[[prediction]]
name = "volume"
quantity = "volume"

[[prediction]]
name = "middle"
quantity = "thickness"
x = 1500.0
"""
RADAR_X = np.array([400.0, 900, 1300, 2100, 2600])


@pytest.fixture
def given(case):
    """A valley glacier with radar: five readings, a row with no value, and a reading off it."""
    ice = valley((30, 2))
    case.write_text(CASE)
    write_csv("flowline.csv", x=ice.x, bed=ice.base, surface=ice.surface)
    write_csv("velocities.csv", x=[500, 1500, 2500], vx=[5, 20, 5])
    write_radar([60, 110, 140, 120, 70])
    return ice


def write_radar(values):
    write_csv("radar.csv", x=[*RADAR_X, 1700, 3500], thickness=[*values, np.nan, 50])


def test_a_twin_finds_a_trough_that_the_given_bed_lacks(given, command, tmp_path):
    true, rng = thickened(given, 0.3 * np.sin(given.x / 900)), np.random.default_rng(0)
    x = np.linspace(100, 2900, 200)
    vx = DepthIntegrated(true, **GLEN).velocity(true.on_surface(x), beta=8.0)[:, 0]
    write_csv("velocities.csv", x=x, vx=vx + rng.normal(0, 0.3, 200))
    write_radar(np.interp(RADAR_X, true.x, true.thickness) + rng.normal(0, 2, 5))
    status, said, _ = command("invert", "case.toml", "-o", "out")
    assert status == 0 and "5 readings of thickness are used. 1 lie outside the ice" in said

    summary, found = read_summary(tmp_path / "out"), read_csv("out/posterior.csv")
    assert summary["sizes"]["readings"] == 205 and summary["sizes"]["dropped_readings"] == 1
    assert summary["sigma"] == pytest.approx(0.3, rel=0.15)
    errors = np.log(found["thickness"][1:-1] / true.thickness[1:-1])
    before = np.abs(np.log(given.thickness[1:-1] / true.thickness[1:-1])).mean()
    print(f"The thickness is off by {np.abs(errors).mean():.1%}, and was by {before:.1%}")
    assert np.abs(errors).mean() < 0.03
    assert (np.abs(errors) < 2.5 * found["thickness_sd_log"][1:-1]).all()
    expected = {"volume": np.trapezoid(true.thickness, true.x), "middle": true.thickness[15]}
    for name, value in expected.items():
        low, high = (summary["predictions"][name][level] for level in ("p5", "p95"))
        assert low < value < high and high - low < 0.15 * value

    fit = {name: column[200:] for name, column in read_csv("out/predicted.csv").items()}
    mean, sd = fit["predicted_thickness"], fit["predictive_sd_thickness"]
    assert abs(mean[5] - true.thickness[17]) < 2 * sd[5] and np.isnan([mean[6], sd[6]]).all()
    assert ((sd[:5] > 2) & (sd[:5] < 3.5)).all()


@SLOW
def test_validate_scores_the_radar_by_itself(given, command, tmp_path):
    x = np.linspace(100, 2900, 20)
    vx = DepthIntegrated(given, **GLEN).velocity(given.on_surface(x), beta=8.0)[:, 0]
    write_csv("velocities.csv", x=x, vx=vx)
    write_radar(np.interp(RADAR_X, given.x, given.thickness))
    assert (
        command("validate", "case.toml", "-o", "out", settings=["observations.sigma=0.3"])[0] == 0
    )
    scores = read_summary(tmp_path / "out")["held_out"]
    assert (scores["readings"], scores["thickness"]["readings"]) == (20, 5)
    assert scores["thickness"]["mean_sd"] > 2 > scores["rms_error"]


def test_the_velocities_sigma_and_correlation_leave_the_radar_alone(given, case):
    write_csv("radar.csv", x=[900, 900, 1000], depth=[300, 310, 320], sigma=[3, 4, 5])
    radar = 'observations.thickness={ file = "radar.csv", column = "depth", unit = "ft" }'
    problem = IceProblem(case, [radar, "observations.correlation_length=500"])
    readings = problem.readings
    noise, is_radar = readings.noise(problem.case.observations), readings.quantity == "thickness"
    assert_close(readings.values[is_radar], 0.3048 * np.array([300, 310, 320]), 1e-12)
    covariance = noise.covariance(np.eye(6))
    assert_close(covariance[is_radar][:, is_radar], 0.3048**2 * np.diag([9, 16, 25]), 1e-12)
    assert covariance[~is_radar][:, ~is_radar].min() > 0


def test_a_median_centres_the_prior(given, case):
    write_csv("median.csv", x=given.x, thickness=1.5 * given.thickness)
    plan = IceProblem(case, ['prior.thickness.median="median.csv"']).uncertainty.inferred[1]
    assert_close(plan.mean, np.full(31, np.log(1.5)), 1e-6)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"depth-integrated"', '"stokes"', 'prior.thickness: flow = "stokes" .* Set ice.flow'),
        (
            "[prior.thickness]\nsd = 0.3\nrange = 1500.0",
            "",
            r"observations.thickness: .*\[prior.th",
        ),
        ("mesh = false", "bed = { sd = 5.0 }", "model_error.bed: prior.thickness"),
        (", sigma = 2.0", "", "radar.csv: thickness has no uncertainty"),
        ('"radar.csv"', '"velocities.csv"', "velocities.csv.* thickness"),
    ],
)
def test_a_case_that_cannot_work_is_refused(given, case, old, new, message):
    case.write_text(CASE.replace(old, new))
    with pytest.raises(gb.InputError, match=message):
        IceProblem(case)


@pytest.mark.parametrize(
    ("x", "thickness", "message"),
    [
        ([500, 900], [80, -5], "line 3: thickness = '-5' is negative"),
        ([500, 900], [80, 9e4], "line 3: .* Check its unit"),
        ([500, np.nan], [80, 90], "line 3: x = .* is missing"),
        ([5000, 9000], [80, 90], "has no thickness on the ice"),
        ([500, 700, 900], [0, 0, 90], r"fill_values = \[0\]"),
    ],
)
def test_bad_radar_is_refused(given, case, x, thickness, message):
    write_csv("radar.csv", x=x, thickness=thickness)
    with pytest.raises(gb.InputError, match=f"radar.csv.*{message}"):
        IceProblem(case)


MAP = """
crs = "EPSG:32632"

[geometry]
outline = "ice"
x = [420000.0, 424000.0]
y = [5140000.0, 5144000.0]
surface = "3000 - 0.08 * (x - 420000)"
thickness = "150 * max(0, 1 - ((x - 422000)**2 + (y - 5142000)**2) / 1800**2)"
cell_size = 500.0

[ice]
glen_n = 3
rate_factor = 1e-16
flow = "depth-integrated"

[prior.beta]
mean = 8.0
sd = 0.5
range = 3000.0

[prior.thickness]
sd = 0.3
range = 3000.0

[observations]
file = "velocities.csv"
sigma = 1.0
thickness = { file = "radar.nc", variable = "thkobs", sigma = 5.0 }

[output]
grid = { file = "radar.nc", variable = "thkobs" }
"""


@pytest.fixture
def radar_map(case):
    """One line of pixels across a round glacier, 1.2 times as thick as it is given; and its x."""
    case.write_text(MAP)
    x, y = 420_100 + 200.0 * np.arange(20), 5_140_000 + 200.0 * np.arange(21)
    thickness = np.full((21, 20), np.nan)
    thickness[10] = np.maximum(180 * (1 - (x - 422_000) ** 2 / 1800**2), 3)
    layers = {"thkobs": (("y", "x"), thickness), "other": (("y", "x"), np.ones((21, 20)))}
    xarray.Dataset(layers, {"x": x, "y": y}).to_netcdf("radar.nc")
    write_csv("velocities.csv", x=[421_500, 422_500], y=5_142_000, vx=45.0, vy=0.0)
    return x, thickness[10]


def test_a_raster_gives_a_reading_at_each_pixel_that_has_a_value(radar_map, case):
    (x, thickness), survey = radar_map, IceProblem(case).survey
    is_radar = survey.readings.is_apart
    assert_close(survey.sensors.x[is_radar], x[1:-1], 1e-12)
    assert_close(survey.readings.values[is_radar], thickness[1:-1], 1e-12)
    assert survey.off_the_ice == 2


@SLOW
def test_the_maps_hold_the_inferred_thickness(radar_map, command, tmp_path):
    assert command("invert", "case.toml", "-o", "out")[0] == 0
    with xarray.open_dataset("out/fields.nc") as fields:
        middle = fields.sel(x=421_900, y=5_142_000)
        assert middle.thickness == pytest.approx(180, rel=0.05)
        assert middle.thickness_sd_log < 0.1 < fields.thickness_sd_log.max()
        assert middle.thickness_draws.mean() == pytest.approx(180, rel=0.1)
    assert "Thickness" in (tmp_path / "out/report.html").read_text()


def test_a_flowline_on_the_map_takes_the_radar_that_is_near_it(given, case):
    east, north = 420_000 + 0.6 * given.x, 5_140_000 + 0.8 * given.x
    write_csv("flowline.csv", x=east, y=north, bed=given.base, surface=given.surface)
    aside = np.array([30, 500])  # m from the line
    write_csv("radar.csv", x=east[10] + 0.8 * aside, y=north[10] - 0.6 * aside, thickness=[120, 9])
    survey = IceProblem(case).survey
    is_radar = survey.readings.is_apart
    assert survey.readings.values[is_radar].tolist() == [120] and survey.off_the_ice == 1
    assert_close(survey.sensors.x[is_radar], [1000.0], 1e-9)


@SLOW
def test_forward_predicts_the_given_thickness_at_the_radar(given, command):
    assert command("forward", "case.toml", "-o", "out", settings=["sliding.beta=8"])[0] == 0
    predicted = read_csv("out/predicted.csv")["predicted_thickness"][3:]
    assert_close(predicted[:5], np.interp(RADAR_X, given.x, given.thickness), 1e-6)
    assert np.isnan(predicted[6])


@SLOW
def test_the_intervals_hold_thicknesses_that_are_drawn_from_the_prior(given, command, tmp_path):
    write_csv("velocities.csv", x=np.linspace(100, 2900, 200), vx=20.0)
    arguments = "calibrate", "case.toml", "-o", "out", "--trials", "40"
    assert command(*arguments, settings=["observations.sigma=0.3"])[0] == 0
    for name, scores in read_summary(tmp_path / "out")["by_parameter"].items():
        print(f"{name}: {scores['coverage_95']:.1%} held")
        assert 0.92 < scores["coverage_95"] < 0.98
