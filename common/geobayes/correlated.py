"""Noise that is correlated in space or time, without a dense covariance."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.linalg import spsolve_triangular

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.gaussian import Diagonal, Gaussian
from geobayes.parallel.streams import Stream

NEIGHBOURS = 24


class Correlated(Gaussian):
    """Correlation exp(-distance - lag) within each series, and none between series.

    `places` and `times` are in units of the correlation length and time. Each value is conditioned
    on its nearest predecessors (Vecchia). That is exact along one axis, and close otherwise.
    """

    def __init__(self, white: Diagonal, places: Array, times: Array, series: Indices) -> None:
        self.layout = white.layout
        self.mean = white.mean
        self._sd = white.sd()
        entries = []
        for members in np.split(
            np.argsort(series, kind="stable"), np.cumsum(np.bincount(series))[:-1]
        ):
            rows, columns, weights = _inverse_root(places[members], times[members])
            entries.append((weights / self._sd[members[columns]], members[rows], members[columns]))
        weights, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        self._whitener = sparse.csr_array((weights, (rows, columns)), (len(series),) * 2)
        self._whitener.eliminate_zeros()

    def whiten(self, block: Array) -> Array:
        return block @ self._whitener.T

    def precision(self, block: Array) -> Array:
        return self.whiten(block) @ self._whitener

    def covariance(self, block: Array) -> Array:
        return self._colour(spsolve_triangular(self._whitener.T, block.T, lower=False).T)

    def variance(self) -> Array:
        return self._sd**2

    def deviations(self, stream: Stream, members: Sequence[int]) -> Array:
        return self._colour(stream.normal(members, slice(0, self.layout.size)))

    def _colour(self, white: Array) -> Array:
        return spsolve_triangular(self._whitener, white.T, lower=True).T


def _inverse_root(places: Array, times: Array) -> tuple[Indices, Indices, Array]:
    """The entries of the lower-triangular W that whitens one series of unit variance."""
    count, points = len(times), np.column_stack([places, times])
    if len(np.unique(points, axis=0)) < count:
        raise InputError(
            "two readings share a place and a time, so their correlated noise is one and the "
            "same. Keep one."
        )
    index = np.arange(count)[:, None]
    varies = np.ptp(points, axis=0) > 0
    if varies.sum() <= 1 and (np.diff(points, axis=0) >= 0).all():
        before = index - 1  # along a line the last value says all
    else:
        near = spatial.KDTree(points).query(points, k=np.arange(1, min(count, 6 * NEIGHBOURS) + 1))[
            1
        ]
        near = np.take_along_axis(near, np.argsort(near >= index, axis=1, kind="stable"), axis=1)[
            :, :NEIGHBOURS
        ]
        before = np.where(near < index, near, -1)
    chosen = np.hstack([before, index])
    weights = np.empty(chosen.shape)
    for first in range(0, count, 2000):
        block = chosen[first : first + 2000]
        apart = np.linalg.norm(places[block][:, :, None] - places[block][:, None], axis=-1)
        correlation = np.exp(-apart - np.abs(times[block][:, :, None] - times[block][:, None]))
        identity = np.eye(block.shape[1])
        is_real = (block >= 0)[:, :, None] & (block >= 0)[:, None]
        last = np.linalg.solve(np.where(is_real, correlation, identity), identity[-1])
        weights[first : first + 2000] = last / np.sqrt(last[:, -1:])
    rows = np.broadcast_to(index, chosen.shape)
    return rows[chosen >= 0], chosen[chosen >= 0], weights[chosen >= 0]
