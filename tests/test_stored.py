"""Folders that released versions wrote still open. Add to tests/stored; never rewrite it."""

import shutil

import pytest

import geobayes as gb
from aquifer_inverse.__main__ import APPLICATION as AQUIFER
from geobayes.cli import main as cli
from icesheet_inverse.__main__ import APPLICATION as ICE
from support import ROOT, assert_close, read_csv, read_summary

STORED = ROOT / "tests" / "stored"
CHAINS = "inference={method='mcmc', chains=2, chain_length=20}"


def test_a_result_of_format_1():
    results = gb.load_results(STORED / "result-1")
    assert results.summary["converged"] and len(results.predicted) == 12
    assert_close(results.fields["bed"]["beta_mean"], results.posterior["mean"], 1e-15)
    assert results.fields["bed"]["beta_draws"].shape == (2, 13)


# Each was stopped in the midst of its step. posterior-NAME.csv is the release's unbroken run.
@pytest.mark.parametrize(
    ("name", "setting", "saved"),
    [
        ("errors", "seed=0", 40),
        ("chains", "inference={method='mcmc', chains=2, chain_length=200}", 550),
        ("smoother", "inference={method='smoother', members=12, steps=3}", 90),
        ("filter", "seed=0", 60),
    ],
)
def test_a_checkpoint_of_format_2(tmp_path, name, setting, saved):
    application, case = (AQUIFER, "aquifer.toml") if name == "filter" else (ICE, "case.toml")
    shutil.copytree(STORED / f"checkpoint-2-{name}", tmp_path, dirs_exist_ok=True)
    options = ["-o", str(tmp_path), "--set", setting, "--resume", "--quiet"]
    assert cli.run(application, ["invert", str(STORED / case), *options]) == 0
    assert read_summary(tmp_path)["resumed_samples"] == saved
    found, expected = (
        read_csv(path) for path in (tmp_path / "posterior.csv", STORED / f"posterior-{name}.csv")
    )
    for column in ("mean", "sd"):
        assert (abs(found[column] - expected[column]) < 0.01 * expected["sd"]).all()


def test_a_search_for_the_map_that_was_under_way(tmp_path):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(STORED / "checkpoint-2-search", old)
    # The old run counts no error by default, since it began so.
    off = [f"--set=model_error.{name}=false" for name in ("mesh", "discrepancy", "outliers")]
    for output, settings in ((old, []), (new, off)):
        options = ["-o", str(output), "--set", CHAINS, *settings, "--resume", "--quiet"]
        cli.run(ICE, ["invert", str(STORED / "case.toml"), *options])
    assert read_summary(old)["resumed_map_steps"] > 0
    assert_close(*(read_csv(folder / "posterior.csv")["mean"] for folder in (old, new)), 1e-4)
