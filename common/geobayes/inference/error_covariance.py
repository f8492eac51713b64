"""From samples of a model's error to a noise that includes it, allowing for their number."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian, LowRankUpdate
from geobayes.inference.error_budget import ErrorBudget


@dataclass(frozen=True)
class ApproximationError:
    """The result of `approximation_error` and `add_errors`.

    Attributes:
        noise: Measurement noise and model error together. Invert with this.
        measurement_noise: The noise without model error.
        errors: The errors of the data, in their units, with a row for each sample that was used.
        further_errors: Likewise, those of the models' outputs after the data.
        failed: The numbers of the samples that had no solution.
        ratio: The squared length of the mean error plus the trace of its covariance, over the trace
            of the measurement noise's covariance.
        inflation: The factor on the samples' covariance, for their finite number and heavy tails.
        noise_inflation: The factor on the measurement noise's. Above 1, the samples are too few.
        patterns: Rows of weights on the data that give the errors' principal components, the
            largest first.
    """

    noise: Gaussian
    measurement_noise: Gaussian
    errors: Array
    further_errors: Array
    failed: list[int]
    ratio: float
    inflation: float
    noise_inflation: float
    patterns: Array

    @property
    def dominates(self) -> bool:
        """Whether model error outweighs the noise: `ratio` is above 1."""
        return self.ratio > 1

    def budget(self) -> ErrorBudget:
        """Returns the errors of all outputs as one Gaussian."""
        samples = np.hstack([self.errors, self.further_errors])
        mean, noise = samples.mean(axis=0), self.measurement_noise.scaled(self.noise_inflation)
        return ErrorBudget(
            noise, mean, (samples - mean) * np.sqrt(self.inflation / (len(samples) - 1))
        )

    def excess(self, residual: Array) -> float:
        """Returns the square of the data's `residual`, relative to that of a typical sample.

        It counts mainly the directions in which model error outweighs the noise.
        """
        variances = (self.patterns * self.noise.covariance(self.patterns)).sum(axis=1)
        weights = (1 - 1 / variances) ** 2 / variances
        usual = weights @ (1 + (self.errors @ self.patterns.T).var(axis=0))
        return float(weights @ (self.patterns @ residual) ** 2 / usual) if usual > 0 else 1.0


def add_errors(
    noise: Gaussian, samples: Array, failed: Sequence[int] = (), widening: float = 1.0
) -> ApproximationError:
    """Shifts a noise by the mean of some samples of model error, and widens it by their covariance.

    Args:
        noise: The measurement noise.
        samples: At least two rows of accurate less simple outputs, in the data's units. Columns
            after the data's become `further_errors`.
        failed: The numbers of samples that were left out, to be reported.
        widening: A further factor on the samples' covariance.

    Returns:
        An `ApproximationError`. Invert with its `noise`.
    """
    errors, further = np.hsplit(samples, [noise.layout.size])
    mean = errors.mean(axis=0)
    anomalies = (errors - mean) / np.sqrt(len(errors) - 1)
    ratio = float((mean @ mean + (anomalies**2).sum()) / noise.variance().sum())

    variances, patterns, weighted = ErrorBudget(noise, mean, anomalies).components
    kept = variances > 0
    variances, roots = variances[kept], np.sqrt(variances[kept])[:, None]

    inflation, noise_inflation = _allow_for_sample_size(variances, len(errors))
    inflation *= widening
    scale = np.sqrt(noise_inflation)
    directions, duals = patterns[kept] / roots * scale, weighted[kept] / roots / scale
    ratios = 1 + inflation * variances / noise_inflation
    total = LowRankUpdate(
        noise.scaled(noise_inflation), noise.mean + mean, directions, duals, ratios
    )
    return ApproximationError(
        total, noise, errors, further, list(failed), ratio, inflation, noise_inflation, duals
    )


def _allow_for_sample_size(variances: Array, samples: int) -> tuple[float, float]:
    """Factors f and t on the samples' covariance S and the noise's N, in f S + t N.

    `variances` are the eigenvalues of S relative to N. An inversion leans on the directions in
    which the samples happen to show little error. Let u be the effective number of eigenvalues
    above the threshold t / f, divided by `samples` - 1. The posterior variance is then too small by
    about (1 - u)^2, and f restores that. Where u would pass 1/2, t rises instead, to cover the
    directions that the samples have not seen. Both factors tend to 1 as the samples grow in number.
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
