"""From samples of a model's error to a noise that includes it, honestly for their number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, LowRankUpdate


@dataclass(frozen=True)
class ApproximationError:
    noise: Gaussian  # measurement noise and model error together: invert with this
    measurement_noise: Gaussian
    errors: Array  # of the data, with a row for each sample that was used
    further_errors: Array  # of the models' other outputs
    failed: list[int]  # the numbers of the samples that had no solution
    ratio: float  # |mean error|^2 + trace of its covariance, over the trace of the noise's
    inflation: float  # the factor on the samples' covariance for their number and tails
    noise_inflation: float  # the factor on the noise's; above 1 if the samples are too few
    patterns: Array  # rows that read the errors' principal components, the largest first

    @property
    def dominates(self) -> bool:
        """Whether model error outweighs the noise."""
        return self.ratio > 1

    def excess(self, residual: Array) -> float:
        """The residual's square over the samples' own, where model error outweighs the noise."""
        variances = (self.patterns * self.noise.covariance(self.patterns)).sum(axis=1)
        weights = (1 - 1 / variances) ** 2 / variances
        usual = weights @ (1 + (self.errors @ self.patterns.T).var(axis=0))
        return float(weights @ (self.patterns @ residual) ** 2 / usual) if usual > 0 else 1.0


def add_errors(
    noise: Gaussian, samples: Array, failed: Sequence[int] = (), widening: float = 1.0
) -> ApproximationError:
    """The noise, widened and shifted by these errors. Columns past the data's are kept aside."""
    errors, further = np.hsplit(samples, [noise.layout.size])
    mean = errors.mean(axis=0)
    anomalies = (errors - mean) / np.sqrt(len(errors) - 1)
    ratio = float((mean @ mean + (anomalies**2).sum()) / noise.variance().sum())

    # The principal directions of the errors, with their variances in units of the noise's.
    if len(errors) > len(mean):
        anomalies = np.linalg.qr(anomalies, mode="r")  # the same covariance, from fewer rows
    weighted = noise.precision(anomalies)
    variances, vectors = linalg.eigh(anomalies @ weighted.T)
    (kept,) = np.nonzero(variances > 1e-14 * max(variances[-1], 1.0))
    variances, vectors = variances[kept[::-1]], vectors[:, kept[::-1]]
    weights = (vectors / np.sqrt(variances)).T

    inflation, noise_inflation = _allow_for_sample_size(variances, len(errors))
    inflation *= widening
    scale = np.sqrt(noise_inflation)
    directions, duals = weights @ anomalies * scale, weights @ weighted / scale
    ratios = 1 + inflation * variances / noise_inflation
    total = LowRankUpdate(
        noise.scaled(noise_inflation), noise.mean + mean, directions, duals, ratios
    )
    return ApproximationError(
        total, noise, errors, further, list(failed), ratio, inflation, noise_inflation, duals
    )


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
