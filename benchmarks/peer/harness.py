"""Each code works in a process of its own, in its own environment. They meet in .npz files."""

import gc
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
PEER = HERE.parents[1] / ".conda-hippylib"
PROBLEMS = ("slab", "glen", "steady", "transient")
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
# hIPPYlib's eigensolver is told how many to find. Those below this move the variance by under 1 %.
SMALLEST_EIGENVALUE = 0.01
# For each problem, the fastest of hIPPYlib's settings: see `bench.py --search`.
FASTEST = {
    "slab": {"solver": "mumps-cholesky", "gauss_newton_steps": 5},
    "glen": {"solver": "mumps-cholesky", "gauss_newton_steps": 200},
    "steady": {"solver": "petsc", "gauss_newton_steps": 200},
    "transient": {"solver": "petsc-cholesky", "gauss_newton_steps": 200},
}

type Record = dict[str, Any]


def ours(task: str, folder: Path, ranks: int = 1, **given: Any) -> Record:
    launcher = ["mpirun", "-n", str(ranks)] if ranks > 1 else []
    return _call([*launcher, sys.executable, HERE / "ours.py", task], {}, folder, given)


def hippylib(task: str, folder: Path, **given: Any) -> Record:
    if not PEER.exists():
        sys.exit("hIPPYlib's environment is missing. Run `make env-hippylib`.")
    environment = {
        "PATH": f"{PEER / 'bin'}{os.pathsep}{os.environ['PATH']}",
        "DIJITSO_CACHE_DIR": str(PEER / "forms"),
        "CXX": "c++",
    }
    return _call([PEER / "bin/python", HERE / "theirs.py", task], environment, folder, given)


def modflow(folder: Path, **given: Any) -> Record:
    return _call([sys.executable, HERE / "modflow.py", "member"], {}, folder, given)


def solve_in_both(problem: Record, folder: Path, **settings: Any) -> tuple[Record, Record]:
    own = ours("laplace", folder, **problem, repeat=settings["repeat"])
    rank = np.sum(own["eigenvalues"] > SMALLEST_EIGENVALUE)
    return own, hippylib("laplace", folder, **problem, **settings, rank=rank, our_map=own["map"])


def serve(*tasks: Callable[[Record], Record]) -> None:
    """A worker's end of `_call`."""
    name, source, target = sys.argv[1:]
    result = {task.__name__: task for task in tasks}[name](_load(source))
    if result:  # empty on all ranks but the first
        np.savez(target, **result)


def timed(prepare: Callable[[], Callable[[], Record]], repeat: bool) -> Record:
    """The result of the work that `prepare` returns, with its processor time and peak memory.

    The first run warms the caches. Later ones are prepared anew, and their mean counts.
    """
    seconds: list[float] = []
    while len(seconds) < 1 + repeat or (repeat and sum(seconds[1:]) < 4):
        gc.collect()
        work = prepare()
        started = time.process_time()
        result = work()
        seconds.append(time.process_time() - started)
        if len(seconds) == 1:
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
        del work
    return result | {"seconds": np.mean(seconds[repeat:]), "megabytes": megabytes}


def _call(command: list, environment: dict[str, str], folder: Path, given: Record) -> Record:
    np.savez(folder / "given.npz", **given)
    done = subprocess.run(
        [*command, "given.npz", "result.npz"],
        cwd=folder,
        env=os.environ | ONE_THREAD | environment,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return _load(folder / "result.npz")


def _load(path: str | Path) -> Record:
    with np.load(path) as file:
        return {name: value if value.ndim else value.item() for name, value in file.items()}
