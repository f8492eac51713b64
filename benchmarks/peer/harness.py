"""Each code works in a process of its own, in its own environment. They meet in .npz files."""

import gc
import io
import os
import resource
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).resolve().parent
PEER = HERE.parents[1] / ".conda-hippylib"
RELEASE = "5b62abf"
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


def release(task: str, folder: Path, **given: Any) -> Record:
    """As `ours`, with the code of version 0.1.0."""
    code = folder / "release"
    if not code.exists():
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=HERE.parents[1])
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(code, filter="data")
    environment = {"PYTHONPATH": f"{code}{os.pathsep}{code / 'common'}"}
    result = _call([sys.executable, HERE / "ours.py", task], environment, folder, given)
    assert Path(result["code"]).is_relative_to(code), "the installed package hides the release"
    return result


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
    """The result of the work that `prepare` returns, with its times and peak memory.

    The first run warms the caches. Later ones are prepared anew, and their mean counts.
    """
    seconds: list[float] = []
    waits: list[float] = []
    while len(seconds) < 1 + repeat or (repeat and sum(seconds[1:]) < 4):
        gc.collect()
        work = prepare()
        started, by_clock = time.process_time(), time.perf_counter()
        result = work()
        seconds.append(time.process_time() - started)
        waits.append(time.perf_counter() - by_clock)
        if len(seconds) == 1:
            megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024e-6
        del work
    times = {"seconds": np.mean(seconds[repeat:]), "wall_seconds": np.mean(waits[repeat:])}
    return result | times | {"megabytes": megabytes}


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
