"""Long checks of the ways to install. `make verify` runs them on the committed tree."""

import os
import shutil
import subprocess
import sys

import pytest

from support import BIN, ROOT, read_summary

pytestmark = pytest.mark.slow


def call(*command, **options):
    subprocess.run([str(word) for word in command], check=True, **options)


@pytest.fixture
def clone(tmp_path):
    call("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_when_installed_outside_the_checkout(clone, tmp_path, source):
    call(sys.executable, "-m", "venv", "--system-site-packages", tmp_path / "venv")
    scripts, offline = tmp_path / "venv/bin", ["--quiet", "--no-deps", "--no-build-isolation"]
    package = f"git+{clone.as_uri()}"
    if source == "wheel":
        call(scripts / "pip", "wheel", *offline, "--wheel-dir", tmp_path, clone)
        (package,) = tmp_path.glob("*.whl")
    call(scripts / "pip", "install", *offline, "--ignore-installed", package)
    shutil.rmtree(clone)
    where = "import geobayes; assert '/venv/' in geobayes.__file__"
    call(scripts / "python", "-c", where, cwd=tmp_path)
    command = scripts / "icesheet-inverse"
    call(command, "init", "demo", cwd=tmp_path)
    call(
        BIN / "mpirun",
        "-n",
        2,
        command,
        "invert",
        "demo/case.toml",
        "-o",
        "out",
        "--quiet",
        cwd=tmp_path,
    )
    assert read_summary(tmp_path / "out")["converged"]
    call(scripts / "aquifer-inverse", "init", "valley", "--example", "valley", cwd=tmp_path)
    call(
        scripts / "aquifer-inverse",
        "invert",
        "valley/case.toml",
        "-o",
        "valley",
        "--quiet",
        cwd=tmp_path,
    )
    assert read_summary(tmp_path / "valley")["converged"]


def test_make_demo_needs_no_compiler_no_mpi_and_no_conda(clone, tmp_path):
    tools = tmp_path / "tools"
    tools.mkdir()
    for name in ("make", "sh", "bash", "rm", "mkdir", "touch", "dirname", "basename", "cat"):
        (tools / name).symlink_to(shutil.which(name, path=os.defpath))
    (tools / "python3").symlink_to(sys.executable)
    env = os.environ | {"PATH": str(tools), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    call("make", "demo", cwd=clone, env=env)
    assert all(read_summary(clone / f"demo/{name}/result")["passed"] for name in ("ice", "aquifer"))
