"""Times the MAP and its pointwise sd from thousands of readings. See docs/performance.md."""

import argparse
import itertools
import tempfile
from pathlib import Path

import numpy as np
from bench import POSITIVE_SOLVERS, SOLVERS, report
from harness import Record, hippylib, ours, release

SIZES = {"heads": {"cells": 100, "count": 5000}, "basin": {"cells": 64, "count": 10_000}}
WARM_UP = {"cells": 8, "count": 40}  # this compiles the forms
# The same answer: at the worst node, the MAP within this many sds, and the sd within this share.
MAP_GAP, SD_GAP = 0.01, 0.02
# hIPPYlib's fastest settings that we found (see --search), and about the fewest eigenpairs that
# give that sd.
FASTEST = {
    "heads": {"solver": "petsc-cholesky", "gauss_newton_steps": 200, "rank": 570},
    "basin": {"solver": "petsc", "gauss_newton_steps": 200, "rank": 670},
}
TARGETS, MOST_MEGABYTES = {"release": 15, "heads": 50, "basin": 30}, 600


class Bench:
    def __init__(self, folder: Path, changes: Record) -> None:
        self.folder, self.changes = folder, changes

    def release(self) -> None:
        problem, own = self._solved("heads")
        release("laplace", self.folder, **self._problem("heads", WARM_UP), repeat=False)
        other = release("laplace", self.folder, **problem, repeat=False)
        compare("Heads, against the release", own, other, TARGETS["release"])
        verdict = "meets" if own["megabytes"] <= MOST_MEGABYTES else "MISSES"
        print(f"    our memory {verdict} {MOST_MEGABYTES} MB")

    def peer(self, name: str) -> None:
        problem, own = self._solved(name)
        other = self._hippylib(problem, own, FASTEST[name] | self._changed("rank"))
        compare(f"{name.capitalize()}, against hIPPYlib", own, other, TARGETS[name])
        search, pairs, variance = other["stages"]
        print(
            f"    hIPPYlib: {search:.3g} s for the MAP, with {other['inner_steps']} inner steps; "
            f"{pairs:.3g} s for the eigenpairs; {variance:.3g} s for the variance"
        )

    def readings(self) -> None:
        for name, size in SIZES.items():
            count = (size | self.changes)["count"]
            few, many = (self._solved(name, count=n)[1] for n in (count, 10 * count))
            growth = many["seconds"] / few["seconds"]
            verdict = "meets" if growth < 2 else "MISSES"
            print(f"Ten times the readings, {name}: {growth:.2f} x the time  {verdict} 2")
            print(f"    {costs_of(many, few)}", flush=True)

    def search(self, name: str) -> None:
        problem, own = self._solved(name)
        # Full Newton steps, if they begin much sooner, leave the model with no solution.
        for solver, steps in itertools.product(SOLVERS + POSITIVE_SOLVERS, (12, 200)):
            keys = {"solver": solver, "gauss_newton_steps": steps, "rank": 20}
            other = self._hippylib(problem, own, keys)
            print(f"{keys}: stages {other['stages'].round(2)} s; {gaps(own, other)[0]:.2g} sd off")

    def _changed(self, *names: str) -> Record:
        return {name: self.changes[name] for name in names if name in self.changes}

    def _problem(self, name: str, size: Record) -> Record:
        return ours("problem", self.folder, which=name, **size)

    def _solved(self, name: str, **size: int) -> tuple[Record, Record]:
        problem = self._problem(name, SIZES[name] | self._changed("cells", "count") | size)
        return problem, ours("laplace", self.folder, **problem, repeat=True)

    def _hippylib(self, problem: Record, own: Record, keys: Record) -> Record:
        keys = keys | {"tolerance": 1e-12, "most_inner_steps": 1000, "map_gap": MAP_GAP}
        small = self._problem("basin" if problem["name"] == "basin" else "heads", WARM_UP)
        # No gap is small enough, so this search goes on to use every form.
        ones = np.ones(len(small["truth"]))
        warming = keys | {"rank": 2, "map_gap": 0, "tolerance": 1e-6}
        hippylib("same_answer", self.folder, **small, **warming, our_map=ones, our_sd=ones)
        answer = {"our_map": own["map"], "our_sd": np.sqrt(own["variance"])}
        return hippylib("same_answer", self.folder, **problem, **keys, **answer)


def gaps(own: Record, other: Record) -> tuple[float, float]:
    """At the worst node: of the MAP, in sds; and of the sd, as a share of ours."""
    sd = np.sqrt(own["variance"])
    of_map, of_sd = other["map"] - own["map"], np.sqrt(other["variance"]) - sd
    return np.abs(of_map / sd).max(), np.abs(of_sd / sd).max()


def costs_of(one: Record, other: Record) -> str:
    return " against ".join(
        f"{run['seconds']:.3g} s ({run['wall_seconds']:.3g} by the clock), "
        f"{run['megabytes']:.0f} MB, {run['steps']} steps"
        for run in (one, other)
    )


def compare(work: str, own: Record, other: Record, target: float) -> None:
    report(work, own["seconds"], other["seconds"], target, costs_of(own, other))
    of_map, of_sd = gaps(own, other)
    verdict = "agree" if of_map <= MAP_GAP and of_sd <= SD_GAP else "DIFFER"
    print(f"    the answers {verdict}: the MAP by {of_map:.2g} sd, and the sd by {of_sd:.2%}")


if __name__ == "__main__":
    everything = ["release", *SIZES, "readings"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=everything)
    parser.add_argument("--cells", type=int, help="along each side")
    parser.add_argument("--count", type=int, help="of the readings")
    parser.add_argument("--rank", type=int, help="how many eigenpairs hIPPYlib finds")
    parser.add_argument("--search", action="store_true", help="try all of hIPPYlib's settings")
    options = vars(parser.parse_args())
    changes = {name: options[name] for name in ("cells", "count", "rank") if options[name]}
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(Path(folder), changes)
        for name in options["names"] or everything:
            if name not in SIZES:
                getattr(bench, name)()
            else:
                bench.search(name) if options["search"] else bench.peer(name)
