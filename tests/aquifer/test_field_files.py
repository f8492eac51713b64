"""Fields that end where the aquifer does, or that lie along a line."""

import shutil

import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import griddata

from aquifer_inverse.problem import AquiferProblem
from geobayes import InputError
from geobayes.case.fields import evaluate
from geobayes.case.places import Places
from geobayes.io.sources import FieldTable
from maps import write_layer, write_tif
from support import read_csv, write_csv

UTM, ORIGIN = "EPSG:32632", np.array([500_000.0, 5_300_000.0])


def stages(path, gauges, values, points):
    write_csv(path, x=gauges[:, 0], y=gauges[:, 1], stage=values)
    places = Places({"x": points[:, 0], "y": points[:, 1]})
    return evaluate(FieldTable(file=str(path)), "boundary.stage", places)


@given(
    degrees=st.sampled_from([0, 90, 45]) | st.floats(0, 360),
    count=st.integers(2, 12),
    jitter=st.sampled_from([0, 1e-6, 0.5, 10]),
)
def test_points_on_a_line_are_interpolated_along_it(tmp_path_factory, degrees, count, jitter):
    along = np.array([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    across, random = along[::-1] * [-1, 1], np.random.default_rng(count)
    s, wanted = random.permutation(np.linspace(0, 4000, count)), np.linspace(0, 4000, 41)
    gauges = ORIGIN + s[:, None] * along + random.uniform(-jitter, jitter, (count, 1)) * across
    path = tmp_path_factory.getbasetemp() / "stage.csv"
    found = stages(path, gauges, 20 - s / 1000, ORIGIN + wanted[:, None] * along + 20 * across)
    np.testing.assert_allclose(found, 20 - wanted / 1000, atol=1e-3)
    for astray in (5000 * along, 2000 * along + 1000 * across):
        with pytest.raises(InputError, match="does not reach the point"):
            stages(path, gauges, s, (ORIGIN + astray)[None])


def test_a_narrow_strip_keeps_its_variation_across(tmp_path):
    points = np.mgrid[0:5001:1000, 0:51:50].reshape(2, -1).T
    assert stages(
        tmp_path / "a.csv", points, points[:, 1], np.array([[2500.0, 10]])
    ) == pytest.approx(10)


def test_a_straight_river_between_two_gauges(solve):
    write_csv("stage.csv", x=[0, 0], y=[0, 900], head=[10, 19])
    case = """
        domain.outline = [[0, 0], [900, 0], [900, 900], [0, 900]]
        aquifer = { steady = true, thickness = 1, conductivity = 10 }
        boundary = [{ edges = [3], head = { file = "stage.csv" } }]
    """
    table, _ = solve(case, x=[0, 500], y=[300, 450])
    assert table["predicted_head"] == pytest.approx([13, 14.5], abs=0.01)


def test_a_raster_may_lack_an_island_but_no_other_part(solve):
    island = shapely.box(*ORIGIN + 300, *ORIGIN + 600)
    whole = shapely.box(*ORIGIN, *ORIGIN + 900)
    write_layer("site.gpkg", [whole.difference(island)], UTM, "with island")
    write_layer("site.gpkg", [whole], UTM, "without")
    x, y = ORIGIN[:, None] + np.arange(15.0, 900, 30)
    for name, fill in (("k.tif", np.nan), ("stray.tif", -999)):
        grid = np.where(shapely.contains_xy(island, *np.meshgrid(x, y)), fill, 10)
        write_tif(name, lambda x, y, grid=grid: grid, x, y, UTM)
    case = """
        domain.outline = { file = "site.gpkg", table = "with island" }
        aquifer = { steady = true, thickness = 1, conductivity = "k.tif", recharge = 1e-4 }
        boundary = [{ edges = [0, 1, 2, 3], head = 3 }]
    """
    table, _ = solve(case, x=ORIGIN[0] + 150, y=ORIGIN[1] + 450)
    uniform, _ = solve(case, "forward", "aquifer.conductivity=10")
    assert table["predicted_head"] == pytest.approx(uniform["predicted_head"])
    assert "has no value at" in solve(case, "forward", "domain.outline.table=without", refused=True)
    assert "fill_values = [-999]" in solve(
        case, "forward", "aquifer.conductivity=stray.tif", refused=True
    )


@pytest.mark.parametrize(
    "domain",
    [
        "domain = { outline = [[-300, -200], [2500, 0], [-300, 300]], cell_size = 80 }\n"
        "boundary = [{ edges = [2], head = 0 }]",
        "",
    ],
    ids=["bounded", "unbounded"],
)
@pytest.mark.slow
def test_a_runs_output_is_a_field_of_the_next(solve, tmp_path, domain):
    case = f"""
        observations.sigma = 0.02
        crs = "local"
        {domain}
        aquifer = {{ thickness = 10, specific_storage = 1e-4 }}
        well = [{{ x = 0, y = 0, rate = 500 }}]
        prior.conductivity = {{ median = 20, sd = 0.5, range = 300 }}
    """
    readings = {"x": [50, -80, 0], "y": [0, 10, 90], "time": 0.1, "drawdown": [0.6, 0.35, 0.4]}
    first, _ = solve(case, "invert", **readings)
    shutil.move("out", "first")
    posterior = read_csv("first/posterior.csv")
    points = np.column_stack([posterior["x"], posterior["y"]])
    for field in (
        "first/posterior.csv",
        "{file='first/posterior.csv', column='mean'}",
        "first/posterior_mean.tif",
        "first/conductivity.tif",
    ):
        table, _ = solve(case, "forward", f"aquifer.conductivity={field}")
        assert table["predicted_drawdown"] == pytest.approx(first["predicted_drawdown"], rel=0.02)
        settings = [f"prior.conductivity.median={field}"]
        (prior,) = AquiferProblem(tmp_path / "case.toml", settings).uncertainty.inferred
        expected = griddata(points, posterior["mean"], prior.mesh.points, "nearest")
        on_the_map = np.abs(prior.mesh.points).max(axis=1) < 100
        assert np.median(np.abs(prior.mean - expected)[on_the_map]) < 0.01
