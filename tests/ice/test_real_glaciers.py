"""The manual's two studies predict readings that they have not seen."""

import re
import runpy

import pytest

from icesheet_inverse.problem import IceProblem
from support import ROOT

STUDIES = runpy.run_path(ROOT / "benchmarks" / "real_glaciers.py")


@pytest.mark.slow
def test_pine_island_beats_a_spline_and_holds_its_velocities(reference, tmp_path):
    print(figures := STUDIES["pine_island"](tmp_path))
    assert figures["rms"] < 71 and 0.85 <= figures["held"] <= 0.98
    assert figures["rms of the flow alone"] < 110 and figures["GB a rank"] < 4


@pytest.mark.slow
def test_aletsch_beats_kriging_and_holds_its_radar(reference, tmp_path):
    print(figures := STUDIES["aletsch"](tmp_path))
    assert figures["rows"] == 710 and figures["rms"] < 75 and 0.85 <= figures["held"] <= 0.98


def test_the_radar_gives_aletschs_prior(reference, tmp_path):
    text = (ROOT / "docs" / "glaciers.md").read_text()
    (tmp_path / "glaciers").symlink_to(reference / "glaciers")
    (tmp_path / "case.toml").write_text(re.search(r"aletsch-thickness.toml\n([^`]*)```", text)[1])
    problem = IceProblem(tmp_path / "case.toml", [], "invert")
    plan, sizes = problem.uncertainty.inferred[-1], problem.sizes()
    assert not plan.spread.estimated and 0.3 < plan.spread.sd < 1 and 500 < plan.spread.range < 3000
    assert plan.mean[problem.ice.thickness.argmax()] < 0  # the first guess is too thick there
    assert problem.case.flow == "corrected" and sizes["stokes_unknowns"] < problem.ice.unknowns / 3
