"""Forecasts, sensor ranking, calibration and checks, on a linear problem with model error."""

import dataclasses

import numpy as np
import pytest
from mpi4py import MPI

import geobayes as gb
from geobayes.inference import checks
from geobayes.inference.approximation_error import ErrorSampler
from support import assert_close

# Eight data, a prediction and a candidate sensor; of four inferred and three other parameters.
MATRIX = np.random.default_rng(3).normal(size=(10, 7))
DATA = MATRIX[:8] @ np.linspace(-1, 1, 7)


def linear(matrix, layout):
    return gb.FunctionModel(lambda m: matrix @ m, layout, len(matrix), lambda m: matrix)


def set_up(comm):
    prior = gb.Diagonal(np.zeros(4), 1.0, name="m", comm=comm)
    joint = gb.Independent(prior, gb.Diagonal(np.zeros(3), 1.0, name="a", comm=comm))
    posterior = gb.Posterior(
        linear(MATRIX[:8, :4], prior.layout), prior, gb.Diagonal(np.zeros(8), 0.3), DATA
    )
    return posterior, gb.ModelPair(
        linear(MATRIX[:, :4], prior.layout), linear(MATRIX, joint.layout), joint
    )


def exact(rows):
    """The mean and the sd of the prediction, given these outputs."""
    covariance = np.linalg.inv(np.eye(7) + MATRIX[rows].T @ MATRIX[rows] / 0.09)
    return MATRIX[8] @ covariance @ MATRIX[:8].T @ DATA / 0.09, np.sqrt(
        MATRIX[8] @ covariance @ MATRIX[8]
    )


@pytest.mark.parametrize("ensemble", [False, True])
def test_a_forecast_learns_its_own_model_error_from_the_data(ensemble):
    groups, stream = gb.Groups(MPI.COMM_SELF), gb.Stream(0)
    posterior, pair = set_up(groups.comm)
    (error,) = ErrorSampler(pair, groups, 600, stream, "posterior").errors_for([posterior], groups)
    posterior = dataclasses.replace(posterior, noise=error.noise)
    law = (
        gb.smoother(posterior, None, gb.FilterSettings(2000), stream=stream).law
        if ensemble
        else gb.laplace(posterior).law
    )
    forecast = gb.forecast(pair.simple, posterior, law, error, groups, stream)
    (mean, sd) = exact(range(8))
    np.testing.assert_allclose(
        forecast.quantiles[:, 0], mean + sd * np.array([-1.645, 0, 1.645]), atol=0.15 * sd
    )
    promised = forecast.sd_after(np.array([0]), np.array([1]), np.array([0.3]))
    assert promised == pytest.approx(exact([*range(8), 9])[1], rel=0.05)


def test_the_control_variate_makes_a_linear_error_exact(groups):
    posterior, pair = set_up(groups.comm)
    (error,) = ErrorSampler(pair, groups, 70, gb.Stream(0), "posterior").errors_for(
        [posterior], groups
    )
    assert np.abs(error.errors.mean(axis=0)).max() < 1e-10
    assert_close(np.cov(error.errors.T), MATRIX[:8, 4:] @ MATRIX[:8, 4:].T, 1e-10)


def calibration(groups, trials, with_error):
    posterior, pair = set_up(groups.comm)
    sampler = ErrorSampler(pair, groups, 200, gb.Stream(0), "prior")

    def solve(posteriors, groups):
        for trial, error in zip(posteriors, sampler.errors_for(posteriors, groups), strict=True):
            trial = dataclasses.replace(trial, noise=error.noise) if with_error else trial
            fit = gb.laplace(trial, groups)
            passed = (
                checks.residual_size(trial, fit.fitted).passed
                and checks.prior_conflict(trial, fit.law, fit).passed
            )
            yield gb.Outcome(
                fit.law,
                gb.forecast(
                    pair.simple, trial, fit.law, error if with_error else None, groups, gb.Stream(0)
                ),
                passed,
            )

    return gb.calibrate(posterior, pair, solve, groups, trials=trials, stream=gb.Stream(1), batch=7)


def test_calibration_tells_honest_intervals_from_narrow_ones():
    honest, narrow = (
        calibration(gb.Groups(MPI.COMM_SELF), 300, with_error) for with_error in (True, False)
    )
    assert honest.coverage.mean() == pytest.approx(0.95, abs=0.025) and narrow.coverage.mean() < 0.5
    assert honest.held.mean() == pytest.approx(0.9, abs=0.05) and narrow.held.mean() < 0.6
    assert np.abs(honest.ranks.mean(axis=0) - 0.1).max() < 0.04
    assert honest.passed.mean() > 0.98 and narrow.passed.mean() < 0.25


def test_trials_do_not_depend_on_the_layout(groups):
    spread, serial = (calibration(g, 2, True) for g in (groups, gb.Groups(MPI.COMM_SELF)))
    assert_close(spread.squared_error, serial.squared_error, 1e-6)


def test_checks_of_correlation_conflict_and_nonlinearity():
    groups, prior = gb.Groups(MPI.COMM_SELF), gb.Diagonal(0.0, 1.0, name="m")
    pairs, white = np.arange(199)[:, None] + [0, 1], gb.Stream(0).normal([0], slice(0, 200))[0]
    posterior = gb.Posterior(
        linear(np.ones((200, 1)), prior.layout), prior, gb.Diagonal(np.zeros(200), 1.0), white
    )
    assert checks.residual_correlation(posterior, np.zeros(200), pairs).passed
    smooth = dataclasses.replace(posterior, data=white[:50].repeat(4))
    assert checks.residual_correlation(smooth, np.zeros(200), pairs) == checks.Check(
        pytest.approx(0.75, abs=0.1), False
    )

    far = dataclasses.replace(posterior, data=white + 5)
    assert not checks.prior_conflict(far, gb.laplace(far).law).passed
    assert checks.nonlinearity(far, gb.laplace(far).law, groups, gb.Stream(0)).value < 1e-9
    curved = gb.Posterior(
        gb.FunctionModel(np.square, prior.layout, 1), prior, gb.Diagonal(0.0, 0.01), np.zeros(1)
    )
    assert not checks.nonlinearity(curved, gb.laplace(curved).law, groups, gb.Stream(0)).passed
