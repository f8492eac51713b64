"""Corrected flow against Stokes flow, on twins: its answer, its coverage and its time.

python benchmarks/corrected.py [NAME ...]
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from mpi4py import MPI

from geobayes import Stream
from icesheet_inverse import Sensors
from icesheet_inverse.problem import IceProblem

SHARED = """
seed = {seed}
model_error = "none"
ice = {{ glen_n = 3, rate_factor = 1e-16, flow = "stokes" }}
observations.file = "velocities.csv"
"""
# Each has its geometry and prior, and the number of places that are read. A flowline also has its
# length, surface and bed.
STREAM = """
prior.beta = { mean = 6.5, sd = 0.7, range = 12000 }
[geometry]
x = [0, 40000]
y = [0, 40000]
periodic = true
surface = "-0.004*x"
bed = "-0.004*x - 900 - 200*cos(2*pi*y/40000)**2 + 80*sin(2*pi*x/20000)*sin(2*pi*y/20000)"
"""
VALLEY = """
prior.beta = { mean = 9.0, sd = 0.7, range = 1500 }
[geometry]
outline = [[0, -700], [6000, -700], [6000, 700], [0, 700]]
surface = "3000 - 0.14*x"
thickness = "12 + (230 + 40*sin(2*pi*x/2000)) * sin(pi*x/6000)**2 * (1 - (y/700)**2)"
"""
TWINS = {
    "stream": (STREAM + "cells = [16, 16, 3]", 300),
    "valley": (VALLEY + "cell_size = 200", 300),
    "large-stream": (STREAM + "cells = [33, 33, 3]", 1000),
    "large-valley": (VALLEY + "cell_size = 105", 1000),
}
LINE = """
prior.beta = {{ mean = {}, sd = 0.7, range = {} }}
geometry = {{ flowline = "flowline.csv", periodic = {}, cells = [60, 5] }}
"""
FLOWLINES = {
    "stream-line": (
        LINE.format(6.5, 12000, "true"),
        40_000,
        0.004,
        lambda a: 1000 + 100 * np.sin(4 * a),
    ),
    "valley-line": (
        LINE.format(9.0, 1500, "false"),
        6000,
        0.14,
        lambda a: (230 + 40 * np.sin(6 * a)) * np.sin(a),
    ),
    "thick-line": (LINE.format(8.0, 2000, "true"), 6000, 0.04, lambda a: 500 + 120 * np.sin(2 * a)),
}
TRUTHS = 40


def write_twin(folder: Path, keys: str, count: int, seed: int = 0) -> Path:
    """Stokes flow over a draw of beta gives the velocities, with noise of 1 % of their range."""
    case = folder / "case.toml"
    case.write_text(SHARED.format(seed=seed) + keys)
    is_line = "flowline" in keys
    axes, stream = ["x", "y"][: 2 - is_line], Stream(seed).child("twin")
    names = [f"v{axis}" for axis in axes]
    first = {"x": 3000.0, "y": 0.0, "vx": 1.0, "vy": 0.0, "sigma": 1.0}
    pd.DataFrame([first])[[*axes, *names, "sigma"]].to_csv(folder / "velocities.csv", index=False)
    problem = IceProblem(case, [], "invert")
    prior = problem.uncertainty.build(MPI.COMM_SELF).joint()
    low, high = problem.ice.footprint.bounds
    places = low + (high - low) * (
        0.02 + 0.96 * stream.uniform(range(len(axes)), slice(0, count)).T
    )
    sensors = Sensors.at(np.tile(places, (len(axes), 1)), np.repeat(names, count))
    model = problem.glacier(MPI.COMM_SELF).plain_model(sensors, prior.layout)
    exact = model.predict(prior.draw(stream.child("truth"), [0])[0])
    sigma = 0.01 * np.ptp(exact[:count])
    data = exact + sigma * stream.child("noise").normal([0], slice(0, len(exact)))[0]
    table = pd.DataFrame(np.c_[places, data.reshape(len(axes), -1).T], columns=[*axes, *names])
    table.assign(sigma=sigma).to_csv(folder / "velocities.csv", index=False)
    return case


def write_flowline_twin(folder: Path, name: str, seed: int = 0) -> Path:
    keys, length, slope, thickness = FLOWLINES[name]
    x = np.linspace(0, length, 121)
    surface, depth = 3000 - slope * x, thickness(np.pi * x / length).round(6)
    line = pd.DataFrame({"x": x, "surface": surface, "bed": surface - depth})
    line.to_csv(folder / "flowline.csv", index=False)
    return write_twin(folder, keys, 60, seed)


def run(verb: str, case: Path, flow: str, *options: str) -> tuple[Path, float]:
    """Its folder, and the seconds that the whole command took."""
    result, start = case.parent / f"{verb}-{flow}", time.perf_counter()
    command = ["icesheet-inverse", verb, case, "-o", result, "--set", f"ice.flow={flow}"]
    status = subprocess.run([*command, "--quiet", "--overwrite", *options], check=False).returncode
    assert status in (0, 3), status
    return result, time.perf_counter() - start


def compare(case: Path) -> dict[str, dict[str, float]]:
    """For each flow: its MAP's RMS distance from Stokes's in the sds of that, and more."""
    figures = {}
    for flow in ("stokes", "corrected", "depth-integrated"):
        result, seconds = run("invert", case, flow)
        found = pd.read_csv(result / "posterior.csv")
        stokes = pd.read_csv(case.parent / "invert-stokes" / "posterior.csv")
        summary = json.loads((result / "summary.json").read_text())
        figures[flow] = {
            "distance": np.sqrt((((found["mean"] - stokes["mean"]) / stokes["sd"]) ** 2).mean()),
            "sd ratio": found["sd"].mean() / stokes["sd"].mean(),
            "seconds": seconds,
            "unknowns": summary["sizes"].get("stokes_unknowns", summary["sizes"]["flow_unknowns"]),
            **summary.get("correction", {}),
        }
    return figures


def coverage(case: Path) -> float:
    """The share of the truths that corrected flow's pointwise 95 % intervals hold."""
    result, _ = run("calibrate", case, "corrected", "--trials", str(TRUTHS))
    return json.loads((result / "summary.json").read_text())["coverage_95"]


def main(names: list[str]) -> None:
    for name in names or [*FLOWLINES, *TWINS]:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            is_line = name in FLOWLINES
            case = (
                write_flowline_twin(folder, name) if is_line else write_twin(folder, *TWINS[name])
            )
            print(f"\n{name}\n{pd.DataFrame(compare(case)).T.round(3).to_string()}", flush=True)
            if is_line:
                print(f"Over {TRUTHS} truths, corrected flow holds {coverage(case):.1%}.")


if __name__ == "__main__":
    main(sys.argv[1:])
