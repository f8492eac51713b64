"""Predictions, candidates and logger noise, from a case file."""

from pathlib import Path

import numpy as np
import pytest

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from support import read_csv, read_summary, write_csv

CASE = """
domain = {outline=[[0, 0], [1000, 0], [1000, 600], [0, 600]], cell_size=120, degree=1, refine=false}
aquifer = { thickness = 10, specific_storage = 1e-3, recharge = 1e-4 }
boundary = [{name="Brook", edges=[3], river={stage=[[0, 5], [3, 5.5]], conductance=2}}]
well = [{ x = 500, y = 300, rate = 300 }]
prior.conductivity = { median = 20, sd = 0.2, range = 600 }
prediction = [
    { name = "later", quantity = "head", x = 900, y = 100, time = 400 },
    { name = "before", quantity = "river_flow", river = "brook", time = 0 },
    { name = "after", quantity = "river_flow", time = 1e5 },
]
"""
READINGS = {"x": 200, "y": 300, "time": [1, 2], "head": [5.05, 4.95], "sigma": 0.05}


@pytest.mark.parametrize("method", ["laplace", "smoother"])
def test_a_river_takes_the_recharge_and_then_feeds_the_well(solve, method):
    found = solve(CASE, "invert", f"inference={{method='{method}', members=20}}", **READINGS)[1][
        "predictions"
    ]
    assert [found[name]["p50"] for name in ("before", "after")] == pytest.approx(
        [-60, 240], rel=1e-3
    )
    assert found["later"]["p5"] < found["later"]["p50"] < found["later"]["p95"] < 5.5


def test_a_candidate_is_a_place_with_all_its_times(solve):
    write_csv(
        "spots.csv", site=[["near"], ["far"]], x=[[850], [50]], y=120, time=[100, 300], sigma=0.02
    )
    before = solve(CASE, "invert", "candidates.file=spots.csv", **READINGS)[0]
    ranked = read_csv("out/candidates.csv")
    assert ranked["site"] == ["near", "far"]
    expected = solve(CASE, x=850, y=120, time=[100, 300])[0]["predicted_head"]
    more = {"x": [200, 200, 850, 850], "y": [300, 300, 120, 120], "time": [1, 2, 100, 300]}
    after = solve(
        CASE, "invert", **more, head=[*before["head"], *expected], sigma=[0.05, 0.05, 0.02, 0.02]
    )[1]
    assert after["predictions"]["later"]["sd"] == pytest.approx(ranked["sd_later"][0], rel=0.1)


@pytest.mark.slow
def test_logger_readings_ten_times_as_often_still_give_intervals_that_hold(solve):
    case, scores = CASE[: CASE.index("prediction")].replace(", range = 600", ""), []
    for count in (20, 200):
        solve(
            case,
            x=[[200], [700]],
            y=300,
            time=np.linspace(0, 10, count + 1)[1:],
            head=5,
            sigma=0.05,
        )
        options = [
            "--set",
            "observations.correlation_time=1",
            "--trials",
            "60",
            "--overwrite",
            "--quiet",
        ]
        assert cli.run(APPLICATION, ["calibrate", "case.toml", "-o", "out", *options]) == 0
        scores.append(read_summary(Path("out")))
    print([(score["coverage_95"], score["mean_sd"]) for score in scores])
    assert min(score["coverage_95"] for score in scores) > 0.87
    assert scores[1]["mean_sd"] == pytest.approx(scores[0]["mean_sd"], rel=0.15)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("prediction.0.x=2000", "the prediction later at (2000, 100) is outside the domain"),
        ("prediction.1.river=Nile", "no river named 'Nile'. Use one of: Brook"),
        ("prediction=[{name='a', quantity='head', x=1, y=1}]", "prediction[0].time is missing"),
        ("prediction=[{name='a', quantity='head', time=1}]", "needs x and y"),
    ],
)
def test_bad_predictions_are_refused(solve, setting, message):
    assert message in solve(CASE, "invert", setting, refused=True, **READINGS)
