"""Rasters of velocity, averaged in blocks."""

from pathlib import Path

import numpy as np
import pytest

import geobayes
from icesheet_inverse.case import velocity_blocks
from icesheet_inverse.problem import IceProblem
from maps import write_tif

CASE = """
crs = "local"
ice = { glen_n = 1, rate_factor = 2e-7, flow = "depth-integrated" }
prior.beta = { mean = 7, sd = 1, range = 3000 }
observations = { vx = "vx.tif", vy = "vy.tif", sigma = 2 }
[geometry]
outline = "ice"
surface = "1000 - 0.01*x"
thickness = "thickness.tif"
cell_size = 500
"""
X, Y = np.arange(10, 6000, 20.0), np.arange(3990, 0, -20.0)


def has_ice(x, y):
    """An ellipse, with a nunatak."""
    is_within = np.hypot((x - 3000) / 2800, (y - 2000) / 1800) < 1
    return is_within & (np.hypot(x - 2500, y - 2000) > 400)


def is_gap(x, y):
    return (np.abs(x + y - 6000) < 130) | (np.hypot(x - 1200, y - 2000) < 300)


def flow(x, y):
    return np.array([100 + 0.05 * x - 0.02 * y, 0.03 * y - 20])


@pytest.fixture
def surveyed(tmp_path, monkeypatch):
    """Makes the problem, with this noise in its rasters. Their rock stands still."""
    monkeypatch.chdir(tmp_path)
    Path("case.toml").write_text(CASE)
    write_tif("thickness.tif", lambda x, y: 200.0 * has_ice(x, y), X, Y)
    grid = np.meshgrid(X, Y)

    def problem(*settings, noise=0.0):
        maps = np.where(is_gap(*grid), np.nan, flow(*grid) * has_ice(*grid) + noise)
        for name, values in zip(("vx", "vy"), maps, strict=True):
            write_tif(f"{name}.tif", lambda x, y, values=values: values, X, Y)
        return IceProblem(Path("case.toml"), settings)

    return problem


def errors_of(problem):
    """Of each reading, and the sd that is claimed for it."""
    readings = problem.readings
    x, y = (readings.table.numbers(name)[readings.rows] for name in "xy")
    exact = np.where(readings.quantity == "vx", *flow(x, y))
    return readings.values - exact, readings.stated_noise(problem.case.observations).sd


def test_every_pixel_on_the_ice_counts_once_at_its_place(surveyed, monkeypatch):
    monkeypatch.setattr(velocity_blocks, "TILE", 128)
    problem = surveyed()
    errors, sd = errors_of(problem)
    grid = np.meshgrid(X, Y)
    count = (has_ice(*grid) & ~is_gap(*grid)).sum()
    assert problem.readings.table.numbers("pixels").sum() == pytest.approx(count, rel=0.005)
    assert np.abs(errors).max() < 1e-6
    assert sd == pytest.approx(2)  # a smooth map shows no error that would average out
    assert problem.sizes()["dropped_readings"] > 0 and "averaging of pixels" in problem.code


def test_independent_noise_averages_out_and_spikes_are_left_out(surveyed):
    noise = np.random.default_rng(1).normal(0, 2, (2, len(Y), len(X)))
    noise[0, 50:70:4, 100] += 500
    problem = surveyed(noise=noise)
    errors, sd = errors_of(problem)
    counts = problem.readings.table.numbers("pixels")[problem.readings.rows]
    assert sd == pytest.approx(2 / np.sqrt(counts)) and counts.max() > 20
    assert np.std(errors / sd) == pytest.approx(1, abs=0.1)
    assert any("5 pixel(s) lie far from their neighbours" in note for note in problem.notes)
    assert errors_of(surveyed("model_error=none", noise=noise))[0].max() > 10


def test_radar_keeps_its_own_error_beside_the_blocks(surveyed):
    Path("radar.csv").write_text("x,y,thickness\n4500,2500,210\n")
    radar = "observations.thickness={file='radar.csv', sigma=10}", "prior.thickness={sd=0.2}"
    problem = surveyed(*radar, noise=np.random.default_rng(1).normal(0, 2, (2, len(Y), len(X))))
    sd, is_radar = errors_of(problem)[1], problem.readings.is_apart
    assert sd[is_radar].tolist() == [10] and np.median(sd) < 1


def test_stokes_flow_keeps_its_blocks_few_on_a_fine_mesh(surveyed):
    shallow = surveyed("geometry.cell_size=80")
    stokes = surveyed("geometry.cell_size=120", "ice.flow=stokes")
    # The columns that the mesh's smaller cells add are closer than the ice is thick.
    assert 0.5 < len(shallow.survey.places) / len(shallow.ice.footprint.points) < 1.5
    assert 700 < len(stokes.survey.places) < 1200 < len(shallow.survey.places) / 2


def test_too_many_blocks_are_refused(surveyed, monkeypatch):
    monkeypatch.setattr(velocity_blocks, "MAX_BLOCKS", 5000)
    with pytest.raises(geobayes.InputError, match=r"Raise observations\.spacing"):
        surveyed("observations.spacing=1 mm")
