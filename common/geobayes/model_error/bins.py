"""A few hundred values that stand for any number of readings, when their errors are learnt."""

from __future__ import annotations

import heapq
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from geobayes.arrays import Array, Indices
from geobayes.model_error.points import Points

MAX_BINS = 300  # a likelihood costs their cube


@dataclass(frozen=True)
class Bins:
    """Attributes:
    mean: A row of weights on the readings for each bin.
    points: The bins' centres.
    sd: Of the noise of their means.
    members: The readings that are in a bin.
    bin_of: The bin of each of those.
    """

    mean: sparse.csr_array
    points: Points
    sd: Array
    members: Indices
    bin_of: Indices

    @classmethod
    def of(cls, points: Points, sd: Array, chosen: Indices, *, is_white: bool) -> Bins:
        """Of the `chosen` readings. A mean would hide the correlation of noise that is not white.

        Then each bin holds one reading: they are close pairs, from all over the survey.
        """
        groups = list(chosen[:, None])
        if len(chosen) > MAX_BINS:
            groups = _split(points.coordinates(), chosen, MAX_BINS if is_white else MAX_BINS // 2)
            if not is_white:
                groups = list(np.concatenate([group[:2] for group in groups])[:, None])
        members = np.concatenate(groups)
        bin_of = np.repeat(np.arange(len(groups)), [len(group) for group in groups])
        precision = np.bincount(bin_of, sd[members] ** -2.0)
        weights = sd[members] ** -2.0 / precision[bin_of]
        mean = sparse.csr_array((weights, (bin_of, members)), (len(groups), len(sd)))
        centres = points[np.array([group[0] for group in groups])]
        if len(members) > len(groups):
            places = points.places[0] + mean @ (points.places - points.places[0])
            centres = replace(centres, places=places.round(6), times=mean @ points.times)
        return cls(mean, centres, precision**-0.5, members, bin_of)

    def within(self, values: Array) -> Array:
        """The members' values, less the mean of their bins."""
        return values[self.members] - (self.mean @ values)[self.bin_of]


def _split(coordinates: Array, chosen: Indices, count: int) -> list[Indices]:
    """Halves the widest group until there are `count`. Each keeps the readings' order."""

    def entry(group: Indices) -> tuple[float, int, Indices]:
        return -float(np.ptp(coordinates[group], axis=0).max()), int(group[0]), group

    heap = [entry(chosen)]
    while len(heap) < count and heap[0][0] < 0:
        group = heapq.heappop(heap)[2]
        along = coordinates[group, np.ptp(coordinates[group], axis=0).argmax()]
        is_low = along <= (along.min() + along.max()) / 2
        if is_low.all():  # two neighbouring floats
            is_low = along < along.max()
        for half in (group[is_low], group[~is_low]):
            heapq.heappush(heap, entry(half))
    return [group for *_, group in heap]
