"""The Gauss-Markov-Kalman update, as a pure function of arrays.

    x_a = x_f + K (y_obs - y_f),    K = cov(x, y) cov(y, y)^-1

The data are whitened, so the noise in y has the identity as its covariance.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from geobayes.arrays import Array


@dataclass(frozen=True)
class Update:
    """Holds the SVD of the predicted data's anomalies: left @ diag(singular) @ right."""

    innovations: Array  # y_obs - y_f, a row for each member
    left: Array
    singular: Array
    right: Array

    @classmethod
    def of(cls, residuals: Array, perturbations: Array | None) -> Update:
        """`residuals` are each member's predicted minus observed data, whitened.

        With standard normal `perturbations`, y_f includes a draw of the noise. Without them this
        is the symmetric square-root form, which reaches the same covariance with no draws.
        """
        mean = residuals.mean(axis=0)
        scale = np.sqrt(len(residuals) - 1)
        # Of the transpose, which LAPACK takes without a copy, and faster if data are many.
        anomalies = (residuals - mean).T / scale
        by_datum, singular, by_member = linalg.svd(anomalies, False, lapack_driver="gesvd")
        left, right = by_member.T, by_datum.T
        if perturbations is None:
            # The anomalies then shrink by 1 / sqrt(1 + singular^2).
            share = 1 / (1 + 1 / np.sqrt(1 + singular**2))
            innovations = -mean - scale * (left * singular * share) @ right
        else:
            innovations = -residuals - (perturbations - perturbations.mean(axis=0))
        return cls(innovations, left, singular, right)

    def apply(self, ensemble: Array, taper: Array | None = None) -> Array:
        """The updated members. `taper` scales the gain, from each datum to each column."""
        anomalies = (ensemble - ensemble.mean(axis=0)) / np.sqrt(len(ensemble) - 1)
        weighted = (self.singular / (1 + self.singular**2))[:, None] * (self.left.T @ anomalies)
        if taper is None:
            return ensemble + (self.innovations @ self.right.T) @ weighted
        return ensemble + self.innovations @ (taper * (self.right.T @ weighted))

    def exposure(self, taper: Array | None) -> Array | float:
        """How many degrees of freedom the update spends on each column."""
        leverage = (self.singular**2 / (1 + self.singular**2)) @ self.right**2  # of each datum
        return leverage.sum() if taper is None else leverage @ taper


def inflate(ensemble: Array, factor: Array | float) -> Array:
    mean = ensemble.mean(axis=0)
    return mean + (ensemble - mean) * factor


def honest_inflation(bystanders: Array) -> float:
    """The factor that makes the spread of these updated columns equal to their error.

    They began as standard normal values that no datum depends on. Chance correlations have moved
    their mean and shrunk their spread, as they do to every other column.
    """
    error = 1 + np.mean(bystanders.mean(axis=0) ** 2)
    return float(np.clip(np.sqrt(error / bystanders.var(axis=0, ddof=1).mean()), 1.0, 2.0))


def gaspari_cohn(distance: Array, radius: float) -> Array:
    """A bell that falls from 1 at distance 0 to 0 at `radius` (Gaspari and Cohn 1999)."""
    r = np.minimum(2 * distance / radius, 2.0)
    near = 1 + r**2 * (-5 / 3 + r * (5 / 8 + r * (1 / 2 - r / 4)))
    far = (2 - r) ** 4 * (r**2 + 2 * r - 1 / 2) / (12 * np.maximum(r, 1.0))
    return np.where(r < 1, near, far)
