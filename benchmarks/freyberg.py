"""Inverts the twins of the regional model that `freyberg_twin` makes.

write: one twin's folder, with its case file and truth.json.
score: the share of 90 % intervals that hold the true forecasts.
time: our whole posterior, beside the runs of MODFLOW 6 that an ensemble smoother needs.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from freyberg_twin import NEW_RATE, Freyberg, Modflow, Record, matern, write_twin

SMOOTHER_RUNS = 800


def invert(folder: Path, settings: list[str]) -> tuple[Record | None, float, float]:
    """The summary, or None if the run failed; its seconds; and its peak MB."""
    words = ["invert", "case.toml", "-o", "result", "--overwrite", "--quiet"]
    words += [word for setting in settings for word in ("--set", setting)]
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "aquifer_inverse", *words], cwd=folder)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, summary = time.perf_counter() - started, None
    if os.waitstatus_to_exitcode(status) in (0, 3):
        summary = json.loads((folder / "result/summary.json").read_text())
    return summary, seconds, usage.ru_maxrss * 1024e-6


def score(folder: Path, site: Freyberg, seeds: range, settings: list[str]) -> None:
    """A run that fails, or gives no interval, counts as a miss."""
    held = {"head": 0, "depletion": 0}
    for seed in seeds:
        truth = write_twin(folder / str(seed), site, seed)
        summary, seconds, _ = invert(folder / str(seed), settings)
        line = f"seed {seed:3}"
        for name in held:
            found = summary["predictions"].get(name, {}) if summary else {}
            low, high = (found.get(key) or np.nan for key in ("p5", "p95"))
            holds = bool(low <= truth[name] <= high)
            held[name] += holds
            line += (
                f"  {name} {truth[name]:.2f} {'in' if holds else 'NOT in'} [{low:.2f}, {high:.2f}]"
            )
        verdict = "FAILED" if not summary else "passed" if summary["passed"] else "a check failed"
        thinnest = min(truth["least_thickness"])
        line += f"  draw {truth['draws']}, {thinnest:.1f} m wet at a well"
        print(f"{line}  {seconds:.0f} s  {verdict}", flush=True)
    for name, count in held.items():
        print(f"{name}: {count} of {len(seeds)} held, {count / len(seeds):.0%}")


def compare_times(folder: Path, site: Freyberg, settings: list[str]) -> None:
    """MODFLOW's runs are of draws from the prior, and leave out the writing of their files."""
    write_twin(folder, site, 0)
    random = np.random.default_rng(1)
    runs = [
        Modflow(folder / "member", site, 1, matern(random, 1), NEW_RATE).run() for _ in range(10)
    ]
    theirs = SMOOTHER_RUNS * np.mean(runs)
    print(f"MODFLOW 6: {np.mean(runs):.3f} s a run, and {theirs:.0f} s for {SMOOTHER_RUNS}")
    plain = ['model_error="none"']
    for label, more in {"first run": plain, "no model error": plain, "defaults": []}.items():
        summary, seconds, megabytes = invert(folder, more + settings)
        if summary is None:
            sys.exit("The inversion failed.")
        print(f"{label}: {seconds:.1f} s, {megabytes:.0f} MB, {theirs / seconds:.1f} times as fast")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tasks = parser.add_subparsers(dest="task", required=True)
    writing, scoring, timing = (tasks.add_parser(name) for name in ("write", "score", "time"))
    writing.add_argument("folder", type=Path)
    writing.add_argument("--seed", type=int, default=0)
    scoring.add_argument("--seeds", type=int, nargs=2, default=[0, 30], metavar=("FIRST", "STOP"))
    for task in (scoring, timing):
        task.add_argument("--folder", type=Path, help="where to keep the twins")
        task.add_argument("--set", action="append", default=[], help="passed on to `invert`")
    options = parser.parse_args()
    site = Freyberg()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        if options.task == "write":
            print(json.dumps(write_twin(folder, site, options.seed)))
        elif options.task == "score":
            score(folder, site, range(*options.seeds), options.set)
        else:
            compare_times(folder, site, options.set)


if __name__ == "__main__":
    main()
