"""3-D ice through the command line."""

import re

import h5py
import numpy as np
import pytest

from support import assert_close, read_csv, read_summary, write_csv

CASE = """
[geometry]
x = [0, 6000]
y = [-2000, 2000]
bed = "-0.02*x - 300 + 500*(y/2000)^2"
surface = "max(-0.02*x, -0.02*x - 300 + 500*(y/2000)^2)"
cells = [3, 6, 1]

[sides]
west = { vx = "20*max(0, 1 - (y/1500)^2)" }
east = "overburden"

[ice]
glen_n = 1
rate_factor = 2e-7

[sliding]
beta = "8 + 0.3*sin(x/1000)"

[prior.beta]
mean = 8.0
sd = 0.3
range = 5000.0

[observations]
file = "velocities.csv"
sigma = 0.5
"""
INVERT = ("invert", "case.toml", "-o", "out", "--quiet")


@pytest.fixture
def case(tmp_path, monkeypatch):
    """A valley glacier that leaves its rectangle's edges bare."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "case.toml").write_text(CASE)
    write_csv("velocities.csv", x=[[1000], [3000], [5000]], y=[-600, 100, 700])


@pytest.fixture
def surveyed(command):
    assert command("forward", "case.toml", "-o", "truth")[0] == 0
    table = read_csv("truth/predicted.csv")
    speed, vy = table["predicted_speed"], table["predicted_vy"]
    assert_close(speed, np.hypot(table["predicted_vx"], vy), 1e-12)
    write_csv("velocities.csv", x=table["x"], y=table["y"], speed=speed, vy=vy)


@pytest.mark.parametrize("method", ["laplace", "gmkf", "smoother", "ce", "cev", "mcmc"])
def test_every_method_finds_the_truth(command, surveyed, method):
    settings = [f"inference.method={method}", "inference.members=60", "inference.chain_length=600"]
    settings.append("model_error.mesh=false")  # the truth is on this mesh too
    assert command(*INVERT, settings=settings)[0] == 0
    table = read_csv("out/posterior.csv")
    assert (
        np.mean(np.abs(table["mean"] - 8 - 0.3 * np.sin(table["x"] / 1e3)) < 2 * table["sd"]) > 0.85
    )
    assert table["sd"][table["y"] == 0].mean() < 0.2


def test_model_error_predictions_and_candidates(command, surveyed, tmp_path):
    error = "{samples=12, rate_factor={sd=0.2, range=[3000, 300]}, glen_n.sd=0.05, bed.sd=3}"
    settings = [
        f"model_error={error}",
        "model_error.mesh=false",
        "prediction=[{name='q', quantity='flux', x=3000}, {name='d', quantity='basal_drag'}]",
        "candidates={file='velocities.csv', quantity='vy', sigma=0.1}",
    ]
    assert command(*INVERT, settings=settings)[0] == 0
    predictions = read_summary(tmp_path / "out")["predictions"]
    assert predictions["q"]["unit"] == "m3/a" and 5e6 < predictions["q"]["p50"] < 3e7
    assert 15 < predictions["d"]["p50"] < 40
    assert len(read_csv("out/candidates.csv")["y"]) == 9
    with h5py.File("out/result.h5") as file:
        assert file["ice/cells"].shape[1] == 4 and file["bed/cells"].shape[1] == 3
        assert file["ice/vy"].shape == file["ice/points"].shape[:1]


def test_lcurve_and_calibrate(command, surveyed, tmp_path):
    assert command("lcurve", "case.toml", "-o", "l", settings=["lcurve.count=5"])[0] == 0
    assert (np.diff(read_csv("l/lcurve.csv")["misfit"]) > 0).all()
    assert command("calibrate", "case.toml", "-o", "c", "--trials", "20")[0] == 0
    assert read_summary(tmp_path / "c")["coverage_95"] > 0.88


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("geometry.cells=[10, 4]", "geometry.cells: must count the cells along x, along y"),
        ("geometry.x=[6, 0]", "geometry.x: .* rising coordinates in metres"),
        ("geometry.surface=-400", "at x = 0, y = -2000, the surface is below the bed"),
        ("geometry={x=[0, 9], y=[0, 9], bed=0}", "geometry: surface is missing"),
        ("geometry.flowline=f.csv", "geometry"),
        ("geometry.periodic=x", "sides.west: this side is periodic"),
        ("sides={west='wall'}", "sides.east is missing, and the ice there is up to 300 m"),
        ("sides.east=cliff", "sides.east: must be"),
        ("sides.west={speed=3}", "sides.west.speed: unknown key"),
        ("sides.west.vx=z", "sides.west.vx: cannot evaluate"),
        ("sides.east={water_level=0}", "sides.east: the surface at x = .*, y = .* not above"),
        ("ends.upstream=free", r"ends: 3-D ice has none. Describe its \[sides\]"),
        ("prediction=[{name='a', quantity='vx', x=3}]", "needs one x and y"),
        ("prediction=[{name='a', quantity='flux', x=3, y=4}]", "flux needs one x or one y"),
        ("prediction=[{name='a', quantity='vx', x=3, y=2000}]", "bare ground"),
    ],
)  # fmt: skip
def test_bad_input_names_its_cause(command, surveyed, setting, message):
    status, _, errors = command(*INVERT, settings=setting.split("; "))
    assert status == 2 and re.search(message, errors), errors


def test_readings_on_bare_ground_are_dropped_and_counted(command, surveyed):
    bed = "-0.02*x - 300 + y^2/1000"
    settings = [f"geometry.bed={bed}", f"geometry.surface=max(-0.02*x, {bed})"]
    status, output, _ = command("check", "case.toml", settings=settings)
    assert status == 0 and "12 readings lie outside the ice, and are dropped" in output
