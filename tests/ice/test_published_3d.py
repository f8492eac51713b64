"""Experiments A and C of ISMIP-HOM (Pattyn et al. 2008), against the full-Stokes model oga1."""

from pathlib import Path

import numpy as np
import pytest

from geobayes import load_results
from icesheet_inverse import Glacier, Volume
from support import write_csv

LENGTH = 20_000.0


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("c", (16, 16, 2)),
        pytest.param("a", (30, 30, 6), marks=pytest.mark.slow),
        pytest.param("c", (30, 30, 6), marks=pytest.mark.slow),
    ],
)
def test_surface_velocities_at_20_km(reference, name, cells):
    def bumps(x, y):
        return np.sin(2 * np.pi * x / LENGTH) * np.sin(2 * np.pi * y / LENGTH)

    def surface(x, y):
        return -x * np.tan(np.radians(0.5 if name == "a" else 0.1))

    def bed(x, y):
        return surface(x, y) - 1000 + 500 * bumps(x, y) * (name == "a")

    ice = Volume.of((0, LENGTH), (0, LENGTH), bed, surface, cells, periodic=True)
    table = np.loadtxt(reference / f"ismip_hom/oga1{name}020.txt")
    glacier = Glacier(ice, glen_n=3, rate_factor=1e-16, frozen=name == "a")
    drag = 1000 + 1000 * bumps(*ice.bed.node_points.T)
    velocity = glacier.velocity(ice.on_surface(*LENGTH * table[:, :2].T), drag)
    error = np.abs(velocity - table[:, 2:5]).max() / table[:, 2].max()
    print(f"{name.upper()} on {cells}: {error:.2%} of the peak")
    assert error < 0.02


@pytest.mark.slow
@pytest.mark.parametrize("name", ["a", "c"])
def test_the_default_mesh_at_20_km(command, reference, name):
    bumps, slope = (
        "sin(2*pi*x/2e4)*sin(2*pi*y/2e4)",
        np.tan(np.radians(0.5 if name == "a" else 0.1)),
    )
    sliding = "law = 'none'" if name == "a" else f"drag_coefficient = '1000 + 1000*{bumps}'"
    Path("case.toml").write_text(f"""
        ice = {{ glen_n = 3, rate_factor = 1e-16 }}
        sliding = {{ {sliding} }}
        observations.file = "velocities.csv"
        [geometry]
        x = [0, 2e4]
        y = [0, 2e4]
        periodic = true
        surface = "-x*{slope}"
        bed = "-x*{slope} - 1000 + {500 * (name == "a")}*{bumps}"
    """)
    table = np.loadtxt(reference / f"ismip_hom/oga1{name}020.txt")
    write_csv("velocities.csv", x=LENGTH * table[:, 0], y=LENGTH * table[:, 1])
    assert command("forward", "case.toml", "-o", "out")[0] == 0
    results = load_results("out")
    velocity = results.predicted[["predicted_vx", "predicted_vy", "predicted_vz"]].to_numpy()
    error = np.abs(velocity - table[:, 2:5]).max() / table[:, 2].max()
    print(
        f"{name.upper()}: {error:.2%} of the peak;",
        *map(results.summary.get, ("mesh_error", "sizes")),
    )
    assert error < 0.01
