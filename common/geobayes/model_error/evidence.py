"""The posterior of a few numbers that set the covariance of Gaussian data.

The numbers z are scaled so that their prior is standard normal. Fisher's scoring finds their mode,
and importance sampling around it gives their posterior and the evidence.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from geobayes.arrays import Array
from geobayes.parallel.streams import Stream

STARTS, SAMPLES = 6, 24  # draws for each number: from which the search begins, and that are weighed
MAX_STEPS = 30
FARTHEST = 6.0  # prior sds
SPREAD = 1.2  # the samples reach past the Gaussian at the mode, so that no weight is huge


@dataclass(frozen=True)
class Evidence:
    """Attributes:
    data: Of mean zero.
    covariance: From z to that of the data, and to the variance of the scatter.
    size: Of z.
    scatter: The sum of squares of further, independent data; and their number.
    """

    data: Array
    covariance: Callable[[Array], tuple[Array, float]]
    size: int
    scatter: tuple[float, float]

    def log_density(self, z: Array) -> float:
        """Of the data and z together, up to a constant."""
        matrix, variance = self.covariance(np.clip(z, -FARTHEST, FARTHEST))
        root = _root(matrix)
        white = linalg.solve_triangular(root, self.data, lower=True, check_finite=False)
        squares, count = self.scatter
        misfit = white @ white + squares / variance + z @ z
        return float(-np.log(root.diagonal()).sum() - (count * np.log(variance) + misfit) / 2)

    @cached_property
    def mode(self) -> tuple[Array, float, Array]:
        """z, its log density, and the precision there."""
        starts = np.vstack([np.zeros(self.size), self._normal("starts", STARTS)])
        heights = [self.log_density(z) for z in starts]
        z, height = starts[np.argmax(heights)], max(heights)
        for _ in range(MAX_STEPS):
            gradient, precision = self._score(z)
            step = np.linalg.solve(precision, gradient)
            if step @ gradient < 0.1:
                break
            step /= max(np.abs(step).max(), 1.0)
            for _ in range(6):
                if (higher := self.log_density(z + step)) > height:
                    break
                step /= 3
            else:
                break
            z, height = z + step, higher
        return z, height, precision

    @cached_property
    def samples(self) -> tuple[Array, Array, float]:
        """Rows of z, their weights, and the log of the evidence up to the same constant."""
        centre, _, precision = self.mode
        root = linalg.cholesky(precision) / SPREAD
        white = self._normal("samples", SAMPLES // 2)
        white = np.vstack([np.zeros(self.size), white, -white])
        points = centre + linalg.solve_triangular(root, white.T).T
        logs = np.array([self.log_density(z) for z in points]) + (white**2).sum(axis=1) / 2
        evidence = special.logsumexp(logs) - np.log(len(logs)) - np.log(root.diagonal()).sum()
        return points.clip(-FARTHEST, FARTHEST), special.softmax(logs), float(evidence)

    def _normal(self, purpose: str, each: int) -> Array:
        count = each * self.size
        return Stream(0).child(purpose).normal([0], slice(0, count * self.size)).reshape(count, -1)

    def _score(self, z: Array) -> tuple[Array, Array]:
        """The gradient of the log density, and its expected curvature."""
        step, (squares, count) = 1e-3, self.scatter
        z = np.clip(z, -FARTHEST, FARTHEST)
        matrix, variance = self.covariance(z)
        inverse = linalg.cho_solve((_root(matrix), True), np.eye(len(matrix)), check_finite=False)
        weighted = inverse @ self.data
        products, slopes, gradient = [], np.zeros(self.size), -z
        for number, moved in enumerate(z + step * np.eye(self.size)):
            other, other_variance = self.covariance(moved)
            change = (other - matrix) / step
            products.append(inverse @ change)
            gradient[number] += (weighted @ change @ weighted - np.trace(products[-1])) / 2
            slopes[number] = np.log(other_variance / variance) / step
        gradient += slopes * (squares / variance - count) / 2
        fisher = np.tensordot(products, products, ([1, 2], [2, 1])) + count * np.outer(
            slopes, slopes
        )
        values, axes = linalg.eigh(fisher / 2)  # round-off may leave it just short of positive
        return gradient, (axes * (1 + values.clip(0))) @ axes.T


def _root(matrix: Array) -> Array:
    """Sharp data make a covariance that is singular but for round-off."""
    lifted = matrix + np.diag(1e-12 * matrix.diagonal())
    return linalg.cholesky(lifted, lower=True, overwrite_a=True, check_finite=False)
