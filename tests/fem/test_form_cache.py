import os
import signal
import subprocess
import sys
import time

from support import run

SCRIPT = """
import dolfinx, ufl
from mpi4py import MPI
from geobayes.fem.forms import LocalVector
space = dolfinx.fem.functionspace(dolfinx.mesh.create_unit_square(MPI.COMM_SELF, 2, 2), ("P", 1))
assert abs(LocalVector(ufl.TestFunction(space) * ufl.dx).assemble().sum() - 1) < 1e-12
"""


def test_groups_racing_on_an_empty_cache_leave_one_entry(tmp_path):
    done = run("-c", SCRIPT, ranks=2, env={"XDG_CACHE_HOME": str(tmp_path)})
    assert done.returncode == 0, done.stderr
    (entry,) = (tmp_path / "geobayes").iterdir()
    stamps = {file: file.stat().st_mtime_ns for file in entry.iterdir()}
    assert run("-c", SCRIPT, env={"XDG_CACHE_HOME": str(tmp_path)}).returncode == 0
    assert {file: file.stat().st_mtime_ns for file in entry.iterdir()} == stamps


def test_a_run_killed_in_mid_compile_does_not_block_the_next(tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path)}
    first = subprocess.Popen([sys.executable, "-c", SCRIPT], env=os.environ | env, process_group=0)
    while not list(tmp_path.glob("*/*/*.c")) and first.poll() is None:
        time.sleep(0.002)
    os.killpg(first.pid, signal.SIGKILL)
    assert first.wait() == -signal.SIGKILL
    done = run("-c", SCRIPT, env=env)
    assert done.returncode == 0, done.stderr
