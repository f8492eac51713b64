"""The MAP search on nonlinear problems: its answers, and the work that they take."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import optimize

import geobayes as gb
from geobayes.parallel import stopping
from support import assert_close

PLACES = np.linspace(0, 1, 40)
COVARIANCE = np.exp(-np.abs(PLACES[:, None] - PLACES) / 0.3)


class Blurred(gb.FunctionModel):
    """Many readings of a few smooth averages of exp(m). It counts the rows that it solves for."""

    def __init__(self, layout, width=0.25):
        self.blur = np.exp(-(((np.linspace(0, 1, 36)[:, None] - PLACES) / width) ** 2)) / 10
        super().__init__(self.values, layout, len(self.blur), self.slopes)
        self.rows = self.points = 0

    def values(self, m):
        return self.blur @ np.exp(m)

    def slopes(self, m):
        return self.blur * np.exp(m)

    def linearize(self, parameters):
        inner = super().linearize(parameters)
        self.points += 1

        def vjp(block):
            self.rows += len(block)
            return inner.vjp(block)

        return dataclasses.replace(inner, vjp=vjp)


class Waking(Blurred):
    """Six sensors read single nodes, but are blind at the prior's mean."""

    def values(self, m):
        return np.r_[super().values(m)[:-6], m.mean() ** 2 * m[::7]]

    def slopes(self, m):
        woken = m.mean() ** 2 * np.eye(40)[::7] + 2 * m.mean() * m[::7, None] / 40
        return np.vstack([super().slopes(m)[:-6], woken])


class Rough(Blurred):
    def linearize_roughly(self, parameters):
        exact = self.linearize(parameters)
        return gb.Linearization(
            1.0001 * exact.value, exact.jvp, lambda block: 1.0001 * exact.vjp(block), is_rough=True
        )


def twin(kind, seed=0, sigma=0.01, comm=MPI.COMM_SELF, shift=0.0):
    prior = gb.Dense(0.0, COVARIANCE, name="m", comm=comm)
    model, noise = kind(prior.layout), gb.Diagonal(np.zeros(36), sigma)
    exact = model.predict(prior.draw(gb.Stream(seed), [0])[0] + shift)
    return gb.Posterior(model, prior, noise, exact + noise.draw(gb.Stream(seed + 1), [0])[0])


def assert_is_the_minimum(posterior, fit):
    """By SciPy's least squares; and the variance by a dense inverse."""
    model, sigma, law = posterior.model, posterior.noise.sd()[0], fit.law
    whitening = np.linalg.inv(np.linalg.cholesky(COVARIANCE))
    mean, sd = law.layout.gather(np.array([law.mean, law.sd()]))
    found = optimize.least_squares(
        lambda m: np.r_[(model.values(m) - posterior.data) / sigma, whitening @ m],
        mean + 0.01 * sd,
        lambda m: np.vstack([model.slopes(m) / sigma, whitening]),
        ftol=1e-15,
        xtol=1e-15,
        gtol=1e-15,
    )
    assert fit.converged
    assert (np.abs(mean - found.x) < 1e-4 * sd).all()
    assert_close(fit.fitted, model.values(mean), 1e-8)
    np.testing.assert_allclose(sd**2, np.diag(np.linalg.inv(found.jac.T @ found.jac)), rtol=1e-3)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(-3, -1), st.sampled_from(["data-space", "newton-cg"]))
def test_any_truth_and_sigma_gives_the_minimum(seed, log_sigma, solver):
    posterior = twin(Blurred, seed, 10**log_sigma)
    assert_is_the_minimum(posterior, gb.laplace(posterior, solver=solver))


def test_only_the_first_and_the_last_jacobians_are_whole(groups):
    posterior = twin(Blurred, comm=groups.comm)
    fit = gb.laplace(posterior, groups)
    assert_is_the_minimum(posterior, fit)
    assert fit.iterations > 4
    assert posterior.model.rows < 2 * 36 + 14 * fit.iterations


def test_sensors_that_wake_on_the_way_are_heeded():
    posterior = twin(Waking, shift=1.0)
    fit = gb.laplace(posterior)
    assert_is_the_minimum(posterior, fit)
    assert fit.iterations < 25


@pytest.mark.parametrize("solver", ["data-space", "newton-cg"])
def test_no_result_rests_on_a_rough_solve(solver):
    posterior = twin(Rough, sigma=0.1)
    fit = gb.laplace(posterior, solver=solver)
    assert_is_the_minimum(posterior, fit)
    again = gb.laplace(posterior, solver=solver, start=fit.law.mean, tolerance=0.1)
    assert_close(again.fitted, fit.fitted, 1e-6)
    assert_close(again.eigenvalues[:3], fit.eigenvalues[:3], 2e-5)


def test_a_narrow_curved_valley_is_followed_in_long_steps():
    """Rosenbrock's function, with a valley a hundred times as narrow."""
    prior = gb.Diagonal(np.zeros(2), 1.0, name="m")
    model = gb.FunctionModel(lambda m: [m[1] - m[0] ** 2, m[0]], prior.layout, 2)
    posterior = gb.Posterior(
        model, prior, gb.Diagonal(np.zeros(2), [1e-3, 1.0]), np.array([0, 4.0])
    )
    fit = gb.laplace(posterior, start=np.array([-1.2, 1.44]))
    # On the valley's floor the cost is ((x - 4)^2 + x^2 + x^4) / 2, which is least at x = 1.
    np.testing.assert_allclose(fit.law.mean, 1.0, atol=1e-4)
    assert fit.converged and fit.iterations < 100  # straight steps take over 200


@pytest.mark.parametrize("stop_at", [2, 4, 6])
def test_a_search_on_few_patterns_resumes_exactly(tmp_path, monkeypatch, stop_at):
    unbroken, posterior = gb.laplace(twin(Blurred)), twin(Blurred)
    monkeypatch.setattr(stopping, "is_requested", lambda comm: posterior.model.points == stop_at)

    def attempt():
        return gb.laplace(posterior, gb.Groups.single(MPI.COMM_SELF, gb.Checkpoint(tmp_path)))

    with pytest.raises(stopping.Stopped):
        attempt()
    monkeypatch.undo()
    resumed = attempt()
    assert_close(resumed.costs, unbroken.costs, 1e-12)
    assert_close(resumed.law.mean, unbroken.law.mean, 1e-10)
