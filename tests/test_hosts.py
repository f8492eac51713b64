"""Runs across two hosts, which are network namespaces of this machine, joined by a virtual cable.

MPI goes over TCP, and each host has a form cache of its own. It needs root, and iproute2.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from geobayes.cli.resume import CHECKPOINT
from support import BIN, assert_close, read_csv, read_summary, run

pytestmark = pytest.mark.slow

SPACES = {f"10.213.0.{n}": f"geobayes-{os.getpid()}-{n}" for n in (1, 2)}
FIRST, SECOND = SPACES
INVERT = ["-m", "aquifer_inverse", "invert", "case.toml", "--quiet"]
INVERT += ["--set", "domain.cell_size=150", "--set", "inference.members=60"]


def ip(*words):
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


def end_host(address):
    """As if its power were cut: nothing of it says goodbye."""
    ip("-n", SPACES[address], "link", "set", "cable", "down")
    for process in ip("netns", "pids", SPACES[address]).split():
        os.kill(int(process), signal.SIGKILL)


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives the function that starts a rank on each host."""
    monkeypatch.chdir(tmp_path)
    if not shutil.which("ip") or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("network namespaces cannot be made here")
    for space in SPACES.values():
        ip("netns", "add", space)
    ends = [("cable", "netns", space) for space in SPACES.values()]
    ip("link", "add", *ends[0], "type", "veth", "peer", "name", *ends[1])
    # This stands in for ssh, which mpirun calls with an option, the host and a command.
    Path("shell").write_text(
        f'#!/bin/sh\nhost=$2; shift 2\nexec ip netns exec geobayes-{os.getpid()}-"${{host##*.}}" '
        'unshare --uts sh -c "hostname $host; $*"\n'
    )
    Path("shell").chmod(0o755)
    for address, space in SPACES.items():
        ip("-n", space, "address", "add", f"{address}/24", "dev", "cable")

    def start(*arguments):
        for space in SPACES.values():
            for link in ("lo", "cable"):
                ip("-n", space, "link", "set", link, "up")
        words = ["ip", "netns", "exec", SPACES[FIRST], BIN / "mpirun", "-iface", "cable"]
        words += ["-launcher", "ssh", "-launcher-exec", tmp_path / "shell"]
        words += ["-hosts", ",".join(SPACES), "-n", "2", "sh", "-c"]
        words += ['XDG_CACHE_HOME="$PWD/cache-$PMI_RANK" exec "$@"', "sh", sys.executable]
        over_tcp = {"UCX_TLS": "tcp,self", "FI_PROVIDER": "tcp", "MPIR_CVAR_NOLOCAL": "1"}
        return subprocess.Popen(
            [*words, *arguments], env=os.environ | over_tcp, stderr=subprocess.PIPE, text=True
        )

    yield start
    for address, space in SPACES.items():
        end_host(address)
        ip("netns", "delete", space)


def assert_same(folder, expected):
    for name in ("mean", "sd"):
        ours, theirs = (read_csv(f"{each}/posterior.csv")[name] for each in (folder, expected))
        assert_close(ours, theirs, 1e-8)


def test_two_hosts_give_the_result_of_one_and_a_run_that_loses_one_resumes(start):
    assert run("-m", "aquifer_inverse", "init", ".").returncode == 0
    status = run(*INVERT, "-o", "one").returncode
    assert status in (0, 3)
    job = start(*INVERT, "-o", "two")
    assert job.wait(timeout=300) == status, job.stderr.read()
    assert_same("two", "one")
    assert all(any(Path(f"cache-{rank}/geobayes").iterdir()) for rank in (0, 1))

    job = start(*INVERT, "-o", "cut")
    while not any(Path("cut", CHECKPOINT).glob("*filter*")):
        assert job.poll() is None, "it finished before a host could be ended"
        time.sleep(0.02)
    end_host(SECOND)
    assert job.wait(timeout=60) != 0 and not Path("cut/summary.json").exists()
    job = start(*INVERT, "-o", "cut", "--resume")
    assert job.wait(timeout=300) == status, job.stderr.read()
    assert_same("cut", "one")
    assert read_summary(Path("cut"))["resumed_samples"] > 0


def test_one_solve_can_span_two_hosts(start):
    assert run("-m", "aquifer_inverse", "init", ".", "--example", "valley").returncode == 0
    forward = ["-m", "aquifer_inverse", "forward", "case.toml", "--quiet", "-o"]
    assert run(*forward, "one").returncode == 0
    job = start(*forward, "two", "--ranks-per-solve", "2")
    assert job.wait(timeout=300) == 0, job.stderr.read()
    assert read_summary(Path("two"))["ranks_per_solve"] == 2
    assert_close(*(read_csv(f"{n}/predicted.csv")["predicted_head"] for n in ("two", "one")), 1e-9)
