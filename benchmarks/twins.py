"""Twin experiments on an aquifer: the default filter against the MAP, over ten truths.

A 1 km square of 1e4 nodes, with a well near its middle and a fixed head on its edge; sd(ln K) = 1
and a range of 300 m; 49 sensors at 9 times, with noise of 1 % of the peak drawdown.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from mpi4py import MPI

from aquifer_inverse import AquiferModel
from aquifer_inverse.problem import AquiferProblem
from geobayes import Stream
from geobayes.report.files import write_table

CASE = """
model_error = "none"
domain = { outline = [[0, 0], [1000, 0], [1000, 1000], [0, 1000]], cell_size = 10.7 }
aquifer = { thickness = 10, specific_storage = 1e-4 }
boundary = [{ edges = [0, 1, 2, 3], head = 0 }]
well = [{ x = 470, y = 530, rate = 500 }]
observations.file = "heads.csv"
prior.conductivity = { median = 10, sd = 1, range = 300 }
"""


def invert(folder: Path, method: str, seed: int, ranks: int = 2) -> tuple[np.ndarray, float]:
    """The mean and the sd of ln K, and the seconds that the command took."""
    command = ["mpirun", "-n", str(ranks), "aquifer-inverse", "invert", "case.toml", "-o", "out"]
    options = [
        "--set",
        f"inference.method={method}",
        "--set",
        f"seed={seed}",
        "--overwrite",
        "--quiet",
    ]
    started = time.perf_counter()
    assert subprocess.run(command + options, cwd=folder).returncode in (0, 3)
    table = np.loadtxt(folder / "out/posterior.csv", delimiter=",", skiprows=1)
    return table[:, 2:].T, time.perf_counter() - started


def main(folder: Path, truths: int) -> None:
    (folder / "case.toml").write_text(CASE)
    times, x, y = np.meshgrid(
        np.geomspace(0.02, 2, 9), *[np.arange(125.0, 1000, 125)] * 2, indexing="ij"
    )
    rows = {"x": x.ravel(), "y": y.ravel(), "time": times.ravel()}
    write_table(folder / "heads.csv", rows)
    study = AquiferProblem(folder / "case.toml")
    prior = study.uncertainty.inferred[0].build(MPI.COMM_SELF)
    model = AquiferModel(study.site, study.survey.both_at_every_row, prior.layout)
    print(f"{prior.layout.size} nodes, {x.size} data")

    scores = []
    for seed in range(truths):
        truth = prior.draw(Stream(seed).child("truth"), [0])[0]
        drawdown = model.predict(truth)[1::2]
        sigma = np.full(x.size, 0.01 * drawdown.max())
        drawdown += sigma * Stream(seed).child("noise").normal([0], slice(0, x.size))[0]
        write_table(folder / "heads.csv", rows | {"drawdown": drawdown, "sigma": sigma})
        row = []
        for method in ("gmkf", "laplace"):
            (mean, sd), seconds = invert(folder, method, seed)
            row += [
                np.mean(np.abs(mean - truth) < 1.96 * sd),
                np.sqrt(np.mean((mean - truth) ** 2)),
                seconds,
            ]
            if seed == 0 and method == "gmkf":
                gaps = [np.abs(invert(folder, method, 0, n)[0] - [mean, sd]).max() for n in (1, 3)]
                megabytes = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 976.6
                print(
                    f"Filter: {megabytes:.0f} MB a rank; 1, 2 and 3 ranks differ by {max(gaps):.1g}"
                )
        scores.append(row)
        print(f"truth {seed}: {summary(row)}", flush=True)
    print(f"mean: {summary(np.mean(scores, axis=0))}")


def summary(row: list[float]) -> str:
    text = "filter holds {:.1%}, RMS {:.3f}, {:.0f} s; MAP holds {:.1%}, RMS {:.3f}, {:.0f} s"
    return f"{text.format(*row)}; ratio {row[1] / row[4]:.3f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), int(sys.argv[1]) if len(sys.argv) > 1 else 10)
