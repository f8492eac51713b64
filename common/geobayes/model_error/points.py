"""Where and when a model's outputs are read, which says whose errors are alike."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from geobayes.arrays import Array, Indices, Mask
from geobayes.correlated import Correlated
from geobayes.gaussian import Diagonal, Gaussian

UNREAD = -1  # the kind of an output that no reading resembles, such as a flux
AROUND = 6  # the neighbours that show how steep a signal is


def labels(*columns: NDArray) -> Indices:
    """A number from 0 for each distinct row."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1]


def rms(values: Array) -> float:
    return float(np.sqrt(np.mean(np.square(values)))) if np.size(values) else 0.0


@dataclass(frozen=True)
class Points:
    """Each array has an entry for each output. The readings come first, in order of time.

    Attributes:
        kind: Outputs of one quantity in one test share a number.
        places: In m.
        times: In the application's unit; zeros in a steady case.
        rank_in_nest: 0 at a place's first site, 1 at a second piezometer there, and so on.
        is_level: Whether the output is measured from a datum, as a head is.
        sources: The place of the one well that the output responds to, if there are several such
            tests; and otherwise NaN.
    """

    kind: Indices
    places: Array
    times: Array
    rank_in_nest: Indices
    is_level: Mask
    sources: Array

    def __len__(self) -> int:
        return len(self.kind)

    def __getitem__(self, chosen: Indices | Mask | slice) -> Points:
        return Points(*(getattr(self, column.name)[chosen] for column in fields(self)))

    @cached_property
    def series(self) -> Indices:
        """A number for each kind at each site."""
        if len(self) == 1:
            return np.zeros(1, int)
        return labels(self.kind, *self.places.T, self.rank_in_nest)

    @cached_property
    def of_each_series(self) -> Points:
        """The first point of each."""
        return self[np.unique(self.series, return_index=True)[1]]

    @property
    def extent(self) -> float:
        """The diagonal of the box that holds them, in m."""
        return float(np.linalg.norm(np.ptp(self.places, axis=0)))

    def signal(self, values: Array) -> Array:
        """What an error may grow with. A level counts from its site's first, or from the mean."""
        signal, is_level = values.copy(), self.is_level
        _, first, counts = np.unique(self.series, return_index=True, return_counts=True)
        in_series = is_level & (counts[self.series] > 1) & (np.ptp(self.times) > 0)
        if in_series.any():
            signal[in_series] -= values[first[self.series]][in_series]
            signal[is_level & ~in_series] = rms(signal[in_series])
        elif is_level.any():
            signal[is_level] -= values[is_level].mean()
        return signal

    def magnitudes(self, signal: Array) -> Array:
        """The length of the signal of all kinds at each place: a speed, from its components."""
        place = labels(*np.nan_to_num(self.places).T, self.times)
        first = np.unique(labels(place, self.kind), return_index=True)[1]
        squares = (signal**2 * (self.kind != UNREAD))[first]
        return np.sqrt(np.bincount(place[first], squares))[place]

    def steepness(self, signal: Array) -> Array:
        """How fast the signal of all kinds changes around each place, for each m."""
        nearest, distances = self._around
        slopes = (signal[nearest] - signal[:, None]) / distances
        return self.magnitudes(np.sqrt(np.mean(slopes**2, axis=1)))

    @cached_property
    def _around(self) -> tuple[Indices, Array]:
        """Outputs of each one's kind at the nearest other places; and their distances."""
        nearest, distances = (
            np.zeros((len(self), AROUND), int),
            np.full((len(self), AROUND), np.inf),
        )
        for kind in np.unique(self.kind[self.kind != UNREAD]):
            (own,) = np.nonzero(self.kind == kind)
            places, first = np.unique(self.places[own], axis=0, return_index=True)
            distances[own], found = spatial.KDTree(places).query(
                self.places[own], [*range(2, AROUND + 2)]
            )
            nearest[own] = own[first[found % len(places)]]
        return nearest, distances

    def coordinates(self) -> Array:
        """In which near points have like errors: kinds lie far apart, and then sites."""
        span = np.ptp(self.times) or 1.0
        elapsed = self.times - self.times.min()
        logs = np.log(elapsed + elapsed[elapsed > 0].min(initial=span))
        clock = elapsed / span + (logs - logs.min()) / (np.ptp(logs) or 1.0)
        places = 1e3 * (self.places - self.places[0]) / (self.extent or 1.0)
        return np.column_stack([1e4 * self.kind, places, 10 * self.rank_in_nest, clock])

    def noise(
        self, sd: Array, length: float | None, time: float | None, alone: Mask | None = None
    ) -> Gaussian:
        """With correlation exp(-distance / length - interval / time), but for those `alone`.

        With no length each site has its own errors, and with no time each moment has.
        """
        white = Diagonal(0.0, sd)
        if not (length or time):
            return white
        # Piezometers at one place have errors of their own, as if a correlation length apart.
        places = np.column_stack([self.places / (length or 1.0), self.rank_in_nest])
        series = labels(self.kind, *([] if length else places.T), *([] if time else [self.times]))
        if alone is not None:
            series = labels(series, alone * np.arange(1, len(sd) + 1))
        return Correlated(white, places * bool(length), self.times / (time or np.inf), series)

    def noise_correlation(self, length: float | None, time: float | None) -> Array:
        """The matrix of that correlation, for a few points."""
        if not (length or time):
            return np.eye(len(self))
        exponent = self.distances(self, length or 1e-9, nest=1.0 if length else 1e9)
        exponent += np.abs(self.times[:, None] - self.times) / (time or 1e-12)
        return np.exp(-exponent) * (self.kind[:, None] == self.kind)

    def distances(self, other: Points, length: float, nest: float = 1.0) -> Array:
        """From each to each of `other`, in units of `length`. A nest's sites are `nest` apart."""
        ours, theirs = (
            np.column_stack([(p.places - self.places[0]) / length, nest * p.rank_in_nest])
            for p in (self, other)
        )
        return spatial.distance.cdist(ours, theirs)
