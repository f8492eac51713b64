"""Builds the container image and runs it. docs/clusters.md says how to name its base."""

import os
import subprocess

import pytest

from support import ROOT, read_summary

pytestmark = pytest.mark.slow

IMAGE = "geobayes-test"
SCRIPT = """
test "$(id -u)" != 0
before=$(ls /opt/cache/geobayes)
for model in icesheet aquifer; do
    $model-inverse init $model
    mpirun -n 2 $model-inverse invert $model/case.toml -o $model/result --quiet
done
mpirun -n 2 icesheet-inverse reproduce S1 -o paper
test "$before" = "$(ls /opt/cache/geobayes)"
"""


def works(*command):
    try:
        return subprocess.run(command, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def test_the_image_runs_the_demos_and_a_figure_with_no_root_and_no_compiling(tmp_path):
    engine = next((name for name in ("docker", "podman", "buildah") if works(name, "info")), None)
    if engine is None:
        pytest.skip("needs Docker, Podman or Buildah")
    subprocess.run(["make", "docker"], cwd=ROOT, env=os.environ | {"IMAGE": IMAGE}, check=True)

    tmp_path.chmod(0o777)
    mount, script = ["--volume", f"{tmp_path}:/work"], ["sh", "-exc", SCRIPT]
    if engine == "buildah":
        container = subprocess.check_output([engine, "from", IMAGE], text=True).strip()
        try:
            subprocess.run([engine, "run", *mount, container, *script], check=True)
        finally:
            subprocess.run([engine, "rm", container], check=True)
    else:
        subprocess.run([engine, "run", "--rm", "--shm-size=1g", *mount, IMAGE, *script], check=True)
    assert all(
        read_summary(tmp_path / name / "result")["passed"] for name in ("icesheet", "aquifer")
    )
    assert (tmp_path / "paper/S1.png").stat().st_uid != 0
