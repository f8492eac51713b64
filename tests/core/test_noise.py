import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import optimize, spatial, stats

import geobayes as gb
from support import LinearProblem, assert_close, dense


def exponential(places, times, series):
    apart = spatial.distance.cdist(places, places) + np.abs(times[:, None] - times)
    return np.exp(-apart) * (series[:, None] == series)


@given(st.integers(1, 150), st.integers(1, 4), st.integers(0, 99))
def test_series_in_time_are_exact(count, sites, seed):
    rng = np.random.default_rng(seed)
    times, sd = np.cumsum(rng.uniform(0.01, 1, count)), rng.uniform(0.5, 2, count)
    series = np.unique(rng.integers(sites, size=count), return_inverse=True)[1]
    places = np.zeros((count, 2))
    noise = gb.Correlated(gb.Diagonal(0.0, sd), places, times, series)
    exact = exponential(places, times, series) * np.outer(sd, sd)
    assert_close(dense(noise.layout, noise.covariance), exact, 1e-9)
    assert_close(noise.precision(exact), np.eye(count), 1e-9)
    assert_close(noise.whiten(np.linalg.cholesky(exact).T), np.eye(count), 1e-9)
    assert_close(
        noise.whiten(noise.deviations(gb.Stream(0), [0])),
        gb.Stream(0).normal([0], slice(0, count)),
        1e-9,
    )


@pytest.mark.parametrize("duration", [0, 5])
def test_space_and_time_together_are_close(duration):
    places = np.tile(
        np.unique(np.random.default_rng(0).uniform(0, 5, (400 // (duration + 1), 2)), axis=0),
        (duration + 1, 1),
    )
    times = np.arange(duration + 1.0).repeat(len(places) // (duration + 1)) / 2
    series = np.zeros(len(places), int)
    noise = gb.Correlated(gb.Diagonal(np.zeros(len(times)), 1.0), places, times, series)
    # What matters: whitening the true noise leaves it white, in every direction.
    spectrum = np.linalg.eigvalsh(noise.whiten(noise.whiten(exponential(places, times, series)).T))
    assert spectrum.min() > 0.75 and spectrum.max() < 1.3


def test_repeated_readings_are_refused():
    with pytest.raises(gb.InputError, match="share a place and a time"):
        gb.Correlated(gb.Diagonal(np.zeros(2), 1.0), np.zeros((2, 1)), np.ones(2), np.zeros(2, int))


@pytest.mark.parametrize("guess", [0.003, 30.0])
@pytest.mark.parametrize("with_errors", [False, True])
def test_the_estimate_of_sigma_maximises_the_evidence(guess, with_errors):
    rng, problem = np.random.default_rng(0), LinearProblem.random(parameters=40, data=120)
    errors = rng.normal(size=(3000, 10)) @ rng.normal(size=(10, 120)) * with_errors
    signal = problem.matrix @ problem.prior_covariance @ problem.matrix.T + np.cov(errors.T)
    innovation = np.linalg.cholesky(signal + 0.25 * np.eye(120)) @ rng.normal(size=120)
    best = optimize.minimize_scalar(
        lambda sigma: (
            -stats.multivariate_normal(cov=signal + sigma**2 * np.eye(120)).logpdf(innovation)
        ),
        bounds=(0.1, 2),
    ).x
    data = problem.matrix @ problem.prior_mean + innovation
    posterior = dataclasses.replace(
        problem.posterior(), noise=gb.Diagonal(np.zeros(120), guess), data=data
    )
    noise = gb.estimate_noise(
        posterior, gb.Groups(MPI.COMM_SELF), gb.Stream(0), errors=errors if with_errors else None
    )
    assert noise.sd()[0] == pytest.approx(best, rel=0.04)
