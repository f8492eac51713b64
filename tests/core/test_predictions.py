"""Thresholds, series and withheld predictions, from the forecast to the result files."""

import json
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from mpi4py import MPI

import geobayes as gb
from geobayes.case.predictions import Candidates, Predictions
from geobayes.case.schema import PredictionKeys
from geobayes.filters.ensemble import Ensemble
from geobayes.inference.calibration import Calibration
from geobayes.inference.error_budget import ErrorBudget
from geobayes.inference.forecast import Forecast, forecast_outputs
from geobayes.model_error.linearised import linearised_error
from geobayes.parallel.members import own_members
from geobayes.report import files, html, loading
from geobayes.report.calibration import calibration_output
from geobayes.report.output import RunOutput
from geobayes.report.predictions import add_predictions, add_values
from geobayes.report.terminal import result_lines
from support import assert_close

PREDICTIONS = Predictions(
    {"=$a^$": "m", "b": "m3/d"},
    None,
    thresholds={"=$a^$": 2.0},
    times={"=$a^$": [1.0, 2.0, 3.0, 4.0, 5.0]},
    start=datetime(2024, 2, 27),
)


def gaussian_forecast(medians):
    quantiles = np.add.outer([-1.645, 0, 1.645], medians)
    return Forecast(quantiles, np.eye(len(medians)))


def forecast_of(model, prior, groups, ensemble=False, drawn=0):
    """The first output is read as 0, with an sd of 1."""
    of_data = gb.FunctionModel(lambda m: m[:1], prior.layout, 1)
    posterior = gb.Posterior(of_data, prior, gb.Diagonal(np.zeros(1), 1.0), np.zeros(1))
    stream, settings = gb.Stream(0), gb.FilterSettings(200)
    fit = (
        gb.smoother(posterior, groups, settings, stream=stream)
        if ensemble
        else gb.laplace(posterior)
    )
    budget = ErrorBudget.of_noise(posterior.noise, model.data_size)
    wanted = slice(1, None)
    return forecast_outputs(model, posterior, fit.law, budget, wanted, groups, stream, drawn=drawn)


class WithoutAdjoint(gb.FunctionModel):
    def linearize(self, parameters):
        return replace(super().linearize(parameters), vjp=None)


@pytest.mark.parametrize(("size", "ensemble"), [(1, False), (21, False), (1, True)])
def test_the_chance_of_passing_a_quantile_is_its_level(size, ensemble):
    """By weighted draws, pulled draws and members; the first output stays Gaussian."""
    prior = gb.Diagonal(np.zeros(size), 1.0, name="m")
    model = gb.FunctionModel(lambda m: [m[0], m[0], np.exp(m[0])], prior.layout, 3)
    forecast = forecast_of(model, prior, gb.Groups(MPI.COMM_SELF), ensemble, drawn=2)
    assert list(forecast.sampled) == [0, 1][not ensemble :]
    for output in range(2):
        chances = [forecast.probability_above(output, q) for q in forecast.quantiles[:, output]]
        assert chances == pytest.approx([0.95, 0.5, 0.05])
    assert [forecast.probability_above(1, value) for value in (0.0, 1e3)] == [1.0, 0.0]


def test_a_long_series_of_few_parameters_needs_no_adjoint(groups):
    prior = gb.Diagonal(np.zeros(3), 1.0, name="m", comm=groups.comm)
    matrix = np.random.default_rng(0).normal(size=(600, 3))
    model = WithoutAdjoint(lambda m: np.r_[m[0], matrix @ m], prior.layout, 601)
    covariance = forecast_of(model, prior, groups).covariance
    assert_close(covariance, matrix * [0.5, 1, 1] @ matrix.T, 1e-6)


@pytest.mark.parametrize(("size", "kind"), [(2, WithoutAdjoint), (60, gb.FunctionModel)])
def test_an_output_after_a_long_series_gets_its_model_error(size, kind, groups):
    prior = gb.Diagonal(0.0, 1.0, name="m", comm=groups.comm)
    joint = gb.Independent(prior, gb.Diagonal(np.zeros(size), 2.0, name="a", comm=groups.comm))
    accurate = kind(lambda m: np.r_[np.full(600, m[1]), m[2]], joint.layout, 601)
    pair = gb.ModelPair(gb.FunctionModel(np.copy, prior.layout, 601), accurate, joint)
    _, patterns = linearised_error(pair, 1, joint.mean, groups)
    assert_close(np.linalg.norm(patterns, axis=0), np.full(601, 2.0), 1e-6)


def test_a_threshold_is_converted_or_refused():
    def threshold(value):
        return PredictionKeys(name="p", threshold=value).threshold_in("m")

    assert [threshold(v) for v in ("2 ft", 3, 0, None)] == [pytest.approx(0.6096), 3, 0, None]
    for wrong in ("2 L/s", "high", "1e999 m"):
        with pytest.raises(gb.InputError, match="threshold of the prediction p"):
            threshold(wrong)


def test_a_series_is_withheld_from_its_time_on_in_every_result(tmp_path):
    dry = "well PW runs dry on day 4.5"
    output = RunOutput({}, {}, [], withheld={"=$a^$": (4.5, dry), "b": (4.5, dry)})
    add_predictions(output, PREDICTIONS, gaussian_forecast([1.0, 3, 2, 2.5, 9, 7]))
    series, single = json.loads(json.dumps(output.summary["predictions"])).values()
    assert series["p50"] == [1, 3, 2, 2.5, None] and series["date"][1] == "2024-02-29"
    assert series["probability_above"][:3] == pytest.approx([0.1587, 0.8413, 0.5], abs=1e-4)
    assert single == dict.fromkeys(["p5", "p50", "p95", "sd"]) | {"unit": "m3/d", "failed": dry}
    lines = result_lines(output.summary)
    assert len(lines) == 6 and "84% chance above 2 m" in lines[2] and dry in lines[4]
    assert output.figures["Predictions"][-1][:2] == ["b", dry]

    files.write_table(tmp_path / "p.csv", output.tables["predictions.csv"])
    table = loading._table(tmp_path / "p.csv")
    assert list(table.prediction) == ["=$a^$"] * 5 and list(table.sd.isna()) == [0, 0, 0, 0, 1]
    assert html._picture(*output.charts)  # a name that is bad mathematics stays text


def test_a_forward_run_is_above_its_threshold_or_not():
    output = RunOutput({}, {}, [], withheld={"=$a^$": (6.0, "too late to matter")})
    add_values(output, PREDICTIONS, {"p50": np.arange(6.0)})
    series, single = output.summary["predictions"].values()
    assert series["probability_above"] == [0, 0, 0, 1, 1] and not {"p5", "failed"} & series.keys()
    assert single == {"p50": 5.0, "unit": "m3/d"}


def test_candidates_go_by_the_last_time_and_calibration_by_all():
    forecast, output = gaussian_forecast(np.zeros(8)), RunOutput({}, {}, [])
    forecast.covariance[[4, 7, 5, 6], [7, 4, 6, 5]] = 0.6
    candidates = Candidates({"site": ["P", "Q"]}, np.arange(2), np.zeros(2))
    add_predictions(output, replace(PREDICTIONS, candidates=candidates), forecast)
    table = output.tables["candidates.csv"]
    assert list(table["site"]) == ["Q", "P"]
    assert_close([table["sd_=$a^$"], table["sd_b"]], [[0.8, 1], [1, 0.8]], 1e-12)

    held, ones = np.array([[1, 1, 1, 1, 0, 0, 1, 1]]), np.ones((1, 1))
    result = Calibration(ones, ones, ones, np.ones((1, 1, 10)), held, ones[0], [0], [])
    scores = calibration_output(result, ["m"], PREDICTIONS).summary["predictions"]
    assert [score["coverage_90"] for score in scores.values()] == [0.8, 0.0]


def test_a_mixed_ensemble_keeps_its_moments_and_loses_its_clump(groups):
    layout = gb.Layout([gb.Part("m", 2)], groups.comm)
    members = np.random.default_rng(0).normal(size=(200, 2)) ** 5 @ [[1, 0.5], [0, 2]]
    alive = np.arange(200) != 7
    own = layout.local(members)[own_members(groups, 200)]
    mixed = Ensemble(layout, groups, own, alive).mixed(gb.Stream(0))
    found = layout.gather(mixed.draw(gb.Stream(0), range(199)))
    np.testing.assert_allclose(found.mean(axis=0), members[alive].mean(axis=0))
    np.testing.assert_allclose(np.cov(found.T), np.cov(members[alive].T))
    scores = (np.quantile(found, [0.16, 0.84], axis=0) - found.mean(axis=0)) / found.std(axis=0)
    np.testing.assert_allclose(scores, [[-1, -1], [1, 1]], atol=0.25)
