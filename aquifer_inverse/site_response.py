"""From loads on each term of a series to that series' values at the sites, and back."""

from functools import cached_property

import numpy as np
from scipy import sparse

from aquifer_inverse.flow import Expansion, Flow, stacked
from geobayes.arrays import Array

# Up to this many, a product with the sites' own responses costs less than a series of solves.
FEW_SITES = 24


class BySolves:
    """Loads go by term, row and dof. Values at the sites go by row, term and site."""

    def __init__(self, flow: Flow, expansion: Expansion, sites: sparse.csr_array) -> None:
        self.series = expansion.series
        self._solve = flow.solver(expansion.factor)
        self._mass = flow.mass
        self._sites = sites

    def apply(self, loads: Array) -> Array:
        """This rank's share of the values."""
        vectors = self.series.expand(self._solve, self._mass, loads)[0]
        return (stacked(vectors.swapaxes(0, 1)) @ self._sites.T).reshape(
            loads.shape[1], len(loads), -1
        )

    def transpose(self, weights: Array) -> Array:
        on_dofs = (stacked(weights) @ self._sites).reshape(*weights.shape[:2], -1)
        return self.series.expand_transpose(self._solve, self._mass, on_dofs.swapaxes(0, 1))


class ByReciprocity(BySolves):
    """K and M are symmetric, so every adjoint combines the series of a load at each site."""

    @cached_property
    def _basis(self) -> Array:
        """Those series' vectors, by term and then site."""
        return stacked(self.series.expand(self._solve, self._mass, self._sites.toarray()[None])[0])

    @cached_property
    def _combinations(self) -> Array:
        """[j, i, m]: the share of a site's vector m in adjoint j, for a weight on term i.

        It is the adjoint recurrence, run on Chebyshev coefficients in place of vectors.
        """
        terms = self.series.terms
        times_w = (np.eye(terms, k=1) + np.eye(terms, k=-1)) / 2
        times_w[0] *= 2

        def mass(coefficients: Array) -> Array:
            return (coefficients @ times_w + coefficients) / (2 * self.series.shift)

        unit_weights = np.eye(terms)[:, :, None] * np.eye(terms)[0]
        return self.series.expand_transpose(lambda loads: loads, mass, unit_weights)

    def apply(self, loads: Array) -> Array:
        overlaps = (stacked(loads) @ self._basis.T).reshape(*loads.shape[:2], len(loads), -1)
        return np.tensordot(self._combinations, overlaps, ([0, 2], [0, 2])).swapaxes(0, 1)

    def transpose(self, weights: Array) -> Array:
        shares = np.tensordot(self._combinations, weights, (1, 1)).swapaxes(1, 2)
        return (shares.reshape(-1, len(self._basis)) @ self._basis).reshape(*shares.shape[:2], -1)


def site_response(flow: Flow, expansion: Expansion, sites: sparse.csr_array) -> BySolves:
    return (ByReciprocity if sites.shape[0] <= FEW_SITES else BySolves)(flow, expansion, sites)
