"""Time, without time steps.

A load f that is switched on in M u' + K u = f gives, a lag t later, u = g(M^-1 K) M^-1 f with
g(z) = (1 - exp(-t z)) / z. For a shift s, (s + z) g(z) is a smooth function of
w = (s - z) / (s + z) on [-1, 1], so a short Chebyshev series gives it:

    u(t) = sum_j c_j(s t) v_j,    v_j = T_j(W) A^-1 f,    A = K + s M,    W = 2 s A^-1 M - I

One factorisation of A, and a solve for each term, serve every lag within a factor of some 200. The
c_j do not depend on K or M, so the transposed recurrence is an exact adjoint.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy import fft, sparse

from geobayes.arrays import Array

if TYPE_CHECKING:
    from scipy.interpolate import BSpline

TOLERANCE = 1e-5  # of the series, relative to the response
WIDEST_RATIO = 200.0  # of lags that share a shift; past it, another factorisation costs less

type Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Series:
    """The series for lags in (shortest, longest]. Shift 0 is the steady state: an endless lag."""

    shift: float
    terms: int
    shortest: float
    longest: float

    def coefficients(self, lags: Array, sizes: Array, *, integrated: bool = False) -> Array:
        """For each row of lags, the c_j summed over steps of these `sizes`.

        A lag out of range adds nothing. `integrated` is over time.
        """
        ours = (lags > self.shortest) & (lags <= self.longest)
        if self.shift == 0 or not ours.any():
            return np.outer(ours @ sizes, np.ones(self.terms))
        # The c_j are splines. Summing the four pieces at each lag first saves a factor of `terms`.
        (row, step), table = np.nonzero(ours), _table(integrated)
        pieces = table.design_matrix(np.log(self.shift * lags[ours]), table.t, 3, extrapolate=True)
        shares = sizes[step] * (lags[ours] if integrated else 1.0)
        summing = sparse.csr_array((shares, (row, np.arange(len(row)))), (len(lags), len(row)))
        return (summing @ pieces) @ table.c[:, : self.terms]

    def expand(self, solve: Operator, mass: Operator, loads: Array) -> Array:
        """The vectors v_j, from the solutions y_j = A^-1 (M v_(j-1) + loads[j]).

        loads[0] is f. Later ones, if any, are perturbations. Arrays go by term, then by source.
        `solve` may overwrite what it is given.
        """
        vectors = np.empty((self.terms, *loads.shape[1:]))
        vectors[0] = solve(loads[0])
        for j in range(1, self.terms):
            right = mass(vectors[j - 1])
            solved = solve(right + loads[j] if j < len(loads) else right)
            turned = 2 * self.shift * solved - vectors[j - 1]  # W v_(j-1)
            vectors[j] = turned if j == 1 else 2 * turned - vectors[j - 2]
        return vectors

    def solutions(self, vectors: Array) -> Array:
        """The y_j that `expand` made these vectors from."""
        solved = vectors.copy()
        solved[2:] = (vectors[2:] + vectors[:-2]) / 2
        solved[1:] = (solved[1:] + vectors[:-1]) / (2 * self.shift)
        return solved

    def expand_transpose(self, solve: Operator, mass: Operator, weights: Array) -> Array:
        """The transpose of `expand`: it turns weights on the vectors into weights on the loads."""
        for j in range(self.terms - 1, 0, -1):
            turned = weights[j] if j == 1 else 2 * weights[j]
            adjoint = solve(2 * self.shift * turned)
            weights[j - 1] += mass(adjoint) - turned
            if j > 1:
                weights[j - 2] -= weights[j]
            weights[j] = adjoint
        weights[0] = solve(weights[0])
        return weights


def cover(lags: Array) -> list[Series]:
    """Few series that together serve all these lags. Those at or below zero need none."""
    series = [Series(0.0, 1, np.finfo(float).max, np.inf)] if np.isposinf(lags).any() else []
    left = np.unique(lags[(lags > 0) & np.isfinite(lags)])
    below = 0.0
    grid, terms = _terms_needed()
    while len(left):
        span = left[-1] / left[0]
        ratio = span ** (1 / max(np.ceil(np.log(span) / np.log(WIDEST_RATIO)), 1)) * (1 + 1e-9)
        ours, left = np.split(left, [np.searchsorted(left, left[0] * ratio, side="right")])
        at_longest = np.interp(grid + np.log(ours[-1] / ours[0]), grid, terms, right=np.inf)
        cost = np.maximum(terms, at_longest)
        series.append(
            Series(np.exp(grid[cost.argmin()]) / ours[0], int(np.ceil(cost.min())), below, ours[-1])
        )
        below = ours[-1]
    return series


_GRID = np.linspace(np.log(0.1), np.log(400.0), 200)  # of ln(shift * lag)


def _chebyshev(integrated: bool) -> Array:
    """Every coefficient, for each product of shift and lag on the grid."""
    w = np.cos(np.pi * (np.arange(256) + 0.5) / 256)
    z, lag = (1 - w) / (1 + w), np.exp(_GRID)[:, None]  # both in units of the shift
    response = -np.expm1(-lag * z) / z
    if integrated:  # over the lag, and divided by it
        response = (1 - response / lag) / z
    coefficients = fft.dct((1 + z) * response) / len(w)
    coefficients[:, 0] /= 2
    return coefficients


@functools.cache
def _table(integrated: bool) -> BSpline:
    from scipy import interpolate  # slow to import, and a steady case has no use for it

    return interpolate.make_interp_spline(_GRID, _chebyshev(integrated))


@functools.cache
def _terms_needed() -> tuple[Array, Array]:
    coefficients = _chebyshev(False)
    tails = np.cumsum(np.abs(coefficients[:, ::-1]), axis=1)[:, ::-1]
    return _GRID, (tails > TOLERANCE * coefficients[:, :1]).sum(axis=1).astype(float)
