"""Times geobayes beside hIPPYlib and MODFLOW 6. docs/performance.md gives the method."""

import argparse
import functools
import itertools
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import FASTEST, ONE_THREAD, PROBLEMS, Record, hippylib, modflow, ours, solve_in_both

TARGETS = {"slab": 30, "glen": 8, "steady": 15, "transient": 20}
SOLVERS = ("umfpack", "mumps", "mumps-cholesky")
POSITIVE_SOLVERS = ("petsc", "petsc-cholesky")  # these do not pivot, which Stokes flow needs
USUAL = {"time_steps": 50, "tolerance": 1e-6, "repeat": True}
ROUNDS, PATIENCE = 4, 200.0  # no further round begins after so many seconds


class Bench:
    def __init__(self, folder: Path, search: bool) -> None:
        self.folder, self.search = folder, search
        self.problem = functools.cache(lambda name: ours("problem", folder, which=name))
        self.solved = functools.cache(self._solve)

    def laplace(self, name: str) -> None:
        own, peer = self.solved(name)
        report(
            f"MAP and Laplace, {name}",
            own["seconds"],
            peer["seconds"],
            TARGETS[name],
            f"{own['megabytes']:.0f} MB against {peer['megabytes']:.0f}; {own['steps']} steps "
            f"against {peer['steps']} with {peer['inner_steps']} inner ones; gradient left "
            f"{peer['our_gradient_left']:.0e} against {peer['gradient_left']:.0e}; "
            f"{len(peer['eigenvalues'])} eigenvalues; with hIPPYlib's variance too, "
            f"{(peer['seconds'] + peer['variance_seconds']) / own['seconds']:.1f} x",
        )

    def sample(self) -> None:
        problem = self.problem("slab")
        own, peer = in_turn(
            lambda: (
                ours("error_samples", self.folder, **problem, count=200, repeat=True),
                hippylib("error_samples", self.folder, **problem, **FASTEST["slab"], count=40),
            )
        )
        memory = f"{own['megabytes']:.0f} MB against {peer['megabytes']:.0f}"
        report("One error sample", own["seconds"] / 200, peer["seconds"] / 40, 8, memory)

    def member(self) -> None:
        problem = self.problem("member")
        own, peer = in_turn(
            lambda: (
                ours("member", self.folder, **problem, count=20),
                modflow(self.folder, **problem),
            )
        )
        expected = peer["last_drawdown"]
        gap = np.abs(own["drawdown"][-len(expected) :] - expected).max() / expected.max()
        note = f"the last drawdowns differ by {gap:.1%} of their peak"
        report("One member, against MODFLOW 6", own["seconds"] / 20, peer["seconds"], 15, note)

    def ranks(self) -> None:
        for task, name in (("error_samples", "slab"), ("ensemble", "member")):
            run = functools.partial(ours, task, self.folder, **self.problem(name), count=1000)
            one, two = in_turn(lambda run=run: (run(1), run(2)))
            memory = f"{two['megabytes']:.0f} MB a rank against {one['megabytes']:.0f}"
            report(
                f"Two ranks, {task.replace('_', ' ')}", two["seconds"], one["seconds"], 1.8, memory
            )

    def invert(self) -> None:
        def command(*words: str) -> float:
            started = time.perf_counter()
            done = subprocess.run(
                [sys.executable, "-m", "icesheet_inverse", *words, "--overwrite", "--quiet"],
                cwd=self.folder,
                env=os.environ | ONE_THREAD,
                capture_output=True,
            )
            assert done.returncode in (0, 3), done.stderr  # without its model error, a check fails
            return time.perf_counter() - started

        command("init", ".", "--example", "slab")
        case = self.folder / "case.toml"
        plain = re.sub(r"\[model_error\][^[]*", "", case.read_text())
        case.write_text(f'model_error = "none"\n{plain}')
        seconds = np.mean([command("invert", "case.toml", "-o", "result") for _ in range(7)][1:])
        peer = self.solved("slab")[1]
        report("A whole invert, slab", seconds, peer["seconds"], 1, "against the solve alone")

    def _solve(self, name: str) -> tuple[Record, Record]:
        choices = [FASTEST[name]]
        if self.search:
            solvers = SOLVERS + POSITIVE_SOLVERS * (name in ("steady", "transient"))
            pairs = itertools.product(solvers, (5, 200))
            choices = [{"solver": solver, "gauss_newton_steps": steps} for solver, steps in pairs]
        runs = []
        for keys in choices:
            problem = self.problem(name), self.folder
            runs.append(in_turn(functools.partial(solve_in_both, *problem, **keys, **USUAL)))
            if self.search:
                print(f"    hIPPYlib, {name}, {keys}: {runs[-1][1]['seconds']:.3g} s", flush=True)
        return min(runs, key=lambda both: both[1]["seconds"])


def in_turn(both: Callable[[], tuple[Record, Record]]) -> list[Record]:
    """With the mean times of a few rounds, so that a machine's slow spells fall on both sides."""
    deadline, rounds = time.monotonic() + PATIENCE, []
    while len(rounds) < ROUNDS and time.monotonic() < deadline:
        rounds.append(both())
    return [
        side[0] | {"seconds": np.mean([each["seconds"] for each in side])}
        for side in zip(*rounds, strict=True)
    ]


def report(work: str, seconds: float, other: float, target: float, note: str) -> None:
    ratio = other / seconds
    verdict = "meets" if ratio >= target else "MISSES"
    print(f"{work:31}{seconds:8.3g} s{other:8.3g} s{ratio:7.2f} x  {verdict} {target}")
    print(f"    {note}", flush=True)


if __name__ == "__main__":
    everything = [*PROBLEMS, "sample", "member", "ranks", "invert"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=everything)
    parser.add_argument("--search", action="store_true", help="try all of hIPPYlib's settings")
    options = parser.parse_args()
    print(f"{'':31}{'geobayes':>10}{'other':>10}{'ratio':>9}")
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), options.search)
        for name in options.names or everything:
            bench.laplace(name) if name in PROBLEMS else getattr(bench, name)()
