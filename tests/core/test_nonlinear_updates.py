import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import special, stats

import geobayes as gb
from support import LinearProblem, assert_close

GRID = np.linspace(-6, 6, 6001)


def cubic(q):
    return (q + 0.5) ** 3 + q / 2


def exact_moments(measure, variance):
    weights = special.softmax(-(GRID**2) / 2 - (measure(GRID) - measure(1.0)) ** 2 / (2 * variance))
    return weights @ GRID, np.sqrt(weights @ GRID**2 - (weights @ GRID) ** 2)


def cubic_problem(comm, extra):
    """The cubic case, beside `extra` parameters that the datum says nothing of."""
    prior = gb.Diagonal(np.zeros(1 + extra), 1.0, name="q", comm=comm)
    model = gb.FunctionModel(lambda q: cubic(q[:1]), prior.layout, 1)
    return gb.Posterior(model, prior, gb.Diagonal(0.0, 0.4**0.5), cubic(np.ones(1)))


@pytest.mark.parametrize("form", ["ce", "cev"])
def test_one_step_of_the_smoother_reaches_the_exact_moments(form):
    settings = gb.FilterSettings(5000, form, steps=1)
    law = gb.smoother(
        cubic_problem(MPI.COMM_SELF, 2), None, settings, stream=gb.Stream(0)
    ).parameters
    mean, sd = exact_moments(cubic, 0.4)
    assert law.mean[0] == pytest.approx(mean, abs=0.05)
    assert form == "ce" or law.sd()[0] == pytest.approx(sd, rel=0.3)
    np.testing.assert_allclose(law.sd()[1:], 1, rtol=0.2)


@pytest.mark.parametrize("form", ["ce", "cev"])
def test_a_linear_problem_keeps_its_closed_form(form):
    problem = LinearProblem.random(parameters=12, data=20, sigma=1.0)
    problem.data = problem.matrix @ (problem.prior_mean + 0.5) + problem.noise_mean
    law = gb.smoother(
        problem.posterior(), None, gb.FilterSettings(1000, form), stream=gb.Stream(0)
    ).parameters
    mean, covariance = problem.exact()
    np.testing.assert_allclose(law.variance(), np.diag(covariance), rtol=0.2)
    assert (np.abs(law.mean - mean) < 0.4 * law.sd()).all()


def test_any_layout_gives_the_same_members(groups):
    def members(groups):
        settings = gb.FilterSettings(150, "cev", steps=1)
        law = gb.smoother(
            cubic_problem(groups.comm, 1), groups, settings, stream=gb.Stream(0)
        ).parameters
        return law.layout.gather(law.draw(gb.Stream(0), range(150)))

    assert_close(members(groups), members(gb.Groups(MPI.COMM_SELF)), 1e-8)


def test_far_more_data_than_members_does_not_overfit():
    rng = np.random.default_rng(0)
    members = rng.normal(size=(60, 3))
    updated = gb.conditional_update(
        members, rng.normal(size=(60, 447)), np.zeros(447), variance=True
    )
    assert_close(updated, members, 1e-12)


def test_a_chaos_holds_the_moments_of_a_lognormal():
    law = gb.Chaos.normal(0.2, 0.4, order=9).map(np.exp)
    exact = stats.lognorm(0.4, scale=np.exp(0.2))
    skew = law.third_moments().item() / law.covariance.item() ** 1.5
    np.testing.assert_allclose(
        [law.mean.item(), law.covariance.item(), skew], exact.stats("mvs"), rtol=1e-6
    )


def test_a_samples_quantile_function():
    sample = 1 + 2 * special.ndtri((np.arange(20_000) + 0.5) / 20_000)
    assert_close(gb.Chaos.of_sample(sample[::-1], 4).coefficients[:, 0], [1, 2, 0, 0, 0], 2e-3)


@given(st.integers(1, 3), st.integers(1, 2), st.integers(0, 999))
def test_linear_and_polynomial_updates_match_the_closed_form(germs, data, seed):
    problem = LinearProblem.random(germs, data, seed)
    root = np.linalg.cholesky(problem.prior_covariance)
    prior = gb.Chaos.normal(np.zeros(germs), 1.0, order=2).map(
        lambda z: problem.prior_mean + z @ root.T
    )
    predicted, noise = prior.map(lambda m: m @ problem.matrix.T), problem.posterior().noise
    mean, covariance = problem.exact()
    for law in (
        prior.update(predicted, noise, problem.data),
        prior.polynomial_update(predicted, noise, problem.data, 2),
    ):
        assert_close(law.mean, mean, 1e-8)
        assert_close(law.covariance, covariance, 1e-8)


def test_a_polynomial_update_does_better_than_a_linear_one():
    def measure(q):
        return q + 0.15 * q**2

    prior, noise = gb.Chaos.normal(0.0, 1.0, order=4), gb.Diagonal(0.0, 0.3)
    laws = [
        prior.polynomial_update(prior.map(measure), noise, measure(np.ones(1)), d) for d in (1, 3)
    ]
    assert_close(
        laws[0].mean, prior.update(prior.map(measure), noise, measure(np.ones(1))).mean, 1e-10
    )
    linear, polynomial = (abs(law.mean.item() - exact_moments(measure, 0.09)[0]) for law in laws)
    assert polynomial < linear / 3
