"""Whether the default intervals hold when the case is wrong in ways that it does not state.

Each truth is a draw on a mesh with four times the cells along each axis. Its readings are spoilt in
one way, and inverted by the command line with default settings. Under mpirun the ranks share the
truths.

    python benchmarks/wrong_models.py [ice] [aquifer] [--truths 40] [--first 0]
"""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
from mpi4py import MPI
from scipy import interpolate

import geobayes as gb
from aquifer_inverse.__main__ import APPLICATION as AQUIFER
from geobayes.cli.verbs import Job
from geobayes.report.files import write_table
from icesheet_inverse.__main__ import APPLICATION as ICE

ICE_CASE = """
geometry = { flowline = "flowline.csv", cells = [60, 5] }
ends = { upstream = { speed = 150.0 }, downstream = { water_level = 0.0 } }
ice = { glen_n = 3, rate_factor = 2e-17 }
prior.beta = { mean = 6.2, sd = 0.5, range = 5000.0 }
observations = { file = "readings.csv", sigma = 5.0 }
"""
AQUIFER_CASE = """
domain.outline = [[0, 0], [2000, 0], [2200, 900], [2000, 1600], [0, 1600]]
aquifer = { thickness = 12.0, specific_storage = 2e-3 }
boundary = [{ edges = [1, 2, 4], head = 0.0 }]
well = [{ x = 850.0, y = 800.0, rate = 1200.0 }, { x = 1450.0, y = 450.0, rate = 600.0 }]
prior.conductivity = { median = 15.0, sd = 0.5, range = 700.0 }
observations = { file = "readings.csv", sigma = 0.02 }
"""
WAYS = ["none", "none, not learnt", "noise", "outliers", "prior", "rate factor"]


def ice_site(folder):
    """The application, its case, its prior's key, the readings' columns, and their distances."""
    x = np.linspace(0.0, 20_000.0, 81)
    bed = -50 - 0.012 * x + 50 * np.sin(2 * np.pi * x / 7000)
    surface = np.sqrt(70**2 + 18 * (x[-1] - x) + (0.015 * (x[-1] - x)) ** 2)
    write_table(folder / "flowline.csv", {"x": x, "bed": bed, "surface": surface})
    x = np.linspace(100.0, 19_900.0, 100)
    return ICE, ICE_CASE, "beta", {"x": x, "vx": 0 * x}, np.abs(x - x[:, None]) / 600


def aquifer_site(folder):
    places = np.mgrid[400:1700:300, 300:1400:450].reshape(2, -1).T.astype(float)
    x, y = np.tile(places, (10, 1)).T
    time = np.geomspace(0.3, 30, 10).repeat(len(places))
    apart = np.abs(time - time[:, None]) / 3 + 1e3 * np.hypot(x - x[:, None], y - y[:, None])
    columns = {"x": x, "y": y, "time": time, "drawdown": 0 * x}
    return AQUIFER, AQUIFER_CASE, "conductivity", columns, apart


def trial(make_site, number, folder):
    """For each way: the share held, the mean sd, the mean squared error, and two flags."""
    application, text, key, columns, apart = make_site(folder)
    case, quantity = folder / "case.toml", list(columns)[-1]
    case.write_text(text)
    write_table(folder / "readings.csv", columns)
    rng, stream, count = np.random.default_rng(number), gb.Stream(number), len(apart)

    def simulate(*settings, change_rate=False):
        write_table(folder / "readings.csv", columns)
        fine = application.problem(case, settings, "invert").remeshed(4.0)
        plan, *others = plans = [*fine.uncertainty.inferred, *fine.uncertainty.left_to_error]
        truth = [plan.build(MPI.COMM_SELF).draw(stream, [0])[0]]
        for other in others:  # softer or stiffer as a whole, toward the bed, and along the flow
            x, z = other.mesh.node_points.T
            depth = 1 - fine.ice.positions(x, z)["height"] / np.interp(
                x, fine.ice.x, fine.ice.thickness
            )
            shapes = [np.ones(len(x)), 2 * depth - 1, np.sin(x / 2000 + rng.uniform(0, 7))]
            truth.append(change_rate * 0.45 * rng.normal(size=3) @ shapes)
        whole = np.concatenate(truth)
        exact = fine.model(gb.Layout(each.part for each in plans), whole).predict(whole)
        return plan.mesh.node_points, truth[0], exact[np.argsort(fine.readings.rows)]

    def invert(points, truth, values, *settings):
        write_table(folder / "readings.csv", columns | {quantity: values})
        job = Job(application, MPI.COMM_SELF, ["inference.draws=0", *settings], overwrite=True)
        # The pictures would take as long as the inversion.
        with (
            mock.patch("geobayes.cli.runner.write_report"),
            contextlib.redirect_stdout(io.StringIO()),
            contextlib.redirect_stderr(io.StringIO()),
        ):
            job.invert(case, folder / "result")
        results = gb.load_results(folder / "result")
        found, axes = results.posterior, ["x", "y"][: points.shape[1]]
        error = found["mean"] - interpolate.griddata(
            points.squeeze(), truth, found[axes].to_numpy().squeeze(), "nearest"
        )
        held = np.mean(np.abs(error) < 1.959964 * found["sd"])
        summary = results.summary
        return (
            held,
            found["sd"].mean(),
            np.mean(error**2),
            bool(summary["discrepancy"]),
            summary["passed"],
        )

    sigma = application.problem(case, [], "invert").case.observations.sigma
    *truth, exact = simulate()
    white = rng.normal(size=count)
    noisy = exact + sigma * white
    wild = noisy.copy()
    chosen = rng.choice(count, round(0.02 * count), replace=False)
    wild[chosen] += sigma * rng.choice([-1, 1], len(chosen)) * 10 ** rng.uniform(1, 2, len(chosen))
    rows = [
        invert(*truth, noisy),
        invert(*truth, noisy, "model_error.discrepancy=false"),
        invert(*truth, exact + 3 * sigma * np.linalg.cholesky(np.exp(-apart)) @ white),
        invert(*truth, wild),
    ]
    stated = getattr(application.problem(case, [], "invert").case.prior, key)
    sd, reach = [stated.sd, stated.range] * 2 ** rng.uniform(-1, 1, 2)
    *truth, exact = simulate(f"prior.{key}.sd={sd}", f"prior.{key}.range={reach}")
    rows.append(
        invert(
            *truth, exact + sigma * white, f"prior.{key}.sd=estimate", f"prior.{key}.range=estimate"
        )
    )
    if application is ICE:
        *truth, exact = simulate(change_rate=True)
        rows.append(invert(*truth, exact + sigma * white))
    return rows


def main():
    sites = {"ice": ice_site, "aquifer": aquifer_site}
    parser = argparse.ArgumentParser()
    parser.add_argument("names", nargs="*", choices=sites)
    parser.add_argument("--truths", type=int, default=40)
    parser.add_argument("--first", type=int, default=0, help="the first truth's seed")
    options, world, has_missed = parser.parse_args(), MPI.COMM_WORLD, False
    for name in options.names or sites:
        numbers = range(options.first + world.rank, options.first + options.truths, world.size)
        with tempfile.TemporaryDirectory() as folder:
            table = np.array(
                world.allreduce([trial(sites[name], n, Path(folder)) for n in numbers])
            )
        held, sd, squares, learnt, passed = table.mean(axis=0).T
        margins = table[..., 0].std(axis=0) / np.sqrt(max(len(table) - 1, 1))
        lines = [f"{name}, {len(table)} truths"]
        for i, way in enumerate(WAYS[: len(held)]):
            lines.append(
                f"  {way:<18} held {held[i]:.1%} ± {margins[i]:.1%}  mean sd {sd[i]:.3f}  over "
                f"RMS error {sd[i] / squares[i] ** 0.5:.2f}  learnt {learnt[i]:.0%}  "
                f"passed {passed[i]:.0%}"
            )
        lines.append(f"  Learning widens a right model's intervals by {sd[0] / sd[1] - 1:.1%}.")
        has_missed |= held.min() < 0.9 or (sd > 1.5 * squares**0.5).any() or sd[0] > 1.1 * sd[1]
        if world.rank == 0:
            print("\n".join(lines), flush=True)
    return int(has_missed)


if __name__ == "__main__":
    raise SystemExit(main())
