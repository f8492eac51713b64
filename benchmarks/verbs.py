"""Times each verb and method on each example, at its own size and at ten times that.

The inference column is what the Python API takes for the same work.
"""

import argparse
import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

ICE, AQUIFER = "icesheet-inverse", "aquifer-inverse"
# The command of each example, and the setting that gives it some ten times the unknowns.
EXAMPLES = {
    "slab": (ICE, "geometry.cells=[500, 20]"),
    "tidewater": (ICE, "geometry.cells=[300, 10]"),
    "ice-stream": (ICE, "geometry.cells=[27, 27, 4]"),
    "well-field": (AQUIFER, "domain.cell_size=19"),
}
LAPLACE = "inference={method='laplace'}"
ERRORS = {ICE: "rate_factor={sd=0.5, range=[4000, 500]}", AQUIFER: "thickness={sd=0.1, range=500}"}
STAGES = ("setup", "inference", "derived_fields", "output")


def runs(command: str) -> dict[str, tuple[list[str], list[str]]]:
    """The words and the settings of each. Counts are small: the time grows with them alone."""
    return {
        "check": (["check"], []),
        "forward": (["forward"], []),
        "laplace": (["invert"], [LAPLACE]),
        "newton-cg": (["invert"], ["inference={solver='newton-cg'}"]),
        "bae": (["invert"], [LAPLACE, f"model_error={{samples=70, {ERRORS[command]}}}"]),
        "gmkf": (["invert"], ["inference={method='gmkf', members=30, windows=2, steps=2}"]),
        "smoother": (["invert"], ["inference={method='smoother', members=30, steps=3}"]),
        "cev": (["invert"], ["inference={method='cev', members=30, windows=1, steps=1}"]),
        "mcmc": (["invert"], ["inference={method='mcmc', chains=2, chain_length=40}"]),
        "lcurve": (["lcurve"], [LAPLACE, "lcurve={smallest=1, largest=1e4, count=5}"]),
        "calibrate": (["calibrate", "--trials", "3"], [LAPLACE]),
    }


def prepare(example: str, folder: Path) -> None:
    command = EXAMPLES[example][0]
    subprocess.run([command, "init", folder, "--example", example, "--quiet"], check=True)
    case = folder / "case.toml"
    case.write_text(re.sub(r"(?ms)^\[model_error\].*?(?=^\[|\Z)", "", case.read_text()))


def words_of(example: str, run: str, folder: Path, large: bool) -> list[str]:
    command, finer = EXAMPLES[example]
    words, settings = runs(command)[run]
    output = [] if run == "check" else ["-o", str(folder / run), "--overwrite"]
    overrides = [word for each in settings + [finer] * large for word in ("--set", each)]
    return [command, *words, str(folder / "case.toml"), *output, *overrides, "--quiet"]


def measure(words: list[str], result: Path) -> str:
    started = time.perf_counter()
    # Chains this short do not converge, which is an error to the command.
    process = subprocess.Popen(words, stderr=subprocess.DEVNULL if "mcmc" in result.name else None)
    megabytes = os.wait4(process.pid, 0)[2].ru_maxrss * 1024e-6
    seconds, summary = time.perf_counter() - started, result / "summary.json"
    timings = {} if words[1] == "check" else json.loads(summary.read_text())["timings"]
    stages = "".join(f"{timings.get(stage, 0.0):15.1f}" for stage in STAGES)
    return f"{seconds:8.1f}{stages}{megabytes:8.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("examples", nargs="*", choices=EXAMPLES)
    parser.add_argument("--runs", nargs="+", choices=runs(ICE), default=runs(ICE))
    options = parser.parse_args()
    print(f"{'':28}{'seconds':>8}{''.join(f'{stage:>15}' for stage in STAGES)}{'MB':>8}")
    for example in options.examples or EXAMPLES:
        for large in (False, True):
            with tempfile.TemporaryDirectory() as scratch:
                prepare(example, folder := Path(scratch))
                for run in options.runs:
                    line = measure(words_of(example, run, folder, large), folder / run)
                    print(f"{example:12}{'x 10' * large:6}{run:10}{line}", flush=True)
