"""Predictions with their uncertainty, and the sensors that would narrow them most."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from geobayes.arrays import Array, Indices
from geobayes.filters.ensemble import Ensemble
from geobayes.gaussian import Gaussian
from geobayes.inference.error_covariance import ApproximationError
from geobayes.inference.hessian import BLOCK
from geobayes.model import Model
from geobayes.parallel.groups import Groups
from geobayes.parallel.streams import Stream
from geobayes.posterior import Posterior

LEVELS = (0.05, 0.5, 0.95)


@dataclass(frozen=True)
class Forecast:
    quantiles: Array  # a row for each of LEVELS
    covariance: Array

    def sd_after(self, targets: Indices, sensor: Indices, sigma: Array) -> Array:
        """The targets' sds once the outputs `sensor` are read too, with this independent noise."""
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
    """Of the outputs that `model` gives after the data.

    With model error they are wrong too, and in step with the data. So the residual tells of their
    error: q = Q(m) + mean error + K (data - F(m) - its mean error) + a rest, with K by regression.
    """
    count = len(posterior.data)
    extra = model.data_size - len(posterior.data)
    gain = np.zeros((extra, count))
    shift = np.zeros(extra)
    rest = np.zeros((extra, extra))
    if error is not None:
        shift = error.further_errors.mean(axis=0)
        scaled = (error.further_errors - shift) * error.inflation / (len(error.errors) - 1)
        cross = scaled.T @ (error.errors - error.errors.mean(axis=0))
        gain = error.noise.precision(cross)
        rest = scaled.T @ error.further_errors - gain @ cross.T
    weights = np.hstack([-gain, np.eye(extra)])
    offset = shift + gain @ (posterior.data - posterior.noise.mean)

    if isinstance(law, Ensemble):
        values = law.map(model) @ weights.T + offset
        variances, axes = linalg.eigh(rest)
        root = (axes * np.sqrt(np.maximum(variances, 0.0))) @ axes.T
        covariance = np.cov(values.T).reshape(extra, extra) + rest
        values += stream.normal(range(extra), slice(0, len(values))).T @ root
        return Forecast(np.quantile(values, LEVELS, axis=0, method="weibull"), covariance)
    linearization = groups.attempt(lambda: model.linearize(law.mean))
    slopes = groups.deal(extra, lambda rows: linearization.vjp(weights[rows]), batch=BLOCK)
    covariance = law.layout.inner(slopes, law.covariance(slopes)) + rest
    sd = np.sqrt(np.maximum(np.diag(covariance), 0.0))
    return Forecast(
        weights @ linearization.value + offset + np.outer(special.ndtri(LEVELS), sd), covariance
    )
