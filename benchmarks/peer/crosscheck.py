"""Solves problems in geobayes and in hIPPYlib, and fails unless the answers agree."""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import FASTEST, PROBLEMS, ours, solve_in_both

LIMITS = {"MAP": 1e-4, "cost": 1e-4, "eigenvalues": 1e-2, "variance": 1e-2}
# Tighter than in the timed runs, so that hIPPYlib's own error is well below those limits.
CONVERGED = {"time_steps": 200, "tolerance": 1e-7}


def agrees(name: str, folder: Path) -> bool:
    problem = ours("problem", folder, which=name)
    settings = FASTEST["steady" if name == "small" else name]
    own, peer = solve_in_both(problem, folder, **settings, **CONVERGED, repeat=False)
    leading = np.sum(own["eigenvalues"] > 1)  # where the data say more than the prior
    gaps = {
        "MAP": peer["map_gap"],
        "cost": abs(own["cost"] / peer["cost"] - 1),
        "eigenvalues": np.abs(
            own["eigenvalues"][:leading] / peer["eigenvalues"][:leading] - 1
        ).max(),
        "variance": np.abs(own["variance"] / peer["variance"] - 1).max(),
    }
    passed = all(gaps[quantity] <= limit for quantity, limit in LIMITS.items())
    print(
        f"{name:10}{'agrees' if passed else 'DIFFERS'}: "
        + ", ".join(f"{quantity} {gap:.1e}" for quantity, gap in gaps.items())
        + f" (cost {own['cost']:.6f}, {leading} leading eigenvalues)",
        flush=True,
    )
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", choices=[*PROBLEMS, "small"])
    with tempfile.TemporaryDirectory() as folder:
        outcomes = [agrees(name, Path(folder)) for name in parser.parse_args().names or PROBLEMS]
    sys.exit(not all(outcomes))
