"""Case files with an outline: its mesh, its sides, its readings and its results."""

import dataclasses
import json
import re
from pathlib import Path

import numpy as np
import pytest
import rasterio
import shapely
import xarray
from hypothesis import given
from hypothesis import strategies as st
from shapely import affinity

import geobayes as gb
from geobayes.fem import matern
from geobayes.mesh.domain import longest_sides
from icesheet_inverse import Sensors, Velocity, WaterLevel
from icesheet_inverse.case.outline import _simplified
from icesheet_inverse.problem import IceProblem
from maps import write_layer, write_tif
from support import TWO_RANKS_AT_MOST, assert_close, run, write_csv

ICE = "ice = { glen_n = 1, rate_factor = 2e-7 }\n"
EAST, NORTH, PIXEL = 430_000.0, 5_140_000.0, 50.0
# Half an ellipsoid of ice on a slope, with a nunatak.
CAP = f"""
crs = "EPSG:32632"
{ICE}
sliding.beta = "8 + 0.4*sin((x - {EAST})/500)"
[geometry]
outline = "ice"
surface = "surface.tif"
thickness = "thickness.tif"
cell_size = 450
layers = 1
"""
RECTANGLE = [[0, 0], [6000, 0], [6000, 2000], [0, 2000]]
SLAB = f"""
{ICE}
sliding.beta = 7
model_error = "none"
observations = {{ file = "velocities.csv", sigma = 1 }}
[geometry]
outline = {RECTANGLE}
surface = "1000 - 0.003*x"
thickness = 300
cell_size = 1000
layers = 1
"""
SLAB_SPEED = 910 * 9.81 * 300 * 0.003 * (np.exp(-7) + 2e-7 * 300)


def write_map(name, function):
    """On 80 by 60 pixels about the cap's centre."""
    x, y = PIXEL * (np.arange(80) - 39.5), PIXEL * (29.5 - np.arange(60))
    write_tif(name, lambda x, y: function(x - EAST, y - NORTH), EAST + x, NORTH + y, "EPSG:32632")
    return function(*np.meshgrid(x, y))


def cap(x, y):
    rock = np.hypot(x - 500, y) / 300 - 1
    return (120 * (1 - (x / 1800) ** 2 - (y / 1200) ** 2).clip(0)) * rock.clip(0, 1)


@pytest.fixture
def case(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_csv("velocities.csv", x=np.c_[0:6001:500], y=np.r_[0:2001:500], vx=SLAB_SPEED, vy=0)
    write_map("surface.tif", lambda x, y: 2000 - 0.1 * x + cap(x, y) / 2)
    write_map("thickness.tif", cap)
    (tmp_path / "case.toml").write_text(SLAB)
    return tmp_path / "case.toml"


@pytest.fixture
def solve(command, monkeypatch):
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)

    def solve(verb, *settings, out="out"):
        status, _, errors = command(verb, "case.toml", "-o", out, "--overwrite", settings=settings)
        assert status == 0, errors
        return gb.load_results(out)

    return solve


def test_cuts_take_the_observed_velocity_and_gates_run_any_way(solve):
    gates = {"bent": [[1000, -300], [2500, 900], [1500, 2600]], "back": [[900, 2000], [4000, 0]]}
    wanted = [f"{{name='{name}', quantity='flux', along={line}}}" for name, line in gates.items()]
    wanted += [
        "{name='volume', quantity='volume'}",
        "{name='mean', quantity='sliding_speed'}",
        "{name='here', quantity='sliding_speed', x=700, y=900}",
    ]
    results = solve("forward", f"prediction=[{', '.join(wanted)}]")
    assert_close(results.predicted["predicted_vx"], SLAB_SPEED, 1e-3)
    assert "16 km of cut, at the observed velocity." in " ".join(results.summary["verdict"])
    found, stress = results.summary["predictions"], 910 * 9.81 * 300 * 0.003
    flux = 2000 * 300 * stress * (np.exp(-7) + 2 / 3 * 2e-7 * 300)
    for name in gates:
        assert found[name]["p50"] == pytest.approx(flux, rel=2e-3)
        assert found[name]["mass"] == {"p50": pytest.approx(flux * 910e-12, 2e-3), "unit": "Gt/a"}
    assert found["volume"]["p50"] == pytest.approx(6000 * 2000 * 300)
    for name in ("mean", "here"):
        assert found[name]["p50"] == pytest.approx(stress * np.exp(-7), rel=2e-3)


@pytest.mark.parametrize("glen_n", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_a_turned_outline_gives_the_speeds_of_the_rectangle(case, solve, glen_n):
    def fields(x, y):
        surface = f"1000 - 0.03*{x}"
        thickness = f"200 + 60*sin({x}/900) * cos({y}/1000)"
        ice = f"glen_n={glen_n}, rate_factor={2e-7 if glen_n == 1 else 1e-16}"
        return [
            f"geometry.surface='{surface}'",
            f"geometry.thickness='{thickness}'",
            f"sliding.beta='7.5 + 0.5*cos({x}/700)'",
            f"ice={{{ice}}}",
        ]

    x, y = (a.ravel() for a in np.meshgrid(np.r_[300:6000:600], np.r_[200:2000:400]))
    write_csv("velocities.csv", x=x, y=y)
    grid = "geometry={x=[0, 6000], y=[0, 2000], cells=[24, 8, 2]}"
    sides = "sides={west='divide', east='overburden', south='wall', north='wall'}"
    expected = solve("forward", grid, sides, *fields("x", "y")).predicted["predicted_speed"]

    cos, sin = np.cos(np.pi / 6), np.sin(np.pi / 6)
    turn = np.array([[cos, sin], [-sin, cos]])
    a, b, c, d = corners = (RECTANGLE @ turn).tolist()
    write_csv("velocities.csv", **dict(zip("xy", (np.c_[x, y] @ turn).T, strict=True)))
    sides = (
        f"side=[{{along={[d, a]}, condition='divide'}}, {{along={[b, c]}, condition='overburden'}},"
        "{condition='wall'}]"
    )
    along, across = f"({cos}*x + {sin}*y)", f"({cos}*y - {sin}*x)"
    outline = f"geometry={{outline={corners}, cell_size=300}}"
    found = solve("forward", outline, sides, *fields(along, across)).predicted["predicted_speed"]
    assert_close(found, expected, 0.01)


def test_floating_ice_ends_in_a_front_where_it_flows_outward(case):
    write_csv("velocities.csv", x=np.c_[0:6001:500], y=np.r_[0:2001:500], vx=100, vy=0)
    surface = "geometry.surface='300*(1 - 910/1028) + max(0, 2250 - x)/50'"
    ice = IceProblem(case, [surface], "forward").ice
    assert ice.ends["front"] == WaterLevel(0.0) and isinstance(ice.ends["cut"], Velocity)
    np.testing.assert_allclose(ice.footprint.points[ice.footprint.side("front"), 0], 6000)
    np.testing.assert_allclose(ice.thickness, 300)
    assert abs(ice.grounding_line[:, 0].mean() - 2250) < 150  # the cells are 1000 m long


def test_exported_drag_and_beta_end_at_one_grounding_line(solve):
    write_tif("grid.tif", np.add, np.r_[25:6000:50], np.r_[25:2000:50])
    surface = "geometry.surface='300*(1 - 910/1028) + max(0, 2250 - x)/50'"
    solve(
        "invert",
        surface,
        "prior.beta={mean=7, sd=0.1}",
        "observations.sigma=1e3",
        "output.grid='grid.tif'",
    )
    with xarray.open_dataset("out/fields.nc") as fields:
        afloat = fields.afloat.values == 1
        assert (np.isnan(fields.beta_mean) == afloat).all() and 0.55 < afloat.mean() < 0.7
        assert ((fields.basal_drag == 0) == afloat).all()


def test_the_ice_is_followed_with_its_nunatak_and_keeps_its_area_and_volume(case):
    case.write_text(CAP)
    thickness = write_map("thickness.tif", cap)
    write_map("speed.tif", lambda x, y: 10 * (cap(x, y) > 0))
    problem = IceProblem(case, ["observations={speed='speed.tif', sigma=1, spacing=50}"], "check")
    ice = problem.ice
    areas = ice.bed.measures(ice.bed.cells)
    assert list(ice.ends) == ["margin"] and not ice.has_ice(np.array([[EAST + 500, NORTH]]))
    assert areas.sum() == pytest.approx((thickness > 0).sum() * PIXEL**2, rel=0.005)
    volume = areas @ ice.thickness[ice.bed.cells].mean(axis=1)
    assert volume == pytest.approx(thickness.sum() * PIXEL**2, rel=0.01)
    assert len(problem.readings.values) == (thickness > 0).sum()


def test_a_rectangle_reads_no_velocity_on_rock(case):
    case.write_text(CAP)
    thickness = write_map("thickness.tif", cap)
    write_map("speed.tif", lambda x, y: 10 * (cap(x, y) > 0))
    grid = (
        f"x=[{EAST - 1950}, {EAST + 1950}], y=[{NORTH - 1450}, {NORTH + 1450}], cells=[13, 10, 1]"
    )
    settings = [
        f"geometry={{{grid}, surface='surface.tif', thickness='thickness.tif'}}",
        "observations={speed='speed.tif', sigma=1, spacing=50}",
    ]
    values = IceProblem(case, settings, "check").readings.values
    assert values.min() == 10 and len(values) == pytest.approx((thickness > 0).sum(), rel=0.01)


def test_polygons_may_be_several_and_touch_themselves_and_readings_off_them_are_counted(case):
    touching = [[0, 0], [1500, 0], [1000, 800], [2000, 800], [1500, 0], [3000, 0], [3000, 2000]]
    shapes = [[[*touching, [0, 2000], [0, 0]]], [[*shapely.box(4e3, 0, 6e3, 2e3).exterior.coords]]]
    Path("two.geojson").write_text(json.dumps({"type": "MultiPolygon", "coordinates": shapes}))
    problem = IceProblem(case, ["geometry.outline='two.geojson'"], "forward")
    assert problem.ice.bed.measures(problem.ice.bed.cells).sum() == pytest.approx(9.6e6, 1e-3)
    assert problem.sizes()["dropped_readings"] == 2 * 6  # five at x = 3500, and one in the hole
    assert any("12 readings lie outside the ice" in note for note in problem.notes)


@pytest.mark.parametrize("overshoot", [None, 60])
def test_a_shelf_whose_maps_end_in_zeros_keeps_its_thickness_to_its_front(case, overshoot):
    def shelf(x, y):
        return 400.0 * (np.hypot(x + 2000, y) < 1400)

    case.write_text(CAP)
    write_map("thickness.tif", shelf)
    write_map("surface.tif", lambda x, y: shelf(x, y) * (1 - 910 / 1028))
    line = [[EAST - 2000, NORTH - 1500], [EAST - 2000, NORTH + 1500]]
    settings = [f"side=[{{along={line}, condition='wall'}}]"]
    if overshoot:  # an outline from another year
        disc = shapely.Point(EAST - 2000, NORTH).buffer(1400 + overshoot)
        half = disc & shapely.box(EAST - 1975, NORTH - 2000, EAST, NORTH + 2000)
        settings.append(f"geometry.outline={shapely.get_coordinates(half).tolist()}")
    ice = IceProblem(case, settings, "forward").ice
    assert ice.afloat.all() and list(ice.ends) == ["side[0]", "front"]
    np.testing.assert_allclose(ice.thickness, 400, rtol=0.05)


def test_a_shelf_floats_though_it_is_cut_on_every_side(case):
    surface = "geometry.surface='300*(1 - 910/1028) + max(0, 2250 - x)/50'"
    ice = IceProblem(case, [surface, "side=[{along=[[6000,0],[6000,2000]], vx=9}]"], "forward").ice
    assert "front" not in ice.ends and abs(ice.grounding_line[:, 0].mean() - 2250) < 150


def test_a_low_cliff_in_the_sea_is_a_front(case):
    geometry = "outline='ice', x=[0, 7000], y=[0, 2000], thickness='140*(x < 6000)'"
    ice = IceProblem(case, [f"geometry={{{geometry}, surface='(100 - x/100)*(x < 6000)'}}"]).ice
    assert (
        not ice.afloat.any() and ice.footprint.points[ice.footprint.side("front"), 0].min() > 5500
    )


def test_no_data_in_a_hole_of_the_outline_is_bare_ground(case):
    case.write_text(CAP)
    write_map("thickness.tif", lambda x, y: np.where(np.hypot(x, y) < 300, np.nan, 60))
    outer, hole = (shapely.Point(EAST, NORTH).buffer(radius) for radius in (1200, 300))
    write_layer("outline.gpkg", [outer - hole], "EPSG:32632")
    rim = shapely.get_coordinates(outer).tolist()
    settings = ["geometry.outline='outline.gpkg'", f"side=[{{along={rim}, condition='wall'}}]"]
    assert list(IceProblem(case, settings, "forward").ice.ends) == ["side[0]", "margin"]


def test_an_iceberg_is_refused_by_its_place(command):
    write_csv("velocities.csv", x=1000, y=1000)
    geometry = "outline='ice', x=[0, 9000], y=[0, 2000], thickness='300*(abs(x - 5000) > 2000)'"
    settings = [f"geometry={{{geometry}, surface='300*(1 - 910/1028)'}}"]
    settings.append("side=[{along=[[0, 0], [0, 2000]], vx=100}]")
    status, _, errors = command("check", "case.toml", settings=settings)
    assert status == 2 and re.search(r"x = [6-9]\d{3}.* floats, and nothing holds it", errors), (
        errors
    )


def test_map_coordinates_change_nothing(solve):
    found = []
    for east, north in ((0, 0), (-1_600_000, -300_000)):
        x, y = east + np.c_[0:6001:500], north + np.r_[0:2001:500]
        write_csv("velocities.csv", x=x, y=y, vx=SLAB_SPEED, vy=0)
        outline = np.add([[0, 0], [6000, 0], [5000, 2000], [0, 2000]], [east, north]).tolist()
        results = solve(
            "forward",
            f"geometry.outline={outline}",
            f"geometry.surface='1000 - 0.003*(x - {east})'",
            f"geometry.thickness='300 + 40*sin((y - {north})/500 + (x - {east})/900)'",
        )
        found.append(results.predicted["predicted_vx"].dropna())
    assert_close(found[1], found[0], 1e-6)


@TWO_RANKS_AT_MOST
def test_the_model_over_an_outline_conforms(case, comm):
    case.write_text(CAP)
    problem = IceProblem(case, ["geometry.cell_size=1500", "sliding.law=weertman"], "forward")
    bed, places = problem.ice.bed, np.array([[EAST - 700, NORTH + 100]] * 3)
    prior = gb.Independent(
        matern(bed, "beta", mean=8, sd=0.3, range=3000, comm=comm),
        matern(bed, "log_rate_change", mean=0, sd=0.3, range=3000, comm=comm),
    )
    sensors = Sensors.at(places, np.array(["speed", "sliding_speed", "flux"]))
    gate = np.add([[-900, -1500], [-400, 0], [-600, 1500]], [EAST, NORTH])
    sensors = dataclasses.replace(sensors, paths={2: gate})
    gb.check_model(problem.glacier(comm).model(sensors, prior), prior)


def test_cells_shrink_in_a_shear_margin(case):
    y = np.r_[0:2001:50]
    write_csv("velocities.csv", x=np.c_[0:6001:200], y=y, vx=100 + 90 * np.tanh(y / 150 - 4), vy=0)
    bed = IceProblem(case, ["geometry.cell_size=500"], "forward").ice.bed
    corners = bed.points[bed.cells]
    sides, y = longest_sides(corners), corners[..., 1].mean(axis=1)
    assert np.median(sides[abs(y - 600) < 150]) < np.median(sides[y > 1400]) / 2


@given(st.integers(0, 10**6), st.floats(100, 500))
def test_a_ragged_outline_keeps_its_area_with_few_corners(seed, cell_size):
    rng = np.random.default_rng(seed)
    angles = np.linspace(0, 2 * np.pi, 400, endpoint=False)
    waves = rng.normal(size=(40, 1)) * np.cos(np.c_[2:42] * angles + 6 * rng.random((40, 1)))
    radii = 2000 * np.exp((waves / np.c_[2:42]).sum(axis=0) / 3)
    holes = shapely.points(rng.uniform(-1500, 1500, (8, 2)))
    ice = shapely.Polygon(np.c_[radii * np.cos(angles), radii * np.sin(angles)])
    ice -= shapely.union_all(shapely.buffer(holes, rng.uniform(20, 300, 8)))
    ice = affinity.translate(ice, -1.6e6, -3e5)
    drawn, _ = _simplified(ice, cell_size)
    assert drawn.is_valid and drawn.area == pytest.approx(ice.area, rel=0.005)
    assert (drawn ^ ice).area < 0.1 * ice.area
    assert shapely.get_num_coordinates(drawn) < 30 + 2 * ice.length / cell_size


@pytest.fixture
def surveyed(case, solve):
    """The cap, with its own velocities at some places. One of those is on the nunatak."""
    case.write_text('observations = { file = "velocities.csv", sigma = 0.5 }\n' + CAP)
    write_csv("velocities.csv", x=EAST + np.c_[-1000:1001:500], y=NORTH + np.r_[-600:601:600])
    table = solve("forward", "model_error=none", "geometry.cell_size=900").predicted.fillna(0)
    write_csv("velocities.csv", x=table.x, y=table.y, vx=table.predicted_vx, vy=table.predicted_vy)
    return table


def test_exported_fields_give_the_fitted_flow_again(surveyed, command):
    settings = ["output.grid='surface.tif'", "model_error.mesh=false", "geometry.cell_size=900"]
    status, _, errors = command("invert", "case.toml", "-o", "fit", settings=settings)
    assert status == 0, errors
    fit = gb.load_results("fit")
    assert {"sd", "range"} <= fit.summary["hyperparameters"]["beta"].keys()
    with xarray.open_dataset("fit/fields.nc") as fields, rasterio.open("thickness.tif") as maps:
        assert fields.beta_draws.shape == (20, 60, 80)
        np.testing.assert_allclose([fields.x[0], fields.y[0]], maps.xy(0, 0))
        has_value = np.isfinite(fields.beta_mean.values)
        assert has_value.sum() == pytest.approx((maps.read(1) > 0).sum(), rel=0.01)
        spread = fields.beta_draws.std("draw") / fields.beta_sd
        assert 0.6 < float(spread.median()) < 1.3
    settings += [
        "sliding.beta={file='fit/fields.nc', variable='beta_mean'}",
        "ice.rate_factor='fit/fields.nc'",
    ]
    assert command("forward", "case.toml", "-o", "again", settings=settings)[0] == 0
    again = gb.load_results("again")
    assert_close(again.fields["ice"]["vx"], fit.fields["ice"]["vx"], 0.01)


@pytest.mark.parametrize(
    "method", ["laplace", *(pytest.param(m, marks=pytest.mark.slow) for m in ("gmkf", "mcmc"))]
)
def test_two_ranks_agree_with_one(surveyed, method):
    settings = [
        "geometry.cell_size=900",
        "prior={beta={mean=8, sd=0.4, range=2000}, rate_factor={sd=0.3, range=3000}}",
        "model_error=none",
        f"inference={{method='{method}', members=30, chain_length=50}}",
        "output.grid='surface.tif'",
    ]
    for ranks in (1, 2):
        words = ["invert", "case.toml", "-o", ranks, "--ranks-per-solve", ranks]
        words += [word for setting in settings for word in ("--set", setting)]
        done = run("-m", "icesheet_inverse", *words, ranks=ranks, timeout=1200)
        is_short_chain = method == "mcmc" and "did not converge" in done.stderr
        assert done.returncode in (0, 3) or is_short_chain, done.stderr
    with xarray.open_dataset("1/fields.nc") as one, xarray.open_dataset("2/fields.nc") as two:
        for name in ("beta_mean", "beta_sd", "rate_factor", "rate_factor_draws"):
            np.testing.assert_allclose(one[name], two[name], rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (
            ["geometry.outline=[[0,0],[6000,2000],[6000,0],[0,2000]]"],
            "itself at x = 3000, y = 1000",
        ),
        (["geometry.outline=[[0,0],[6000,0]]"], "three distinct vertices"),
        (["geometry.thickness='thickness.tif'"], "does not reach geometry.outline"),
        (["geometry.thickness='300*(x > 9000)'"], "geometry.outline: misses the ice"),
        (["geometry.surface='surface.tif'"], "surface.tif: does not reach"),
        (["geometry.outline=[[0,0],[20000,0],[20000,2000],[0,2000]]"], "no velocity is read near"),
        (["geometry.outline=ice"], "needs geometry.x and y"),
        (["geometry.cell_size=1"], "cell_size: 1 m gives over"),
        (["geometry.cells=[9, 9, 2]"], "give cell_size and layers"),
        (["sides.west=wall"], "an outline has none. Describe its [[side]]"),
        (["side=[{along=[[3000,900],[4000,900]], condition='wall'}]"], "side[0].along: follows no"),
        (["side=[{condition='wall', water_level=0}]"], "or water_level or condition"),
        (["prediction=[{name='a', quantity='flux', along=[[0,-5],[9,-9]]}]"], "not cross the ice"),
        (["prediction=[{name='a', quantity='vx', along=[[0,0],[9,9]]}]"], "the gate of a flux"),
        (["output.grid='surface.tif'"], "output.grid: surface.tif: does not reach"),
        (["output.grid='velocities.csv'"], "must be a raster"),
        (
            ["geometry.thickness='20*sin(x*pi/6000)*sin(y*pi/2000)'", "side=[{vx=1}]"],
            "no edge is left",
        ),
        (["ice.flow='shallow'"], "ice.flow"),
        (
            [
                "side=[{condition='overburden'}]",
                "sliding.law=coulomb",
                "sliding.effective_pressure=9e3",
            ],
            "Coulomb friction holds at most 4.5 kPa",
        ),
    ],
)
def test_what_cannot_be_is_refused(command, settings, words):
    status, _, errors = command("check", "case.toml", settings=settings)
    assert status == 2 and words in errors, errors


def test_a_nearly_frozen_beds_map_of_drag_has_the_predicted_mean(case, solve):
    case.write_text(CAP)
    box = f"x=[{EAST - 1200}, {EAST - 100}], y=[{NORTH - 600}, {NORTH + 600}]"
    results = solve(
        "forward",
        "model_error=none",
        "sliding.beta=12",
        "ice={glen_n=3, rate_factor=1e-16}",
        "output.grid='surface.tif'",
        f"prediction=[{{name='box', quantity='basal_drag', {box}}}]",
    )
    with xarray.open_dataset("out/fields.nc") as fields:
        within = fields.sel(x=slice(EAST - 1200, EAST - 100), y=slice(NORTH + 600, NORTH - 600))
        mean = float(within.basal_drag.mean())
    assert mean == pytest.approx(results.summary["predictions"]["box"]["p50"], rel=0.04)
