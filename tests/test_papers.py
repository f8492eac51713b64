"""`reproduce`, and the claims that must hold whatever the papers say."""

import json

import h5py
import pytest

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from support import run


def claims_in(folder):
    return {claim["id"]: claim for claim in json.loads((folder / "claims.json").read_text())}


def test_the_small_examples_hold_and_write_their_files(tmp_path):
    names = ["multimodal", "lorenz84", "nonlinear", "kappa"]
    command = ["reproduce", *names, "-o", str(tmp_path), "--set", "draws=3"]
    assert cli.run(APPLICATION, command) == 0
    claims = claims_in(tmp_path)
    assert len(claims) == 9 and all(claim["holds"] for claim in claims.values())
    assert len(list(tmp_path.iterdir())) == 3 * len(names) + 1
    with h5py.File(tmp_path / "kappa.h5") as file:
        assert len(file["kappa"]) == len(file["points"])
    assert cli.run(APPLICATION, command) == 2
    assert cli.run(APPLICATION, ["reproduce", "S1", "-o", str(tmp_path / "other")]) == 2


@pytest.mark.slow
def test_the_ice_figures_that_share_one_set_of_samples(tmp_path):
    names = ["S1", "S3", "S4", "S5", "error", "table", "alpha"]
    done = run(
        "-m", "icesheet_inverse", "reproduce", *names, "-o", tmp_path, "--set", "draws=2", ranks=2
    )
    assert done.returncode == 0, done.stderr
    claims = claims_in(tmp_path)
    assert {name.split(".")[0] for name in claims} == set(names)
    assert all(
        claims[name]["holds_in"] == 2 for name in ("S1.BAE", "S1.CEM", "S4.same_map", "alpha.white")
    )
    assert done.stdout.count("FAILS") == sum(not claim["holds"] for claim in claims.values())


@pytest.mark.slow
def test_the_diffusion_example(tmp_path):
    done = run(
        "-m",
        "aquifer_inverse",
        "reproduce",
        "convergence",
        "densities",
        "-o",
        tmp_path,
        ranks=2,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    assert all(claim["holds"] for claim in claims_in(tmp_path).values())
