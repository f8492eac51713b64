"""Folders that released versions wrote still open. Add to tests/stored; never rewrite it."""

import shutil

import pytest

import geobayes as gb
from geobayes.app import cli
from geobayes.app.resume import CHECKPOINT
from icesheet_inverse.__main__ import APPLICATION
from support import ROOT, assert_close, read_csv, read_summary

STORED = ROOT / "tests" / "stored"
CHAINS = "inference={method='mcmc', chains=2, chain_length=20}"


def test_a_result_of_format_1():
    results = gb.load_results(STORED / "result-1")
    assert results.summary["converged"] and len(results.predicted) == 12
    assert_close(results.fields["bed"]["beta_mean"], results.posterior["mean"], 1e-15)
    assert results.fields["bed"]["beta_draws"].shape == (2, 13)


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("filter", "inference={method='smoother', members=12, steps=2}"),
        ("chains", CHAINS),
    ],
)
def test_a_checkpoint_of_format_1(tmp_path, name, setting):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(STORED / f"checkpoint-1-{name}", old)
    for output in (old, new):
        options = ["-o", str(output), "--set", setting, "--resume", "--quiet"]
        cli.run(APPLICATION, ["invert", str(STORED / "case.toml"), *options])
    assert read_summary(old)["resumed_samples"] > 70
    assert_close(*(read_csv(folder / "posterior.csv")["mean"] for folder in (old, new)), 1e-4)


@pytest.mark.parametrize("name", ["1-chains", "2-search"])
def test_a_search_for_the_map_that_was_under_way(tmp_path, name):
    old, new = tmp_path / "old", tmp_path / "new"
    shutil.copytree(STORED / f"checkpoint-{name}", old)
    for finished in (old / CHECKPOINT).glob("laplace-?.h5"):
        finished.unlink()
    for output in (old, new):
        options = ["-o", str(output), "--set", CHAINS, "--resume", "--quiet"]
        cli.run(APPLICATION, ["invert", str(STORED / "case.toml"), *options])
    assert read_summary(old)["resumed_map_steps"] > 0
    assert_close(*(read_csv(folder / "posterior.csv")["mean"] for folder in (old, new)), 1e-4)
