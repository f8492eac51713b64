"""Bayesian approximation error (BAE): what a simpler model leaves out joins the noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.errors import InputError, SolveError
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.model import Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

# Failures fall on extreme draws, so leaving out many of them would understate the error.
MAX_FAILED_SHARE = 0.02


@dataclass(frozen=True)
class ApproximationError:
    noise: Gaussian  # measurement noise and model error together: invert with this
    errors: Array  # a row for each sample that was solved
    failed: list[int]  # the numbers of the others
    ratio: float  # |mean error|^2 + trace of its covariance, over the trace of the noise's
    inflation: float  # the factor on the samples' covariance that allows for their number
    noise_inflation: float  # the factor on the noise's; above 1 if the samples are too few

    @property
    def dominates(self) -> bool:
        """Whether model error outweighs the noise."""
        return self.ratio > 1


def approximation_error(
    posterior: Posterior,
    accurate: Model,
    joint_prior: Gaussian,
    groups: Groups | None = None,
    *,
    samples: int,
    stream: Stream,
) -> ApproximationError:
    """Samples e = accurate(m, a) - posterior.model(m), with m and a drawn from `joint_prior`.

    The accurate model takes the posterior's parameters m, and further ones, a, that are uncertain
    but not inferred.
    """
    model, layout = posterior.model, joint_prior.layout
    if not (accurate.layout.matches(layout) and set(model.layout.parts) <= set(layout.parts)):
        raise InputError(
            f"The accurate model takes {accurate.layout}, and the joint prior is on {layout}. "
            f"They must match, and include the inferred {model.layout}."
        )
    if samples < 2:
        raise InputError("A covariance needs at least 2 samples.")
    groups = groups or Groups.single(layout.comm)

    def error_of(draw: Array) -> Array:
        try:
            return accurate.predict(draw) - model.predict(model.layout.join(layout.split(draw)))
        except SolveError:
            return np.full(model.data_size, np.nan)

    def sample(members: range) -> Array:
        draws = joint_prior.draw(stream.child("approximation error"), members)
        return np.array([error_of(draw) for draw in draws])

    errors = groups.deal(samples, sample, batch=4, title="Model error")
    solved = np.isfinite(errors).all(axis=1)
    failed = np.flatnonzero(~solved).tolist()
    if len(failed) > MAX_FAILED_SHARE * samples:
        raise SolveError(
            f"The model has no solution for {len(failed)} of {samples} error samples (the first "
            f"is number {failed[0]}). Narrow the priors to values that are physically possible."
        )
    return add_errors(posterior.noise, errors[solved], failed)


def add_errors(noise: Gaussian, errors: Array, failed: Sequence[int] = ()) -> ApproximationError:
    """The noise, widened and shifted by a sample of model errors: one to a row."""
    mean = errors.mean(axis=0)
    anomalies = (errors - mean) / np.sqrt(len(errors) - 1)
    ratio = float((mean @ mean + (anomalies**2).sum()) / noise.variance().sum())

    # The principal directions of the errors, with their variances in units of the noise's.
    if len(errors) > len(mean):
        anomalies = np.linalg.qr(anomalies, mode="r")  # the same covariance, from fewer rows
    weighted = noise.precision(anomalies)
    variances, vectors = linalg.eigh(anomalies @ weighted.T)
    kept = variances > 1e-14 * max(variances[-1], 1.0)
    variances = variances[kept]
    weights = (vectors[:, kept] / np.sqrt(variances)).T

    inflation, noise_inflation = _allow_for_sample_size(variances, len(errors))
    scale = np.sqrt(noise_inflation)
    total = LowRankUpdate(
        noise.scaled(noise_inflation),
        noise.mean + mean,
        directions=weights @ anomalies * scale,
        duals=weights @ weighted / scale,
        ratios=1 + inflation * variances / noise_inflation,
    )
    return ApproximationError(total, errors, list(failed), ratio, inflation, noise_inflation)


def _allow_for_sample_size(variances: Array, samples: int) -> tuple[float, float]:
    """Factors f and t that make f S + t N an honest covariance; S is the samples', N the noise's.

    An inversion leans on the directions in which the samples happen to show little error. If S
    spends a share u of its degrees of freedom on variances above t / f, the posterior variance is
    too small by about (1 - u)^2, and f restores that. Where u would pass 1/2, t rises instead, to
    cover the directions that the samples have not seen. Both tend to 1 as samples grow.
    """

    def share(threshold: float) -> float:
        return float((variances / (variances + threshold)).sum() / (samples - 1))

    def inflation(threshold: float) -> float:
        return (1 + 1 / samples) / (1 - share(threshold)) ** 2

    # The lowest threshold that keeps u under 1/2 and t at 1 or more.
    low, high = 0.1, max(1.0, 2 * variances.max(initial=0.0))
    while high > low * (1 + 1e-13):
        middle = np.sqrt(low * high)
        if share(middle) <= 0.5 and middle * inflation(middle) >= 1:
            high = middle
        else:
            low = middle
    return inflation(high), round(float(high * inflation(high)), 10)
