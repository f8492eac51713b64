"""Glaciers from rasters and lines on the map, and the drag of valley walls."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest
import rasterio
from glaciers import slab

import geobayes
from icesheet_inverse import Glacier, Section
from icesheet_inverse.problem import IceProblem
from maps import reproject, write_geojson, write_nc, write_tif
from support import assert_close, read_csv, run, write_csv

UTM, POLAR, DEGREES = "EPSG:32622", "EPSG:3413", "EPSG:4326"
HEAD, HEADING = np.array([540_000.0, 7_670_000.0]), np.array([0.6, -0.8])
X = np.arange(0, 5001.0, 100)
ICE = """
ice = { glen_n = 1, rate_factor = "0.2 MPa^-1 a^-1" }
prior.beta = { mean = 7.5, sd = 1, range = "3 km" }
"""
TABLES = f"""{ICE}
geometry = {{ flowline = "profile.csv", cells = [25, 2] }}
ends = {{ upstream.speed = 40, downstream = "overburden" }}
observations.file = "stakes.csv"
"""
RASTERS = f"""{ICE}
ends = {{ upstream.speed = "observed", downstream = "overburden" }}
[geometry]
flowline = "line.geojson"
surface.file = "surface.tif"
bed.file = "machine.nc"
cells = [25, 2]
[observations]
vx = "flow.nc"
vy = "flow.nc"
sigma_vx.file = "flow.nc"
sigma_vy.file = "flow.nc"
spacing = 100
"""


def surface(x):
    return 900 - 0.03 * x - 2e-6 * x**2


def bed(x):
    return surface(x) - 300 - 40 * np.sin(x / 700)


def speed(x):
    return 40 + 15 * np.sin(x / 900)


def on_grid(crs, pixel):
    """A grid around the glacier, and for a point of it, the distance along the flow."""
    ends = reproject([HEAD, HEAD + 5000 * HEADING], UTM, crs)
    x, y = (np.arange(axis.min() - 900, axis.max() + 900, pixel) for axis in ends.T)

    def distance(x, y):
        points = reproject(np.column_stack([x.ravel(), y.ravel()]), crs, UTM)
        return ((points - HEAD) @ HEADING).reshape(x.shape)

    return x, y[::-1], distance, (ends[1] - ends[0]) / np.linalg.norm(ends[1] - ends[0])


@pytest.fixture
def glacier(command):
    """Its surface is in UTM, its line in degrees, and its bed and velocity polar stereographic."""
    write_csv("profile.csv", x=X, bed=bed(X), surface=surface(X))
    write_csv("stakes.csv", x=X, vx=speed(X), sigma=0.5)
    line = reproject([HEAD, HEAD + 2000 * HEADING, HEAD + 5000 * HEADING], UTM, DEGREES)
    write_geojson("line.geojson", "LineString", [line])
    write_geojson("upstream.geojson", "LineString", [line[::-1]])
    x, y, along, _ = on_grid(UTM, 30)
    write_tif("surface.tif", lambda x, y: surface(along(x, y)), x, y, UTM, dtype="float32")
    x, y, far, heading = on_grid(POLAR, 50)
    layers = {"errbed": np.hypot, "bed": lambda x, y: bed(far(x, y))}
    write_nc("machine.nc", layers, x, y, POLAR, "meters")
    layers = {
        "VX": lambda x, y: speed(far(x, y)) * heading[0] / 365.25,
        "VY": lambda x, y: speed(far(x, y)) * heading[1] / 365.25,
        "ERRX": lambda x, y: 0 * x + 0.5 / 365.25,
        "ERRY": lambda x, y: 0 * x + 0.5 / 365.25,
    }
    write_nc("flow.nc", layers, x, y, POLAR, "m/d")
    holed = np.vectorize(lambda s: np.nan if 1930 < s < 2270 else speed(s))
    write_tif("speed.tif", lambda x, y: holed(far(x, y)), x, y, POLAR)
    Path("tables.toml").write_text(TABLES)
    Path("rasters.toml").write_text(RASTERS)

    def invert(name, *settings, statuses=(0,)):
        status, _, errors = command(
            "invert", f"{name}.toml", "-o", name, "--overwrite", "--quiet", settings=settings
        )
        assert status in statuses, errors
        return geobayes.load_results(name)

    return invert


def test_rasters_and_tables_give_one_posterior(glacier):
    rasters = glacier("rasters")
    x = rasters.predicted["x"].to_numpy()  # the blocks' centroids
    write_csv("stakes.csv", x=x, vx=speed(x), sigma=0.5)
    tables = glacier("tables", "ends.upstream.speed=observed")
    assert rasters.predicted["pixels"].max() > 1
    ours, theirs = rasters.posterior, tables.posterior
    gaps = np.abs(np.exp(ours["mean"] - theirs["mean"]) - 1), np.abs(ours["sd"] / theirs["sd"] - 1)
    print(f"drag coefficient {gaps[0].max():.3%}, sd {gaps[1].max():.3%}")
    assert np.max(gaps) < 0.01
    assert rasters.summary["crs"] == UTM and rasters.fields["bed"]["beta_draws"].shape == (20, 26)
    assert "includes that of the valley walls" in Path("tables/report.html").read_text()
    assert not list(Path("tables").glob("*.tif"))
    for name in ("mean", "sd"):
        with rasterio.open(f"rasters/posterior_{name}.tif") as file:
            found = np.ravel(list(file.sample(ours[["easting", "northing"]].to_numpy()[1:-1])))
        assert_close(found, ours[name][1:-1], 0.05)


def test_stakes_in_degrees_are_projected_onto_the_line(glacier):
    stakes = HEAD + X[:, None] * HEADING + [24, 18]
    here, ahead = (reproject(p, UTM, DEGREES) for p in (stakes, stakes + HEADING))
    east, north = ((ahead - here) * np.c_[np.cos(np.radians(here[:, 1])), np.ones(len(X))]).T
    v = speed(X) / np.hypot(east, north)
    write_csv("gps.csv", Lat=here[:, 1], Lon=here[:, 0], vx=v * east, vy=v * north, sigma=0.5)
    sensors = IceProblem(Path("rasters.toml"), ["observations={file='gps.csv'}"]).survey
    assert_close([sensors.places[:, 0], sensors.readings.values * 100], [X, speed(X) * 100], 1e-4)


def test_holes_are_dropped_and_counted_and_a_line_can_be_reversed(glacier):
    settings = ["observations={speed='speed.tif', sigma=1, spacing=100}"]
    settings += ["geometry.flowline=upstream.geojson", "geometry.reverse=true"]
    study = IceProblem(Path("rasters.toml"), settings)
    assert study.sizes()["dropped_readings"] in (3, 4, 5)
    assert_close(study.survey.readings.values, speed(study.survey.sensors.x), 1e-3)


def test_by_default_each_reading_is_one_pixel(glacier):
    survey = IceProblem(Path("rasters.toml"), ["observations={speed='speed.tif', sigma=1}"]).survey
    with rasterio.open("speed.tif") as file:
        assert np.isin(survey.readings.values, file.read()).all()
    assert len(np.unique(survey.sensors.x)) == len(survey.sensors.x) > 75
    assert_close(survey.readings.values, speed(survey.sensors.x), 1e-6)


def test_ice_ends_where_a_raster_of_thickness_does(glacier):
    x, y, along, _ = on_grid(UTM, 30)
    write_tif("h.tif", lambda x, y: np.where(abs(along(x, y) - 2500) < 2000, 99, np.nan), x, y, UTM)
    geometry = (
        "geometry={flowline='line.geojson', surface.file='surface.tif', thickness.file='h.tif'}"
    )
    section = IceProblem(Path("rasters.toml"), [geometry, "ends={}"]).ice
    assert section.x[[0, -1]] == pytest.approx([500, 4500], abs=45)
    assert section.thickness[[0, 50, -1]] == pytest.approx([0, 99, 0])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("geometry.flowline=upstream.geojson", "seems drawn upstream. Set geometry.reverse"),
        ("geometry.flowline=[[-50.1, 69.1], [-50, 69.1]]", "look like degrees"),
        ("geometry.flowline=[[540000, 7670000], [560000, 7670000]]", "does not reach the point"),
        ("geometry.flowline=[[543000, 7670000], [540000, 7667750]]", "crosses the flowline at"),
        ("geometry={flowline='line.geojson'}", "needs surface and bed"),
        ("geometry={flowline='profile.csv'}", "the flowline has no place on one"),
        ("geometry.bed={file='machine.nc', variable='errbed'}", "holds no ice"),
        ("geometry.width=2 m/a", "geometry.width: 'm/a' cannot be converted to m"),
        ("observations.vy={file='machine.nc', variable='bed'}", "cannot be converted to m/a"),
        ("observations={vx='flow.nc', sigma=1}", "rasters, as vx and vy"),
        ("observations.vx=stakes.csv", "must be a raster"),
        ("observations.vx={file='flow.nc', unit='m/s'}", "which no ice reaches"),
    ],
)
def test_what_is_doubtful_is_refused(glacier, command, setting, message):
    status, _, errors = command("check", "rasters.toml", settings=[setting])
    assert status == 2 and message in errors, errors


def test_ice_in_3d_from_rasters_in_another_projection(glacier):
    x, y = np.meshgrid(np.linspace(541_000, 542_000, 4), np.linspace(7_667_000, 7_668_500, 4))
    settings = [
        "geometry={x=[541e3, 542e3], y=[7667e3, 7668.5e3], cells=[3, 3, 1], "
        "surface.file='surface.tif', bed.file='machine.nc'}",
        "ends={}",
        "observations.spacing=300",
        *(f"sides.{side}={{vx.file='flow.nc', vy.file='flow.nc'}}" for side in ("west", "north")),
        *(f"sides.{side}=overburden" for side in ("east", "south")),
    ]
    study = IceProblem(Path("rasters.toml"), settings)
    along = (study.ice.footprint.points - HEAD) @ HEADING
    assert_close(study.ice.base, bed(along), 1e-3)
    assert_close(study.ice.ends["west"].vy, HEADING[1] * speed(along[:4]), 1e-3)

    results = glacier("rasters", *settings, statuses=(0, 3))  # so coarse a mesh need not fit
    data = results.predicted
    expected = speed((data[["x", "y"]].to_numpy() - HEAD) @ HEADING)[:, None] * HEADING
    assert_close(data[["vx", "vy"]], expected, 1e-3)
    with rasterio.open("rasters/posterior_mean.tif") as file:
        (found,) = next(file.sample([(x[1, 1], y[1, 1])]))
    assert found == pytest.approx(results.posterior["mean"][5], rel=0.05)


@pytest.mark.parametrize(("n", "rate_factor"), [(1, 2e-7), (3, 1e-16)])
def test_walls_alone_give_the_speed_of_a_deep_channel(n, rate_factor):
    line = slab(1e4, 500.0, 1.0)
    section = Section.of(dataclasses.replace(line, width=np.full(len(line.x), 800.0)), (4, 2))
    glacier = Glacier(section, glen_n=n, rate_factor=rate_factor)
    found = np.linalg.norm(glacier.velocity(section.on_surface(5000.0), 0.0))
    stress = 910 * 9.81 * np.sin(np.radians(1)) * 400  # at the walls (Nye 1965)
    assert found == pytest.approx(2 * rate_factor / (n + 1) * stress**n * 400, rel=1e-5)


def test_width_takes_drag_off_the_bed_as_a_key_or_as_a_column(glacier):
    open_ice, walled = glacier("tables").posterior, glacier("tables", "geometry.width=2 km")
    assert walled.posterior["basal_drag_kpa"].mean() < open_ice["basal_drag_kpa"].mean() - 10
    assert not any("valley walls" in sentence for sentence in walled.summary["verdict"])
    write_csv("profile.csv", x=X, thickness=surface(X) - bed(X), surface=surface(X), width_km=2)
    assert_close(glacier("tables").posterior["mean"], walled.posterior["mean"], 1e-6)


def test_a_plain_case_imports_no_library_for_units_or_maps(case):
    script = (
        "import sys; from icesheet_inverse.__main__ import main; main();"
        "print({'pandas', 'pint', 'rasterio', 'pyproj', 'netCDF4', 'openpyxl'} & set(sys.modules))"
    )
    done = run("-c", script, "invert", case, "-o", "out", "--quiet")
    assert done.stdout == "set()\n" and "mean" in read_csv("out/posterior.csv")
