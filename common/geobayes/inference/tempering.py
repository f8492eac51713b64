"""Tempering: a weight alpha on the prior, or 1 / alpha on the likelihood; and the L-curve."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from geobayes.arrays import Array
from geobayes.gaussian import Gaussian
from geobayes.inference.laplace import Laplace, laplace
from geobayes.parallel.groups import Groups
from geobayes.posterior import Posterior


@dataclass(frozen=True)
class Sweep:
    """The result of `temper`: the MAP for each weight alpha.

    The prior to the power alpha and the likelihood to the power 1 / alpha have the same MAP.

    Attributes:
        alphas: The weights, rising.
        results: A `Laplace` for each, with the prior to the power alpha.
        misfits: For each, the length of the whitened residual.
        prior_norms: For each, the MAP's distance from the prior's mean, in the prior's norm.
        data_size: The number of data.
    """

    alphas: Array
    results: list[Laplace]
    misfits: Array
    prior_norms: Array
    data_size: int

    def with_tempered_prior(self, index: int) -> Gaussian:
        """Returns the posterior with the prior to the power `alphas[index]`."""
        return self.results[index].law

    def with_tempered_likelihood(self, index: int) -> Gaussian:
        """Returns the posterior with the likelihood to the power 1 / `alphas[index]`."""
        return self.results[index].law.scaled(self.alphas[index])

    @property
    def curvature(self) -> Array:
        """For each alpha, that of the L-curve: ln(prior norm) against ln(misfit) (Hansen 1992).

        It is positive in the corner. At a MAP, d(misfit^2) = -alpha d(norm^2), which gives the
        tangent without differences.
        """
        angle = np.arctan2(self.alphas * self.prior_norms**2, self.misfits**2)
        curve = np.log(np.maximum([self.misfits, self.prior_norms], 1e-300))
        steps = np.hypot(*np.gradient(curve, axis=1))
        return np.gradient(angle) / np.maximum(steps, 1e-12)

    @property
    def corner(self) -> float | None:
        """The alpha of the greatest curvature; None if that is at an end, or not positive."""
        index = int(self.curvature.argmax())
        is_corner = 0 < index < len(self.alphas) - 1 and self.curvature[index] > 0
        return float(self.alphas[index]) if is_corner else None

    @property
    def discrepancy(self) -> float | None:
        """The alpha at which the misfit is that of noise alone; None if outside the sweep."""
        target = np.sqrt(self.data_size)
        if not self.misfits[0] <= target <= self.misfits[-1]:
            return None
        rising = np.maximum.accumulate(self.misfits)
        return float(np.exp(np.interp(target, rising, np.log(self.alphas))))


def temper(
    posterior: Posterior, alphas: Sequence[float], groups: Groups | None = None, **options: Any
) -> Sweep:
    """Finds the MAP for many weights on the prior, from the largest down, each from the last MAP.

    Args:
        posterior: The problem.
        alphas: The weights, above zero. Each multiplies the posterior's own `prior_weight`.
        groups: As for `laplace`.
        options: Keywords for `laplace`, other than `start`.

    Returns:
        A `Sweep`.
    """
    groups = groups or Groups.single(posterior.prior.layout.comm)
    rising = np.sort(np.array(alphas, float))
    results = []
    start = None
    for alpha in rising[::-1]:
        tempered = replace(posterior, prior_weight=alpha * posterior.prior_weight)
        results.append(laplace(tempered, groups, start=start, **options))
        start = results[-1].law.mean
        if hessian := results[-1].hessian:
            hessian.release()
    results.reverse()
    misfits = [posterior.likelihood_weight * posterior.misfit(r.fitted) for r in results]
    norms = [posterior.prior_weight * posterior.prior_distance(r.law.mean) for r in results]
    return Sweep(rising, results, np.sqrt(misfits), np.sqrt(norms), len(posterior.data))
