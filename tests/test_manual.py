"""The manual's scripts run, and do what it says."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray

import geobayes
from aquifer_inverse.__main__ import APPLICATION as AQUIFER
from aquifer_inverse.case.schema import AquiferCase
from geobayes.cli import main as cli
from icesheet_inverse.__main__ import APPLICATION
from icesheet_inverse.case.schema import IceCase
from support import ROOT, assert_close, read_csv, run

API = runpy.run_path(ROOT / "scripts" / "api.py")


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
    script, folder = scripts("own-pde.md")[0], reference / "aristoff_bangerth"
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


def test_the_transient_example_finds_its_truth_with_accurate_steps():
    _, script = scripts("own-pde.md")
    names = execute(script)
    fit, truth, model = names["fit"], names["truth"], names["model"]
    assert fit.converged and (abs(fit.law.mean - truth) < 3 * fit.law.sd()).all()
    assert (fit.law.sd() < 0.05).all()
    assert "tolerance=1e-3" in script
    finer = execute(script.replace("tolerance=1e-3", "tolerance=1e-5").split("\nnoise")[0])["model"]
    assert len(finer.steps) > len(model.steps)
    np.testing.assert_allclose(model.predict(truth), finer.predict(truth), atol=1e-3)


def follow(page, until="the end of the page"):
    """Saves each of the page's files, runs its commands and scripts, and returns their names."""
    names = {}
    blocks = re.findall(
        r"```(\w+) ?(.*)\n([^`]*)```", (ROOT / "docs" / page).read_text().partition(until)[0]
    )
    for language, name, content in blocks:
        if name:
            Path(name).write_text(content)
        elif language == "python":
            exec(content, names)
        for line in content.splitlines() if language == "sh" else ():
            program, *arguments = shlex.split(line, comments=True)
            application = {app.name: app for app in (APPLICATION, AQUIFER)}[program]
            assert cli.run(application, arguments) == 0, line
    return names


def test_the_term_from_outside_raises_dupuits_mound():
    model = execute(scripts("aquifer.md")[0])["model"]
    assert model.predict(np.empty(0)) == pytest.approx(np.sqrt(65), rel=1e-4)


def test_the_aquifer_tutorial_finds_the_truth_behind_its_readings():
    uniform = follow("tutorial-aquifer.md")["results"].summary
    assert uniform["passed"] and uniform["sizes"]["readings"] == 21
    for name, truth in {"conductivity": 40, "specific_storage": 4e-5}.items():
        found = uniform["parameters"][name]
        assert abs(np.log(found["median"] / truth)) < 3 * found["sd_log"] < 0.1
    field = geobayes.load_results("field").summary
    assert field["predictions"]["neighbour"]["sd"] > uniform["predictions"]["neighbour"]["sd"]
    assert Path("field/posterior_sd.tif").exists()


def test_the_ice_tutorial_finds_the_truth_behind_its_rasters():
    results = follow("tutorial-ice.md")["results"]
    beta, narrower = results.posterior, geobayes.load_results("glacier/stated").posterior
    truth = 8.5 - 0.9 * np.sin(2 * np.pi * beta["x"] / 4500)
    assert results.summary["passed"] and np.mean(abs(beta["mean"] - truth) < 2 * beta["sd"]) > 0.9
    assert narrower["sd"].mean() < beta["sd"].mean()
    assert geobayes.load_results("glacier/held-out").summary["held_out"]["coverage_95"] > 0.85


@pytest.mark.slow
def test_the_regional_model_holds_its_truth_and_goes_back_to_modflow(reference):
    for folder in ("freyberg", "rain_and_heads"):
        Path(folder).symlink_to(reference / folder)
    made = run(
        ROOT / "benchmarks/freyberg.py", "write", "twin", env={"GEOBAYES_REFERENCE": str(reference)}
    )
    assert made.returncode == 0, made.stderr
    names = follow("water-table.md")
    found = geobayes.load_results("twin/result").summary["predictions"]
    assert found["head"]["p5"] < 18.61 < found["head"]["p95"]
    assert found["depletion"]["p5"][-1] < 264 < found["depletion"]["p95"][-1]
    assert names["number"] == 19 and Path("draws/19/freyberg.lpf").exists()
    departure = np.log(names["model"].lpf.hk.array[0] / names["own"])[names["own"] > 0]
    assert 0.3 < departure.std() < 1.2


def test_the_cases_for_published_files_load_them_as_they_are(reference):
    for folder in ("pumping_tests", "lauswiesen", "ismip_hom", "rain_and_heads"):
        Path(folder).symlink_to(reference / folder)
    follow("aquifer.md"), follow("ice.md"), follow("wells.md")
    follow("water-table.md", until="## A regional model")
    for application, case, readings in (
        (AQUIFER, "oude-korendijk.toml", 69),
        (AQUIFER, "lauswiesen.toml", 1088),
        (AQUIFER, "moench.toml", 70),
        (AQUIFER, "rain.toml", 644),
        (APPLICATION, "arolla.toml", 102),
    ):
        assert application.problem(Path(case), [], "check").sizes()["readings"] == readings


@pytest.mark.slow
def test_left_out_readings_of_real_sites_are_held(reference):
    for folder in ("lauswiesen", "glaciers"):
        Path(folder).symlink_to(reference / folder)
    follow("aquifer.md"), follow("errors.md")
    for application, case, least in ((AQUIFER, "lauswiesen", 0.88), (APPLICATION, "aletsch", 0.85)):
        assert cli.run(application, ["validate", f"{case}.toml", "-o", f"{case}-held-out"]) == 0
        scores = geobayes.load_results(f"{case}-held-out").summary["held_out"]
        print(case, scores)
        assert scores["coverage_95"] >= least and scores["mean_sd"] < 1.5 * scores["rms_error"]


@pytest.mark.slow
def test_aletsch_is_inverted_over_its_outline_and_its_fields_serve_again(reference):
    Path("glaciers").symlink_to(reference / "glaciers")
    text = (ROOT / "docs" / "ice-3d.md").read_text()
    Path("case.toml").write_text(re.search(r"aletsch-3d.toml\n([^`]*)```", text)[1])
    done = run("-m", "icesheet_inverse", "invert", "case.toml", "-o", "fit", ranks=2, timeout=3000)
    assert done.returncode == 0, done.stdout + done.stderr
    exported = ["sliding.beta={file='fit/fields.nc', variable='beta_mean'}"]
    exported += ["ice.rate_factor='fit/fields.nc'"]
    options = [word for setting in exported for word in ("--set", setting)]
    assert cli.run(APPLICATION, ["forward", "case.toml", "-o", "again", *options]) == 0
    fit, again = (geobayes.load_results(name).fields["ice"] for name in ("fit", "again"))
    gap = np.hypot(fit["vx"] - again["vx"], fit["vy"] - again["vy"]).max()
    with (
        xarray.open_dataset("fit/fields.nc") as ours,
        xarray.open_dataset("glaciers/aletsch/input.nc") as theirs,
    ):
        on_ice = np.isfinite(ours.beta_mean.values)
        area = on_ice.sum() / int((theirs.thk > 0).sum())
        observed = np.hypot(theirs.uvelsurfobs, theirs.vvelsurfobs).values
        slower = np.mean((ours.sliding_speed.values < observed + 20)[on_ice])
    peak = np.hypot(fit["vx"], fit["vy"]).max()
    print(f"area {area:.4f}, slower on {slower:.4f}, again {gap / peak:.4f}")
    assert abs(area - 1) < 0.02 and slower > 0.95 and gap < 0.02 * peak


@pytest.mark.parametrize("verb", ["check", pytest.param("forward", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("geometry", "area"),
    [
        (
            'outline = "hintereisferner/Hintereisferner_RGI6.shp"\n'
            'surface = "hintereisferner/hef_srtm.tif"\n'
            'thickness = "hintereisferner/RGI60-11.00897_thickness.tif"',
            "8.03",
        ),
        (
            'outline = "ice"\n'
            'surface = { file = "tete_rousse/DEM_TR_surf.dat", columns = ["x", "y", "z"] }\n'
            'bed = { file = "tete_rousse/DEM_TR_bed.dat", columns = ["x", "y", "z"] }',
            "0.071",
        ),
    ],
    ids=["Hintereisferner", "Tete-Rousse"],
)
def test_alpine_glaciers_run_from_their_files(reference, capsys, geometry, area, verb):
    for folder in ("hintereisferner", "tete_rousse"):
        Path(folder).symlink_to(reference / "glaciers" / folder)
    ice = "ice = { glen_n = 3, temperature = 0 }\nsliding.beta = 10"
    Path("case.toml").write_text(f"{ice}\n[geometry]\n{geometry}")
    assert cli.run(APPLICATION, [verb, "case.toml", *["-o", "out"] * (verb == "forward")]) == 0
    output = capsys.readouterr().out
    assert f"The mesh has {area}" in output and re.search(r"taken as \S+ km of margin\.", output)


def test_the_reference_is_current_and_describes_every_key():
    script = runpy.run_path(ROOT / "scripts" / "reference.py")
    assert script["PAGE"].read_text() == script["page"](), "run python scripts/reference.py"
    tables = [IceCase, AquiferCase]
    for table in tables:
        for name, field in table.model_fields.items():
            assert field.exclude or (
                field.description and f"`{name}`" in script["PAGE"].read_text()
            )
            tables += [inner for inner in script["tables_in"](field) if inner not in tables]
    assert len(tables) > 30


def test_the_api_page_is_current():
    assert API["PAGE"].read_text(encoding="utf-8") == API["page"](), "run python scripts/api.py"


@pytest.mark.parametrize(
    "thing",
    [pytest.param(thing, id=f"{package}.{name}") for package, name, thing in API["exported"]()],
)
def test_an_exported_name_has_its_own_docstring_with_each_argument(thing):
    assert API["own_docstring"](thing)
    names = {argument.name for argument in API["arguments"](thing)}
    assert not names - API["described"](thing), "describe these under Args or Attributes"


def test_the_citation_has_the_current_version():
    assert f"version: {geobayes.__version__}\n" in (ROOT / "CITATION.cff").read_text()


def test_every_link_of_the_manual_leads_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\(([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_tutorial_from_hippylib_fits_its_data_and_holds_the_truth():
    names = execute(*scripts("hippylib.md"))
    fit = names["fit"]
    assert fit.converged and fit.cost < len(names["data"])
    assert np.mean(abs(fit.law.mean - names["truth"]) < 3 * fit.law.sd()) > 0.9
