import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import linalg

import geobayes as gb
from geobayes.filters.update import Update, gaspari_cohn
from geobayes.inference.error_covariance import add_errors
from support import LinearProblem, assert_close, dense, random_covariance

FORMS = pytest.mark.parametrize("form", ["perturbed", "square-root"])
METHODS = pytest.mark.parametrize("method", [gb.gmkf, gb.smoother])


def assimilate(method, posterior, groups=None, **settings):
    return method(posterior, groups, gb.FilterSettings(**settings), stream=gb.Stream(1))


def assert_matches(ensemble, mean, covariance):
    """To within about four standard errors."""
    root = linalg.cholesky(covariance, lower=True)
    white = linalg.solve_triangular(root, (ensemble.block - mean).T, lower=True)
    limit = 8 / np.sqrt(white.shape[1])
    assert np.abs(white.mean(axis=1)).max() < limit
    assert np.abs(np.cov(white) - np.eye(len(mean))).max() < limit


def consistent_problem(**options):
    """With data that the prior could have given."""
    problem = LinearProblem.random(parameters=5, data=7, **options)
    problem.data = problem.matrix @ (problem.prior_mean + 0.5) + problem.noise_mean
    return problem


@given(st.integers(2, 12), st.integers(1, 9), st.integers(0, 999))
def test_the_square_root_update_is_kalmans_on_the_samples_moments(members, data, seed):
    rng = np.random.default_rng(seed)
    ensemble = rng.normal(size=(members, 4))
    matrix = rng.normal(size=(data, 4))
    observed = rng.normal(size=data)
    updated = Update.of(ensemble @ matrix.T - observed, None).apply(ensemble)
    prior = np.cov(ensemble.T)
    gain = prior @ matrix.T @ np.linalg.inv(matrix @ prior @ matrix.T + np.eye(data))
    assert_close(
        updated.mean(axis=0),
        ensemble.mean(axis=0) + gain @ (observed - matrix @ ensemble.mean(axis=0)),
        1e-9,
    )
    assert_close(np.cov(updated.T), prior - gain @ matrix @ prior, 1e-9)


@given(st.integers(1, 600), st.integers(2, 8), st.integers(0, 99))
def test_whitening_is_the_cholesky_factors_inverse(size, samples, seed):
    rng = np.random.default_rng(seed)
    base = (
        gb.Diagonal(0.0, rng.uniform(0.5, 2, size))
        if size > 20
        else gb.Dense(0.0, random_covariance(rng, size))
    )
    noise = add_errors(base, 5 * rng.normal(size=(samples, size)), []).noise.scaled(3)
    block = rng.normal(size=(2, size))
    root = linalg.cholesky(dense(noise.layout, noise.covariance), lower=True)
    assert_close(noise.whiten(block) @ root.T, block, 1e-9)


def test_gaspari_and_cohns_values():
    np.testing.assert_allclose(
        gaspari_cohn(np.array([0, 0.25, 0.5, 0.75, 1, 9]), 1.0),
        [1, 263 / 384, 5 / 24, 19 / 1152, 0, 0],
    )


@FORMS
@METHODS
@pytest.mark.parametrize("sigma", [0.3, 0.6])
def test_matches_the_closed_form_with_correlated_noise(method, form, sigma):
    problem = consistent_problem(sigma=sigma)
    assert_matches(
        assimilate(method, problem.posterior(), members=1500, form=form).parameters,
        *problem.exact(),
    )


def test_tempering_weights_count():
    problem, weights = consistent_problem(), {"prior_weight": 3.0, "likelihood_weight": 0.2}
    result = assimilate(gb.smoother, problem.posterior(**weights), members=1500)
    assert_matches(result.parameters, *problem.exact(**weights))


def one_value(noise, data):
    prior = gb.Diagonal(0.0, 1.0, name="m")
    model = gb.FunctionModel(lambda m: np.full(len(data), m[0]), prior.layout, len(data))
    return gb.Posterior(model, prior, noise, data)


@FORMS
@pytest.mark.parametrize("steps", [1, 4, 8])
def test_the_smoother_counts_the_data_once(form, steps):
    result = assimilate(
        gb.smoother,
        one_value(gb.Diagonal(0.0, 1.0), np.ones(1)),
        members=2500,
        steps=steps,
        form=form,
    )
    assert result.steps == [[1 / steps] * steps]
    assert result.parameters.mean == pytest.approx(0.5, abs=0.04)
    assert result.parameters.variance() == pytest.approx(0.5, abs=0.04)


class Linear(gb.Evolution):
    """x <- A x + forcing at each whole time. The parameters are the first state and the forcing."""

    def __init__(self, transition, times, comm=MPI.COMM_SELF):
        self.transition, self.times, self.data_size = transition, np.array(times, float), len(times)
        self.layout = gb.Layout([gb.Part("m", len(transition) + 1)], comm)
        self.state_layout = gb.Layout([gb.Part("x", len(transition))], comm)

    def initial_state(self, parameters):
        return self.state_layout.local(self.layout.gather(parameters)[:, :-1])

    def advance(self, states, parameters, t0, t1):
        whole = self.state_layout.gather(states)
        for _ in range(round(t1 - t0)):
            whole = whole @ self.transition.T + self.layout.gather(parameters)[:, -1:]
        return self.state_layout.local(whole)

    def observe(self, states, parameters, data):
        return self.state_layout.gather(states)[
            :, np.arange(data.start, data.stop) % len(self.transition)
        ]


ROTATION = 0.9 * np.array([[0.8, 0.6], [-0.6, 0.8]])


def evolving(correlation, comm=MPI.COMM_SELF):
    times = [0, 1, 1, 2, 5, 6, 6, 9]
    matrix = Linear(ROTATION, times)(np.eye(3)).T
    noise = 0.25 * (correlation + (1 - correlation) * np.eye(8))
    problem = LinearProblem(
        matrix, np.zeros(3), np.eye(3), np.zeros(8), noise, matrix @ [1, -0.5, 0.3]
    )
    posterior = dataclasses.replace(problem.posterior(comm), model=Linear(ROTATION, times, comm))
    return problem, posterior


@FORMS
@pytest.mark.parametrize("correlation", [0.0, 0.9])
def test_the_extended_state_matches_the_closed_form(form, correlation):
    problem, posterior = evolving(correlation)
    result = assimilate(gb.gmkf, posterior, members=1000, form=form, windows=None)
    mean, covariance = problem.exact()
    assert len(result.steps) == 6
    assert_matches(result.parameters, mean, covariance)
    to_last = posterior.model.advance(np.eye(3)[:, :2], np.eye(3), 0, 9).T
    assert_matches(result.states, to_last @ mean, to_last @ covariance @ to_last.T)
    gb.check_model(posterior.model, posterior.prior)


def test_ten_correlated_readings_of_one_value():
    noise = 0.9 + 0.1 * np.eye(10)
    prior = gb.Diagonal([0, 0], [1, 1e-9], name="m")
    posterior = gb.Posterior(Linear(np.eye(1), range(10)), prior, gb.Dense(0.0, noise), np.ones(10))
    result = assimilate(gb.gmkf, posterior, members=1000, windows=None)
    assert result.states.sd() == pytest.approx((1 + np.linalg.inv(noise).sum()) ** -0.5, rel=0.05)


def test_process_noise_gives_the_kalman_filters_variance():
    prior, shocks = gb.Diagonal([0, 0], [1, 1e-9], name="m"), gb.Diagonal(0.0, 0.5)
    posterior = gb.Posterior(
        Linear(np.eye(1), [1, 2, 6]), prior, gb.Diagonal(np.zeros(3), 1.0), np.ones(3)
    )
    result = assimilate(gb.gmkf, posterior, members=2000, process_noise=shocks.deviations)
    variance = 1.0
    for gap in (1, 1, 4):
        variance = 1 / (1 / (variance + 0.25 * gap) + 1)
    assert result.states.variance() == pytest.approx(variance, rel=0.08)


@FORMS
@pytest.mark.parametrize("members", [2, 7])
def test_any_layout_gives_the_same_members(groups, form, members):
    spread, serial = (
        assimilate(gb.gmkf, evolving(0.5, g.comm)[1], g, members=members, form=form, windows=2)
        for g in (groups, gb.Groups(MPI.COMM_SELF))
    )
    for ours, theirs in ((spread.parameters, serial.parameters), (spread.states, serial.states)):
        assert len(ours.block) <= -(-members // groups.count)
        assert_close(
            ours.layout.gather(ours.draw(gb.Stream(0), range(members))), theirs.block, 1e-9
        )
        assert_close(ours.layout.gather(ours.sd()), theirs.sd(), 1e-9)


@METHODS
def test_scales_duplicates_and_far_more_data_than_members(method):
    problem = LinearProblem.random(parameters=6, data=300)
    problem.noise_covariance = 0.01 * np.eye(300)
    problem.matrix[:100] = problem.matrix[0]
    problem.data = problem.matrix @ problem.prior_mean + problem.noise_mean
    scale = np.where(np.arange(300) % 2, 1e9, 1.0)
    scaled = LinearProblem(
        scale[:, None] * problem.matrix,
        problem.prior_mean,
        problem.prior_covariance,
        scale * problem.noise_mean,
        np.diag(0.01 * scale**2),
        scale * problem.data,
    )
    first, second = (
        assimilate(method, p.posterior(), members=10).parameters for p in (problem, scaled)
    )
    assert np.isfinite(first.block).all()
    assert_close(first.block, second.block, 1e-8)


@pytest.mark.parametrize("outcome", [np.nan, 1e200])
def test_a_failed_member_is_named_and_too_many_stop_the_run(groups, outcome):
    prior = gb.Diagonal(0.0, 1.0, name="m", comm=groups.comm)

    def posterior(limit):
        model = gb.FunctionModel(lambda m: np.where(m > limit, outcome, m), prior.layout, 1)
        return gb.Posterior(model, prior, gb.Diagonal(0.0, 1.0), np.zeros(1))

    whole, holed = (
        assimilate(gb.gmkf, posterior(limit), groups, members=100, form="perturbed", steps=1)
        for limit in (9, 2.2)
    )
    assert 0 < len(holed.failed) == 100 - len(holed.predicted)
    # Members keep their own noise, so they move much as they did in the whole ensemble.
    assert (
        np.corrcoef(holed.predicted[:, 0], np.delete(whole.predicted[:, 0], holed.failed))[0, 1]
        > 0.98
    )
    with pytest.raises(gb.SolveError, match="of 100 members"):
        assimilate(gb.gmkf, posterior(1.0), groups, members=100)


@pytest.mark.parametrize("localisation", [None, 30.0])
def test_a_small_ensemble_is_as_wide_as_its_error(localisation):
    """150 independent values, of which 15 are read, and 50 members."""
    layout = gb.Layout([gb.Part("m", 150, np.arange(150.0)[:, None])])
    prior = gb.Diagonal(np.zeros(150), 1.0, name="m")
    prior.layout, ratios = layout, []
    model = gb.FunctionModel(lambda m: m[::10], layout, 15)
    model.data_places = layout.parts[0].coordinates[::10]
    for seed in range(8):
        truth, errors = np.split(np.random.default_rng(seed).normal(size=165), [150])
        posterior = gb.Posterior(
            model, prior, gb.Diagonal(np.zeros(15), 0.1), truth[::10] + 0.1 * errors
        )
        settings = gb.FilterSettings(members=50, localisation=localisation)
        law = gb.gmkf(posterior, None, settings, stream=gb.Stream(seed)).parameters
        ratios.append(np.mean((law.mean - truth) ** 2) / law.variance().mean())
    assert np.mean(ratios) == pytest.approx(1, abs=0.15)
