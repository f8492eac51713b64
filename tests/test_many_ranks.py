"""The same results on 1, 2, 4 and 8 ranks. Cases are tiny, because the ranks may share cores."""

import h5py
import numpy as np
import pytest

from support import run

pytestmark = pytest.mark.slow

ICE = "icesheet_inverse", "ice-stream", "geometry.cells=[4, 4, 1]"
AQUIFER = "aquifer_inverse", "pumping-test", "domain.degree=1"
CASES = {
    "3-D ice": (*ICE, "model_error.samples=16"),
    "filter": (*AQUIFER, "inference={method='gmkf', members=16, windows=2, steps=2}"),
    "Krylov": (*ICE, "model_error.samples=4", "inference={method='smoother', members=8, steps=1}"),
}


@pytest.mark.parametrize("name", CASES)
def test_every_dataset_of_the_result_agrees(tmp_path, name):
    module, example, *settings = CASES[name]
    assert run("-m", module, "init", ".", "--example", example, cwd=tmp_path).returncode == 0
    options = [word for setting in settings for word in ("--set", setting)]
    solver = "krylov" if name == "Krylov" else "auto"

    def result(ranks, group, solver):
        output = tmp_path / f"{ranks}-{group}"
        done = run(
            *("-m", module, "invert", "case.toml", "-o", output, "--ranks-per-solve", group),
            *options,
            ranks=ranks,
            cwd=tmp_path,
            env={"PETSC_OPTIONS": f"-geobayes_solver {solver}"},
            timeout=3000,
        )
        # So few members may fail a check, and the ranks must agree all the same.
        assert done.returncode in (0, 3), done.stderr
        with h5py.File(output / "result.h5") as file:
            paths = []
            file.visit(paths.append)
            arrays = {p: file[p][()] for p in paths if isinstance(file[p], h5py.Dataset)}
        # The eigenvalues that are too small to count differ, and so does their number.
        return {p: a for p, a in arrays.items() if a.dtype == float and "laplace/" not in p}

    expected = result(1, 1, "auto")
    for ranks, group in [(2, 2), (4, 1), (8, 1)] + [(4, 2), (8, 8)] * (name == "3-D ice"):
        found = result(ranks, group, solver)
        assert found.keys() == expected.keys()
        gap = max(
            np.abs(found[path] - values).max() / max(np.abs(values).max(), 1e-9)
            for path, values in expected.items()
        )
        print(f"{name}, {ranks} ranks in groups of {group}: {gap:.0e}")
        assert gap < (1e-4 if name == "Krylov" else 1e-6)
