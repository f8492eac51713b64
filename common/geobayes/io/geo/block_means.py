"""The means of blocks of a raster's pixels, with their errors."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from geobayes.arrays import Array, Indices, Mask

WILD = 5.0  # in sds. Gaussian noise goes so far at under one pixel in a million
SD_PER_MAD = 1.4826  # a Gaussian's sd, over its median absolute deviation
LEAST_BENDS = 30  # fewer say nothing of the noise


def is_wild(values: Array, sd: Array | float) -> Mask:
    """Whether each pixel lies far from the median of those around it.

    Far is measured by their scatter, so that a steep slope is not wild; and by the pixel's `sd`.

    Args:
        values: Along a line, or by row and column. NaN is no value.
        sd: Of each, in the same unit; 0 if it is not known.
    """
    reach, has_value = 2 if values.ndim == 1 else 1, ~np.isnan(values)
    padded = np.pad(values, reach, constant_values=np.nan)
    windows = sliding_window_view(padded, (2 * reach + 1,) * values.ndim)
    wild = np.zeros(values.shape, bool)
    if has_value.any():
        around = windows[has_value].reshape(has_value.sum(), -1)
        own, median = around[:, around.shape[1] // 2], _medians(around)
        scatter = SD_PER_MAD * _medians(np.abs(around - median[:, None]))
        # So few neighbours may agree by chance, so they count as no closer than is usual.
        least = np.maximum(np.broadcast_to(sd, values.shape)[has_value], np.median(scatter))
        wild[has_value] = np.abs(own - median) > WILD * np.maximum(scatter, least)
    return wild


def independent_share(values: Array, sd: Array, positions: Array | None = None) -> float:
    """How much of the pixels' stated variance is seen to change from one to the next: 0 to 1.

    Only that part is known to average out. It shows in how far each pixel lies from the line
    between its two neighbours. This is the upper end of its 95 % interval, so that errors which
    are independent count as such.

    Args:
        values: Along a line, or by row and column. NaN is no value.
        sd: Of each, in the same unit.
        positions: Along a line: rising, in any unit. By default, they are evenly spaced.
    """
    ahead: Array | float = 0.5
    if positions is not None:
        ahead = np.diff(positions)[:-1] / np.maximum(positions[2:] - positions[:-2], 1e-9)
    found = []
    for v, s in [(values, sd), (values.T, sd.T)][: values.ndim]:
        bends = v[1:-1] - (1 - ahead) * v[:-2] - ahead * v[2:]
        bends /= np.sqrt(s[1:-1] ** 2 + ((1 - ahead) * s[:-2]) ** 2 + (ahead * s[2:]) ** 2)
        found.append(np.abs(bends[~np.isnan(bends)]))
    sizes = np.concatenate(found)
    if len(sizes) < LEAST_BENDS:
        return 0.0
    # A median passes over shear margins. Its square has a relative sd of 3 / sqrt(count).
    return min(float((SD_PER_MAD * np.median(sizes)) ** 2 * (1 + 6 / np.sqrt(len(sizes)))), 1.0)


def _medians(rows: Array) -> Array:
    """As `np.nanmedian` along rows, which is many times slower."""
    ordered, each = np.sort(rows, axis=1), np.arange(len(rows))  # NaN goes last
    count = np.count_nonzero(rows == rows, axis=1)
    return (ordered[each, (count - 1) // 2] + ordered[each, count // 2]) / 2


@dataclass(frozen=True)
class Blocks:
    """Pixels in blocks. Make them with `Blocks.of`.

    Attributes:
        block: The number of each pixel's block.
        shares: Each pixel's share of its block. They are equal in a block where none counts.
        counts: How many pixels count in each block.
    """

    block: Indices
    shares: Array
    counts: Indices

    @classmethod
    def of(cls, labels: Indices, weights: Array) -> Blocks:
        """From a label for each pixel, of 0 or more; and its weight, which may be 0."""
        block = (np.cumsum(np.bincount(labels) > 0) - 1)[labels]
        counts = np.bincount(block, weights > 0).astype(int)
        weights = np.where(counts[block] > 0, weights, 1.0)
        return cls(block, weights / np.bincount(block, weights)[block], counts)

    def centroids(self, places: Array | Indices) -> Array:
        """From a row of coordinates for each pixel. A mean is a linear field's value there."""
        return np.column_stack([self._sums(self.shares * axis) for axis in places.T])

    def means(self, values: Array) -> Array:
        """NaN for a block in which no pixel counts."""
        return np.where(self.counts > 0, self._sums(self.shares * values), np.nan)

    def sds(self, sd: Array, independent: float) -> Array:
        """Of each mean, from each pixel's. But for that share of its variance, a block's is one."""
        common, own = self.means(sd) ** 2, self._sums((self.shares * sd) ** 2)
        return np.sqrt((1 - independent) * common + independent * own)

    def correlated_sds(self, sd: Array, length: float, dimension: int) -> Array:
        """The error to give each mean, from that of each pixel.

        Errors are correlated as exp(-distance / length), among the pixels and again among the
        means. But neighbouring means are really more alike than that. So their sd is the one
        with which many blocks together have the error that their pixels have. It is up to a third
        over the error of one mean alone.

        Args:
            sd: Of each pixel.
            length: In pixels, above 0.
            dimension: 1 for pixels along a line, and 2 on a map.
        """
        counts, which = np.unique(self.counts.clip(1), return_inverse=True)
        of_blocks = [_sum_of_correlations(length / n ** (1 / dimension), dimension) for n in counts]
        gain = _sum_of_correlations(length, dimension) / np.array(of_blocks)
        return np.minimum(np.sqrt(gain[which]) * self.sds(sd, 1.0), self.sds(sd, 0.0))

    def _sums(self, values: Array) -> Array:
        return np.bincount(self.block, np.where(self.shares > 0, values, 0.0))


def _sum_of_correlations(length: float, dimension: int) -> float:
    """Of one point of an endless grid with all its points. The `length` is in its steps."""
    if length > 4:  # then the integral is within 1 % of the sum
        return 2 * length if dimension == 1 else 2 * np.pi * length**2
    distances = np.linalg.norm(np.indices((81,) * dimension) - 40, axis=0)
    return float(np.exp(-distances / length).sum())
