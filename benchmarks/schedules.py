"""Time and memory of whole commands, as the wells' schedules grow in number and in length.

wells: 5 to 50 wells in a 1 km square, each with its own 120 daily rates; 4 sensors read daily.
years: 30 years of daily rates in 3 wells and of a river's stage; 11,000 readings at irregular
times, at 5 sensors.
steps: one well with 1e4 to 1e6 rates; 200 readings.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from geobayes.arrays import Array

CASE = """
model_error = "none"
domain.outline = [[0, 0], [1000, 0], [1000, 1000], [0, 1000]]
aquifer = {{ thickness = 10, specific_storage = 1e-4 }}
boundary = [{{ edges = [0], {boundary} }}]
well = [{{ file = "wells.csv", schedule = "rates.csv" }}]
observations = {{ file = "readings.csv", sigma = {sigma} }}
prior.conductivity = {{ median = 20, sd = 1 }}
"""
RIVER = 'river = { stage = { file = "stage.csv" }, conductance = 5 }'
SIGMA = 0.05
SENSORS = np.array([[300, 400], [500, 800], [700, 300], [800, 700], [150, 150]])
FIELD = "prior.conductivity.range=400"
# The verb and the settings of each run.
RUNS = {
    "forward": ("forward", []),
    "single": ("invert", []),
    "field": ("invert", [FIELD]),
    "gmkf": ("invert", [FIELD, "inference={method='gmkf', members=20, windows=3, steps=2}"]),
    "smoother": ("invert", [FIELD, "inference={method='smoother', members=20, steps=3}"]),
}


def write_table(path: Path, header: str, *columns: Array) -> None:
    np.savetxt(path, np.column_stack(columns), "%.10g", ",", header=header, comments="")


def measure(folder: Path, verb: str, settings: list[str]) -> str:
    """Wall seconds, CPU seconds and peak MB of one command."""
    words = [verb, "case.toml", "-o", "result", "--overwrite", "--quiet"]
    words += [word for setting in settings for word in ("--set", setting)]
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "aquifer_inverse", *words], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, cpu = time.perf_counter() - started, usage.ru_utime + usage.ru_stime
    has_failed = os.waitstatus_to_exitcode(status) not in (0, 3)  # so few members fail a check
    return f"{seconds:9.1f}{cpu:9.1f}{usage.ru_maxrss * 1024e-6:9.0f}" + " failed" * has_failed


def write_case(folder: Path, wells: int, steps: int, readings: Array, *, river: bool) -> None:
    """`readings` are rows of x, y and time. Their values come from a forward run, with noise."""
    random, days = np.random.default_rng(1), np.arange(steps)
    names, places = np.arange(wells), random.uniform(20, 980, (wells, 2))
    write_table(folder / "wells.csv", "name,x,y", names, places)
    rates = random.uniform(0, 500 / wells, wells * steps)
    write_table(
        folder / "rates.csv", "name,time,rate", names.repeat(steps), np.tile(days, wells), rates
    )
    if river:
        stage = np.sin(2 * np.pi * days / 365) + random.normal(0, 0.1, steps)
        write_table(folder / "stage.csv", "time,stage", days, stage)
    case = CASE.format(boundary=RIVER if river else "head = 0", sigma=SIGMA)
    (folder / "case.toml").write_text(case)

    write_table(folder / "readings.csv", "x,y,time", readings)
    measure(folder, "forward", ["aquifer.conductivity=15"])
    exact = np.genfromtxt(folder / "result/predicted.csv", delimiter=",", names=True)
    heads = random.normal(exact["predicted_head"], SIGMA)
    write_table(folder / "readings.csv", "x,y,time,head", readings, heads)


def cases(kind: str, folder: Path) -> Iterator[tuple[str, list[str]]]:
    """Writes each case of this kind in turn, and gives its label and its runs."""

    def irregular(count: int, end: float) -> Array:
        times = np.sort(np.random.default_rng(2).uniform(0, end, count))
        return np.column_stack([np.resize(SENSORS, (count, 2)), times])

    if kind == "wells":
        daily = np.column_stack([np.tile(SENSORS[:4], (120, 1)), np.arange(0.5, 120).repeat(4)])
        for wells in (5, 10, 20, 50):
            write_case(folder, wells, 120, daily, river=False)
            yield f"{wells} wells", list(RUNS)
    elif kind == "years":
        write_case(folder, 3, 11_000, irregular(11_000, 11_000), river=True)
        yield "30 years", ["forward", "single", "field", "smoother"]
    else:
        for steps in (10**4, 10**5, 10**6):
            write_case(folder, 1, steps, irregular(200, steps), river=False)
            yield f"{steps} steps", ["forward"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["wells", "years", "steps"]
    parser.add_argument("--cases", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--runs", nargs="+", choices=RUNS, default=RUNS)
    options = parser.parse_args()
    print(f"{'':26}{'seconds':>9}{'CPU s':>9}{'MB':>9}")
    with tempfile.TemporaryDirectory() as scratch:
        for kind in options.cases:
            for label, runs in cases(kind, Path(scratch)):
                for run in (run for run in runs if run in options.runs):
                    print(f"{label:16}{run:10}{measure(Path(scratch), *RUNS[run])}", flush=True)
