import re
from pathlib import Path
from xml.etree import ElementTree

import h5py
import numpy as np
import pytest
import xarray

from support import assert_close, read_csv, read_summary, run, write_csv

BAE = ["model_error.samples=6", "model_error.rate_factor={sd=0.5, range=900}"]
INVERT = ("invert", "case.toml", "-o", "out")


def invert(command, *settings):
    status, _, errors = command(*INVERT, "--overwrite", "--quiet", settings=settings)
    summary = read_summary(Path("out"))
    assert (status, errors.splitlines()) == (3 * (not summary["passed"]), summary["failed_checks"])
    return read_csv("out/posterior.csv"), summary


def test_invert_writes_every_result_file(command):
    posterior, summary = invert(command, *BAE, "model_error.glen_n.sd=0.05")
    assert sorted(file.name for file in Path("out").iterdir()) == [
        "posterior.csv", "predicted.csv", "report.html", "result.h5", "result.xdmf", "summary.json"
    ]  # fmt: skip
    assert summary["format_version"] == 1 and summary["converged"] and summary["cost"] > 0
    assert {"setup", "inference"} <= summary["timings"].keys() and "dolfinx" in summary["versions"]
    assert summary["case"]["model_error"]["samples"] == summary["model_error"]["samples"] == 6
    assert_close(posterior["x"], np.linspace(0, 1e4, 13), 1e-15)
    assert (posterior["sd"] < 1).all() and posterior["mean"][0] == posterior["mean"][-1]

    with h5py.File("out/result.h5") as file:
        assert np.array_equal(file["bed/beta_mean"], posterior["mean"])
        assert len(file["bed/beta_draws"]) == 20
        assert_close(read_csv("out/predicted.csv")["predicted_vx"], file["data/predicted"][:], 1e-9)
        for item in ElementTree.parse("out/result.xdmf").iter("DataItem"):
            shape = file[item.text.removeprefix("result.h5:")].shape
            assert item.get("Dimensions") == " ".join(map(str, shape))
    page = Path("out/report.html").read_text()
    assert "Basal drag" in page and page.count("data:image/png") == 6
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_basal_drag_balances_the_driving_stress(command):
    posterior, _ = invert(command, "geometry.cells=[40, 2]")
    driving = 910 * 9.81 * 250 * np.radians(0.1) / 1000
    assert posterior["basal_drag_kpa"][:-1].mean() == pytest.approx(driving, rel=0.01)


def test_forward_needs_no_values_and_keeps_rows_and_their_text(command):
    Path("velocities.csv").write_text("site,x\n<b>B</b>,9000\n=A1,0\nC,10000\n")
    assert command("forward", "case.toml", "-o", "out")[0] == 0
    predicted = read_csv("out/predicted.csv")
    assert predicted["site"] == ["<b>B</b>", "'=A1", "C"] and list(predicted["x"]) == [9000, 0, 1e4]
    assert_close(predicted["predicted_vx"], np.full(3, 3.7604), 2e-5)
    assert "is ready for: forward\n" in command("check", "case.toml")[1]


def test_forward_with_a_frozen_bed_and_no_observations(command, case):
    case.write_text(case.read_text().split("[prior.beta]")[0].replace("beta = 7", 'law = "none"'))
    assert command("forward", "case.toml", "-o", "out")[0] == 0
    shear = 2.140373e-7 * 910 * 9.81 * np.radians(0.1) * 250**2
    assert_close(read_csv("out/predicted.csv")["predicted_vx"], np.full(13, shear), 1e-4)


def test_the_posterior_mean_can_be_fed_back_to_forward(command):
    invert(command, "model_error=none")
    setting = 'sliding.beta={file="out/posterior.csv", column="mean"}'
    assert command("forward", "case.toml", "-o", "again", settings=[setting])[0] == 0
    assert_close(
        *(read_csv(f"{name}/predicted.csv")["predicted_vx"] for name in ("out", "again")), 1e-9
    )


def test_blank_and_shuffled_rows_change_nothing(command):
    clean, _ = invert(command)
    header, *rows = Path("velocities.csv").read_text().splitlines()
    junk = ["100,,", "200,NaN,0.05", "300,-9999,-9999", "400,1e30,0.05", "-9999,-9999,-9999"]
    Path("velocities.csv").write_text("\n".join([header, *junk, *rows[::-1]]))
    messy, summary = invert(command)
    assert_close(messy["mean"], clean["mean"], 1e-9)
    assert (
        summary["sizes"]["dropped_readings"] == 5 and len(read_csv("out/predicted.csv")["x"]) == 17
    )


def test_a_single_beta_matches_its_closed_form_when_sigma_doubles(command, case):
    case.write_text(case.read_text().replace("range = 5000.0", ""))
    write_csv("velocities.csv", x=[100, 5000], speed=3.76036)
    sliding = 910 * 9.81 * 250 * np.radians(0.1) / np.exp(7)
    for sigma in (0.5, 1.0):
        summary = invert(command, f"observations.sigma={sigma}", "model_error=none")[1]
        beta = summary["parameters"]["beta"]
        assert beta["median"] == pytest.approx(7, abs=1e-4)
        assert beta["sd"] == pytest.approx((1 + 2 * (sliding / sigma) ** 2) ** -0.5, rel=1e-4)


@pytest.mark.parametrize(
    "setting",
    [
        "seed=2",
        "prior.beta.sd='1 + x/1e4'",
        "prior.beta.mean=6.5",
        "prior.beta={mean=7, gamma=5e4, delta=0.02}",
        "inference.prior_weight=2",
        "inference.likelihood_weight=2",
        "observations.sigma=2",
        "model_error.samples=7",
        "model_error.rate_factor.range=[900, 100]",
        "model_error.glen_n.sd=0.1",
        "ice.rate_factor=2e-7*(1+height/250)",
    ],
)
def test_no_setting_is_ignored(command, monkeypatch, setting):
    monkeypatch.setattr("geobayes.cli.runner.write_report", lambda *arguments: None)
    assert invert(command, *BAE, setting)[1]["cost"] != pytest.approx(
        invert(command, *BAE)[1]["cost"], rel=1e-4
    )


@pytest.mark.parametrize("method", ["gmkf", "smoother", "cev"])
def test_ensembles_agree_with_laplace_under_correlated_model_error(command, method):
    expected, _ = invert(command, *BAE, "model_error.samples=60")
    found, summary = invert(command, *BAE, "model_error.samples=60", f"inference.method={method}")
    assert summary["ensemble"]["members"] == 200
    assert (np.abs(found["mean"] - expected["mean"]) < 0.6 * expected["sd"]).all()
    np.testing.assert_allclose(found["sd"], expected["sd"], rtol=0.25)


def test_lcurve_agrees_with_tempered_inversions(command):
    assert command("lcurve", "case.toml", "-o", "curve")[0] == 0
    curve = read_csv("curve/lcurve.csv")
    assert list(curve) == ["alpha", "misfit", "prior_norm", "curvature"]
    assert (np.diff(curve["misfit"]) > 0).all() and (np.diff(curve["prior_norm"]) < 0).all()
    assert read_summary(Path("curve"))["lcurve"].keys() == {"corner", "discrepancy"}
    first, summary = invert(command, "inference.prior_weight=100")
    assert 2 * summary["cost"] == pytest.approx(
        curve["misfit"][16] ** 2 + 100 * curve["prior_norm"][16] ** 2
    )
    second, _ = invert(command, "inference.likelihood_weight=0.01")
    np.testing.assert_allclose(first["mean"], second["mean"], rtol=0, atol=1e-8)
    np.testing.assert_allclose(10 * first["sd"], second["sd"], rtol=1e-8)


def test_no_convergence_is_status_1_and_says_so_everywhere(command):
    status, output, errors = command(*INVERT, settings=["inference.max_iterations=1"])
    assert status == 1 and "did not converge" in errors and "do not use" in output
    assert read_summary(Path("out"))["converged"] is False


def test_a_misfit_beyond_the_noise_is_flagged_and_names_are_escaped(command):
    Path("velocities.csv").write_text("x,vx,sigma,<script>\n100,3,0.01,\n101,5,0.01,\n")
    status, output, _ = command(*INVERT, settings=["model_error=none"])
    assert status == 3 and "worse than the noise allows" in output
    assert "&lt;script&gt;" in Path("out/report.html").read_text()


@pytest.mark.parametrize("example", ["slab", "tidewater"])
def test_examples_are_ready_to_run_and_never_written_over(command, example):
    assert command("init", "new", "--example", example)[0] == 0
    assert "is ready for: forward, invert" in command("check", "new/case.toml")[1]
    assert (
        command("invert", "new/case.toml", "-o", "out", settings=["model_error.samples=3"])[0] == 0
    )
    Path("new/case.toml").write_text("mine")
    assert command("init", "new", "--example", example)[0] == 2
    assert Path("new/case.toml").read_text() == "mine"


@pytest.mark.parametrize(("ranks", "size"), [(2, 1), (2, 2), (3, 1), (3, 3)])
def test_results_agree_on_any_ranks(command, ranks, size):
    serial, _ = invert(command, *BAE)
    options = ["--ranks-per-solve", size, *(word for setting in BAE for word in ("--set", setting))]
    done = run(
        "-m", "icesheet_inverse", "invert", "case.toml", "-o", "spread", *options, ranks=ranks
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("Converged") == 1 and "Model error: 100%" in done.stderr
    for name, column in read_csv("spread/posterior.csv").items():
        np.testing.assert_allclose(column, serial[name], rtol=1e-6)


def test_runs_with_no_home_and_no_compiler_on_the_path(case, tmp_path):
    (tmp_path / "file").touch()
    env = {"HOME": str(tmp_path / "file/home"), "PATH": str(tmp_path), "XDG_CACHE_HOME": ""}
    done = run("-m", "icesheet_inverse", "forward", "case.toml", "-o", "out", env=env)
    assert (done.returncode, done.stderr) == (0, "")


def test_chains_report_their_own_quantiles(command):
    Path("velocities.csv").write_text("x,vx,sigma\n5000,3,2\n")
    settings = ["prior.beta={mean=7, sd=1.5}", "inference={method='mcmc', chain_length=1000}"]
    assert command(*INVERT, settings=settings)[0] == 0
    beta = read_summary(Path("out"))["parameters"]["beta"]
    with xarray.open_dataset("out/chains.nc", group="posterior", engine="h5netcdf") as chains:
        low, median, high = np.quantile(chains["beta"], [0.025, 0.5, 0.975])
    assert [beta["median"], *beta["interval_95"]] == pytest.approx([median, low, high])
    assert high - median > 1.5 * (median - low) and 1 <= beta["rhat"] < 1.1
