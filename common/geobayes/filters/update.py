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
        mean, scale = residuals.mean(axis=0), np.sqrt(len(residuals) - 1)
        left, singular, right = linalg.svd((residuals - mean) / scale, full_matrices=False, lapack_driver="gesvd")
        if perturbations is None:
            # The anomalies then shrink by 1 / sqrt(1 + singular^2).
            share = 1 / (1 + 1 / np.sqrt(1 + singular**2))
            innovations = -mean - scale * (left * singular * share) @ right
        else:
            innovations = -residuals - (perturbations - perturbations.mean(axis=0))
        return cls(innovations, left, singular, right)

    def apply(self, ensemble: Array, taper: Array | None = None, inflation: float | None = None) -> Array:
        """The updated members. `taper` scales the gain, from each datum to each column.

        `inflation` multiplies the updated anomalies. None makes up for the ensemble's size.
        """
        count = len(ensemble)
        anomalies = (ensemble - ensemble.mean(axis=0)) / np.sqrt(count - 1)
        weighted = (self.singular / (1 + self.singular**2))[:, None] * (self.left.T @ anomalies)
        if taper is None:
            updated = ensemble + (self.innovations @ self.right.T) @ weighted
        else:
            updated = ensemble + self.innovations @ (taper * (self.right.T @ weighted))
        mean = updated.mean(axis=0)
        return mean + (updated - mean) * (inflation or self._sampling_inflation(taper))

    def _sampling_inflation(self, taper: Array | None) -> Array:
        """A regression that spends a share u of the members' freedom shrinks their spread by 1 - u,
        through chance correlations alone, and raises its own error by 1 / (1 - u), in variance.
        """
        leverage = (self.singular**2 / (1 + self.singular**2)) @ self.right**2  # of each datum
        spent = leverage.sum() if taper is None else leverage @ taper
        return 1 / (1 - np.minimum(spent / (len(self.innovations) - 1), 0.5))


def gaspari_cohn(distance: Array, radius: float) -> Array:
    """A bell that falls from 1 at distance 0 to 0 at `radius` (Gaspari and Cohn 1999)."""
    r = np.minimum(2 * distance / radius, 2.0)
    near = 1 + r**2 * (-5 / 3 + r * (5 / 8 + r * (1 / 2 - r / 4)))
    far = (2 - r) ** 4 * (r**2 + 2 * r - 1 / 2) / (12 * np.maximum(r, 1.0))
    return np.where(r < 1, near, far)
