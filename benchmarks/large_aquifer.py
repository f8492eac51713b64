"""Time and memory of `invert` on a large aquifer, by the filter, with all ranks sharing one mesh.

A 1 km square with a well near its middle and a fixed head on its edge; 16 sensors at 5 times.
The memory is each rank's peak, from when the case has been read and meshed to the end.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

CASE = """
domain = {{ outline = [[0, 0], [1000, 0], [1000, 1000], [0, 1000]], cell_size = {cell_size} }}
model_error = "none"
aquifer = {{ thickness = 10, specific_storage = 1e-4 }}
boundary = [{{ edges = [0, 1, 2, 3], head = 0 }}]
well = [{{ x = 470, y = 530, rate = 500 }}]
observations = {{ file = "heads.csv", sigma = 0.02 }}
prior.conductivity = {{ median = 10, sd = 1, range = 300 }}
inference = {{ method = "gmkf", members = {members}, draws = 4, windows = 2, steps = 1 }}
"""
# The data come from this field, on a coarse mesh.
TRUTH = 'aquifer.conductivity="10 * exp(sin(x / 130) * cos(y / 170))"'


def measure(folder: Path) -> None:
    """Runs on each rank, through the command line's own code."""
    started = time.perf_counter()
    from mpi4py import MPI

    from aquifer_inverse.__main__ import APPLICATION
    from aquifer_inverse.problem import AquiferProblem
    from geobayes.cli.main import run

    def inversion_after_meshing(*given: object) -> object:
        Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the peak so far
        return inversion(*given)

    inversion, AquiferProblem.inversion = AquiferProblem.inversion, inversion_after_meshing
    world = MPI.COMM_WORLD
    options = ["-o", str(folder / "result"), "--overwrite", "--quiet"]
    options += ["--ranks-per-solve", str(world.size)]
    assert run(APPLICATION, ["invert", str(folder / "case.toml"), *options]) in (0, 3)
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    if peaks := world.gather(f"{kilobytes * 1024e-9:.2f}"):
        summary = json.loads((folder / "result/summary.json").read_text())
        print(
            f"{summary['sizes']['vertices']} nodes on {len(peaks)} rank(s): {', '.join(peaks)} GB; "
            f"{time.perf_counter() - started:.0f} s, of which {summary['timings']['setup']:.0f} "
            f"set up and {summary['timings']['inference']:.0f} infer"
        )


def write_case(folder: Path, nodes: float, members: int) -> None:
    time, x, y = np.meshgrid([0.05, 0.1, 0.2, 0.5, 1], *[[200, 400, 600, 800]] * 2, indexing="ij")
    rows = np.column_stack([x.ravel(), y.ravel(), time.ravel()])
    np.savetxt(folder / "heads.csv", rows, "%g", ",", header="x,y,time", comments="")
    # An equilateral mesh has a node for each 0.866 squared cell sizes.
    size = 1000 / np.sqrt(0.866 * nodes)
    (folder / "case.toml").write_text(CASE.format(cell_size=size, members=members))
    forward = [sys.executable, "-m", "aquifer_inverse", "forward", "case.toml", "-o", "truth"]
    options = ["--set", TRUTH, "--set", "domain.cell_size=25", "--quiet"]
    subprocess.run(forward + options, cwd=folder, check=True)
    exact = np.genfromtxt(folder / "truth/predicted.csv", delimiter=",", names=True)
    drawdown = np.random.default_rng(1).normal(exact["predicted_drawdown"], 0.02)
    rows = np.column_stack([rows, drawdown])
    np.savetxt(folder / "heads.csv", rows, "%g", ",", header="x,y,time,drawdown", comments="")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=float, nargs="?", default=1e6)
    parser.add_argument("--ranks", nargs="+", default=["1", "4"])
    parser.add_argument("--members", type=int, default=4)
    parser.add_argument("--measure", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure(options.measure)
        return
    with tempfile.TemporaryDirectory() as folder:
        write_case(Path(folder), options.nodes, options.members)
        worker = [sys.executable, __file__, "--measure", folder]
        for ranks in options.ranks:
            subprocess.run(["mpirun", "-n", ranks, *worker], check=True)


if __name__ == "__main__":
    main()
