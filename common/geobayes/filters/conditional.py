"""Updates by conditional expectation, as pure functions of arrays.

    CE:   x_a = x_f + phi(y_obs) - phi(y_f),    phi(y) the regression of x on y
    CEV:  x_a = phi(y_obs) + L_post L_res^-1 (x_f - phi(y_f))

Every choice of a regression is judged on members left out, so that a small ensemble falls back on
the linear update.
"""

import functools
import itertools
import math

import numpy as np
from numpy.polynomial import legendre
from scipy import linalg

from geobayes.arrays import Array, Indices

MAX_DEGREE = 24
MAX_TERMS = 120
_COMPONENTS = (1, 2, 3, 5)  # how many leading components of the data are tried


def conditional_update(
    members: Array, forecasts: Array, observed: Array, *, variance: bool
) -> Array:
    """`forecasts` are the members' data with noise. `variance` adds CEV's rescaling.

    The members have few columns, and the data come with their most telling components first.
    """
    count, centre = len(members), members.mean(axis=0)
    data = np.vstack([forecasts, observed])[:, : max(_COMPONENTS)]
    # Polynomials in the data themselves stall on a skewed law. In their ranks they converge.
    ranks = 2 * (data.argsort(axis=0).argsort(axis=0) + 0.5) / (count + 1) - 1
    fitted = _regress(members - centre, (data - data.mean(axis=0)) / data.std(axis=0), ranks)
    residuals = members - centre - fitted[:-1]
    if variance:
        residuals = _rescale(residuals, ranks)
    return centre + fitted[-1] + residuals


@functools.cache
def multi_indices(variables: int, degree: int) -> Indices:
    """The exponents of every monomial up to this total degree, from the constant upward."""
    return np.array(
        [
            np.bincount(np.array(chosen, int), minlength=variables)
            for total in range(degree + 1)
            for chosen in itertools.combinations_with_replacement(range(variables), total)
        ]
    )


def _regress(targets: Array, data: Array, ranks: Array) -> Array:
    """The best ridge regression's values at each member's data, and last at the observed ones."""
    count = len(targets)
    scale = np.maximum(targets.var(axis=0), 1e-300)
    plain = (targets**2 / scale).sum(axis=1) * (count / (count - 1)) ** 2
    best = np.zeros((count + 1, targets.shape[1]))
    best_error = plain.mean()
    for used, degree in itertools.product(_COMPONENTS, (1, 2, 3, 5, 8, 15, MAX_DEGREE)):
        if used > data.shape[1] or math.comb(used + degree, used) > min(MAX_TERMS, count / 10):
            continue
        table = legendre.legvander(ranks[:, :used], degree) * np.sqrt(2 * np.arange(degree + 1) + 1)
        terms = table[:, np.arange(used), multi_indices(used, degree)[1:]].prod(axis=-1)
        features = np.hstack([data[:, :used], terms])
        features -= features[:-1].mean(axis=0)
        squares, axes = linalg.eigh(features[:-1].T @ features[:-1])
        features = features @ axes
        overlap = features[:-1].T @ targets
        for ridge in (1e-3, 0.1 * count, count):
            fitted = features @ (overlap / (squares + ridge)[:, None])
            leverage = features[:-1] ** 2 @ (1 / (squares + ridge)) + 1 / count
            left_out = ((targets - fitted[:-1]) ** 2 / scale).sum(axis=1) / (1 - leverage) ** 2
            if left_out.mean() < best_error and _is_better(left_out, plain):
                best, best_error = fitted, left_out.mean()
    return best


def _rescale(residuals: Array, ranks: Array) -> Array:
    """Gives the residuals the covariance of those whose data lie near the observed ones.

    That local mean of their squares is a regression which is always positive definite.
    """
    count = len(residuals)
    variances, axes = linalg.eigh(residuals.T @ residuals / count)
    kept = variances > 1e-12 * variances[-1]
    root = axes[:, kept] * np.sqrt(variances[kept])
    size = kept.sum()
    white = residuals @ (axes[:, kept] / np.sqrt(variances[kept]))

    def local(member: int, used: int, neighbours: int) -> Array:
        distance = ((ranks[:-1, :used] - ranks[member, :used]) ** 2).sum(axis=1)
        distance[member : member + 1] = np.inf  # a member is left out of its own estimate
        near = white[np.argpartition(distance, neighbours)[:neighbours]]
        return (near.T @ near + size * np.eye(size)) / (neighbours + size)

    judges = range(min(count, 200))
    plain = (white[judges] ** 2).sum(axis=1)
    best, best_error = np.eye(size), plain.mean()
    for used, power in itertools.product(_COMPONENTS[:3], (0.6, 0.8)):
        if used > ranks.shape[1] or (neighbours := int(count**power)) < 3 * size:
            continue
        spreads = np.array([local(member, used, neighbours) for member in judges])
        surprise = (white[judges] * np.linalg.solve(spreads, white[judges, :, None])[..., 0]).sum(
            axis=1
        )
        errors = surprise + np.linalg.slogdet(spreads)[1]
        if errors.mean() < best_error and _is_better(errors, plain):
            best = local(count, used, neighbours)
            best_error = errors.mean()
    values, vectors = linalg.eigh(best)
    return white @ (vectors * np.sqrt(values)) @ vectors.T @ root.T


def _is_better(errors: Array, plain: Array) -> bool:
    """By two standard errors."""
    gain = plain - errors
    return bool(gain.mean() > 2 * gain.std() / np.sqrt(len(gain)))
