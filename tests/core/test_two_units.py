"""Heads in m and a river's flows in another unit, in one table, with a small linear model."""

from dataclasses import replace

import numpy as np
import pytest
from mpi4py import MPI

import geobayes as gb
from geobayes.case.folds import folds_of
from geobayes.case.outputs import Outputs
from geobayes.case.predictions import Predictions
from geobayes.case.readings import Readings
from geobayes.case.schema import Case, validate
from geobayes.cli.application import Inversion
from geobayes.cli.methods import Method
from geobayes.io.tables.table import Table
from geobayes.model_error.unknowns import Unknowns
from geobayes.report.advice import Suspects
from geobayes.report.output import RunOutput
from geobayes.report.predictions import add_predictions
from geobayes.report.verdict import add_verdict
from support import write_csv

FURTHER = np.array(["head", "flow", "depletion"])
PREDICTIONS = Predictions(dict.fromkeys(FURTHER, ""), None)
TRUTH = np.array([0.5, -0.5, 0.3])
ENSEMBLE = {"method": "smoother", "members": 30, "localisation": "none"}
SITES, TIMES = 3, np.linspace(30, 360, 12)


def twin(folder, scale=1.0, flows=1.0, drift=0.0, seed=0, **keys):
    """A case with its inversion. Flows are in `scale` m³/d, and are off by the factors `flows`."""
    site, time = (a.ravel() for a in np.meshgrid(np.arange(SITES + 1), TIMES))
    x, is_flow = 100.0 * site, site == SITES

    def matrix(x, time, is_flow):
        """Heads hardly show the last parameter. A column of ones stands for what is known."""
        wave = np.sin(time / 58)
        heads = [30 + 0 * x, 1 + x / 500, wave, 0.01 * x / 500 * wave]
        river = scale * np.array([1000 + 0 * x, 100 + 0 * x, 200 * wave, 100 * np.cos(time / 58)])
        return np.where(is_flow, river, heads).T

    exact = matrix(x, time, is_flow) @ np.r_[1, TRUTH]
    sd = np.where(is_flow, 0.05 * exact, 0.02)
    values = exact + sd * np.random.default_rng(seed).normal(size=len(x))
    values[is_flow] *= flows
    values[~is_flow] += drift * np.cos(x / 70 + time / 90)[~is_flow]
    head, flow = (np.where(own, values.astype(str), "") for own in (~is_flow, is_flow))
    write_csv(folder / "r.csv", head=head, flow=flow, sigma=sd)
    table = Table.read(folder / "r.csv", dict.fromkeys(["head", "flow", "sigma"], ""), [])
    readings = Readings.of(table, ["head", "flow"], x[:, None], time, 0 * site)
    readings = replace(readings, apart=("flow",))
    case = validate(Case, {"observations": {}} | keys, [], "case.toml")

    outputs = Outputs.of(readings, FURTHER, np.zeros(len(x), bool), {})
    x, time = np.r_[x[readings.rows], 100, 500, 500], np.r_[readings.times, [360] * 3]
    quantity = np.r_[readings.quantity, FURTHER]
    rows, prior = matrix(x, time, quantity != "head"), gb.Diagonal(np.zeros(3), 1.0, name="m")
    of_data, model = (
        gb.FunctionModel(
            lambda m, a=a: a @ np.r_[1, m], prior.layout, len(a), lambda m, a=a: a[:, 1:]
        )
        for a in (rows[:-3], rows)
    )
    points = outputs.points(quantity, x[:, None], time, 0 * x)
    learns = case.model_error.discrepancy, case.model_error.outliers
    inversion = Inversion(
        gb.Posterior(of_data, prior, readings.noise(case.observations), readings.values),
        gb.ModelPair(model, model, prior),
        outputs,
        Unknowns(points, outputs.noise(case.observations), (), *learns),
        None,
        PREDICTIONS,
        None,
        Suspects("", ""),
    )
    return case, inversion


def invert(folder, **options):
    case, inversion = twin(folder, **options)
    estimate = Method(case, inversion, gb.Groups(MPI.COMM_SELF)).estimate()
    output, outputs = RunOutput({}, {}, []), inversion.outputs
    add_predictions(output, PREDICTIONS, estimate.forecast(outputs.predicted, PREDICTIONS))
    add_verdict(output, estimate, outputs.readings, inversion.suspects)
    return estimate, output.summary


@pytest.mark.parametrize(
    "keys", [{}, {"observations": {"sigma": "estimate"}, "inference": ENSEMBLE}]
)
def test_wrong_flows_widen_the_intervals_whatever_their_unit(tmp_path, keys):
    _, right = invert(tmp_path, **keys)
    (estimate, found), (_, scaled) = (
        invert(tmp_path, scale=scale, flows=1.4, **keys) for scale in (1.0, 1e6)
    )
    assert not right["failed_checks"] and "flow" not in right["hyperparameters"]
    assert found["discrepancy"] == 0 and found["hyperparameters"]["flow"]["discrepancy"] > 3
    assert (np.abs(estimate.law.mean - TRUTH) < 2 * estimate.law.sd()).all()
    assert found["predictions"]["flow"]["sd"] > 5 * right["predictions"]["flow"]["sd"]
    for name, factor in {"head": 1, "flow": 1e6, "depletion": 1e6}.items():
        expected = factor * found["predictions"][name]["p95"]
        assert scaled["predictions"][name]["p95"] == pytest.approx(expected, rel=1e-6)


def test_an_error_in_metres_reaches_no_flow(tmp_path):
    estimate, _ = invert(tmp_path, drift=0.1)
    patterns, left = estimate.errors.discrepancy
    is_head = estimate.errors.unknowns.points.is_level
    np.testing.assert_array_equal((patterns**2).sum(axis=0) + left > 0, is_head)


def test_flows_that_cannot_be_allowed_for_fail_a_check(tmp_path):
    assert not invert(tmp_path, flows=-1.0)[1]["checks"]["swallowed_signal"]["passed"]
    # Heads that fit well would hide them in the residuals as a whole.
    keys = {"observations": {"sigma": 0.2}, "model_error": {"discrepancy": False}}
    checks = invert(tmp_path, flows=1.08, **keys)[1]["checks"]
    assert checks["residual_size"]["passed"] and not checks["second_unit"]["passed"]


def test_flows_need_their_own_sd_and_make_no_second_site(tmp_path):
    readings = twin(tmp_path)[1].outputs.readings
    with pytest.raises(gb.InputError, match="sigma_flow"):  # as if a row held both
        replace(readings, rows=0 * readings.rows).white_noise()
    assert folds_of(replace(readings, places=1.0 * readings.is_apart[:, None]), None)[0] == "time"
