"""The derivatives of a series at every site, from the series of a load at each site.

K and M are symmetric, so each adjoint is a combination of those series: reciprocity. One run for
a site then serves all its times, and all sources.
"""

import numpy as np
from scipy import linalg, sparse

from aquifer_inverse.step_response import Series
from geobayes.arrays import Array, Indices

_CACHE_ENTRIES = 100_000  # of the arrays that one pass over a few cells works on


def time_patterns(weights: sparse.csr_array, terms: int) -> Array:
    """Orthonormal rows that span the data's weights on the terms: no more than there are times.

    `weights` has a column for each term and site, and each datum reads one site.
    """
    on_terms = weights @ sparse.kron(
        sparse.eye_array(terms), np.ones((weights.shape[1] // terms, 1))
    )
    _, sizes, patterns = linalg.svd(on_terms.toarray(), full_matrices=False)
    return patterns[sizes > 1e-14 * sizes.max(initial=0.0)]


def adjoint_shares(series: Series, patterns: Array) -> Array:
    """[j, m, p]: the share of a site's vector m in adjoint j, for pattern p on its terms.

    It is the adjoint recurrence, run on Chebyshev coefficients in place of vectors.
    """
    terms = series.terms
    times_w = (np.eye(terms, k=1) + np.eye(terms, k=-1)) / 2
    times_w[0] *= 2

    def mass(coefficients: Array) -> Array:
        return (coefficients @ times_w + coefficients) / (2 * series.shift)

    weights = patterns.T[:, :, None] * np.eye(terms)[0]
    return series.expand_transpose(lambda loads: loads, mass, weights).swapaxes(1, 2)


def cell_gradients(loads: Array, shares: Array, vectors: Array, cell_dofs: Indices) -> Array:
    """The product of each cell's loads with each adjoint, which is never formed.

    `loads` go by cell, its dof and term; the sites' `vectors` by dof, term and site; and the
    result by cell, pattern and site.
    """
    (cells, dofs, terms), patterns, sites = loads.shape, shares.shape[2], vectors.shape[2]
    gradients, flat_shares = np.empty((cells, patterns, sites)), shares.reshape(terms, -1)
    step = max(_CACHE_ENTRIES // (dofs * terms * (patterns + sites)), 1)
    for first in range(0, cells, step):
        few = slice(first, first + step)
        mixed = (loads[few].reshape(-1, terms) @ flat_shares).reshape(-1, dofs * terms, patterns)
        at_cells = vectors.take(cell_dofs[few], axis=0).reshape(-1, dofs * terms, sites)
        np.matmul(mixed.mT, at_cells, out=gradients[few])
    return gradients
