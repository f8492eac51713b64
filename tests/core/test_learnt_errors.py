"""The errors that nobody states, on linear problems whose answers have closed forms."""

import dataclasses
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from mpi4py import MPI
from scipy import integrate, special, stats

import geobayes as gb
from geobayes.inference.approximation_error import ModelPair
from geobayes.inference.error_budget import Corrected, ErrorBudget
from geobayes.inference.forecast import LEVELS, forecast_outputs
from geobayes.inference.minima import other_minimum
from geobayes.model_error import outliers
from geobayes.model_error.bins import MAX_BINS, Bins
from geobayes.model_error.discrepancy import Discrepancy
from geobayes.model_error.errors import Errors
from geobayes.model_error.evidence import Evidence
from geobayes.model_error.implied import conditioned
from geobayes.model_error.learning import learn
from geobayes.model_error.linearised import linearised_error
from geobayes.model_error.points import Points
from geobayes.model_error.unknowns import Noise, Unknowns
from support import assert_close, dense, random_covariance

ALONE = gb.Groups.single(MPI.COMM_SELF)
SEEDS = st.integers(0, 10_000)


def series(sites, count):
    """Sites 100 m apart, read at even times from 0 to 1."""
    x, time = np.tile(100.0 * np.arange(sites), count), np.linspace(0, 1, count).repeat(sites)
    zeros = np.zeros(len(x), int)
    return Points(zeros, x[:, None], time, zeros, zeros > 0, np.full((len(x), 1), np.nan))


def linear(matrix, prior):
    return gb.FunctionModel(lambda m: matrix @ m, prior.layout, len(matrix), lambda m: matrix)


def trend(points, errors, groups=ALONE, noise=None, **options):
    """Fits 1 + 2 t, plus these errors, with a stated sigma of 0.1."""
    matrix = np.column_stack([np.ones(len(points)), points.times])
    prior = gb.Diagonal([0.0, 0.0], 5.0, name="m", comm=groups.comm)
    model, sd = linear(matrix, prior), np.full(len(points), 0.1)
    problem = gb.Posterior(model, prior, gb.Diagonal(0.0, sd), matrix @ [1, 2] + errors)
    options = {"discrepancy": True, "outliers": True} | options
    unknowns = Unknowns(points, noise or Noise(sd), **options)
    found = learn(Errors.of(problem, model, unknowns), groups)
    law = gb.laplace(found.posterior, groups).law
    mean, sd = law.layout.gather(np.array([law.mean, law.sd()]))
    return found.learnt, (mean - [1, 2]) / sd, sd


def wandering(points, rng, sd, time):
    noise = points.noise(np.full(len(points), sd), None, time)
    return noise.draw(gb.Stream(int(rng.integers(1e9))), [0])[0]


@given(SEEDS, st.integers(0, 12))
def test_a_budget_is_the_gaussian_of_its_parts_and_conditions_like_it(seed, rank):
    rng, prior = np.random.default_rng(seed), gb.Diagonal(np.zeros(3), 1.0)
    noise = gb.Dense(rng.normal(size=5), random_covariance(rng, 5))
    mean, patterns, matrix = rng.normal(size=8), rng.normal(size=(rank, 8)), rng.normal(size=(8, 3))
    budget, data, m = ErrorBudget(noise, mean, patterns), rng.normal(size=5), rng.normal(size=3)
    shared = patterns.T @ patterns
    total = shared[:5, :5] + noise.covariance(np.eye(5))
    gain = shared[:, :5] @ np.linalg.inv(total)
    assert_close(budget.noise.covariance(np.eye(5)), total, 1e-10)
    np.testing.assert_allclose(
        budget.unexplained.T @ budget.unexplained, shared - gain @ shared[:5], atol=1e-9
    )
    found = Corrected(linear(matrix, prior), budget, data).linearize(m)
    residual = data - noise.mean - (matrix @ m + mean)[:5]
    assert_close(found.value, matrix @ m + mean + gain @ residual, 1e-10)
    assert_close(found.jvp(np.eye(3)).T, matrix - gain @ matrix[:5], 1e-10)
    assert_close(found.vjp(np.eye(8)), matrix - gain @ matrix[:5], 1e-10)


def test_the_evidence_of_a_variance_is_that_of_quadrature():
    data = 3 * np.random.default_rng(0).normal(size=12)
    evidence = Evidence(
        data[:5],
        lambda z: (np.exp(2 * z[0]) * np.eye(5), np.exp(2 * z[0])),
        1,
        (data[5:] @ data[5:], 7),
    )
    z = np.linspace(-5, 5, 2001)
    density = np.exp(-12 * z - data @ data * np.exp(-2 * z) / 2 - z**2 / 2) / np.sqrt(2 * np.pi)
    points, weights, log_evidence = evidence.samples
    assert log_evidence == pytest.approx(np.log(integrate.trapezoid(density, z)), abs=0.2)
    exact = density @ np.exp(2 * z) / density.sum()
    assert weights @ np.exp(2 * points[:, 0]) == pytest.approx(exact, rel=0.15)


@given(SEEDS, st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_a_discrepancy_is_a_covariance_and_its_patterns_give_it(seed, smooth, reciprocal, whole):
    rng = np.random.default_rng(seed)
    wells, test, site = rng.normal(size=(4, 2)), rng.integers(4, size=30), rng.integers(4, size=30)
    sources = np.where(test[:, None] == 3, np.nan, wells[test])
    points = Points(test, wells[site], rng.uniform(size=30), 0 * test, test < 0, sources)
    found = Discrepancy(1.0, 0.5, *rng.lognormal(size=3), smooth, reciprocal, whole)
    signal, correlation = rng.normal(size=30), found.correlation(points, points)
    assert_close(correlation.diagonal(), 1.0, 1e-12)
    assert np.linalg.eigvalsh(correlation).min() > -1e-10
    rows, left = found.patterns(points, signal, np.full(20, 1e-3))
    covariance = np.outer(*[found.sd(points, signal)] * 2) * correlation
    assert_close(rows.T[:20] @ rows, covariance[:20], 1e-3)
    assert_close((rows**2).sum(axis=0) + left, covariance.diagonal(), 1e-6)


@given(SEEDS)
def test_a_score_is_the_distance_from_what_the_others_predict(seed):
    rng = np.random.default_rng(seed)
    patterns, data, aside = (
        3 * rng.normal(size=(4, 9)),
        rng.normal(size=9),
        rng.uniform(size=9) < 0.3,
    )
    covariance = patterns.T @ patterns + np.eye(9)
    for i, score in enumerate(outliers.pattern_scores(data, patterns, np.ones(9), aside)):
        others = ~aside & (np.arange(9) != i)
        gain = np.linalg.solve(covariance[np.ix_(others, others)], covariance[others, i])
        sd = np.sqrt(covariance[i, i] - gain @ covariance[others, i])
        assert score == pytest.approx(abs(data[i] - gain @ data[others]) / sd, abs=1e-8)


@given(st.integers(1, 40), st.integers(2, 60), st.booleans())
def test_bins_are_few_and_hold_no_reading_twice(sites, count, is_white):
    points = series(sites, count)
    chosen = np.arange(1, len(points))
    bins = Bins.of(points, np.ones(len(points)), chosen, is_white=is_white)
    assert len(bins.sd) <= MAX_BINS and len(set(bins.members)) == len(bins.members)
    assert set(bins.members) == set(chosen) if is_white else set(bins.members) <= set(chosen)
    assert_close(bins.mean @ points.places, bins.points.places, 1e-9)  # no site is mixed
    assert_close(bins.sd**2, (bins.mean**2).sum(axis=1), 1e-12)


@pytest.mark.parametrize("true_sigma", [0.1, 0.02])
def test_nothing_is_learnt_of_a_right_model_even_if_its_noise_is_overstated(true_sigma):
    rng, points = np.random.default_rng(1), series(3, 20)
    found = [trend(points, true_sigma * rng.normal(size=60))[0] for _ in range(25)]
    assert sum(learnt.discrepancy is not None for learnt in found) <= 1
    assert not any(learnt.outliers.any() for learnt in found)


def test_intervals_hold_when_the_noise_is_larger_than_stated_and_correlated():
    rng, points = np.random.default_rng(2), series(4, 15)
    errors = [wandering(points, rng, 0.3, 0.2) for _ in range(30)]
    learnt, naive = (
        np.array([trend(points, each, discrepancy=on)[1] for each in errors])
        for on in (True, False)
    )
    assert np.mean(abs(naive) < 1.96) < 0.5
    assert np.mean(abs(learnt) < 1.96) >= 0.88 and np.std(learnt) > 0.67


def test_outliers_are_found_and_a_stretch_of_misfit_is_not_taken_for_them(groups):
    rng, points = np.random.default_rng(3), series(2, 40)
    errors = 0.1 * rng.normal(size=80)
    errors[[5, 40, 42]] += [1.0, -1e4, 3.0]
    learnt, scores, sd = trend(points, errors, groups)
    assert np.flatnonzero(learnt.outliers).tolist() == [5, 40, 42]
    assert learnt.discrepancy is None and (abs(scores) < 3).all() and sd[0] < 0.03
    bump = 1.5 * np.exp(-(((points.times - 0.5) / 0.1) ** 2)) * (points.places[:, 0] == 0)
    learnt, scores, _ = trend(points, 0.1 * rng.normal(size=80) + bump, groups)
    assert learnt.discrepancy and not learnt.outliers.any() and (abs(scores) < 3).all()


@pytest.mark.parametrize("count", [60, 600])
def test_the_size_and_the_time_of_correlated_noise_are_estimated(count):
    points = series(4, count)
    guess = Noise(np.full(len(points), 0.1), None, 1 / count, frozenset({"sd", "time"}))
    errors = wandering(points, np.random.default_rng(4), 0.5, 0.04)
    learnt, _, _ = trend(points, errors, noise=guess, discrepancy=False)
    assert learnt.scale == pytest.approx(5, rel=0.25) and learnt.time == pytest.approx(
        0.04, rel=0.5
    )


def test_a_small_bias_among_1e5_readings_is_found_in_little_memory():
    rng, points = np.random.default_rng(5), series(10, 10_000)
    errors = 0.1 * rng.normal(size=len(points)) + np.tile(0.02 * rng.normal(size=10), 10_000)
    tracemalloc.start()
    learnt, scores, sd = trend(points, errors)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert learnt.discrepancy.size == pytest.approx(0.02, rel=0.7) and peak < 1.5e9
    assert (abs(scores) < 3).all() and sd[0] > 0.004  # independent noise alone gives 0.0006


def test_what_is_left_to_model_error_gets_its_exact_posterior(groups):
    rng, comm = np.random.default_rng(6), groups.comm
    of_m = gb.Dense(rng.normal(size=3), random_covariance(rng, 3), name="m", comm=comm)
    of_a = gb.Dense(np.zeros(4), random_covariance(rng, 4), name="a", comm=comm)
    joint, matrix, data = gb.Independent(of_m, of_a), rng.normal(size=(7, 7)), rng.normal(size=5)
    pair = ModelPair(linear(matrix[:, :3], of_m), linear(matrix, joint), joint)
    noise, stream = gb.Diagonal(np.zeros(5), 0.3), gb.Stream(0)
    whole = gb.Posterior(linear(matrix[:5], joint), joint, noise, data)
    exact = gb.laplace(whole, groups).law

    mean, patterns = linearised_error(pair, 5, joint.mean, groups)
    assert_close(
        patterns.T @ patterns,
        matrix[:, 3:] @ dense(of_a.layout, of_a.covariance) @ matrix[:, 3:].T,
        1e-8,
    )
    widened = ErrorBudget(noise, mean, patterns).noise
    law = gb.laplace(gb.Posterior(linear(matrix[:5, :3], of_m), of_m, widened, data), groups).law
    found, gather = conditioned(whole, law, groups, stream), joint.layout.gather
    assert_close(gather(found.mean), gather(exact.mean), 1e-6)
    assert_close(*(dense(joint.layout, each.covariance) for each in (found.shape, exact)), 1e-6)


def forecast_of(function, size, data, sigma, groups):
    prior = gb.Diagonal(np.zeros(size), 1.0, name="m", comm=groups.comm)
    noise = gb.Diagonal(np.zeros(len(data)), sigma)
    of_data = gb.FunctionModel(lambda m: function(m)[:-1], prior.layout, len(data))
    posterior = gb.Posterior(of_data, prior, noise, np.array(data))
    model, law = (
        gb.FunctionModel(function, prior.layout, len(data) + 1),
        gb.laplace(posterior, groups).law,
    )
    budget, last = ErrorBudget.of_noise(noise, len(data) + 1), slice(len(data), None)
    return forecast_outputs(
        model, posterior, law, budget, last, groups, gb.Stream(0), drawn=1
    ).quantiles[:, 0]


def test_a_skewed_prediction_has_the_quantiles_of_quadrature(groups):
    m = np.linspace(-6, 6, 4001)
    density = stats.norm.pdf(m) * stats.norm.pdf(0.05 * np.exp(-2 * m), 0.05, 0.3)
    exact = np.interp(LEVELS, np.cumsum(density) / density.sum(), m)
    found = forecast_of(
        lambda m: np.array([0.05 * np.exp(-2 * m[0]), np.exp(3 * m[0])]), 1, [0.05], 0.3, groups
    )
    np.testing.assert_allclose(np.log(found) / 3, exact, atol=0.1)


def test_draws_of_many_parameters_stay_in_the_valley_of_sharp_data():
    def function(m):
        read = m[0] + 0.3 * m[1] ** 2
        return np.array([read, np.exp(m[2]) + 5 * read])

    found = forecast_of(function, 25, [0.0], 0.01, ALONE)
    np.testing.assert_allclose(np.log(found), special.ndtri(LEVELS), atol=0.25)


def test_a_second_minimum_is_found_if_it_matters(groups):
    prior = gb.Diagonal([0.2], 1.0, name="m", comm=groups.comm)
    model = gb.FunctionModel(np.square, prior.layout, 1)
    posterior = gb.Posterior(model, prior, gb.Diagonal([0.0], 0.05), np.ones(1))
    found = gb.laplace(posterior, groups).law.mean
    other = other_minimum(posterior, found, groups, gb.Stream(0))
    assert prior.layout.gather(other) == pytest.approx(-1, abs=0.05)
    sure = dataclasses.replace(posterior, prior=gb.Diagonal([1.2], 0.7, name="m", comm=groups.comm))
    assert other_minimum(sure, found, groups, gb.Stream(0)) is None
