"""Checks of a posterior that need no truth."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from geobayes.arrays import Array, Indices
from geobayes.errors import SolveError
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.inference.error_budget import ErrorBudget
from geobayes.inference.laplace import Laplace
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

# A correct model fails each check in about this share of runs, or fewer.
UNLIKELY = 1e-3
MAX_CONFLICT = float(-special.ndtri(UNLIKELY / 2))  # prior sds
# On the misfit: an ensemble fits less closely than the MAP, and model errors have heavy tails.
SLACK = 1.25


@dataclass(frozen=True)
class Check:
    value: float
    passed: bool


def residual_size(
    posterior: Posterior, predicted: Array, slack: float = 1.0, used: int = 0
) -> Check:
    """The RMS of the whitened residual. Noise alone gives 1, or a little less after a fit.

    If some data are set aside, `used` counts the others.
    """
    squares = posterior.likelihood_weight * posterior.misfit(predicted)
    return chi_square(squares, used or len(predicted), slack)


def chi_square(squares: float, count: int, slack: float = 1.0) -> Check:
    """The RMS of `count` values that should be standard normal, from the sum of their squares."""
    p_value = special.chdtrc(count, squares / slack)
    return Check(float(np.sqrt(squares / count)), bool(p_value > UNLIKELY))


def residual_correlation(posterior: Posterior, predicted: Array, neighbours: Indices) -> Check:
    """Between these pairs of data. It passes if weak, or if residuals are far within the noise."""
    white = posterior.tempered_noise.whiten(posterior.residual(predicted)[None])[0]
    if len(neighbours) == 0 or not white.any():
        return Check(0.0, True)
    product = float(np.mean(white[neighbours].prod(axis=1)))
    limit = max(-special.ndtri(UNLIKELY) / np.sqrt(len(neighbours)), 0.25)
    square = float(np.mean(white**2))
    return Check(product / square, bool(product < limit * max(square, 1.0)))


def best_fit(posterior: Posterior, members: Array) -> Array:
    """The mean of the members' data, moved toward the readings as far as their spread allows."""
    mean = members.mean(axis=0)
    anomalies = (members - mean) / np.sqrt(len(members) - 1)
    budget = ErrorBudget(posterior.tempered_noise, 0 * mean, anomalies)
    return mean - budget.expected(posterior.residual(mean))


def prior_conflict(
    posterior: Posterior, law: Gaussian | Ensemble, fit: Laplace | None = None
) -> Check:
    """The RMS distance of the estimate from the prior's mean, in prior sds, for the worst part."""
    prior, layout = posterior.tempered_prior, law.layout
    departures = layout.split((law.mean - prior.mean) / prior.sd())
    worst = max(
        np.sqrt(layout.dot(departures[p.name], departures[p.name]) / p.size) for p in layout.parts
    )
    passed = worst < MAX_CONFLICT
    if fit is not None and (len(fit.eigenvalues) or fit.hessian):
        # The MAP's squared prior norm is a weighted sum of chi-squares (Laurent and Massart 2000).
        shares = fit.eigenvalues / (1 + fit.eigenvalues)
        # No share is over 1, which bounds these where they are not known.
        squares, largest = (fit.resolved, 1.0) if fit.hessian else (shares @ shares, shares.max())
        level = -np.log(UNLIKELY)
        limit = fit.resolved + 2 * np.sqrt(level * squares) + 2 * level * largest
        passed &= posterior.prior_weight * posterior.prior_distance(law.mean) < limit
    return Check(float(worst), bool(passed))


def nonlinearity(posterior: Posterior, law: Gaussian, groups: Groups, stream: Stream) -> Check:
    """The linearised model's error at draws from `law`, in noise sds: the median of four RMSs."""
    linearization = groups.attempt(lambda: posterior.model.linearize(law.mean))

    def linearisation_error(members: range) -> Array:
        change = law.deviations(stream, members)
        try:
            exact = posterior.model(law.mean + change)
            gap = exact - linearization.value - linearization.jvp(change)
        except SolveError:
            return np.full(len(members), 1e9)
        return np.sqrt(np.mean(gap * posterior.tempered_noise.precision(gap), axis=1))

    value = float(np.median(groups.deal(4, linearisation_error, batch=1)))
    return Check(value, value < 1)
