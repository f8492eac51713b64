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
    """The MAP for each alpha, in rising order. Both kinds of tempering share it."""

    alphas: Array
    results: list[Laplace]  # with the prior to the power alpha
    misfits: Array  # the length of the whitened residual
    prior_norms: Array
    data_size: int

    def with_tempered_prior(self, index: int) -> Gaussian:
        return self.results[index].gaussian

    def with_tempered_likelihood(self, index: int) -> Gaussian:
        return self.results[index].gaussian.scaled(self.alphas[index])

    @property
    def curvature(self) -> Array:
        """Of the L-curve, ln(prior norm) against ln(misfit). It is positive in the corner.

        At a minimum d(misfit^2) = -alpha d(norm^2), which gives the tangent without differences.
        """
        angle = np.arctan2(self.alphas * self.prior_norms**2, self.misfits**2)
        steps = np.hypot(
            *np.gradient(np.log(np.maximum([self.misfits, self.prior_norms], 1e-300)), axis=1)
        )
        return np.gradient(angle) / np.maximum(steps, 1e-12)

    @property
    def corner(self) -> float | None:
        """The alpha of the greatest curvature; None if that is at an end, or not positive."""
        index = int(self.curvature.argmax())
        return (
            float(self.alphas[index])
            if 0 < index < len(self.alphas) - 1 and self.curvature[index] > 0
            else None
        )

    @property
    def discrepancy(self) -> float | None:
        """The alpha at which the misfit is that of noise alone (Morozov), if in the sweep."""
        target = np.sqrt(self.data_size)
        if not self.misfits[0] <= target <= self.misfits[-1]:
            return None
        return float(
            np.exp(np.interp(target, np.maximum.accumulate(self.misfits), np.log(self.alphas)))
        )


def temper(
    posterior: Posterior, alphas: Sequence[float], groups: Groups | None = None, **options: Any
) -> Sweep:
    """Solves from the largest alpha down, each from the last MAP. `options` go to `laplace`."""
    groups = groups or Groups.single(posterior.prior.layout.comm)
    rising = np.sort(np.array(alphas, float))
    results = []
    start = None
    for alpha in rising[::-1]:
        tempered = replace(posterior, prior_weight=alpha * posterior.prior_weight)
        results.append(laplace(tempered, groups, start=start, **options))
        start = results[-1].gaussian.mean
    results.reverse()
    misfits = [posterior.likelihood_weight * posterior.misfit(r.predicted) for r in results]
    norms = [posterior.prior_weight * posterior.prior_distance(r.gaussian.mean) for r in results]
    return Sweep(rising, results, np.sqrt(misfits), np.sqrt(norms), len(posterior.data))
