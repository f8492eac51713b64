"""Our posterior for two pumping tests, beside TTim's warm least-squares fit from the same start.

`make bench-ttim` installs TTim and runs this. Ours is `timings.inference`, with no model error and
a linear water table, as the mean of some commands after a first that warms the caches.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import HERE, ONE_THREAD, Record

ROOT = HERE.parents[1]
REFERENCE = Path(os.environ.get("GEOBAYES_REFERENCE", ROOT / "../shared/reference")).resolve()
SETTINGS = {"sioux-flats": [], "moench": ["--set", 'aquifer.water_table="linear"']}
REPEATS = 3


def theirs(library: Path) -> Record:
    command = [sys.executable, HERE / "ttim_side.py", "fits", REFERENCE]
    environment = os.environ | ONE_THREAD | {"PYTHONPATH": str(library)}
    return json.loads(subprocess.check_output(command, env=environment))


def ours(name: str, folder: Path) -> Record:
    shutil.copy(ROOT / f"tests/aquifer/field_tests/{name}.toml", folder / "case.toml")
    command = [sys.executable, "-m", "aquifer_inverse", "invert", "case.toml", "-o", "result"]
    command += ["--overwrite", "--quiet", "--set", 'model_error="none"', *SETTINGS[name]]
    seconds = []
    for _ in range(1 + REPEATS):
        done = subprocess.run(
            command, cwd=folder, env=os.environ | ONE_THREAD, capture_output=True, text=True
        )
        if done.returncode not in (0, 3):  # a plain fit leaves correlated residuals
            sys.exit(done.stderr)
        summary = json.loads((folder / "result/summary.json").read_text())
        seconds.append(summary["timings"]["inference"])
    parameters = {key: value["median"] for key, value in summary["parameters"].items()}
    return {"seconds": np.mean(seconds[1:]), "parameters": parameters}


def show(label: str, fit: Record, keys: list[str]) -> None:
    values = ", ".join(f"{key} {fit['parameters'][key]:.4g}" for key in keys)
    print(f"  {label:6}{fit['seconds']:7.3f} s  {values}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ttim", type=Path, default=ROOT / ".ttim", help="where pip put TTim")
    fits = theirs(parser.parse_args().ttim)
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "pumping_tests").symlink_to(REFERENCE / "pumping_tests")
        for name, peer in fits.items():
            print(name)
            show("TTim", peer, list(peer["parameters"]))
            own = ours(name, Path(scratch))
            show("ours", own, list(peer["parameters"]))
            print(f"  {peer['seconds'] / own['seconds']:.1f} times as fast")
