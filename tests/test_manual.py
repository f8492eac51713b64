"""The manual's scripts run, and do what it says."""

import re
import shutil

import numpy as np
import pytest

from geobayes.app import cli
from icesheet_inverse.__main__ import APPLICATION
from support import ROOT, assert_close, read_csv


def scripts(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def execute(script):
    names = {}
    exec(script, names)
    return names


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_ice_script_is_the_command_in_under_20_lines():
    script = scripts("python.md")[0]
    assert len(script.splitlines()) < 20
    assert cli.run(APPLICATION, ["init", "."]) == 0
    assert (
        cli.run(APPLICATION, ["invert", "case.toml", "-o", ".", "--set", "model_error.samples=70"])
        == 0
    )
    law = execute(script.replace("samples=1000", "samples=70"))["result"].law
    table = read_csv("posterior.csv")
    assert_close([law.mean, law.sd()], [table["mean"][:-1], table["sd"][:-1]], 1e-6)


def test_the_aquifer_script_fits_its_data():
    names = execute(scripts("python.md")[1])
    np.testing.assert_allclose(names["result"].fitted, names["posterior"].data, atol=0.1)


def test_the_benchmark_of_aristoff_and_bangerth_in_under_40_lines(reference):
    (script,), folder = scripts("own-pde.md"), reference / "aristoff_bangerth"
    assert len(script.splitlines()) < 40
    shutil.copy(folder / "z_hat.txt", ".")
    names, gaps = execute(script), []
    for number in range(6):
        predicted = names["model"].predict(
            np.log(np.loadtxt(folder / f"input.{number}.txt").ravel())
        )
        gaps.append(np.abs(predicted - np.loadtxt(folder / f"output.{number}.z.txt").ravel()).max())
        likelihood = np.loadtxt(folder / f"output.{number}.loglikelihood.txt")
        assert -names["posterior"].misfit(predicted) / 2 == pytest.approx(likelihood, rel=1e-9)
    print(f"outputs differ by {max(gaps):.1g}")
    assert max(gaps) < 1e-9 and names["fit"].converged
    np.testing.assert_allclose(np.exp(names["fit"].law.mean[[9, 10]]), [0.0937, 0.1158], rtol=0.1)


def test_every_link_of_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
