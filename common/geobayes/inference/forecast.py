"""Predictions with their uncertainty, and the sensors that would narrow them most."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from scipy import linalg, special

from geobayes.arrays import Array, Indices, Mask
from geobayes.errors import SolveError
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.inference.error_budget import Corrected, ErrorBudget
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.fitted_draws import MAX_SOLVES, pulled_draw, weighted_draw
from geobayes.inference.hessian import BLOCK
from geobayes.model import Linearization, Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.layout import Layout
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

LEVELS = (0.05, 0.5, 0.95)  # the median, and a 90 % interval
PROBES = 8  # draws that show whether a prediction is linear
WEIGHTED_DRAWS, PULLED_DRAWS = 200, 64  # if it is not; the second kind takes several solves each
FULL_PROBES = 3  # the first of those also show whether one solve is enough to pull a draw
MILD_BEND, MILD_DRAWS = 0.4, 24  # a bend under so many sds needs only so many pulled draws
MAX_WEIGHTED = 20  # parameters
MAX_BEND = 0.2  # the RMS error of a prediction's linearisation that is put up with, in its sds


@dataclass(frozen=True)
class Forecast:
    """The result of `forecast`: the law of a model's outputs after the data, in their units.

    Attributes:
        quantiles: Three rows, for 5, 50 and 95 %, with a column for each output.
        covariance: Between the outputs.
        sampled: By the number of each output whose law comes from draws: their values in rising
            order, and the probability below each. The other outputs are Gaussian.
    """

    quantiles: Array
    covariance: Array
    sampled: Mapping[int, tuple[Array, Array]] = field(default_factory=dict)

    def probability_above(self, output: int, threshold: float) -> float:
        """The chance that an output exceeds a value, by the law that gave its quantiles.

        Args:
            output: Its number.
            threshold: In its unit.

        Returns:
            From 0 to 1. Beyond all draws of an output that is `sampled`, it is exactly 0 or 1.
        """
        if output in self.sampled:
            values, below = self.sampled[output]
            if threshold >= values[-1]:
                return 0.0
            return 1 - float(np.interp(threshold, values, below, left=0.0))
        excess, variance = self.quantiles[1, output] - threshold, self.covariance[output, output]
        return float(special.ndtr(excess / np.sqrt(variance)) if variance > 0 else excess > 0)

    def sd_after(self, targets: Indices, sensor: Indices, sigma: Array) -> Array:
        """What a new sensor would leave of the uncertainty, if the outputs are jointly Gaussian.

        Args:
            targets: The numbers of the outputs that matter.
            sensor: The numbers of the outputs that it would read.
            sigma: The sd of each of those readings' independent noise.

        Returns:
            The sd of each target, once the readings are known.
        """
        spread = self.covariance[np.ix_(sensor, sensor)] + np.diag(sigma**2)
        cross = self.covariance[np.ix_(sensor, targets)]
        explained = (cross * linalg.solve(spread, cross, assume_a="pos")).sum(axis=0)
        return np.sqrt(np.maximum(np.diag(self.covariance)[targets] - explained, 0.0))


def forecast(
    model: Model,
    posterior: Posterior,
    law: Gaussian | Ensemble,
    error: ApproximationError | None,
    groups: Groups,
    stream: Stream,
) -> Forecast:
    """Predicts the outputs that a model gives after its data, with their model error.

    The error of a prediction is correlated with that of the data, so the residual tells of it. With
    F the data's model and Q the predictions', the prediction is Q(m) + its mean error + K r, where
    r is the data less F(m) and its mean error. The gain K comes from a regression on the error
    samples, and what that leaves unexplained adds to the covariance.

    Args:
        model: Gives the posterior's data, and then the outputs to predict.
        posterior: The problem that was solved, with the `noise` of `error` if there is one.
        law: Its solution. The model is linearised at a Gaussian's mean, or solved for each member
            of an Ensemble.
        error: Model error, sampled with the same further outputs; or None.
        groups: They share the solves.
        stream: For an Ensemble's draws of the unexplained error.

    Returns:
        A `Forecast`.
    """
    budget = error.budget() if error else ErrorBudget.of_noise(posterior.noise, model.data_size)
    wanted = slice(len(posterior.data), None)
    return forecast_outputs(model, posterior, law, budget, wanted, groups, stream)


def forecast_outputs(
    model: Model,
    posterior: Posterior,
    law: Gaussian | Ensemble,
    budget: ErrorBudget,
    wanted: slice,
    groups: Groups,
    stream: Stream,
    *,
    own_variance: Array | float = 0.0,
    drawn: int = 0,
    unwanted: Mask | bool = False,
) -> Forecast:
    """As `forecast`, for the `wanted` outputs. Each has an error of its `own_variance` too.

    The first `drawn` of them come from draws of a Gaussian law, if they are far from linear. Any
    of those that are `unwanted` call for none.
    """
    corrected = Corrected(model, budget, posterior.data, wanted)
    open_patterns, size = budget.unexplained[:, wanted], corrected.data_size
    rest = open_patterns.T @ open_patterns + np.diag(own_variance + np.zeros(size))

    if isinstance(law, Ensemble):
        values = law.map(corrected)
        # By the correlations, so that round-off in one unit does not swamp another.
        spread = np.sqrt(np.diag(rest)).clip(1e-100)
        variances, axes = linalg.eigh(rest / np.outer(spread, spread))
        root = (axes * np.sqrt(np.maximum(variances, 0.0))) @ axes.T * spread
        covariance = np.cov(values.T).reshape(size, size) + rest
        values += stream.normal(range(size), slice(0, len(values))).T @ root
        below = np.arange(1, len(values) + 1) / (len(values) + 1)  # Weibull's plotting positions
        return Forecast(
            np.quantile(values, LEVELS, axis=0, method="weibull"),
            covariance,
            {output: (np.sort(column), below) for output, column in enumerate(values.T)},
        )

    inner = groups.attempt(lambda: model.linearize(law.mean))
    linear = corrected.chained(inner)
    slopes = _jacobian(linear, law.layout, groups)
    covariance = law.layout.inner(slopes, law.covariance(slopes)) + rest
    sd = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    quantiles = linear.value + np.outer(special.ndtri(LEVELS), sd)
    if not drawn or np.all(unwanted):
        return Forecast(quantiles, covariance)

    def outputs(numbers: range, solves: int) -> Array:
        """A draw's outputs; those of a linear model; its log weight; and those after one solve.

        With no `solves` to pull it by, it is weighed.
        """
        (deviation,) = law.deviations(stream.child("draws"), numbers)
        if solves:
            (values, first), weight = (
                pulled_draw(model, inner, posterior, law, deviation, solves),
                0.0,
            )
        else:
            values, weight = weighted_draw(model, posterior, law, deviation)
            first = values
        noise = np.sqrt(np.diag(rest)) * stream.child("rest").normal(numbers, slice(0, size))[0]
        straight = linear.value + linear.jvp(deviation[None])[0]
        rows = [
            corrected.of(values) + noise,
            straight + noise,
            np.full(size, weight),
            corrected.of(first) + noise,
        ]
        return np.array(rows)[None, :, :drawn]

    def solved(numbers: range, solves: int) -> Array:
        def work(some: range) -> Array:
            return outputs(numbers[some.start : some.stop], solves)

        record = groups.checkpoint.record("forecast draws")
        draws = groups.deal(len(numbers), work, batch=1, title="Predictions", record=record)
        return draws[np.isfinite(draws).all(axis=(1, 2))].swapaxes(0, 1)

    def in_sds(differences: Array) -> Array:
        """The RMS of each wanted output's."""
        squares = np.sum(differences**2, axis=0) / max(len(differences), 1)
        return groups.agree(np.where(unwanted, 0.0, np.sqrt(squares) / sd[:drawn]))

    sd = np.maximum(sd, 1e-150)  # a drag under floating ice has none
    draws = solved(range(FULL_PROBES), MAX_SOLVES)
    is_near = len(draws[0]) == FULL_PROBES and in_sds(draws[0] - draws[3]).max() < MAX_BEND
    solves = 1 if is_near else MAX_SOLVES
    draws = np.hstack([draws, solved(range(FULL_PROBES, PROBES), solves)])
    if not (is_bent := in_sds(draws[0] - draws[1]) > MAX_BEND).any():
        return Forecast(quantiles, covariance)

    def shares(draws: Array) -> Array:
        return special.softmax(draws[2][:, 0]) if len(draws[2]) else np.ones(1)

    def are_enough(draws: Array, count: int) -> bool:
        return bool(groups.agree(1 / np.sum(shares(draws) ** 2) > count / 3))

    # Weights are exact, but among many parameters or with sharp data a few draws take them all.
    is_few, is_mild = law.layout.size <= MAX_WEIGHTED, False
    if is_few and are_enough(weighed := solved(range(WEIGHTED_DRAWS), 0), WEIGHTED_DRAWS):
        draws = weighed
    else:
        draws = np.hstack([draws, solved(range(PROBES, MILD_DRAWS), solves)])
        is_mild = len(draws[0]) == MILD_DRAWS and all(in_sds(draws[0] - draws[1]) < MILD_BEND)
        if not is_mild:
            draws = np.hstack([draws, solved(range(MILD_DRAWS, PULLED_DRAWS), solves)])
        if not are_enough(draws, PULLED_DRAWS):
            raise SolveError(
                "The model has no solution for most of the posterior. Narrow the priors."
            )
    values, linear_values, weights = draws[0], draws[1], shares(draws)
    scales, sampled = np.ones(size), {}
    for output in np.flatnonzero(is_bent).tolist():
        scores = (linear_values[:, output] - linear.value[output]) / sd[output]
        sample = (
            _smoothed(scores, values[:, output])
            if is_mild
            else (values[:, output], weights * _strata(scores))
        )
        rising, below, sampled_sd = _summarise(*sample)
        quantiles[:, output], sampled[output] = np.interp(LEVELS, below, rising), (rising, below)
        scales[output] = sampled_sd / sd[output]
    return Forecast(quantiles, covariance * np.outer(scales, scales), sampled)


def _smoothed(scores: Array, values: Array) -> tuple[Array, Array]:
    """Many values and their weights, from a few that are nearly linear in standard normal `scores`.

    They follow a parabola in the scores, with the few values' scatter about it.
    """
    parabola = np.polynomial.Polynomial.fit(scores, values, 2)
    scatter = (values - parabola(scores)) * np.sqrt(len(values) / (len(values) - 3))
    many = parabola(special.ndtri((np.arange(200) + 0.5) / 200))[:, None] + scatter
    return many.ravel(), np.ones(many.size)


def _jacobian(linear: Linearization, layout: Layout, groups: Groups) -> Array:
    """A row for each output. It costs a solve for each of those, or for each parameter if fewer."""
    count = min(len(linear.value), layout.size)
    identity = np.eye(count)
    if count == len(linear.value):
        return groups.deal(count, lambda rows: linear.vjp(identity[rows]), batch=BLOCK)
    columns = groups.deal(count, lambda rows: linear.jvp(layout.local(identity[rows])), batch=BLOCK)
    return layout.local(columns.T)


def _strata(scores: Array) -> Array:
    """Weights that take the chance out of draws of a standard normal: each one's share of it."""
    levels, weights = special.ndtr(np.sort(scores)), np.empty(len(scores))
    weights[np.argsort(scores)] = np.diff((levels[1:] + levels[:-1]) / 2, prepend=0.0, append=1.0)
    return weights


def _summarise(values: Array, weights: Array) -> tuple[Array, Array, float]:
    """The values in rising order, the probability below each, and their sd."""
    weights = weights / weights.sum()
    order = np.argsort(values)
    below = np.cumsum(weights[order]) - weights[order] / 2
    spread = np.sqrt(weights @ (values - weights @ values) ** 2)
    return values[order], below, float(spread)
