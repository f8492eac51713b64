"""Noise that is correlated in space or time, without a dense covariance."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse, spatial
from scipy.sparse.linalg import spsolve_triangular

from geobayes.arrays import Array, Indices
from geobayes.errors import InputError
from geobayes.gaussian import Diagonal, Gaussian, SparseForm
from geobayes.parallel.streams import Stream

NEIGHBOURS = 24  # earlier readings that each one is conditioned on; the cost grows as their cube


class Correlated(Gaussian):
    """Gaussian noise with correlation exp(-distance - lag) within a series, and none between.

    Each reading is conditioned on up to 24 near ones that come before it (Vecchia 1988), so no
    dense matrix is formed. That is exact for readings in order along one axis, and close otherwise.

    Args:
        white: The mean and the sd of each reading, whole on every rank.
        places: A row of coordinates for each reading, divided by the correlation length.
        times: The time of each reading, divided by the correlation time.
        series: The number of each reading's series, counted from 0.

    Raises:
        InputError: If two readings of a series share a place and a time.
    """

    def __init__(self, white: Diagonal, places: Array, times: Array, series: Indices) -> None:
        self.layout = white.layout
        self.mean = white.mean
        self._sd = white.sd()
        entries = []
        by_series = np.argsort(series, kind="stable")
        for members in np.split(by_series, np.cumsum(np.bincount(series))[:-1]):
            rows, columns, weights = _inverse_root(places[members], times[members])
            entries.append((weights / self._sd[members[columns]], members[rows], members[columns]))
        weights, rows, columns = map(np.concatenate, zip(*entries, strict=True))
        where = rows.astype(np.intc), columns.astype(np.intc)  # SuperLU takes no other indices
        self._whitener = sparse.csr_array((weights, where), (len(series),) * 2)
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

    def sparse_form(self) -> SparseForm:
        return SparseForm.whitened_by(self._whitener)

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
        nearest = np.arange(1, min(count, 6 * NEIGHBOURS) + 1)  # spares, as many come later
        _, near = spatial.KDTree(points).query(points, k=nearest)
        earlier_first = np.argsort(near >= index, axis=1, kind="stable")
        near = np.take_along_axis(near, earlier_first[:, :NEIGHBOURS], axis=1)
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
