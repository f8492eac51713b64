from pathlib import Path

import h5py
import numpy as np
import pytest

from aquifer_inverse.__main__ import APPLICATION
from geobayes.cli import main as cli
from support import assert_close, read_csv, read_summary, run, write_csv

CASE = """
domain = { outline = [[0, 0], [1000, 0], [0, 1000]], cell_size = 150, degree = 1, refine = false }
aquifer = { thickness = 10, specific_storage = 1e-4 }
boundary = [{ edges = [0], head = 5 }]
well = [{ name = "PW1", x = 300, y = 300, rate = 500 }]
prior.conductivity = { median = 10, sd = 0.7, range = 400 }
inference.members = 12
"""
READINGS = {
    "site": ["A", "B", "C", "A", "$\\bad$"],
    "x": [400, 100, 200, 400, 500],
    "y": [300, 500, 100, 300, 500],
    "time": [0.3, 1, 17.25, 17.25, 1],
    "head": [3.9, 3.4, 4.3, 3.1, 3.3],
    "sigma": 0.05,
}
BAE = ("model_error.samples=20", "model_error.specific_storage.sd=0.5")


def posterior_of(solve, *settings, **columns):
    solve(CASE, "invert", *settings, **(columns or READINGS))
    table = read_csv("out/posterior.csv")
    return np.array([table["mean"], table["sd"]])


def test_lcurve(solve):
    solve(CASE, "invert", **READINGS)
    assert (
        cli.run(APPLICATION, ["lcurve", "case.toml", "-o", "curve", "--set", "lcurve.count=7"]) == 0
    )
    assert (np.diff(read_csv("curve/lcurve.csv")["misfit"]) > 0).all()


@pytest.mark.parametrize("method", ["laplace", "gmkf", "smoother", "ce"])
def test_shuffled_and_blank_rows_change_nothing(solve, method):
    settings = (f"inference.method={method}", "inference.form=perturbed", *BAE)
    clean = posterior_of(solve, *settings)
    order = [3, 0, 4, 2, 1, 2]
    messy = {name: np.broadcast_to(column, 5)[order] for name, column in READINGS.items()}
    messy["head"][-1] = -9999
    assert_close(posterior_of(solve, *settings, **messy), clean, 1e-9)
    table = read_csv("out/predicted.csv")
    assert table["site"] == list(messy["site"])
    assert table["predicted_head"][5] == pytest.approx(table["predicted_head"][3], rel=1e-14)


@pytest.mark.parametrize("method", ["laplace", "gmkf", "smoother"])
@pytest.mark.parametrize("sigma", [0.1, 0.2])
def test_an_uncertain_initial_head_matches_its_closed_form(solve, method, sigma):
    case = (
        CASE.replace("prior.conductivity", "#")
        .replace("boundary", "#")
        .replace("rate = 500", "rate = 0")
    )
    settings = [
        "aquifer.conductivity=10",
        "prior.initial_head={mean=3, sd=0.5}",
        "inference.members=150",
        "model_error=none",
    ]
    _, summary = solve(
        case, "invert", *settings, f"inference.method={method}", **READINGS | {"sigma": sigma}
    )
    variance = 1 / (1 / 0.25 + 5 / sigma**2)
    found = summary["parameters"]["initial_head"]
    assert found["sd"] == pytest.approx(variance**0.5, rel=0.03)
    assert found["median"] == pytest.approx(variance * (12 + 18 / sigma**2), abs=0.1 * found["sd"])


@pytest.mark.parametrize(
    "setting",
    [
        "inference.members=13",
        "inference.form=perturbed",
        "inference.windows=1",
        "inference.steps=1",
        "inference.inflation=1.1",
        "inference.localisation=300",
        "inference.localisation=none",
        "inference.restart=true",
        "inference.process_noise={sd=0.1, range=300}",
        "model_error={samples=9, conductivity={sd=0.3, range=100}}",
        "prior.conductivity.range=[600, 200]",
        "prior.recharge={mean=0, sd=1e-3}",
        "prior.thickness={median=10, sd=0.3}",
        "well.0.rate=400",
    ],
)
def test_no_setting_is_ignored(solve, setting):
    off = ["model_error={mesh=false, discrepancy=false}"]
    changed, plain = (
        posterior_of(solve, "inference.method=gmkf", *off, *more) for more in ([setting], [])
    )
    assert np.abs(changed - plain).max() > 1e-3


# Three ranks that share each solve can take minutes on two cores, waiting for each other's turn.
@pytest.mark.parametrize(
    ("ranks", "size"), [(2, 1), (3, 1), (2, 2), pytest.param(3, 3, marks=pytest.mark.slow)]
)
def test_the_filter_agrees_on_any_ranks_and_writes_every_file(solve, ranks, size):
    settings = ("inference.method=gmkf", "inference.windows=2", "inference.steps=1")
    serial = posterior_of(solve, *settings)
    options = [
        "--ranks-per-solve",
        size,
        *(word for setting in settings for word in ("--set", setting)),
    ]
    command = ("-m", "aquifer_inverse", "invert", "case.toml", "-o", "spread", *options)
    done = run(*command, ranks=ranks, timeout=900)
    assert done.returncode == (0 if read_summary(Path("out"))["passed"] else 3), done.stderr
    table = read_csv("spread/posterior.csv")
    assert_close([table["mean"], table["sd"]], serial, 1e-8)
    assert "Hydrographs" in Path("spread/report.html").read_text()
    with h5py.File("spread/result.h5") as file:
        members = np.array(list(file["aquifer/log_conductivity_draws"].values()))
    assert_close([members.mean(axis=0), members.std(axis=0, ddof=1)], serial, 1e-8)


@pytest.mark.parametrize(
    ("example", "name", "truth"),
    [("pumping-test", "conductivity", 45), ("valley", "conductivity[Silt]", 3)],
)
def test_examples_find_their_truth(tmp_path, example, name, truth):
    assert cli.run(APPLICATION, ["init", str(tmp_path), "--example", example]) == 0
    assert cli.run(APPLICATION, ["invert", str(tmp_path / "case.toml"), "-o", str(tmp_path)]) == 0
    found = read_summary(tmp_path)["parameters"][name]
    assert abs(np.log(found["median"] / truth)) < 3 * found["sd_log"] < 1


@pytest.mark.parametrize("method", ["gmkf", "smoother"])
def test_ensembles_find_a_truth_that_is_far_out_in_the_prior(solve, method):
    case = CASE.replace("median = 10, sd = 0.7, range = 400", "median = 3000, sd = 2")
    rows = {"x": [[400], [100]], "y": 300, "time": np.geomspace(0.01, 10, 12)}
    exact = solve(case, "forward", "aquifer.conductivity=10", **rows)[0]["predicted_drawdown"]
    settings = (f"inference.method={method}", "inference.members=40")
    _, summary = solve(case, "invert", *settings, **rows, drawdown=exact.reshape(2, -1), sigma=0.01)
    assert summary["parameters"]["conductivity"]["median"] == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("well.0.x=701", "case.toml: well PW1 at (701, 300) is outside the domain"),
        ("well.0.x=400", "heads.csv, line 2: the sensor A is inside well PW1"),
        ("well.0.schedule=[[0, 1]]", "well[0]: give exactly one of rate, schedule"),
        (
            "well=[{x=1, y=1, schedule=[[1, 5], [0, 2]]}]",
            "well[0].schedule: a schedule's times must rise",
        ),
        (
            "well=[{x=1, y=1, rate=1, test='A'}, {x=2, y=1, rate=1, test='B'}]",
            "no well has test = ''",
        ),
        (
            "domain.outline=[[0, 0], [900, 900], [900, 0], [0, 900]]",
            "domain.outline: crosses itself: edge 0 and edge 2",
        ),
        ("domain.outline=[[0, 0], [900, 900]]", "at least three"),
        (
            "domain.outline=[[0, 0], [1000, 0], [0, 999]]",
            "line 6: the sensor $\\bad$ at (500, 500) is outside",
        ),
        ("domain.cell_size=0.01", "domain.cell_size: gives"),
        ("domain={}", "boundary[0]: an unbounded aquifer has no edges"),
        ("boundary.0.edges=[3]", "boundary[0]: edges must list edges of the outline, from 0 to 2"),
        ("boundary=[{edges=[0], head=1}, {edges=[0, 1], flux=1}]", "boundary[1]: shares an edge"),
        ("boundary.0.flux=1", "boundary[0]: give exactly one of head, flux, river"),
        ("boundary=[]; aquifer.steady=true", "aquifer.steady: the water has no outlet"),
        ("boundary=[]", 'initial_head = "steady": the water has no outlet'),
        ("boundary=[]; domain={}; aquifer.steady=true", "no outlet"),
        ("aquifer.bottom=0", "give a thickness; or a bottom"),
        (
            "aquifer={specific_yield=15, thickness=1}",
            "aquifer.specific_yield: is 15, but must be at most 1",
        ),
        ("aquifer={specific_yield=0.1}", "aquifer.thickness is missing"),
        ("aquifer.leakage_resistance=300", "aquifer.leakage_head is missing"),
        ("aquifer.conductivty=1", "Did you mean conductivity?"),
        ("model_error.recharge.sd=1", "model_error.recharge: the aquifer has none"),
        ("prior={}; aquifer.conductivity=3", "nothing is to be inferred"),
        ("inference={method='smoother', process_noise.sd=1}", "inference.process_noise: needs"),
    ],
)
def test_bad_cases_are_refused_by_name(solve, settings, message):
    assert message in solve(CASE, "invert", *settings.split("; "), refused=True, **READINGS)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"time": -1}, "line 2: time = '-1' is before the start"),
        ({"time": "2024-03-01"}, "line 2: time = '2024-03-01' is a date, so time 0 needs one"),
        ({"y": ""}, "line 2: y = '' is missing"),
        ({"test": "B9"}, "line 2: the sensor A: no well has test = 'B9'"),
        ({"drawdown": -1.0}, "drawdown is mostly negative"),
    ],
)
def test_bad_readings_are_refused_by_name(solve, change, message):
    write_csv("heads.csv", **READINGS | change)
    assert message in solve(CASE, "invert", refused=True)
